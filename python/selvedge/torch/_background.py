"""Threads that end work which nobody may wait for, and complete futures."""

import queue
import threading
import time
from collections.abc import Callable

from ._work import Work

JOIN_SECONDS = 10
# A callback that has not run for so long may be waiting for a future that is queued behind it.
STUCK_SECONDS = 0.5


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
        self._nested: list[Work] = []
        self._current: Work | None = None
        self._watcher = _Thread(self._watch)
        self._stopped = threading.Event()

    def in_order(self, work: Work) -> None:
        if isinstance(threading.current_thread(), _Thread):
            # A future's callback holds the queue up, and may wait for this, as PowerSGD's does.
            with self._lock:
                self._nested = [it for it in self._nested if not it.has_ended] + [work]
            return self.apart(work)
        with self._lock:
            if not self._stopped.is_set():
                if self._in_order is None:
                    self._in_order = _Thread(self._run)
                    self._in_order.start()
                    self._watcher.start()
                return self._queue.put(work)
        work.fulfil()

    def apart(self, work: Work) -> None:
        thread = _Thread(work.fulfil)
        with self._lock:
            thread.start()
            self._apart = [other for other in self._apart if other.is_alive()] + [thread]

    def _run(self) -> None:
        own = threading.current_thread()
        while self._in_order is own and (work := self._queue.get()) is not None:
            self._current = work
            work.fulfil()
            # Its tensors are not kept while the queue is empty.
            del work
            if self._in_order is own:
                self._current = None

    def _watch(self) -> None:
        """Gives the queue to a new thread if a callback is stuck. Callbacks otherwise keep their
        order, so the collectives that they start are in the same order on every rank."""
        last: object = None
        while not self._stopped.wait(STUCK_SECONDS):
            with self._lock:
                self._nested = [it for it in self._nested if not it.has_ended]
                thread, seen = self._in_order, None
                if thread and thread.ident and thread.is_alive() and self._is_held_up():
                    seen = thread, time.clock_gettime(time.pthread_getcpuclockid(thread.ident))
                    if seen == last:
                        self._apart.append(thread)
                        self._current, self._in_order = None, _Thread(self._run)
                        self._in_order.start()
                last = seen

    def _is_held_up(self) -> bool:
        """Whether work is queued behind a callback that waits for no collective of its own."""
        work = self._current
        return (
            work is not None
            and work.has_ended
            and not self._queue.empty()
            and not self._stopped.is_set()
            and not self._nested
        )

    def stop(self) -> None:
        """Call this once all work has ended. A thread that is inside PyTorch at exit aborts."""
        with self._lock:
            self._stopped.set()
            self._queue.put(None)
        for thread in [self._in_order, self._watcher, *self._apart]:
            if thread and thread.is_alive() and thread is not threading.current_thread():
                thread.join(JOIN_SECONDS)
