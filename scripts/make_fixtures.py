"""Write everything in fixtures/ again, byte for byte.

    python scripts/make_fixtures.py fixtures

Needs gguf-py, and llama-gguf-split on the PATH.
"""

import hashlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

WIDTH, VOCABULARY, BLOCKS = 32, 40, 2


def tensors() -> Iterator[tuple[str, Type, tuple[int, ...]]]:
    """Yield name, type and shape, the row length last."""
    yield "token_embd.weight", Type.Q8_0, (VOCABULARY, WIDTH)
    for block in range(BLOCKS):
        yield f"blk.{block}.attn_norm.weight", Type.F32, (WIDTH,)
        for name in ("q", "k", "v", "output"):
            yield f"blk.{block}.attn_{name}.weight", Type.Q8_0, (WIDTH, WIDTH)
        yield f"blk.{block}.ffn_norm.weight", Type.F32, (WIDTH,)
        yield f"blk.{block}.ffn_gate.weight", Type.Q4_0, (2 * WIDTH, WIDTH)
        yield f"blk.{block}.ffn_up.weight", Type.Q4_0, (2 * WIDTH, WIDTH)
        yield f"blk.{block}.ffn_down.weight", Type.F16, (WIDTH, 2 * WIDTH)
    yield "output_norm.weight", Type.F32, (WIDTH,)
    yield "output.weight", Type.Q8_0, (VOCABULARY, WIDTH)


def write_model(path: Path, alignment: int | None = None, tensors_per_shard: int = 0) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, "llama", split_max_tensors=tensors_per_shard)
    writer.add_name("tiny")
    if alignment:
        writer.add_custom_alignment(alignment)
    writer.add_block_count(BLOCKS)
    writer.add_context_length(128)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(2 * WIDTH)
    writer.add_head_count(2)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list([f"t{n}" for n in range(VOCABULARY)])
    for name, kind, shape in tensors():
        block, size = gguf.GGML_QUANT_SIZES[kind]
        row_bytes = shape[-1] // block * size
        # SHAKE gives the same bytes on every version of every library; with bit 6 clear, every
        # float and scale is finite.
        noise = hashlib.shake_128(name.encode()).digest(int(np.prod(shape[:-1])) * row_bytes)
        data = (np.frombuffer(noise, np.uint8) & 0xBF).reshape(*shape[:-1], row_bytes)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def cut_with_llama(model: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    command = ["llama-gguf-split", "--split-max-tensors", "8", model, folder / model.stem]
    subprocess.run([str(word) for word in command], check=True, capture_output=True)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    root = Path(sys.argv[1])
    whole, aligned = root / "whole/tiny.gguf", root / "whole/aligned-64.gguf"
    write_model(whole)
    write_model(aligned, alignment=64)
    write_model(root / "aligned-64-by-gguf-py/aligned-64.gguf", 64, tensors_per_shard=8)
    cut_with_llama(aligned, root / "aligned-64-by-llama")
    cut_with_llama(whole, root / "tiny")
    shards = sorted((root / "tiny").glob("*.gguf"))
    lines = [f"{hashlib.sha256(s.read_bytes()).hexdigest()}  {s.name}\n" for s in shards]
    (root / "tiny/SHA256SUMS").write_text("".join(lines))


if __name__ == "__main__":
    main()
