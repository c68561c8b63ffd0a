import dataclasses

import numpy as np
import pandas as pd
import pytest

import phenosift
from phenosift.client.inputs import Cohort
from tests.naive import splash as naive
from tests.readers.support import raises_reason


def test_signature_has_planted_genes_and_is_validated(signature, data):
    assert {"statistic", "p_value", "jackknife_index", "mean_case", "mean_control"} <= set(signature.genes)
    assert not signature.genes["description"].head(5).str.contains("background").any()
    assert signature.initial_size >= len(signature.genes)
    assert signature.validation.verdict == "validated"
    assert signature.validation.auc > 0.85
    assert signature.validation.p_value == pytest.approx(1 / 20)
    assert set(signature.validation.held_out["sample"]) == set(data.expression.index)
    assert "validated" in repr(signature)


def test_catalog_lists_samples_genes_and_intervals(catalog, data):
    cover = catalog.patterns.query("in_cover")
    assert len(cover) == catalog.contrasts[0].cover_size > 0
    for pattern in cover.itertuples():
        assert pattern.support == len(pattern.samples)
        assert set(data.samples.loc[pattern.samples, "outcome"]) == {"relapse"}
        assert [interval["gene"] for interval in pattern.intervals] == pattern.genes
        inside = [
            data.expression.loc[pattern.samples, interval["gene"]].between(interval["low"], interval["high"])
            for interval in pattern.intervals
        ]
        assert np.mean(inside) > 0.5


def test_cases_have_higher_scores(model, data):
    calls = model.classify(data)
    assert list(calls.index) == list(data.expression.index)
    assert (calls["call"] == data.samples["outcome"]).mean() > 0.9
    means = calls["score"].groupby(data.samples["outcome"]).mean()
    assert means["relapse"] > means["remission"]
    assert set(calls["verdict"]) == {model.verdict}


def test_score_is_independent_of_other_samples_and_gene_order(model, data):
    alone = model.classify(data.expression.iloc[7, ::-1])
    pd.testing.assert_frame_equal(alone, model.classify(data).iloc[[7]], check_exact=True, check_dtype=False)


def test_sample_without_one_model_gene_is_called_with_a_remark(model, data):
    calls = model.classify(data.expression.drop(columns=model.gene_ids[-1]))
    assert (calls["call"] == data.samples["outcome"]).mean() > 0.9
    assert calls["reason"].str.contains(model.gene_ids[-1]).all()


def test_sample_without_most_model_genes_is_declined(model, data):
    calls = model.classify(data.expression.drop(columns=model.gene_ids[:-2]))
    assert calls["call"].isna().all()
    assert calls["reason"].notna().all()


def test_explain_returns_sorted_contributions(model, data):
    sample = model.classify(data)["score"].idxmax()
    genes = model.explain(data, sample)
    assert set(genes.index) <= set(model.gene_ids)
    assert genes["contribution"].sum() > 0
    assert genes["contribution"].abs().is_monotonic_decreasing


def test_evaluate_measures_without_refitting(model, data):
    result = model.evaluate(data, "outcome")
    assert result.samples == 60
    assert result.accuracy == (result.calls["call"] == data.samples["outcome"]).mean()


def test_discovery_on_signature_uses_its_genes_and_reselects_in_folds(lab, signature, data):
    catalog = lab.discover(data, "outcome", case="relapse", signature=signature, validate=False)
    assert catalog.gene_ids
    assert set(catalog.gene_ids) <= set(signature.gene_ids)
    assert catalog.record.specification.signature == signature.name
    assert catalog.record.specification.selection == signature.record.specification.selection


@pytest.mark.parametrize("shared", [True, False])
def test_folds_reselect_only_if_samples_overlap(lab, signature, data, shared):
    values = (
        data.expression.iloc[:50]
        if shared
        else data.expression + np.random.default_rng(0).normal(0, 0.5, (60, 300))
    )
    renamed = values.rename(index="new-{}".format)
    labels = data.samples["outcome"].rename(index="new-{}".format)
    catalog = lab.discover(renamed, labels, case="relapse", signature=signature.name, validate=False)
    assert catalog.record.specification.HasField("selection") == shared


def test_signature_of_another_label_is_not_validated(lab, data):
    other = lab.select(data, ["a", "b"] * 30, case="a", validate=False)
    validation = lab.discover(data, "outcome", case="relapse", signature=other).validation
    assert (validation.verdict, validation.auc) == ("not_run", None)
    assert "cannot be repeated" in validation.reason


