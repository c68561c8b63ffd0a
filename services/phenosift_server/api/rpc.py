"""The adapter from gRPC to handlers: authentication, admission, threads, metrics and error statuses.

A handler takes `(request, caller)` and has `require_roles`. A `def` handler runs in a thread; an `async def`
handler runs on the event loop and must not block. Each method has its own threads, and each response stream its own
thread, so a slow call delays no other kind of call.
"""

import asyncio
import inspect
import logging
import time
import traceback
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, TypeVar

import grpc
from google.protobuf import any_pb2, message_factory
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2

from phenosift.client.channel import REQUEST_BYTES_HEADER, STATUS_DETAILS
from phenosift.core.errors import InvalidInput
from phenosift_server.api.admission import CallClass, MessageBudget
from phenosift_server.api.auth import Authenticator, Caller, Role, authorize
from phenosift_server.api.monitor import Metrics
from phenosift_server.api.routing import try_parse_name
from phenosift_server.jobs.failures import translate_exception

T = TypeVar("T")
Handler = TypeVar("Handler", bound=Callable[..., Any])
Context = grpc.aio.ServicerContext[Any, Any]

# The trailers contain the message twice, once percent-encoded, and clients accept 8 KiB of trailers.
_MAX_ERROR_MESSAGE_BYTES = 1800
# A download or watch holds its request for as long as its client likes, so it must not fill a budget.
_MAX_DOWNLOAD_REQUEST_BYTES = 4096
_NAME_FIELDS = frozenset({"name", "model", "dataset", "signature"})
_UNAUTHENTICATED_CALLER = Caller("anonymous", Role(0))

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Policy:
    roles: Role
    call_class: CallClass
    max_threads: int


def require_roles(
    roles: Role, call_class: CallClass = CallClass.DEFAULT, max_threads: int = 64
) -> Callable[[Handler], Handler]:
    """Declare who may call a handler, and its resource limits.

    Args:
        roles: The caller must have one of these. Ignored for `CallClass.PUBLIC`.
        call_class: The message budget of a method with a single request.
        max_threads: Maximum number of concurrent calls of a unary `def` handler.
    """

    def decorate(handler: Handler) -> Handler:
        handler.policy = _Policy(roles, call_class, max_threads)  # type: ignore[attr-defined]
        return handler

    return decorate


@dataclass(frozen=True)
class Middleware:
    """What every call of one server passes through."""

    authenticator: Authenticator
    budgets: dict[CallClass, MessageBudget]
    metrics: Metrics

    def create_handler(self, service: ServiceDescriptor, servicer: object) -> grpc.GenericRpcHandler:
        """Return a gRPC handler for the methods of `service` that `servicer` implements."""
        handlers = {
            method.name: _Method(method, getattr(servicer, method.name), self).create_handler()
            for method in service.methods
            if hasattr(servicer, method.name)
        }
        return grpc.method_handlers_generic_handler(service.full_name, handlers)


async def iterate_in_thread(generator: Generator[T]) -> AsyncGenerator[T]:
    """Advance a blocking generator in a dedicated thread, and close it there after its last step."""
    loop = asyncio.get_running_loop()
    executor = ThreadPoolExecutor(1, "phenosift-stream")
    try:
        while (item := await loop.run_in_executor(executor, next, generator, None)) is not None:
            yield item
    finally:
        executor.submit(generator.close)
        executor.shutdown(wait=False)


