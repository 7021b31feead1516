"""Writes src/check/blocks/blocks.txt from llama.cpp's source.

docs/contributing/block-rules.md explains the method. Run this as `scripts/block-rules learn`.
"""

import functools
import re
import sys
import tempfile
from pathlib import Path

import build
import header
import made_up
import meanings
import oracle
from build import LlamaCpp
from header import Value
from learn import rules_in_file, version_of, word_lines
from made_up import ModelFile
from meanings import Older
from model_source import Source, Statement
from sample import ARCHITECTURE

RULES = Path(__file__).parents[2] / "src" / "check" / "blocks" / "blocks.txt"
PREFACE = """\
# What llama.cpp does with a block's number. scripts/block-rules writes this file; do not edit it.
# docs/contributing/block-rules.md describes it."""


@functools.cache
def older_knows(architecture: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.gguf")
        header.write(path, {ARCHITECTURE: Value("string", architecture)}, {})
        return "unknown model architecture" not in oracle.packaged().run(path).error


def in_older(llama: LlamaCpp, architecture: str, key: str) -> Older:
    """Runs a model with and without an array in this key."""
    if not older_knows(architecture):
        return Older.LACKS_ARCHITECTURE
    plain = made_up.recipes(llama, architecture)[0].with_keys({key: None})
    # No period gives this array.
    irregular = Value("bool", tuple(block not in (1, 3, 9) for block in range(12)))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.gguf")
        recipe = (made_up.runnable(plain, oracle.newest(llama), path, 12) or plain).with_blocks(12)
        by_period, by_array = (
            oracle.packaged().run(ModelFile(recipe.with_keys({key: value})).write(path)).logits
            for value in (None, irregular)
        )
    has_effect = by_period and by_array and by_array != by_period
    return Older.USES_ARRAY if has_effect else Older.IGNORES_ARRAY


def rules_of(llama: LlamaCpp, architecture: str, statement: Statement) -> list[str] | None:
    """None if it is not known what the statement means."""
    if call := re.match(r"load_swa_pattern\(ml, (\d+)(, true)?\)", statement.text):
        if (conditions := meanings.WINDOW_CONDITIONS.get(statement.condition)) is None:
            return None
        older = in_older(llama, architecture, meanings.PATTERN)
        return meanings.window(call[1], bool(call[2]), conditions, older)
    if re.search(r"is_recr_impl.*\(i \+ 1\) % full_attn_interval != 0", statement.text):
        return meanings.recurrent(in_older(llama, architecture, meanings.RECURRENT))
    if rules := explanations("rule", architecture, statement):
        return [
            rule.paragraph for rule in rules if not rule.only_older or older_knows(architecture)
        ]
    return [] if explanations("harmless", architecture, statement) else None


def explanations(kind: str, architecture: str, statement: Statement) -> list[meanings.Meaning]:
    return [m for m in meanings.of_kind(kind) if m.explains(architecture, statement.text)]


def with_sizes(rule: str, statements: list[Statement]) -> str:
    """Puts the number of blocks in the place of a size's name, such as <27B>."""
    cases = (re.match(r"case (\d+): type = LLM_TYPE_(\w+);", s.text) for s in statements)
    blocks = {case[2]: case[1] for case in cases if case}
    return re.sub(r"<(\d+B)>", lambda size: blocks[size[1]], rule)


def subjects(kind: str, loader_rules: list[str]) -> list[str]:
    """The names of the keys or the tensors that these rules of the loader are about."""
    return [rule.split()[1] for rule in loader_rules if rule.startswith(f"{kind} ")]


def key_paragraphs(source: Source, loader_rules: dict[str, list[str]]) -> list[str]:
    """Also lists the arrays that have nothing to do with blocks."""
    for_blocks = set(re.findall(r"LLAMA_MAX_LAYERS> +(\w+)", source.read("llama-hparams.h")))
    code = "\n".join([source.read("llama-model.cpp"), *source.files.values()])
    fields: dict[str, list[str]] = {}
    others = set()
    calls = re.findall(r"get_(key_or_arr|arr)\((LLM_KV_\w+), *([\w.]+)(.*)", code)
    for form, constant, target, rest in calls:
        name = source.key_names[constant]
        if target.removeprefix("hparams.") not in for_blocks:
            others.add(name)
            continue
        found = fields.setdefault(name, [])
        found.append("for-each-block")
        if form == "key_or_arr":
            found += ["or-one-for-all", *["trunk-only"] * ("n_layer()" in rest)]
    for meaning in meanings.of_kind("key"):
        fields.setdefault(meaning.subject, []).extend(line.strip() for line in meaning.lines)

    paragraphs = []
    for name, lines in sorted(fields.items()):
        readers = [a for a in sorted(loader_rules) if name in subjects("key", loader_rules[a])]
        body = [f"  {line}" for line in dict.fromkeys(lines)]
        paragraphs.append("\n".join([f"key {name}", *body, word_lines("in", readers)]).rstrip())
    others = {name for name in others - set(fields) if name.startswith(".")}
    return [f"list other-arrays\n{word_lines('has', sorted(others))}", *paragraphs]


def main() -> None:
    llama = build.prepare()
    source, loader_rules = Source(llama.source), rules_in_file()
    holders: dict[str, list[str]] = {}
    lists: dict[str, list[str]] = {"architectures": [], "reuse-blocks": [], "mtp": []}
    for architecture in sorted(source.classes):
        statements = source.statements(architecture)
        uses = [statement for statement in statements if statement.uses_block_number]
        tensors = subjects("tensor", loader_rules.get(architecture, []))
        if any(explanations("reuse", architecture, use) for use in uses):
            lists["reuse-blocks"].append(architecture)
            continue
        if not any(re.match(r"(enc\.)?blk\.#.*weight", name) for name in tensors):
            print(f"{architecture}: left out; the loader's rules show no blocks", file=sys.stderr)
            continue
        learned = [rules_of(llama, architecture, use) for use in uses]
        if None in learned:
            unknown = uses[learned.index(None)].text
            print(f"{architecture}: left out; no meaning is known for {unknown}", file=sys.stderr)
            continue
        lists["architectures"].append(architecture)
        if "blk.#.nextn.eh_proj.weight" in tensors:
            lists["mtp"].append(architecture)
        learned.append([rule.paragraph for rule in meanings.of_kind("rule") if not rule.source])
        for rule in dict.fromkeys(rule for rules in learned for rule in rules or []):
            holders.setdefault(with_sizes(rule, statements), []).append(architecture)

    paragraphs = [PREFACE, f"commit {llama.commit}", f"version {version_of(llama)}"]
    paragraphs += [f"list {name}\n{word_lines('has', words)}" for name, words in lists.items()]
    paragraphs += key_paragraphs(source, loader_rules)
    paragraphs += [definition.paragraph for definition in meanings.of_kind("define")]
    paragraphs += [f"{rule}\n{word_lines('in', names)}" for rule, names in sorted(holders.items())]
    RULES.write_text("\n\n".join(paragraphs) + "\n")


if __name__ == "__main__":
    main()
