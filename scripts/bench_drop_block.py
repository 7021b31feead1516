"""usage: bench_drop_block.py SET BLOCK OUT

Copies the shards in the folder SET to the folder OUT without one block, as a user would with
gguf-py. It lowers block_count and knows no other key. It verifies nothing.
"""

import re
import sys
from pathlib import Path

import gguf


def new_name(name: str, dropped: int) -> str | None:
    found = re.fullmatch(r"blk\.(\d+)\.(.*)", name)
    if not found or int(found[1]) < dropped:
        return name
    return None if int(found[1]) == dropped else f"blk.{int(found[1]) - 1}.{found[2]}"


def main() -> None:
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    paths, dropped = sorted(Path(sys.argv[1]).glob("*.gguf")), int(sys.argv[2])
    readers = [gguf.GGUFReader(path) for path in paths]
    kept = sum(bool(new_name(t.name, dropped)) for reader in readers for t in reader.tensors)
    for path, reader in zip(paths, readers, strict=True):
        writer = gguf.GGUFWriter(Path(sys.argv[3], path.name), "")
        writer.kv_data[0].clear()
        for name, field in reader.fields.items():
            if name.startswith("GGUF."):
                continue
            value = kept if name == "split.tensors.count" else field.contents()
            value = value - 1 if name.endswith(".block_count") else value
            item_type = field.types[-1] if len(field.types) > 1 else None
            writer.add_key_value(name, value, field.types[0], item_type)
        # The data stays in the mapped file until it is written.
        for tensor in reader.tensors:
            if renamed := new_name(tensor.name, dropped):
                writer.add_tensor(renamed, tensor.data, raw_dtype=tensor.tensor_type)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


if __name__ == "__main__":
    main()
