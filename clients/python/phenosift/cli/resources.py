"""Commands that list and manage the resources of a workspace or a server."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import phenosift
from phenosift.cli.options import (
    ConnectionOptions,
    JsonFlag,
    ModelSource,
    OptionValues,
    TableOut,
    add_commands,
    create_app,
)
from phenosift.cli.printing import print_json, print_model, print_stderr, print_table
from phenosift.cli.session import find_model, open_lab, open_model
from phenosift.core.settings import SERVICES

RunName = Annotated[str, typer.Argument(metavar="RUN", help="The run's name, or its last part.")]
AliasName = Annotated[str, typer.Argument(metavar="ALIAS", help="A short name, such as aml-panel.")]


def list_runs(*, as_json: JsonFlag = False, connection: ConnectionOptions) -> None:
    """List runs, newest first."""
    _show_listing("runs", lambda lab: lab.runs(), as_json, connection)


def show_run(name: RunName, *, as_json: JsonFlag = False, connection: ConnectionOptions) -> None:
    """Show a run's state, progress and parameters."""
    from google.protobuf import json_format, text_format

    from phenosift.client.run import get_state_name

    with open_lab(connection) as lab:
        record = lab.run(name).record
    if as_json:
        fields = json_format.MessageToDict(record, preserving_proto_field_name=True)
        print_json(fields | {"state": get_state_name(record)})
    else:
        print(text_format.MessageToString(record, as_utf8=False), end="")


def wait_for_run(name: RunName, *, as_json: JsonFlag = False, connection: ConnectionOptions) -> None:
    """Wait for a run, and show its model."""
    with open_lab(connection) as lab:
        print_model(lab.run(name).result(), as_json)


def cancel_run(name: RunName, *, connection: ConnectionOptions) -> None:
    """Stop a run."""
    with open_lab(connection) as lab:
        run = lab.run(name)
        print(f"{run.name} is cancelled." if run.cancel() else f"{run.name} had already {run.state}.")


def delete_run(name: RunName, *, connection: ConnectionOptions) -> None:
    """Delete a run that has ended. Its model is kept."""
    with open_lab(connection) as lab:
        lab.delete(lab.run(name))


def list_models(*, as_json: JsonFlag = False, connection: ConnectionOptions) -> None:
    """List models, newest first."""
    _show_listing("models", lambda lab: lab.models(), as_json, connection)


def show_model(model: ModelSource, *, as_json: JsonFlag = False, connection: ConnectionOptions) -> None:
    """Show a model's verdict and its genes or patterns."""
    with open_model(model, connection) as loaded_model:
        print_model(loaded_model, as_json)


def import_model(file: Path, *, connection: ConnectionOptions) -> None:
    """Store a model file, and print its name."""
    with open_lab(connection, create=True) as lab:
        print(lab.load(file).name)


def set_alias(alias: AliasName, model: ModelSource, *, connection: ConnectionOptions) -> None:
    """Point an alias to a model."""
    with open_lab(connection, create=True) as lab:
        target = find_model(lab, model, connection)
        lab.set_alias(alias, target)
    print(f"{alias} points to {target.name} ({target.verdict}).")


def revert_alias(alias: AliasName, *, connection: ConnectionOptions) -> None:
    """Undo an alias's latest move."""
    with open_lab(connection) as lab:
        target = lab.revert_alias(alias)
    print(f"{alias} points to {target.name} ({target.verdict}).")


def list_aliases(*, as_json: JsonFlag = False, connection: ConnectionOptions) -> None:
    """List aliases."""
    _show_listing("aliases", lambda lab: lab.aliases(), as_json, connection)


def delete_alias(alias: AliasName, *, connection: ConnectionOptions) -> None:
    """Remove an alias and its history. Its models are kept."""
    with open_lab(connection) as lab:
        lab.delete_alias(alias)


def delete_model(name: str, *, connection: ConnectionOptions) -> None:
    """Delete a model that no run or alias refers to."""
    with open_lab(connection) as lab:
        lab.delete(lab.model(name))


def list_datasets(*, as_json: JsonFlag = False, connection: ConnectionOptions) -> None:
    """List stored matrices, newest first."""
    _show_listing("datasets", lambda lab: lab.datasets(), as_json, connection)


def delete_dataset(name: str, *, connection: ConnectionOptions) -> None:
    """Delete a matrix that no run or model refers to."""
    with open_lab(connection) as lab:
        lab.delete(name)


def list_scorings(
    *,
    sample: Annotated[str | None, typer.Option(help="Only the records of this sample id.")] = None,
    since: Annotated[str | None, typer.Option(help="Only those from this date or time (UTC) on.")] = None,
    before: Annotated[str | None, typer.Option(help="Only those before this date or time (UTC).")] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Delete them instead.")] = False,
    out: TableOut = None,
    as_json: JsonFlag = False,
    connection: ConnectionOptions,
) -> None:
    """List scoring records: each classified sample, with its call and caller."""
    time_range = {"since": since, "before": before}
    if not delete:
        _show_listing("scorings", lambda lab: lab.scorings(sample, **time_range), as_json, connection, out)
    elif out:  # records that arrive between saving and deleting would be lost
        raise phenosift.InvalidInput(
            "--delete saves nothing. Save with --before TIME --out FILE, then delete with the same --before.",
            "BAD_OPTION",
        )
    else:
        with open_lab(connection) as lab:
            counts = lab.delete_scorings(sample, **time_range)
        summary = " and ".join(f"{count:,} in {service}" for service, count in counts.items())
        print_stderr(f"Deleted {summary}.")
        for service in set(SERVICES) - set(counts):
            print_stderr(f"The {service} service is not at this address, and keeps its records.")
        if as_json:
            print_json({"deleted": counts})


def _show_listing(
    name: str,
    fetch_table: Callable[["phenosift.Lab"], Any],
    as_json: bool,
    connection: OptionValues,
    out: Path | None = None,
) -> None:
    from phenosift.cli.output_file import check_output_file

    check_output_file(out, name)
    with open_lab(connection) as lab:
        print_table(name, fetch_table(lab), as_json, out)


runs_app = create_app("List, show, wait for, cancel and delete runs.")
add_commands(runs_app, list=list_runs, show=show_run, wait=wait_for_run, cancel=cancel_run, delete=delete_run)
models_app = create_app("List, show, import, name and delete models.")
add_commands(models_app, list=list_models, show=show_model, **{"import": import_model}, delete=delete_model)
add_commands(models_app, alias=set_alias, revert=revert_alias, aliases=list_aliases, unalias=delete_alias)
datasets_app = create_app("List and delete stored matrices.")
add_commands(datasets_app, list=list_datasets, delete=delete_dataset)
