"""The exceptions, one for each gRPC status that a caller is likely to handle."""


class Error(Exception):
    """The base of all. `code` is the name of the gRPC status."""

    code = "UNKNOWN"


class InvalidArgument(Error, ValueError):
    """The call is wrong, and changed nothing."""

    code = "INVALID_ARGUMENT"


class NotFound(Error, ValueError):
    """There is no such table, snapshot or key."""

    code = "NOT_FOUND"


class AlreadyExists(Error, ValueError):
    """The name has another definition, or contents that would be lost."""

    code = "ALREADY_EXISTS"


class Unimplemented(Error, ValueError):
    """The server does not support what was asked for."""

    code = "UNIMPLEMENTED"


class FailedPrecondition(Error):
    """The table is frozen, the client is closed, or the process was forked."""

    code = "FAILED_PRECONDITION"


class ResourceExhausted(Error):
    """A limit was passed, or a queue, the memory or the disk is full."""

    code = "RESOURCE_EXHAUSTED"


class Aborted(Error):
    """A step lost a rank, or another client restored a snapshot. Nothing was applied."""

    code = "ABORTED"


class Unauthenticated(Error):
    """The token is missing or wrong."""

    code = "UNAUTHENTICATED"


class PermissionDenied(Error):
    """The token's role is too low for the call."""

    code = "PERMISSION_DENIED"


class Unavailable(Error, ConnectionError):
    """The server cannot be reached. A write may have been applied."""

    code = "UNAVAILABLE"


class DeadlineExceeded(Error, TimeoutError):
    """There was no answer in time. A write may have been applied."""

    code = "DEADLINE_EXCEEDED"


_KINDS = {kind.code: kind for kind in Error.__subclasses__()}


def from_status(code: str, message: str) -> Error:
    error = _KINDS.get(code, Error)(message)
    error.code = code
    return error
