"""A pattern is presented as a subgroup only if it is significant against permuted labels."""

import pytest
from matplotlib.text import Text

from phenosift import plots
from phenosift.core.subgroups import is_significant
from phenosift.report import render_notebook_html
from tests.report.support import copy_model, get_section_text, list_figure_titles, render_report, strip_tags


@pytest.fixture
def create_catalog(get_model):
    """A function that returns a catalog whose two candidate subgroups have the given permutation p-values."""

    def create(p_values, **validation_fields):
        catalog = get_model("catalog")
        patterns = catalog.table("patterns")
        assert list(patterns["kind"]) == ["subgroup", "subgroup", "shared"]
        p_values = [*p_values, None]
        significant = [is_significant(p_value) for p_value in p_values]
        tables = {"patterns": patterns.assign(permutation_p=p_values, significant=significant)}
        return copy_model(catalog, tables, verdict="validated", **validation_fields)

    return create


def test_prediction_and_subgroups_have_separate_verdicts(create_catalog):
    catalog = create_catalog([0.4, 0.9], subgroup_verdict="not_validated", subgroup_reason="Best p is 0.4.")
    page = render_report(catalog)
    assert get_section_text(page, "verdict").startswith("Prediction: validated")
    displays = [render_notebook_html(catalog), render_notebook_html(catalog.validation)]
    for text in get_section_text(page, "verdict"), *map(strip_tags, displays):
        assert text.index("Prediction: validated") < text.index("Subgroups: not validated")
        assert text.index("Best p is 0.4.") < text.index("95% CI")
    for text in get_section_text(page, "data"), strip_tags(displays[0]):
        assert "No significant subgroup" in text
    assert [title for title in list_figure_titles(page) if title.startswith("Pattern")] == [
        "Pattern 3 of sick, shared by all cases"
    ]


@pytest.mark.slow
def test_only_significant_subgroups_are_counted_and_drawn(create_catalog):
    catalog = create_catalog([0.05, 0.06], subgroup_verdict="validated")
    page = render_report(catalog)
    assert "Subgroups: validated" in get_section_text(page, "verdict")
    for text in get_section_text(page, "data"), strip_tags(render_notebook_html(catalog)):
        assert "1 significant subgroup." in text
    assert "Pattern 1 of sick, a significant subgroup" in list_figure_titles(page)
    figure_text = get_section_text(page, "model")
    assert figure_text.count("Pattern 2") == figure_text.count("Pattern 2 (not significant)") == 2
    for section_id in "patterns", "intervals":
        assert "1 significant subgroup" in get_section_text(page, section_id)
        assert "2 not significant" in get_section_text(page, section_id)
    assert "2 (not significant)" in get_section_text(page, "samples")


@pytest.mark.parametrize(("p_value", "status"), [(0.5, "not significant"), (None, "untested")])
@pytest.mark.parametrize("plot", [plots.heatmap, plots.cover, plots.intervals])
def test_plot_marks_pattern_that_is_not_a_finding(plot, p_value, status, create_catalog):
    figure = plot(create_catalog([p_value, 0.01]))
    labels = [text.get_text() for text in figure.findobj(Text) if "Pattern 1" in text.get_text()]
    assert labels
    assert all(label.endswith(f"Pattern 1 ({status})") for label in labels)


def test_display_without_tables_has_both_verdicts(create_catalog):
    catalog = create_catalog([0.4, 0.9], subgroup_verdict="not_validated")
    catalog.has_tables, catalog.table = False, lambda name: pytest.fail(f"read the table {name}")
    text = strip_tags(render_notebook_html(catalog))
    assert "Prediction: validated" in text
    assert "Subgroups: not validated" in text


def test_signature_has_no_subgroup_verdict(get_model):
    assert "Subgroups" not in render_notebook_html(get_model("signature"))
