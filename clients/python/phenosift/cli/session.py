"""Connect to the services that a command's options name, and resolve its MODEL argument."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import phenosift
from phenosift.cli.options import LOCATION_OPTIONS, OptionValues
from phenosift.core.errors import InvalidInput, NotFound
from phenosift.core.files import read_bytes
from phenosift.core.resource_name import ResourceName

if TYPE_CHECKING:
    from phenosift import Lab, Model
    from phenosift.core.modelfile import ModelFile

MODEL_FILE = "model.phenosift"


def is_persistent(connection: OptionValues) -> bool:
    """Return whether the connection options name persistent storage: a workspace or a server."""
    return any(connection[name] for name in LOCATION_OPTIONS)


def open_lab(connection: OptionValues, *, create: bool = False) -> "Lab":
    """Connect to persistent storage.

    Args:
        connection: The connection options.
        create: Whether the workspace may be new.

    Returns:
        The open connection.

    Raises:
        InvalidInput: NO_WORKSPACE, if the options name no workspace or server.
        NotFound: NO_WORKSPACE, if the workspace contains no store.
    """
    workspace = connection["workspace"]
    if not is_persistent(connection):
        raise InvalidInput("Specify the location: --workspace DIR or --server ADDRESS.", "NO_WORKSPACE")
    if workspace and not create and not any(Path(workspace).glob("*/*.duckdb")):
        raise NotFound(f"{workspace} is not a phenosift workspace.", "NO_WORKSPACE")
    return phenosift.connect(**connection)


def find_model(lab: "Lab", source: str, connection: OptionValues) -> "Model":
    """Return a model that `lab` can score with, importing it if necessary.

    Args:
        lab: The open connection.
        source: A model file, a run's output directory, or the name of a stored model.
        connection: The connection options of `lab`.

    Raises:
        InvalidInput: AMBIGUOUS_MODEL, if `source` names both a file and a different stored model.
    """
    if (file := _read_model_file(source, connection)) is None:
        return lab.model(source)
    if _may_be_stored(source, connection):
        _refuse_if_shadowing(lab, source, file)
    with suppress(NotFound):  # a caller who may only score cannot import, but the model may be stored already
        return lab.model(file.model.name)
    return lab.load(file.data)


@contextmanager
def open_model(source: str, connection: OptionValues) -> Iterator["Model"]:
    """Yield a model as `find_model` returns it, but without importing a model file into a service."""
    from phenosift.client.connection import Connection

    if (file := _read_model_file(source, connection)) is None:
        with phenosift.connect(**connection) as lab:
            yield lab.model(source)
        return
    if _may_be_stored(source, connection):
        with phenosift.connect(**connection) as lab:
            _refuse_if_shadowing(lab, source, file)
    yield phenosift.Model.from_message(Connection({}, progress=False), file.model, file)


def _read_model_file(source: str, connection: OptionValues) -> "ModelFile | None":
    from phenosift.core import modelfile

    path = Path(source, MODEL_FILE) if Path(source, MODEL_FILE).is_file() else Path(source)
    if is_persistent(connection) and not path.is_file():
        return None
    return modelfile.unpack(read_bytes(path))


def _may_be_stored(source: str, connection: OptionValues) -> bool:
    return is_persistent(connection) and "/" not in source and not source.endswith(".phenosift")


def _refuse_if_shadowing(lab: "Lab", source: str, file: "ModelFile") -> None:
    with suppress(NotFound):
        stored_model = lab.model(source)
        if stored_model.hash != file.model.hash:
            full_name = replace(ResourceName.parse(stored_model.name), resource_id=source)
            raise InvalidInput(
                f"{source!r} names two models: {file.model.hash[:12]} in this directory, and the stored "
                f"{stored_model.hash[:12]}. Write ./{source} for the first, or {full_name} for the second.",
                "AMBIGUOUS_MODEL",
            )
