"""Measures how well the `loader` check agrees with llama.cpp, on models that have one fault each.

Run this as `scripts/loader-rules measure [-v] [--seed N] [MODEL...]`. The default is llama.cpp's
test models. It fails if a good model draws a finding, or if a target is missed.
"""

import argparse
import json
import math
import random
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import build
import header
from header import Keys, Tensor, Tensors, Value
from probe import Probe

LEAST_CAUGHT, MOST_FALSE_ALARMS = 0.90, 0.05

# A fault changes the model, and returns what it did.
Fault = Callable[[Keys, Tensors, random.Random], str]


def pick_key(keys: Keys, chance: random.Random, test: Callable[[Value], object] = bool) -> str:
    """The test models have many keys of 0 that no loader reads. A fault in those shows nothing."""
    names = [name for name, value in keys.items() if value.content and test(value)]
    return chance.choice([name for name in names if name != "general.architecture"])


def drop_key(keys: Keys, _: Tensors, chance: random.Random) -> str:
    name = pick_key(keys, chance)
    del keys[name]
    return name


def add_key(keys: Keys, _: Tensors, chance: random.Random) -> str:
    own = keys["general.architecture"].content + "."
    common = ["expert_count", "nextn_predict_layers", "leading_dense_block_count", "unheard_of"]
    unset = [name for name, value in keys.items() if name.startswith(own) and value == ("u32", 0)]
    name = chance.choice(unset + [own + name for name in common if own + name not in keys])
    keys[name] = Value("u32", chance.choice([1, 2, 64]))
    return f"{name} = {keys[name].content}"


def retype_key(keys: Keys, _: Tensors, chance: random.Random) -> str:
    name = pick_key(keys, chance)
    old = keys[name]
    kind = chance.choice(
        [kind for kind in ["u32", "i32", "u64", "f32", "string"] if kind != old.type]
    )
    sample = {"string": "1", "f32": 1.0}.get(kind, 1)
    keys[name] = Value(kind, (sample,) * len(old.content) if old.is_array else sample)
    return f"{name} as {kind}"


def resize_key(keys: Keys, _: Tensors, chance: random.Random) -> str:
    name = pick_key(keys, chance, lambda v: v.is_array or (v.type == "u32" and v.content < 1 << 30))
    kind, old = keys[name]
    if keys[name].is_array:
        keys[name] = Value(kind, chance.choice([old[:-1], old + old[-1:]]))
        return f"{name} from {len(old)} to {len(keys[name].content)} items"
    keys[name] = Value(kind, chance.choice([old + 1, old * 2, old // 2]))
    return f"{name} from {old} to {keys[name].content}"


def pick_tensor(tensors: Tensors, chance: random.Random) -> str:
    """Half of a test model's tensors are optional scales, which real models seldom have."""
    names = [name for name in tensors if not name.endswith("scale") or chance.random() < 0.1]
    return chance.choice(names)


def drop_tensor(_: Keys, tensors: Tensors, chance: random.Random) -> str:
    name = pick_tensor(tensors, chance)
    del tensors[name]
    return name


def add_tensor(_: Keys, tensors: Tensors, chance: random.Random) -> str:
    like = pick_tensor(tensors, chance)
    usual = ["attn_q_norm", "attn_qkv", "ffn_gate", "ffn_gate_inp", "post_ffw_norm", "attn_sinks"]
    names = [like.replace("weight", "bias"), like.replace("blk.0.", "blk.99."), "mm.0.weight"]
    names += [f"blk.{chance.randint(0, 1)}.{chance.choice(usual)}.weight" for _ in range(2)]
    name = chance.choice([name for name in names if name not in tensors])
    tensors[name] = tensors[like]
    return name


def retype_tensor(_: Keys, tensors: Tensors, chance: random.Random) -> str:
    name = pick_tensor(tensors, chance)
    tensors[name] = tensors[name]._replace(type=1 if tensors[name].type == 0 else 0)
    return name


def resize_tensor(_: Keys, tensors: Tensors, chance: random.Random) -> str:
    name = pick_tensor(tensors, chance)
    dims, at = list(tensors[name].dims), chance.randrange(len(tensors[name].dims))
    dims[at] = chance.choice([dims[at] * 2, dims[at] + 32])
    tensors[name] = Tensor(tuple(dims), tensors[name].type)
    return f"{name} dim {at}"


FAULTS: list[Fault] = [drop_key, add_key, retype_key, resize_key]
FAULTS += [drop_tensor, add_tensor, retype_tensor, resize_tensor]


def findings(gguf: str, paths: list[Path]) -> list[list[str]]:
    """What `gguf verify --quick` says of each file."""
    command = [gguf, "verify", "--quick", "--json", *map(str, paths)]
    models = json.loads(subprocess.run(command, capture_output=True).stdout)["models"]
    by_path = {model["path"]: [f["message"] for f in model["findings"]] for model in models}
    return [by_path[str(path)] for path in paths]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--gguf", default="target/release/gguf")
    parser.add_argument("--seed", default="1")
    parser.add_argument(
        "--repeats", type=int, default=2, help="of each kind of fault, in each model"
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="list each disagreement")
    arguments = parser.parse_args()
    llama = build.prepare()
    probe, models = Probe(llama.probe), arguments.models or llama.test_models
    scratch = tempfile.TemporaryDirectory()
    folder = Path(scratch.name)

    alarms = [message for found in findings(arguments.gguf, models) for message in found]
    print(f"{len(models)} good models: {len(alarms)} findings")
    print(*alarms, sep="\n")

    counts: Counter[tuple[str, bool]] = Counter()
    for model in models:
        (keys, tensors), chance = header.read(model), random.Random(arguments.seed + model.name)
        runs = probe.load(model).refusal is None
        cases = {}
        for number, fault in enumerate(FAULTS * arguments.repeats):
            changed = dict(keys), dict(tensors)
            cases[folder / f"{number}.gguf"] = f"{fault.__name__} {fault(*changed, chance)}"
            (folder / f"{number}.gguf").unlink(missing_ok=True)
            header.write(folder / f"{number}.gguf", *changed)
        for (path, what), found in zip(
            cases.items(), findings(arguments.gguf, [*cases]), strict=True
        ):
            verdict = probe.load(path)
            fails_later = verdict.loads and runs and verdict.refusal is not None
            outcome = "fails later" if fails_later else "loads" if verdict.loads else "refused"
            counts[outcome, bool(found)] += 1
            if arguments.verbose and bool(found) == (outcome == "loads"):
                print(f"{outcome}: {model.name}: {what}: {found[0] if found else verdict.refusal}")

    def share_with_finding(outcome: str) -> float:
        total = counts[outcome, True] + counts[outcome, False]
        share = counts[outcome, True] / total if total else math.nan
        print(f"{outcome}: {counts[outcome, True]} of {total} have a finding ({share:.1%})")
        return share

    caught, _, false_alarms = map(share_with_finding, ["refused", "fails later", "loads"])
    sys.exit(bool(alarms) or caught < LEAST_CAUGHT or false_alarms > MOST_FALSE_ALARMS)


if __name__ == "__main__":
    main()
