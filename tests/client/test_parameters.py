"""Every parameter reaches its method: changing it alone changes the result."""

import functools
from unittest import mock

import numpy as np
import pytest

import phenosift
from phenosift.client import embedded
from phenosift.core import parameters

DATA = phenosift.simulate(40, 300)
LABELS = DATA.samples["outcome"]
TRAINING = DATA.expression.copy()
TRAINING.loc[TRAINING.index[:4], DATA.genes["description"].str.contains("shifted")] = np.nan
NEW = phenosift.simulate(20, 300, seed=1).expression.add_prefix("new", axis=0)
NEW.iloc[:10] = DATA.expression.iloc[:10].to_numpy() + np.random.default_rng(0).normal(0, 0.7, (10, 300))

VALIDATED = {"validate": True, "repeats": 1, "permutations": 0}
CLUSTERING = {"classifier": "clustering"}
# By group and name: another value than the default, and what else must be set for it to matter.
OVERRIDES = {
    parameters.PreprocessingParameters: {
        "scale": ("raw", {}),
        "preprocess": (False, {"scale": "raw"}),
        "scale_samples": ("always", {}),
        "max_missing": (0.05, {}),
        "reference_genes": (("G0001", "G0002"), {}),
    },
    parameters.ValidationParameters: {
        "validate": (True, {"repeats": 1, "permutations": 0}),
        "seed": (1, VALIDATED),
        "folds": (3, VALIDATED),
        "repeats": (2, VALIDATED),
        "leave_one_out": (True, VALIDATED),
        "permutations": (2, VALIDATED),
        "tune_threshold": (False, {}),
        "decline_novel": (False, {}),
    },
    parameters.SelectionParameters: {
        "min_genes": (400, {"max_genes": 0}),
        "max_genes": (5, {}),
        "test": ("fold_change", {}),
        "classifier": ("voting", {}),
        "separation": ("perfect", CLUSTERING | {"max_genes": 0}),
        "linkage": ("single", CLUSTERING),
        "distance": ("euclidean", CLUSTERING),
        "neighbours": (9, {"classifier": "neighbours"}),
        "shrinkage": (0.1, {}),
        "svm_cost": (0.001, {"classifier": "svm"}),
    },
    parameters.PatternParameters: {
        "delta": (0.01, {"refine": False}),
        "min_samples": (10, {}),
        "min_genes": (100, {}),
        "max_p": (1e-300, {}),
        "max_cover": (1, {}),
        "variable_genes": (20, {"contrast_genes": 0}),
        "estimator": ("kernel", {}),
        "kernel_width": (2.0, {"estimator": "kernel"}),
        "search_budget": (1, {}),
        "contrast_genes": (0, {"variable_genes": 20}),
        "refine": (False, {}),
        "shared_genes": (0, {}),
    },
}


@pytest.fixture(scope="module")
def embedded_lab():
    with phenosift.connect() as lab:
        yield lab


@pytest.fixture(scope="module")
def compute_result(embedded_lab):
    @functools.cache
    def compute_result(method, **overrides):
        """Return the findings, without the specification, which echoes the parameters."""
        model = getattr(embedded_lab, method)(
            TRAINING, LABELS, case="relapse", **({"validate": False} | overrides)
        )
        return (
            model.contrasts[0].threshold,
            model.classify(NEW).to_csv(),
            [model.table(name).to_csv() for name in model.file.tables],
        )

    return compute_result


@pytest.mark.slow
@pytest.mark.parametrize(
    ("group", "name"), [(group, field.name) for group in OVERRIDES for field, _ in group.get_declarations()]
)
def test_parameter_changes_the_result(compute_result, group, name):
    value, prerequisites = OVERRIDES[group][name]
    method = "discover" if group is parameters.PatternParameters else "select"
    assert compute_result(method, **(prerequisites | {name: value})) != compute_result(
        method, **prerequisites
    )


@pytest.mark.parametrize("method", ["select", "discover"])
def test_design_reaches_the_model(embedded_lab, method):
    subjects = {sample: f"subject {row // 2}" for row, sample in enumerate(LABELS.index)}
    model = getattr(embedded_lab, method)(
        DATA,
        "subgroup",
        case="A",
        control="B",
        groups=subjects,
        batch=["x", "y"] * 20,
        preset="paper",
        validate=False,
    )
    training = model.table("samples").query("role == 'training'").set_index("sample")
    assert set(training["label"]) == {"A", "B"}
    assert training["group"].to_dict().items() <= subjects.items()
    assert set(training["batch"]) == {"x", "y"}
    assert not model.record.specification.preprocessing.preprocess


def test_progress_is_shown_only_if_enabled(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    for progress in (True, False, None):
        with phenosift.connect(progress=progress) as lab:
            lab.select(DATA, "outcome", case="relapse", validate=False)
        assert bool(capsys.readouterr().err) == bool(progress)


def test_threads_and_timeout_reach_the_services(monkeypatch):
    started = mock.Mock(wraps=embedded.run_services)
    monkeypatch.setattr(embedded, "run_services", started)
    with phenosift.connect(threads=1, timeout=1e-9, patience=0) as lab, pytest.raises(phenosift.Timeout):
        lab.runs()
    started.assert_called_once_with(None, 1)


def test_gmt_uses_symbols_on_request(embedded_lab, tmp_path):
    genes = DATA.genes.assign(symbol=DATA.genes.index.str.replace("G", "SYM"))
    data = phenosift.Dataset(DATA.expression, DATA.samples, genes)
    signature = embedded_lab.select(data, "outcome", case="relapse", validate=False)
    for symbols, start in ((False, "G"), (True, "SYM")):
        signature.to_gmt(tmp_path / "sets.gmt", symbols=symbols)
        lines = (tmp_path / "sets.gmt").read_text().splitlines()
        assert {gene[:-4] for line in lines for gene in line.split("\t")[2:]} == {start}
