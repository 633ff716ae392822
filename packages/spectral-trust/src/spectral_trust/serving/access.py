"""Where the server listens, who may use it, and how much it takes on."""

import hmac
import ipaddress
import os
import re
import socket
from dataclasses import dataclass
from pathlib import Path

from spectral_trust.errors import InputError
from spectral_trust.files import read_text

KEY_VARIABLE = "SPECTRAL_TRUST_API_KEY"


MEGABYTE = 1_000_000
UPLOAD_SECONDS = 30
# The requests in the queue may together be this many times as large as the largest body.
_QUEUED_BODIES = 16


@dataclass(frozen=True)
class Limits:
    """The most bytes in one request's body, and the most rows that are accepted but unanswered."""

    body_bytes: int = 8 * MEGABYTE
    queue_rows: int = 1024

    @property
    def queue_bytes(self) -> int:
        """The most bytes in the bodies of all accepted requests together."""
        return _QUEUED_BODIES * self.body_bytes


class RefusalError(Exception):
    """A request that is answered with an HTTP ``status`` and a one-line cause."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


def is_loopback(host: str) -> bool:
    """Whether ``host`` can only mean this machine. No name is looked up, since names can change.

    >>> is_loopback("localhost"), is_loopback("::1"), is_loopback("0.0.0.0")
    (True, True, False)
    """
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def names_loopback(host_header: str) -> bool:
    """Whether a request's ``Host`` header names this machine.

    It does not when another site has pointed its own name here, to get around a browser's rules.

    >>> names_loopback("[::1]:8000"), names_loopback("localhost.example.org")
    (True, False)
    """
    return is_loopback(re.sub(r":\d+$", "", host_header).strip("[]"))


def read_key(host: str, key_file: Path | None) -> str | None:
    """The key in ``key_file`` or else in the environment. Only a loopback ``host`` may have none.

    No flag takes the key itself, because other users can list a process's arguments.
    """
    key = (read_text(key_file) if key_file else os.environ.get(KEY_VARIABLE, "")).strip()
    if (key or key_file) and not re.fullmatch(r"[!-~]+", key):
        raise InputError(f"{key_file or KEY_VARIABLE} must hold one key, in ASCII without spaces")
    if not key and not is_loopback(host):
        raise InputError(
            f'other machines could reach "{host}", so it needs a key; '
            f"set {KEY_VARIABLE} or give --key-file"
        )
    return key or None


def holds_key(authorization: str, key: str) -> bool:
    """Whether an ``Authorization`` header is ``Bearer`` and ``key``, compared in constant time."""
    scheme, _, given = authorization.partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), key.encode())


def reserve_port(host: str, port: int) -> socket.socket:
    """A socket that is bound but not yet listening, so a taken port fails before a model loads."""
    is_ipv6 = ":" in host
    # asyncio turns off Nagle's algorithm, 40 ms a request, only if the protocol is named.
    family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    # On Windows, this option would let two servers share the port.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise InputError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
    return listener
