"""Threads that end work which nobody may wait for, and complete futures."""

import queue
import threading
from collections.abc import Callable

from ._work import Work

JOIN_SECONDS = 10


class _Thread(threading.Thread):
    def __init__(self, target: Callable[[], None]) -> None:
        super().__init__(target=target, name="selvedge", daemon=True)


class Background:
    """One thread takes collectives, which end in order. A message gets a thread of its own."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[Work | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._in_order: threading.Thread | None = None
        self._apart: list[threading.Thread] = []
        self._is_stopped = False

    def in_order(self, work: Work) -> None:
        if isinstance(threading.current_thread(), _Thread):
            # A future's callback holds the queue up, and may wait for this, as PowerSGD's does.
            return self.apart(work)
        with self._lock:
            if not self._is_stopped:
                if self._in_order is None:
                    self._in_order = _Thread(self._run)
                    self._in_order.start()
                return self._queue.put(work)
        work.fulfil()

    def apart(self, work: Work) -> None:
        thread = _Thread(work.fulfil)
        with self._lock:
            thread.start()
            self._apart = [other for other in self._apart if other.is_alive()] + [thread]

    def _run(self) -> None:
        while (work := self._queue.get()) is not None:
            work.fulfil()
            # Its tensors are not kept while the queue is empty.
            del work

    def stop(self) -> None:
        """Call this once all work has ended. A thread that is inside PyTorch at exit aborts."""
        with self._lock:
            self._is_stopped = True
            self._queue.put(None)
        for thread in [self._in_order, *self._apart]:
            if thread is not None and thread is not threading.current_thread():
                thread.join(JOIN_SECONDS)
