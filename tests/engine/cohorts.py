"""Small simulated cohorts, and short ways to run a study on them."""

from dataclasses import replace

import numpy as np
import pyarrow.csv
import pyarrow.parquet

from phenosift.core.matrix import Matrix
from phenosift.core.parameters import (
    PatternParameters,
    PreprocessingParameters,
    SelectionParameters,
    ValidationParameters,
)
from phenosift_server import engine
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.engine.preparation import preprocess_in_place

MARKERS = tuple(f"g{gene:04}" for gene in range(10))


def make_matrix(values, prefix="s"):
    samples = tuple(f"{prefix}{row:03}" for row in range(len(values)))
    genes = tuple(f"g{gene:04}" for gene in range(values.shape[1]))
    return Matrix(np.ascontiguousarray(values, np.float64), samples, genes)


def simulate_cohort(cases=12, controls=12, *, genes=300, effect=2.0, scale="log", seed=0, prefix="s"):
    """A matrix and its labels. Every seed draws new samples of one population; MARKERS differ by class."""
    abundance = np.random.default_rng(99).normal(8, 2, genes)
    abundance[:10] = 8
    random = np.random.default_rng(seed)
    values = abundance + random.normal(0, 0.5, (cases + controls, genes))
    values[:cases, :10] += 0.5 * effect * np.resize([1, -1], 10)
    size_factors = 2 ** random.normal(0, 0.7, (len(values), 1))
    if scale == "raw":
        values = size_factors * (2**values + random.normal(0, 30, values.shape))
    elif scale == "counts":
        values = random.poisson(size_factors * 2**values)
    matrix = make_matrix(values, prefix)
    return matrix, dict(zip(matrix.samples, ["tumor"] * cases + ["normal"] * controls, strict=True))


def preprocess_values(values, parameters):
    """Return the preprocessed values, and their scaling."""
    config = engine.PipelineConfig(parameters, ValidationParameters())
    matrix, _ = preprocess_in_place(
        np.array(values, np.float64, order="C"), np.arange(len(values)) % 2, {}, config
    )
    return matrix.values, matrix.scaling


def make_design(labels, case="tumor", control="", groups=None, batches=None):
    cases = (case,) if isinstance(case, str) else case
    controls = control if isinstance(control, tuple) else (control,) if control else ()
    return engine.Design("status", labels, cases, controls, groups or {}, batches or {})


def make_config(preset="default", *, select=True, discover=False, genes=(), **parameters):
    def group(kind):
        names = {field.name for field, _ in kind.get_declarations()}
        return kind.from_preset(preset, **{name: parameters[name] for name in names & set(parameters)})

    return engine.PipelineConfig(
        group(PreprocessingParameters),
        group(ValidationParameters),
        group(SelectionParameters) if select else None,
        group(PatternParameters) if discover else None,
        genes,
    )


def train_model(matrix, design, executor=None, **parameters):
    """A study with little validation unless more is asked for. `design` is a design, or just labels."""
    design = make_design(design) if isinstance(design, dict) else design
    return engine.train_model(
        matrix,
        design,
        make_config(**{"repeats": 1, "permutations": 0, **parameters}),
        executor or TaskExecutor(),
    )


def train_scorer(matrix, design, **parameters):
    return engine.ModelScorer(train_model(matrix, design, validate=False, **parameters).predictor)


def slice_matrix(matrix, rows=slice(None), columns=slice(None)):
    samples, genes = np.array(matrix.samples)[rows].tolist(), np.array(matrix.genes)[columns].tolist()
    return Matrix(np.ascontiguousarray(matrix.values[rows][:, columns]), tuple(samples), tuple(genes))


def replace_values(matrix, values):
    return replace(matrix, values=np.ascontiguousarray(values, np.float64))


def join_notes(result):
    return "\n".join(result.findings.notes)


def get_column(result, table, name):
    return result.tables[table][name].to_pylist()


def load_public_data(directory):
    """A public matrix, and each column of its sample sheet by sample id."""
    table = pyarrow.parquet.read_table(directory / "expression.parquet")
    samples = tuple(table.column_names[1:])
    values = np.array([table[sample].to_numpy() for sample in samples], np.float64)
    sheet = pyarrow.csv.read_csv(directory / "samples.csv").to_pydict()
    ids = [str(sample) for sample in sheet["sample"]]
    columns = {name: dict(zip(ids, map(str, cells), strict=True)) for name, cells in sheet.items()}
    return Matrix(values, samples, tuple(map(str, table["gene"].to_pylist()))), columns
