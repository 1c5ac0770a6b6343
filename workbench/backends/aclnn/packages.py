"""The installed CANN: its runtime, its built-in operators, and the vendor packages that replace them."""

from __future__ import annotations

import ctypes
import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.backends.aclnn.header import Signature, plain, signatures
from workbench.backends.base import Refusal
from workbench.errors import InputError
from workbench.messages import listed, tr

BUILT_IN = "built-in"
_VENDOR_LIBRARY = "op_api/lib/libcust_opapi.so"
_VENDOR_PATH = "ASCEND_CUSTOM_OPP_PATH"
_SETUP = "`source /usr/local/Ascend/cann/set_env.sh`"


def find_home() -> Path:
    home = os.environ.get("ASCEND_HOME_PATH")
    if not home:
        message = tr(
            "CANN was not found: install its toolkit and operator packages, then {command} before starting "
            "Python or Jupyter",
            command=_SETUP,
        )
        raise InputError(message)
    if not (Path(home) / "lib64").is_dir():
        message = tr(
            "ASCEND_HOME_PATH={home} has no lib64, so it is not CANN; {command} before starting Python or Jupyter",
            home=home,
            command=_SETUP,
        )
        raise InputError(message)
    return Path(home)


def cann_version(home: Path) -> dict[str, str]:
    """For a run's provenance. Empty if the installation does not state it."""
    files = (home / "share/info/runtime/version.info", home / "compiler/version.info")
    text = "\n".join(file.read_text(errors="replace") for file in files if file.is_file())
    return {"CANN": found[1]} if (found := re.search(r"^Version=(\S+)", text, re.MULTILINE)) else {}


@functools.cache
def load(path: Path, *, shared: bool = False) -> ctypes.CDLL:
    """Opened lazily, since a vendor library may leave symbols unresolved, which ctypes' own mode refuses."""
    system = ctypes.CDLL(None)
    system.dlopen.argtypes, system.dlopen.restype = (ctypes.c_char_p, ctypes.c_int), ctypes.c_void_p
    system.dlerror.restype = ctypes.c_char_p
    handle = system.dlopen(os.fsencode(path), os.RTLD_LAZY | (os.RTLD_GLOBAL if shared else os.RTLD_LOCAL))
    if not handle:
        message = tr(
            "{path}: cannot be loaded ({cause}); {command} before starting Python or Jupyter",
            path=path,
            cause=os.fsdecode(system.dlerror()),
            command=_SETUP,
        )
        raise InputError(message)
    return ctypes.CDLL(str(path), handle=handle)


def _defining_file(function: Any) -> Path:
    info = (ctypes.c_void_p * 4)()  # Dl_info, which starts with the file's name
    ctypes.CDLL(None).dladdr(ctypes.cast(function, ctypes.c_void_p), info)
    return Path(os.fsdecode(ctypes.string_at(info[0] or 0))).resolve()


@dataclass(frozen=True)
class AclnnOperator:
    signature: Signature
    plan: Any  # phase one
    launch: Any  # phase two
    library: Path  # the file that really holds them
    package: str


@dataclass
class Package:
    name: str
    libraries: list[Path]
    headers: list[Path]

    @functools.cached_property
    def declared(self) -> dict[str, Signature]:
        files = [file for folder in self.headers for file in sorted(folder.rglob("*.h"), reverse=True)]
        texts = (file.read_text("utf-8-sig", errors="replace") for file in files)
        return {plain(found.name): found for text in texts for found in signatures(text)}

    def operator(self, signature: Signature) -> AclnnOperator | None:
        for path in self.libraries:
            plan, launch = (getattr(load(path), signature.name + phase, None) for phase in ("GetWorkspaceSize", ""))
            # A look-up also searches the library's dependencies, so a vendor's handle can give the built-in operator.
            if plan is not None and launch is not None:
                file = _defining_file(plan)
                if file == _defining_file(launch) and (self.name == BUILT_IN or file.is_relative_to(self._root)):
                    return AclnnOperator(signature, plan, launch, file, self.name)
        return None

    @property
    def _root(self) -> Path:
        return self.libraries[0].resolve().parent


def _vendor(folder: Path) -> Package:
    return Package(folder.name, [folder / _VENDOR_LIBRARY], [folder / "op_api/include"])


def _vendor_folders(home: Path) -> list[Path]:
    folders = [Path(entry) for entry in os.environ.get(_VENDOR_PATH, "").split(":") if entry]
    vendors = Path(os.environ.get("ASCEND_OPP_PATH") or home / "opp") / "vendors"
    if (vendors / "config.ini").is_file():
        line = re.search(r"^\s*load_priority\s*=(.*)", (vendors / "config.ini").read_text("utf-8-sig"), re.MULTILINE)
        if line:
            folders += [vendors / name.strip() for name in line[1].split(",")]
    return [folder for folder in folders if (folder / _VENDOR_LIBRARY).is_file()]


class Packages:
    """Finds operators in the order in which torch_npu does, or in the one package that was asked for."""

    def __init__(self, home: Path, only: str | Path | None) -> None:
        patterns = ("libopapi_*.so", "libopapi.so", "libaclnn_*.so")
        libraries = [path for pattern in patterns for path in sorted((home / "lib64").glob(pattern))]
        self.built_in = Package(BUILT_IN, libraries, [home / "include/aclnnop"])
        # CANN reads the variable too, to find a package's tiling code and kernel binaries.
        if only is None:
            self.searched = [*map(_vendor, _vendor_folders(home)), self.built_in]
        elif only == BUILT_IN:
            os.environ.pop(_VENDOR_PATH, None)
            self.searched = [self.built_in]
        else:
            installed = (folder for folder in _vendor_folders(home) if folder.name == only)
            folder = next(installed, Path(only).expanduser()).resolve()
            if not (folder / _VENDOR_LIBRARY).is_file():
                message = tr(
                    "{only}: has no {vendor_library}; name a vendor package's folder, or {built_in}",
                    only=only,
                    vendor_library=_VENDOR_LIBRARY,
                    built_in=BUILT_IN,
                )
                raise InputError(message)
            os.environ[_VENDOR_PATH] = str(folder)
            self.searched = [_vendor(folder)]

    def find(self, name: str) -> AclnnOperator:
        for package in self.searched:
            signature = package.declared.get(plain(name)) or self.built_in.declared.get(plain(name))
            if signature is not None and (operator := package.operator(signature)) is not None:
                return operator
        where = listed(package.name for package in self.searched)
        message = tr(
            "no package has both a header and a library for {name} (searched: {where})", name=name, where=where
        )
        raise Refusal(message)
