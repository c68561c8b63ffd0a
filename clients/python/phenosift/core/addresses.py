"""Service addresses, and whether they are local to this machine."""

import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

from phenosift.core.errors import InvalidInput

_TLS_BY_SCHEME = {"": None, "grpc": False, "http": False, "grpcs": True, "https": True}


@dataclass(frozen=True)
class Address:
    """`host:port`, with or without a scheme, or `unix:PATH`."""

    target: str  # in gRPC's syntax
    host: str  # empty for a Unix socket
    port: int
    tls: bool | None  # None if there is no scheme

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Parse `text`, or raise InvalidInput."""
        if text.startswith("unix:"):
            return cls(text, "", 0, False)
        try:
            parts = urlsplit(text if "://" in text else f"//{text}")
            if parts.hostname and parts.port is not None and parts.scheme in _TLS_BY_SCHEME:
                return cls(parts.netloc, parts.hostname, parts.port, _TLS_BY_SCHEME[parts.scheme])
        except ValueError:
            pass
        raise InvalidInput(
            f"{text!r} is not an address. Write HOST:PORT, grpcs://HOST:PORT (TLS) or grpc://HOST:PORT (no TLS).",
            "BAD_ADDRESS",
        )

    @property
    def is_local(self) -> bool:
        """Whether this is a loopback address or a Unix socket."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host in ("", "localhost")
