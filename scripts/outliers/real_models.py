"""Converts published models with llama.cpp's converter, and quantizes them."""

import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "loader"))
import build  # noqa: E402

FOLDER = Path(os.environ["GGUF_PEERS"], "outliers")

COMMON = ["Q8_0", "Q4_0", "Q4_K_M"]
OTHERS = ["BF16", "F32", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K_M", "Q5_K_M", "Q6_K", "IQ4_XS"]

# Each model is tried in F16, and in these types.
MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": [*COMMON, "BF16"],
    "EleutherAI/pythia-160m": COMMON,
    "openai-community/gpt2": COMMON,
    "google-t5/t5-small": [*COMMON, *OTHERS, "TQ1_0", "TQ2_0"],
    "google/flan-t5-small": [*COMMON, "BF16"],
    "sentence-transformers/all-MiniLM-L6-v2": [*COMMON, *OTHERS],
    "google-bert/bert-base-uncased": COMMON,
    "FacebookAI/roberta-base": COMMON,
    "ibm-granite/granite-3.1-1b-a400m-instruct": ["Q8_0", "Q4_0", "MXFP4_MOE"],
    "distilbert/distilgpt2": [*COMMON, "Q2_K", "Q6_K"],
    "google/flan-t5-base": ["Q8_0", "Q4_0"],
    "HuggingFaceTB/SmolLM2-360M-Instruct": ["Q8_0", "Q4_0"],
    "distilbert/distilbert-base-uncased": COMMON,
    "intfloat/e5-small-v2": COMMON,
}


def copy_for_converter(checkpoint: Path, folder: Path) -> None:
    """Some older checkpoints need changes, none of which touches a weight."""
    for file in checkpoint.glob("*.*"):
        if file.name != "config.json":
            (folder / file.name).symlink_to(file)
    config = json.loads((checkpoint / "config.json").read_text())
    if config["architectures"] == ["RobertaForMaskedLM"]:
        config["architectures"] = ["RobertaModel"]
    if "rotary_pct" in config:
        # In a type that it knows, transformers renames this key before the converter sees it.
        del config["model_type"]
    (folder / "config.json").write_text(json.dumps(config))
    if config.get("model_type") in ("gpt2", "roberta"):
        safetensors = importlib.import_module("safetensors.numpy")
        weights = folder / "model.safetensors"
        tensors = safetensors.load_file(weights)
        weights.unlink()
        unwanted = re.compile(r"\.attn\.bias$|^lm_head\.")
        safetensors.save_file({k: v for k, v in tensors.items() if not unwanted.search(k)}, weights)


def convert(name: str, output: Path) -> None:
    hub, llama = importlib.import_module("huggingface_hub"), build.prepare()
    patterns = ["*.json", "*.txt", "spiece.model", "model.safetensors"]
    checkpoint = hub.snapshot_download(name, allow_patterns=patterns, ignore_patterns="onnx/*")
    with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
        copy_for_converter(Path(checkpoint), Path(folder))
        converter = llama.source / "convert_hf_to_gguf.py"
        options: list[str | Path] = ["--outfile", output, "--outtype", "f16"]
        subprocess.run([sys.executable, converter, folder, *options], check=True)


def model_in(name: str, kind: str) -> Path:
    output = FOLDER / f"{name.rpartition('/')[2]}-{kind}.gguf"
    if not output.exists():
        FOLDER.mkdir(exist_ok=True)
        draft = output.with_suffix(".draft")
        command: list[str | Path]
        if kind == "F16":
            # Only the converter's own environment has torch.
            command = [FOLDER.parent / "converter/bin/python", __file__, name, draft]
        else:
            command = ["llama-quantize", model_in(name, "F16"), draft, kind, "1"]
        run = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if run.returncode != 0:
            sys.exit(f"{output.name} could not be made:\n{run.stderr[-2000:]}")
        draft.rename(output)
    return output


def sound_files(name: str) -> list[Path]:
    return [model_in(name, kind) for kind in ["F16", *MODELS.get(name, COMMON)]]


if __name__ == "__main__":
    convert(sys.argv[1], Path(sys.argv[2]))
