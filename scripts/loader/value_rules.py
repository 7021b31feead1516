"""Learns which values of keys the loader refuses, such as more used experts than experts."""

import itertools
import re
from collections.abc import Iterator

import numpy as np
import quantities
from expression import ALWAYS, Expression, Mask, Table, key
from numpy.typing import NDArray
from sample import Sample, try_model
from sampling import EXPERTS, FIXED_KEYS, USED_EXPERTS, Move, Sampler, words_of

# A rule is kept only if the loader refuses about this many new models that were made to match it.
FEWEST_REFUSALS, MOST_REFUSALS = 2, 12
MOST_GUESSES_FOR_A_CAUSE = 4


def learn(sampler: Sampler) -> Iterator[str]:
    """Each rule is one paragraph of rules.txt. The samples that refute a rule are added."""
    samples = list(sampler.samples)
    table, is_accepted = Table(samples), np.array([sample.is_accepted for sample in samples])
    causes = np.array([sample.cause for sample in samples])
    tests, guards = candidates(sampler)
    truths = np.array([test.compute(table) for test in tests], dtype=np.float32)
    guard_truths = np.array([guard.compute(table) for guard in guards], dtype=np.float32)

    def together(rows: Mask) -> NDArray[np.float32]:
        """For each test and guard, the number of these rows in which both are true."""
        return truths[:, rows] @ guard_truths[:, rows].T

    is_possible = together(is_accepted) == 0
    explained = is_accepted.copy()
    for condition in quantities.USUAL_REFUSALS:
        holds = table[condition] != 0
        if not holds[is_accepted].any():
            explained |= holds
            yield f"refuse {condition.text}"
    for cause in sorted(set(causes[~is_accepted])):
        for _ in range(MOST_GUESSES_FOR_A_CAUSE):
            rows = (causes == cause) & ~explained
            support = together(rows) * is_possible
            # A guard is one more guess, so it must explain clearly more than the test alone does.
            support[:, 1:] = np.where(support[:, 1:] >= max(4, rows.sum()), support[:, 1:] * 0.8, 0)
            if support.max() < max(1, rows.sum() / 4):
                break
            test, guard = np.unravel_index(support.argmax(), support.shape)
            is_possible[test, guard] = False
            condition = guards[guard] & tests[test] if guard else tests[test]
            known = len(sampler.samples)
            if is_confirmed(condition, sampler):
                explained |= table[condition] != 0
                yield f"refuse {condition.text}"
            elif refuting := sampler.samples[known:]:
                refuted = Table(refuting)
                is_possible[test] &= [not refuted[other].any() for other in guards]


def candidates(sampler: Sampler) -> tuple[list[Expression], list[Expression]]:
    """Tests, and guards that may limit a test to some models. The first guard is always true.

    Only sizes of one kind are compared. Others can agree in every sample by chance.
    """
    names = [
        name
        for name, reads in sorted(sampler.reads.items())
        if not FIXED_KEYS.match(name)
        if all(read.type in ("u32", "i32") and read.form != "array" for read in reads)
    ]
    # A model whose blocks are all dense needs no experts, and few samples are like that.
    tests = [key(name).to("==", 0) for name in names if name not in (EXPERTS, USED_EXPERTS)]
    for pattern, others in quantities.COMPARABLE:
        sizes = [key(name) for name in names if re.search(pattern, name)] + others
        tests += [a.to("!=", b) for a, b in itertools.combinations(sizes, 2)]
        for a, b in itertools.permutations(sizes, 2):
            tests += [a.to(">", b), a.to(">=", b), (a % b).to("!=", 0)]
    return tests + quantities.RARE_REFUSALS, [
        ALWAYS,
        *(key(name).to(">", 0) for name in names if name != ".block_count"),
    ]


def is_confirmed(condition: Expression, sampler: Sampler) -> bool:
    """Whether the loader refuses each accepted model that is changed so that the condition is true.

    Each size in the condition is changed alone. Otherwise, one that only happened to be there when
    the other caused the refusal would pass.
    """
    accepted = [sample for sample in sampler.samples if sample.is_accepted]
    all_moves = sampler.moves()
    last_test = condition.parts[1] if condition.operator == "and" else condition
    for subjects in {part.subjects for part in last_test.parts if part.subjects}:
        words = {word for name in subjects for word in words_of(name)}
        alone = [move for move in all_moves if move[1] in subjects and move[0] != "together"]
        with_family = [move for move in all_moves if move[1] in words]
        for moves, fewest in [(alone, FEWEST_REFUSALS), (with_family, 0)]:
            attempts = [
                changed(sampler.random.choice(accepted), moves, sampler) for _ in range(100)
            ]
            matching = list(itertools.compress(attempts, Table(attempts)[condition]))
            for attempt in matching[:MOST_REFUSALS]:
                sample = try_model(sampler.probe, attempt.keys, attempt.absent_tensors)
                if sample.is_accepted:
                    sampler.samples.append(sample)
                    return False
            if len(matching) < fewest:
                return False
    return True


def changed(parent: Sample, moves: list[Move], sampler: Sampler) -> Sample:
    """The result still has its parent's trace."""
    keys = dict(parent.keys)
    if moves:
        sampler.apply(sampler.random.choice(moves), keys, parent)
    return Sample(keys, parent.absent_tensors, parent.trace)
