"""A backend in a process of its own, so that a crash or a hang is an observation and the caller survives."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from workbench.backends.base import Backend, Run, Switches
from workbench.backends.memory import as_run
from workbench.case import Case
from workbench.errors import InputError
from workbench.messages import tr

TIMEOUT = 60.0
START_TIMEOUT = 180.0  # importing a framework and opening a device can take far longer than any kernel
MAX_LOG_BYTES = 1 << 20

# Leads the worker's process group, and ends it once the caller has gone, however that happened. It is a process
# rather than a thread of the worker because a hung kernel may hold the interpreter lock.
_GUARD = "import os, shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], True); os.killpg(0, 9)"
_SERVE = f"import sys; sys.path[:] = sys.argv[2:]; from {__package__}.serve import serve; serve(int(sys.argv[1]))"


class Lost(Exception):
    """The worker ended without answering."""

    def __init__(self, message: str, timed_out: bool) -> None:
        super().__init__(message)
        self.timed_out = timed_out


def ending(code: int) -> str:
    """How a process ended, from its return code."""
    if code < 0:
        return tr("ended by signal {number} ({meaning})", number=-code, meaning=signal.strsignal(-code))
    return tr("exited with status {code}", code=code)


def with_last_line(message: str, log: str) -> str:
    lines = log.strip().splitlines()
    return f"{message}: {lines[-1].strip()[:300]}" if lines else message


class _Process:
    """A fresh interpreter: a fork would inherit device state, and `multiprocessing` would rerun the user's script."""

    def __init__(self) -> None:
        scratch = tempfile.mkdtemp(prefix="workbench-")
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        quiet: Any = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        guard = subprocess.Popen(
            [sys.executable, "-ISc", _GUARD, scratch], stdin=subprocess.PIPE, process_group=0, **quiet
        )
        ours, theirs = socket.socketpair()
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-uc", _SERVE, str(theirs.fileno()), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                process_group=guard.pid,
                env=os.environ | {"TMPDIR": scratch},
            )
        ours.setblocking(True)
        self._pipe = Connection(ours.detach())
        self._group = guard.pid
        self.stop = weakref.finalize(self, _stop, os.getpid(), guard, self._child, scratch)
        weakref.finalize(self, self._log.close)

    def alive(self) -> bool:
        """A worker that died while idle is replaced, rather than counted against the next case."""
        if self._child.poll() is not None:
            self.stop()
        return self.stop.alive

    def ask(self, request: Any, seconds: float) -> Any:
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            _kill(self._group)

        timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), expire)
        try:
            timer.start()
            self._pipe.send(request)
            while not self._pipe.poll(0.2):
                if self._child.poll() is not None:  # a child of the worker may be holding the pipe open
                    raise EOFError
            return self._pipe.recv()
        except (EOFError, OSError):
            code = self._child.wait()
            self.stop()
            cause = tr("no answer within {seconds:g} s", seconds=seconds) if expired.is_set() else ending(code)
            raise Lost(cause, expired.is_set()) from None
        except BaseException:  # after Ctrl-C the late answer must not be taken for the next run's
            self.stop()
            raise
        finally:
            timer.cancel()
            if expired.is_set():
                self.stop()

    def log(self) -> str:
        """What the worker has printed since the last call; only the end, if that is very long."""
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - MAX_LOG_BYTES, 0))
        text = self._log.read(MAX_LOG_BYTES).decode(errors="replace")
        self._log.truncate(self._log.seek(0))
        return text


def _kill(group: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):  # it has gone already
        os.killpg(group, signal.SIGKILL)


def _stop(owner: int, guard: subprocess.Popen, child: subprocess.Popen, scratch: str) -> None:
    if os.getpid() == owner:  # a fork of the caller inherits this finaliser, but not the worker
        _kill(guard.pid)
        child.kill()
        child.wait()
        guard.communicate()
        shutil.rmtree(scratch, ignore_errors=True)


class Worker(Backend):
    """Runs the backend that `build()` makes. Its state lasts from call to call, until a crash or a hang."""

    def __init__(self, build: Callable[[], Backend], *, timeout: float = TIMEOUT) -> None:
        import cloudpickle  # sends functions that were defined in a notebook

        if not timeout > 0:
            raise InputError(tr("timeout={timeout!r}: give the time limit in seconds, above 0", timeout=timeout))
        try:
            self._build = cloudpickle.dumps(build)
        except Exception as error:
            message = tr(
                "the kernel cannot be sent to a worker ({error}); name it as python:FILE:NAME", error=str(error)
            )
            raise InputError(message) from error
        self.timeout = timeout
        self._lock = threading.Lock()
        self._process: _Process | None = None
        self._started()

    def _started(self) -> _Process:
        if self._process is None or not self._process.alive():
            process = _Process()
            try:
                answer = process.ask(self._build, max(self.timeout, START_TIMEOUT))
            except Lost as lost:
                cause = with_last_line(str(lost), process.log())
                raise InputError(tr("the backend did not start: {cause}", cause=cause)) from None
            if isinstance(answer, InputError):
                process.stop()
                raise answer
            self.name, self.emulated, self.keeps_layout, self.switches = answer
            self._process = process
        return self._process

    def run(self, case: Case, **switches: Any) -> Run:
        self.settings(switches)
        with self._lock:
            try:
                process = self._started()
            except InputError as error:  # it started before, so the last crash has left the device unusable
                return Run("crashed", case, str(error))
            try:
                run, storages, provenance = process.ask(("run", _bare(case), switches), self.timeout)
            except Lost as lost:
                return Run("timed out" if lost.timed_out else "crashed", case, str(lost), log=process.log())
            if run.status in ("crashed", "timed out"):  # after a device fault, every later call in that process fails
                process.stop()
            result = as_run(case, storages, self, **provenance) if run.status == "ok" else case
            return dataclasses.replace(run, case=result, log=process.log() + run.log)

    def switches_for(self, case: Case) -> Switches:
        with self._lock:
            try:
                return self._started().ask(("switches_for", _bare(case), {}), self.timeout) if self.switches else {}
            except (Lost, InputError):
                return self.switches

    def close(self) -> None:
        """Stop the worker. A later run starts a new one, with no memory of earlier calls."""
        with self._lock:
            process = self._process
            self._process = None
            if process is not None and process.alive():
                try:
                    process.ask(("close", None, {}), min(self.timeout, 10))
                except Lost:
                    return
                process.stop()


def _bare(case: Case) -> Case:
    """Only what a kernel needs, which also leaves behind what might not pickle."""
    outputs = {
        name: dataclasses.replace(out, golden=None, storage=out.storage if out.before is None else None)
        for name, out in case.outputs.items()
    }
    return case.replace(outputs=outputs, reference=None)
