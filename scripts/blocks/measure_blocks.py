"""Holds the rules in blocks.txt against llama.cpp. Run this as `scripts/block-rules measure`.

A block whose output projections are zero does nothing, so the model without it must give exactly
the same logits. docs/contributing/block-rules.md explains the method.
"""

import argparse
import os
import re
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import build
import gguf
import made_up
import oracle
from build import LlamaCpp
from header import Value
from learn_blocks import RULES
from made_up import ModelFile, Recipe
from meanings import PATTERN, RECURRENT
from model_source import Source
from trials import EXACT, RUNS, SAME, WRONG, Bench, Trial

BLOCKS, MIDDLE = 12, (5,)
DROPS = [(0,), MIDDLE, (6,), (11,), (3, 4, 5, 6), (2, 9), tuple(range(1, BLOCKS))]
PARTS = ["drops", "sizes", "mtp", "real"]

# In these, a block changes what passes through it even with its output projections at zero. In any
# other architecture, logits that differ are a fault.
CANNOT_BE_SILENCED = {
    # Each block normalizes the residual.
    *["bert", "jina-bert-v2", "jina-bert-v3", "nomic-bert", "nomic-bert-moe", "minimax-01"],
    # Each block mixes several residual streams, or the outputs of all earlier blocks.
    *["deepseek4", "deepseek41", "glm5-next", "xing4_0", "qwen4exp", "gemma3n", "zonos3"],
    # Each block scales the residual.
    "beam",
    # Their output needs other inputs than tokens.
    *["kokoro", "tiny-voca", "vllm-decision2"],
}

# Further models of an architecture, for the rules that its test model does not reach.
VARIANTS: dict[str, list[dict[str, int | None]]] = {
    "gemma4": [
        {".embedding_length_per_layer_input": 0},
        {".embedding_length_per_layer_input": 0, ".attention.shared_kv_layers": 0},
    ],
    "glm-dsa": [{".attention.indexer.types": None, ".context_length": 1 << 20}],
    "kimi-k3": [{".attn_res.block_size": 5}],
    "llama4": [{".attention.sliding_window": 0}],
    "minicpm": [{".residual_scale": None}],
    "qwen3vl": [{".n_deepstack_layers": 3}],
    "rwkv6": [{".rescale_every_n_layers": 4}, {".rescale_every_n_layers": 0}],
}


def can_be_silenced(recipe: Recipe, blocks: Sequence[int]) -> bool:
    # A block that starts a new residual, or that has taps on earlier blocks, never does nothing.
    group = recipe.keys.get(".attn_res.block_size")
    starts_residual = group is not None and any(block % group.content == 0 for block in blocks)
    has_taps = ".mudd.tap_indices" in recipe.keys and recipe.block_count - 1 in blocks
    return not (recipe.architecture in CANNOT_BE_SILENCED or starts_residual or has_taps)


def variants(recipe: Recipe) -> Iterator[tuple[str, Recipe]]:
    yield "as its test model", recipe
    periods = [PATTERN, RECURRENT, ".full_attention_interval"]
    if any(key in recipe.keys for key in periods):
        yield "with its default period", recipe.with_keys(dict.fromkeys(periods))
    if PATTERN in recipe.keys:
        yield "with a period of 2", recipe.with_keys({PATTERN: Value("u32", 2)})
    for changes in VARIANTS.get(recipe.architecture, []):
        values = {key: None if n is None else Value("u32", n) for key, n in changes.items()}
        yield f"with {changes}", recipe.with_keys(values)


