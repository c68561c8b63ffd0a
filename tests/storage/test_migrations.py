"""Workspaces and backups of schema 1 migrate atomically."""

import shutil
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import duckdb
import pytest

import phenosift
from phenosift.client.backup import restore_stores
from phenosift.core.files import compute_checksum
from phenosift_server.storage import Store
from phenosift_server.storage.migrations import LATEST_VERSION
from tests.servers import query_store
from tests.storage.support import find_files_containing

DESCRIBE_SCHEMA = (
    "SELECT table_name, column_name, data_type FROM duckdb_columns() WHERE NOT internal ORDER BY ALL"
)
# Opens a store, and kills itself when the function named by the second argument returns.
KILLED_MIGRATION = """
import os, pathlib, signal, sys
from phenosift_server.storage import Store, database

owner = database.Database if hasattr(database.Database, sys.argv[2]) else database
original = getattr(owner, sys.argv[2])

def call_and_kill(*arguments):
    original(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)

setattr(owner, sys.argv[2], call_and_kill)
Store(pathlib.Path(sys.argv[1]), "selection")
"""


@pytest.fixture
def workspace(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "saved/version-1.zip", tmp_path)
    return tmp_path / "workspace"


def read_version(workspace):
    return query_store(workspace, "selection", "SELECT max(version) FROM schema_version")[0][0]


def read_user_rows(workspace):
    tables = ("runs", "models", "model_genes", "model_held_out", "alias_moves", "scorings")
    return {
        table: query_store(workspace, "selection", f"SELECT t::TEXT FROM {table} t ORDER BY ALL")
        for table in tables
    }


def execute_sql(workspace, sql):
    with duckdb.connect(workspace / "selection/selection.duckdb") as connection:
        connection.execute(sql)


def test_migrated_store_keeps_its_rows_and_has_the_schema_of_a_new_one(workspace, tmp_path):
    expected_rows = read_user_rows(workspace)
    for directory in (workspace, tmp_path / "new"):
        Store(directory, "selection").close()
    assert read_version(workspace) == LATEST_VERSION > 1
    assert read_user_rows(workspace) == expected_rows
    assert query_store(workspace, "selection", DESCRIBE_SCHEMA) == query_store(
        tmp_path / "new", "selection", DESCRIBE_SCHEMA
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("last_step", "expected_version"),
    [("apply_migrations", 1), ("write_copy", LATEST_VERSION), ("publish_file", LATEST_VERSION)],
)
def test_killed_migration_leaves_a_complete_store(workspace, last_step, expected_version):
    expected_rows, expected_schema = (
        read_user_rows(workspace),
        query_store(workspace, "selection", DESCRIBE_SCHEMA),
    )
    process = subprocess.run([sys.executable, "-c", KILLED_MIGRATION, workspace, last_step])
    assert process.returncode == -signal.SIGKILL
    assert read_version(workspace) == expected_version
    assert (query_store(workspace, "selection", DESCRIBE_SCHEMA) == expected_schema) == (
        expected_version == 1
    )
    assert read_user_rows(workspace) == expected_rows

    with closing(Store(workspace, "selection")) as store:
        assert not store.quarantine.read_reports()
    assert read_version(workspace) == LATEST_VERSION
    assert read_user_rows(workspace) == expected_rows
    assert not list(workspace.glob("selection/*.draft*"))


def test_migration_erases_rows_that_schema_1_deleted(workspace):
    columns = "request_id, caller, create_time, model, sample"
    execute_sql(
        workspace, f"INSERT INTO scorings ({columns}) VALUES ('1', 'ann', '2026-01-01', 'm', 'withdrawn')"
    )
    execute_sql(workspace, "DELETE FROM scorings WHERE sample = 'withdrawn'")
    assert find_files_containing(workspace, "withdrawn")
    Store(workspace, "selection").close()
    assert not find_files_containing(workspace, "withdrawn")


@pytest.mark.slow
def test_backup_of_schema_1_restores_and_its_unfinished_run_resumes(workspace, tmp_path):
    ((run_name,),) = query_store(workspace, "selection", "SELECT name FROM runs WHERE end_time IS NULL")
    execute_sql(workspace, f"INSERT INTO checkpoints VALUES ('{run_name}', 'folds', 0, 'incompatible')")
    store_directory = workspace / "selection"
    paths = [store_directory / "selection.duckdb", *store_directory.glob("m*/*")]
    checksum_lines = [f"{compute_checksum(path)}  {path.relative_to(store_directory)}\n" for path in paths]
    (store_directory / "SHA256SUMS").write_text("".join(checksum_lines))

    restore_stores(workspace, tmp_path / "restored", "selection")
    Store(tmp_path / "restored", "selection").close()
    assert query_store(tmp_path / "restored", "selection", "FROM checkpoints") == []
    with phenosift.connect(tmp_path / "restored") as lab:
        assert lab.run(run_name).result().gene_ids
