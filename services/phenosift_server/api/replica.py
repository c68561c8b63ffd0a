"""A scoring replica: it caches models from the services that own them, and forwards its scoring records."""

import logging
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from weakref import WeakValueDictionary

from phenosift.client.channel import Channel
from phenosift.client.connection import get_unique_match
from phenosift.core.errors import Conflict, Error, NotFound, Timeout, Unavailable
from phenosift.core.resource_name import ResourceName
from phenosift.core.settings import Settings
from phenosift.v1.models_pb2 import ExportModelRequest, GetModelRequest, Model
from phenosift.v1.scoring_pb2 import RecordScoringsRequest, Scoring
from phenosift_server.api.auth import Caller, Role
from phenosift_server.api.models import redact_model
from phenosift_server.api.monitor import Metrics
from phenosift_server.api.routing import Routes
from phenosift_server.api.rpc import require_roles
from phenosift_server.api.scoring import ScoringBase
from phenosift_server.api.tls_probe import is_certificate_rejected
from phenosift_server.jobs.failures import translate_exception
from phenosift_server.jobs.memory import MemoryBudget
from phenosift_server.jobs.scorers import Scorer, create_scorer_cache
from phenosift_server.storage.files import DirectoryLock, has_space
from phenosift_server.storage.journal import Journal

_REFRESH_SECONDS = 1.0
_MAX_BATCH_BYTES = 2 << 20

log = logging.getLogger(__name__)


