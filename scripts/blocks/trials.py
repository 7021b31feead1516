"""Changes a model's blocks with the real binary, and lets llama.cpp judge the result."""

import re
import shutil
import subprocess
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import gguf
from made_up import ModelFile, Recipe
from oracle import Oracle

GGUF = Path(__file__).parents[2] / "target" / "debug" / "gguf"

# The verdicts on a drop that gguf makes.
EXACT, RUNS, WRONG = "exact", "runs, but cannot be compared", "WRONG"
# The verdicts on a drop that it refuses, by what happens if that is overruled.
DIFFERS, FAILS = "refused; gives other logits", "refused; does not load or run"
SAME, UNTESTED = "refused; gives the same logits", "refused; cannot be compared"

# Writes the model, with these blocks silenced.
Writer = Callable[[Path, Collection[int]], Path]


class Trial(NamedTuple):
    verdict: str
    remark: str
    # The blocks that a refusal suggests instead.
    suggested: list[tuple[int, ...]]


class Bench:
    def __init__(self, oracles: list[Oracle], folder: Path) -> None:
        """The first oracle runs every model. The others are asked where they can."""
        self.oracles, self.folder = oracles, folder
        # A copy, so that a new build does not disturb a campaign.
        self.gguf = shutil.copy(GGUF, folder)
        self.input, self.output = folder / "in.gguf", folder / "out.gguf"

    def edit(self, model: Path, output: Path, *flags: str) -> subprocess.CompletedProcess[str]:
        for old in self.folder.glob(f"{output.name}*"):
            old.unlink()
        command = [str(self.gguf), "edit", str(model), "-o", str(output), *flags]
        return subprocess.run(command, capture_output=True, text=True, timeout=600)

    def drop(self, write: Writer, blocks: Sequence[int], can_be_silenced: bool) -> Trial:
        write(self.input, blocks)
        flags = ["--drop-blocks", ",".join(map(str, blocks))]
        ended = self.edit(self.input, self.output, *flags)
        if ended.returncode == 0:
            is_same, error = self.compare()
            if error or (can_be_silenced and not is_same):
                return Trial(WRONG, error or "the logits differ", [])
            return Trial(EXACT if can_be_silenced else RUNS, "", [])
        forced = self.edit(self.input, self.output, *flags, "--allow-unloadable")
        if ended.returncode != 3 or forced.returncode != 0:
            return Trial(WRONG, f"gguf failed: {ended.stderr} {forced.stderr}", [])
        is_same, error = self.compare()
        verdict = (SAME if is_same else DIFFERS) if can_be_silenced else UNTESTED
        examples = re.findall(r"(?:such as|or drop) (\d+)(?:-(\d+))?", ended.stderr)
        suggested = [tuple(range(int(first), int(last or first) + 1)) for first, last in examples]
        reason = "".join(ended.stderr.splitlines()[1:2]).strip()
        return Trial(FAILS if error else verdict, reason, suggested)

    def compare(self) -> tuple[bool, str]:
        """Whether the output has the input's logits, and the error if it does not run."""
        is_same = True
        for oracle in self.oracles:
            before = oracle.run(self.input)
            if before.error and oracle is self.oracles[0]:
                return False, f"the input does not run: {before.error}"
            if before.logits:
                after = oracle.run(self.output)
                if after.error:
                    return False, f"{oracle.program.name}: {after.error}"
                is_same = is_same and after.logits == before.logits
        return is_same, ""

    def silence_shows(self, write: Writer, block: int) -> bool:
        """If it did not, equal logits would prove nothing."""
        whole = self.oracles[0].run(write(self.input, []))
        return whole.logits != self.oracles[0].run(write(self.input, [block])).logits

    def strip_and_graft(self, recipe: Recipe, blocks: int, heads: int) -> str:
        """Returns what is wrong, if anything is."""
        ModelFile(recipe.with_blocks(blocks, heads)).write(self.input)
        without = ModelFile(recipe.with_blocks(blocks)).write(self.folder / "without.gguf")
        grafted = self.folder / "grafted.gguf"
        if (ended := self.edit(self.input, self.output, "--drop", "mtp")).returncode != 0:
            return f"the strip failed: {ended.stderr}"
        if contents(self.output) != contents(without):
            return "the stripped model is not the model that was made without MTP blocks"
        if (outcome := self.compare()) != (True, ""):
            return f"the stripped model has other logits {outcome[1]}"
        ended = self.edit(self.output, grafted, "--take", "mtp", "--from", str(self.input))
        if ended.returncode != 0:
            return f"the graft failed: {ended.stderr}"
        if contents(grafted) != contents(self.input):
            return "the grafted model is not the original"
        grafted.replace(self.output)
        outcome = self.compare()
        return "" if outcome == (True, "") else f"the grafted model has other logits {outcome[1]}"


def contents(path: Path) -> tuple[object, object]:
    """The keys and tensors as gguf-py reads them, in no order, and without any padding."""
    reader = gguf.GGUFReader(path)
    fields = [f for f in reader.fields.values() if not re.search(r"^GGUF\.|padding", f.name)]
    keys = {field.name: (field.types, field.contents()) for field in fields}
    tensors = {t.name: (t.tensor_type, list(t.shape), t.data.tobytes()) for t in reader.tensors}
    return keys, tensors
