"""Convert HuggingFaceTB/SmolLM2-135M-Instruct to a 270 MB F16 GGUF that llama.cpp can run.

    make_real_model.py OUT.gguf

Then, with llama.cpp's programs:

    llama-quantize OUT.gguf q4.gguf Q4_K_M
    llama-gguf-split --split-max-size 30M q4.gguf smol
    llama-completion -m q4.gguf -no-cnv --temp 0 -n 16 -p 'The capital of France is'

Needs gguf-py and huggingface_hub.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

Weight = NDArray[np.float32]

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


def read_bf16_weights(path: Path) -> Iterator[tuple[str, Weight]]:
    data = np.memmap(path, np.uint8, "r")
    start = 8 + int(data[:8].view("<u8")[0])
    for name, entry in json.loads(bytes(data[8:start])).items():
        if name != "__metadata__":
            first, last = entry["data_offsets"]
            halves = data[start + first : start + last].view("<u2")
            yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def interleave_rotary_halves(weight: Weight, heads: int) -> Weight:
    rows, columns = weight.shape
    return weight.reshape(heads, 2, -1, columns).transpose(0, 2, 1, 3).reshape(rows, columns)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    # The files are fetched by name, because some mirrors of the Hub cannot list a repository.
    paths = [Path(hf_hub_download(REPOSITORY, name)) for name in FILES]
    source = paths[0].parent
    config = json.loads((source / "config.json").read_text())
    tokenizer = json.loads((source / "tokenizer.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}

    writer = gguf.GGUFWriter(sys.argv[1], "llama")
    writer.add_name("SmolLM2 135M Instruct")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    vocabulary = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types([3 if n in special else 1 for n in range(len(vocabulary))])
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer, quiet=True)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in read_bf16_weights(source / "model.safetensors"):
        if count := heads.get(name.split(".")[-2]):
            weight = interleave_rotary_halves(weight, count)
        stored = weight if weight.ndim == 1 else weight.astype(np.float16)
        gguf_name = names.get_name(name, try_suffixes=(".weight",))
        if gguf_name is None:
            sys.exit(f"no GGUF name is known for {name}")
        writer.add_tensor(gguf_name, stored)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
