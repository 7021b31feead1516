"""Holds `gguf inspect --memory` against the cache buffers that llama.cpp makes.

Run this as `scripts/loader-rules memory [ARCHITECTURE...]`. llama.cpp's test models have only a few
layers, so each is also tried with many layers, and with other windows and patterns.
"""

import argparse
import functools
import json
import multiprocessing
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import build
import header
import variants
from header import Keys, Tensors, Value

Model = tuple[Keys, Tensors]

# The context, and the cache type by its name and its id.
SETTINGS = [(5000, "f16", 1), (300, "f32", 0), (33000, "q8_0", 8)]
TOLERANCE = 0.02
# Each key is left out, and given each of these values.
OTHER_VALUES = {
    "attention.sliding_window": [0, 700],
    "attention.sliding_window_pattern": [3],
    "attention.shared_kv_layers": [3],
    "attention.indexer.types": [],
    "attention.kv_source_map": [],
    "attention.recurrent_layers": [],
    "context_length": [1 << 20],
    "num_loops": [3],
    "ssm.group_count": [5],
}


def with_layers(model: Model, count: int) -> Model:
    """Repeats the last block."""
    keys, tensors = dict(model[0]), dict(model[1])
    name = f"{keys['general.architecture'].content}.block_count"
    old = keys[name].content
    for key, value in model[0].items():
        if value.is_array and len(value.content) == old and not key.startswith("tokenizer."):
            keys[key] = Value(value.type, value.content + value.content[-1:] * (count - old))
    keys[name] = Value("u32", count)
    for tensor, form in model[1].items():
        if tensor.startswith(f"blk.{old - 1}."):
            for block in range(old, count):
                tensors[re.sub(r"\d+", str(block), tensor, count=1)] = form
    return keys, tensors


def variations(model: Model) -> Iterator[tuple[str, Model]]:
    keys, tensors = with_layers(model, 14)
    yield "14 layers", (keys, tensors)
    architecture = keys["general.architecture"].content
    for ending, values in OTHER_VALUES.items():
        name = f"{architecture}.{ending}"
        if name in keys:
            yield f"no {ending}", ({k: v for k, v in keys.items() if k != name}, tensors)
        for value in values:
            yield f"{ending} = {value}", (keys | {name: Value("u32", value)}, tensors)
    yield "64 layers", with_layers(model, 64)


def check(
    llama: build.LlamaCpp, arguments: argparse.Namespace, path: Path
) -> list[tuple[str, str, str]]:
    """Returns the group, the verdict and a description of each case that llama.cpp accepts."""
    model = header.read(path)
    cases = [("test models", "as it is", model, setting) for setting in SETTINGS[:1]]
    cases += [("other settings", "as it is", model, setting) for setting in SETTINGS[1:]]
    cases += [("variations", what, other, SETTINGS[0]) for what, other in variations(model)]
    if arguments.made_up:
        others = variants.made_up_models(llama, model[0]["general.architecture"].content)
        cases += [
            ("made up", "made up", other, SETTINGS[0]) for other in others[: arguments.made_up]
        ]
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for group, what, (keys, tensors), (tokens, kind, type_id) in cases:
            file = Path(folder, "m.gguf")
            header.write(file, keys, tensors)
            question = f"{file} {tokens} {type_id}\n"
            probe = [build.memory_probe(llama)]
            answer = subprocess.run(probe, input=question, capture_output=True, text=True).stdout
            if not answer.strip().isdigit():
                continue
            flags = ["--memory", "--json", "--ctx", str(tokens), "--cache-type", kind]
            run = subprocess.run([arguments.gguf, "inspect", file, *flags], capture_output=True)
            ours, theirs = json.loads(run.stdout)["memory"]["cache"], int(answer)
            is_right = ours is not None and abs(ours - theirs) <= TOLERANCE * theirs
            verdict = "right" if is_right else "not known" if ours is None else "wrong"
            results.append((group, verdict, f"{path.stem}, {what}, {kind}: {ours}, not {theirs}"))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architectures", nargs="*", default=[""])
    parser.add_argument("--gguf", default="target/release/gguf")
    parser.add_argument("--made-up", type=int, default=0, help="how many for each, which is slow")
    arguments = parser.parse_args()
    llama, wanted = build.prepare(), tuple(arguments.architectures)
    build.memory_probe(llama)
    paths = [path for path in llama.test_models if path.name.startswith(wanted)]
    counts: Counter[tuple[str, str]] = Counter()
    with multiprocessing.Pool() as pool:
        for results in pool.imap(functools.partial(check, llama, arguments), paths):
            for group, verdict, description in results:
                counts[group, verdict] += 1
                if verdict == "wrong" or (group, verdict) == ("test models", "not known"):
                    print(f"{verdict}: {description}", flush=True)
    for (group, verdict), count in sorted(counts.items()):
        print(f"{group}: {count} {verdict}")
    sys.exit(not counts or any(verdict == "wrong" for _, verdict in counts))


if __name__ == "__main__":
    main()
