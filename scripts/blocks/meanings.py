"""Reads meanings.txt, and writes the rules that depend on more than one statement."""

import functools
import re
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

WINDOW = ".attention.sliding_window"
PATTERN = ".attention.sliding_window_pattern"
RECURRENT = ".attention.recurrent_layers"
KINDS = "a block with the kind of attention of block {block}."

# The conditions under which an architecture has a sliding window, as its source has them.
WINDOW_CONDITIONS = {
    "": [],
    "n_swa > 0": [f"{WINDOW} > 0"],
    "found_swa && n_swa > 0": [f"{WINDOW} > 0"],
    "not found_swa && n_swa == 0": ["not window_is_off"],
    "n_layer == 64": ["trunk_blocks == 64"],
    "not ml.get_arr(LLM_KV_ATTENTION_SLIDING_WINDOW_PATTERN, is_swa_impl, false)": [],
}


class Older(Enum):
    """What the older llama.cpp does with an array in the place of an architecture's period."""

    LACKS_ARCHITECTURE = auto()
    USES_ARRAY = auto()
    IGNORES_ARRAY = auto()


class Meaning(NamedTuple):
    kind: str
    subject: str
    # The other lines, as blocks.txt gets them.
    lines: list[str]
    # A regular expression for the statements that it is about.
    source: str
    # The architectures in which they mean this, if that is not all of them.
    only: list[str]
    # It is only for the architectures that the older llama.cpp knows.
    only_older: bool

    @property
    def paragraph(self) -> str:
        return "\n".join([f"{self.kind} {self.subject}", *self.lines])

    def explains(self, architecture: str, statement: str) -> bool:
        is_for_it = not self.only or architecture in self.only
        return is_for_it and bool(self.source and re.search(self.source, statement))


@functools.cache
def of_kind(kind: str) -> list[Meaning]:
    found = []
    for paragraph in Path(__file__).with_suffix(".txt").read_text().split("\n\n"):
        head, *lines = paragraph.splitlines()
        if head.startswith(f"{kind} "):
            fields = dict(line.strip().partition(" ")[::2] for line in lines)
            others = [
                line for line in lines if line.split()[0] not in ("source", "only", "only-older")
            ]
            source, only = fields.get("source", ""), fields.get("only", "").split()
            subject = head.removeprefix(f"{kind} ")
            found.append(Meaning(kind, subject, others, source, only, "only-older" in fields))
    return found


def full_attention(name: str, tests: list[str], period: str, key: str, older: Older) -> str:
    array_counts = older is not Older.IGNORES_ARRAY
    lines = [
        f"same {' and '.join([f'length {key} == 0'] * array_counts + tests)}",
        f"period {period}",
        "says Every {nth} block uses full attention, and later blocks would change places.",
    ]
    if not array_counts:
        lines.append(f"remark-if length {key} > 0")
        lines.append(f"remark Older versions of llama.cpp ignore the array {key[1:]}.")
    return "\n  ".join([f"rule {name}", *lines])


def needed_kinds(name: str, conditions: list[str], kind: str, who: str = "llama.cpp needs") -> str:
    """llama.cpp stops at an input that no block uses, such as the mask of the sliding window."""
    formula = f"if {' and '.join(conditions)} then {kind} else 0" if conditions else kind
    return "\n  ".join(
        [f"rule {name}-kinds", f"kinds {formula}", "stops-loader", f"says {who} {KINDS}"]
    )


def by_array(key: str, is_full: str) -> str:
    return f"(if length {key} > 0 then not {key} else {is_full})"


def window(default: str, is_first_full: bool, conditions: list[str], older: Older) -> list[str]:
    period = f"if has_period then {PATTERN} else {default}"
    is_full = f"{'block' if is_first_full else '(block + 1)'} % ({period}) == 0"
    shift = full_attention("window", [*conditions, is_full], period, PATTERN, older)
    # The newest llama.cpp can do without blocks that have full attention. Older ones cannot.
    kinds = [
        f"{'not' if older is Older.LACKS_ARCHITECTURE else '1 +'} {by_array(PATTERN, is_full)}"
    ]
    kinds += [f"1 + ({is_full})"] * (older is Older.IGNORES_ARRAY)
    who = "Some llama.cpp versions need"
    return [shift, *(needed_kinds("window", conditions, kind, who) for kind in kinds)]


def recurrent(older: Older) -> list[str]:
    is_full = "(block + 1) % interval == 0"
    shift = full_attention("recurrent", [is_full], "interval", RECURRENT, older)
    if older is Older.IGNORES_ARRAY:
        # It cannot load a model in which the array differs from the period anyway.
        shift += f"\n  unless length {RECURRENT} > 0 and ({RECURRENT} == 0) != ({is_full})"
    kinds = needed_kinds("recurrent", [], f"1 + {by_array(RECURRENT, is_full)}")
    return [f"{shift}\n  stops-loader", kinds]
