"""Helpers that edit a model's results and read a rendered report."""

import copy
import dataclasses
import html
import re
import tempfile
from pathlib import Path
from types import SimpleNamespace

from phenosift.report import write_report


def copy_model(model, tables=None, **validation_fields):
    """Return an editable plain record of `model`, with some `tables` and validation fields replaced."""
    replaced_tables = tables or {}
    return SimpleNamespace(
        record=copy.deepcopy(model.record),
        validation=dataclasses.replace(model.validation, **validation_fields),
        gene_ids=model.gene_ids,
        direction=model.direction,
        empty_reason=model.empty_reason,
        has_tables=True,
        file=model.file,
        table=lambda name: replaced_tables[name] if name in replaced_tables else model.table(name),
    )


def render_report(model, notes=()):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "report.html")
        write_report(model, path, notes)
        return path.read_text(encoding="utf-8")


def strip_tags(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def get_section_text(page, section_id):
    return strip_tags(re.search(rf'<section id="{section_id}".*?</section>', page, re.S)[0])


def list_figure_titles(page):
    return re.findall(r"<b>Figure \d+\. (.*?)\.</b>", page)
