"""Looks for false alarms, in new made-up models that the loader accepts.

These come from the same kind of sampling as the rules do, but the rules have not seen them. Run
this as `scripts/loader-rules variants [ARCHITECTURE...]`.
"""

import argparse
import functools
import json
import multiprocessing
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import build
import header
import learn
import sampling
from header import Keys, Tensor, Tensors
from sample import Sample

MODELS_FOR_EACH = 100
LARGEST_FILE = 1 << 40


def tensors_of(sample: Sample) -> Tensors | None:
    """None if no file can give the loader what it had in this trace."""
    tensors: Tensors = {}
    for block, requests in sample.trace.blocks.items():
        for pattern, request in requests.items():
            is_absent = pattern in sample.absent_tensors
            if is_absent and not request.is_required:
                continue
            if request.dims is None or min(request.dims) < 1 or pattern.count("#") > 1:
                return None
            if is_absent and pattern in sample.trace.looked_at - sample.trace.sized_by_file:
                return None
            tensors[pattern.replace("#", str(block))] = Tensor(request.dims)
    return tensors if sum(tensor.size for tensor in tensors.values()) < LARGEST_FILE else None


def made_up_models(llama: build.LlamaCpp, architecture: str) -> list[tuple[Keys, Tensors]]:
    """Models that the loader accepts, with other sizes and keys than its test models have."""
    probe, texts, _ = learn.tools(llama)
    sampler = sampling.Sampler(probe, architecture, texts.for_sampling)
    sampler.random = random.Random(f"unseen {architecture}")
    sampler.explore(learn.seeds(llama, architecture))
    accepted = [sample for sample in sampler.samples if sample.is_accepted]
    models = [(s.keys, tensors) for s in reversed(accepted) if (tensors := tensors_of(s))]
    return [
        ({architecture * (name[0] == ".") + name: value for name, value in keys.items()}, tensors)
        for keys, tensors in models[:MODELS_FOR_EACH]
    ]


def false_alarms(llama: build.LlamaCpp, gguf: str, architecture: str) -> tuple[int, list[str]]:
    """Returns the number of models, and the first refusal that `gguf verify` claims for each."""
    models = made_up_models(llama, architecture)
    if not models:
        return 0, []
    with tempfile.TemporaryDirectory() as folder:
        for number, (keys, tensors) in enumerate(models):
            header.write(Path(folder, f"{number}.gguf"), keys, tensors)
        run = subprocess.run([gguf, "verify", "--quick", "--json", folder], capture_output=True)
    reports = json.loads(run.stdout)["models"]
    claims = [[f["message"] for f in r["findings"] if f["stops_llama_cpp"]] for r in reports]
    return len(models), [messages[0] for messages in claims if messages]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architectures", nargs="*", default=sorted(learn.rules_in_file()))
    parser.add_argument("--gguf", default="target/release/gguf")
    arguments = parser.parse_args()
    check = functools.partial(false_alarms, build.prepare(), arguments.gguf)
    total = wrong = 0
    with multiprocessing.Pool() as pool:
        results = pool.imap(check, arguments.architectures)
        for architecture, (count, alarms) in zip(arguments.architectures, results, strict=True):
            total, wrong = total + count, wrong + len(alarms)
            if alarms:
                print(f"{architecture}: {len(alarms)} of {count}, such as {alarms[0]}", flush=True)
    print(f"{wrong} of {total} models that the loader accepts are said to be refused")
    sys.exit(wrong > total * 0.05)


if __name__ == "__main__":
    main()
