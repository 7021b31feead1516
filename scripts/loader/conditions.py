"""Learns under which condition the loader does something, from rows where it did and did not.

A learned condition may be too narrow, but it is never true in a row where the loader did not do
that thing. So a rule errs on the side of finding nothing.
"""

import functools
import math
import operator
import re

import numpy as np
from expression import ALWAYS, NEVER, Expression, Mask, Table
from numpy.typing import NDArray

Bits = NDArray[np.uint64]
MOST_TESTS, MOST_ALTERNATIVES, FIRST_TESTS_TRIED = 5, 5, 4
# Among a thousand tests, some fit a few samples by chance. Each test must earn this much evidence.
BITS_PER_TEST = 11
# These tests are part of the true conditions in most architectures, so they are no sign of a guess.
USUAL_TEST = re.compile(
    r"(not )?(is_\w+|has-tensor blk\S+weight)|block \S+ (trunk_blocks|.leading_dense_block_count)"
    r"|\.(nextn_predict_layers|expert_count) \S+ 0"
)
MOST_UNUSUAL_TESTS = 3


def packed(rows: Mask) -> Bits:
    padding = [(0, 0)] * (rows.ndim - 1) + [(0, -rows.shape[-1] % 64)]
    return np.packbits(np.pad(rows, padding), axis=-1).view(np.uint64)


def count(bits: Bits) -> NDArray[np.int64]:
    return np.asarray(np.bitwise_count(bits).sum(axis=-1, dtype=np.int64))


class Conditions:
    def __init__(self, table: Table, tests: list[Expression]) -> None:
        self.table = table
        varying = [test for test in tests if 0 < np.count_nonzero(table[test]) < len(table)]
        self.tests = [form for test in varying for form in (test, ~test)]
        truths = [rows for test in varying for rows in (table[test] != 0, table[test] == 0)]
        self.bits = packed(np.array(truths, dtype=np.bool_).reshape(len(self.tests), len(table)))
        self.learned: dict[tuple[bytes, bytes, bytes], Expression] = {}

    def learn(self, yes: Mask, no: Mask, subject: str = "") -> Expression:
        """A condition for the rows `yes`, which does not depend on the key or tensor `subject`."""
        if not yes.any():
            return NEVER
        if not no.any():
            return ALWAYS
        allowed = np.array([subject not in test.subjects for test in self.tests], dtype=np.bool_)
        question = yes.tobytes(), no.tobytes(), allowed.tobytes()
        if question not in self.learned:
            self.learned[question] = self.cover(yes, no, allowed)
        return self.learned[question]

    def cover(self, yes: Mask, no: Mask, allowed: Mask) -> Expression:
        alternatives: list[Expression] = []
        simple: list[Expression] = []
        while yes.any() and len(alternatives) < MOST_ALTERNATIVES:
            chosen = self.best_conjunction(packed(yes), packed(no), allowed)
            if not chosen:
                break
            condition = functools.reduce(operator.and_, (self.tests[at] for at in sorted(chosen)))
            covered = yes & (self.table[condition] != 0)
            samples_for, samples_against = map(self.table.count_samples, (covered, no))
            # This is the logarithm of the number of ways to pick these samples among both kinds.
            evidence = math.log2(math.comb(samples_for + samples_against, samples_for))
            # Wrong rules mostly come from explaining the last few rows, so those need more.
            if evidence < BITS_PER_TEST * (len(chosen) + 1 + len(alternatives)):
                break
            unusual = sum(not USUAL_TEST.fullmatch(self.tests[at].text) for at in chosen)
            if unusual > MOST_UNUSUAL_TESTS:
                break
            alternatives.append(condition)
            simple += [condition] if unusual <= 1 else []
            yes = yes & ~covered
        # If rows are left, the true condition cannot be said with our tests. Then the longer
        # alternatives are likely to be mere patches.
        kept = simple if yes.any() else alternatives
        return functools.reduce(operator.or_, kept) if kept else NEVER

    def gains(self, yes: Bits, no: Bits, allowed: Mask) -> NDArray[np.float64]:
        """FOIL's information gain for each test."""
        kept, wrong = count(self.bits & yes), count(self.bits & no)
        before = math.log2(count(yes) / (count(yes) + count(no)))
        after = np.log2(np.maximum(kept, 1) / np.maximum(kept + wrong, 1))
        return np.where(allowed, kept * (after - before), 0)

    def best_conjunction(self, yes: Bits, no: Bits, allowed: Mask) -> list[int]:
        starts = np.argsort(-self.gains(yes, no, allowed), kind="stable")[:FIRST_TESTS_TRIED]
        found = [self.grow(int(start), yes, no, allowed) for start in starts if allowed[start]]

        def merit(chosen: list[int]) -> tuple[int, int]:
            return int(count(self.where(chosen, yes))), -len(chosen)

        return max(filter(None, found), key=merit, default=[])

    def where(self, chosen: list[int], rows: Bits) -> Bits:
        return functools.reduce(operator.and_, (self.bits[at] for at in chosen), rows)

    def grow(self, start: int, yes: Bits, no: Bits, allowed: Mask) -> list[int]:
        chosen = [start]
        while self.where(chosen, no).any():
            if len(chosen) > MOST_TESTS + 1 or not self.where(chosen, yes).any():
                return []
            gains = self.gains(self.where(chosen, yes), self.where(chosen, no), allowed)
            if gains.max() <= 0:
                return []
            chosen.append(int(gains.argmax()))
        for test in list(chosen):
            others = [at for at in chosen if at != test]
            if not self.where(others, no).any():
                chosen = others
        return chosen if len(chosen) <= MOST_TESTS else []
