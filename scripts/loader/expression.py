"""The expressions of rules.txt, and their values in many models at once.

src/check/loader/expression.rs evaluates the same language, and describes it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from header import Value
from numpy.typing import NDArray
from sample import Sample

Column = NDArray[np.int64]
Mask = NDArray[np.bool_]

# Each operator has its precedence and its meaning. A division by zero gives zero.
OPERATORS: dict[str, tuple[int, Callable[[Column, Column], Any]]] = {
    "or": (1, np.logical_or),
    "and": (2, np.logical_and),
    "==": (3, np.equal),
    "!=": (3, np.not_equal),
    "<": (3, np.less),
    ">=": (3, np.greater_equal),
    ">": (3, np.greater),
    "<=": (3, np.less_equal),
    "+": (4, np.add),
    "-": (4, np.subtract),
    "*": (5, np.multiply),
    "/": (5, lambda a, b: np.where(b == 0, 0, a // np.where(b == 0, 1, b))),
    "%": (5, lambda a, b: np.where(b == 0, 0, a % np.where(b == 0, 1, b))),
}
OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
TIGHTEST = 6


class Expression:
    def __init__(
        self, text: str, precedence: int, compute: Callable[[Table], Any], *parts: Expression
    ) -> None:
        self.text, self.precedence, self.compute, self.parts = text, precedence, compute, parts
        self.operator = ""
        # The keys and tensors that its value depends on.
        self.subjects: frozenset[str] = frozenset().union(*(part.subjects for part in parts))

    def operand(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"

    def to(self, operator: str, other: Expression | int) -> Expression:
        right = number(other) if isinstance(other, int) else other
        precedence, function = OPERATORS[operator]
        is_comparison = operator in OPPOSITES
        left = self.operand(precedence + is_comparison)
        text = f"{left} {operator} {right.operand(precedence + 1)}"
        result = Expression(text, precedence, lambda t: function(t[self], t[right]), self, right)
        result.operator = operator
        return result

    def __add__(self, other: Expression | int) -> Expression:
        return self.to("+", other)

    def __sub__(self, other: Expression | int) -> Expression:
        return self.to("-", other)

    def __mul__(self, other: Expression | int) -> Expression:
        return self.to("*", other)

    def __floordiv__(self, other: Expression | int) -> Expression:
        return self.to("/", other)

    def __mod__(self, other: Expression | int) -> Expression:
        return self.to("%", other)

    def __and__(self, other: Expression) -> Expression:
        return self.to("and", other)

    def __or__(self, other: Expression) -> Expression:
        return self.to("or", other)

    def __invert__(self) -> Expression:
        # Keys are not negative, and this is easier to read than "<= 0".
        if self.operator == ">" and self.parts[1].text == "0":
            return self.parts[0].to("==", 0)
        if self.operator in OPPOSITES:
            return self.parts[0].to(OPPOSITES[self.operator], self.parts[1])
        return Expression(f"not {self.operand(TIGHTEST)}", TIGHTEST, lambda t: t[self] == 0, self)


def number(value: int) -> Expression:
    return Expression(str(value), TIGHTEST, lambda table: np.full(len(table), value))


def about_key(name: str, text: str, read: Callable[[Value, int], int]) -> Expression:
    result = Expression(text, TIGHTEST, lambda table: table.read_key(name, read))
    result.subjects = frozenset([name])
    return result


def number_in(value: Value, block: int) -> int:
    if value.is_array:
        return int(value.content[block]) if block < len(value.content) else 0
    return int(value.content)


def key(name: str) -> Expression:
    return about_key(name, name, number_in)


def has(name: str) -> Expression:
    return about_key(name, f"has {name}", lambda _value, _block: True)


def length(name: str) -> Expression:
    return about_key(name, f"length {name}", lambda v, _: len(v.content) if v.is_array else 0)


def lists_block(name: str) -> Expression:
    result = about_key(name, f"lists-block {name}", lambda v, at: v.is_array and at in v.content)
    result.subjects |= {"block"}
    return result


def has_text(name: str, text: str) -> Expression:
    return about_key(name, f"has-text {name} {text}", lambda value, _: value.content == text)


def has_tensor(pattern: str) -> Expression:
    def compute(table: Table) -> Column:
        return table.for_rows([pattern not in sample.absent_tensors for sample in table.samples])

    result = Expression(f"has-tensor {pattern}", TIGHTEST, compute)
    result.subjects = frozenset([pattern])
    return result


def first(part: Expression) -> Expression:
    return Expression(f"first {part.operand(TIGHTEST)}", TIGHTEST, lambda t: t.first[part], part)


def choice(condition: Expression, then: Expression, otherwise: Expression) -> Expression:
    def compute(table: Table) -> Column:
        return np.where(table[condition], table[then], table[otherwise])

    text = f"if {condition.text} then {then.operand(1)} else {otherwise.text}"
    return Expression(text, 0, compute, condition, then, otherwise)


DEFINITIONS: dict[str, Expression] = {}


def define(name: str, meaning: Expression) -> Expression:
    DEFINITIONS[name] = meaning
    return Expression(name, TIGHTEST, lambda table: table[meaning], meaning)


BLOCK = Expression("block", TIGHTEST, lambda table: table.blocks)
BLOCK.subjects = frozenset(["block"])
ALWAYS = Expression("always", TIGHTEST, number(1).compute)
NEVER = Expression("never", TIGHTEST, number(0).compute)
UNKNOWN = Expression("unknown", TIGHTEST, number(-1).compute)


class Table:
    """Each row is one block of one sample."""

    def __init__(
        self, samples: Sequence[Sample], rows: list[tuple[int, int]] | None = None
    ) -> None:
        """`rows` has the index of a sample and a block. The default is block 0 of each sample."""
        rows = [(index, 0) for index in range(len(samples))] if rows is None else rows
        self.samples, self.rows = samples, rows
        self.sample_indexes = np.array([index for index, _ in rows], dtype=np.int64)
        self.blocks: Column = np.array([block for _, block in rows], dtype=np.int64)
        self.columns: dict[str, Column] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, expression: Expression) -> Column:
        if expression.text not in self.columns:
            self.columns[expression.text] = np.asarray(expression.compute(self), dtype=np.int64)
        return self.columns[expression.text]

    @functools.cached_property
    def first(self) -> Table:
        return Table(self.samples, [(index, 0) for index, _ in self.rows])

    def for_rows(self, for_samples: Sequence[int]) -> Column:
        return np.array(for_samples, dtype=np.int64)[self.sample_indexes]

    def read_key(self, name: str, read: Callable[[Value, int], int]) -> Column:
        values = [sample.keys.get(name) for sample in self.samples]
        column = self.for_rows([0 if value is None else read(value, 0) for value in values])
        is_array = self.for_rows([value is not None and value.is_array for value in values])
        for row in np.flatnonzero(is_array & (self.blocks > 0)).tolist():
            index, block = self.rows[row]
            column[row] = read(self.samples[index].keys[name], block)
        return column

    def count_samples(self, rows: Mask) -> int:
        return len(np.unique(self.sample_indexes[rows]))
