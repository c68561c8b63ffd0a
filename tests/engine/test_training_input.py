"""Trouble in the training input: each kind gives the right result or a named error."""

from dataclasses import replace

import numpy as np
import pytest

from phenosift.core.design import resolve_contrast
from phenosift.core.errors import InvalidInput
from phenosift.core.label_validation import is_misspelling, is_placeholder
from phenosift.core.labels import find_near_matches, normalize_label
from phenosift.core.schemas import MODEL_TABLES
from phenosift_server import engine
from phenosift_server.engine.samples.cohort import assemble_cohort
from tests.engine.cohorts import (
    MARKERS,
    get_column,
    join_notes,
    make_config,
    make_design,
    replace_values,
    simulate_cohort,
    slice_matrix,
    train_model,
    train_scorer,
)


def get_refusal(matrix, study_design, **parameters):
    with pytest.raises(InvalidInput) as raised:
        engine.check_input(matrix, study_design, make_config(**parameters))
    return raised.value.reason, str(raised.value)


def rename_genes(matrix, names):
    return replace(matrix, genes=tuple(names.get(index, gene) for index, gene in enumerate(matrix.genes)))


@pytest.mark.parametrize("discover", [False, True])
@pytest.mark.parametrize("scale", ["log", "raw", "counts"])
def test_order_of_rows_columns_and_labels_changes_nothing(scale, discover):
    matrix, labels = simulate_cohort(scale=scale)
    matrix = rename_genes(matrix, {1: "g0000", 2: "g0000", 21: "g0020"})
    random = np.random.default_rng(0)
    shuffled = slice_matrix(matrix, random.permutation(24), random.permutation(300))
    parameters = {"permutations": 2, "discover": discover}
    one, other = (
        train_model(matrix, labels, **parameters),
        train_model(shuffled, dict(reversed(labels.items())), **parameters),
    )
    assert engine.encode_predictor(one.predictor) == engine.encode_predictor(other.predictor)
    assert (one.findings, one.tables) == (other.findings, other.tables)
    assert {name: table.schema for name, table in one.tables.items()} == MODEL_TABLES


def test_unmatched_ids_are_listed_with_near_matches():
    matrix, labels = simulate_cohort()
    labels["S-003"], labels[" s004 "] = labels.pop("s003"), labels.pop("s004")
    result = train_model(matrix, labels)
    assert "'s003' is near 'S-003'" in join_notes(result)
    assert get_column(result, "samples", "role")[3:5] == ["neutral", "training"]
    reason, message = get_refusal(matrix, make_design({f"X{sample}": "tumor" for sample in matrix.samples}))
    assert reason == "NO_MATCHING_SAMPLES"
    assert "'s000' is near 'Xs000'" in message


def test_near_matches_ignore_id_sanitization():
    candidates = ["2018", "X1A2", "TCGA.A1.01", "other"]
    actual = find_near_matches(["002018", "1A2", "TCGA-A1-01", "zzz"], candidates)
    assert actual == {"002018": "2018", "1A2": "X1A2", "TCGA-A1-01": "TCGA.A1.01"}


def test_unlabelled_samples_do_not_affect_the_model():
    matrix, labels = simulate_cohort(14, 12, scale="raw")
    labels |= {"s000": "NA", "s001": "adenoma"}
    study_design = make_design(labels, control="normal")
    assert engine.encode_predictor(train_model(matrix, study_design).predictor) == engine.encode_predictor(
        train_model(slice_matrix(matrix, slice(2, None)), study_design).predictor
    )


@pytest.mark.parametrize(
    ("spellings", "case"),
    [(["Tumor", "tumor ", "TUMOR"], "tUmor"), (["1", "1.0"], "1"), (["TRUE", "true"], "True")],
)
def test_spellings_of_a_label_are_one_class(spellings, case):
    matrix, labels = simulate_cohort()
    labels |= {sample: spellings[row % len(spellings)] for row, sample in enumerate(matrix.samples[:12])}
    result = train_model(matrix, make_design(labels, case))
    assert result.findings.contrasts[0].case_count == 12
    assert "are one class" in join_notes(result)


def test_label_keys_keep_different_classes_apart():
    assert len({normalize_label(text) for text in ["ER+", "ER-", "1.1", "1.10", "10", "1", "none", ""]}) == 8
    assert {normalize_label(text) for text in [" ", "NA", "n/a", "NaN", "#N/A", "#REF!"]} == {""}


