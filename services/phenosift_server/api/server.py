"""One gRPC server: either service, both, or a scoring replica."""

import asyncio
import logging
import secrets
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import quote

import grpc
from google.protobuf.descriptor import FileDescriptor
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection_pb2

from phenosift.client.channel import MAX_MESSAGE_BYTES, Channel, Credentials
from phenosift.core.addresses import Address
from phenosift.core.errors import InvalidInput
from phenosift.core.files import create_scratch_directory
from phenosift.core.settings import SERVICES, Settings
from phenosift.v1 import (
    backup_pb2,
    datasets_pb2,
    models_pb2,
    patterns_pb2,
    runs_pb2,
    scoring_pb2,
    selection_pb2,
)
from phenosift_server.api import admission, listening
from phenosift_server.api.auth import ALL_ROLES, ROLES_BY_NAME, Authenticator, Caller, read_tokens
from phenosift_server.api.backup import Backups
from phenosift_server.api.datasets import Datasets
from phenosift_server.api.loopback import LoopbackOwnerCheck
from phenosift_server.api.models import Models
from phenosift_server.api.monitor import Metrics, start_monitor
from phenosift_server.api.patterns import Patterns
from phenosift_server.api.replica import Replica
from phenosift_server.api.routing import Routes
from phenosift_server.api.rpc import Middleware
from phenosift_server.api.runs import Runs
from phenosift_server.api.scoring import Scoring
from phenosift_server.api.selection import Selection
from phenosift_server.api.standard_services import Health, Reflection
from phenosift_server.api.submission import PEER_LOOKUP_TIMEOUT_SECONDS, SelectionRepository, Submitter
from phenosift_server.jobs.capacity import get_memory_limit
from phenosift_server.jobs.compiling import register_compilation_warning
from phenosift_server.jobs.gene_lists import ModelRepository
from phenosift_server.jobs.memory import MemoryBudgets
from phenosift_server.jobs.pools import create_pool
from phenosift_server.jobs.service import Service

_GRPC_OPTIONS = [
    ("grpc.so_reuseport", 0),  # or two servers would silently share a port
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # A fixed flow-control window bounds what gRPC buffers for a call that has not been admitted.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", admission.STREAM_WINDOW_BYTES),
    ("grpc.http2.max_frame_size", admission.STREAM_WINDOW_BYTES),
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),  # permits the SDK's keepalive
    # By default, the calls of an unreachable client would hold their memory and files for two hours.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
]
# A socket path is limited to about 100 bytes, and a batch system's TMPDIR can be longer.
_MAX_SOCKET_PARENT_BYTES = 44

Servicers = dict[FileDescriptor, object]

log = logging.getLogger(__name__)


