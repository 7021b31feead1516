"""Reads meanings.txt, and writes the rules that depend on more than one statement."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

WINDOW = ".attention.sliding_window"
PATTERN = ".attention.sliding_window_pattern"
RECURRENT = ".attention.recurrent_layers"
BOTH_KINDS = "llama.cpp needs at least one block with the kind of attention of block {block}."

# The conditions under which an architecture has a sliding window, as its source has them.
WINDOW_CONDITIONS = {
    "": [],
    "n_swa > 0": [f"{WINDOW} > 0"],
    "found_swa && n_swa > 0": [f"{WINDOW} > 0"],
    "not found_swa && n_swa == 0": ["not window_is_off"],
    "n_layer == 64": ["trunk_blocks == 64"],
    "not ml.get_arr(LLM_KV_ATTENTION_SLIDING_WINDOW_PATTERN, is_swa_impl, false)": [],
}


class Meaning(NamedTuple):
    kind: str
    subject: str
    # The other lines, as blocks.txt gets them.
    lines: list[str]
    # A regular expression for the statements that it is about.
    source: str
    # The architectures in which they mean this, if that is not all of them.
    only: list[str]

    @property
    def paragraph(self) -> str:
        return "\n".join([f"{self.kind} {self.subject}", *self.lines])

    def explains(self, architecture: str, statement: str) -> bool:
        is_for_it = not self.only or architecture in self.only
        return is_for_it and re.search(self.source, statement) is not None


@functools.cache
def of_kind(kind: str) -> list[Meaning]:
    found = []
    for paragraph in Path(__file__).with_suffix(".txt").read_text().split("\n\n"):
        head, *lines = paragraph.splitlines()
        if head.startswith(f"{kind} "):
            fields = dict(line.strip().partition(" ")[::2] for line in lines)
            others = [line for line in lines if line.split()[0] not in ("source", "only")]
            source, only = fields.get("source", ""), fields.get("only", "").split()
            found.append(Meaning(kind, head.removeprefix(f"{kind} "), others, source, only))
    return found


def full_attention(name: str, tests: list[str], period: str, key: str, array_counts: bool) -> str:
    """`array_counts` says that every llama.cpp lets an array in this key replace the period."""
    lines = [
        f"same {' and '.join([f'length {key} == 0'] * array_counts + tests)}",
        f"period {period}",
        "says Every {nth} block uses full attention, and later blocks would change places.",
    ]
    if not array_counts:
        lines.append(f"remark-if length {key} > 0")
        lines.append(f"remark Older versions of llama.cpp ignore the array {key[1:]}.")
    return "\n  ".join([f"rule {name}", *lines])


def both_kinds(name: str, tests: list[str], is_full: str) -> str:
    """llama.cpp stops at an input that no block uses, such as the mask of the sliding window."""
    lines = [f"kinds {' and '.join([*tests, is_full])}", "stops-loader", f"says {BOTH_KINDS}"]
    return "\n  ".join([f"rule {name}-kinds", *lines])


def by_array(key: str, is_full: str) -> str:
    return f"(if length {key} > 0 then not {key} else {is_full})"


def window(
    default: str, is_first_full: bool, conditions: list[str], array_counts: bool
) -> list[str]:
    period = f"if has_period then {PATTERN} else {default}"
    is_full = f"{'block' if is_first_full else '(block + 1)'} % ({period}) == 0"
    return [
        full_attention("window", [*conditions, is_full], period, PATTERN, array_counts),
        both_kinds("window", conditions, by_array(PATTERN, is_full)),
        *([] if array_counts else [both_kinds("window", conditions, is_full)]),
    ]


def recurrent(array_counts: bool) -> list[str]:
    is_full = "(block + 1) % interval == 0"
    rule = full_attention("recurrent", [is_full], "interval", RECURRENT, array_counts)
    if not array_counts:
        # A version that ignores the array cannot load a model in which it differs from the period.
        rule += f"\n  unless length {RECURRENT} > 0 and ({RECURRENT} == 0) != ({is_full})"
    return [f"{rule}\n  stops-loader", both_kinds("recurrent", [], by_array(RECURRENT, is_full))]
