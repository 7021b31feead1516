"""Check the output of `gguf inspect --json --full`, on stdin, against gguf-py's own reading."""

import json
import sys
from typing import Any

import gguf
import numpy as np


def type_name(kind: gguf.GGUFValueType) -> str:
    """UINT32 is our u32, and so on."""
    return kind.name.replace("UINT", "u").replace("INT", "i").replace("FLOAT", "f").lower()


def check(what: str, ours: object, theirs: object) -> None:
    if ours != theirs:
        sys.exit(f"{what}: gguf says {str(ours)[:300]}, gguf-py {str(theirs)[:300]}")


def main() -> None:
    report: dict[str, Any] = json.load(sys.stdin)
    readers = {file["path"]: gguf.GGUFReader(file["path"]) for file in report["files"]}
    first = next(iter(readers.values()))
    fields = [field for field in first.fields.values() if not field.name.startswith("GGUF.")]
    check("keys", list(report["metadata"]), [field.name for field in fields])
    for field in fields:
        entry = report["metadata"][field.name]
        types = [entry[key] for key in ("type", "item_type") if key in entry]
        check(f"type of {field.name}", types, [type_name(kind) for kind in field.types])
        value = np.float32(entry["value"]).tolist() if "f32" in types else entry["value"]
        check(f"value of {field.name}", value, field.contents())

    theirs = [
        (t.name, t.tensor_type.name, t.shape.tolist(), t.n_bytes, path, t.data_offset)
        for path, reader in readers.items()
        for t in reader.tensors
    ]
    check("tensor count", len(report["tensors"]), len(theirs))
    for entry, tensor in zip(report["tensors"], theirs, strict=True):
        columns = ("name", "type", "shape", "bytes", "file", "offset")
        check(tensor[0], tuple(entry[column] for column in columns), tensor)
    print(f"{len(fields)} keys and {len(theirs)} tensors agree")


if __name__ == "__main__":
    main()
