"""Closes what is still open when the interpreter exits, while its buffers are still there."""

import atexit
import weakref
from typing import Protocol


class Closable(Protocol):
    def close(self) -> None: ...


has_begun = False
_open: weakref.WeakValueDictionary[int, Closable] = weakref.WeakValueDictionary()


def close_at_exit(thing: Closable) -> None:
    """Does not keep `thing` alive."""
    _open[id(thing)] = thing


@atexit.register
def _close_all() -> None:
    global has_begun
    has_begun = True
    for reference in _open.valuerefs():
        if (thing := reference()) is not None:
            thing.close()
