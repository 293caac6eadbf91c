"""A contestant's process, which runs only while it is being asked something."""

import io
import multiprocessing
import os
import signal
import sys
import time
from contextlib import suppress

import numpy as np

from .contest import conditions, make_call
from .limit import OutOfTime, stop_after
from .rivals import with_goal

TURN_SECONDS = 0.025
SPIN_SECONDS = 0.13  # OpenBLAS's idle threads spin for about 0.1 s


def _time(call):
    """Return the median seconds per call of several batches, each long enough for the clock."""
    times, batch, deadline = [], 1, time.perf_counter() + TURN_SECONDS
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(batch):
            call()
        seconds = time.perf_counter() - start
        if seconds < 2e-4:
            batch *= 4
        else:
            times.append(seconds / batch)
    return float(np.median(times))


class _Worker:
    """The requests that a process answers. One library may enter a case under several names."""

    def __init__(self):
        self.case, self.calls = None, {}

    def goal(self, case):
        return with_goal(case)

    def prepare(self, case, name):
        if case != self.case:  # let the last input go before making the next
            self.case, self.calls = case, {}
        self.calls[name] = make_call(case, name)
        return self.calls[name] is not None

    def answer(self, name, limit):
        with conditions(self.case, name), stop_after(limit):
            start = time.perf_counter()
            return self.calls[name](), time.perf_counter() - start

    def time(self, name):
        with conditions(self.case, name):
            return _time(self.calls[name])


def _serve(pipe):
    worker, sys.stdout = _Worker(), io.StringIO()  # pyttb prints as it works
    while (message := pipe.recv()) is not None:
        request, arguments = message
        try:
            pipe.send(getattr(worker, request)(*arguments))
        except (OutOfTime, MemoryError) as error:
            pipe.send(error)
    for child in multiprocessing.active_children():  # the expert's process per core
        child.kill()


class Contestant:
    def __init__(self):
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs,))
        self.process.start()
        theirs.close()  # so that a death there ends the wait here

    def _replace_process(self):
        self.process.kill()
        self.process.join()
        self.__init__()

    def _resume(self):
        if os.name == "posix":
            os.kill(self.process.pid, signal.SIGCONT)

    def _suspend(self):
        """Keep its idle threads, which spin, off the cores during the next contestant's turn."""
        if os.name == "posix":
            os.kill(self.process.pid, signal.SIGSTOP)
        else:
            time.sleep(SPIN_SECONDS)

    def ask(self, request, *arguments, limit=None):
        """Return `_Worker`'s reply, or raise OutOfTime, MemoryError or ChildProcessError."""
        if not self.process.is_alive():
            raise RuntimeError(f"a contestant ended with status {self.process.exitcode}")
        self._resume()
        self.pipe.send((request, arguments))
        if not self.pipe.poll(limit and limit + 1):  # its own alarm cannot interrupt BLAS
            self._replace_process()
            raise OutOfTime(limit)
        try:
            reply = self.pipe.recv()
        except EOFError:  # OpenBLAS can crash on the Gram matrix of a very long mode
            self._replace_process()
            raise ChildProcessError("a contestant crashed") from None
        self._suspend()
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self):
        if self.process.is_alive():
            self._resume()
            with suppress(OSError):  # it may have died since
                self.pipe.send(None)
            self.process.join(2)
            self.process.kill()
