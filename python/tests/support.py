"""Child processes with time limits."""

import contextlib
import faulthandler
import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import time
import traceback
from pathlib import Path

LIMIT = 120
ROOT = Path(__file__).parents[2]


class Child:
    """Runs `function(pipe, *arguments)` in another process, until the `with` block ends."""

    def __init__(self, function, *arguments, method="fork"):
        processes = multiprocessing.get_context(method)
        self.pipe, theirs = processes.Pipe()
        self.process = processes.Process(target=_run, args=(function, theirs, *arguments))
        self.process.start()
        theirs.close()

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.kill()

    def hear(self):
        """The next thing that it sends, or at last what it returns."""
        return hear(self.pipe)

    def signal(self, number):
        assert self.process.is_alive()
        os.kill(self.process.pid, number)

    def stop(self):
        self.signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)

    def kill(self):
        self.process.kill()
        self.process.join(LIMIT)


class Failed(Exception):
    pass


def hear(pipe):
    assert pipe.poll(LIMIT), "the other process is silent"
    news = pipe.recv()
    if isinstance(news, Failed):
        raise news
    return news


def _run(function, pipe, *arguments):
    faulthandler.dump_traceback_later(LIMIT - 5, exit=True, file=sys.__stderr__)
    try:
        pipe.send(function(pipe, *arguments))
    except BaseException:
        traceback.print_exc()
        pipe.send(Failed(traceback.format_exc()))


@contextlib.contextmanager
def children(count, function, *arguments):
    """Runs `function(pipe, rank, *arguments)` for each rank."""
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Child(function, rank, *arguments)) for rank in range(count)]


def run(*command, **options):
    """What a program that succeeds prints. At the limit, a launcher may stop its own children."""
    command = ["timeout", "--foreground", "--kill-after=10", str(LIMIT), *map(str, command)]
    ended = subprocess.run(command, capture_output=True, text=True, **options)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended


def script(text, *arguments):
    return run(sys.executable, "-c", textwrap.dedent(text), *arguments)


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.005)
