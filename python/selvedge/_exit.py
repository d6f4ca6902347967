"""Closes what is still open when the interpreter exits, while its buffers are still there."""

import atexit
import os
import sys
import threading
import weakref
from typing import Protocol


class Closable(Protocol):
    def close(self) -> None: ...


has_begun = False
# The process that has last asked whether it is a child of `multiprocessing`.
_prepared = 0
_open: weakref.WeakValueDictionary[int, Closable] = weakref.WeakValueDictionary()


def close_at_exit(thing: Closable) -> None:
    """Does not keep `thing` alive."""
    global _prepared
    _open[id(thing)] = thing
    if _prepared != os.getpid() and (util := sys.modules.get("multiprocessing.util")):
        _prepared = os.getpid()
        if sys.modules["multiprocessing"].parent_process() is not None:
            util.Finalize(None, _close_in_child, exitpriority=-1)


def _close_in_child() -> None:
    """A forked child of `multiprocessing` skips `atexit`, and may wait for threads after this."""
    ours = (threading.main_thread(), threading.current_thread())
    others = [it for it in threading.enumerate() if not it.daemon and it not in ours]
    if not others:
        return _close_all()

    def later() -> None:
        for thread in others:
            thread.join()
        _close_in_child()

    threading.Thread(target=later, daemon=False).start()


@atexit.register
def _close_all() -> None:
    global has_begun
    has_begun = True
    for reference in _open.valuerefs():
        if (thing := reference()) is not None:
            thing.close()
