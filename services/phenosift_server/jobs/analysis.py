"""The adapter between a stored `JobSpec` and the engine."""

from functools import cache
from importlib import metadata
from typing import Any

from phenosift._version import __version__
from phenosift.core import modelfile
from phenosift.core.matrix import Matrix
from phenosift.core.parameters import (
    Parameters,
    PatternParameters,
    PreprocessingParameters,
    SelectionParameters,
    ValidationParameters,
)
from phenosift.core.parameters.messages import from_message
from phenosift.v1.models_pb2 import Model
from phenosift_server import engine
from phenosift_server.engine.config import Design, PipelineConfig
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.jobs import blas
from phenosift_server.storage.runs import JobSpec


@cache
def get_library_versions() -> dict[str, str]:
    """Return the versions of phenosift and of the libraries that its results depend on."""
    return {"phenosift": __version__} | {name: metadata.version(name) for name in ("numba", "numpy", "scipy")}


def check_input(job_spec: JobSpec, matrix: Matrix) -> None:
    """Raise InvalidInput if `job_spec` cannot be trained on `matrix`."""
    engine.check_input(matrix, _build_design(job_spec), _build_config(job_spec))


def train_model(job_spec: JobSpec, matrix: Matrix, executor: TaskExecutor) -> modelfile.ModelFile:
    """Return the model file of `job_spec`, running its tasks on `executor`. Overwrites the values of `matrix`."""
    with blas.limit_to_one_thread():
        result = engine.train_model(
            matrix, _build_design(job_spec), _build_config(job_spec), executor, overwrite=True
        )
    model = Model(specification=job_spec.specification, findings=result.findings)
    return modelfile.pack(model, engine.encode_predictor(result.predictor), result.tables)


def _build_design(job_spec: JobSpec) -> Design:
    design = job_spec.design
    # Proto maps have no order, and a model's bytes must not depend on one.
    return Design(
        design.label or "label",
        dict(sorted(design.labels.items())),
        tuple(design.cases),
        tuple(design.controls),
        dict(sorted(design.groups.items())),
        dict(sorted(design.batches.items())),
        design.group_column,
    )


def _build_config(job_spec: JobSpec) -> PipelineConfig:
    specification = job_spec.specification

    def parse_group(group: type[Parameters], field_name: Any) -> Any:
        if not specification.HasField(field_name):
            return None
        return from_message(group, specification.preset, getattr(specification, field_name))

    return PipelineConfig(
        parse_group(PreprocessingParameters, "preprocessing"),
        parse_group(ValidationParameters, "validation"),
        parse_group(SelectionParameters, "selection"),
        parse_group(PatternParameters, "patterns"),
        job_spec.genes,
        parse_group(PreprocessingParameters, "signature_preprocessing"),
        specification.gene_list_source,
    )
