"""A corrupt HDF5 file cannot hang or crash the caller, and an intact one is read completely."""

import signal
import subprocess
import sys
import tracemalloc

import h5py
import numpy as np
import psutil
import pytest

from phenosift.readers import read
from tests.programs import ROOT

pytestmark = pytest.mark.slow

CASE = ROOT / "tests/cases/corrupt-h5ad"
SCRIPT = """
import signal, sys, phenosift.readers

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    phenosift.read(sys.argv[1])
except phenosift.InvalidInput as error:
    print(error.reason)
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.fixture
def caller():
    """A process that reads the corrupt file."""
    command = [sys.executable, "-c", SCRIPT, CASE / "corrupt.h5ad"]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield process
        if process.poll() is None:
            process.kill()


def wait_for_open_worker(caller):
    """Return the subprocess of `caller` once it has opened the file."""
    while True:
        for child in caller.children():
            if any(file.path.endswith("corrupt.h5ad") for file in child.open_files()):
                return child
        with pytest.raises(psutil.TimeoutExpired):
            caller.wait(0.02)


def test_intact_file_is_read():
    expression = read(CASE / "intact.h5ad").expression
    assert (expression.shape, expression.loc["S02", "G003"]) == ((3, 4), 6.5)


def test_infinite_loop_in_the_library_is_invalid_input(caller):
    assert caller.communicate(timeout=60)[0] == "UNREADABLE_FILE\n"


@pytest.mark.timeout(60)
def test_interrupt_stops_the_read_and_its_subprocess(caller):
    worker = wait_for_open_worker(caller)
    caller.send_signal(signal.SIGINT)
    assert caller.communicate()[0] == "interrupted\n"
    assert not worker.is_running()


@pytest.mark.timeout(60)
def test_crash_in_the_library_is_invalid_input(caller):
    wait_for_open_worker(caller).kill()
    assert caller.communicate()[0] == "UNREADABLE_FILE\n"


@pytest.mark.parametrize(
    "storage", [{}, {"chunks": (70, 300), "compression": "lzf"}], ids=["contiguous", "chunked"]
)
def test_large_matrix_is_read_in_blocks(tmp_path, storage):
    values = np.random.default_rng(0).random((1500, 2000)).astype(">f4")
    with h5py.File(tmp_path / "large.h5ad", "w") as file:
        file.create_dataset("X", data=values, **storage)
        for axis, size in zip(("obs", "var"), values.shape, strict=True):
            file[f"{axis}/_index"] = [f"{axis}{index}" for index in range(size)]
            file[axis].attrs["_index"] = "_index"
    tracemalloc.start()
    try:
        expression = read(tmp_path / "large.h5ad").expression
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(expression, values)
    assert peak_bytes < 1.25 * 8 * values.size
