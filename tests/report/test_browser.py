"""Reports, opened from a file in a real Chromium."""

from xml.etree import ElementTree

import pytest
from playwright.sync_api import sync_playwright

from tests.programs import find_program
from tests.report import cohorts

pytestmark = pytest.mark.slow

OFFLINE_FLAGS = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

# A text element's box is taller than its glyphs, hence the tolerances.
FIND_MISPLACED_LABELS = """() => [...document.querySelectorAll("svg")].flatMap((svg) => {
  const frame = svg.getBoundingClientRect();
  const labels = [...svg.querySelectorAll("text")].map((text) => [text.textContent, text.getBoundingClientRect()]);
  const intersect = (a, b, start, end) => Math.min(a[end], b[end]) - Math.max(a[start], b[start]);
  const overlaps = (a, b) => intersect(a, b, "left", "right") > 4 && intersect(a, b, "top", "bottom") > 4;
  const isClipped = (a) =>
    intersect(a, frame, "left", "right") < a.width - 2 || intersect(a, frame, "top", "bottom") < a.height - 2;
  return labels
    .filter(([, a], index) => isClipped(a) || labels.slice(0, index).some(([, b]) => overlaps(a, b)))
    .map(([text]) => text);
})"""


@pytest.fixture(scope="module")
def browser():
    path = find_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", *OFFLINE_FLAGS])


@pytest.fixture
def open_report(browser, tmp_path):
    """A function that opens a model's report. The test fails if the page logs a message or makes a request."""
    path, requests, messages = tmp_path / "report.html", [], []
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.on("pageerror", lambda error: messages.append(str(error)))

        def write_and_open(model, **options):
            model.report(path, **options)
            page.goto(path.as_uri())
            return page

        yield write_and_open
    assert messages == []
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]


def find_column(page, section, heading):
    """Return the column's heading element, and a function that reads its cells."""
    headings = page.locator(f"#{section} th")
    index = [text.strip() for text in headings.all_text_contents()].index(heading)
    cells = page.locator(f"#{section} td:nth-child({index + 1})")
    return headings.nth(index), lambda: [text.strip() for text in cells.all_text_contents()]


def test_labels_do_not_overlap_and_page_fits_a4(model, open_report):
    page = open_report(model)
    assert page.evaluate(FIND_MISPLACED_LABELS) == []
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 680, "height": 900})  # A4 without its margins
    assert page.evaluate("document.documentElement.scrollWidth") <= 680


@pytest.mark.parametrize("name", ["special signature", "special catalog"])
def test_special_ids_are_rendered_as_text(name, get_model, open_report):
    page = open_report(get_model(name), notes=cohorts.SPECIAL_IDS)
    assert page.evaluate("window.injected") is None
    assert page.locator("img, i, u, #injected").count() == 0
    assert page.locator("script").count() == 1
    assert cohorts.SPECIAL_CASE in page.title()
    assert set(cohorts.SPECIAL_IDS) <= set(find_column(page, "samples", "Sample")[1]())
    assert set(cohorts.SPECIAL_IDS) <= set(find_column(page, "genes", "Gene")[1]())
    assert set(cohorts.SPECIAL_IDS) <= set(page.locator("#data li").all_text_contents())
    assert "遺伝子 Ген γονίδιο" in page.locator("svg text").all_text_contents()


def test_numbers_sort_by_value_with_empty_cells_last(get_model, open_report):
    heading, read_cells = find_column(
        open_report(get_model("special signature")), "samples", "Held-out score"
    )
    for descending in False, True:
        heading.click()
        *scores, unlabelled, excluded = read_cells()
        values = [float(score.replace("−", "-")) for score in scores]
        assert values == sorted(values, reverse=descending)
        assert min(values) < 0 < max(values)
        assert unlabelled == excluded == ""
        assert heading.get_attribute("aria-sort") == ("descending" if descending else "ascending")


def test_ids_sort_naturally_from_the_keyboard(get_model, open_report):
    model = get_model("signature")
    heading, read_cells = find_column(open_report(model), "genes", "Gene")
    assert read_cells() == model.gene_ids
    heading.locator("button").press("Enter")
    assert read_cells() == sorted(model.gene_ids, key=lambda gene: int(gene[1:])) != model.gene_ids


def test_figure_saves_as_well_formed_svg(get_model, open_report):
    page = open_report(get_model("special signature"))
    with page.expect_download() as download:
        page.get_by_text("Save as SVG").first.click()
    root = ElementTree.parse(download.value.path()).getroot()
    assert cohorts.SPECIAL_CASE in [text.text for text in root.iter("{http://www.w3.org/2000/svg}text")]
