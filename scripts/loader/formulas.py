"""Learns the formula for a dim of a tensor, or for the length of an array."""

import itertools
import re
from collections.abc import Iterator

import numpy as np
from conditions import Conditions
from expression import NEVER, UNKNOWN, Column, Expression, Mask, choice, first, number
from quantities import FORMULAS, USUAL_MODELS

MOST_CASES, FEWEST_SAMPLES = 4, 12
ROWS_FOR_A_FIRST_LOOK, FINALISTS = 60, 12
FACTORS, DIVISORS = [1, 2, 3, 4, 5, 6, 8], [2, 4]


class Formulas:
    def __init__(self, conditions: Conditions, sizes: list[Expression]) -> None:
        self.conditions, self.table = conditions, conditions.table
        # The samples have few tokens, so a part of that number would fit small sizes by chance.
        self.sizes = self.distinct([s for s in sizes if not re.search("tokens|vocab", s.text)])
        self.whole = self.distinct([*sizes, *FORMULAS, *map(first, FORMULAS)])
        self.values = np.array([self.table[size] for size in self.sizes])
        self.learned: dict[tuple[bytes, bytes], Expression] = {}
        self.found: dict[tuple[bytes, bytes], Expression] = {}
        self.random = np.random.default_rng(0)

    def distinct(self, expressions: list[Expression]) -> list[Expression]:
        by_values: dict[bytes, Expression] = {}
        for expression in expressions:
            if (self.table[expression] > 1).any():
                by_values.setdefault(self.table[expression].tobytes(), expression)
        return list(by_values.values())

    def learn(self, wanted: Column, rows: Mask) -> Expression:
        """A formula that gives `wanted` in these rows, or "unknown" in those that it cannot."""
        question = wanted[rows].tobytes(), rows.tobytes()
        if question not in self.learned:
            self.learned[question] = self.without_doubt(wanted, rows)
        return self.learned[question]

    def without_doubt(self, wanted: Column, rows: Mask) -> Expression:
        formula = self.in_cases(wanted, rows, MOST_CASES)
        # Cases with any of these are mostly chance, and not what the loader does.
        if not any(words in formula.text for words in ["unknown", " or ", "has-tensor blk."]):
            return formula
        for is_usual in USUAL_MODELS:
            usual = rows & (self.table[is_usual] != 0)
            if (usual != rows).any() and self.fits_all(wanted, usual):
                return choice(is_usual, self.best(wanted, usual, usual), UNKNOWN)
        return UNKNOWN

    def fits_all(self, wanted: Column, rows: Mask) -> bool:
        if self.table.count_samples(rows) < 5 * FEWEST_SAMPLES:
            return False
        return bool((self.table[self.best(wanted, rows, rows)] == wanted)[rows].all())

    def in_cases(self, wanted: Column, rows: Mask, most_cases: int) -> Expression:
        if most_cases == 0 or self.table.count_samples(rows) < FEWEST_SAMPLES:
            return UNKNOWN
        unexplained = rows
        for _ in range(MOST_CASES):
            formula = self.best(wanted, rows, unexplained)
            fits = self.table[formula] == wanted
            if fits[rows].all():
                return formula
            # A row that two formulas fit by chance says nothing about which of them applies.
            fits_another = self.table[self.best(wanted, rows, rows & ~fits)] == wanted
            condition = self.conditions.learn(rows & fits & ~fits_another, rows & ~fits)
            if condition is not NEVER:
                others = rows & (self.table[condition] == 0)
                otherwise = self.in_cases(wanted, others, most_cases - 1)
                return choice(condition, formula, otherwise)
            # The commonest formula has no simple condition, but a rarer one may have.
            unexplained = unexplained & ~fits
            if self.table.count_samples(unexplained) < FEWEST_SAMPLES:
                break
        return UNKNOWN

    def best(self, wanted: Column, rows: Mask, unexplained: Mask) -> Expression:
        """The simplest formula of those that fit most of the unexplained rows."""
        question = wanted[rows].tobytes(), unexplained.tobytes()
        if question not in self.found:
            self.found[question] = self.search(wanted, rows, unexplained)
        return self.found[question]

    def search(self, wanted: Column, rows: Mask, unexplained: Mask) -> Expression:
        # Almost any product gives zero, so those rows say little.
        telling = unexplained & (wanted > 0) if (wanted[unexplained] > 0).any() else unexplained
        some = self.random.choice(np.flatnonzero(telling), ROWS_FOR_A_FIRST_LOOK)
        best, most = UNKNOWN, (0, 0)
        for stage in (self.products, self.sums):
            for formula in stage(wanted[some], some):
                fits = self.table[formula] == wanted
                merit = int((fits & telling).sum()), int((fits & rows).sum())
                if merit > most:
                    best, most = formula, merit
                if most[1] == rows.sum():
                    return best
            if most[0] == telling.sum():
                break
        return best

    def terms(self, some: Column) -> tuple[list[tuple[int, ...]], Column]:
        """Each size, and each product of two, as indexes into `sizes` and as values."""
        left, right = np.triu_indices(len(self.sizes))
        indexes: list[tuple[int, ...]] = [(at,) for at in range(len(self.sizes))]
        indexes += zip(left.tolist(), right.tolist(), strict=True)
        values = self.values[:, some]
        return indexes, np.concatenate([values, values[left] * values[right]])

    def term(self, indexes: tuple[int, ...], factor: int = 1) -> Expression:
        product = self.sizes[indexes[0]]
        for at in indexes[1:]:
            product = product * self.sizes[at]
        return product if factor == 1 else product * factor

    def products(self, wanted: Column, some: Column) -> Iterator[Expression]:
        yield from (
            self.whole[at] for at in finalists([self.table[f][some] for f in self.whole], wanted)
        )
        yield number(int(np.bincount(np.clip(wanted, 0, 1 << 20)).argmax()))
        indexes, values = self.terms(some)
        for factor in FACTORS:
            yield from (self.term(indexes[at], factor) for at in finalists(values * factor, wanted))
        for divisor in DIVISORS:
            yield from (
                self.term(indexes[at]) // divisor for at in finalists(values // divisor, wanted)
            )
        for size, column in zip(self.sizes, self.values[:, some], strict=True):
            if (wanted % np.maximum(column, 1) == 0)[column > 1].sum() > len(some) / 5:
                yield from (
                    self.term(indexes[at]) * size for at in finalists(values * column, wanted)
                )
            quotients = values[: len(self.sizes)] // np.maximum(column, 1)
            yield from (self.term(indexes[at]) // size for at in finalists(quotients, wanted, 0.6))

    def sums(self, wanted: Column, some: Column) -> Iterator[Expression]:
        """Two terms. They are found from single rows, by looking up what the first term leaves."""
        indexes, values = self.terms(some)
        indexes, values = [(), *indexes], np.concatenate([np.ones_like(values[:1]), values])
        for row, (a, b) in itertools.product(range(3), [(1, 1), (1, 2), (2, 2), (1, -1)]):
            usable = np.flatnonzero((values[:, row] > 0) & (values[:, row] <= 2 * wanted[row]))
            column = values[usable, row]
            left, right = np.nonzero(a * column[:, None] + b * column == wanted[row])
            left, right = usable[left[:20_000]], usable[right[:20_000]]
            for at in finalists(a * values[left] + b * values[right], wanted, 0.4)[:3]:
                one, other = (
                    self.term(indexes[term], factor) if term else number(factor)
                    for term, factor in [(left[at], a), (right[at], abs(b))]
                )
                yield one + other if b > 0 else one - other


def finalists(values: Column | list[Column], wanted: Column, least: float = 0.15) -> list[int]:
    """The candidates that fit in most of these rows."""
    fits = (np.asarray(values) == wanted).sum(axis=1)
    enough = np.flatnonzero(fits >= max(least * len(wanted), fits.max(initial=0) - 3))
    return [int(at) for at in enough[np.argsort(-fits[enough], kind="stable")][:FINALISTS]]
