"""A file format needs only its functions and an entry in the registry."""

import json

import numpy as np

from phenosift.readers import read, registry
from phenosift.readers.cells import Block
from phenosift.readers.file_format import FileFormat
from phenosift.readers.layout import Axis, Layout
from tests.readers.support import GENES, LABELS, SAMPLES, SHEET, VALUES, assert_matrix, get_cells


def read_json_matrix(source):
    samples, genes, values = json.loads(source.path.read_text())
    return Layout("JSON", Axis(samples), Axis(genes), [Block(np.array(values))])


def test_registered_format_is_oriented_and_joined(write_file, monkeypatch):
    json_format = FileFormat("JSON", lambda source: source.prefix.startswith(b"[["), read_json_matrix)
    monkeypatch.setattr(registry, "FORMATS", (json_format, *registry.FORMATS))
    data = read(write_file(json.dumps([SAMPLES, GENES, VALUES.tolist()])), write_file(SHEET, "sheet.csv"))
    assert_matrix(data)
    assert (data.format, get_cells(data.samples, "label")) == ("JSON", LABELS)
