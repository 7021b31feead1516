"""Makes real projectors and adapters with llama.cpp's converters, from tiny random checkpoints.

`scripts/loader-rules companions` runs this first, and then tries the files.
"""

import importlib
import json
import runpy
import sys
import tempfile
from pathlib import Path
from typing import Any

import build
import converted

TEXT = converted.COMMON | {"vocab_size": 300, "head_dim": 16, "num_hidden_layers": 2}
VIT = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 4}
VIT |= {"num_attention_heads": 2, "image_size": 64, "patch_size": 8}
QWEN = {"depth": 4, "num_heads": 2, "hidden_size": 32, "intermediate_size": 48}
QWEN |= {"out_hidden_size": 96, "patch_size": 8}
WHISPER = {"d_model": 32, "encoder_layers": 4, "encoder_attention_heads": 2, "encoder_ffn_dim": 48}

# The type of each checkpoint in transformers, and its settings beyond those of its text model.
PROJECTORS: dict[str, dict[str, Any]] = {
    "gemma3": {"vision_config": VIT, "mm_tokens_per_image": 4},
    "idefics3": {"vision_config": VIT, "scale_factor": 2},
    "smolvlm": {"vision_config": VIT, "scale_factor": 2},
    "mistral3": {"vision_config": VIT | {"model_type": "pixtral", "head_dim": 16}},
    "qwen2_vl": {"vision_config": {"depth": 4, "num_heads": 2, "embed_dim": 32, "hidden_size": 96}},
    "qwen2_5_vl": {"vision_config": QWEN | {"fullatt_block_indexes": [1, 3]}},
    "qwen3_vl": {
        "vision_config": QWEN | {"deepstack_visual_indexes": [1, 2], "num_position_embeddings": 64}
    },
    "qwen3_5": {"vision_config": QWEN | {"num_position_embeddings": 64}},
    "glm4v": {"vision_config": QWEN | {"image_size": 64}},
    "lfm2_vl": {
        "vision_config": VIT | {"num_patches": 64, "patch_size": 16, "vision_use_head": False},
        "projector_hidden_size": 40,
    },
    "gemma4": {"vision_config": VIT | {"head_dim": 16, "num_key_value_heads": 2}},
    "qwen2_audio": {"audio_config": WHISPER},
    "voxtral": {"audio_config": VIT | {"intermediate_size": 128}},
}
# transformers saves the encoder of these under newer names than the converter reads.
WITH_SIGLIP = {"gemma3", "lfm2_vl"}
PREPROCESSOR = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "min_pixels": 256}
PREPROCESSOR |= {"max_pixels": 4096, "size": {"longest_edge": 4096, "shortest_edge": 256}}
ADAPTERS = ["llama", "qwen3", "gemma2", "phi3", "olmo2", "starcoder2", "mamba", "deepseek2"]


def make_projector(_: build.LlamaCpp, family: str, folder: Path, output: Path) -> None:
    transformers = importlib.import_module("transformers")
    config = transformers.AutoConfig.for_model(family, text_config=dict(TEXT), **PROJECTORS[family])
    name = type(config).__name__.removesuffix("Config") + "ForConditionalGeneration"
    getattr(transformers, name)(config).save_pretrained(folder)
    if family in WITH_SIGLIP:
        files, path = importlib.import_module("safetensors.torch"), folder / "model.safetensors"
        weights = files.load(path.read_bytes())
        old_names = (
            name.replace("vision_tower.", "vision_tower.vision_model.") for name in weights
        )
        files.save_file(dict(zip(old_names, weights.values(), strict=True)), path)
    (folder / "preprocessor_config.json").write_text(json.dumps(PREPROCESSOR))
    # One converter looks up the token that ends a row of an image.
    tokens = {"added_tokens_decoder": {"12": {"content": "[IMG_BREAK]"}}}
    (folder / "tokenizer_config.json").write_text(json.dumps(tokens))
    sys.argv = ["convert", str(folder), "--mmproj", "--outfile", str(output), "--outtype", "f16"]
    importlib.import_module("convert_hf_to_gguf").main()


def make_adapter(llama: build.LlamaCpp, family: str, folder: Path, output: Path) -> None:
    """An adapter for each linear layer of the blocks, as PEFT would save it, and its model."""
    torch, safetensors = map(importlib.import_module, ["torch", "safetensors.torch"])
    converted.make_checkpoint(family, folder)
    converted.convert(llama, folder, output.with_name(f"base-{family}.gguf"))
    model = importlib.import_module("transformers").AutoModelForCausalLM.from_pretrained(folder)
    halves = {}
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear) and ".layers." in name and "kv_b" not in name:
            halves[f"base_model.model.{name}.lora_A.weight"] = torch.rand(4, layer.in_features)
            halves[f"base_model.model.{name}.lora_B.weight"] = torch.rand(layer.out_features, 4)
    adapter = folder / "adapter"
    adapter.mkdir()
    safetensors.save_file(halves, adapter / "adapter_model.safetensors")
    (adapter / "adapter_config.json").write_text(json.dumps({"lora_alpha": 8, "r": 4}))
    sys.argv = ["convert", str(adapter), "--base", str(folder), "--outfile", str(output)]
    runpy.run_path(str(llama.source / "convert_lora_to_gguf.py"), run_name="__main__")


def main() -> None:
    llama = build.prepare()
    sys.path[:0] = [str(llama.source), str(llama.source / "gguf-py")]
    outputs = llama.folder / "converted-companions"
    outputs.mkdir(exist_ok=True)
    jobs = [(make_projector, "mmproj", family) for family in PROJECTORS]
    for make, kind, family in jobs + [(make_adapter, "lora", family) for family in ADAPTERS]:
        output = outputs / f"{kind}-{family}.gguf"
        if output.exists():
            continue
        try:
            with tempfile.TemporaryDirectory() as folder:
                make(llama, family, Path(folder), output)
        except (Exception, SystemExit) as error:
            output.unlink(missing_ok=True)
            print(f"{output.name}: not converted: {error!r:.200}", flush=True)


if __name__ == "__main__":
    main()
