"""Write a synthetic model shaped like GLM-5: 1,809 tensors in ten shards.

    make_glm_shards.py tiny  DIR    about 80 MB of seeded random weights
    make_glm_shards.py small DIR    about 1 GB of the same
    make_glm_shards.py bench DIR    about 4.1 GB of the same
    make_glm_shards.py full  DIR    true size, about 432 GB, as sparse files (11 MB on disk)
    make_glm_shards.py large DIR    about 50 GB as one sparse file, not in shards

The weights are finite but meaningless. Shard 1 holds metadata only, as in many published sets.
Needs gguf-py.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np

T = gguf.GGMLQuantizationType
Shape = tuple[int, ...]
Tensor = tuple[str, T, Shape]
ARCH, BLOCKS, DENSE_BLOCKS, SHARDS = "glm-dsa", 79, 3, 10
SIZES = {  # embedding, heads, query rank, experts, expert width, dense width, vocabulary
    "tiny": (256, 1, 256, 2, 256, 256, 1_000),
    "small": (1024, 8, 512, 8, 512, 2048, 154_880),
    "bench": (1024, 8, 512, 48, 512, 2048, 154_880),
    "large": (6144, 64, 2048, 22, 2048, 12288, 154_880),
    "full": (6144, 64, 2048, 256, 2048, 12288, 154_880),
}
KV_RANK, NOPE, ROPE, V_HEAD, INDEX_KEY = 512, 192, 64, 256, 128


def tensors(
    embd: int, heads: int, q_rank: int, experts: int, moe: int, dense: int, vocab: int
) -> Iterator[Tensor]:
    """Yield (name, type, shape), the shape in GGUF order: the row length first."""
    index_heads = max(1, heads // 2)
    yield "output.weight", T.Q6_K, (embd, vocab)
    yield "output_norm.weight", T.F32, (embd,)
    yield "token_embd.weight", T.Q4_K, (embd, vocab)
    for n in range(BLOCKS):
        block: list[Tensor] = [
            ("attn_k_b.weight", T.Q8_0, (NOPE, KV_RANK, heads)),
            ("attn_kv_a_mqa.weight", T.Q8_0, (embd, KV_RANK + ROPE)),
            ("attn_kv_a_norm.weight", T.F32, (KV_RANK,)),
            ("attn_norm.weight", T.F32, (embd,)),
            ("attn_output.weight", T.Q5_K, (heads * V_HEAD, embd)),
            ("attn_q_a.weight", T.Q5_K, (embd, q_rank)),
            ("attn_q_a_norm.weight", T.F32, (q_rank,)),
            ("attn_q_b.weight", T.Q8_0, (q_rank, heads * (NOPE + ROPE))),
            ("attn_v_b.weight", T.Q8_0, (KV_RANK, V_HEAD, heads)),
            ("ffn_norm.weight", T.F32, (embd,)),
            ("indexer.attn_k.weight", T.Q8_0, (embd, INDEX_KEY)),
            ("indexer.attn_q_b.weight", T.Q8_0, (q_rank, index_heads * INDEX_KEY)),
            ("indexer.k_norm.bias", T.F32, (INDEX_KEY,)),
            ("indexer.k_norm.weight", T.F32, (INDEX_KEY,)),
            ("indexer.proj.weight", T.F32, (embd, index_heads)),
        ]
        if n < DENSE_BLOCKS:
            block += [
                ("ffn_down.weight", T.Q6_K, (dense, embd)),
                ("ffn_gate.weight", T.Q4_K, (embd, dense)),
                ("ffn_up.weight", T.Q4_K, (embd, dense)),
            ]
        else:
            block += [
                ("exp_probs_b.bias", T.F32, (experts,)),
                ("ffn_down_exps.weight", T.Q5_K if n % 9 == 0 else T.Q4_K, (moe, embd, experts)),
                ("ffn_down_shexp.weight", T.Q6_K, (moe, embd)),
                ("ffn_gate_exps.weight", T.Q4_K, (embd, moe, experts)),
                ("ffn_gate_inp.weight", T.F32, (embd, experts)),
                ("ffn_gate_shexp.weight", T.Q5_K, (embd, moe)),
                ("ffn_up_exps.weight", T.Q4_K, (embd, moe, experts)),
                ("ffn_up_shexp.weight", T.Q5_K, (embd, moe)),
            ]
        if n == BLOCKS - 1:
            block += [
                ("nextn.eh_proj.weight", T.Q4_K, (2 * embd, embd)),
                ("nextn.enorm.weight", T.F32, (embd,)),
                ("nextn.hnorm.weight", T.F32, (embd,)),
                ("nextn.shared_head_norm.weight", T.F32, (embd,)),
            ]
        for name, kind, shape in block:
            yield f"blk.{n}.{name}", kind, shape


def add_metadata(
    writer: gguf.GGUFWriter,
    embd: int,
    heads: int,
    q_rank: int,
    experts: int,
    moe: int,
    dense: int,
    vocab: int,
) -> None:
    writer.add_name("GLM-5 shaped test model")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_K_M)
    writer.add_quantization_version(2)
    for key, value in {
        "block_count": BLOCKS,
        "context_length": 202_752,
        "embedding_length": embd,
        "feed_forward_length": dense,
        "vocab_size": vocab,
        "leading_dense_block_count": DENSE_BLOCKS,
        "nextn_predict_layers": 1,
        "expert_count": experts,
        "expert_used_count": min(8, experts),
        "expert_shared_count": 1,
        "expert_feed_forward_length": moe,
        "rope.dimension_count": ROPE,
        "attention.head_count": heads,
        "attention.head_count_kv": 1,
        "attention.q_lora_rank": q_rank,
        "attention.kv_lora_rank": KV_RANK,
        "attention.key_length": KV_RANK + ROPE,
        "attention.value_length": KV_RANK,
        "attention.key_length_mla": NOPE + ROPE,
        "attention.value_length_mla": V_HEAD,
        "attention.indexer.head_count": max(1, heads // 2),
        "attention.indexer.key_length": INDEX_KEY,
        "attention.indexer.top_k": 2048,
    }.items():
        writer.add_uint32(f"{ARCH}.{key}", value)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("glm4")
    writer.add_token_list([f"tok{n}" for n in range(vocab)])
    writer.add_token_types([1] * vocab)
    writer.add_token_merges([f"tok{n} tok{n + 1}" for n in range(2 * vocab)])
    writer.add_chat_template(
        "{% for m in messages %}\n<|{{ m.role }}|>{{ m.content }}\n{% endfor %}"
    )


def byte_size(kind: T, shape: Shape) -> int:
    block, size = gguf.GGML_QUANT_SIZES[kind]
    return int(np.prod(shape)) // block * size


def into_shards(table: list[Tensor], total: int) -> list[list[Tensor]]:
    groups: list[list[Tensor]] = [[] for _ in range(SHARDS)]
    done = 0
    for tensor in table:
        groups[1 + done * (SHARDS - 1) // total].append(tensor)
        done += byte_size(*tensor[1:])
    return groups


def main() -> None:
    if len(sys.argv) != 3 or sys.argv[1] not in SIZES:
        sys.exit(__doc__)
    size, folder = sys.argv[1], Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    table = list(tensors(*SIZES[size]))
    total = sum(byte_size(kind, shape) for _, kind, shape in table)
    is_set = size != "large"
    groups = into_shards(table, total) if is_set else [table]

    random = np.random.default_rng(5)
    for number, group in enumerate(groups):
        path = folder / (f"GLM-5-{number + 1:05}-of-{SHARDS:05}.gguf" if is_set else "GLM-5.gguf")
        writer = gguf.GGUFWriter(path, ARCH)
        if number == 0:
            add_metadata(writer, *SIZES[size])
        else:
            writer.kv_data[0].clear()
        if is_set:
            writer.add_uint16("split.no", number)
            writer.add_int32("split.tensors.count", len(table))
            writer.add_uint16("split.count", SHARDS)
        for name, kind, shape in group:
            writer.add_tensor_info(name, shape[::-1], np.dtype("f4"), byte_size(kind, shape), kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        writer.close()
        with path.open("r+b") as file:
            end = writer.ggml_pad(file.seek(0, 2), 32)
            for _, kind, shape in group:
                length = byte_size(kind, shape)
                if size in ("tiny", "small", "bench"):
                    file.seek(end)
                    # Clearing bit 6 of every byte keeps all floats and block scales finite.
                    file.write((np.frombuffer(random.bytes(length), np.uint8) & 0xBF).data)
                end += writer.ggml_pad(length, 32)
            file.truncate(end)
    print(f"{len(table)} tensors, {total} bytes of weights, {len(groups)} files in {folder}")


if __name__ == "__main__":
    main()
