"""A compiled model as data, and the `.nnc` file that holds it.

The file is a fixed header, a JSON description, the object code and the weights. The header has
the magic bytes, the format version, the three lengths and a CRC-32 of everything after it.
"""

from __future__ import annotations

import json
import os
import struct
import zlib
from dataclasses import asdict, dataclass, fields
from typing import Any, BinaryIO

import numpy as np

from nncompiler.errors import Error, located
from nncompiler.files import PathLike, as_path, atomic_write
from nncompiler.ir.types import Array, Quantization
from nncompiler.runtime.abi import aligned_bytes
from nncompiler.runtime.executable import Signature, TensorSpec

FORMAT_VERSION = 1
_MAGIC = b"\x89NNC\r\n\x1a\n"
_HEADER = struct.Struct("<8sIQQQI")


@dataclass(frozen=True)
class StepInfo:
    kind: str
    sources: tuple[str, ...]
    macs: int
    table_offset: int
    failure: str | None
    """What to say if this step fails."""


@dataclass(frozen=True)
class BufferInfo:
    """A part of the arena, and the steps between which it is live."""

    name: str
    offset: int
    size: int
    first_step: int
    last_step: int


@dataclass(frozen=True)
class Artifact:
    signature: Signature
    triple: str
    cpu: str
    features: tuple[str, ...]
    threads: int
    arena_bytes: int
    started_flag: int | None
    """The arena byte that is zero until a stateful model's first call."""
    steps: tuple[StepInfo, ...]
    buffers: tuple[BufferInfo, ...]
    code: bytes
    weights: Array

    def save(self, path: PathLike) -> None:
        facts = {
            f.name: getattr(self, f.name) for f in fields(self) if f.name not in ("code", "weights")
        }
        description = json.dumps(facts, default=_to_json).encode()
        sections = (description, self.code, self.weights.data)
        with atomic_write(path) as file:
            file.write(
                _HEADER.pack(_MAGIC, FORMAT_VERSION, *map(len, sections), _checksum(*sections))
            )
            file.writelines(sections)

    @classmethod
    def load(cls, path: PathLike) -> Artifact:
        path = as_path(path)
        with located(path):
            try:
                with path.open("rb") as file:
                    description, code, weights = _read_sections(file)
            except OSError as error:
                raise Error(f"cannot read: {error.strerror}") from None
        facts = json.loads(description)
        return cls(
            **facts
            | {
                "signature": Signature(
                    *(tuple(map(_spec, facts["signature"][side])) for side in ("inputs", "outputs"))
                ),
                "features": tuple(facts["features"]),
                "steps": tuple(
                    StepInfo(**step | {"sources": tuple(step["sources"])})
                    for step in facts["steps"]
                ),
                "buffers": tuple(BufferInfo(**buffer) for buffer in facts["buffers"]),
                "code": code,
                "weights": weights,
            }
        )


def _to_json(value: Any) -> Any:
    return value.name if isinstance(value, np.dtype) else asdict(value)


def _spec(facts: dict[str, Any]) -> TensorSpec:
    quantization = facts["quantization"]
    if quantization:
        quantization = Quantization(
            tuple(quantization["scales"]), tuple(quantization["zero_points"]), quantization["axis"]
        )
    return TensorSpec(facts["name"], tuple(facts["shape"]), np.dtype(facts["dtype"]), quantization)


def _checksum(*sections: bytes | memoryview) -> int:
    checksum = 0
    for section in sections:
        checksum = zlib.crc32(struct.pack("<Q", len(section)), zlib.crc32(section, checksum))
    return checksum


def _read_sections(file: BinaryIO) -> tuple[bytes, bytes, Array]:
    header = file.read(_HEADER.size)
    if len(header) < _HEADER.size or not header.startswith(_MAGIC):
        raise Error("not a .nnc file; make one with `nnc compile`")
    _, version, *lengths, checksum = _HEADER.unpack(header)
    if version != FORMAT_VERSION:
        raise Error(
            f"has format version {version}, which this nncompiler does not know; upgrade it"
        )
    expected, actual = _HEADER.size + sum(lengths), os.fstat(file.fileno()).st_size
    if expected != actual:
        raise Error(
            f"is damaged: it has {actual} bytes and should have {expected}; compile it again"
        )
    description, code, weights = (
        file.read(lengths[0]),
        file.read(lengths[1]),
        aligned_bytes(lengths[2]),
    )
    file.readinto(weights.data)  # type: ignore[attr-defined]
    if _checksum(description, code, weights.data) != checksum:
        raise Error("is damaged: its checksum is wrong; compile it again")
    return description, code, weights
