"""Stops a piece of work at one of its steps, in the ways that real programs are stopped."""

import errno
import os
import signal
import warnings
from contextlib import ExitStack, contextmanager, suppress
from unittest import mock

CHANGES = ("replace", "rename", "link", "remove", "unlink")


@contextmanager
def _at_step(step, before=lambda: None, after=lambda: None):
    """Call the hooks around one rename, link or removal. Gives the list of those attempted."""
    calls = []

    def watched(change):
        def call(*arguments, **options):
            calls.append(arguments)
            if len(calls) != step + 1:
                return change(*arguments, **options)
            before()
            change(*arguments, **options)
            return after()

        return call

    with ExitStack() as patches:
        for name in CHANGES:
            patches.enter_context(mock.patch.object(os, name, watched(getattr(os, name))))
        yield calls


def in_child(work):
    """The exit status of `work` in a forked process: negative for a signal."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def by_sigkill(work, step):
    """Like the other ways, this returns whether the work got as far as that step."""

    def doomed():
        with _at_step(step, before=die):
            work()

    status = in_child(doomed)
    assert status in (0, -signal.SIGKILL)
    return status != 0


def by_ctrl_c(work, step):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with _at_step(step, after=lambda: signal.raise_signal(signal.SIGINT)):
            work()
    except KeyboardInterrupt:
        return True
    finally:
        signal.signal(signal.SIGINT, handler)
    return False


def by_os_error(work, step):
    def fail():
        raise OSError(errno.EIO, "the disk fails")

    with _at_step(step, before=fail) as calls, suppress(OSError):
        work()
    return len(calls) > step


WAYS = {"SIGKILL": by_sigkill, "Ctrl-C": by_ctrl_c, "OSError": by_os_error}
