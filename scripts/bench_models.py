"""usage: bench_models.py F16|Q8_0|Q4_K|chat FILE

Writes 64 matrices of 4096 x 4096 random weights in that type, or a small model with 150,000 tokens
and a chat template.
"""

import sys

import gguf
import numpy as np

TOKENS, SIDE, MATRICES = 150_000, 4096, 64
MARKERS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<tool_call>", "</tool_call>"]
TEMPLATE = """\
{%- if tools %}
    {{- '<|im_start|>system\\nYou may call these functions:' }}
    {%- for tool in tools %}{{- '\\n' + tool | tojson }}{%- endfor %}
    {{- '<|im_end|>\\n' }}
{%- endif %}
{%- for message in messages %}
    {{- '<|im_start|>' + message.role + '\\n' }}
    {%- if message.content %}{{- message.content.split('</think>')[-1] | trim }}{%- endif %}
    {%- for call in message.tool_calls or [] %}
        {{- '<tool_call>' + call.function | tojson + '</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{- '<|im_start|>assistant\\n' }}{%- endif %}
"""


def add_matrices(writer: gguf.GGUFWriter, kind: gguf.GGMLQuantizationType) -> None:
    random = np.random.default_rng(5)
    weights = random.normal(0, 0.02, (SIDE, SIDE)).astype(np.float32)
    if kind.name == "Q4_K":
        # gguf-py cannot quantize to this type, and the scan reads only its two scales.
        blocks = random.integers(0, 256, (SIDE, SIDE // 256, 144), np.uint8)
        largest = np.abs(weights.reshape(SIDE, -1, 2, 128)).max(axis=3)
        blocks[..., :4] = (largest / [472, 63]).astype(np.float16).view(np.uint8)
        data = blocks.reshape(SIDE, -1)
    else:
        data = gguf.quantize(weights, kind).view(np.uint8)
    for number in range(MATRICES):
        writer.add_tensor(f"blk.{number}.attn_q.weight", data, raw_dtype=kind)


def add_chat_model(writer: gguf.GGUFWriter) -> None:
    """A Qwen2 model of one narrow block, with which every check has its full work."""
    width = 32
    writer.add_block_count(1)
    writer.add_context_length(4096)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-6)

    # Byte-level BPE spells each byte that is not printable with a letter from 256 on.
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = [chr(code) for code in [*printable, *range(256, 512 - len(printable))]]
    special = MARKERS + [f"<|reserved_{number}|>" for number in range(250)]
    merges = [(tokens[n // 256], tokens[n % 256]) for n in range(256 * 256)]
    tokens += map("".join, merges)
    rest = range(TOKENS - len(tokens) - len(special))
    merges += [(tokens[256 + n % 65_536], tokens[256 + n // 65_536]) for n in rest]
    tokens += map("".join, merges[65_536:])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(tokens + special)
    writer.add_token_types([1] * len(tokens) + [3] * len(special))
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(len(tokens))
    writer.add_eos_token_id(len(tokens) + MARKERS.index("<|im_end|>"))
    writer.add_chat_template(TEMPLATE)

    shapes: dict[str, tuple[int, ...]] = {"token_embd": (TOKENS, width), "output_norm": (width,)}
    shapes |= {f"blk.0.{name}_norm": (width,) for name in ("attn", "ffn")}
    shapes |= {f"blk.0.attn_{name}": (width, width) for name in ("q", "k", "v", "output")}
    shapes |= {f"blk.0.ffn_{name}": (width, width) for name in ("gate", "up", "down")}
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", np.full(shape, 0.1, np.float32))


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    what, path = sys.argv[1:]
    writer = gguf.GGUFWriter(path, "qwen2" if what == "chat" else "matrices")
    if what == "chat":
        add_chat_model(writer)
    else:
        add_matrices(writer, gguf.GGMLQuantizationType[what])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
