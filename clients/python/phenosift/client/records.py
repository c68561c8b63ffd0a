"""The stored resources of the services: runs, models, aliases, datasets and scoring records."""

import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from phenosift.client.backup import write_backup
from phenosift.client.channel import Channel
from phenosift.client.connection import Connection
from phenosift.client.frames import get_scalar_fields
from phenosift.client.model import Catalog, Model, Signature
from phenosift.client.run import Run, get_state_name
from phenosift.core import matrix
from phenosift.core.errors import Conflict, InvalidInput, LimitExceeded, NotFound
from phenosift.core.files import PathLike
from phenosift.core.resource_name import ResourceName
from phenosift.core.schemas import CALLS
from phenosift.core.text_normalization import format_cell
from phenosift.v1 import backup_pb2, datasets_pb2, models_pb2, runs_pb2, scoring_pb2

Time = date | str | None

_PAGE_SIZE = 1000
_MAX_SCORINGS = 1_000_000


class Records:
    """The methods of a Lab that read and manage stored resources.

    Listings are DataFrames, newest first. They issue a RuntimeWarning while a service reports a data loss.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def run(self, name: str) -> Run[Signature | Catalog]:
        """Reattach to a run.

        Args:
            name: The run's full name, or its last segment.

        Returns:
            A handle on the run.

        Raises:
            NotFound: RUN_NOT_FOUND.
        """
        record = self._connection.find_resource(
            "runs", name, lambda channel: channel.runs.GetRun, runs_pb2.GetRunRequest
        )
        return Run(self._connection, record, cancels_on_interrupt=False)

    def model(self, name: str) -> Signature | Catalog:
        """Fetch a stored model.

        Args:
            name: The model's full name, hash or alias.

        Returns:
            The model, which stays the same version even if the alias moves.

        Raises:
            NotFound: MODEL_NOT_FOUND.
        """
        return Model.fetch(self._connection, name)

    def dataset(self, name: str) -> pd.DataFrame:
        """Download a stored matrix.

        Args:
            name: The dataset's full name.

        Returns:
            The values, with one row per sample and one column per gene.

        Raises:
            Conflict: DAMAGED_STORE.
            NotFound: DATASET_NOT_FOUND.
        """
        channel = self._connection.get_channel(name)
        request = datasets_pb2.DownloadDatasetRequest(name=name)
        stored_matrix = matrix.decode(channel.download(channel.datasets.DownloadDataset, request))
        return pd.DataFrame(
            stored_matrix.values,
            index=pd.Index(stored_matrix.samples, name="sample"),
            columns=pd.Index(stored_matrix.genes, name="gene"),
            copy=not stored_matrix.values.flags.writeable,
        )

    def runs(self) -> pd.DataFrame:
        """Return the runs: name, state, label, preset, caller, model, failure and time."""
        runs = self._list_resources(lambda channel: channel.runs.ListRuns, runs_pb2.ListRunsRequest, "runs")
        columns = ["name", "state", "label", "preset", "caller", "model", "failure"]
        return _build_listing(columns, map(_to_run_row, runs))

    def models(self) -> pd.DataFrame:
        """Return the models: name, label, case, number of genes, verdict, auc and time."""
        models = self._list_resources(
            lambda channel: channel.models.ListModels, models_pb2.ListModelsRequest, "models"
        )
        return _build_listing(
            ["name", "label", "case", "genes", "verdict", "auc"], map(_to_model_row, models)
        )

    def datasets(self) -> pd.DataFrame:
        """Return the datasets: name, numbers of samples, genes and bytes, and time."""
        datasets = self._list_resources(
            lambda channel: channel.datasets.ListDatasets, datasets_pb2.ListDatasetsRequest, "datasets"
        )
        return _build_listing(["name", "samples", "genes", "bytes"], map(_to_dataset_row, datasets))

    def aliases(self) -> pd.DataFrame:
        """Return the aliases: name, model, caller, earlier_models and time."""
        aliases = self._list_resources(
            lambda channel: channel.models.ListAliases, models_pb2.ListAliasesRequest, "aliases"
        )
        return _build_listing(["name", "model", "caller", "earlier_models"], map(_to_alias_row, aliases))

    def scorings(self, sample: str | None = None, *, since: Time = None, before: Time = None) -> pd.DataFrame:
        """List scoring records. A time is a date, a datetime or ISO 8601 text, in UTC unless it has a zone.

        Args:
            sample: Only the records of this sample id.
            since: Only those made at or after this time.
            before: Only those made before this time.

        Returns:
            One row per classified sample, with its call, model, caller, request_id and time.

        Raises:
            InvalidInput: EMPTY_ID or BAD_TIME.
            LimitExceeded: TOO_MANY_RECORDS.
        """
        make_request = partial(scoring_pb2.ListScoringsRequest, filter=_build_filter(sample, since, before))

        def count_records(service: str, channel: Channel) -> int:
            return channel.call(
                channel.scoring.ListScorings, make_request(parent=service, page_size=1)
            ).total_size

        record_count = sum(self._connection.map_services(count_records))
        if record_count > _MAX_SCORINGS:
            raise LimitExceeded(
                f"{record_count:,} scoring records match, and a listing is limited to {_MAX_SCORINGS:,}. "
                "Filter by `sample`, or by time with `since` and `before`.",
                "TOO_MANY_RECORDS",
            )
        scorings = self._list_resources(
            lambda channel: channel.scoring.ListScorings, make_request, "scorings"
        )
        columns = [*CALLS.names, "model", "caller", "request_id"]
        return _build_listing(columns, map(_to_scoring_row, scorings)).astype({"pattern": "Int64"})

    def delete_scorings(
        self, sample: str | None = None, *, since: Time = None, before: Time = None
    ) -> dict[str, int]:
        """Delete the records that `scorings` lists for the same arguments. `sample` or `before` is required.

        Returns:
            The number of deleted records, for each connected service.

        Raises:
            InvalidInput: NO_FILTER, EMPTY_ID or BAD_TIME.
        """
        scoring_filter = _build_filter(sample, since, before)

        def delete_records(service: str, channel: Channel) -> tuple[str, int]:
            request = scoring_pb2.DeleteScoringsRequest(parent=service, filter=scoring_filter)
            return service, channel.call(channel.scoring.DeleteScorings, request).deleted_count

        return dict(self._connection.map_services(delete_records))

    def set_alias(self, alias: str, model: Model | str) -> None:
        """Point an alias to a model.

        Args:
            alias: A short name, such as "aml-panel".
            model: The model, or its name, hash or alias.

        Raises:
            Conflict: ALIAS_TAKEN, if the other service has this alias.
            InvalidInput: BAD_ALIAS.
        """
        model_name = model.name if isinstance(model, Model) else self.model(model).name
        owner_service = ResourceName.parse(model_name).service
        for other_service in self._connection.channels.keys() - {owner_service}:
            channel = self._connection.get_channel(other_service)
            request = models_pb2.GetModelRequest(name=str(ResourceName(other_service, "models", alias)))
            with suppress(NotFound):
                channel.call(channel.models.GetModel, request)
                raise Conflict(
                    f"{alias!r} names a model of the {other_service} service. Delete that alias first.",
                    "ALIAS_TAKEN",
                )
        channel = self._connection.get_channel(owner_service)
        channel.call(channel.models.SetAlias, models_pb2.SetAliasRequest(alias=alias, model=model_name))

    def revert_alias(self, alias: str) -> Signature | Catalog:
        """Undo the latest move of `alias`.

        Returns:
            The model that it points to afterwards.

        Raises:
            Conflict: NO_EARLIER_MODEL, or ALIAS_MOVED after a concurrent move.
        """
        model_name = self.model(alias).name
        channel = self._connection.get_channel(model_name)
        request = models_pb2.RevertAliasRequest(name=_qualify_alias(alias, model_name), from_model=model_name)
        return self.model(channel.call(channel.models.RevertAlias, request).model)

    def delete_alias(self, alias: str) -> None:
        """Delete `alias` and its history, but not its models.

        Raises:
            NotFound: If there is no such alias.
        """
        name = _qualify_alias(alias, self.model(alias).name)
        channel = self._connection.get_channel(name)
        channel.call(channel.models.DeleteAlias, models_pb2.DeleteAliasRequest(name=name))

    def delete(self, item: "str | Model | Run[Any]") -> None:
        """Delete a run, model or dataset. A run refers to the other two, so delete it first.

        Args:
            item: The resource, or its full name.

        Raises:
            Conflict: STILL_REFERENCED or RUN_UNFINISHED.
            InvalidInput: BAD_NAME.
            NotFound: If there is no such resource.
        """
        name = item if isinstance(item, str) else item.name
        resource_name = ResourceName.parse(name)
        channel = self._connection.get_channel(resource_name.service)
        match resource_name.collection:
            case "runs":
                channel.call(channel.runs.DeleteRun, runs_pb2.DeleteRunRequest(name=name))
            case "models":
                channel.call(channel.models.DeleteModel, models_pb2.DeleteModelRequest(name=name))
            case "datasets":
                channel.call(channel.datasets.DeleteDataset, datasets_pb2.DeleteDatasetRequest(name=name))

    def backup(self, folder: PathLike) -> Path:
        """Copy the stores of the running services.

        Args:
            folder: A new or empty directory.

        Returns:
            The backup's path.

        Raises:
            Conflict: FOLDER_EXISTS or DAMAGED_STORE.
            InvalidInput: UNWRITABLE_FILE.
        """
        backup_directory = write_backup(self._connection, folder)
        self._warn_of_data_losses(stack_level=3)
        return backup_directory

    def _list_resources(
        self, get_method: Callable[[Channel], Any], make_request: Callable[..., Any], items_field: str
    ) -> list[Any]:
        def list_in_service(service: str, channel: Channel) -> list[Any]:
            request = make_request(parent=service, page_size=_PAGE_SIZE)
            return list(channel.iterate_pages(get_method(channel), request, items_field))

        resources = list(chain.from_iterable(self._connection.map_services(list_in_service)))
        self._warn_of_data_losses(stack_level=4)
        return resources

    def _warn_of_data_losses(self, stack_level: int) -> None:
        for service, reports in self._connection.map_services(_fetch_loss_reports):
            for report in reports:
                warnings.warn(
                    f"{report} To acknowledge this, delete {service}/quarantine in the workspace.",
                    RuntimeWarning,
                    stacklevel=stack_level,
                )


def _fetch_loss_reports(service: str, channel: Channel) -> tuple[str, list[str]]:
    request = backup_pb2.ListDataLossesRequest(parent=service)
    try:
        return service, list(channel.call(channel.backup.ListDataLosses, request).reports)
    except Conflict:  # a server of an earlier release does not have this method
        return service, []


def _to_run_row(run: runs_pb2.Run) -> tuple[Any, ...]:
    return (
        run.name,
        get_state_name(run),
        run.specification.label,
        run.specification.preset,
        run.caller,
        run.model or None,
        run.failure.message or None,
        run.create_time,
    )


def _to_model_row(model: models_pb2.Model) -> tuple[Any, ...]:
    contrasts = model.findings.contrasts
    validation = model.findings.validation
    cases = ", ".join(contrast.case for contrast in contrasts)
    gene_count = sum(len(contrast.genes) for contrast in contrasts)
    auc = get_scalar_fields(validation.performance)["auc"]
    return (
        model.name,
        model.specification.label,
        cases,
        gene_count,
        validation.verdict,
        auc,
        model.create_time,
    )


def _to_dataset_row(dataset: datasets_pb2.Dataset) -> tuple[Any, ...]:
    return dataset.name, dataset.sample_count, dataset.gene_count, dataset.size_bytes, dataset.create_time


def _to_alias_row(alias: models_pb2.Alias) -> tuple[Any, ...]:
    return alias.name, alias.model, alias.caller, list(alias.earlier_models), alias.update_time


def _to_scoring_row(scoring: scoring_pb2.Scoring) -> tuple[Any, ...]:
    call_values = get_scalar_fields(scoring.call).values()
    return *call_values, scoring.model, scoring.caller, scoring.request_id, scoring.create_time


def _build_listing(columns: list[str], rows: Iterable[tuple[Any, ...]]) -> pd.DataFrame:
    """Return a table, newest first. Each row has a value for each of `columns`, and then a Timestamp."""
    converted_rows = [(*values, timestamp.ToDatetime(UTC)) for *values, timestamp in rows]
    table = pd.DataFrame(converted_rows, columns=[*columns, "time"])
    return table.sort_values("time", ascending=False, kind="stable", ignore_index=True)


def _build_filter(sample: str | None, since: Time, before: Time) -> scoring_pb2.ScoringFilter:
    if sample is not None and not format_cell(sample):
        raise InvalidInput("The sample id is empty.", "EMPTY_ID")
    scoring_filter = scoring_pb2.ScoringFilter(sample=format_cell(sample))
    for field, time in ((scoring_filter.since, since), (scoring_filter.before, before)):
        if time is None:
            continue
        try:
            field.FromDatetime(datetime.fromisoformat(str(time)))
        except ValueError:
            raise InvalidInput(
                f"{time!r} is not a time. Write 2026-03-31, or 2026-03-31T17:00+02:00.", "BAD_TIME"
            ) from None
    return scoring_filter


def _qualify_alias(alias: str, model_name: str) -> str:
    """Return the full name of `alias` in the service that owns `model_name`."""
    if "/" in alias:
        return alias
    return str(ResourceName(ResourceName.parse(model_name).service, "models", alias))
