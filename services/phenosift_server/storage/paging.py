"""Keyset pagination of the List methods."""

import pyarrow as pa

from phenosift.core.errors import InvalidInput
from phenosift_server.storage.database import Database, Row

_DEFAULT_PAGE_SIZE = 100
_MAX_PAGE_SIZE = 1000
_MAX_TOKEN_DIGITS = 18
_MAX_SEQUENCE = 10**_MAX_TOKEN_DIGITS


def fetch_page(
    database: Database,
    query: str,
    page_size: int,
    page_token: str,
    *parameters: object,
    incoming: pa.Table | None = None,
) -> tuple[list[Row], str]:
    """Fetch one page of a query's rows, newest first.

    Args:
        database: The database to read.
        query: A query with a `sequence` column.
        page_size: The maximum number of rows; 0 for the default.
        page_token: The token from the previous page; empty for the first.
        parameters: As for `Database.fetch_rows`.
        incoming: As for `Database.fetch_rows`.

    Returns:
        The rows, and the next page's token, which is empty on the last page.

    Raises:
        InvalidInput: BAD_PAGE.
    """
    is_number = page_token.isascii() and page_token.isdigit() and len(page_token) <= _MAX_TOKEN_DIGITS
    if page_size < 0 or (page_token and not is_number):
        raise InvalidInput("page_size is negative, or page_token is not from a previous page.", "BAD_PAGE")
    page_size = min(page_size or _DEFAULT_PAGE_SIZE, _MAX_PAGE_SIZE)
    rows = database.fetch_rows(
        f"FROM ({query}) WHERE sequence < ? ORDER BY sequence DESC LIMIT {page_size + 1}",
        *parameters,
        int(page_token or _MAX_SEQUENCE),
        incoming=incoming,
    )
    page_rows = rows[:page_size]
    next_page_token = str(page_rows[-1]["sequence"]) if len(rows) > page_size else ""
    return page_rows, next_page_token
