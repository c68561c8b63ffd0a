"""Observability: Prometheus metrics, HTTP probes, and JSON logs."""

import json
import logging
import shutil
import socket
import sys
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from http import HTTPStatus
from http.server import ThreadingHTTPServer

import prometheus_client as prometheus

from phenosift.core.addresses import Address
from phenosift.core.errors import Conflict
from phenosift_server.jobs.service import Service
from phenosift_server.storage.quarantine import Quarantine

_LOG_FIELDS = ("run", "caller", "method", "reason", "seconds", "address")
_SHUTDOWN_POLL_SECONDS = 0.1


class Metrics:
    """The Prometheus metrics of one server."""

    def __init__(self) -> None:
        self.registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self.registry)
        self._call_seconds = prometheus.Histogram(
            "phenosift_call_seconds",
            "gRPC calls, by method and status.",
            ["method", "code"],
            registry=self.registry,
            buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60),
        )
        self.samples = prometheus.Counter(
            "phenosift_samples", "Samples classified, by outcome.", ["outcome"], registry=self.registry
        )
        self._unfinished_runs = self._create_gauge("phenosift_unfinished_runs", "Runs queued or running.")
        self._disk_free_bytes = self._create_gauge("phenosift_disk_free_bytes", "Free space for the store.")
        self._data_losses = self._create_gauge("phenosift_data_losses", "Reports of data loss in quarantine.")

    def record_call(self, method: str, code: str, seconds: float) -> None:
        """Record a call of the gRPC `method` that ended with the status `code` after `seconds`."""
        self._call_seconds.labels(method, code).observe(seconds)

    def register_service(self, service: Service) -> None:
        """Export the gauges of `service`."""
        self._unfinished_runs.labels(service.name).set_function(lambda: service.runner.unfinished_count)
        self._disk_free_bytes.labels(service.name).set_function(
            lambda: shutil.disk_usage(service.store.directory).free
        )
        self.register_quarantine(service.name, service.store.quarantine)

    def register_quarantine(self, service_name: str, quarantine: Quarantine) -> None:
        """Export the number of reports in `quarantine`, labelled with `service_name`."""
        self._data_losses.labels(service_name).set_function(lambda: len(quarantine.read_reports()))

    def _create_gauge(self, name: str, description: str) -> prometheus.Gauge:
        return prometheus.Gauge(name, description, ["service"], registry=self.registry)


def start_monitor(address: Address, metrics: Metrics, is_ready: Callable[[], bool]) -> ThreadingHTTPServer:
    """Serve /healthz, /readyz and /metrics in a background thread.

    It uses plain HTTP, since Kubernetes' gRPC probes do not support TLS, and no token, since it shows only counts.

    Args:
        address: The address to listen on.
        metrics: Served at /metrics.
        is_ready: Decides the status of /readyz.

    Returns:
        The server, for the caller to shut down and close.

    Raises:
        Conflict: ADDRESS_IN_USE.
    """

    def get_probe_status(path: str) -> HTTPStatus:
        if path == "/healthz":
            return HTTPStatus.OK
        if path == "/readyz":
            return HTTPStatus.OK if is_ready() else HTTPStatus.SERVICE_UNAVAILABLE
        return HTTPStatus.NOT_FOUND

    class Handler(prometheus.MetricsHandler):
        registry = metrics.registry
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                super().do_GET()
                return
            status = get_probe_status(path)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(f"{status.phrase}\n".encode())

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET

    try:
        server = Server((address.host, address.port), Handler)
    except OSError as error:
        raise Conflict(f"Cannot listen on {address.target}: {error.strerror}.", "ADDRESS_IN_USE") from None
    threading.Thread(
        target=server.serve_forever, args=(_SHUTDOWN_POLL_SECONDS,), name="phenosift-monitor", daemon=True
    ).start()
    return server


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        extra_fields = {field: getattr(record, field) for field in _LOG_FIELDS if hasattr(record, field)}
        return json.dumps(entry | extra_fields)


def configure_json_logging(level: str) -> None:
    """Write log records of `level` or above to standard error, as JSON lines."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter())
    handler.setLevel(level.upper())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)  # libraries' lower levels may quote data
    logging.getLogger("phenosift_server").setLevel(level.upper())
