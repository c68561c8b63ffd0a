"""Ahead-of-time compilation of the numba kernels, and a warning when one is compiled on first use."""

import logging
from collections.abc import Iterator
from functools import cache

import numpy as np
from numba.core import event

from phenosift.core.matrix import Matrix
from phenosift.core.parameters import (
    PRESET_NAMES,
    PatternParameters,
    PreprocessingParameters,
    SelectionParameters,
    ValidationParameters,
)
from phenosift_server import engine
from phenosift_server.engine.config import Design, PipelineConfig
from phenosift_server.engine.estimators.splash.search import find_top_patterns
from phenosift_server.engine.executor import TaskExecutor

log = logging.getLogger(__name__)


class _CompilationListener(event.Listener):  # type: ignore[misc]
    def on_start(self, start_event: event.Event) -> None:
        if start_event.data["dispatcher"].py_func.__module__.startswith("phenosift_server."):
            _log_compilation_once()

    def on_end(self, end_event: event.Event) -> None:
        pass


@cache
def _log_compilation_once() -> None:
    log.warning("Compiling phenosift's numerical kernels. This happens once per installation.")


@cache
def register_compilation_warning() -> None:
    """Log one warning when a kernel is compiled, which happens only on a miss of numba's cache."""
    event.register("numba:compile", _CompilationListener())


def compile_kernels() -> None:
    """Fill numba's cache by running every method on a small matrix."""
    register_compilation_warning()
    values = np.random.default_rng(0).lognormal(6, 0.5, (20, 300))
    values[:10, :20] *= 8
    values[0, -1] = np.nan
    matrix = Matrix(values, tuple(f"s{i:02}" for i in range(20)), tuple(f"g{i:03}" for i in range(300)))
    labels = {sample: "case" if row < 10 else "control" for row, sample in enumerate(matrix.samples)}
    design = Design("label", labels, ("case",), (), {}, {})
    for preset in PRESET_NAMES:
        for config in _generate_configs(preset):
            engine.train_model(matrix, design, config, TaskExecutor())
    uniform_values = np.random.default_rng(0).random((70, 418))  # large enough to start the beam search
    find_top_patterns(
        uniform_values,
        delta=0.12,
        min_samples=4,
        min_genes=4,
        count=1,
        max_log_p=0,
        budget=10**7,
        executor=TaskExecutor(),
    )


def _generate_configs(preset: str) -> Iterator[PipelineConfig]:
    """Yield a signature for each choice of each selection parameter, and a validated catalog."""
    preprocessing, no_validation = (
        PreprocessingParameters.from_preset(preset),
        ValidationParameters(validate=False),
    )
    yield PipelineConfig(preprocessing, no_validation, SelectionParameters.from_preset(preset))
    for field, declaration in SelectionParameters.get_declarations():
        for choice in declaration.choices:
            selection = SelectionParameters.from_preset(preset, **{field.name: choice})
            yield PipelineConfig(preprocessing, no_validation, selection)
    validation = ValidationParameters.from_preset(preset, repeats=1, permutations=19)
    yield PipelineConfig(preprocessing, validation, patterns=PatternParameters.from_preset(preset))
