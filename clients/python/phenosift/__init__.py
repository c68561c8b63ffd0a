"""Stable gene signatures and sub-phenotype patterns from expression data, honestly validated.

data = phenosift.read("expression.tsv", samples="samples.csv")
with phenosift.connect() as lab:
    signature = lab.select(data, "response", case="Failure")
    signature.classify(data)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from phenosift._version import __version__
from phenosift.core.errors import (
    Cancelled,
    Conflict,
    Error,
    InvalidInput,
    LimitExceeded,
    NotFound,
    PermissionDenied,
    Timeout,
    Unauthenticated,
    Unavailable,
)

if TYPE_CHECKING:
    from phenosift.client.lab import Lab, connect
    from phenosift.client.model import Catalog, Model, Signature
    from phenosift.client.performance import Evaluation, Validation
    from phenosift.client.run import Run
    from phenosift.client.simulation import simulate
    from phenosift.core.dataset import Dataset
    from phenosift.readers import read
    from phenosift.readers.inspection import inspect

# Loaded on first use, so that the CLI starts without pandas, Arrow or gRPC.
_MODULES = {
    "Catalog": "client.model",
    "Dataset": "core.dataset",
    "Evaluation": "client.performance",
    "Lab": "client.lab",
    "Model": "client.model",
    "Run": "client.run",
    "Signature": "client.model",
    "Validation": "client.performance",
    "connect": "client.lab",
    "inspect": "readers.inspection",
    "read": "readers",
    "simulate": "client.simulation",
}

__all__ = [
    "Cancelled",
    "Catalog",
    "Conflict",
    "Dataset",
    "Error",
    "Evaluation",
    "InvalidInput",
    "Lab",
    "LimitExceeded",
    "Model",
    "NotFound",
    "PermissionDenied",
    "Run",
    "Signature",
    "Timeout",
    "Unauthenticated",
    "Unavailable",
    "Validation",
    "__version__",
    "connect",
    "inspect",
    "read",
    "simulate",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("plots", "sklearn"):
            return import_module(f"phenosift.{name}")
        if name not in _MODULES:
            raise AttributeError(f"module 'phenosift' has no attribute {name!r}")
        return getattr(import_module(f"phenosift.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
