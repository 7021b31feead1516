"""Learns which keys an architecture reads, in which types, and which of them it requires."""

from collections.abc import Iterator

import numpy as np
import quantities
from conditions import Conditions
from expression import ALWAYS, NEVER, UNKNOWN, Table
from formulas import Formulas
from probe import KeyRead
from sample import ARCHITECTURE, Sample
from texts import Texts

# The loader takes any of these for the items of an array of 32-bit integers.
INTEGER_ITEMS = ["u32", "i32", "bool"]


def learn(samples: list[Sample], variables: quantities.Variables, texts: Texts) -> Iterator[str]:
    """`samples` were all accepted. Each rule is one paragraph of rules.txt."""
    tests = quantities.for_whole_model(quantities.conditions(variables), variables)
    formulas = Formulas(Conditions(Table(samples), tests), [quantities.blocks, quantities.trunk])
    for name in sorted({name for sample in samples for name in sample.trace.reads}):
        reads = [sample.trace.reads.get(name, []) for sample in samples]
        is_read = np.array([bool(in_sample) for in_sample in reads])
        is_required = np.array([any(read.is_required for read in in_sample) for in_sample in reads])
        when_read = formulas.conditions.learn(is_read, ~is_read, subject=name)
        when_required = formulas.conditions.learn(is_required, ~is_required, subject=name)
        if name == ARCHITECTURE:
            continue
        lines = [f"key {name}", *forms(reads, formulas)]
        lines += [f"read {when_read.text}"] if when_read is not ALWAYS else []
        lines += [f"required {when_required.text}"] if when_required is not NEVER else []
        if "scalar string" in lines and name.startswith("."):
            accepted = texts.accepted(samples[int(is_read.argmax())].keys, name)
            lines += [f"texts {' '.join(accepted)}"] if accepted else []
        yield "\n  ".join(lines)


def forms(reads: list[list[KeyRead]], formulas: Formulas) -> Iterator[str]:
    """A key may be read in several ways, one after another. Then each of them is allowed."""
    ways = {(read.form, read.type) for in_sample in reads for read in in_sample}
    scalars = {kind for form, kind in ways if form in ("scalar", "per-block")}
    items = {kind for form, kind in ways if form in ("array", "per-block")}
    if scalars:
        yield f"scalar {' '.join(sorted(scalars))}"
    if items:
        kinds = INTEGER_ITEMS if items <= {"u32", "i32"} else sorted(items)
        yield f"items {' '.join(kinds)}"
    if any(form == "per-block" for form, _ in ways) and all(form != "array" for form, _ in ways):
        lengths = [{read.length for read in in_sample if read.length} for in_sample in reads]
        wanted = np.array([max(in_sample, default=0) for in_sample in lengths])
        formula = formulas.learn(wanted, np.array([len(in_sample) == 1 for in_sample in lengths]))
        if formula is not UNKNOWN:
            yield f"length {formula.text}"
