"""Authentication and authorization of callers."""

import enum
import hashlib
import os
import pwd
from dataclasses import dataclass
from pathlib import Path

from phenosift.core.errors import InvalidInput, PermissionDenied, Unauthenticated
from phenosift.core.files import read_bytes
from phenosift.core.resource_name import ResourceName
from phenosift_server.api.loopback import LoopbackOwnerCheck

_MIN_TOKEN_LENGTH = 16


class Role(enum.Flag):
    """A set of roles. REPLICA is a scorer's credential, which no other role implies."""

    SCORE = enum.auto()
    ANALYSE = enum.auto()
    ADMINISTER = enum.auto()
    REPLICA = enum.auto()


ALL_ROLES = ~Role(0)
ROLES_BY_NAME = {
    "score": Role.SCORE,
    "analyse": Role.SCORE | Role.ANALYSE,
    "administer": Role.SCORE | Role.ANALYSE | Role.ADMINISTER,
    "replica": Role.REPLICA,
}


@dataclass(frozen=True)
class Caller:
    """An authenticated client."""

    name: str
    roles: Role


def authorize(caller: Caller, permission: Role, name: ResourceName | None) -> None:
    """Check that `caller` may make a call. This is the only place that denies a call for lack of a role.

    Args:
        caller: The authenticated client.
        permission: The roles that the method accepts, one of which the caller must have.
        name: A resource that the request names, or None for the method as a whole. A dataset holds expression
            values, so it also requires the role analyse.

    Raises:
        PermissionDenied: ROLE_TOO_LOW.
    """
    is_dataset = name is not None and name.collection == "datasets"
    for accepted_roles in (permission, Role.ANALYSE) if is_dataset else (permission,):
        if not caller.roles & accepted_roles:
            role_names = " or ".join(str(role.name).lower() for role in accepted_roles)
            raise PermissionDenied(
                f"This call requires the role {role_names}, which the token of {caller.name!r} does not have.",
                "ROLE_TOO_LOW",
            )


class Authenticator:
    """Identifies callers.

    Args:
        callers_by_token: The accepted bearer tokens.
        default_caller: If set, every call is made as this caller, and tokens are ignored.
        owner_check: If set, `default_caller` applies only to connections of the server's own user.
    """

    def __init__(
        self,
        callers_by_token: dict[str, Caller],
        default_caller: Caller | None = None,
        owner_check: LoopbackOwnerCheck | None = None,
    ) -> None:
        # The time of a lookup by digest reveals nothing about the tokens.
        self._callers = {_hash_token(token): caller for token, caller in callers_by_token.items()}
        self._default_caller = default_caller
        self._owner_check = owner_check

    def authenticate(self, authorization: str, peer: str) -> Caller:
        """Identify the caller of one call.

        Args:
            authorization: The value of the `authorization` header, or "".
            peer: The client's address, as gRPC formats it.

        Raises:
            Unauthenticated: The token is missing or unknown.
            PermissionDenied: The connection belongs to another local user.
        """
        if self._default_caller:
            if self._owner_check and not self._owner_check.is_trusted(peer):
                raise PermissionDenied(
                    "This server accepts only the user who started it. To share it, start it with "
                    "--tokens-file or --allow-anonymous.",
                    "OTHER_USER",
                )
            return self._default_caller
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthenticated("This service needs a bearer token; set PHENOSIFT_TOKEN.", "TOKEN_MISSING")
        if caller := self._callers.get(_hash_token(token.strip())):
            return caller
        raise Unauthenticated("The token is not in this service's tokens file.", "TOKEN_UNKNOWN")


def get_local_user_name() -> str:
    """Return the name of this process's user, or its uid if it has none."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"uid {os.getuid()}"


def read_tokens(path: Path) -> dict[str, Caller]:
    """Read a file of `CALLER ROLE TOKEN` lines.

    Returns:
        The callers by token.

    Raises:
        InvalidInput: The file is unreadable, empty or malformed. The message never quotes a line.
    """

    def create_error(cause: str) -> InvalidInput:
        return InvalidInput(f"Cannot use the tokens file {path}: {cause}.", "BAD_SETTING")

    callers: dict[str, Caller] = {}
    lines = read_bytes(path).decode("utf-8-sig", "replace").splitlines()
    for line_number, line in enumerate(lines, 1):
        fields = line.split()
        if not fields or fields[0].startswith("#"):
            continue
        if len(fields) != 3 or fields[1].lower() not in ROLES_BY_NAME or not fields[2].isascii():
            role_names = ", ".join(ROLES_BY_NAME)
            raise create_error(f"line {line_number} is not `CALLER ROLE TOKEN`, with ROLE in {role_names}")
        name, role_name, token = fields
        if len(token) < _MIN_TOKEN_LENGTH or token in callers:
            raise create_error(
                f"the token on line {line_number} is a duplicate or has under {_MIN_TOKEN_LENGTH} characters"
            )
        callers[token] = Caller(name, ROLES_BY_NAME[role_name.lower()])
    if not callers:
        raise create_error("it contains no token")
    return callers


def _hash_token(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