@pytest.mark.parametrize(
    ("case", "control", "reason"),
    [
        ("cancer", "", "UNKNOWN_LABEL"),
        ("", "", "UNKNOWN_LABEL"),
        ("tumor", "healthy", "UNKNOWN_LABEL"),
        ("tumor", "TUMOR", "CASE_IS_CONTROL"),
        ((), "", "CASE_REQUIRED"),
        (("tumor", "normal"), "", "CASE_REQUIRED"),
    ],
)
def test_invalid_contrast_error_lists_the_labels(case, control, reason):
    matrix, labels = simulate_cohort(12, 9)
    actual, message = get_refusal(matrix, make_design(labels, case, control))
    assert actual == reason
    assert "'tumor' (12), 'normal' (9)" in message


def test_placeholder_labels_are_no_controls():
    matrix, labels = simulate_cohort(15, 12)
    study_design = make_design(labels | {"s000": "Unknown", "s001": "?", "s002": "[Not Evaluated]"})
    result = train_model(matrix, study_design)
    assert engine.encode_predictor(result.predictor) == engine.encode_predictor(
        train_model(slice_matrix(matrix, slice(3, None)), study_design).predictor
    )
    assert (result.findings.contrasts[0].control, result.findings.contrasts[0].control_count) == (
        "normal",
        12,
    )
    assert "not trained on: '?' (1), 'Unknown' (1), '[Not Evaluated]' (1)" in join_notes(result)


def test_placeholder_is_no_case_unless_it_is_named():
    labels = dict(enumerate(["a", "b", "c", "n.d."]))
    assert resolve_contrast(labels, "label", [], []) == ({"a", "b", "c"}, [])
    assert resolve_contrast(labels, "label", [], ["c"]) == ({"a", "b"}, ["c"])
    assert resolve_contrast(labels, "label", ["a"], ["b", "n.d."]) == ({"a"}, ["b", "n.d."])
    assert resolve_contrast(labels, "label", list("abc"), []) == ({"a", "b", "c"}, [])
    with pytest.raises(InvalidInput, match="misspelling"):
        resolve_contrast(dict(enumerate(["tumor", "tumour", "unknown"])), "label", ["tumor"], [])
    assert not any(map(is_placeholder, ["NK", "ND", "NE", "-", "+", "none", "no", "0", "未知の型"]))


def test_spellings_of_a_subject_are_one_subject_and_placeholders_are_none():
    def identify_subjects(groups):
        study_design = make_design(labels, groups=dict(zip(labels, groups, strict=True)))
        cohort = assemble_cohort(matrix, study_design, validate=False)
        return cohort.subjects.tolist(), " ".join(cohort.notes)

    matrix, labels = simulate_cohort(6, 6)
    typed = ["P1", "p1 ", "2", "2.0", "unknown", "unknown", "NA", "NA", "?", "?", "p3", "p4"]
    assert identify_subjects(typed)[0] == [0, 0, 1, 1, *range(2, 10)]
    assert "the groups change nothing" in identify_subjects(labels)[1]


@pytest.mark.parametrize(("case", "control"), [("unknown", ""), ("tumor", "unknown"), ("tumor", "")])
def test_unknown_is_a_class_when_it_is_named_or_the_only_other(case, control):
    labels = {"a": "tumor", "b": "unknown"}
    cases, controls = resolve_contrast(labels, "label", [case], [control] if control else [])
    assert {*cases, *controls} == {"tumor", "unknown"}


def test_misspelt_case_is_not_taken_for_a_control():
    matrix, labels = simulate_cohort(13, 12)
    labels["s000"] = "Tumour"
    reason, message = get_refusal(matrix, make_design(labels))
    assert reason == "AMBIGUOUS_LABEL"
    assert "'Tumour' looks like a misspelling of 'tumor'" in message
    assert (
        get_refusal(matrix, make_design(labels, ()))
        == get_refusal(matrix, make_design(labels, (), "normal"))
        == (reason, message)
    )
    pooled = train_model(matrix, make_design(labels, control=("normal", "tumour"))).findings.contrasts[0]
    assert (pooled.control, pooled.control_count) == ("normal or Tumour", 13)
    assert (
        train_model(matrix, make_design(labels, control="normal")).findings.contrasts[0].control_count == 12
    )


