"""Selvedge: tagged messages, remote memory access, calls and collectives, without copies.

Start with `Endpoint`, or with `Server` and `Client`. Every call that can wait has a twin that ends
in `_async`, which starts the work and returns an `Operation` to wait for or to await.
`import selvedge.torch` adds a backend to `torch.distributed`.
"""

from ._endpoint import Endpoint, Route
from ._errors import (
    AccessError,
    CancelledError,
    ClosedError,
    Error,
    LimitError,
    MismatchError,
    NameTakenError,
    PeerLostError,
    TimedOutError,
    TruncatedError,
    UnansweredError,
    UnreachableError,
    UsageError,
)
from ._group import Group
from ._native import VERSION, Memory, Message, Operation, Peer, Question, Region
from ._service import Client, Server

__version__ = VERSION

__all__ = [
    "AccessError",
    "CancelledError",
    "Client",
    "ClosedError",
    "Endpoint",
    "Error",
    "Group",
    "LimitError",
    "Memory",
    "Message",
    "MismatchError",
    "NameTakenError",
    "Operation",
    "Peer",
    "PeerLostError",
    "Question",
    "Region",
    "Route",
    "Server",
    "TimedOutError",
    "TruncatedError",
    "UnansweredError",
    "UnreachableError",
    "UsageError",
]
