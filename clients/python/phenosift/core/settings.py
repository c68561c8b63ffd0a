"""An operator's settings for `phenosift serve`. Each is a flag, and a variable PHENOSIFT_<NAME>."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from phenosift.core.errors import InvalidInput

SERVICES = ("selection", "patterns")
_RUN_SETTINGS = ("dask", "threads", "max_upload_mib", "max_running", "max_queued", "max_attempts")


def setting(default: object, help: str, minimum: int = 0) -> Any:
    """Declare a field of `Settings`, with its help text and, for a number, its minimum."""
    return dataclasses.field(default=default, metadata={"help": help, "minimum": minimum})


@dataclasses.dataclass(frozen=True)
class Settings:
    """How a server process listens, whom it trusts, and its resource limits."""

    workspace: Path = setting(Path("phenosift-workspace"), "Directory for the stores, or a scorer's records.")
    listen: str = setting("127.0.0.1:50051", "HOST:PORT for gRPC; port 0 picks a free one.")
    monitor: str = setting("", "HOST:PORT for /metrics, /healthz and /readyz over plain HTTP.")
    selection: str = setting("", "Address of the selection service, for patterns or a scorer.")
    patterns: str = setting("", "Address of the patterns service, for a scorer.")
    dask: str = setting("", "Address of a Dask scheduler, such as tls://HOST:8786.")

    tokens_file: Path | None = setting(None, "The accepted tokens, one `CALLER ROLE TOKEN` per line.")
    tls_certificate: Path | None = setting(None, "This process's certificate (PEM), also presented to peers.")
    tls_key: Path | None = setting(None, "Its private key (PEM).")
    tls_ca: Path | None = setting(None, "The CA of the other services' and of Dask's certificates.")
    client_ca: Path | None = setting(None, "Mutual TLS: accept only callers certified by these CAs.")
    peer_token_file: Path | None = setting(None, "The token that this process presents to other services.")
    allow_plaintext: bool = setting(False, "Listen, or reach Dask, beyond loopback without TLS.")
    allow_anonymous: bool = setting(False, "Without tokens, let other users and machines do anything.")

    threads: int = setting(0, "Threads for computing; 0 is every core that the process may use.")
    memory_mib: int = setting(0, "Memory that the process may use; 0 is its container's or machine's.")
    max_upload_mib: int = setting(8192, "Maximum size of a dataset.", minimum=1)
    max_running: int = setting(8, "Runs that share the threads at once, per service.", minimum=1)
    max_queued: int = setting(1000, "Unfinished runs, per service, beyond which more are refused.", minimum=1)
    max_attempts: int = setting(5, "Crashes of the service after which a run fails.", minimum=1)
    dask_after_seconds: float = setting(2.0, "Work expected to take less than this stays on local threads.")
    drain_seconds: float = setting(10.0, "How long calls in flight may take after SIGTERM.")
    log_level: str = setting("info", "debug (a line for each call), info, warning or error.")

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            minimum = field.metadata["minimum"]
            if field.type in (int, float) and not value >= minimum:
                raise InvalidInput(f"{field.name} is {value}; it must be at least {minimum}.", "BAD_SETTING")
            if isinstance(value, Path):  # DuckDB expands "~", and other libraries do not
                object.__setattr__(self, field.name, value.expanduser().absolute())
        if self.log_level.lower() not in ("debug", "info", "warning", "error"):
            raise InvalidInput("log_level must be debug, info, warning or error.", "BAD_SETTING")

    def find_unused(self, parts: Sequence[str]) -> dict[str, str]:
        """Return the reason by name for each setting that has no effect in a process that serves `parts`."""
        if "scorer" in parts:
            unused = dict.fromkeys(_RUN_SETTINGS, "a scorer takes no uploads or runs")
        else:
            unused = {"patterns": "only a scorer calls the patterns service"}
        if "selection" in parts:
            unused["selection"] = "this process is the selection service"
        if self.tokens_file:
            unused["allow_anonymous"] = "with --tokens-file, every caller needs a token"
        peers = {name for name in (*SERVICES, "dask") if getattr(self, name) and name not in unused}
        if "dask" not in peers:
            unused["dask_after_seconds"] = "this process uses no Dask"
        if peers <= {"dask"}:
            unused["peer_token_file"] = "this process calls no other service"
        if not peers:
            unused["tls_ca"] = "this process calls no other. To check callers' certificates, give --client-ca"
        return unused