@pytest.mark.parametrize(
    ("label", "case", "count", "misspelt"),
    [
        ("relapsed", "relapse", 30, True),
        ("tumr", "tumor", 1, True),
        ("relpase", "relapse", 5, True),
        ("relapce", "relapse", 1, True),
        ("non responder", "non-responder", 30, True),
        ("acute leukaemia", "acute leukemia", 30, True),
        ("TUMOUR", "tumor", 30, True),
        ("tumor?", "tumor", 1, True),
        ("?tumor", "tumor", 1, True),
        ("HER2-positive", "HER2 positive", 30, True),
        ("Stage2", "Stage 2", 30, True),
        ("BCR-ABL", "BCR/ABL", 30, True),
        ("ER +", "ER+", 30, True),
        ("non\u2013responder", "non-responder", 30, True),
        ("HPV- tumor", "HPV tumor", 30, False),
        ("1.5 mg", "15 mg", 30, False),
        ("HFmrEF", "HFrEF", 30, False),
        ("NAFLD", "NAFL", 30, False),
        ("macroadenoma", "microadenoma", 30, False),
        ("atypical", "typical", 1, False),
        ("nonresponder", "responder", 1, False),
        ("no relapse", "relapse", 1, False),
        ("luminal b", "luminal a", 1, False),
        ("luminalb", "luminala", 30, False),
        ("lumb", "luma", 1, False),
        ("stage iii", "stage ii", 1, False),
        ("stageiii", "stageii", 1, False),
        ("stageiiia", "stageiii", 1, False),
        ("cluster12", "cluster1", 1, False),
        ("her2-", "her2+", 1, False),
        ("er-pr+", "er+pr+", 1, False),
        ("1-2", "12", 1, False),
    ],
)
def test_misspellings_are_distinguished_from_other_classes(label, case, count, misspelt):
    assert is_misspelling(label, case, count) == is_misspelling(case, label, count) == misspelt


def test_named_case_sets_the_direction():
    matrix, labels = simulate_cohort()
    for case, sign in [("tumor", 1), ("normal", -1)]:
        scores = np.array(train_scorer(matrix, make_design(labels, case)).classify(matrix).score)
        assert (sign * scores[:12]).min() > (sign * scores[12:]).max()


def test_small_class_is_refused_with_the_counts():
    matrix, labels = simulate_cohort(3, 12)
    reason, message = get_refusal(matrix, make_design(labels))
    assert reason == "CLASS_TOO_SMALL"
    assert "'tumor' has 3, 'normal' has 12" in message
    matrix, labels = simulate_cohort()
    groups = {sample: f"p{row // 6}" for row, sample in enumerate(matrix.samples)}
    assert "at least 3 subjects" in get_refusal(matrix, make_design(labels, groups=groups), validate=False)[1]


@pytest.mark.parametrize(("size", "validate"), [(3, False), (4, True)])
def test_smallest_classes_work(size, validate):
    result = train_model(*simulate_cohort(size, size, effect=8), validate=validate)
    fresh, labels = simulate_cohort(effect=8, seed=1)
    assert engine.ModelScorer(result.predictor).classify(fresh).call == list(labels.values())
    assert result.findings.validation.scheme == ("stratified 4-fold × 1" if validate else "")


def test_repeated_genes_are_collapsed_to_their_mean_in_training_and_scoring():
    matrix, labels = simulate_cohort()
    twice = rename_genes(matrix, {2: "g0000"})
    values = matrix.values.copy()
    values[:, 0] = values[:, [0, 2]].mean(axis=1)
    once = slice_matrix(replace_values(matrix, values), columns=np.arange(300) != 2)
    result = train_model(twice, labels)
    assert "collapsed to the mean of their rows (1 ids on 2 rows): 'g0000'" in join_notes(result)
    assert engine.encode_predictor(result.predictor) == engine.encode_predictor(
        train_model(once, labels).predictor
    )
    model = engine.ModelScorer(result.predictor)
    assert model.classify(twice).score == model.classify(once).score


