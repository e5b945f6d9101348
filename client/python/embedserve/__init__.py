"""Embedding tables as a service. PyTorch modules are in `embedserve.torch`."""

from . import _native
from ._client import Client, connect
from ._definitions import SGD, Adagrad, Adam, Constant, Normal, RowwiseAdagrad, Uniform
from ._features import Features
from ._local_server import local_server
from ._table import Draws, Table
from ._tls import Tls
from .errors import (
    Aborted,
    AlreadyExists,
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    ResourceExhausted,
    Unauthenticated,
    Unavailable,
    Unimplemented,
)

__version__: str = _native.version
__all__ = [
    "SGD",
    "Aborted",
    "Adagrad",
    "Adam",
    "AlreadyExists",
    "Client",
    "Constant",
    "DeadlineExceeded",
    "Draws",
    "Error",
    "FailedPrecondition",
    "Features",
    "InvalidArgument",
    "Normal",
    "NotFound",
    "PermissionDenied",
    "ResourceExhausted",
    "RowwiseAdagrad",
    "Table",
    "Tls",
    "Unauthenticated",
    "Unavailable",
    "Uniform",
    "Unimplemented",
    "connect",
    "local_server",
]