class _Method:
    def __init__(self, descriptor: MethodDescriptor, handler: Any, middleware: Middleware) -> None:
        self._descriptor = descriptor
        self._handler = handler
        self._middleware = middleware
        self._policy: _Policy = handler.policy
        self._is_async = inspect.iscoroutinefunction(handler) or inspect.isasyncgenfunction(handler)
        self._request_type = message_factory.GetMessageClass(descriptor.input_type)
        self._name_fields = _NAME_FIELDS.intersection(descriptor.input_type.fields_by_name)
        self._has_samples = "samples" in descriptor.input_type.fields_by_name
        self._is_download = descriptor.server_streaming and not (
            descriptor.client_streaming or self._has_samples
        )
        call_class = CallClass.CLIENT_STREAM if descriptor.client_streaming else self._policy.call_class
        self._budget = middleware.budgets[call_class]
        # Threads start on demand. Calls on a stored dataset may wait for memory, so they have their own.
        self._executor = ThreadPoolExecutor(self._policy.max_threads, "phenosift-call")
        self._dataset_executor = ThreadPoolExecutor(self._policy.max_threads, "phenosift-dataset-call")

    def create_handler(self) -> Any:
        # gRPC receives a unary request before it calls the handler, so every method is registered as
        # client-streaming. The wire format is the same.
        if self._descriptor.server_streaming:
            return grpc.stream_stream_rpc_method_handler(self._serve, response_serializer=_serialize)
        return grpc.stream_unary_rpc_method_handler(self._serve, response_serializer=_serialize)

    async def _serve(self, _: Any, context: Context) -> Any:
        start_time = time.perf_counter()
        code, reason, caller = "CANCELLED", "", _UNAUTHENTICATED_CALLER
        headers = dict(context.invocation_metadata() or ())
        try:
            if self._policy.call_class is not CallClass.PUBLIC:
                authorization = str(headers.get("authorization", ""))
                caller = self._middleware.authenticator.authenticate(authorization, context.peer())
                authorize(caller, self._policy.roles, None)  # before the request is read
            size_header = str(headers.get(REQUEST_BYTES_HEADER, ""))[:18]
            response = await self._dispatch(
                context, caller, int(size_header) if size_header.isdecimal() else 0
            )
            code = "OK"
            return response
        except BaseException as cause:
            # A traceback is part of a reference cycle, and would keep the request until a garbage collection.
            traceback.clear_frames(cause.__traceback__)
            if not isinstance(cause, Exception):
                raise
            error = translate_exception(cause)
            code, reason, message = error.code, error.reason, str(error)
            del error
        finally:
            self._record_call(caller, code, reason, time.perf_counter() - start_time)
        return await _abort(context, code, reason, message)

    async def _dispatch(self, context: Context, caller: Caller, declared_bytes: int) -> Any:
        async with aclosing(self._read_requests(context, declared_bytes)) as requests:
            request: Any = requests if self._descriptor.client_streaming else await anext(requests, None)
            if request is None:
                raise InvalidInput("The call contains no request message.", "BAD_REQUEST")
            if self._is_download and request.ByteSize() > _MAX_DOWNLOAD_REQUEST_BYTES:
                raise InvalidInput(
                    f"The request exceeds {_MAX_DOWNLOAD_REQUEST_BYTES:,} bytes.", "BAD_REQUEST"
                )
            if not self._descriptor.client_streaming:
                self._authorize_resources(request, caller)
            if self._descriptor.server_streaming:
                return await self._write_responses(context, self._handler(request, caller))
            if self._is_async:
                return await self._handler(request, caller)
            return await self._call_in_thread(request, caller)

    def _authorize_resources(self, request: Any, caller: Caller) -> None:
        names = [getattr(request, field) for field in self._name_fields]
        if self._has_samples:
            names.append(request.samples.dataset)
        for name in filter(None, map(try_parse_name, names)):
            authorize(caller, self._policy.roles, name)

    async def _call_in_thread(self, request: Any, caller: Caller) -> Any:
        uses_dataset = self._has_samples and request.samples.HasField("dataset")
        executor = self._dataset_executor if uses_dataset else self._executor
        future = executor.submit(self._handler, request, caller)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            if not future.cancel():  # the thread still uses the request, so its reservation must last
                await asyncio.gather(asyncio.wrap_future(future), return_exceptions=True)
            raise

    async def _write_responses(self, context: Context, responses: Any) -> None:
        async with aclosing(responses if self._is_async else iterate_in_thread(responses)) as stream:
            async for response in stream:
                try:
                    await context.write(response)
                except grpc.aio.InternalError as error:  # the client has disconnected
                    raise asyncio.CancelledError from error

    async def _read_requests(self, context: Context, declared_bytes: int) -> AsyncGenerator[Any]:
        """Yield the requests. Each is counted in the budget until the generator is resumed or closed."""
        has_ended = False

        async def read_message() -> bytes:
            nonlocal has_ended
            message = await context.read()
            has_ended = not isinstance(message, bytes)
            return b"" if has_ended else message

        while True:
            message = await self._budget.read_message(read_message, declared_bytes)
            if has_ended:
                return
            size_bytes = len(message)
            try:
                request = self._parse_request(message)
                del message
                yield request
                del request
            finally:
                self._budget.release(size_bytes)

    def _parse_request(self, message: bytes) -> Any:
        try:
            return self._request_type.FromString(message)
        except DecodeError:
            type_name = self._descriptor.input_type.name
            raise InvalidInput(f"The request is not a valid {type_name}.", "BAD_REQUEST") from None

    def _record_call(self, caller: Caller, code: str, reason: str, seconds: float) -> None:
        self._middleware.metrics.record_call(self._descriptor.name, code, seconds)
        caller_name = None if caller is _UNAUTHENTICATED_CALLER else caller.name
        fields = {"method": self._descriptor.name, "caller": caller_name}
        # An error message may quote the caller's data, so only the reason is logged.
        if reason:
            # Clients look a dataset up before they upload it, so this refusal is routine.
            level = logging.DEBUG if reason == "DATASET_NOT_FOUND" else logging.INFO
            log.log(level, "Call refused", extra=fields | {"reason": reason})
        else:
            level = logging.INFO if self._policy.roles is Role.ADMINISTER else logging.DEBUG
            log.log(level, "Call ended", extra=fields | {"seconds": round(seconds, 4)})


def _serialize(response: Any) -> Any:
    return response.SerializeToString()


async def _abort(context: Context, code_name: str, reason: str, full_message: str) -> Any:
    code = grpc.StatusCode[code_name]
    message = full_message.encode(errors="replace")[:_MAX_ERROR_MESSAGE_BYTES].decode(errors="ignore")
    details = any_pb2.Any()
    details.Pack(error_details_pb2.ErrorInfo(reason=reason, domain="phenosift"))
    status = status_pb2.Status(code=code.value[0], message=message, details=[details])
    await context.abort(code, message, ((STATUS_DETAILS, status.SerializeToString()),))