def test_dates_as_gene_ids_are_flagged_and_never_merged_or_mixed_up():
    matrix, labels = simulate_cohort(effect=4)
    matrix = rename_genes(matrix, {1: "1-Mar", 4: "1-Mar", 6: "2-Sep"})
    result = train_model(matrix, labels)
    assert "never merged (3): '1-Mar', '1-Mar', '2-Sep'" in join_notes(result)
    statistics = dict(
        zip(get_column(result, "genes", "gene"), get_column(result, "genes", "statistic"), strict=True)
    )
    assert statistics["1-Mar #1 after g0000"] < 0 < statistics["1-Mar #2 after g0003"]
    assert "2-Sep" in statistics
    model = engine.ModelScorer(result.predictor)
    assert model.classify(matrix).call == list(labels.values())
    assert "1-Mar" in model.classify(slice_matrix(matrix, columns=slice(None, None, -1))).reason[0]


@pytest.mark.parametrize("value", [np.inf, -np.inf, 1e200])
def test_infinite_value_is_named(value):
    matrix, labels = simulate_cohort()
    matrix.values[5, 7] = value
    reason, message = get_refusal(matrix, make_design(labels))
    assert reason == "INFINITE_VALUE"
    assert "'s005'" in message
    assert "'g0007'" in message


@pytest.mark.parametrize("discover", [False, True])
@pytest.mark.parametrize("scale", ["log", "counts"])
def test_blank_samples_and_unusable_genes_are_counted_exclusions(scale, discover):
    matrix, labels = simulate_cohort(13, 13, scale=scale, effect=4)
    values = matrix.values
    values[:, 20], values[:, 21], values[:, 22] = 7, 0, np.nan
    values[2:20, 0], values[3, 1], values[0], values[25] = np.nan, np.nan, np.nan, 0
    result = train_model(matrix, labels, discover=discover)
    for expected in [
        "(2): 's000', 's025'",
        "no value: 1.",
        "constant: 2.",
        "differs by class: 1.",
        "samples: 1.",
    ]:
        assert expected in join_notes(result)
    assert get_column(result, "samples", "role").count("excluded") == 2
    assert {"g0000", "g0020", "g0021", "g0022"}.isdisjoint(get_column(result, "stability", "gene"))
    assert np.isfinite(
        get_column(result, "held_out", "score") + get_column(result, "genes", "mean_case")
    ).all()
    assert "nan" not in str(result.findings)


def test_max_missing_admits_a_sparse_gene():
    matrix, labels = simulate_cohort(effect=8)
    matrix.values[::2, 0] = np.nan
    assert "g0000" not in train_model(matrix, labels).findings.contrasts[0].genes
    assert "g0000" in train_model(matrix, labels, max_missing=0.7).findings.contrasts[0].genes


def test_matrix_without_variation_is_refused():
    matrix, labels = simulate_cohort(genes=20)
    assert (
        get_refusal(replace_values(matrix, np.ones((24, 20))), make_design(labels))[0] == "NO_VARYING_GENES"
    )


def test_symbols_and_descriptions_reach_the_genes_table():
    matrix, labels = simulate_cohort()
    matrix = replace(matrix, symbols=tuple(gene.upper() for gene in matrix.genes), descriptions=("",) * 300)
    result = train_model(matrix, labels)
    assert get_column(result, "genes", "symbol") == [
        gene.upper() for gene in get_column(result, "genes", "gene")
    ]
    assert set(get_column(result, "genes", "description")) == {None}


def test_catalog_is_restricted_to_the_genes_of_its_signature():
    matrix, labels = simulate_cohort(effect=4)
    result = train_model(matrix, labels, select=False, discover=True, genes=(*MARKERS[:6], "absent"))
    assert set() < set(get_column(result, "stability", "gene")) <= set(MARKERS[:6])
    assert "lacks (1): 'absent'" in join_notes(result)
    assert (
        get_refusal(matrix, make_design(labels), discover=True, genes=("absent",))[0] == "NO_MATCHING_GENES"
    )


def test_shared_samples_are_found_by_id_or_by_value():
    matrix, _ = simulate_cohort()
    other, _ = simulate_cohort(seed=1, prefix="t")
    assert not engine.share_samples(matrix, other)
    assert engine.share_samples(matrix, replace(other, samples=("s003", *other.samples[1:])))
    other.values[4] = matrix.values[9]
    assert engine.share_samples(matrix, slice_matrix(other, columns=slice(200, 5, -1)))


def test_genes_that_the_search_cannot_use_are_counted():
    matrix, labels = simulate_cohort(scale="raw")
    matrix.values[12:, :3] = 3
    result = train_model(matrix, labels, preset="paper", select=False, discover=True, validate=False)
    assert "distinct values above basal: " in join_notes(result)
