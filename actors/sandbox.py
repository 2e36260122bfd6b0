"""A child process for decoding: a file that crashes or hangs it harms only itself."""

import os
import pickle
import signal
import subprocess
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from nullsift.actors.outcomes import OUT_OF_MEMORY, TIMED_OUT, CutShortError
from nullsift.detectors.errors import NullsiftError, UnreadableError

Result = TypeVar("Result")
BEGINNING = b"."


class Sandbox:
    def __init__(self, time_limit_seconds: int) -> None:
        self.time_limit_seconds = time_limit_seconds
        self._start()

    def run(self, work: Callable[[], Result]) -> Result:
        """Call `work` in the child. It must be picklable, and must not raise."""
        try:
            return self._attempt(work)
        except CutShortError:
            raise
        except (UnreadableError, NullsiftError):
            return self._attempt(work)  # One death may be the machine's fault, not the file's.

    def _attempt(self, work: Callable[[], Result]) -> Result:
        if self.child.poll() is not None:
            self._start()
        assert self.child.stdin
        assert self.child.stdout
        began = False
        try:
            pickle.dump((work, self.time_limit_seconds), self.child.stdin)
            self.child.stdin.flush()
            began = bool(self.child.stdout.read(len(BEGINNING)))
            result: Result = pickle.load(self.child.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise self._cause_of_death(began) from None
        return result

    def _start(self) -> None:
        # Not multiprocessing: its children would run the caller's script again.
        self.child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
        )
        weakref.finalize(self, _stop, self.child)

    def _cause_of_death(self, began: bool) -> Exception:
        status = self.child.wait()
        if not began:
            return NullsiftError(f"the decoding process can't start (exit status {status})")
        if status == -signal.SIGALRM:
            return CutShortError(f"{TIMED_OUT}: decoding took over {self.time_limit_seconds} s")
        if status == -signal.SIGKILL:
            return CutShortError(f"{OUT_OF_MEMORY}: the system ended the decoder")
        return UnreadableError(f"the decoder crashed: exit status {status}")


def _stop(child: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), child:
        child.kill()


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A codec that prints must not corrupt the replies.
    while True:  # Until the parent is gone, and reading fails.
        work, seconds = pickle.load(sys.stdin.buffer)
        os.write(replies.fileno(), BEGINNING)
        signal.alarm(seconds)  # Its default action ends the process, even inside C code.
        result = work()
        signal.alarm(0)
        pickle.dump(result, replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
