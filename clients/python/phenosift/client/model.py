"""Signatures and catalogs. Their tables stay readable after the connection closes; scoring needs it open."""

import math
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd
import pyarrow as pa
from google.protobuf import json_format

from phenosift.client import export
from phenosift.client.channel import Channel
from phenosift.client.connection import INLINE_BYTES, Connection
from phenosift.client.frames import convert_messages, convert_table, get_scalar_fields
from phenosift.client.inputs import Annotation, Cohort, Data
from phenosift.client.performance import Evaluation, Validation
from phenosift.core import modelfile
from phenosift.core.errors import Conflict, InvalidInput, PermissionDenied, format_list
from phenosift.core.escaping import escape_control_characters
from phenosift.core.files import PathLike, write_atomically
from phenosift.core.matrix import Matrix
from phenosift.core.resource_name import ResourceName
from phenosift.core.schemas import CALLS, EXPLANATION, MODEL_TABLES
from phenosift.core.text_normalization import format_cell
from phenosift.v1 import models_pb2, scoring_pb2
from phenosift.v1.datasets_pb2 import Samples
from phenosift.v1.results_pb2 import Contrast

GeneSet = tuple[str, str, Iterable[str]]  # name, verdict, gene ids


class Model(ABC):
    """An immutable model that one of the services holds. A higher score always means more like the case."""

    _omitted_columns: ClassVar[tuple[str, ...]] = ()  # of calls and explanations

    def __init__(self, connection: Connection, record: models_pb2.Model) -> None:
        self._connection, self.record = connection, record
        self.name, self.hash = record.name, record.hash

    @staticmethod
    def from_message(
        connection: Connection, record: models_pb2.Model, file: modelfile.ModelFile | None = None
    ) -> "Signature | Catalog":
        """Create the handle for a model.

        Args:
            connection: The services that score with it.
            record: Its specification and findings.
            file: Its model file; downloaded on first use if None.

        Returns:
            A signature or a catalog, as `record` specifies.
        """
        model_type = Catalog if record.specification.HasField("patterns") else Signature
        model = model_type(connection, record)
        if file is not None:
            model.file = file
        return model

    @staticmethod
    def fetch(connection: Connection, name: str) -> "Signature | Catalog":
        """Return the stored model with the full name, hash or alias `name`.

        Raises:
            NotFound: MODEL_NOT_FOUND.
        """
        record = connection.find_resource(
            "models", name, lambda channel: channel.models.GetModel, models_pb2.GetModelRequest
        )
        model = Model.from_message(connection, record)
        # A caller who may only score, or who calls a scoring replica, gets a model without its tables.
        with suppress(PermissionDenied, Conflict):
            model.record.findings.CopyFrom(model.file.model.findings)  # migrated, if its format is older
        return model

    @property
    def _channel(self) -> Channel:
        return self._connection.get_channel(self.name)

    @cached_property
    def file(self) -> modelfile.ModelFile:
        """The model file, downloaded on first use."""
        request = models_pb2.ExportModelRequest(name=self.name)
        return modelfile.unpack(self._channel.download(self._channel.models.ExportModel, request))

    @property
    def has_tables(self) -> bool:
        """Whether the tables are loaded. A caller who may only score has just the summary."""
        return "file" in vars(self)

    @property
    def contrasts(self) -> Sequence[Contrast]:
        """The findings for each case against its controls."""
        return self.record.findings.contrasts

    @property
    def verdict(self) -> str:
        """The verdict on prediction: validated, not_validated or not_run."""
        return self.record.findings.validation.verdict

    @property
    def validation(self) -> Validation:
        """The held-out metrics and the permutation test."""
        summary = self.record.findings.validation
        fields = get_scalar_fields(summary) | get_scalar_fields(summary.performance)
        return Validation(**fields, _read_table=self.table)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was transformed, collapsed, imputed, excluded or flagged."""
        return tuple(self.record.findings.notes)

    @property
    def empty_reason(self) -> str | None:
        """Why the model is empty, or None."""
        return " ".join(contrast.empty_reason for contrast in self.contrasts).strip() or None

    @property
    def gene_ids(self) -> list[str]:
        """The genes that scores depend on, best first."""
        return list(dict.fromkeys(gene for contrast in self.contrasts for gene in contrast.genes))

    @property
    def reference_genes(self) -> list[str]:
        """The genes that samples are normalized by, if any. Scoring needs at least half of them."""
        return list(self.record.findings.reference_genes)

    @property
    def genes(self) -> pd.DataFrame:
        """A row per gene and case, best first."""
        return _move_case_last(self.table("genes").set_index("gene"))

    @property
    def direction(self) -> str:
        """A sentence that states the direction of the scores."""
        if len(self.contrasts) > 1:
            return (
                "Each case has its own score, and a higher one means more like that case than its controls. "
                "A call's score and probability are those of the case that fits best."
            )
        case, control = self.contrasts[0].case, self.contrasts[0].control
        return (
            f"A higher score means more like {case!r} than {control!r}. The probability is that of {case!r}."
        )

    def table(self, name: str) -> pd.DataFrame:
        """Return a copy of the stored table `name`; see docs/model-file.md.

        Raises:
            InvalidInput: UNKNOWN_TABLE.
        """
        if name not in MODEL_TABLES:
            raise InvalidInput(
                f"There is no table {name!r}; choose {format_list(MODEL_TABLES, 20)}.", "UNKNOWN_TABLE"
            )
        return convert_table(self.file.tables[name])

    def classify(self, data: Data) -> pd.DataFrame:
        """Call or decline each sample.

        Args:
            data: Samples × genes, in the units of the training data.

        Returns:
            A row per sample, with `call`, `score`, `probability`, `reason` and `verdict`. A sample is declined if
            and only if its `call` is missing; `reason` gives the cause, or names the imputed genes of a call.

        Raises:
            InvalidInput: `data` is not a valid matrix.
        """
        responses = []
        for part in self._build_cohort(data).matrix.split(INLINE_BYTES):
            request = scoring_pb2.ClassifyRequest(
                model=self.name, samples=self._encode_samples(part), request_id=uuid.uuid4().hex
            )
            responses.append(self._channel.call(self._channel.scoring.Classify, request))
        frame = self._convert_calls([call for response in responses for call in response.calls])
        frame.attrs["notes"] = [note for response in responses for note in response.notes]
        return frame

    def explain(self, data: Data, sample: object = None) -> pd.DataFrame:
        """Attribute one sample's score to the model's genes.

        Args:
            data: Samples × genes.
            sample: The sample's id; optional if `data` has one sample.

        Returns:
            A row per gene, by descending absolute `contribution`. A catalog adds its pattern's intervals.

        Raises:
            InvalidInput: UNKNOWN_SAMPLE or SAMPLE_NOT_SCORED.
        """
        matrix = self._build_cohort(data).matrix
        sample_id = matrix.samples[0] if sample is None and len(matrix.samples) == 1 else format_cell(sample)
        if sample_id not in matrix.samples:
            raise InvalidInput(
                f"Name the sample to explain, one of {format_list(matrix.samples)}.", "UNKNOWN_SAMPLE"
            )
        row = replace(matrix, values=matrix.values[[matrix.samples.index(sample_id)]], samples=(sample_id,))
        request = scoring_pb2.ExplainRequest(
            model=self.name, samples=self._encode_samples(row), sample=sample_id
        )
        response = self._channel.call(self._channel.scoring.Explain, request)
        return _move_case_last(self._convert_rows(response.contributions, EXPLANATION).set_index("gene"))

    def evaluate(self, data: Data, label: Annotation) -> Evaluation:
        """Measure the model on a labelled cohort, without refitting.

        Args:
            data: Samples × genes.
            label: Each sample's class, given as for training.

        Returns:
            The metrics and the calls.

        Raises:
            InvalidInput: The labels are not the model's classes; or NOTHING_SCORED, as when no gene id matches.
        """
        cohort = self._build_cohort(data, label)
        request = scoring_pb2.EvaluateRequest(
            model=self.name, samples=self._encode_samples(cohort.matrix), labels=cohort.join_annotation(label)
        )
        response = self._channel.call(self._channel.scoring.Evaluate, request)
        calls = self._convert_calls(response.calls)
        return Evaluation(**get_scalar_fields(response.performance), calls=calls, notes=tuple(response.notes))

    def save(self, path: PathLike) -> None:
        """Write the model file, which `lab.load` reads in any installation, to `path`.

        Raises:
            InvalidInput: UNWRITABLE_FILE.
        """
        with write_atomically(path) as draft:
            draft.write_bytes(self.file.data)

    def export(self, folder: PathLike, format: str = "tsv") -> list[Path]:
        """Write the tables that have rows.

        Args:
            folder: The output directory.
            format: "tsv", "parquet" or "xlsx".

        Returns:
            The paths written.

        Raises:
            InvalidInput: UNKNOWN_FORMAT or UNWRITABLE_FILE.
        """
        names = [name for name, table in self.file.tables.items() if table.num_rows or name == "genes"]
        return export.write_tables({name: self.table(name) for name in names}, folder, format)

    def to_gmt(self, path: PathLike, *, symbols: bool = False) -> None:
        """Write the gene sets for enrichment tools. A subgroup that is not significant is omitted.

        Args:
            path: The GMT file.
            symbols: Use gene symbols, where they are known, in place of ids.

        Raises:
            InvalidInput: UNWRITABLE_FILE.
        """
        known_symbols = self.genes["symbol"].dropna().to_dict() if symbols else {}
        rows = []
        for name, verdict, genes in self._iterate_gene_sets():
            if members := dict.fromkeys(known_symbols.get(gene) or gene for gene in genes):
                rows.append([name, f"phenosift {self.hash[:12]}, {verdict}", *members])
        export.write_gmt(rows, path)

    def report(self, path: PathLike, *, notes: Iterable[str] = ()) -> None:
        """Write a self-contained HTML report.

        Args:
            path: The HTML file.
            notes: Listed before the model's own notes; for example `data.notes`.

        Raises:
            InvalidInput: UNWRITABLE_FILE.
        """
        from phenosift.report import write_report

        write_report(self, path, notes)

    def to_dict(self) -> dict[str, Any]:
        """Return the specification and findings as JSON-serializable values."""
        return json_format.MessageToDict(
            self.record, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
        )

    def __repr__(self) -> str:
        lines = [*map(self._describe_contrast, self.contrasts), self.direction]
        return "\n".join([*map(escape_control_characters, lines), repr(self.validation)])

    def _repr_html_(self) -> str:
        from phenosift.report import render_notebook_html

        return render_notebook_html(self)

    def get_result_tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables that hold the model's findings, by name."""
        return {"genes": self.genes}

    @abstractmethod
    def summarize_findings(self) -> pd.DataFrame:
        """Return the table that the command line prints: the genes of a signature, or the cover of a catalog."""

    @abstractmethod
    def _describe_size(self, contrast: Contrast) -> str: ...

    @abstractmethod
    def _iterate_gene_sets(self) -> Iterator[GeneSet]: ...

    def _describe_contrast(self, contrast: Contrast) -> str:
        size = f"empty. {contrast.empty_reason}" if contrast.empty_reason else self._describe_size(contrast)
        return (
            f"{type(self).__name__} for {contrast.case!r} ({contrast.case_count}) "
            f"against {contrast.control!r} ({contrast.control_count}): {size}"
        )

    def _build_cohort(self, data: Data, label: Annotation = None) -> Cohort:
        cohort = Cohort(data, [label, self.record.specification.label], self.gene_ids)
        cohort.matrix = matrix = replace(cohort.matrix, symbols=(), descriptions=())
        gene_count = self.record.findings.gene_count
        if cohort.is_array and (
            len(matrix.genes) != gene_count or not set(matrix.genes) >= set(self.gene_ids)
        ):
            raise InvalidInput(
                f"An array has no gene ids, so it requires a model trained on an array of the same width. It has "
                f"{len(matrix.genes):,} columns, and the model was trained on {gene_count:,} genes such as "
                f"{format_list(self.gene_ids[:3])}. Give a DataFrame with the ids.",
                "NO_GENE_IDS",
            )
        return cohort

    def _encode_samples(self, matrix: Matrix) -> Samples:
        return self._connection.encode_samples(ResourceName.parse(self.name).service, matrix)

    def _convert_rows(self, messages: Iterable[Any], schema: pa.Schema) -> pd.DataFrame:
        columns = [column for column in schema if column.name not in self._omitted_columns]
        return convert_messages(messages, pa.schema(columns))

    def _convert_calls(self, calls: Sequence[scoring_pb2.Call]) -> pd.DataFrame:
        frame = self._convert_rows(calls, CALLS).set_index("sample")
        if len(self.contrasts) > 1:
            for case in (contrast.case for contrast in self.contrasts):
                frame[f"score_{case}"] = [call.case_scores.get(case, math.nan) for call in calls]
                frame[f"probability_{case}"] = [call.case_probabilities.get(case, math.nan) for call in calls]
        frame["verdict"] = self.verdict
        frame.attrs = {"model": self.name, "direction": self.direction}
        return frame


