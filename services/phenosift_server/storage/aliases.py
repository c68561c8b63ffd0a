"""Aliases: short names that point to one model at a time, with their history."""

import re

from phenosift.core.errors import Conflict, InvalidInput, NotFound, format_list
from phenosift.core.resource_name import ResourceName
from phenosift.v1.models_pb2 import Alias, ListAliasesResponse
from phenosift_server.storage.database import Database, Row, get_utc_now
from phenosift_server.storage.models import Models
from phenosift_server.storage.paging import fetch_page

# Shorter than a hash, so that an alias cannot collide with a model's canonical name.
_ALIAS_PATTERN = re.compile(r"[a-z][a-z0-9._-]{0,62}")
_SELECT_ALIASES = """
    SELECT name, min(sequence) AS sequence, list(model ORDER BY sequence DESC) AS models,
           arg_max(caller, sequence) AS caller, arg_max(create_time, sequence) AS update_time
    FROM alias_moves GROUP BY name
"""
_DELETE_LATEST_MOVE = """
    DELETE FROM alias_moves WHERE sequence = (SELECT max(sequence) FROM alias_moves WHERE name = ?)
"""


class Aliases:
    """The `alias_moves` table, with the current targets cached in memory."""

    def __init__(self, service: str, database: Database, models: Models) -> None:
        self._service = service
        self._database = database
        self._models = models
        self._reload_targets()

    def __contains__(self, name: str) -> bool:
        return name in self._targets

    def resolve(self, name: str) -> str:
        """Return the canonical name of the model or alias `name`, without disk access.

        Raises:
            NotFound: MODEL_NOT_FOUND.
        """
        model_name = self._targets.get(name, name)
        self._models.require_exists(model_name)
        return model_name

    def move(self, alias: str, model: str, caller: str) -> Alias:
        """Point an alias to a model, creating the alias if necessary.

        Args:
            alias: The short name.
            model: The full name of a model or of another alias.
            caller: Recorded in the alias's history.

        Returns:
            The updated alias.

        Raises:
            InvalidInput: BAD_ALIAS.
            NotFound: MODEL_NOT_FOUND.
        """
        if not _ALIAS_PATTERN.fullmatch(alias):
            raise InvalidInput(
                f"{format_list([alias])} cannot be an alias: use up to 63 lower-case letters, digits, '.', '_' and "
                "'-', starting with a letter.",
                "BAD_ALIAS",
            )
        name = str(ResourceName(self._service, "models", alias))
        with self._database.lock:
            model_name = self.resolve(model)
            if self._targets.get(name) != model_name:
                with self._database.open_transaction():
                    self._database.insert_row(
                        "alias_moves", name=name, model=model_name, caller=caller, create_time=get_utc_now()
                    )
                self._reload_targets()
            return self._get_alias(name)

    def revert(self, name: str, from_model: str) -> Alias:
        """Undo an alias's latest move.

        Args:
            name: The alias's full name.
            from_model: If not empty, the model that the alias must currently point to.

        Returns:
            The updated alias.

        Raises:
            Conflict: ALIAS_MOVED or NO_EARLIER_MODEL.
            NotFound: ALIAS_NOT_FOUND.
        """
        with self._database.lock:
            alias = self._get_alias(name)
            if from_model and from_model != alias.model:
                raise Conflict(f"{name} now points to {alias.model}, so it was not moved.", "ALIAS_MOVED")
            if not alias.earlier_models:
                raise Conflict(f"{name} has never pointed to another model.", "NO_EARLIER_MODEL")
            with self._database.open_transaction():
                self._database.fetch_rows(_DELETE_LATEST_MOVE, name)
            self._reload_targets()
            return self._get_alias(name)

    def delete(self, name: str) -> None:
        """Delete the alias `name` and its history.

        Raises:
            NotFound: ALIAS_NOT_FOUND.
        """
        with self._database.lock:
            alias = self._get_alias(name)
            with self._database.open_transaction(is_deletion=True):
                self._database.fetch_rows("DELETE FROM alias_moves WHERE name = ?", alias.name)
            self._reload_targets()

    def list_page(self, page_size: int, page_token: str) -> ListAliasesResponse:
        """Return a page of aliases. See `fetch_page`."""
        rows, next_page_token = fetch_page(self._database, _SELECT_ALIASES, page_size, page_token)
        return ListAliasesResponse(aliases=map(_to_message, rows), next_page_token=next_page_token)

    def _get_alias(self, name: str) -> Alias:
        rows = self._database.fetch_rows(f"FROM ({_SELECT_ALIASES}) WHERE name = ?", name)
        if not rows:
            raise NotFound(f"There is no alias {format_list([name])}.", "ALIAS_NOT_FOUND")
        return _to_message(rows[0])

    def _reload_targets(self) -> None:
        rows = self._database.fetch_rows(_SELECT_ALIASES)
        self._targets: dict[str, str] = {row["name"]: row["models"][0] for row in rows}


def _to_message(row: Row) -> Alias:
    current_model, *earlier_models = row["models"]
    return Alias(
        name=row["name"],
        model=current_model,
        earlier_models=earlier_models,
        caller=row["caller"],
        update_time=row["update_time"],
    )
