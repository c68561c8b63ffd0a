"""Write a model's file, tables, figures and report into an output directory."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from phenosift.cli import figures, output_directory
from phenosift.cli.session import MODEL_FILE
from phenosift.client import export
from phenosift.client.model import Model
from phenosift.core.errors import Conflict, format_list
from phenosift.core.files import translate_write_errors
from phenosift.core.schemas import MODEL_TABLES

_REPORT_FILE, _GENE_SETS_FILE = "report.html", "gene_sets.gmt"


@dataclass(frozen=True)
class ResultsWriter:
    """An output directory and the formats of its tables and figures. Create it before the run, to fail early.

    Raises:
        Conflict: FOLDER_EXISTS, if a file that no run wrote would be overwritten.
        InvalidInput: UNKNOWN_FORMAT or UNWRITABLE_FILE.
    """

    out: Path
    format: str = "tsv"
    figures: str | None = None

    def __post_init__(self) -> None:
        export.require_format(self.format, export.FORMATS)
        table_names = ["tables"] if self.format == "xlsx" else MODEL_TABLES
        names = [
            MODEL_FILE,
            _REPORT_FILE,
            _GENE_SETS_FILE,
            *(f"{name}.{self.format}" for name in table_names),
        ]
        with translate_write_errors(self.out):
            if self.figures is not None:
                export.require_format(self.figures, figures.FORMATS)
                names += figures.list_figure_files(self.out, self.figures)
            existing_ancestor = next(filter(Path.exists, (self.out, *self.out.absolute().parents)))
            tempfile.TemporaryFile(dir=existing_ancestor).close()
            user_files = output_directory.find_user_files(self.out, names)
        if user_files:
            raise Conflict(
                f"The results would overwrite {format_list(user_files)}. Choose another --out.",
                "FOLDER_EXISTS",
            )

    def write(self, model: Model, notes: Iterable[str] = (), *, keep_existing: bool = False) -> str:
        """Write the files.

        Args:
            model: A model with its tables.
            notes: Added to the report.
            keep_existing: Keep the files that this model already has in the directory.

        Returns:
            A message that says what was written.
        """

        def write_files(directory: Path) -> None:
            model.save(directory / MODEL_FILE)
            model.to_gmt(directory / _GENE_SETS_FILE)
            model.report(directory / _REPORT_FILE, notes=notes)
            model.export(directory, self.format)
            if self.figures:
                figures.write_figures(model, directory, self.figures)

        output_directory.publish_files(self.out, model.hash, write_files, keep_existing=keep_existing)
        contents = "tables, figures" if self.figures else "tables"
        return f"Wrote the model, its {contents} and {_REPORT_FILE} to {self.out}"
