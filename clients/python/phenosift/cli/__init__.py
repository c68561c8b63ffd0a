"""The `phenosift` command. Heavy libraries are imported inside the commands, so that --help is fast."""

import atexit
import gc
import io
import json
import sys
from typing import Annotated

import typer

from phenosift._version import __version__
from phenosift.cli import analyse, demo, operations, resources, score
from phenosift.cli.options import add_commands, create_app
from phenosift.client.signals import handle_termination
from phenosift.core.errors import Error
from phenosift.core.escaping import escape_control_characters

app = create_app(
    "Find stable gene signatures and sub-phenotype patterns, validate them, and score new samples."
)
add_commands(app, demo=demo.run_demo, inspect=analyse.inspect_matrix, select=analyse.select_signature)
add_commands(app, discover=analyse.discover_catalog, enumerate=analyse.enumerate_patterns)
add_commands(
    app, classify=score.classify_samples, explain=score.explain_sample, evaluate=score.evaluate_model
)
add_commands(app, report=score.write_report, scorings=resources.list_scorings, serve=operations.run_server)
add_commands(app, backup=operations.create_backup, restore=operations.restore_backup)
add_commands(app, compile=operations.compile_kernels)
app.add_typer(resources.runs_app, name="runs")
app.add_typer(resources.models_app, name="models")
app.add_typer(resources.datasets_app, name="datasets")


@app.callback(invoke_without_command=True)
def _show_version(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if version:
        print(f"phenosift {__version__}")
        raise typer.Exit


def main() -> None:
    """Run the command line, and report a phenosift error without a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # as standard error does, where the locale lacks a character
        sys.stdout.reconfigure(errors="backslashreplace")
    # The libraries' objects live as long as a short command does, so garbage collection is wasted on them.
    default_thresholds = gc.get_threshold()
    if sys.argv[1:2] != ["serve"]:
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
        # Unwinding the stack removes temporary workspaces and partial output files.
        handle_termination(lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        app(prog_name="phenosift")
    except Error as error:
        if "--json" in sys.argv:
            print(json.dumps({"error": {"code": error.code, "reason": error.reason, "message": str(error)}}))
        print("Error:", "\n".join(map(escape_control_characters, str(error).split("\n"))), file=sys.stderr)
        sys.exit(1)
    finally:
        gc.set_threshold(*default_thresholds)
