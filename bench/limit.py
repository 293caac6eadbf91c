"""Gives up on a library that takes too long."""

import signal
from contextlib import contextmanager


class OutOfTime(Exception):
    """A library needs more than `args[0]` seconds."""


@contextmanager
def stop_after(seconds):
    """Raise OutOfTime in the block after this long. None, and Windows, set no limit."""
    if seconds is None or not hasattr(signal, "setitimer"):
        yield
        return

    def ring(*_):
        raise OutOfTime(seconds)

    before = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
