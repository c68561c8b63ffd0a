"""gRPC's health and reflection services, as handlers that pass through admission control."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection

from phenosift.core.errors import NotFound, format_list
from phenosift_server.api.admission import CallClass
from phenosift_server.api.auth import ALL_ROLES, Caller, Role
from phenosift_server.api.rpc import require_roles

_REFRESH_SECONDS = 0.5
_Response = health_pb2.HealthCheckResponse


class Health:
    """Reports `is_ready`, as /readyz does, for the whole server and for each of `service_names`."""

    def __init__(self, service_names: Sequence[str], is_ready: Callable[[], bool]) -> None:
        self._service_names = {"", *service_names}
        self._is_ready = is_ready
        self._readiness: asyncio.Future[bool] | None = None
        self._expiry_time = 0.0

    @require_roles(ALL_ROLES, CallClass.PUBLIC)
    async def Check(self, request: Any, _: Caller) -> Any:
        if request.service not in self._service_names:
            raise NotFound(f"This server has no service {format_list([request.service])}.", "WRONG_SERVICE")
        return _Response(status=await self._get_status(request.service))

    @require_roles(ALL_ROLES, CallClass.PUBLIC)
    async def Watch(self, request: Any, _: Caller) -> AsyncIterator[Any]:
        last_status = None
        while True:
            if (status := await self._get_status(request.service)) != last_status:
                yield _Response(status=status)
            last_status = status
            await asyncio.sleep(_REFRESH_SECONDS)

    async def _get_status(self, service_name: str) -> Any:
        if service_name not in self._service_names:
            return _Response.SERVICE_UNKNOWN
        # `is_ready` writes to the disk, and anyone may call, so calls share a recent result.
        if self._readiness is None or (self._readiness.done() and time.monotonic() > self._expiry_time):
            self._readiness = asyncio.get_running_loop().run_in_executor(None, self._is_ready)
            self._expiry_time = time.monotonic() + _REFRESH_SECONDS
        return _Response.SERVING if await asyncio.shield(self._readiness) else _Response.NOT_SERVING


class Reflection:
    """Describes `service_names` and the two standard services."""

    def __init__(self, service_names: Sequence[str]) -> None:
        all_names = [*service_names, health.SERVICE_NAME, reflection.SERVICE_NAME]
        self._servicer = reflection.aio.ReflectionServicer(all_names)

    @require_roles(Role.SCORE)
    async def ServerReflectionInfo(self, requests: AsyncIterator[Any], _: Caller) -> AsyncIterator[Any]:
        async for response in self._servicer.ServerReflectionInfo(requests, None):
            yield response
