import io
import string
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import matplotlib
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from scipy.cluster.hierarchy import linkage

import phenosift
from phenosift import plots
from phenosift.plots import colors, gallery
from phenosift.plots.clustering import compute_dendrogram
from phenosift.plots.labels import estimate_width, truncate_distinct, truncate_label
from phenosift.plots.model_view import ModelView
from phenosift.plots.scales import fit_linear_scale, fit_log_scale
from tests.report import cohorts
from tests.report.support import copy_model

HELD_OUT_PLOTS = [plots.scores, plots.roc, plots.error_rates, plots.permutation_null]
SIGNATURE_PLOTS, CATALOG_PLOTS = [plots.placement, plots.jackknife], [plots.cover, plots.intervals]


def get_tick_labels(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def get_image_axes(figure):
    return next(axes for axes in figure.axes if axes.images)


def get_rectangle_corners(patch):
    return patch.get_path().vertices.reshape(-1, 5, 2)[:, :4]


def plot_all(model):
    view = ModelView(model)
    return chain(gallery.plot_training(view, view.cover), gallery.plot_held_out(view))


@pytest.mark.parametrize(
    ("name", "plot"),
    [("signature", plot) for plot in [plots.heatmap, *HELD_OUT_PLOTS, *SIGNATURE_PLOTS]]
    + [("catalog", plot) for plot in CATALOG_PLOTS],
)
def test_plot_returns_figure_without_global_state(name, plot, get_model):
    expected_settings = matplotlib.rcParams.copy()
    figure = plot(get_model(name))
    assert isinstance(figure, Figure)
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert figure.canvas.manager is None
    assert dict.__eq__(matplotlib.rcParams, expected_settings)


@pytest.mark.parametrize(
    ("name", "plot"),
    [
        *(("catalog", plot) for plot in SIGNATURE_PLOTS),
        *(("signature", plot) for plot in CATALOG_PLOTS),
        *(("paper catalog", plot) for plot in HELD_OUT_PLOTS),
        *(("empty catalog", plot) for plot in CATALOG_PLOTS),
        ("empty signature", plots.heatmap),
        ("paper signature", plots.permutation_null),
    ],
)
def test_inapplicable_plot_raises_nothing_to_plot(name, plot, get_model):
    with pytest.raises(plots.NothingToPlot) as raised:
        plot(get_model(name))
    assert raised.value.reason == "NOTHING_TO_PLOT"


def test_invalid_arguments_raise_invalid_input(get_model):
    for call, expected_reason in [
        (lambda: plots.placement(get_model("multiclass signature")), "UNKNOWN_CLASS"),
        (lambda: plots.cover(get_model("catalog"), case="well"), "UNKNOWN_CLASS"),
        (lambda: plots.intervals(get_model("catalog"), 999), "UNKNOWN_PATTERN"),
        (lambda: plots.heatmap(get_model("catalog"), genes=0), "PARAMETER_OUT_OF_RANGE"),
        (lambda: plots.roc("model.phenosift"), "NOT_A_MODEL"),
    ]:
        with pytest.raises(phenosift.InvalidInput) as raised:
            call()
        assert raised.value.reason == expected_reason


def test_heatmap_values_match_their_labels(get_model):
    model = get_model("paper signature")
    axes = get_image_axes(plots.heatmap(model))
    sample_ids = model.table("samples")["sample"].tolist()
    columns = [sample_ids.index(sample) for sample in get_tick_labels(axes.xaxis)]
    profiles = model.table("profiles").set_index("gene")["modelled"]
    values = np.array(profiles[get_tick_labels(axes.yaxis)].tolist())[:, columns]
    expected = (values - values.mean(axis=1, keepdims=True)) / values.std(axis=1, keepdims=True)
    np.testing.assert_allclose(axes.images[0].get_array(), expected)


def test_block_labels_are_right_of_the_heatmap(get_model):
    axes = get_image_axes(plots.heatmap(get_model("catalog")))
    assert min(text.get_position()[0] for text in axes.texts) > axes.get_xlim()[1]


def test_clustering_signature_shows_the_classifier_dendrogram(get_model):
    model = get_model("paper signature")
    figure = plots.heatmap(model, genes=2)
    merges = linkage(np.array(model.table("profiles")["modelled"].tolist()).T, "average", "correlation")
    np.testing.assert_allclose(np.sort(figure.axes[0].lines[0].get_ydata()[1::5]), merges[:, 2])
    is_case = [int(sample[1:]) % 2 == 0 for sample in get_tick_labels(get_image_axes(figure).xaxis)]
    assert np.count_nonzero(np.diff(is_case)) == 1


@pytest.mark.parametrize("name", ["catalog", "paper catalog"])
def test_cover_marks_exactly_the_covered_samples(name, get_model):
    model = get_model(name)
    marked_cells = set()
    for axes in plots.cover(model).axes:
        sample_ids = get_tick_labels(axes.xaxis)
        for patch in axes.patches:
            if to_hex(patch.get_facecolor()) != colors.LIGHT_GREY:
                origins = get_rectangle_corners(patch).min(axis=1).astype(int)
                marked_cells |= {(row, sample_ids[column]) for column, row in origins}
    covers = model.patterns.query("in_cover")["covers"]
    assert marked_cells == {(row, sample) for row, samples in enumerate(covers) for sample in samples}


def test_interval_and_cases_are_positioned_in_input_units(get_model):
    model = get_model("paper catalog")
    expression, _ = cohorts.simulate_subgroups()
    number, pattern = next(model.patterns.query("in_cover").iterrows())
    (axes,) = plots.intervals(model, number, genes=1).axes
    _, gene_text, *tick_texts = axes.texts
    gene = gene_text.get_text()
    tick_positions = [text.get_position()[0] for text in tick_texts]
    tick_values = [float(text.get_text()) for text in tick_texts]
    to_input_units = np.polynomial.Polynomial.fit(tick_positions, tick_values, 1)

    interval = next(interval for interval in pattern["intervals"] if interval["gene"] == gene)
    band_limits = get_rectangle_corners(axes.patches[0])[0, :2, 0]
    np.testing.assert_allclose(to_input_units(band_limits), [interval["low"], interval["high"]])
    points = next(line for line in axes.lines if (line.get_marker(), line.get_color()) == ("o", colors.CASE))
    expected_values = sorted(expression.loc[pattern["samples"], gene])
    np.testing.assert_allclose(sorted(to_input_units(points.get_xdata())), expected_values)


@pytest.mark.parametrize(("scale", "is_log"), [("raw", True), ("percent", False), ("log", False)])
def test_interval_axis_is_logarithmic_only_for_unbounded_linear_values(scale, is_log, get_model):
    model = copy_model(get_model("skewed catalog"))
    model.record.findings.scale = scale
    assert ("arcsinh" in plots.intervals(model).caption) == is_log


def test_area_under_drawn_roc_curve_equals_held_out_auc(get_model):
    model = get_model("paper signature")  # leave-one-out, so its AUC pools the folds as the curve does
    x, y = plots.roc(model).axes[0].lines[1].get_data()
    assert -np.trapezoid(y, x) == pytest.approx(model.validation.auc)


def test_null_histogram_includes_every_permutation(get_model):
    model = get_model("signature")
    (axes,) = plots.permutation_null(model).axes
    bar_heights = get_rectangle_corners(axes.patches[0])[:, :, 1].max(axis=1)
    assert bar_heights.sum() == model.validation.permutations
    assert axes.lines[0].get_xdata()[0] == model.validation.permutation_auc


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Glyph .* missing from font")
@pytest.mark.parametrize("plot", [plots.heatmap, plots.cover, plots.intervals, plots.scores, plots.roc])
def test_special_ids_are_drawn_literally(plot, get_model):
    figure = plot(get_model("special catalog"))
    figure.savefig(io.BytesIO(), format="pdf")  # mathtext would raise on these ids
    assert any(set("$<&") & set(text.get_text()) for text in figure.findobj(Text))


def test_threads_draw_identical_images(get_model):
    model = get_model("signature")
    with ThreadPoolExecutor(4) as pool:
        images = set(pool.map(lambda _: plots.roc(model)._repr_png_(), range(4)))
    assert images == {plots.roc(model)._repr_png_()}


@pytest.mark.slow
def test_multiclass_file_stems_are_unique(get_model):
    model = get_model("multiclass catalog")
    stems = [stem for stem, _ in plot_all(model)]
    assert len(set(stems)) == len(stems)
    assert sum(stem.startswith("intervals") for stem in stems) == model.patterns["in_cover"].sum() > 1
    assert all(map(gallery.FILE_STEM.fullmatch, stems))


@pytest.mark.slow
@given(
    st.lists(st.floats(-1e30, 1e30, allow_subnormal=False), min_size=1, max_size=3),
    st.sampled_from([fit_linear_scale, fit_log_scale]),
)
@example([0.5, 0.5 + 1e-12], fit_linear_scale)
@example([-5e-324, 0.0], fit_linear_scale)
@example([-20.0, 0.0, 3e4], fit_log_scale)
def test_scale_contains_values_and_distinct_ticks(values, fit_scale):
    scale = fit_scale(values)
    positions = scale.normalize([*values, *scale.ticks])
    assert ((positions > -1e-6) & (positions < 1 + 1e-6)).all()
    assert 1 <= len(set(scale.ticks.values())) == len(scale.ticks) <= 8


@pytest.mark.parametrize("method", ["average", "complete", "single"])
@pytest.mark.parametrize(("distance", "metric"), [("pearson", "correlation"), ("euclidean", "euclidean")])
def test_dendrogram_matches_scipy_linkage(distance, metric, method):
    values = np.random.default_rng(0).normal(size=(40, 6))
    values[5] = values[9]
    expected_merges = linkage(values, method, metric)
    leaf_order, vertices = compute_dendrogram(values, distance, method)
    np.testing.assert_allclose(np.sort(vertices[1::5, 1]), expected_merges[:, 2], atol=1e-6)
    clusters = [[sample] for sample in range(40)]
    for left, right in expected_merges[:, :2].astype(int):
        clusters.append(clusters[left] + clusters[right])
        assert np.ptp(np.argsort(leaf_order)[clusters[-1]]) == len(clusters[-1]) - 1


def test_dendrogram_handles_a_chain_of_1000_samples():
    leaf_order, _ = compute_dendrogram(np.arange(1000.0)[:, np.newaxis] ** 2, "euclidean", "single")
    assert sorted(leaf_order) == list(range(1000))


def test_constant_samples_have_zero_correlation():
    _, vertices = compute_dendrogram(np.full((4, 3), 0.1), "pearson", "average")
    assert list(vertices[1::5, 1]) == [1, 1, 1]


@given(st.text("iWa 遺\n\x1b", max_size=100))
def test_truncated_label_fits_on_one_line(text):
    label = truncate_label(text, 60)
    assert label.isprintable()
    assert estimate_width(label) <= 60


def test_width_estimate_bounds_dejavu_sans():
    font = FontProperties(family="DejaVu Sans", size=10)
    for character in string.ascii_letters + string.digits + string.punctuation + "…−±":
        width, _, _ = text_to_path.get_text_width_height_descent(character * 20, font, ismath=False)
        assert width <= 1.06 * estimate_width(character * 20, 10), character


def test_truncated_class_names_stay_distinct():
    grades = [f"Grade {grade} carcinoma" for grade in (1, 3)]
    assert truncate_distinct([*grades, "normal"], 62) == ["… 1 …", "… 3 …", "normal"]
    assert truncate_distinct(grades, 200) == grades
    assert len(set(truncate_distinct(["x" * 30 + middle + "x" * 30 for middle in "ab"], 62))) == 2
