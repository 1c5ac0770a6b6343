import ctypes
import itertools
import os
import select
import signal
import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest

import workbench as wb


def case(n):
    return wb.Case("x + 1", {"x": np.zeros(n, np.int64)}, wb.Output.blank("int64", (n,)))


def moody(timeout=20):
    """Counts its calls, and misbehaves according to the length of its input."""
    calls = itertools.count(1)

    def kernel(x):
        print(f"length {x.size}")
        if x.size == 2:
            ctypes.string_at(0)
        if x.size == 3:
            ctypes.PyDLL(None).sleep(600)  # holds the interpreter lock
        if x.size == 4:
            raise ValueError("lengths of 4\nare not supported")
        if x.size == 5:
            os._exit(7)
        if x.size == 6:
            os.kill(os.getppid(), signal.SIGINT)
            time.sleep(600)
        ctypes.CDLL(None).printf(b"from C\n")
        return x + next(calls)

    return wb.backend(kernel, isolate=True, timeout=timeout)


def count(device):
    return device.run(case(1)).case.outputs["y"].array[0]


def test_state_survives_a_refusal_and_each_run_has_its_own_log():
    with moody() as device:
        assert count(device) == 1
        run = device.run(case(4))
        assert (run.status, run.message) == ("refused", "ValueError: lengths of 4 are not supported")
        assert device.run(case(1)).log == "length 1\nfrom C\n"
        assert count(device) == 3


def test_a_segfault_and_an_exit_are_observations():
    with moody() as device:
        run = device.run(case(2))
        assert run.status == "crashed" and "signal 11" in run.message and "in kernel" in run.log
        assert device.run(case(5)).message == "exited with status 7"
        assert count(device) == 1


def test_a_worker_that_died_while_idle_is_not_held_against_the_next_case():
    with wb.backend(lambda x: x + os.getpid(), isolate=True) as device:
        os.kill(first := count(device), signal.SIGKILL)
        os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)
        assert count(device) != first


def test_a_hang_is_an_observation():
    with moody(timeout=1.5) as device:
        run = device.run(case(3))
        assert (run.status, run.log) == ("timed out", "length 3\n")
        assert count(device) == 1


def test_an_interrupt_reaches_the_caller_and_the_backend_goes_on():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with moody() as device:
            with pytest.raises(KeyboardInterrupt):
                device.run(case(6))
            assert count(device) == 1
    finally:
        signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("ending", ["killed", "returns"])
def test_nothing_outlives_a_script_that_has_no_main_guard(tmp_path, ending):
    """The worker and its child hold a FIFO open, so its end means that both have gone."""
    os.mkfifo(fifo := tmp_path / "fifo")
    script = f"""
        import ctypes, os, subprocess, numpy, workbench as wb
        print("started", flush=True)
        def kernel(x):
            held = os.open({str(fifo)!r}, os.O_WRONLY)
            subprocess.Popen(["sleep", "600"], pass_fds=[held])
            os.write(held, b"up")
            if {ending == "killed"}:
                ctypes.PyDLL(None).sleep(600)
            return x
        device = wb.backend(kernel, isolate=True)
        device.run(wb.Case("x", dict(x=numpy.ones(1)), numpy.ones(1)))"""
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    (scratch := tmp_path / "scratch").mkdir()
    reader = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
    environment = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen([sys.executable, tmp_path / "script.py"], stdout=subprocess.PIPE, env=environment) as caller:
        assert select.select([reader], [], [], 60)[0] and os.read(reader, 2) == b"up"
        if ending == "killed":
            caller.kill()
        assert select.select([reader], [], [], 60)[0] and os.read(reader, 1) == b""
        assert caller.stdout.read() == b"started\n"
    os.close(reader)
    assert not list(scratch.iterdir())


def test_a_function_in_a_file_with_its_neighbours(tmp_path):
    (tmp_path / "step.py").write_text("STEP = 41\n")
    (tmp_path / "my kernel.py").write_text("from step import STEP\ndef kernel(x):\n    return x + STEP\n")
    with wb.backend(f"python:{tmp_path / 'my kernel.py'}:kernel") as device:
        assert count(device) == 41
    with pytest.raises(wb.InputError, match="defines no 'other'"):
        wb.backend(f"python:{tmp_path / 'my kernel.py'}:other")


def test_a_worker_that_dies_while_starting_says_so(tmp_path):
    (tmp_path / "kernel.py").write_text("import os\nprint('no driver')\nos._exit(3)\n")
    with pytest.raises(wb.InputError, match="did not start: exited with status 3: no driver"):
        wb.backend(f"python:{tmp_path / 'kernel.py'}:kernel")
