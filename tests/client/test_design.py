"""Subject and batch columns are the defaults for `groups` and `batch`."""

from collections import defaultdict

import anndata
import numpy as np
import pandas as pd
import pytest

import phenosift
from phenosift.client.design import build_design

SAMPLES = [f"S{index:02}" for index in range(24)]
LABELS = ["case"] * 12 + ["control"] * 12
SUBJECTS = [f"P{index // 2}" for index in range(24)]
PAIRS = [SAMPLES[index : index + 2] for index in range(0, 24, 2)]
EXPRESSION = pd.DataFrame(np.random.default_rng(0).normal(8, 1, (24, 5)), SAMPLES, list("ABCDE"))


def get_design(data, control=None, groups=None, batch=None):
    return build_design(data, "label", "case", control, groups, batch)[1]


def make_dataset(**columns):
    return phenosift.Dataset(EXPRESSION, pd.DataFrame({"label": LABELS, **columns}, SAMPLES), pd.DataFrame())


def list_groups(design):
    samples_by_subject = defaultdict(list)
    for sample, subject in sorted(design.groups.items()):
        samples_by_subject[subject].append(sample)
    return sorted(samples_by_subject.values())


@pytest.mark.parametrize(
    "name",
    [
        "subject",
        "PATIENT_ID",
        "Donor",
        "individual",
        "participant.id",
        "Animal No.",
        "mouse #",
        "case id",
        "Characteristics[individual]",
        "patient id:ch1",
        "bcr_patient_barcode",
    ],
)
def test_subject_column_is_used(name):
    design = get_design(make_dataset(**{name: SUBJECTS}))
    assert (design.group_column, list_groups(design)) == (name, PAIRS)


@pytest.mark.filterwarnings("ignore:Read as sample annotations")
def test_subject_column_of_obs_or_table_is_used():
    table = EXPRESSION.assign(label=LABELS, donor_id=np.arange(24) // 2)
    for data in (table, anndata.AnnData(EXPRESSION, table[["label", "donor_id"]])):
        assert list_groups(get_design(data)) == PAIRS


@pytest.mark.parametrize(
    "cells",
    [
        ["yes", "no"] * 12,
        ["patient"] * 12 + ["control"] * 12,
        ["P1"] * 12 + ["P2"] * 12,
        [0, 1, 2] * 8,
        ["wt", "het", "ko"] * 8,
        ["Y", "N", "U"] * 8,
        [None] * 24,
        SAMPLES,
    ],
    ids=["yes/no", "role", "label", "codes", "genotypes", "letters", "empty", "no repeats"],
)
def test_column_without_repeated_ids_is_ignored(cells):
    design = get_design(make_dataset(patient=cells))
    assert (design.group_column, dict(design.groups)) == ("", {})


@pytest.mark.parametrize("filler", ["healthy", "-", "0", "unknown", None])
def test_filler_of_the_controls_is_not_a_subject(filler):
    assert list_groups(get_design(make_dataset(patient=SUBJECTS[:12] + [filler] * 12))) == PAIRS[:6]


def test_samples_that_share_any_column_are_one_subject():
    donors = ["D1", "D2", "D2", "D3"] + [None] * 20
    design = get_design(make_dataset(subject=SUBJECTS, donor=donors))
    assert (design.group_column, list_groups(design)) == ("subject, donor", [SAMPLES[:4], *PAIRS[2:]])


def test_explicit_groups_take_precedence():
    data = make_dataset(subject=SUBJECTS, family=list("abcd") * 6)
    design = get_design(data, groups="family")
    assert (design.group_column, len(list_groups(design))) == ("", 4)
    assert not get_design(data, groups=False).groups


def test_replicates_numbered_within_each_class_are_not_validated(lab):
    random = np.random.default_rng(0)
    values = np.repeat(random.normal(8, 1, (10, 60)), 3, axis=0) + random.normal(0, 0.3, (30, 60))
    table = pd.DataFrame(values, [f"S{index}" for index in range(30)]).add_prefix("G")
    samples = pd.DataFrame({"label": np.repeat([1, 0], 15), "mouse": np.arange(30) // 3 % 5 + 1}, table.index)
    signature = lab.select(phenosift.Dataset(table, samples, pd.DataFrame()), "label", case=1, repeats=1)
    assert signature.verdict != "validated"


PLATES = ["A", "B", "C"] * 8


@pytest.mark.parametrize(
    "name",
    [
        *("batch", "BATCH_ID", "Batch No.", "plate", "Plate barcode", "sequencing run", "SeqRun", "run_id"),
        *("flowcell", "library prep batch", "scan date", "batch:ch1", "Characteristics[batch]", "Sentrix_ID"),
    ],
)
def test_batch_column_is_used(name):
    assert dict(get_design(make_dataset(**{name: PLATES})).batches) == dict(zip(SAMPLES, PLATES, strict=True))


@pytest.mark.parametrize(
    "name", ["run", "date", "chip", "platelets", "plate position", "growth plate", "batch corrected", "site"]
)
def test_column_with_another_meaning_is_not_a_batch(name):
    assert not get_design(make_dataset(**{name: PLATES})).batches


@pytest.mark.parametrize(
    "cells", [["A"] * 24, ["A", "a ", None, "unknown"] * 6, [None] * 24, SAMPLES, SAMPLES[:20] + SAMPLES[:4]]
)
def test_constant_or_nearly_unique_batch_column_is_ignored(cells):
    assert not get_design(make_dataset(batch=cells)).batches


def test_batches_outside_the_contrast_are_ignored():
    data = make_dataset(label=["case", "control", "other"] * 8, batch=[None, None, "A", None, None, "B"] * 4)
    assert not get_design(data, control="control").batches


def test_batch_columns_are_crossed_and_a_confounded_one_is_always_used():
    confounded = ["X"] * 12 + ["Y"] * 12
    assert len(set(get_design(make_dataset(plate=PLATES, batch=confounded)).batches.values())) == 6
    fine = list(range(12)) * 2
    assert set(get_design(make_dataset(plate=fine, batch=confounded)).batches.values()) == {"X", "Y"}


def test_explicit_batch_takes_precedence():
    data = make_dataset(batch=PLATES, site=["x", "y"] * 12)
    assert set(get_design(data, batch="site").batches.values()) == {"x", "y"}
    assert not get_design(data, batch=False).batches


def test_batch_column_of_a_table_is_not_a_gene():
    table = EXPRESSION.assign(label=LABELS, sequencing_run=np.arange(24) % 2)
    with pytest.warns(UserWarning, match="sequencing_run"):
        matrix, design = build_design(table, "label", "case", None, None, None)
    assert (matrix.genes, set(design.batches.values())) == (tuple("ABCDE"), {"0", "1"})