class Replica(ScoringBase):
    """Serves a cached model only while its owner confirms it or is unreachable.

    Args:
        settings: Their workspace holds the journals of the records that are yet to be forwarded.
        owners: A channel for each service, by name.
        budget: The memory for the matrices of requests.
        metrics: Counts the classified samples and the journals' data losses.
    """

    def __init__(
        self, settings: Settings, owners: Mapping[str, Channel], budget: MemoryBudget, metrics: Metrics
    ) -> None:
        super().__init__(budget, metrics)
        self._settings = settings
        self._directory = directory = settings.workspace / "scorer"
        self._directory_lock = DirectoryLock(directory)
        self._channels = owners
        self._owners = Routes(owners)
        self._load_cached = create_scorer_cache(self._download_model)
        # By the name or alias that callers use. An entry disappears when the cache evicts its scorer.
        self._resolved: WeakValueDictionary[str, Scorer] = WeakValueDictionary()
        self._refusals: dict[str, str] = {}  # by service, while it refuses this replica's credentials
        self._unreachable: set[Channel] = set()
        journals = {
            name: Journal(directory / name, partial(_forward_records, name, owner))
            for name, owner in owners.items()
        }
        for name, journal in journals.items():
            metrics.register_quarantine(name, journal.quarantine)
        self._journals = Routes(journals)
        self._stop_requested = threading.Event()
        self._refresher = threading.Thread(target=self._run_refresher, name="phenosift-aliases", daemon=True)
        self._refresher.start()

    @require_roles(Role.SCORE)
    def GetModel(self, request: GetModelRequest, caller: Caller) -> Model:
        return redact_model(self._load_scorer(request.name).model, caller)

    def is_ready(self) -> bool:
        """Return False while an owner refuses this replica's credentials, or the journals' disk is full."""
        return not self._refusals and has_space(self._directory, 0)

    def close(self) -> None:
        """Forward the remaining records if possible, and release the workspace."""
        self._stop_requested.set()
        self._refresher.join()
        for journal in self._journals:
            journal.close()
        self._directory_lock.release()

    def _load_scorer(self, name_or_alias: str) -> Scorer:
        cached = self._resolved.get(name_or_alias)
        name = cached.model.name if cached else self._resolve(name_or_alias)
        if refusal := self._refusals.get(ResourceName.parse(name).service):
            raise Conflict(refusal, "PEER_REFUSED")
        return self._load_cached(name) if cached else self._register(name_or_alias, name)

    def _get_journal(self, model_name: str) -> Journal:
        return self._journals.get_owner(model_name)

    def _register(self, name_or_alias: str, name: str) -> Scorer:
        scorer = self._load_cached(name)
        # A client that has resolved an alias continues with the model's canonical name.
        self._resolved[name_or_alias] = self._resolved[name] = scorer
        return scorer

    def _resolve(self, name_or_alias: str, skip_unreachable: bool = False) -> str:
        """Ask the owners for a model's canonical name."""
        canonical_names: dict[str, str] = {}
        outage: Error | None = None
        for candidate in self._owners.list_candidate_names(name_or_alias):
            owner = self._owners.get_owner(candidate)
            if skip_unreachable and owner in self._unreachable:
                outage = Unavailable(f"Cannot reach {owner.address}.")
                continue
            try:
                model = owner.call(owner.models.GetModel, GetModelRequest(name=candidate))
                canonical_names[candidate] = model.name
            except NotFound as error:
                addresses = {channel.address for channel in self._owners}
                if error.reason == "WRONG_SERVICE" and len(addresses) > 1:
                    raise
            except (Unavailable, Timeout) as error:
                outage = error
        if outage and not canonical_names:
            raise outage
        return canonical_names[get_unique_match(canonical_names, "model", name_or_alias)]

    def _download_model(self, name: str) -> bytes:
        owner = self._owners.get_owner(name)
        return owner.download(owner.models.ExportModel, ExportModelRequest(name=name))

    def _run_refresher(self) -> None:
        while not self._stop_requested.is_set():
            for service, owner in self._channels.items():
                self._check_owner(service, owner)
            for name_or_alias in self._resolved.copy():
                self._refresh_model(name_or_alias)
            self._stop_requested.wait(_REFRESH_SECONDS)

    def _check_owner(self, service: str, owner: Channel) -> None:
        """Forward an empty batch, which succeeds only with a replica's token."""
        try:
            owner.call(owner.scoring.RecordScorings, RecordScoringsRequest(parent=service))
            self._refusals.pop(service, None)
        except (Unavailable, Timeout) as error:
            if is_certificate_rejected(owner.address, self._settings):
                self._record_refusal(
                    service,
                    f"{owner.address} rejects this scorer's --tls-certificate. Renew it, or add its CA to the "
                    f"{service} service's --client-ca, and restart the process that you changed.",
                )
            elif owner not in self._unreachable:
                fields = {"reason": error.reason, "address": owner.address}
                log.warning("An owner is unreachable, so its cached models are served", extra=fields)
            self._unreachable.add(owner)
            return
        except Error as error:
            if error.reason == "PEER_REFUSED":
                self._record_refusal(
                    service,
                    f"{error} Give the token in this scorer's --peer-token-file the role replica in the "
                    f"{service} service's --tokens-file, and restart that service.",
                )
        self._unreachable.discard(owner)

    def _record_refusal(self, service: str, message: str) -> None:
        if service not in self._refusals:
            log.error("%s", message, extra={"reason": "PEER_REFUSED"})
        self._refusals[service] = f"{message} No scoring record is lost."

    def _refresh_model(self, name_or_alias: str) -> None:
        """Follow a moved alias. After any failure but an outage, the next call resolves the name again."""
        is_superseded = False
        try:
            name = self._resolve(name_or_alias, skip_unreachable=True)
            cached = self._resolved.get(name_or_alias)
            if is_superseded := cached is not None and cached.model.name != name:
                self._register(name_or_alias, name)
        except Exception as cause:
            if is_superseded or not isinstance(translate_exception(cause), Unavailable | Timeout):
                with suppress(KeyError):
                    del self._resolved[name_or_alias]


def _forward_records(service: str, owner: Channel, records: Sequence[Scoring]) -> None:
    for batch in _split_by_size(records):
        owner.call(owner.scoring.RecordScorings, RecordScoringsRequest(parent=service, scorings=batch))


def _split_by_size(records: Sequence[Scoring]) -> Iterator[list[Scoring]]:
    """Yield batches of at most `_MAX_BATCH_BYTES`, or of one larger record."""
    batch: list[Scoring] = []
    batch_bytes = 0
    for record in records:
        record_bytes = record.ByteSize()
        if batch and batch_bytes + record_bytes > _MAX_BATCH_BYTES:
            yield batch
            batch, batch_bytes = [], 0
        batch.append(record)
        batch_bytes += record_bytes
    if batch:
        yield batch
