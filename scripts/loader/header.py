"""Reads and writes GGUF headers. gguf-py is too slow for a hundred thousand of them."""

import functools
import math
import struct
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

# The position of a type in this list is its id.
TYPES = "u8 i8 u16 i16 u32 i32 f32 bool string array u64 i64 f64".split()
STRUCT_CODES = dict(zip(TYPES, "BbHhIif?--Qqd", strict=True))
ALIGNMENT = 32
# By type id: F32, F16, I32, I64 and BF16. The models that these scripts use are not quantized.
BYTES_PER_ELEMENT = {0: 4, 1: 2, 26: 4, 27: 8, 30: 2}


class Value(NamedTuple):
    """The value of a key. If `content` is a tuple, the value is an array of `type`."""

    type: str
    content: Any

    @property
    def is_array(self) -> bool:
        return isinstance(self.content, tuple)


class Tensor(NamedTuple):
    dims: tuple[int, ...]
    type: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.dims) * BYTES_PER_ELEMENT[self.type]


Keys = dict[str, Value]
Tensors = dict[str, Tensor]


def read(path: Path) -> tuple[Keys, Tensors]:
    with path.open("rb") as file:
        _, _, tensor_count, key_count = struct.unpack("<4sIQQ", file.read(24))
        keys: Keys = {}
        for _ in range(key_count):
            name, kind = read_one(file, "string"), TYPES[read_one(file, "u32")]
            if kind == "array":
                kind, length = TYPES[read_one(file, "u32")], read_one(file, "u64")
                keys[name] = Value(kind, tuple(read_one(file, kind) for _ in range(length)))
            else:
                keys[name] = Value(kind, read_one(file, kind))
        tensors: Tensors = {}
        for _ in range(tensor_count):
            name = read_one(file, "string")
            dims = tuple(read_one(file, "u64") for _ in range(read_one(file, "u32")))
            tensors[name] = Tensor(dims, read_one(file, "u32"))
            read_one(file, "u64")
    return keys, tensors


def read_one(file: BinaryIO, kind: str) -> Any:  # noqa: ANN401
    if kind == "string":
        return file.read(read_one(file, "u64")).decode(errors="surrogateescape")
    layout = "<" + STRUCT_CODES[kind]
    return struct.unpack(layout, file.read(struct.calcsize(layout)))[0]


def write(path: Path, keys: Keys, tensors: Tensors) -> None:
    """Writes a whole file, in which the tensor data is a hole."""
    parts = [struct.pack("<4sIQQ", b"GGUF", 3, len(tensors), len(keys))]
    parts += [encode_key(name, value) for name, value in keys.items()]
    offset = 0
    for name, tensor in tensors.items():
        layout = f"<I{len(tensor.dims)}QIQ"
        entry = struct.pack(layout, len(tensor.dims), *tensor.dims, tensor.type, offset)
        parts += [encode("string", (name,)), entry]
        offset += padded(tensor.size)
    header = b"".join(parts)
    with path.open("wb") as file:
        file.write(header)
        file.truncate(padded(len(header)) + offset)


@functools.lru_cache(maxsize=10_000)
def encode_key(name: str, value: Value) -> bytes:
    if value.is_array:
        start = struct.pack(
            "<IIQ", TYPES.index("array"), TYPES.index(value.type), len(value.content)
        )
        return encode("string", (name,)) + start + encode(value.type, value.content)
    start = struct.pack("<I", TYPES.index(value.type))
    return encode("string", (name,)) + start + encode(value.type, (value.content,))


def encode(kind: str, items: tuple[Any, ...]) -> bytes:
    if kind == "string":
        texts = [item.encode(errors="surrogateescape") for item in items]
        return b"".join(struct.pack("<Q", len(text)) + text for text in texts)
    return struct.pack(f"<{len(items)}{STRUCT_CODES[kind]}", *items)


def padded(length: int) -> int:
    return length + -length % ALIGNMENT
