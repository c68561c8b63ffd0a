"""Commands for operators."""

import enum
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from phenosift.cli.options import ConnectionOptions, JsonFlag, ServerOptions
from phenosift.cli.printing import print_json, print_stderr
from phenosift.cli.session import open_lab
from phenosift.client import embedded
from phenosift.core.errors import InvalidInput
from phenosift.core.settings import SERVICES, Settings


class Part(enum.StrEnum):
    selection = enum.auto()
    patterns = enum.auto()
    scorer = enum.auto()


def run_server(
    context: typer.Context,
    part: Annotated[
        Part | None, typer.Argument(help="One service, or a scoring replica; otherwise both.")
    ] = None,
    *,
    settings: ServerOptions,
) -> None:
    """Run the services until SIGTERM or Ctrl-C."""
    parts = [part.value] if part else SERVICES
    server_settings = Settings(**settings)
    # Environment variables are not checked, since servers of each kind and their clients share them.
    for name, reason in server_settings.find_unused(parts).items():
        source = context.get_parameter_source(name)
        if source and source.name == "COMMANDLINE":
            raise InvalidInput(f"--{name.replace('_', '-')} would do nothing: {reason}.", "BAD_SETTING")
    embedded.serve(parts, server_settings)


def create_backup(
    directory: Annotated[Path, typer.Argument(help="Gets a new, timestamped subdirectory.")] = Path(
        "phenosift-backups"
    ),
    *,
    keep: Annotated[
        int,
        typer.Option(
            min=0, help="Then delete all but this many copies of the same stores there; 0 keeps all."
        ),
    ] = 0,
    as_json: JsonFlag = False,
    connection: ConnectionOptions,
) -> None:
    """Copy a workspace or a live server, and print the backup's path."""
    from phenosift.client.backup import list_stores, prune_backups, remove_abandoned_drafts

    directory = directory.expanduser()
    remove_abandoned_drafts(directory)
    with open_lab(connection) as lab:
        backup_path = lab.backup(directory / f"backup-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}")
    print_stderr(f"Copied {' and '.join(list_stores(backup_path))}.")
    if keep:
        for deleted_path in prune_backups(backup_path, directory.glob("backup-*Z"), keep):
            print_stderr(f"Deleted {deleted_path}")
    if as_json:
        print_json({"backup": str(backup_path), "services": list_stores(backup_path)})
    else:
        print(backup_path)


def restore_backup(
    backup: Annotated[Path, typer.Argument(help="The directory that `phenosift backup` printed.")],
    *,
    workspace: Annotated[
        Path, typer.Option(envvar="PHENOSIFT_WORKSPACE", help="A workspace without these stores.")
    ],
    service: Annotated[str | None, typer.Option(help="Only selection, or only patterns.")] = None,
) -> None:
    """Verify a backup, and copy it into a workspace."""
    from phenosift.client.backup import restore_stores

    restored_services = restore_stores(backup, workspace, service)
    print(f"Restored {' and '.join(restored_services)} into {workspace}")


def compile_kernels() -> None:
    """Compile the numerical kernels now, instead of at first use."""
    embedded.compile_kernels()
    print("The kernels are ready.")
