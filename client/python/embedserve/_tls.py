"""How a connection is secured."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from .errors import InvalidArgument

File: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class Tls:
    """Paths of PEM files. `ca` has the authorities to trust, by default the system's.

    `cert` and `key` are for a server that asks who is calling.
    """

    ca: File | None = None
    cert: File | None = None
    key: File | None = None


def _read(name: str, file: File | None, marker: str) -> str:
    if file is None:
        return ""
    try:
        text = Path(file).read_text(encoding="utf-8-sig")
    except (OSError, TypeError, ValueError) as error:
        raise InvalidArgument(f"tls: {name} must be the path of a PEM file: {error}") from error
    if f"{marker}-----" not in text:
        raise InvalidArgument(f"tls: {name} is {file}, which has no PEM {marker.lower()}")
    return text


def tls_options(tls: bool | File | Tls) -> dict[str, str | None]:
    """The native client's arguments."""
    files = tls if isinstance(tls, Tls) else Tls() if not tls or tls is True else Tls(ca=tls)
    if (files.cert is None) != (files.key is None):
        raise InvalidArgument("tls: cert and key go together")
    return {
        "tls_roots": _read("ca", files.ca, "CERTIFICATE") if tls else None,
        "tls_certificate": _read("cert", files.cert, "CERTIFICATE"),
        "tls_key": _read("key", files.key, "PRIVATE KEY"),
    }
