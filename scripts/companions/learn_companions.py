"""Writes the tables of projectors and tokenizers, by asking llama.cpp's own code.

docs/contributing/loader-rules.md explains the method. Run this as
`scripts/loader-rules learn-companions`.
"""

import itertools
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import build
import header
from build import LlamaCpp
from header import Value
from learn import RULES, word_lines

PROJECTORS = RULES.parent / "projector" / "projectors.txt"
TOKENIZERS = RULES.parents[1] / "tokenizers.txt"
PREFACE = """\
# {}. scripts/loader-rules writes this file; do not
# edit it. docs/contributing/loader-rules.md describes it."""

RUNS = 180
# With fewer runs that came to an end, something optional could be taken for required.
FEWEST_RUNS = 30
KEY_READERS = {"bool": "bool", "i32": "i32", "u32": "u32", "f32": "f32", "string": "string"}
KEY_READERS |= {"arr_f32": "[f32]", "arr_int": "[i32]"}
BLOCK = re.compile(r"\.blk\.\d+\.")
NUMBER = re.compile(r"\.\d+\.")


@dataclass
class Run:
    """What the loader asked of one made-up projector."""

    blocks: int
    # Each key that it read: its type, whether it is required, and its number or length.
    keys: dict[str, tuple[str, bool, int]] = field(default_factory=dict)
    asked_for: set[str] = field(default_factory=set)
    required: set[str] = field(default_factory=set)
    # The first dim of each tensor that was there. The other dims are the next three numbers.
    present: dict[str, int] = field(default_factory=dict)
    width: int | None = None


def replace_once(pattern: str, replacement: str, text: str) -> str:
    text, count = re.subn(pattern, replacement, text, count=1)
    if count == 0:
        sys.exit(f"mtmd-model.cpp no longer has {pattern}: update {__file__}")
    return text


