"""Members of the zip archives that .npz and .pt files are."""

from __future__ import annotations

import zipfile
from pathlib import Path

import numpy as np

from workbench.errors import InputError
from workbench.messages import tr
from workbench.readers.files.elements import file_bytes
from workbench.readers.guard import MAX_INFLATED_BYTES

_LOCAL_HEADER = 30  # bytes; it ends with the lengths of the name and of the extra field that follow it
_WORTH_MAPPING = 1 << 20


def member_bytes(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """One member. A large uncompressed one is mapped rather than read."""
    member = archive.getinfo(name)
    if member.compress_type == zipfile.ZIP_STORED and member.file_size >= _WORTH_MAPPING and archive.filename:
        raw = file_bytes(Path(archive.filename))[member.header_offset :]
        start = _LOCAL_HEADER + int(raw[_LOCAL_HEADER - 4 : _LOCAL_HEADER].view("<u2").sum())
        return raw[start : start + member.file_size]
    if member.file_size > MAX_INFLATED_BYTES or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        message = tr(
            "{name} is compressed unusually or past {limit} GiB; save it uncompressed",
            name=name,
            limit=MAX_INFLATED_BYTES >> 30,
        )
        raise InputError(message)
    data = bytearray()
    with archive.open(member) as stream:
        while block := stream.read(1 << 24):  # in steps, because the stated size may be false
            data += block
    return np.frombuffer(memoryview(data).toreadonly(), np.uint8)
