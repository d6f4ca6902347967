"""The exceptions. Each one's message names the cause."""

import threading

from . import _exit


class Error(Exception):
    """The base of Selvedge's exceptions. It is raised itself when the system refuses something."""

    member: int | None = None
    """If a collective has failed, the rank of the member that it failed because of."""


class UsageError(Error, ValueError):
    """An argument or a setting cannot be used. Nothing was started."""


class PeerLostError(Error, ConnectionError):
    """The peer died, closed its endpoint, or was silent for too long."""


class UnreachableError(Error, ConnectionError):
    """No connection to the peer could be made."""


class TimedOutError(Error, TimeoutError):
    """The time ran out."""


class CancelledError(Error):
    """This side or another gave the operation up."""


class ClosedError(Error):
    """The endpoint was closed."""


class TruncatedError(Error):
    """A message was longer than its buffer, and is used up."""


class AccessError(Error):
    """The peer has no such region, or the region lacks the range or the right."""


class LimitError(Error):
    """A limit is reached."""


class MismatchError(Error):
    """The members of a group have made different calls."""


class NameTakenError(Error):
    """A live endpoint holds the name or the port."""


class UnansweredError(Error):
    """The server dropped the question without a reply."""


def make(name: str, message: str, member: int | None) -> BaseException:
    """The exception that the extension module raises."""
    ends_with_closing = name in ("ClosedError", "CancelledError")
    if ends_with_closing and _exit.has_begun and threading.current_thread().daemon:
        # The program has not closed anything, so its daemon threads end without a traceback.
        return SystemExit()
    error: Error = globals()[name](message)
    error.member = member
    return error
