"""Learns when each tensor of an architecture is required, when it is unused, and its shape."""

from collections.abc import Iterator

import gguf
import numpy as np
import quantities
from conditions import Conditions
from expression import NEVER, UNKNOWN, Column, Table, has_tensor
from formulas import Formulas
from probe import NO_BLOCK, Requests
from sample import Sample

MOST_DIMS = 4


def learn(samples: list[Sample], variables: quantities.Variables) -> Iterator[str]:
    """`samples` were all accepted. Each rule is one paragraph of rules.txt."""
    tests, sizes = quantities.conditions(variables), quantities.sizes(variables.keys)
    # Some tensors are numbered by something else than the blocks. Any number is allowed in those.
    unchecked = {
        pattern
        for sample in samples
        for block, requests in sample.trace.blocks.items()
        if block >= sample.keys[".block_count"].content
        for pattern in requests
    }
    rows = [(index, block) for index, sample in enumerate(samples) for block in blocks_of(sample)]
    in_blocks = [samples[index].trace.blocks.get(block, {}) for index, block in rows]
    in_no_block = [sample.trace.blocks.get(NO_BLOCK, {}) for sample in samples]
    seen = set(unchecked)
    for conditions, requests in [
        (Conditions(Table(samples), quantities.for_whole_model(tests, variables)), in_no_block),
        (Conditions(Table(samples, rows), tests), in_blocks),
    ]:
        formulas = Formulas(conditions, sizes)
        distinct = list({id(in_row): in_row for in_row in requests}.values())
        position = {id(in_row): at for at, in_row in enumerate(distinct)}
        for_rows = [position[id(in_row)] for in_row in requests]
        for pattern in sorted({pattern for in_row in distinct for pattern in in_row}):
            seen.add(pattern)
            if pattern.count("#") > 1:
                unchecked.add(pattern)
            elif pattern not in unchecked:
                yield rule(pattern, facts_of(pattern, distinct)[for_rows], formulas)
    architecture = samples[0].keys["general.architecture"].content
    for pattern in sorted(unchecked | never_requested(architecture, seen)):
        yield f"tensor {pattern}\n  unchecked"


def blocks_of(sample: Sample) -> list[int]:
    """Of many blocks, the first and last few and one of each kind are enough."""
    count = sample.keys[".block_count"].content
    one_of_each = {id(requests): block for block, requests in sample.trace.blocks.items()}
    chosen = {*range(7), *range(count - 3, count), *one_of_each.values()}
    return sorted(block for block in chosen if 0 <= block < count)


def facts_of(pattern: str, blocks: list[Requests]) -> Column:
    """For each block: whether the tensor is used, required, reshaped and of one shape; its dims."""
    facts = np.zeros((len(blocks), 4 + MOST_DIMS), dtype=np.int64)
    for at, requests in enumerate(blocks):
        if (request := requests.get(pattern)) is not None:
            dims = (*(request.dims or ()), *[1] * MOST_DIMS)[:MOST_DIMS]
            facts[at] = (True, request[0], request[1], request.dims is not None, *dims)
    return facts


def rule(pattern: str, facts: Column, formulas: Formulas) -> str:
    is_used, is_required, may_be_reshaped, has_dims = (facts[:, :4] != 0).T
    traces = [sample.trace for sample in formulas.table.samples]
    is_sized_by_file = any(pattern in trace.sized_by_file for trace in traces)

    lines = [f"tensor {pattern}"]
    if not is_sized_by_file and (has_dims == is_used).all():
        shape = [formulas.learn(dims, is_used) for dims in facts[:, 4:].T]
        while len(shape) > 1 and (facts[is_used, 3 + len(shape)] == 1).all():
            shape.pop()
        if any(dim is not UNKNOWN for dim in shape):
            lines += [f"  dim {dim.text}" for dim in shape]
            lines += ["  may-be-reshaped"] if may_be_reshaped.any() else []

    # "required" is asked only of a tensor that is absent, and "unused" only of one that is present.
    is_absent = is_present = np.full(len(facts), True)
    if any(pattern in trace.looked_at for trace in traces):
        is_present = formulas.table[has_tensor(pattern)] != 0
        is_absent = ~is_present
    # The loader refuses many samples that have a tensor of a made-up shape, so the rest mislead.
    if is_sized_by_file:
        is_present = np.full(len(facts), False)
    for word, yes, rows in [("required", is_required, is_absent), ("unused", ~is_used, is_present)]:
        condition = formulas.conditions.learn(rows & yes, rows & ~yes, subject=pattern)
        lines += [f"  {word} {condition.text}"] if condition is not NEVER else []
    return "\n".join(lines)


def never_requested(architecture: str, seen: set[str]) -> set[str]:
    """Tensors that gguf-py lists for this architecture. Perhaps no sample was of their variant."""
    ids = {name: identifier for identifier, name in gguf.MODEL_ARCH_NAMES.items()}
    listed = gguf.MODEL_TENSORS.get(ids[architecture], []) if architecture in ids else []
    stems = {gguf.TENSOR_NAMES[tensor].format(bid="#", xid="#") for tensor in listed}
    stems -= seen | {pattern.rpartition(".")[0] for pattern in seen}
    return {f"{stem}.{ending}" for stem in stems for ending in ["weight", "bias"]}
