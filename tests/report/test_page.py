import dataclasses
import html
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import matplotlib.style
import pytest

import phenosift
from phenosift.core.parameters.patterns import PatternParameters
from phenosift.core.parameters.selection import SelectionParameters
from phenosift.report import render_notebook_html, tables, templating
from tests.report import cohorts
from tests.report.support import copy_model, get_section_text, list_figure_titles, render_report


@pytest.mark.slow
def test_page_is_small_with_unique_ids_and_no_missing_values(model):
    page = render_report(model)
    assert len(page) < 1_000_000
    assert not re.search(r"\b(nan|NaN|None|inf)\b|&lt;NA", re.sub(r'base64,[^"]*', "", page))
    element_ids = re.findall(r' id="([^"]*)"', page)
    assert len(set(element_ids)) == len(element_ids)


@pytest.mark.slow
def test_concurrent_reports_are_identical_and_keep_rcparams(get_model):
    models = [get_model("signature"), get_model("catalog")]
    expected_settings = matplotlib.rcParams.copy()
    with ThreadPoolExecutor(4) as pool:
        pages = list(pool.map(render_report, models * 2))
    assert pages[:2] == pages[2:]
    assert dict.__eq__(matplotlib.rcParams, expected_settings)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["signature", "catalog"])
def test_user_rcparams_do_not_change_text_or_images(name, get_model):
    def list_text_and_images():
        return re.findall(r"<text.*</text>|<image.*", render_report(get_model(name)))

    expected = list_text_and_images()
    settings = {"text.usetex": True, "svg.image_inline": False, "font.size": 30, "image.origin": "lower"}
    with matplotlib.style.context(["dark_background", settings]):
        assert list_text_and_images() == expected


def test_page_starts_with_verdict_and_held_out_metrics(get_model):
    model = get_model("signature")
    page = render_report(model)
    assert re.search(r'<section id="(\w+)"', page)[1] == "verdict"
    verdict_text = get_section_text(page, "verdict")
    assert verdict_text.startswith("Validated This signature predicts")
    assert f"AUC {model.validation.auc:.2f}" in verdict_text
    assert f"Sensitivity {model.validation.sensitivity:.0%} of sick" in verdict_text
    assert model.direction in verdict_text
    training_titles = ["Expression in the training samples", "Resubstitution accuracy", "Jackknife"]
    held_out_titles = ["ROC curve", "Permutation null", "Held-out scores", "Error against threshold"]
    assert list_figure_titles(page) == training_titles + held_out_titles
    assert "This is not performance" in get_section_text(page, "model")


def test_declined_fraction_follows_auc(get_model):
    page = render_report(copy_model(get_model("signature"), auc=0.91, auc_low=None, declined=0.25))
    assert "AUC 0.91 Declined 25%" in get_section_text(page, "verdict")
    assert "includes the scores of declined samples" in get_section_text(page, "verdict")
    assert "including those of declined samples" in get_section_text(page, "methods")


def test_format_1_model_is_described_by_its_own_auc_definition(get_model):
    model = copy_model(get_model("signature"), declined=0.25)
    model.file = dataclasses.replace(model.file, format_version=1)
    page = render_report(model)
    assert "the AUC included, counts a declined sample as an error" in get_section_text(page, "verdict")
    assert "Every metric counted a declined sample as an error" in get_section_text(page, "methods")


@pytest.mark.slow
def test_unvalidated_model_claims_no_accuracy(get_model):
    page = render_report(get_model("paper signature"))
    assert "Do not rely on its calls" in get_section_text(page, "verdict")
    page = render_report(get_model("paper catalog"))
    assert get_section_text(page, "verdict").startswith("Prediction: validation not run")
    assert not re.search(r"\d%|AUC", get_section_text(page, "verdict"))
    assert 'id="held-out"' not in page
    assert "performance was not estimated" in get_section_text(page, "methods")


@pytest.mark.parametrize("name", ["empty signature", "empty catalog"])
def test_empty_model_shows_reason(name, get_model):
    model = get_model(name)
    verdict_text = get_section_text(render_report(model), "verdict")
    assert "was found, so every sample is declined" in verdict_text
    assert model.empty_reason in verdict_text


@pytest.mark.slow
def test_patterns_of_every_case_are_drawn(get_model):
    model = get_model("multiclass catalog")
    titles = {title.partition(",")[0] for title in list_figure_titles(render_report(model))}
    cover = model.patterns.query("in_cover")
    assert set(cover["case"]) == {"a", "c"}
    assert {f"Pattern {number} of {case}" for number, case in cover["case"].items()} <= titles


