"""Importing altered and corrupt model files."""

import hashlib
import io
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

import phenosift
from phenosift.core import modelfile
from tests.servers import raises_reason


@pytest.fixture(scope="module")
def lab():
    with phenosift.connect() as lab:
        yield lab


def rewrite_archive(data, changes, update_checksums=True):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | changes
    if update_checksums:
        names = sorted(set(members) - {"SHA256SUMS"})
        members["SHA256SUMS"] = "".join(
            f"{hashlib.sha256(members[name]).hexdigest()}  {name}\n" for name in names
        )
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def test_hash_depends_on_content_and_not_on_compression(lab, model_file):
    assert rewrite_archive(model_file, {}) != model_file
    assert lab.load(rewrite_archive(model_file, {})).hash == lab.load(model_file).hash


@pytest.mark.parametrize(
    ("changes", "update_checksums", "reason"),
    [
        ({"FORMAT": f"phenosift-model {modelfile.FORMAT_VERSION + 1}\n".encode()}, False, "NEWER_FORMAT"),
        ({"model.json": b"{}"}, False, "DAMAGED_MODEL"),
        ({"predictor.msgpack": b"\x80\x04K\x01."}, True, "DAMAGED_MODEL"),
        ({"tables/genes.arrows": b"nothing"}, True, "MALFORMED_ARROW"),
    ],
)
def test_newer_or_altered_file_is_refused(lab, model_file, changes, update_checksums, reason):
    model_count = len(lab.models())
    with raises_reason(reason):
        lab.load(rewrite_archive(model_file, changes, update_checksums))
    assert len(lab.models()) == model_count


def test_expanded_size_is_limited(model_file, monkeypatch):
    monkeypatch.setattr(modelfile, "MAX_BYTES", 1 << 20)
    with raises_reason("MODEL_TOO_LARGE"):
        modelfile.unpack(rewrite_archive(model_file, {"padding": bytes(1 << 20)}))


@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255), st.booleans())
def test_corruption_is_detected_or_has_no_effect(model_file, relative_offset, xor_mask, is_truncated):
    data = bytearray(model_file)
    offset = int(relative_offset * len(data))
    data[offset] ^= xor_mask
    try:
        unpacked = modelfile.unpack(bytes(data[:offset] if is_truncated else data))
    except phenosift.Error:
        return
    assert unpacked.model == modelfile.unpack(model_file).model
