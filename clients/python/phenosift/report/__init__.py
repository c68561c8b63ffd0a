"""Results as HTML: a model's report, and compact displays for notebooks."""

from phenosift.report.notebook import render_notebook_html
from phenosift.report.page import write_report

__all__ = ["render_notebook_html", "write_report"]
