"""A matrix whose genes a stored model selected on the same samples is not validated."""

import signal
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import phenosift
from phenosift.v1.models_pb2 import Model
from phenosift_server.jobs.gene_lists import LocalRepository
from phenosift_server.storage import Store
from phenosift_server.storage.models import to_json
from tests.servers import ServerProcess

PARAMETERS = {"case": "relapse", "repeats": 1, "permutations": 19}


def simulate_cohort(seed):
    data = phenosift.simulate(40, 1500, seed=seed)
    return data.expression, data.samples["outcome"]


EXPRESSION, TRUE_LABELS = simulate_cohort(0)
SHUFFLED_LABELS = pd.Series(np.random.default_rng(0).permutation(TRUE_LABELS), TRUE_LABELS.index)


@pytest.fixture(scope="module")
def lab():
    with phenosift.connect() as lab:
        yield lab


@pytest.fixture(scope="module")
def signature(lab):
    return lab.select(EXPRESSION, SHUFFLED_LABELS, case="relapse", validate=False)


def train_on_genes(train, source):
    """Return the verdict and the recorded source of a model of the genes of `source`."""
    model = train(EXPRESSION[source.gene_ids], SHUFFLED_LABELS, **PARAMETERS)
    return model.verdict, model.record.specification.gene_list_source


@pytest.mark.parametrize("method", ["select", "discover"])
def test_selected_genes_are_not_validated(lab, signature, method):
    assert train_on_genes(getattr(lab, method), signature) == ("not_run", signature.name)


def test_signature_does_not_excuse_a_matrix_of_its_own_genes(lab, signature):
    panel = EXPRESSION[signature.gene_ids]
    assert lab.discover(panel, SHUFFLED_LABELS, signature=signature, **PARAMETERS).verdict == "not_run"


@pytest.mark.slow
def test_catalog_on_signature_and_full_matrix_is_cross_validated(lab, signature):
    catalog = lab.discover(EXPRESSION, SHUFFLED_LABELS, signature=signature, **PARAMETERS)
    assert (catalog.verdict, catalog.record.specification.gene_list_source) == ("not_validated", "")


@pytest.mark.slow
def test_imported_model_is_a_source_unless_corrupt_or_deleted(signature, tmp_path):
    with phenosift.connect(tmp_path) as lab:
        lab.load(signature)
        for train in (lab.select, lab.discover):
            assert train_on_genes(train, signature) == ("not_run", signature.name)
        (path,) = tmp_path.glob(f"selection/models/{signature.hash}*")
        path.write_bytes(b"corrupt")
        assert train_on_genes(lab.select, signature)[1] == ""
        lab.delete(signature.name)
        assert train_on_genes(lab.select, signature)[1] == ""


@pytest.mark.slow
def test_catalog_is_a_source_for_selection():
    with phenosift.connect() as lab:
        catalog = lab.discover(EXPRESSION, TRUE_LABELS, case="relapse", validate=False)
        assert train_on_genes(lab.select, catalog) == ("not_run", catalog.name)


@pytest.mark.slow
def test_independent_cohort_and_variance_filter_are_validated():
    other_expression, other_labels = simulate_cohort(1)
    variable_genes = EXPRESSION.var().nlargest(500).index
    with phenosift.connect() as lab:
        gene_ids = lab.select(EXPRESSION, TRUE_LABELS, case="relapse", validate=False).gene_ids
        other_expression.loc[other_labels == "relapse", gene_ids[:5]] += 3
        for matrix, labels in (
            (other_expression[gene_ids], other_labels),
            (EXPRESSION[variable_genes], TRUE_LABELS),
        ):
            model = lab.select(matrix, labels, **PARAMETERS)
            assert (model.verdict, model.record.specification.gene_list_source) == ("validated", "")


def test_thousands_of_models_yield_few_candidates_without_reading_files(tmp_path):
    def build_summary(genes):
        return to_json(Model(findings={"gene_count": 1000, "contrasts": [{"genes": genes}]}))

    gene_ids = [f"g{index}" for index in range(1000)]
    insert = """
        INSERT INTO models SELECT ? + range, ? || range, '', '', '', '', NULL, NULL, ?, '2000-01-01' FROM range(?)
    """
    with closing(Store(tmp_path, "selection")) as store:
        repository = LocalRepository(store.models)
        assert repository.list_candidates(gene_ids[:20]) == []
        with store.database.open_transaction():
            store.database.fetch_rows(insert, 0, "source", build_summary(gene_ids[:20]), 1)
            store.database.fetch_rows(insert, 1, "other", build_summary(gene_ids[10:30]), 3000)
        assert repository.list_candidates(gene_ids) == repository.list_candidates(gene_ids[:990]) == []
        candidates = repository.list_candidates(gene_ids[:20])
        assert (candidates[0], len(candidates)) == ("source0", 8)


@pytest.mark.slow
def test_patterns_service_consults_selection_only_while_it_responds(signature, tmp_path):
    with (
        ServerProcess(tmp_path, "selection") as selection,
        ServerProcess(tmp_path, "patterns", "--selection", selection.address) as patterns,
        phenosift.connect(selection=selection.address, patterns=patterns.address) as lab,
    ):
        lab.load(signature)
        assert train_on_genes(lab.discover, signature) == ("not_run", signature.name)
        for signal_number in (signal.SIGSTOP, signal.SIGKILL):
            selection.process.send_signal(signal_number)
            assert train_on_genes(lab.discover, signature)[1] == ""