class Campaign:
    def __init__(self, llama: LlamaCpp, bench: Bench) -> None:
        self.llama, self.bench, self.source = llama, bench, Source(llama.source)
        self.verdicts: Counter[str] = Counter()
        # By architecture: the verdicts on dropping one middle block from each of its models.
        self.middle: dict[str, set[str]] = {}
        self.with_mtp: list[str] = []

    def runnable(self, recipe: Recipe, blocks: int, heads: int = 0) -> Recipe | None:
        return made_up.runnable(recipe, self.bench.oracles[0], self.bench.input, blocks, heads)

    def note(self, title: str, verdict: str, remark: str) -> None:
        self.verdicts[verdict] += 1
        if verdict in (WRONG, SAME):
            print(f"{title}: {verdict}: {remark}", flush=True)

    def drop(self, title: str, model: ModelFile, blocks: Sequence[int]) -> Trial:
        trial = self.bench.drop(model.write, blocks, can_be_silenced(model.recipe, blocks))
        self.note(f"{title}, without {blocks}", trial.verdict, trial.remark)
        return trial

    def drops(self, architecture: str) -> None:
        self.middle[architecture] = set()
        for recipe in made_up.recipes(self.llama, architecture):
            for name, variant in variants(recipe):
                if sized := self.runnable(variant, BLOCKS):
                    model = ModelFile(sized.with_blocks(BLOCKS))
                    self.middle[architecture].add(self.drops_from(f"{architecture} {name}", model))

    def drops_from(self, title: str, model: ModelFile) -> str:
        """Also drops whatever a refusal suggests. Returns the verdict on the middle block."""
        is_testable = can_be_silenced(model.recipe, MIDDLE)
        if is_testable and not self.bench.silence_shows(model.write, MIDDLE[0]):
            self.note(title, WRONG, "silencing a block changes no logits")
        done = {blocks: self.drop(title, model, blocks) for blocks in DROPS}
        for blocks in sorted({blocks for trial in done.values() for blocks in trial.suggested}):
            trial = done.get(blocks) or self.drop(title, model, blocks)
            if trial.verdict not in (EXACT, RUNS, WRONG):
                self.note(title, WRONG, f"{blocks} is suggested, and then refused")
        return done[MIDDLE].verdict

    def sizes(self, architecture: str) -> None:
        """Drops the last block at each number of blocks that the architecture's source names."""
        texts = (statement.text for statement in self.source.statements(architecture))
        named = re.findall(r"(?:case|n_layer [=>]=) (\d+)", " ".join(texts))
        recipes = made_up.recipes(self.llama, architecture)[:1]
        for sized in filter(None, (self.runnable(recipe, BLOCKS) for recipe in recipes)):
            for count in sorted({int(number) for number in named if 1 < int(number) <= 128}):
                try:
                    model = ModelFile(sized.with_blocks(count))
                except ValueError:
                    continue
                if self.bench.oracles[0].run(model.write(self.bench.input)).logits:
                    self.drop(f"{architecture} with {count} blocks", model, [count - 1])

    def mtp(self, architecture: str) -> None:
        for recipe in made_up.recipes(self.llama, architecture)[:1]:
            for heads in (1, 2):
                if sized := self.runnable(recipe, 4, heads):
                    fault = self.bench.strip_and_graft(sized, 4, heads)
                    verdict = WRONG if fault else "MTP blocks stripped and grafted exactly"
                    self.note(f"{architecture} with {heads} MTP blocks", verdict, fault)
                    self.with_mtp += [architecture] * (heads == 1)
                elif heads == 1:
                    print(f"{architecture}: no model with an MTP block runs")

    def real(self) -> None:
        def write(path: Path, silenced: Collection[int]) -> Path:
            shutil.copyfile(Path(os.environ["GGUF_PEERS"], "smollm2-135m-f16.gguf"), path)
            for tensor in gguf.GGUFReader(path, "r+").tensors:
                found = re.fullmatch(r"blk\.(\d+)\.(attn_output|ffn_down)\.weight", tensor.name)
                if found and int(found[1]) in silenced:
                    tensor.data[...] = 0
            return path

        if not self.bench.silence_shows(write, 15):
            self.note("SmolLM2", WRONG, "silencing a block changes no logits")
        for blocks in ([0], [15], [29], [3, 24, 25, 26, 27]):
            trial = self.bench.drop(write, blocks, can_be_silenced=True)
            self.note(f"SmolLM2, without {blocks}", trial.verdict, trial.remark)
            print(f"SmolLM2, without {blocks}: {trial.verdict}")

    def report(self) -> None:
        groups: dict[str, list[str]] = {}
        for architecture, verdicts in self.middle.items():
            kinds = sorted({verdict.partition(";")[0] for verdict in verdicts})
            groups.setdefault(" or ".join(kinds) or "no model runs", []).append(architecture)
        for kind, names in sorted(groups.items()):
            print(f"A middle block, {kind}: {len(names)} architectures: {' '.join(names)}")
        print(f"MTP: {len(self.with_mtp)} architectures: {' '.join(self.with_mtp)}")
        for verdict, count in sorted({WRONG: 0, **self.verdicts}.items()):
            print(f"{count:6} {verdict}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/block-rules measure")
    parser.add_argument("architectures", nargs="*", help="default: all")
    parser.add_argument("--only", choices=PARTS, action="append", help="one part of the campaign")
    options = parser.parse_args()
    parts = options.only or PARTS[: -1 if options.architectures else None]
    llama = build.prepare()
    with_mtp = re.findall(r"list mtp\n(.*?)\n\n", RULES.read_text(), re.DOTALL)[0].split()
    with tempfile.TemporaryDirectory() as folder:
        campaign = Campaign(llama, Bench([oracle.newest(llama), oracle.packaged()], Path(folder)))
        for architecture in options.architectures or sorted(
            set(campaign.source.classes) - {"clip"}
        ):
            print(architecture, file=sys.stderr)
            if "drops" in parts:
                campaign.drops(architecture)
            if "sizes" in parts:
                campaign.sizes(architecture)
            if "mtp" in parts and architecture in with_mtp:
                campaign.mtp(architecture)
        if "real" in parts:
            campaign.real()
    campaign.report()
    sys.exit(campaign.verdicts[WRONG] > 0)


if __name__ == "__main__":
    main()