def build_probe(llama: LlamaCpp) -> Path:
    source, program = Path(__file__).with_name("companion_probe.cpp"), llama.folder / "companions"
    if program.exists() and program.stat().st_mtime > source.stat().st_mtime:
        return program
    mtmd = llama.source / "tools" / "mtmd"
    text = (mtmd / "mtmd-model.cpp").read_text()
    for reader, kind in KEY_READERS.items():
        call = f'return probe::read(key, "{kind}", output, required);'
        text = replace_once(rf"(void get_{reader}\(.*\{{)", rf"\1 {call}", text)
    text = replace_once(
        r"(auto get_tensor = .*\{)", r"\1 return probe::tensor(name, required);", text
    )
    text = replace_once(r"// load data\n", "return;\n", text)
    text = text.replace("throw std::runtime_error(", "probe::ignore(")
    (llama.folder / "traced-mtmd-model.cpp").write_text(text)
    folders = [llama.folder, mtmd, *(llama.source / name for name in ["include", "ggml/include"])]
    libraries = llama.folder / "build" / "bin"
    command: list[str | Path] = ["c++", "-std=c++17", "-w", *(f"-I{path}" for path in folders)]
    command += [source, "-o", program, f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
    subprocess.run([*command, "-lllama", "-lggml", "-lggml-base"], check=True)
    return program


def ask(*command: str | Path) -> list[list[str]]:
    run = subprocess.run(command, check=True, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    return [line.split("\t") for line in run.stdout.decode().splitlines()]


def types_by_encoder(llama: LlamaCpp) -> dict[str, list[str]]:
    """A type that neither takes images nor takes sound is one that makes sound."""
    mtmd = llama.source / "tools" / "mtmd"
    table = re.findall(
        r'\{ *(PROJECTOR_TYPE_\w+), *"(.+?)" *\}', (mtmd / "mtmd-impl.h").read_text()
    )
    code, types = (mtmd / "mtmd.cpp").read_text(), {}
    for encoder in ["vision", "audio"]:
        start = code.index(f"void init_{encoder}() {{")
        switch = code[start : code.index(f"unexpected {encoder} projector type", start)]
        types[encoder] = [name for constant, name in table if f"case {constant}:" in switch]
    # The loader replaces this old name with a type for each encoder, before those two functions.
    for names in types.values():
        names.append("qwen2.5o")
    others = [name for _, name in table if name not in types["vision"] + types["audio"]]
    return {
        encoder: sorted(set(names)) for encoder, names in (types | {"gen.audio": others}).items()
    }


def trace(probe: Path, empty_file: Path, kind: str, encoder: str) -> list[Run]:
    runs: list[Run] = []
    for what, *fields in ask(probe, "projector", empty_file, kind, encoder, str(RUNS)):
        if what == "run":
            runs.append(Run(int(fields[0])))
        elif what == "width":
            runs[-1].width = int(fields[0])
        elif what == "key":
            name, key_type, required, number = fields
            was_required = name in runs[-1].keys and runs[-1].keys[name][1]
            runs[-1].keys[name] = key_type, was_required or required == "1", int(number)
        else:
            name, required, first_dim = fields
            runs[-1].asked_for.add(name)
            if required == "1":
                runs[-1].required.add(name)
            if first_dim != "0":
                runs[-1].present[name] = int(first_dim)
    return runs


def key_rules(runs: list[Run]) -> Iterator[str]:
    for name, (kind, _, _) in runs[0].keys.items():
        if all(name in run.keys and run.keys[name][0] == kind for run in runs):
            form = f"items {kind[1:-1]}" if kind.startswith("[") else f"scalar {kind}"
            is_required = all(run.keys[name][1] for run in runs)
            yield f"key {name}\n  {form}" + "\n  required" * is_required


def pattern_of(name: str) -> str:
    return BLOCK.sub(".blk.#.", name, count=1)


def need_of(pattern: str, runs: list[Run]) -> str | None:
    """The lines of a tensor's rule, or None if it is not known when the loader requires it."""
    cases = [
        (run, str(block)) for run in runs for block in range(run.blocks if "#" in pattern else 1)
    ]
    is_required = [pattern.replace("#", block) in run.required for run, block in cases]
    if all(is_required):
        return ""
    if sum(is_required) < FEWEST_RUNS or is_required.count(False) < FEWEST_RUNS:
        return None
    names = cases[0][0].asked_for
    for other in sorted({pattern_of(name) if "#" in pattern else name for name in names}):
        named = [(run, other.replace("#", block)) for run, block in cases]
        # Only a tensor that the loader always looks for can be the cause, and not another effect.
        if other != pattern and all(name in run.asked_for for run, name in named):
            is_present = [name in run.present for run, name in named]
            if is_present == is_required:
                return f"\n  if {other}"
            if is_present == [not it for it in is_required]:
                return f"\n  unless {other}"
    return None


def tensor_rules(runs: list[Run]) -> Iterator[str]:
    names = {name for run in runs for name in run.required}
    of_blocks = {pattern: need_of(pattern, runs) for pattern in set(map(pattern_of, names)) - names}
    others = {
        name: need_of(name, runs) for name in names if of_blocks.get(pattern_of(name)) is None
    }
    for name, need in (of_blocks | others).items():
        if need is not None:
            yield f"tensor {name}{need}"


Formula = Callable[[Run], int]


def width_formula(runs: list[Run]) -> str | None:
    """The first line and the fields of a rule that gives the width of each of these runs."""
    last = max(runs, key=lambda run: len(run.present))

    def dim(name: str, index: int) -> Formula:
        return lambda run: run.present.get(name, -4) + index

    def number(name: str) -> Formula:
        return lambda run: run.keys[name][2] if name in run.keys else -1

    def count(pattern: str) -> Formula:
        return lambda run: 1 + sum(NUMBER.sub(".#.", name) == pattern for name in run.present)

    bases = {f"{name}\n  dim {i}": dim(name, i) for name in last.present for i in range(4)}
    bases |= {name: number(name) for name in last.keys if name.endswith(".projection_dim")}
    factors: dict[str, Formula] = {"": lambda run: 1}
    arrays = [name for name, (kind, _, _) in last.keys.items() if kind == "[i32]"]
    factors |= {f"\n  times-length {name}": number(name) for name in arrays}
    patterns = sorted({NUMBER.sub(".#.", name) for name in last.present} - set(last.present))
    factors |= {f"\n  again-for-each {pattern}": count(pattern) for pattern in patterns}
    divisors = {text: base for text, base in bases.items() if (last.width or 0) % base(last) == 0}
    for (base_text, base), (text, factor) in itertools.product(divisors.items(), factors.items()):
        if all(base(run) * factor(run) == run.width for run in runs):
            return f"width {base_text}{text}"
    return None


def width_rules(runs: list[Run]) -> list[str]:
    runs = [run for run in runs if run.width is not None]
    if len(runs) < FEWEST_RUNS:
        return []
    if formula := width_formula(runs):
        return [formula]
    for name in sorted(set.intersection(*(run.asked_for for run in runs))):
        has, lacks = ([run for run in runs if (name in run.present) == it] for it in [True, False])
        if min(len(has), len(lacks)) >= FEWEST_RUNS:
            if (first := width_formula(has)) and (second := width_formula(lacks)):
                return [f"{first}\n  if {name}", f"{second}\n  unless {name}"]
    return []


def projector_rules(llama: LlamaCpp, probe: Path, folder: Path) -> dict[str, list[str]]:
    header.write(folder / "empty.gguf", {}, {})
    rules = {}
    for encoder, kinds in types_by_encoder(llama).items():
        for kind in kinds:
            name, runs = f"{encoder}/{kind}", trace(probe, folder / "empty.gguf", kind, encoder)
            rules[name] = ["list types"]
            if len(runs) < FEWEST_RUNS:
                print(f"{name}: no rules; only {len(runs)} runs came to an end", file=sys.stderr)
                continue
            widths = width_rules(runs)
            rules[name] += [*key_rules(runs), *tensor_rules(runs), *widths]
            if not widths:
                print(f"{name}: no rule for the width", file=sys.stderr)
    return rules


def listed(name: str) -> list[str]:
    paragraph = RULES.read_text().split(f"\nlist {name}\n")[1].split("\n\n")[0]
    return [word for line in paragraph.splitlines() for word in line.split()[1:]]


def tokenizer_rules(probe: Path, folder: Path) -> dict[str, list[str]]:
    """What llama.cpp assumes of each kind of tokenizer, and of each `pre` that changes this."""
    names = listed("tokenizers")
    names += map(
        "/".join, itertools.product(listed("tokenizers-with-pre"), listed("pre-tokenizers"))
    )
    texts = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    common = {
        "general.architecture": Value("string", "llama"),
        "tokenizer.ggml.tokens": Value("string", tuple(texts)),
        "tokenizer.ggml.merges": Value("string", ("a b",)),
    }
    files: dict[tuple[str, bool], str] = {}
    for name, refuses_bos in itertools.product(names, [False, True]):
        kind, _, pre = name.partition("/")
        keys = common | {"tokenizer.ggml.model": Value("string", kind)}
        # WordPiece is the one kind that has no byte tokens.
        if kind != "bert":
            keys["tokenizer.ggml.token_type"] = Value("i32", (2, 3, 3) + (6,) * 256)
        keys |= {"tokenizer.ggml.pre": Value("string", pre)} if pre else {}
        keys |= {"tokenizer.ggml.add_bos_token": Value("bool", False)} if refuses_bos else {}
        files[name, refuses_bos] = str(folder / f"{len(files)}.gguf")
        header.write(Path(files[name, refuses_bos]), keys, {})
    answers = {path: rest for path, *rest in ask(probe, "tokenizers", *files.values())}
    rules: dict[str, list[str]] = {}
    for name in names:
        if files[name, False] not in answers:
            print(f"{name}: no rule; llama.cpp did not load it", file=sys.stderr)
            continue
        family, adds_bos, adds_eos, bos, eos = answers[files[name, False]]
        always = " always" * (answers[files[name, True]][1] == "1")
        lines = [f"family {family}", *[f"adds-bos{always}"] * int(adds_bos)]
        lines += ["adds-eos"] * int(adds_eos)
        lines += [f"{token} {id}" for token, id in [("bos", bos), ("eos", eos)] if id != "-1"]
        rule = ["\n  ".join(lines)]
        if rule != rules.get(name.partition("/")[0]):
            rules[name] = rule
    return rules


def write(path: Path, title: str, rules: dict[str, list[str]]) -> None:
    holders: dict[str, list[str]] = {}
    for name in sorted(rules):
        for rule in rules[name]:
            holders.setdefault(rule, []).append(name)
    paragraphs = [f"{rule}\n{word_lines('in', names)}" for rule, names in sorted(holders.items())]
    path.write_text("\n\n".join([PREFACE.format(title), *paragraphs]) + "\n")


def main() -> None:
    llama = build.prepare()
    probe = build_probe(llama)
    with tempfile.TemporaryDirectory() as folder:
        rules = projector_rules(llama, probe, Path(folder))
        write(PROJECTORS, "What llama.cpp asks of each type of projector", rules)
        rules = tokenizer_rules(probe, Path(folder))
        write(TOKENIZERS, "What llama.cpp assumes of each tokenizer", rules)


if __name__ == "__main__":
    main()
