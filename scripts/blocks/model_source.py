"""Finds the source of each architecture in llama.cpp, and its uses of a block's number."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

CAST = r"static_cast<\w+>\((\w+(\.\w+)?)\)"
OPERATOR = r"(?:[%*/<>+-]|[=!<>]=)"
# A block's number, and in the graph also the number of a physical block.
IN_GRAPH, IN_LOADER = r"(?:il|ip)", r"(?:il|ip|i)"
COUNT = r"(?:\w*n_layer(?:_all)?)"
OTHER_USES = [
    r"\btype [=!]= LLM_TYPE",
    r"layers\[0\]",
    r"load_swa_pattern|is_recr_impl\[\w+\] =",
    r"get_(key_or_)?arr\(LLM_KV_ATTENTION_(SLIDING_WINDOW_PATTERN|COMPRESS_RATIOS)",
    r"(float|sqrtf)\(n_layer",
    r"get_key\(LLM_KV_\w*(SHARED_KV|NUM_DEEPSTACK)",
    # A value that one block leaves for a later one.
    r"^ggml_tensor \* (prev_\w+|last_\w+|\w+_prev|\w+_first|\w+_state) = nullptr",
]


class Statement(NamedTuple):
    """One line, without comments, casts, texts and `hparams.`."""

    text: str
    # The `if` at the top level of the function that it is in, or that its `else` belongs to.
    condition: str
    is_in_loader: bool

    @property
    def uses_block_number(self) -> bool:
        # The head of a loop says only which blocks there are.
        text = re.sub(r"^for ?\(.*?;.*?;.*?\)", "", self.text)
        # This is the block's own item of an array, which moves with it.
        text = re.sub(r"(?<=\w)\((il|i)\)", "", text)
        number = f"(?:{IN_LOADER if self.is_in_loader else IN_GRAPH}|{COUNT})"
        in_formula = rf"\b{number}\)? ?{OPERATOR} ?[\w(]|[\w)] ?{OPERATOR} \(?{number}\b"
        return any(re.search(use, text) for use in [in_formula, *OTHER_USES])


def simplified(line: str) -> str:
    line = re.sub(r'"(\\.|[^"])*"', '""', line)
    line = re.sub(r"//.*|/\*.*?\*/", "", line)
    line = re.sub(CAST, r"\1", line)
    line = re.sub(r"\((u?int(\d\d_t)?|size_t)\) ?|\b(model\.)?hparams\.", "", line)
    line = re.sub(r"n_layer\(\)", "n_layer", line)
    return re.sub(r"\( ", "(", " ".join(line.split())).replace(" )", ")")


def statements_in(text: str) -> Iterator[Statement]:
    condition, is_in_loader = "", False
    for line in text.splitlines():
        if re.match(r"\w", line):
            is_in_loader = "::load_arch_" in line
        if re.match(r"    \S", line) and not line.startswith("    } else"):
            condition = ""
        yield Statement(simplified(line), condition, is_in_loader)
        if opened := re.match(r"    if \((.*)\) *\{", line):
            condition = simplified(opened[1])
        elif line.startswith("    } else"):
            condition = f"not {condition}"


class Source:
    def __init__(self, folder: Path) -> None:
        self.folder = folder / "src"
        self.files = {path: path.read_text() for path in sorted(self.folder.glob("models/*.cpp"))}
        declarations = self.read("models/models.h")
        self.declarations = dict(re.findall(r"(?ms)^struct (\w+)(.*?)^};", declarations))
        tables = self.read("llama-arch.cpp")
        names = dict(re.findall(r'\{ (LLM_ARCH_\w+), *"([^"]+)"', tables))
        keys = re.findall(r'\{ (LLM_KV_\w+), *"(?:%s)?([^"]+)"', tables)
        self.key_names: dict[str, str] = dict(keys)
        made = re.findall(r"case (LLM_ARCH_\w+):\s+return new (\w+)", self.read("llama-model.cpp"))
        self.classes: dict[str, str] = {names[constant]: name for constant, name in made}

    def read(self, name: str) -> str:
        return (self.folder / name).read_text()

    def statements(self, architecture: str) -> list[Statement]:
        return list(dict.fromkeys(self.of_class(self.classes[architecture], with_loader=True)))

    def of_class(self, name: str, with_loader: bool) -> Iterator[Statement]:
        """Its own code, that of its parent, and the graph of any class that it borrows one from."""
        for text in self.files.values():
            if re.search(rf"(?m)^(\w[^(:\n]*(::\w+[^(:\n]*)?[ *&])?{name}::", text):
                yield from (s for s in statements_in(text) if with_loader or not s.is_in_loader)
        head, _, body = self.declarations.get(name, "").partition("{")
        for parent in re.findall(r"public (\w+)", head):
            yield from self.of_class(parent, with_loader)
        for lender in re.findall(r"(?:using graph =|struct graph : public) (\w+)", body):
            yield from self.of_class(lender, with_loader=False)
