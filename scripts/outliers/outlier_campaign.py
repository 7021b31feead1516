"""Holds the warning `outlier-weight` against real models. Run it through scripts/outlier-rule."""

import argparse
import json
import math
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import real_models
from sizes import Tensor, tensors_of

TEXT = (
    "The capital of France is Paris, and the river that runs through it is the Seine. "
    "Water boils at 100 degrees, so she waited a few minutes before she made the tea."
)
# A flip is harmful if it raises the perplexity by the first factor, and ruinous by the second.
HARMFUL, RUINOUS = 1.1, 2.0
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
FLIPPED = [
    (SMOLLM, "Q8_0"),
    ("EleutherAI/pythia-160m", "Q4_K_M"),
    (SMOLLM, "F16"),
    (SMOLLM, "Q4_0"),
    (SMOLLM, "BF16"),
]


def data_findings(program: str, path: Path) -> list[dict[str, Any]]:
    run = subprocess.run([program, "verify", "--json", path], capture_output=True)
    findings = json.loads(run.stdout)["models"][0]["findings"]
    return [found for found in findings if found["code"] in ("outlier-weight", "not-finite")]


def sound(program: str, names: list[str]) -> None:
    """Prints the alarms, and how near to one each model comes."""
    print("| Model | Files | Tensors | Alarms | Nearest to 32 | Nearest to 256 |")
    alarms = 0
    for name in names:
        files = real_models.sound_files(name)
        found = [finding for path in files for finding in data_findings(program, path)]
        ratios = [
            (t.margin, t.ratio(t.peak), f"`{t.name}`, {t.kind.name}")
            for path in files
            for t in tensors_of(path)
        ]
        margins = sorted({margin for margin, _, _ in ratios})
        nearest = [max(ratio for ratio in ratios if ratio[0] == margin) for margin in margins]
        cells = [name, len(files), len(ratios), len(found)]
        cells += [f"{ratio:.1f} ({where})" for _, ratio, where in nearest]
        print("|", " | ".join(map(str, cells)), "|", flush=True)
        for finding in found:
            print(finding["message"], file=sys.stderr)
        alarms += len(found)
    sys.exit(alarms > 0)


def perplexity(model: Path) -> float:
    output = model.with_name("logits.bin")
    command: list[str | Path] = ["llama-results", "-m", model, "-p", TEXT, "-o", output]
    command += ["-t", "1", "-c", "256", "--no-repack", "--fit", "off"]
    subprocess.run(command, check=True, capture_output=True, timeout=600)
    tokens, logits = (np.array(tensor.data) for tensor in gguf.GGUFReader(output).tensors)
    rows = logits.reshape(len(tokens), -1)[:-1].astype(np.float64)
    with np.errstate(all="ignore"):
        rows -= rows.max(axis=1, keepdims=True)
        losses = np.log(np.exp(rows).sum(axis=1)) - rows[np.arange(len(rows)), tokens[1:]]
        return float(np.nan_to_num(np.exp(losses.mean()), nan=math.inf))


@dataclass
class Flip:
    in_matrix: bool
    # The perplexity, as a multiple of the sound model's.
    harm: float
    # The largest weight in the block, as a multiple of what is usual.
    ratio: float
    is_found: bool


def choose_bit(tensors: list[Tensor], chance: random.Random) -> tuple[Tensor, int, int, int]:
    """One of all the bits in the scales' exponents that are 0, so that a flip makes a scale larger.

    Returns its tensor and block, the offset of its scale in the block, and its number in the scale.
    """
    bits = [len(t.blocks) * len(t.scales) * len(t.scale_format[1]) for t in tensors]
    while True:
        tensor = chance.choices(tensors, bits)[0]
        block, at = chance.randrange(len(tensor.blocks)), chance.choice(tensor.scales)
        bit = chance.choice(tensor.scale_format[1])
        if not tensor.blocks[block, at + bit // 8] >> bit % 8 & 1:
            return tensor, block, at, bit


def flips_in(program: str, model: Path, count: int, seed: str) -> Iterator[Flip]:
    """Norms and biases have so few bits that they get a fifth of the flips to themselves."""
    tensors, before, chance = tensors_of(model), perplexity(model), random.Random(seed)
    for number in range(count):
        among = [tensor for tensor in tensors if tensor.is_matrix == (number % 5 > 0)]
        tensor, block, at, bit = choose_bit(among, chance)
        scale = tensor.start + block * tensor.blocks.shape[1] + at
        flip_bit(model, scale, bit)
        found = data_findings(program, model)
        for finding in found:
            is_placed = finding["code"] == "not-finite" or finding["offset"] == scale
            if finding["tensor"] != tensor.name or not is_placed:
                sys.exit(f"the flip is at {scale} in {tensor.name}, but: {finding['message']}")
        ratio = tensor.ratio(tensor.size_of(tensor.blocks[block]))
        flip = Flip(tensor.is_matrix, perplexity(model) / before, ratio, bool(found))
        flip_bit(model, scale, bit)
        print(seed, tensor.name, scale, bit, flip, file=sys.stderr, flush=True)
        yield flip


def flip_bit(path: Path, number_at: int, bit: int) -> None:
    with path.open("r+b") as file:
        file.seek(number_at + bit // 8)
        byte = file.read(1)[0]
        file.seek(-1, 1)
        file.write(bytes([byte ^ 1 << bit % 8]))


def print_row(label: str, flips: list[Flip]) -> None:
    cells = [label, str(len(flips))]
    for low, high in [(RUINOUS, math.inf), (HARMFUL, RUINOUS), (0, HARMFUL)]:
        among = [flip for flip in flips if low < flip.harm <= high]
        cells.append(f"{sum(flip.is_found for flip in among)} of {len(among)}")
    print("|", " | ".join(cells), "|", flush=True)


def flipped(program: str, count: int, seed: int) -> None:
    """Prints how many flips are found, by their harm."""
    print("| File | Flips | Ruinous | Harmful | Others |")
    every: list[Flip] = []
    for name, kind in FLIPPED:
        source = real_models.model_in(name, kind)
        with tempfile.TemporaryDirectory(dir=real_models.FOLDER) as folder:
            model = Path(shutil.copy(source, folder))
            flips = list(flips_in(program, model, count, f"{seed}-{source.stem}"))
        print_row(source.stem, flips)
        every += flips
    print_row("All matrices", [flip for flip in every if flip.in_matrix])
    print_row("All norms and biases", [flip for flip in every if not flip.in_matrix])
    harmful = [flip for flip in every if flip.in_matrix and flip.harm > HARMFUL]
    for margin in (4, 8, 16, 32, 64, 128, 256):
        above = sum(not flip.ratio <= margin for flip in harmful)
        print(f"{above} of {len(harmful)} harmful or ruinous flips in matrices exceed {margin}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/outlier-rule", description=__doc__)
    parser.add_argument("verb", choices=["sound", "flips"])
    parser.add_argument("models", nargs="*", default=[*real_models.MODELS], help="for sound")
    parser.add_argument("--gguf", default="target/release/gguf")
    parser.add_argument("--count", type=int, default=100, help="flips in each file")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    if arguments.verb == "sound":
        sound(arguments.gguf, arguments.models)
    else:
        flipped(arguments.gguf, arguments.count, arguments.seed)


if __name__ == "__main__":
    main()