class Signature(Model):
    """A short, jackknife-stable list of genes, with its classifier."""

    _omitted_columns = ("pattern", "low", "high", "position")

    @property
    def initial_size(self) -> int:
        """The number of genes before the jackknife, summed over the cases."""
        return sum(contrast.initial_size for contrast in self.contrasts)

    def summarize_findings(self) -> pd.DataFrame:
        """Return the genes with their main statistics, without empty columns."""
        case_column = ["case"] if len(self.contrasts) > 1 else []
        table = self.genes[[*case_column, "symbol", "statistic", "p_value", "jackknife_index", "description"]]
        return table.replace({"": None}).dropna(axis="columns", how="all")

    def _describe_size(self, contrast: Contrast) -> str:
        return f"{len(contrast.genes)} genes."

    def _iterate_gene_sets(self) -> Iterator[GeneSet]:
        for case, genes in self.genes.groupby("case", sort=False):
            is_upregulated = genes["mean_case"] > genes["mean_control"]
            yield f"{case}_UP", self.verdict, genes.index[is_upregulated]
            yield f"{case}_DN", self.verdict, genes.index[~is_upregulated]


class Catalog(Model):
    """Patterns that describe subgroups of the cases, and the cover that classifies."""

    @property
    def patterns(self) -> pd.DataFrame:
        """A row per pattern: its samples, genes and intervals in the input's units, and whether it is `significant`."""
        return _move_case_last(self.table("patterns").set_index("pattern"))

    @property
    def truncated(self) -> bool:
        """Whether the search exhausted its work budget, so that better patterns may exist."""
        return any(contrast.truncated for contrast in self.contrasts)

    def get_result_tables(self) -> dict[str, pd.DataFrame]:
        """Return `genes` and `patterns`, by name."""
        return {"genes": self.genes, "patterns": self.patterns}

    def summarize_findings(self) -> pd.DataFrame:
        """Return the cover without the subgroups that are not significant, with each pattern's `status`."""
        cover = self.patterns.query("in_cover")
        cover = cover[cover["significant"].ne(False)]
        status = cover["significant"].isna().map({True: "untested subgroup", False: "significant subgroup"})
        cover = cover.assign(status=status.mask(cover["kind"] == "shared", "shared by all cases"))
        return cover[["case", "status", "support", "samples", "genes"]]

    def _describe_size(self, contrast: Contrast) -> str:
        noun = "pattern" if contrast.cover_size == 1 else "patterns"
        size = f"a cover of {contrast.cover_size} {noun} on {len(contrast.genes)} genes."
        if contrast.truncated:
            size += " The search exhausted its work budget, so better patterns may exist."
        return size

    def _iterate_gene_sets(self) -> Iterator[GeneSet]:
        for number, row in self.summarize_findings().iterrows():
            yield f"{row['case']}_PATTERN_{number}", f"{self.verdict}, {row['status']}", row["genes"]


def _move_case_last(frame: pd.DataFrame) -> pd.DataFrame:
    return frame[[*frame.columns.drop("case"), "case"]]
