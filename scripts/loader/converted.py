"""Checks that the real output of llama.cpp's converter draws no finding from `gguf verify`.

The test models of llama.cpp have every optional tensor, and sizes that agree by chance. So this
makes tiny checkpoints with random weights and unequal sizes, and converts them. Run it as
`scripts/loader-rules converted [FAMILY...]`. The files stay, for `scripts/loader-rules measure`.
"""

import argparse
import importlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import build
from probe import Probe

COMMON = {
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_hidden_layers": 4,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
HEAD = {"head_dim": 32}
UNGROUPED = {"num_key_value_heads": 6}
EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
LOCAL_EXPERTS = {"num_local_experts": 5, "num_experts_per_tok": 2}
ROUTED = {"n_routed_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
ROUTED |= {"n_shared_experts": 2, "first_k_dense_replace": 1, "n_group": 2, "topk_group": 1}
LATENT = {"kv_lora_rank": 40, "q_lora_rank": 56, "qk_rope_head_dim": 8, "qk_nope_head_dim": 24}
LATENT |= {"v_head_dim": 20, **UNGROUPED}
LINEAR = {"linear_key_head_dim": 16, "linear_value_head_dim": 16, "linear_num_key_heads": 2}
LINEAR |= {"linear_num_value_heads": 4, **HEAD}
MAMBA = {"mamba_n_heads": 12, "mamba_d_head": 16, "mamba_d_state": 24, "mamba_n_groups": 2}

# A name for each checkpoint, its type in transformers, and its sizes beyond the common ones.
FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("llama", HEAD),
    "llama-tied-with-biases": ("llama", {"tie_word_embeddings": True, "attention_bias": True}),
    "mistral": ("mistral", HEAD),
    "mixtral": ("mixtral", LOCAL_EXPERTS),
    "qwen2": ("qwen2", {}),
    "qwen2moe": ("qwen2_moe", {**EXPERTS, "shared_expert_intermediate_size": 224}),
    "qwen3": ("qwen3", HEAD),
    "qwen3moe": ("qwen3_moe", {**EXPERTS, **HEAD}),
    "qwen3next": ("qwen3_next", {**EXPERTS, **LINEAR, "shared_expert_intermediate_size": 224}),
    "qwen35": ("qwen3_5_text", LINEAR),
    "gemma": ("gemma", HEAD),
    "gemma2": ("gemma2", HEAD),
    "gemma3": ("gemma3_text", {**HEAD, "num_hidden_layers": 7}),
    "phi2": ("phi", {**UNGROUPED, "partial_rotary_factor": 0.5, "intermediate_size": 384}),
    "phi3": ("phi3", {"original_max_position_embeddings": 512}),
    "deepseek2": ("deepseek_v3", {**ROUTED, **LATENT}),
    "deepseek2-lite": (
        "deepseek_v3",
        {**ROUTED, **LATENT, "q_lora_rank": None, "num_hidden_layers": 27},
    ),
    "glm4": ("glm4", HEAD),
    "glm4moe": ("glm4_moe", {**ROUTED, **HEAD}),
    "glm-dsa": ("glm_moe_dsa", {**ROUTED, **LATENT, "index_n_heads": 3, "index_head_dim": 48}),
    "granite": ("granite", {}),
    "granitemoe": ("granitemoe", LOCAL_EXPERTS),
    "granitehybrid": (
        "granitemoehybrid",
        {**LOCAL_EXPERTS, **MAMBA, "layer_types": ["mamba", "attention"] * 2},
    ),
    "olmo2": ("olmo2", {}),
    "olmoe": ("olmoe", {**EXPERTS, **UNGROUPED}),
    "command-r": ("cohere", {}),
    "cohere2": ("cohere2", {"rotary_pct": 1.0}),
    "starcoder2": ("starcoder2", {}),
    "stablelm": ("stablelm", {}),
    "gpt2": ("gpt2", {**UNGROUPED, "n_ctx": 512}),
    "falcon-h1": ("falcon_h1", {**MAMBA, "mamba_d_ssm": 192, **HEAD}),
    "mamba": ("mamba", {"intermediate_size": 192}),
    "lfm2": ("lfm2", {"layer_types": ["conv", "full_attention"] * 2}),
    "smollm3": ("smollm3", {}),
    "exaone4": ("exaone4", {}),
    "ernie4_5": ("ernie4_5", HEAD),
    "seed_oss": ("seed_oss", HEAD),
    "nemotron": ("nemotron", {}),
    "arcee": ("arcee", {}),
}

# The tokenizers of the checkpoints come from these two, because the converter accepts only those
# that it knows. The published models are of families that are not in the list above.
BPE, SENTENCEPIECE = "openai-community/gpt2", "google-t5/t5-small"
PUBLISHED = [SENTENCEPIECE, "sentence-transformers/all-MiniLM-L6-v2"]
PUBLISHED += ["HuggingFaceTB/SmolLM2-135M-Instruct", "cross-encoder/ms-marco-MiniLM-L6-v2"]
WITH_SENTENCEPIECE = {"gemma", "gemma2", "gemma3", "phi3", "ernie4_5", "nemotron", "qwen2"}
# The converter expects blocks that predict further tokens in these, and transformers makes none.
WITHOUT_NEXTN = {"qwen3next", "qwen35", "glm4moe", "glm-dsa"}


def download(name: str, patterns: list[str]) -> Path:
    hub = importlib.import_module("huggingface_hub")
    return Path(hub.snapshot_download(name, allow_patterns=patterns, ignore_patterns=["onnx/*"]))


def pieces_with_bytes() -> bytes:
    """T5's tokenizer, with what those families have besides. Otherwise llama.cpp could not chat."""
    model = importlib.import_module("sentencepiece.sentencepiece_model_pb2").ModelProto()
    model.ParseFromString((download(SENTENCEPIECE, ["spiece.model"]) / "spiece.model").read_bytes())
    model.trainer_spec.byte_fallback = True
    for byte, piece in enumerate(model.pieces[-256:]):
        piece.piece, piece.type = f"<0x{byte:02X}>", piece.BYTE
    # The converter assumes this id for Gemma.
    model.pieces[107].piece, model.pieces[107].type = "<end_of_turn>", model.pieces[0].CONTROL
    return bytes(model.SerializeToString())


def make_checkpoint(family: str, folder: Path) -> None:
    transformers = importlib.import_module("transformers")
    if family in WITH_SENTENCEPIECE:
        (folder / "tokenizer.model").write_bytes(pieces_with_bytes())
        vocabulary = 32_000
    else:
        tokenizer = transformers.AutoTokenizer.from_pretrained(BPE)
        tokenizer.add_tokens(["[gMASK]", "<|user|>", "<|observation|>"], special_tokens=True)
        tokenizer.save_pretrained(folder)
        vocabulary = 50_304
    model_type, sizes = FAMILIES[family]
    config = transformers.AutoConfig.for_model(model_type, **COMMON | sizes, vocab_size=vocabulary)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    # transformers saves some settings under newer names than the converter reads.
    saved = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(saved | sizes))


