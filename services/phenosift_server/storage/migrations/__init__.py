"""The chain of schema migrations. `NNN_description.sql` takes a store from version NNN - 1 to NNN.

A new store runs the whole chain. A released migration is never edited: add the next number instead.
"""

from importlib import resources

import duckdb

_SCRIPTS = sorted(
    (file for file in resources.files(__name__).iterdir() if file.name.endswith(".sql")),
    key=lambda file: file.name,
)
LATEST_VERSION = len(_SCRIPTS)


def apply_migrations(cursor: duckdb.DuckDBPyConnection, current_version: int) -> None:
    """Migrate a database to `LATEST_VERSION`.

    Args:
        cursor: A cursor inside a transaction, which makes the whole chain atomic.
        current_version: The database's schema version; 0 if it is empty.
    """
    for version, script in enumerate(_SCRIPTS[current_version:], start=current_version + 1):
        cursor.execute(script.read_text("utf-8"))
        cursor.execute("INSERT INTO schema_version VALUES (?)", [version])
