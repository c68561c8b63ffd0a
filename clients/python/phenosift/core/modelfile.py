"""The model file: a ZIP archive with a format version and checksums, and nothing executable.

docs/model-file.md describes its members.
"""

import hashlib
import io
import re
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa
from google.protobuf import json_format

from phenosift.core import streams
from phenosift.core.errors import Conflict, Error, InvalidInput, LimitExceeded
from phenosift.core.resource_name import ResourceName
from phenosift.core.schemas import MODEL_TABLES
from phenosift.core.subgroups import assess_subgroups, is_significant
from phenosift.v1 import models_pb2

FORMAT_VERSION = 2
MAX_BYTES = 1 << 30
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError)
_PARSE_ERRORS = (*_ARCHIVE_ERRORS, json_format.Error, ValueError)


@dataclass(frozen=True)
class ModelFile:
    """A validated model file."""

    data: bytes
    model: models_pb2.Model  # without create_time, which belongs to a store
    format_version: int  # of `data` and `predictor`; `model` and `tables` are migrated to the current one
    predictor: bytes
    tables: Mapping[str, pa.Table]


def pack(model: models_pb2.Model, predictor: bytes, tables: Mapping[str, pa.Table]) -> ModelFile:
    """Build a model file. Equal content gives equal bytes.

    Args:
        model: The specification and findings.
        predictor: The serialized predictor.
        tables: Each of `MODEL_TABLES`, by name.

    Returns:
        The file, in the current format.
    """
    members = {
        "FORMAT": f"phenosift-model {FORMAT_VERSION}\n".encode(),
        "model.json": json_format.MessageToJson(
            model, preserving_proto_field_name=True, sort_keys=True
        ).encode(),
        "predictor.msgpack": predictor,
        **{_get_member_name(name): streams.write_table(tables[name]) for name in MODEL_TABLES},
    }
    members["SHA256SUMS"] = _format_checksums(members)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o644 << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED, compresslevel=1)
    return unpack(buffer.getvalue())


def unpack(data: bytes) -> ModelFile:
    """Validate the model file `data`, and migrate its findings and tables in memory.

    Raises:
        Conflict: NEWER_FORMAT.
        InvalidInput: DAMAGED_MODEL.
        LimitExceeded: MODEL_TOO_LARGE.
    """
    try:
        return _parse_archive(data)
    except Error:
        raise
    except _PARSE_ERRORS as error:
        raise make_corruption_error(str(error)) from error


def make_corruption_error(cause: str) -> InvalidInput:
    """Return the DAMAGED_MODEL error for `cause`."""
    return InvalidInput(f"This is not a phenosift model file, or it is corrupt: {cause}.", "DAMAGED_MODEL")


def _parse_archive(data: bytes) -> ModelFile:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise LimitExceeded(f"A model file may expand to at most {MAX_BYTES:,} bytes.", "MODEL_TOO_LARGE")
        format_version = _parse_version(_read_member(archive, archive.getinfo("FORMAT")))
        members = {member.filename: _read_member(archive, member) for member in archive.infolist()}
    checksums = members.pop("SHA256SUMS")
    if checksums != _format_checksums(members):
        raise make_corruption_error("its checksums do not match its content")
    model = json_format.Parse(members["model.json"], models_pb2.Model())
    model.hash = hashlib.sha256(checksums).hexdigest()
    service = "patterns" if model.specification.HasField("patterns") else "selection"
    model.name = str(ResourceName(service, "models", model.hash))
    tables = {name: streams.read_table(members[_get_member_name(name)]) for name in MODEL_TABLES}
    for version in range(format_version, FORMAT_VERSION):
        _MIGRATIONS[version](model, tables)
    for name, table in tables.items():
        if table.schema != MODEL_TABLES[name]:
            raise make_corruption_error(f"its table {name} has other columns")
    return ModelFile(data, model, format_version, members["predictor.msgpack"], tables)


def _add_subgroup_verdict(model: models_pb2.Model, tables: dict[str, pa.Table]) -> None:
    patterns = tables["patterns"]
    significant = pa.array(map(is_significant, patterns["permutation_p"].to_pylist()), pa.bool_())
    tables["patterns"] = patterns.append_column("significant", significant)
    if model.specification.HasField("patterns"):
        assess_subgroups(tables["patterns"], model.findings.validation)


# By source format version. They act in memory only, so a model keeps its bytes and its hash.
_MIGRATIONS = {1: _add_subgroup_verdict}


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    # Only for these methods, and with a size, does zipfile stop at the size that the member declares.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise make_corruption_error("a member is neither stored nor deflated")
    with archive.open(member) as file:
        return file.read(member.file_size)


def _parse_version(line: bytes) -> int:
    match = re.fullmatch(rb"phenosift-model ([1-9]\d{0,8})\n", line)
    if not match:
        raise make_corruption_error("it states no format")
    if int(match[1]) > FORMAT_VERSION:
        raise Conflict(
            f"This model file has format {int(match[1])}, and this phenosift reads up to {FORMAT_VERSION}. "
            "Upgrade phenosift to open it.",
            "NEWER_FORMAT",
        )
    return int(match[1])


def _get_member_name(table: str) -> str:
    return f"tables/{table}.arrows"


def _format_checksums(members: Mapping[str, bytes]) -> bytes:
    lines = (f"{hashlib.sha256(members[name]).hexdigest()}  {name}\n" for name in sorted(members))
    return "".join(lines).encode()
