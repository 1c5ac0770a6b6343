"""Compiles the C fixture into the layout of a CANN install, with a vendor package beside it."""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

SOURCES = Path(__file__).parent / "backends" / "cann"


@functools.cache
def _compiled():
    folder = tempfile.TemporaryDirectory()
    home, vendor = Path(folder.name) / "cann", Path(folder.name) / "fixed"
    libraries = home / "lib64"
    shutil.copytree(SOURCES / "include", home / "include")
    libraries.mkdir()
    (vendor / "op_api/lib").mkdir(parents=True)
    # The vendor library depends on a built-in one, as real ones do, so a look-up in it also finds built-in operators.
    depends = [f"-L{libraries}", f"-Wl,-rpath,{libraries},--no-as-needed,-Bsymbolic", "-lopapi_math", "-DFIXED"]
    for source, target, flags in [
        ("runtime.c", libraries / "libacl_rt.so", []),
        ("objects.c", libraries / "libnnopbase.so", []),
        ("math.c", libraries / "libopapi_math.so", []),
        ("foreach.c", libraries / "libopapi_nn.so", []),
        ("foreach.c", vendor / "op_api/lib/libcust_opapi.so", depends),
    ]:
        options = ["-shared", "-fPIC", "-Wall", "-Werror", "-ffp-contract=off", f"-I{SOURCES / 'include'}"]
        subprocess.run(["cc", *options, SOURCES / source, "-o", target, *flags, "-lm"], check=True)
    return folder, home, vendor


class Cann:
    """Points the environment at the fixture."""

    def __init__(self, monkeypatch, scratch):
        if shutil.which("cc") is None:
            pytest.skip("the aclnn fixture needs a C compiler")
        _, self.home, self.vendor = _compiled()
        self.ledger = scratch / "ledger.txt"
        monkeypatch.setenv("ASCEND_HOME_PATH", str(self.home))
        monkeypatch.setenv("FIXTURE_LEDGER", str(self.ledger))
        monkeypatch.delenv("ASCEND_CUSTOM_OPP_PATH", raising=False)
        monkeypatch.delenv("ASCEND_OPP_PATH", raising=False)

    def assert_clean(self, processes=1):
        """Each process handed out handles, finalised the runtime, leaked none and broke no rule."""
        lines = self.ledger.read_text().splitlines()
        assert [line.partition(":")[0] for line in lines] == ["handles"] * processes, lines
        assert all(int(line.partition(":")[2]) > 1 for line in lines)
