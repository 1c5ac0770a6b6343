"""CANN's runtime and argument objects, through ctypes."""

from __future__ import annotations

import ctypes
from contextlib import ExitStack
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from workbench.backends.aclnn.codes import INITIALISED_TWICE, MEANINGS
from workbench.backends.aclnn.packages import load
from workbench.backends.base import Refusal
from workbench.backends.memory import GUARD_BYTES, Guarded
from workbench.errors import InputError
from workbench.messages import tr

_TO_DEVICE, _TO_HOST = 1, 2

_P = c_void_p
_CALLS: dict[str, tuple] = {
    "aclInit": (_P,),
    "aclFinalize": (),
    "aclrtSetDevice": (c_int,),
    "aclrtResetDevice": (c_int,),
    "aclrtCreateStream": (_P,),
    "aclrtDestroyStream": (_P,),
    "aclrtSynchronizeStream": (_P,),
    "aclrtMalloc": (_P, c_size_t, c_int),
    "aclrtFree": (_P,),
    "aclrtMemcpy": (_P, c_size_t, _P, c_size_t, c_int),
    "aclrtCreateEvent": (_P,),
    "aclrtRecordEvent": (_P, _P),
    "aclrtEventElapsedTime": (_P, _P, _P),
    "aclrtDestroyEvent": (_P,),
}
_OBJECTS: dict[str, tuple] = {
    "Tensor": (_P, c_uint64, c_int, _P, c_int64, c_int, _P, c_uint64, _P),
    "Scalar": (_P, c_int),
    **dict.fromkeys(("IntArray", "FloatArray", "BoolArray", "TensorList", "ScalarList"), (_P, c_uint64)),
}


class AclError(Refusal):
    def __init__(self, call: str, code: int, detail: str) -> None:
        meaning = tr(MEANINGS[code]) if code in MEANINGS else tr("see CANN's list of error codes")
        message = tr("{call} returned {code} ({meaning})", call=call, code=code, meaning=meaning)
        super().__init__(f"{message}: {detail}" if detail else message)
        self.code = code


class Runtime:
    """One device and one stream."""

    def __init__(self, home: Path, device: int) -> None:
        folder = home / "lib64"
        runtime = folder / "libacl_rt.so"
        self._acl = load(runtime if runtime.exists() else folder / "libascendcl.so", shared=True)
        self._objects = load(folder / "libnnopbase.so", shared=True)
        if (folder / "libops_base.so").exists():  # vendor libraries use it without linking it
            load(folder / "libops_base.so", shared=True)
        self._open = ExitStack()
        code = _bound(self._acl, "aclInit", _CALLS["aclInit"])(None)
        try:
            self.check("aclInit", 0 if code == INITIALISED_TWICE else code)
            self.call("aclrtSetDevice", device)
            if code != INITIALISED_TWICE:  # otherwise somebody else, such as torch_npu, owns the runtime
                self._open.callback(self.release, "aclFinalize")
                self._open.callback(self.release, "aclrtResetDevice", device)
            self.stream = self.acquire(self._open, "aclrtCreateStream", "aclrtDestroyStream")
        except AclError as error:
            message = tr(
                "Ascend device {device}: {error}; check the driver with `npu-smi info`", device=device, error=str(error)
            )
            raise InputError(message) from error
        self.chip = self._text("aclrtGetSocName")

    def close(self) -> None:
        self._open.close()

    def _text(self, name: str) -> str:
        text = _bound(self._acl, name, (), c_char_p)() if hasattr(self._acl, name) else None
        return (text or b"").decode(errors="replace").strip()

    def check(self, name: str, code: int) -> None:
        if code:
            raise AclError(name, code, self._text("aclGetRecentErrMsg"))

    def call(self, name: str, *arguments: Any) -> None:
        self.check(name, _bound(self._acl, name, _CALLS[name])(*arguments))

    def release(self, name: str, *arguments: Any) -> None:
        """A call whose failure is ignored: after a device fault it would only hide that fault."""
        _bound(self._acl, name, _CALLS[name])(*arguments)

    def acquire(self, owner: ExitStack, create: str, destroy: str, *arguments: Any) -> c_void_p:
        handle = c_void_p()
        self.call(create, byref(handle), *arguments)
        owner.callback(self.release, destroy, handle)
        return handle

    def create(self, owner: ExitStack, kind: str, *arguments: Any) -> int:
        """An argument object, which lives as long as `owner`."""
        handle: int = _bound(self._objects, f"aclCreate{kind}", _OBJECTS[kind], c_void_p)(*arguments)
        if not handle:
            raise Refusal(tr("aclCreate{kind} gave NULL: {cause}", kind=kind, cause=self._text("aclGetRecentErrMsg")))
        owner.callback(_bound(self._objects, f"aclDestroy{kind}", (c_void_p,)), handle)
        return handle


def _bound(library: ctypes.CDLL, name: str, parameters: tuple, result: Any = c_int) -> Any:
    function = getattr(library, name)
    function.argtypes, function.restype = parameters, result
    return function


class Buffer:
    """A storage on the device, with its guard bands: the allocator's own padding hides small overruns."""

    def __init__(self, runtime: Runtime, owner: ExitStack, block: Guarded) -> None:
        self.runtime = runtime
        self.size = block.storage.size
        self._image = block.image
        self._start = runtime.acquire(owner, "aclrtMalloc", "aclrtFree", block.image.size, 0)
        self._copy(self._start, block.image.ctypes.data, _TO_DEVICE)
        self.address = (self._start.value or 0) + GUARD_BYTES

    def read_back(self) -> None:
        self._copy(self._image.ctypes.data, self._start, _TO_HOST)

    def _copy(self, target: Any, source: Any, direction: int) -> None:
        self.runtime.call("aclrtMemcpy", target, self._image.size, source, self._image.size, direction)
