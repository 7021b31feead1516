"""Writes the small models that the runtimes are tried on, each in a folder of its own."""

import importlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import build
import converted

FOLDER = Path(os.environ["GGUF_PEERS"], "runtimes", "samples")


def convert_families(llama: build.LlamaCpp) -> None:
    """The converter's own output for each family, with the config.json that it was made from."""
    for family in converted.FAMILIES:
        output = FOLDER / family / f"{family}.gguf"
        if output.parent.exists():
            continue
        output.parent.mkdir(parents=True)
        with tempfile.TemporaryDirectory() as checkpoint:
            try:
                converted.make_checkpoint(family, Path(checkpoint))
                converted.convert(llama, Path(checkpoint), output)
                shutil.copy(Path(checkpoint, "config.json"), output.parent)
            except (Exception, SystemExit) as error:
                output.unlink(missing_ok=True)
                print(f"{family}: not converted: {error!r:.200}", file=sys.stderr)


def write_llama(name: str, kind: str = "F32", **changes: Any) -> Path:  # noqa: ANN401
    """One block of zeros, whose last matrix has the type `kind`."""
    gguf, numpy = importlib.import_module("gguf"), importlib.import_module("numpy")
    path = FOLDER / name / "m.gguf"
    path.parent.mkdir(parents=True, exist_ok=True)
    order = gguf.GGUFEndian[changes.get("order", "LITTLE")]
    writer = gguf.GGUFWriter(path, changes.get("architecture", "llama"), endianess=order)
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "▁a"]
    writer.add_block_count(1)
    writer.add_context_length(256)
    writer.add_embedding_length(256)
    writer.add_feed_forward_length(256)
    writer.add_head_count(4)
    writer.add_head_count_kv(4)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model(changes.get("tokenizer", "llama"))
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_token_types([2, 3, 3] + [6] * 256 + [1] * 3)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    if "note" in changes:
        is_text = isinstance(changes["note"], bytes)
        (writer.add_string if is_text else writer.add_array)("my.note", changes["note"])

    shapes: dict[str, tuple[int, ...]] = {"token_embd": (len(tokens), 256), "output_norm": (256,)}
    shapes |= {f"blk.0.{part}_norm": (256,) for part in ["attn", "ffn"]}
    matrices = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up"]
    shapes |= {f"blk.0.{part}": (256, 256) for part in matrices}
    for tensor, shape in shapes.items():
        if tensor != changes.get("without"):
            writer.add_tensor(f"{tensor}.weight", numpy.zeros(shape, numpy.float32))
    raw_type = gguf.GGMLQuantizationType[kind]
    values, size = gguf.GGML_QUANT_SIZES[raw_type]
    data = numpy.zeros((256, 256 // values * size), numpy.uint8)
    writer.add_tensor("blk.0.ffn_down.weight", data, raw_dtype=raw_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_variants() -> None:
    """Models that differ from a good one in one point each."""
    gguf = importlib.import_module("gguf")
    for kind in gguf.GGMLQuantizationType:
        write_llama(f"type-{kind.name}", kind.name)
    for tokenizer in ["bert", "rwkv", "nonesuch"]:
        write_llama(f"tokenizer-{tokenizer}", tokenizer=tokenizer)
    for architecture in ["nonesuch", "Llama", "mistral"]:
        write_llama(f"architecture-{architecture}", architecture=architecture)
    write_llama("big-endian", order="BIG")
    write_llama("nested-array", note=[[1], [2]])
    write_llama("not-utf-8", note=b"\xff")
    write_llama("missing-tensor", without="blk.0.ffn_up")
    whole = write_llama("shards")
    split = [os.environ["GGUF"], "split", "-q", "--force", "--shards", "2", "--no-scan"]
    subprocess.run([*split, whole], cwd=whole.parent, check=True)
    whole.unlink()


if __name__ == "__main__":
    llama_cpp = build.prepare()
    # llama.cpp's own copy of gguf-py knows more types than the one that the runtimes use.
    sys.path.insert(0, str(llama_cpp.source / "gguf-py"))
    write_variants()
    convert_families(llama_cpp)