def convert(llama: build.LlamaCpp, checkpoint: Path, output: Path) -> None:
    """Runs the converter in this process, since importing torch takes longer than converting."""
    sys.path[:0] = [str(llama.source), str(llama.source / "gguf-py")]
    sys.argv = ["convert", str(checkpoint), "--outfile", str(output), "--outtype", "f16"]
    sys.argv += ["--no-mtp"] if output.stem in WITHOUT_NEXTN else []
    importlib.import_module("convert_hf_to_gguf").main()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=[*FAMILIES, *PUBLISHED])
    parser.add_argument("--gguf", default="target/release/gguf")
    arguments = parser.parse_args()
    llama = build.prepare()
    probe, passed, failed = Probe(llama.probe), 0, 0
    (llama.folder / "converted").mkdir(exist_ok=True)
    for family in arguments.families:
        output = llama.folder / "converted" / f"{family.rpartition('/')[2]}.gguf"
        try:
            if family in FAMILIES and not output.exists():
                with tempfile.TemporaryDirectory() as folder:
                    make_checkpoint(family, Path(folder))
                    convert(llama, Path(folder), output)
            elif not output.exists():
                patterns = ["*.json", "*.txt", "spiece.model", "model.safetensors"]
                convert(llama, download(family, patterns), output)
        except (Exception, SystemExit) as error:
            output.unlink(missing_ok=True)
            print(f"{family}: not converted: {error!r:.200}", flush=True)
            continue
        verdict = probe.load(output)
        run = subprocess.run([arguments.gguf, "verify", "--json", output], capture_output=True)
        report = json.loads(run.stdout)["models"][0]
        messages = [finding["message"] for finding in report["findings"]]
        status = next(check["status"] for check in report["checks"] if check["name"] == "loader")
        agrees = (not messages and status == "ok") if verdict.loads else status == "warning"
        passed, failed = passed + agrees, failed + (not agrees)
        outcome = "loads it" if verdict.loads else f"refuses it ({verdict.refusal})"
        print(f"{family}: llama.cpp {outcome}; gguf says {messages or status}", flush=True)
    print(f"gguf agrees with llama.cpp on {passed} of {passed + failed} models")
    sys.exit(failed > 0 or passed < 10)


if __name__ == "__main__":
    main()