def test_multiclass_report_shows_sensitivity_per_case(get_model):
    model = get_model("multiclass signature")
    percentages = re.findall(r"(\d+)%", get_section_text(render_report(model), "data"))
    assert len(percentages) == 3
    assert sum(map(int, percentages)) / 300 == pytest.approx(model.validation.sensitivity, abs=0.005)


def test_page_lists_notes_and_unused_samples(get_model):
    model = get_model("special signature")
    page = render_report(model, notes=["Read <b>twice</b>.\x1b"])
    data_text = get_section_text(page, "data")
    assert "48 samples and 120 genes. Used for training: 46." in data_text
    assert "Unlabelled, or neither case nor control: 1. Excluded: 1," in data_text
    assert r"Read <b>twice</b>.\x1b" in data_text
    reason = model.table("samples").set_index("sample").loc["S47", "reason"]
    assert "S45 unlabelled S47" in get_section_text(page, "samples")
    assert f"excluded {reason}" in get_section_text(page, "samples")


@pytest.mark.slow
def test_methods_include_provenance_and_cited_references(get_model):
    model = get_model("signature")
    methods_text = get_section_text(render_report(model), "methods")
    data_hash = model.record.specification.dataset.rpartition("/")[2]
    for expected in "seed 7", "max_genes=12", f"phenosift {phenosift.__version__}", data_hash, model.hash:
        assert expected in methods_text
    assert "Genome Research" in methods_text
    for unexpected in "Califano", "subject means", "reference genes":
        assert unexpected not in methods_text
    assert "Califano A" in get_section_text(render_report(get_model("catalog")), "methods")


def test_methods_describe_transform_reference_genes_and_subjects(get_model):
    model = get_model("one gene")
    samples = model.table("samples")
    edited = copy_model(model, {"samples": samples.assign(group=(samples.index // 2).astype(str))})
    edited.record.findings.notes[:] = ["Values were <transformed>.", "Another note."]
    edited.record.specification.preprocessing.reference_genes.extend(["ACTB", "<GAPDH>"])
    methods_text = get_section_text(render_report(edited), "methods")
    assert "Values were <transformed>." in methods_text
    assert "Another note." not in methods_text
    assert "normalization were ACTB, <GAPDH>." in methods_text
    assert "reference_genes=['ACTB', '<GAPDH>']" in methods_text
    assert "subject means" in methods_text


@pytest.mark.parametrize(
    ("group", "name"),
    [
        (SelectionParameters, "test"),
        (SelectionParameters, "classifier"),
        (SelectionParameters, "separation"),
        (PatternParameters, "estimator"),
    ],
)
def test_methods_describe_every_choice(group, name):
    (choices,) = (
        declaration.choices for field, declaration in group.get_declarations() if field.name == name
    )
    described_choices = re.findall(r'^ +"(\w+)": ', templating.read_asset("methods.html"), re.M)
    assert set(choices) <= set(described_choices)


def test_table_truncates_rows_and_omits_empty_columns(get_model):
    genes = get_model("signature").table("genes")
    columns = [tables.Column("gene", "Gene"), tables.Column("symbol", "Symbol")]
    table = tables.build_table("Genes", "", genes, columns, max_rows=2)
    assert (table.total_rows, len(table.rows), table.columns) == (len(genes), 2, columns[:1])


def test_unwritable_path_raises_invalid_input(get_model, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(phenosift.InvalidInput) as raised:
        get_model("one gene").report(tmp_path / "file" / "report.html")
    assert raised.value.reason == "UNWRITABLE_FILE"


def test_notebook_displays_are_short(model):
    for fragment in render_notebook_html(model), render_notebook_html(model.validation):
        assert model.validation.reason in html.unescape(fragment)
        assert len(fragment) < 10_000


@pytest.mark.parametrize("name", ["special signature", "special catalog"])
def test_notebook_displays_escape_ids(name, get_model):
    model = get_model(name)
    data, label = cohorts.simulate_special_ids()
    evaluation = model.evaluate(data.expression, data.samples[label])
    assert f"{evaluation.auc:.2f}" in evaluation._repr_html_()
    assert "<table" in model._repr_html_()
    assert cohorts.SPECIAL_CASE in html.unescape(model._repr_html_())
    for result in model, model.validation, evaluation:
        tags = set(re.findall(r"<(\w+)", result._repr_html_()))
        assert tags <= {"div", "b", "br", "small", "table", "thead", "tbody", "tr", "th", "td"}


@pytest.mark.slow
def test_report_imports_neither_pyplot_nor_the_model_nor_the_server():
    forbidden = {
        "matplotlib.pyplot",
        "phenosift.client.model",
        "phenosift.client.performance",
        "phenosift_server",
    }
    script = f"import sys, phenosift.report; print(sorted({forbidden} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