class Server:
    """A server, which must be created, started and stopped on one event loop.

    Args:
        parts: The services to run, or `["scorer"]`.
        settings: The operator's settings.
        private_user: If set, listen only on a Unix socket that no other user can reach, and record calls under
            this name.
    """

    def __init__(self, parts: Sequence[str], settings: Settings, private_user: str | None = None) -> None:
        listening.validate_settings(settings)
        self._settings = settings
        self._metrics = Metrics()
        self._is_serving = False
        self._services: dict[str, Service] = {}
        self._replica: Replica | None = None
        self._grpc = grpc.aio.server(options=_GRPC_OPTIONS)
        self._internal_token = secrets.token_urlsafe(32)
        memory_bytes = get_memory_limit(settings)
        self._memory = MemoryBudgets(memory_bytes)
        with ExitStack() as self._resources:
            if settings.monitor:
                monitor = start_monitor(Address.parse(settings.monitor), self._metrics, self._is_ready)
                self._resources.enter_context(monitor)
                self._resources.callback(monitor.shutdown)
            self.address = self._bind_private() if private_user else listening.bind(self._grpc, settings)
            authenticator = self._create_authenticator(private_user)
            middleware = Middleware(authenticator, admission.create_budgets(memory_bytes), self._metrics)
            if "scorer" in parts:
                servicers = self._create_replica()
            else:
                servicers = self._create_services(parts, is_shared=not private_user)
            self._register_servicers(servicers, middleware)
            self._close = self._resources.pop_all().close

    async def start(self) -> None:
        """Resume unfinished runs, and accept calls."""
        for service in self._services.values():
            service.runner.resume()
        await self._grpc.start()
        self._is_serving = True
        log.info("Serving", extra={"address": self.address})

    async def stop(self, grace_seconds: float) -> None:
        """Give calls in flight `grace_seconds` to finish, and leave unfinished runs to the next process."""
        self._is_serving = False
        drains = [asyncio.to_thread(service.runner.drain) for service in self._services.values()]
        await asyncio.gather(self._grpc.stop(grace_seconds), *drains)
        await asyncio.to_thread(self._close)
        log.info("Stopped")

    def _is_ready(self) -> bool:
        if not self._is_serving:
            return False
        if self._replica:
            return self._replica.is_ready()
        return all(service.store.is_writable() for service in self._services.values())

    def _create_authenticator(self, private_user: str | None) -> Authenticator:
        settings = self._settings
        if settings.tokens_file:
            internal_callers = {self._internal_token: Caller("patterns", ROLES_BY_NAME["analyse"])}
            return Authenticator(read_tokens(settings.tokens_file) | internal_callers)
        default_caller = Caller(private_user or "anonymous", ALL_ROLES)
        address = Address.parse(self.address)
        if settings.allow_anonymous or settings.client_ca or not address.host:
            return Authenticator({}, default_caller)
        return Authenticator({}, default_caller, LoopbackOwnerCheck(address))

    def _bind_private(self) -> str:
        """Listen on a Unix socket in a new directory of mode 0700, and return its address."""
        is_short = len(tempfile.gettempdirb()) <= _MAX_SOCKET_PARENT_BYTES
        parent = Path(tempfile.gettempdir() if is_short else "/tmp")
        directory = self._resources.enter_context(create_scratch_directory(parent, "phenosift-"))
        address = f"unix:{quote(str(directory))}/s"
        self._grpc.add_insecure_port(address)
        return address

    def _create_services(self, parts: Sequence[str], is_shared: bool) -> Servicers:
        settings = self._settings
        register_compilation_warning()
        pool = self._resources.enter_context(closing(create_pool(settings, is_shared=is_shared)))
        for name in parts:
            service = self._resources.enter_context(closing(Service(name, settings, pool, self._memory)))
            self._services[name] = service
            self._metrics.register_service(service)
        services = Routes(self._services)
        datasets = Datasets(services, settings.max_upload_mib)
        models = Models(services, self._memory.requests)
        servicers: Servicers = {
            datasets_pb2.DESCRIPTOR: datasets,
            runs_pb2.DESCRIPTOR: Runs(services),
            models_pb2.DESCRIPTOR: models,
            scoring_pb2.DESCRIPTOR: Scoring(services, models, self._memory.requests, self._metrics),
            backup_pb2.DESCRIPTOR: Backups(services),
        }
        repositories = self._create_repositories()
        if "selection" in parts:
            servicers[selection_pb2.DESCRIPTOR] = Selection(
                Submitter(self._services["selection"], repositories)
            )
        if "patterns" in parts:
            selection = self._connect_to_selection()
            submitter = Submitter(self._services["patterns"], repositories)
            servicers[patterns_pb2.DESCRIPTOR] = Patterns(submitter, datasets, selection)
        return servicers

    def _create_repositories(self) -> list[ModelRepository]:
        repositories: list[ModelRepository] = [service.repository for service in self._services.values()]
        if self._settings.selection and "selection" not in self._services:
            channel = self._connect_to_peer(self._settings.selection, PEER_LOOKUP_TIMEOUT_SECONDS)
            repositories.append(SelectionRepository(channel))
        return repositories

    def _connect_to_peer(self, address: str, timeout_seconds: float) -> Channel:
        channel = listening.connect_to_peer(address, self._settings, timeout_seconds)
        return self._resources.enter_context(closing(channel))

    def _connect_to_selection(self) -> Channel | None:
        """Use gRPC even within one process, so that there is one code path."""
        if "selection" in self._services:
            channel = Channel(self._bind_private(), Credentials(self._internal_token), retry_timeout=0)
            return self._resources.enter_context(closing(channel))
        address = self._settings.selection
        return self._connect_to_peer(address, timeout_seconds=600) if address else None

    def _create_replica(self) -> Servicers:
        owners = {}
        for name in SERVICES:
            if address := getattr(self._settings, name):
                owners[name] = self._connect_to_peer(address, timeout_seconds=10)
        if not owners:
            raise InvalidInput(
                "A scorer needs --selection ADDRESS, --patterns ADDRESS or both.", "BAD_SETTING"
            )
        self._replica = Replica(self._settings, owners, self._memory.requests, self._metrics)
        self._resources.callback(self._replica.close)
        return {scoring_pb2.DESCRIPTOR: self._replica, models_pb2.DESCRIPTOR: self._replica}

    def _register_servicers(self, servicers: Servicers, middleware: Middleware) -> None:
        names = [service.full_name for file in servicers for service in file.services_by_name.values()]
        servicers[reflection_pb2.DESCRIPTOR] = Reflection(names)
        servicers[health_pb2.DESCRIPTOR] = Health(names, self._is_ready)
        for file, servicer in servicers.items():
            for service in file.services_by_name.values():
                self._grpc.add_generic_rpc_handlers([middleware.create_handler(service, servicer)])
