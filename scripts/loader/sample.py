"""A made-up model, and what the loader asked of it."""

import re
from dataclasses import dataclass
from typing import Any

from header import Keys
from probe import Probe, Trace

ARCHITECTURE = "general.architecture"


@dataclass
class Sample:
    # A leading dot stands for the architecture: ".block_count" is "llama.block_count".
    keys: Keys
    absent_tensors: frozenset[str]
    trace: Trace

    @property
    def is_accepted(self) -> bool:
        return self.trace.refusal is None

    @property
    def cause(self) -> str:
        """The refusal without its numbers, so that it is the same for each failure of one test."""
        return re.sub(r"(?<![:\d])-?\d+", "#", self.trace.refusal or "")


def with_short_names(architecture: str, by_key: dict[str, Any]) -> dict[str, Any]:
    own = architecture + "."
    return {
        name.removeprefix(architecture) if name.startswith(own) else name: item
        for name, item in by_key.items()
    }


def try_model(probe: Probe, keys: Keys, absent_tensors: frozenset[str] = frozenset()) -> Sample:
    architecture = keys[ARCHITECTURE].content
    full = {architecture * name.startswith(".") + name: value for name, value in keys.items()}
    trace = probe.trace(full, absent_tensors)
    trace.reads = with_short_names(architecture, trace.reads)
    return Sample(keys, absent_tensors, trace)
