"""Reading any file gives either the correct data or a phenosift Error."""

import csv
import io
from contextlib import suppress
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from phenosift.core.errors import Error
from phenosift.readers import read, text
from phenosift.readers.inspection import inspect
from tests.readers import test_declared, test_sheets, test_text
from tests.readers.support import MATRIX, assert_matrix, get_cells

EXAMPLE_COUNT = 150
DEFAULT_SETTINGS = settings(max_examples=EXAMPLE_COUNT, suppress_health_check=list(HealthCheck))

ids = st.text("abXé01 ,;\"'=<.-", max_size=5).map(lambda middle: f"q{middle}7")
numbers = st.floats(allow_infinity=False) | st.integers(-5, 5000).map(float)
FRAGMENTS = [
    *'\t\n\r ,;"#!^=:.-0\0é',
    "NA",
    "1",
    "1,234",
    "9" * 30,
    "²",
    "gene",
    "S1",
    "label",
    "Total",
    "\t\t",
    "\n\n",
]
MATRICES = [
    *(form for form in test_text.EQUIVALENT_FORMS.values() if isinstance(form, str)),
    *(getattr(test_declared, name) for name in ("GCT", "GCT3", "RES", "SERIES", "SOFT") * 4),
    "g1\tA\t5\ng2\tB\t7\n__no_feature\t\t90\n",
]
SHEETS = [form for form in test_sheets.EQUIVALENT_FORMS.values() if isinstance(form, str)] + [
    test_declared.SERIES,
    "#numeric\n#a\n1 2 3",
]


@st.composite
def corrupt_text(draw, originals):
    content, random = draw(st.sampled_from(originals)), draw(st.randoms(use_true_random=True))
    for _ in range(random.randint(1, 4)):
        start = random.randint(0, len(content))
        stop = start + random.choice([0, 0, 1, 1, 3, 20, len(content)])
        content = content[:start] + random.choice(["", random.choice(FRAGMENTS)]) + content[stop:]
    return content


def get_outcome(path):
    try:
        data = read(path)
    except Error as error:
        return str(error)
    str(inspect(data))
    return data.expression.to_csv(), data.samples.to_csv(), data.genes.to_csv()


@pytest.mark.slow
@DEFAULT_SETTINGS
@given(st.data())
def test_written_table_reads_back(write_file, data):
    samples = data.draw(st.lists(ids, min_size=1, max_size=4, unique=True))
    genes = data.draw(st.lists(ids, min_size=1, max_size=16))
    values = np.array([[data.draw(numbers) for _ in genes] for _ in samples])
    delimiter, decimal = data.draw(st.sampled_from("\t,;")), data.draw(st.sampled_from(".,"))
    corner = data.draw(st.sampled_from([["gene"], [""], []]))
    content = io.StringIO()
    quoting = data.draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    writer = csv.writer(content, delimiter=delimiter, quoting=quoting)
    writer.writerow(corner + samples)
    for gene, row in zip(genes, values.T, strict=True):
        writer.writerow([gene, *(str(value).replace(".", decimal) for value in row)])
    try:
        actual = read(write_file(content.getvalue()), decimal=data.draw(st.sampled_from([None, decimal])))
    except Error as error:
        assert error.reason == "AMBIGUOUS_NUMBERS"
    else:
        assert_matrix(actual, samples, genes, values)


@pytest.mark.slow
@settings(DEFAULT_SETTINGS, max_examples=3 * EXAMPLE_COUNT)
@given(corrupt_text(MATRICES))
def test_fast_and_fallback_parsers_agree_on_corrupt_text(write_file, content):
    path = write_file(content)
    fast_outcome = get_outcome(path)
    with patch.object(text, "parse_regular_chunk", return_value=None):
        assert get_outcome(path) == fast_outcome


@DEFAULT_SETTINGS
@given(corrupt_text(SHEETS))
def test_corrupt_sheet_does_not_change_the_matrix(write_file, content):
    with suppress(Error):
        assert_matrix(read(write_file(MATRIX), write_file(content, "sheet.txt"), orientation="genes-in-rows"))


@settings(DEFAULT_SETTINGS, max_examples=EXAMPLE_COUNT // 3)
@given(
    st.binary(max_size=60),
    st.sampled_from([b"", b"\x1f\x8b", b"PK\x03\x04", b"PAR1\x15", b"\xff\xfe", b"\x89HDF"]),
)
def test_arbitrary_bytes(write_file, content, start):
    get_outcome(write_file(start + content))


@pytest.mark.parametrize("size", [1, 50, 1000])
def test_chunk_boundaries_change_nothing(write_file, monkeypatch, size):
    monkeypatch.setattr(text, "CHUNK_CHARACTERS", size)
    genes, descriptions = [f"g{i}" for i in range(300)], ["plain", "two\nlines", "a, b", ""] * 75
    rows = "".join(
        f'{gene},"{descriptions[i]}",{i}.5,{"NA" if i % 7 else i}\n' for i, gene in enumerate(genes)
    )
    data = read(write_file("gene,description,A,B\n" + rows))
    assert_matrix(data, "AB", genes, [np.arange(300) + 0.5, [np.nan if i % 7 else i for i in range(300)]])
    assert get_cells(data.genes, "description") == [text or None for text in descriptions]
    with pytest.raises(Error, match="line 377"):
        read(write_file("gene,description,A,B\n" + rows + "last,x,1,oops\n"))