@pytest.mark.slow
def test_folds_reselect_with_the_signature_preprocessing(lab, data):
    raw, labels = 2**data.expression, data.samples["outcome"]
    signature = lab.select(raw, labels, case="relapse", preprocess=False, validate=False)
    catalog = lab.discover(raw, labels, case="relapse", signature=signature, repeats=1, permutations=19)
    assert catalog.verdict == "validated"


def test_imported_signature_recognizes_its_training_samples(signature, data):
    other = phenosift.simulate(60, 300, seed=1)
    with phenosift.connect() as other_lab:
        loaded = other_lab.load(signature)
        for cohort, shared in ((data, True), (other, False)):
            frame, labels = cohort.expression.add_prefix("new", axis=0), list(cohort.samples["outcome"])
            run = other_lab.submit_discover(frame, labels, case="relapse", signature=loaded, validate=False)
            assert run.record.specification.HasField("selection") == shared


def test_multiclass_model_gives_one_call_per_sample(lab, data):
    labels = data.samples["subgroup"].replace("", "none")
    calls = lab.select(data, labels, validate=False).classify(data)
    assert {"score_A", "score_B", "score_C", "score_none"} <= set(calls)
    assert (calls["call"] == labels).mean() > 0.9


def test_equal_requests_give_equal_models(lab, signature, data):
    assert lab.select(data, "outcome", case="relapse", repeats=1, permutations=19).hash == signature.hash


def test_enumeration_lists_ids(lab):
    values = np.random.default_rng(1).random((9, 30))
    frame = pd.DataFrame(values).rename(index="s{}".format, columns="g{}".format)
    table = lab.enumerate_patterns(frame, delta=0.3, min_samples=3, min_genes=2)
    expected = {
        (tuple(f"s{i}" for i in samples), tuple(f"g{i}" for i in genes))
        for samples, genes in naive.find_maximal_patterns(values, 0.3, 3, 2)
    }
    assert len(table) == len(expected) > 10
    assert {(tuple(row["samples"]), tuple(row["genes"])) for row in table.to_pylist()} == expected
    assert table.to_pandas().shape == (len(expected), 2)
    assert table.schema.metadata[b"truncated"] == b"false"


def test_enumeration_may_be_empty_or_truncated(lab):
    values = np.random.default_rng(1).random((40, 400))
    assert lab.enumerate_patterns(values, min_genes=300).num_rows == 0
    with pytest.warns(UserWarning, match="budget"):
        table = lab.enumerate_patterns(values, delta=0.3, budget=100_000)
    assert table.schema.metadata[b"truncated"] == b"true"


@pytest.mark.parametrize(
    ("arguments", "reason", "detail"),
    [
        ({"case": "relaps"}, "UNKNOWN_LABEL", "'relapse'"),
        ({"label": "outcom"}, "UNKNOWN_COLUMN", "'outcome'"),
        ({"label": pd.Series(["a", "b"], ["x1", "x2"]), "case": "a"}, "NO_MATCHING_SAMPLES", "x1"),
        ({"label": ["relapse"] + ["remission"] * 59}, "CLASS_TOO_SMALL", "1"),
        ({"folds": 1}, "PARAMETER_OUT_OF_RANGE", "folds"),
        ({"folds": "five"}, "PARAMETER_OUT_OF_RANGE", "folds"),
        ({"fold": 5}, "UNKNOWN_PARAMETER", "'folds'"),
        ({"preset": "best"}, "PARAMETER_OUT_OF_RANGE", "'paper'"),
    ],
)
def test_invalid_input_has_a_reason_and_stores_nothing(lab, data, arguments, reason, detail):
    before = len(lab.runs()), len(lab.datasets())
    data = dataclasses.replace(data, expression=data.expression + 2)
    with raises_reason(reason, detail):
        lab.select(data, **({"label": "outcome", "case": "relapse"} | arguments))
    assert (len(lab.runs()), len(lab.datasets())) == before


def test_invalid_parameter_or_label_causes_no_upload(lab, data, monkeypatch):
    monkeypatch.setattr(lab._connection, "upload_matrix", lambda *_: pytest.fail("uploaded"))
    with raises_reason("PARAMETER_OUT_OF_RANGE", "min_genes"):
        lab.discover(data.expression + 3, data.samples["outcome"], case="relapse", min_genes=0)
    with raises_reason("CASE_REQUIRED"):
        lab.select(data.expression + 3, data.samples["outcome"])


def test_refused_run_keeps_existing_dataset(lab, data):
    values = data.expression + 4
    name = lab._connection.ensure_dataset("selection", Cohort(values).matrix)
    with raises_reason("CLASS_TOO_SMALL"):
        lab.select(values, ["a"] + ["b"] * 59, case="a")
    assert name in set(lab.datasets()["name"])
