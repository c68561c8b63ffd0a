"""Services in a process that receives a signal, or is forked."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

import phenosift
from tests.servers import COMMAND, ServerProcess, wait_until

pytestmark = pytest.mark.slow

FORKING_SCRIPT = """
import multiprocessing, phenosift

def get_error_reason(is_inherited):
    try:
        (lab if is_inherited else phenosift.connect()).runs()
    except phenosift.Error as error:
        return error.reason

with phenosift.connect() as lab, multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.map(get_error_reason, [False, True]), len(lab.runs()))
"""
WAITING_SCRIPT = """
import phenosift

lab = phenosift.connect()
lab.submit_select(phenosift.simulate(20, 100), "outcome", case="relapse", validate=False)
print("ready", flush=True)
input()
"""


@contextmanager
def use_default_signals():
    """Children inherit an ignored signal, as under nohup. A preexec_fn would fork with gRPC running."""
    original_handlers = {
        number: signal.signal(number, signal.SIG_DFL) for number in (signal.SIGHUP, signal.SIGINT)
    }
    try:
        yield
    finally:
        for number, handler in original_handlers.items():
            signal.signal(number, handler)


def start_process(command, temporary_directory, **options):
    with use_default_signals():
        return subprocess.Popen(command, env=os.environ | {"TMPDIR": str(temporary_directory)}, **options)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
def test_terminated_command_leaves_no_matrix(cohort_arguments, tmp_path, signal_number):
    temporary_directory = tmp_path / "temporary"
    temporary_directory.mkdir()
    command = [*COMMAND, "select", *cohort_arguments, "--case", "relapse", "--repeats", "100", "--out", "out"]
    with start_process(command, temporary_directory, cwd=tmp_path) as process:
        wait_until(lambda: list(temporary_directory.glob("*/*/matrices/*.arrows")))
        process.send_signal(signal_number)
    assert process.returncode == 128 + signal_number
    assert not list(temporary_directory.iterdir())


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
def test_terminated_script_leaves_no_matrix(tmp_path, signal_number):
    command = [sys.executable, "-c", WAITING_SCRIPT]
    with start_process(command, tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        assert list(tmp_path.rglob("*.arrows"))
        process.send_signal(signal_number)
        assert process.wait() == -signal_number
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_closed_lab_restores_signal_handlers():
    original_handler = signal.getsignal(signal.SIGTERM)
    phenosift.connect().close()
    assert signal.getsignal(signal.SIGTERM) == original_handler


def test_server_survives_sighup(tmp_path):
    with use_default_signals(), ServerProcess(tmp_path, "selection") as server:
        server.process.send_signal(signal.SIGHUP)
        with phenosift.connect(selection=server.address, patience=0) as lab:
            assert lab.runs().empty
    assert server.process.returncode == 0


def test_forked_process_raises_instead_of_hanging():
    result = subprocess.run(
        [sys.executable, "-c", FORKING_SCRIPT], capture_output=True, text=True, timeout=60
    )
    assert result.stdout.split() == ["FORKED_PROCESS", "FORKED_PROCESS", "0"], result.stderr


def test_terminal_shows_progress_and_sigint_cancels_run(run_cli, cohort_arguments, tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    controller, terminal = pty.openpty()
    options = ["--case", "relapse", "--permutations", "100000", "--workspace", "study"]
    with start_process(
        [*COMMAND, "select", *cohort_arguments, *options], tmp_path, stderr=terminal
    ) as process:
        try:
            os.close(terminal)
            output = b""
            while b"permut" not in output.lower():
                output += os.read(controller, 4096)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()
            os.close(controller)
    (run,) = run_cli("runs", "list", "--workspace", "study", "--json").json["runs"]
    assert run["state"] == "cancelled"
