"""Writes src/check/loader/rules.txt, by asking llama.cpp's loader about many made-up models.

docs/contributing/loader-rules.md explains the method.
Run this as `scripts/loader-rules learn [ARCHITECTURE...]`.
With architectures, it renews only their rules.
"""

import functools
import gc
import multiprocessing
import re
import sys
import textwrap
from pathlib import Path

import build
import header
import key_rules
import quantities
import sampling
import tensor_rules
import value_rules
from build import LlamaCpp
from expression import DEFINITIONS
from header import Keys
from probe import Probe
from sample import ARCHITECTURE, with_short_names
from texts import Texts

RULES = Path(__file__).parents[2] / "src" / "check" / "loader" / "rules.txt"
FEWEST_ACCEPTED_SAMPLES = 80

PREFACE = """\
# What llama.cpp's loader asks of each architecture. scripts/loader-rules writes this file; do not
# edit it. docs/contributing/loader-rules.md describes it."""


@functools.cache
def tools(llama: LlamaCpp) -> tuple[Probe, Texts, list[dict[str, int]]]:
    """Each process has its own."""
    probe = Probe(llama.probe)
    return probe, Texts(probe, llama.source), sampling.special_sizes(llama.source)


def keys_of(path: Path) -> Keys:
    keys, _ = header.read(path)
    return with_short_names(keys[ARCHITECTURE].content, keys)


def seeds(llama: LlamaCpp, architecture: str) -> list[Keys]:
    """Its test models, or if it has none, the keys of a plain model with and without experts."""
    own = [path for path in llama.test_models if path.stem.rpartition("-")[0] == architecture]
    if own:
        return [keys_of(path) for path in own]
    plain = [
        keys_of(path) for path in llama.test_models if path.stem in ("llama-dense", "llama-moe")
    ]
    more = {"tokenizer.ggml.token_type_count": header.Value("u32", 2)}
    return [{name: value for name, value in keys.items() if is_set(value)} | more for keys in plain]


def is_set(value: header.Value) -> bool:
    return bool(value.content) and (not value.is_array or value.type == "string")


def rules_for(llama: LlamaCpp, architecture: str) -> list[str]:
    probe, texts, special = tools(llama)
    probe.restart()
    # The garbage collector would spend a third of the time on the samples, which are all in use.
    gc.disable()
    gc.collect()
    sampler = sampling.Sampler(probe, architecture, texts.for_sampling)
    sampler.explore(seeds(llama, architecture))
    if sum(sample.is_accepted for sample in sampler.samples) < FEWEST_ACCEPTED_SAMPLES:
        refusals = [sample.trace.refusal for sample in sampler.samples if not sample.is_accepted]
        print(f"{architecture}: no rules; the loader says {refusals[-1:]}", file=sys.stderr)
        return []
    variables = quantities.variables(sampler, [s for s in special if sampler.is_special(s)])
    sampler.mix(list(variables.keys), variables.special_sizes)
    rules = list(value_rules.learn(sampler))
    accepted = [sample for sample in sampler.samples if sample.is_accepted]
    rules += [
        *key_rules.learn(accepted, variables, texts),
        *tensor_rules.learn(accepted, variables),
    ]
    unexplained = [rule.split()[1] for rule in rules if "unknown" in rule.split()]
    remark = f"; dims not fully explained: {' '.join(unexplained)}" if unexplained else ""
    print(f"{architecture}: {len(accepted)} samples, {len(rules)} rules{remark}", file=sys.stderr)
    return rules


def word_lines(start: str, words: list[str]) -> str:
    indent = f"  {start} "
    return textwrap.fill(
        " ".join(words),
        100,
        initial_indent=indent,
        subsequent_indent=indent,
        break_on_hyphens=False,
    )


def rules_in_file() -> dict[str, list[str]]:
    rules: dict[str, list[str]] = {}
    for paragraph in RULES.read_text().split("\n\n") if RULES.exists() else []:
        rule, *holders = paragraph.split("\n  in ")
        for architecture in " ".join(holders).split():
            rules.setdefault(architecture, []).append(rule)
    return rules


def write(start: list[str], rules: dict[str, list[str]]) -> None:
    holders: dict[str, list[str]] = {}
    for architecture in sorted(rules):
        for rule in dict.fromkeys(rules[architecture]):
            holders.setdefault(rule, []).append(architecture)
    paragraphs = [f"{rule}\n{word_lines('in', names)}" for rule, names in sorted(holders.items())]
    RULES.write_text("\n\n".join(start + paragraphs) + "\n")


def version_of(llama: LlamaCpp) -> str:
    settings = (llama.source / "CMakeLists.txt").read_text()
    return ".".join(re.findall(r"set\(LLAMA_VERSION_(?:MAJOR|MINOR|PATCH) (\d+)\)", settings))


def common_paragraphs(llama: LlamaCpp, architectures: list[str]) -> list[str]:
    probe = Probe(llama.probe)
    texts = Texts(probe, llama.source)
    plain = sampling.Sampler(probe, "llama", texts.for_sampling).start_from(
        seeds(llama, "llama")[0]
    )
    assert plain is not None
    keys = plain.keys | {sampling.TOKENS: sampling.tokens(200)}
    lists = {"architectures": architectures, **texts.tokenizer_lists(keys)}
    paragraphs = [PREFACE, f"commit {llama.commit}", f"version {version_of(llama)}"]
    paragraphs += [f"list {name}\n{word_lines('has', words)}" for name, words in lists.items()]
    return paragraphs + [f"define {name} {meaning.text}" for name, meaning in DEFINITIONS.items()]


def main() -> None:
    llama = build.prepare()
    known = sorted(set(Probe(llama.probe).architectures()) - {"(unknown)"})
    chosen = sys.argv[1:] or [name for name in known if name != "clip"]
    start, rules = common_paragraphs(llama, known), rules_in_file() if sys.argv[1:] else {}
    with multiprocessing.Pool() as pool:
        learned = pool.imap(functools.partial(rules_for, llama), chosen)
        for architecture, own_rules in zip(chosen, learned, strict=True):
            rules[architecture] = own_rules
            write(start, rules)


if __name__ == "__main__":
    main()
