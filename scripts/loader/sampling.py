"""Makes many models of one architecture by changing its keys at random, and traces each of them.

A changed model that the loader accepts becomes a parent of further ones. Parents of which the
loader asks something new are chosen more often, so that rare variants get enough samples.
"""

import functools
import math
import random
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path

from header import Keys, Value
from probe import KeyRead, Probe, Request
from sample import ARCHITECTURE, Sample, try_model

BLOCK_COUNT = ".block_count"
TOKENS = "tokenizer.ggml.tokens"
CHANGED_SAMPLES, MIXED_SAMPLES = 320, 330
TRIES_FOR_AN_EFFECT = 12

# These keys are left as they are. The loader treats them alike in all architectures, and no tensor
# depends on them.
FIXED_KEYS = re.compile(
    r"general\.|prism\.|split\.|tokenizer\.(?!ggml\.token_type_count)|\.expert_group_(used_)?count"
    r"|\.classifier(?!\.output_labels)|\.rope\.(scal|freq|section_order)(?!ing\.type)"
)
VOCABULARY_SIZE = re.compile(r"vocab_size(?!s)")
EXPERTS, USED_EXPERTS = ".expert_count", ".expert_used_count"
# A model in which one of these is tiny says nothing about real ones.
LARGE_KEYS = {".embedding_length", ".context_length"}

# How the loader's source names the keys that it compares with the sizes of well-known models.
COMPARED_KEYS = {
    "n_layer": BLOCK_COUNT,
    "n_vocab": ".vocab_size",
    "n_expert": ".expert_count",
    "n_embd": ".embedding_length",
    "n_ctx_train": ".context_length",
}

# A kind of change, and the key that it is made to.
Move = tuple[str, str]
NUMBER_MOVES = ["drop", "zero", "one", "small", "large", "double", "halve", "copy", "together"]
ARRAY_MOVES = ["list", "holes", "flags", "ids"]
SINGLE_SIZES = {("scalar", "u32"), ("per-block", "u32")}
# Keys that share one of these words have nothing else in common.
VAGUE = {
    "attention",
    "block",
    "classifier",
    "count",
    "length",
    "pooling",
    "rope",
    "scaling",
    "type",
}


def special_sizes(source: Path) -> list[dict[str, int]]:
    """The values that the loader treats specially, such as the 27 blocks of DeepSeek-V2-Lite."""
    comparison = rf"\b({'|'.join(COMPARED_KEYS)})(?:\(\))? *(?:==|[<>]=?) *(\d\d+)"
    found = set()
    for path in (source / "src" / "models").glob("*.cpp"):
        for line in path.read_text().splitlines():
            for alternative in line.split("||") if "LLM_TYPE" not in line else []:
                pairs = re.findall(comparison, alternative)
                found.add(tuple((COMPARED_KEYS[name], int(size)) for name, size in pairs))
    return [dict(pairs) for pairs in sorted(found) if pairs]


@functools.cache
def words_of(name: str) -> set[str]:
    return set(re.split(r"[._]", name[1:]))


def tokens(count: int) -> Value:
    return Value("string", tuple(f"t{index}" for index in range(count)))


class Sampler:
    def __init__(
        self, probe: Probe, architecture: str, texts_for: Callable[[Sample, str], list[str]]
    ) -> None:
        """`texts_for` gives the texts that a string key of this sample may have."""
        self.probe, self.architecture, self.texts_for = probe, architecture, texts_for
        self.random = random.Random(architecture)
        self.samples: list[Sample] = []
        self.by_behaviour: dict[Hashable, list[Sample]] = {}
        self.reads: dict[str, set[KeyRead]] = {}
        self.optional_tensors: set[str] = set()
        self.always_absent: set[str] = set()
        self.tries: Counter[Move] = Counter()
        self.failures: Counter[Move] = Counter()

    def explore(self, seeds: list[Keys]) -> None:
        """Fills `samples`. It has no accepted one if no seed can be made acceptable."""
        starts = [sample for seed in seeds if (sample := self.start_from(seed)) is not None]
        if not starts:
            return
        moves = self.moves()
        for move in moves:
            self.try_moves(self.random.choice(starts), [], move, keep_if_usual=False)
        for step in range(CHANGED_SAMPLES):
            # New variants bring new keys.
            if step % 20 == 0:
                moves = self.moves()
            safe = [move for move in moves if self.failures[move] < 0.1 * self.tries[move]]
            for_each_key = {name: kind for kind, name in self.random.sample(safe, len(safe))}
            chosen = [(kind, name) for name, kind in for_each_key.items() if self.chance(0.4)]
            risky = [move for move in moves if self.failures[move] >= 0.1 * self.tries[move]]
            weights = [self.promise(move) for move in risky]
            extra = self.random.choices(risky, weights)[0] if self.chance(0.7) else None
            self.try_moves(self.parent(), chosen, extra, keep_if_usual=True)

    def mix(self, names: list[str], special: list[dict[str, int]]) -> None:
        """Adds samples whose keys come from many others. A child of one parent is so much like it
        that keys which have nothing to do with each other would seem to go together."""
        accepted = [sample for sample in self.samples if sample.is_accepted]
        share = 0.5
        for _ in range(MIXED_SAMPLES):
            keys = self.parent().keys
            count = self.random.randint(2, 9) if self.chance(0.95) else self.random.randint(10, 40)
            keys = self.with_sizes(keys, {BLOCK_COUNT: count})
            for name in (name for name in names if name != BLOCK_COUNT and self.chance(share)):
                donor = self.random.choice(accepted).keys
                donor = {kept: donor[kept] for kept in (name, BLOCK_COUNT) if kept in donor}
                donor = self.with_sizes(donor, {BLOCK_COUNT: count})
                keys.pop(name, None)
                keys |= {name: donor[name]} if name in donor else {}
            if special and self.chance(0.35):
                step = self.random.choice([0, 0, 0, -1, 1, 2])
                sizes = self.random.choice(special)
                keys = self.with_sizes(keys, {name: size + step for name, size in sizes.items()})
            match_experts(keys)
            is_accepted = self.attempt(keys, self.some_tensors(0.5)).is_accepted
            share = min(0.8, share * 1.05) if is_accepted else max(0.08, share * 0.85)

    def some_tensors(self, share: float) -> frozenset[str]:
        return frozenset(name for name in sorted(self.optional_tensors) if self.chance(share))

    def is_special(self, sizes: dict[str, int]) -> bool:
        """Whether this architecture treats these sizes otherwise than slightly different ones."""
        for _ in range(2):
            parent = self.parent().keys
            keys = parent | {".nextn_predict_layers": Value("u32", 0)}
            if sizes.get(EXPERTS):
                keys.setdefault(USED_EXPERTS, Value("u32", 1))
            behaviours = set()
            for step in (0, -1, 1):
                near = {name: size + step for name, size in sizes.items()}
                sample = try_model(
                    self.probe, self.with_sizes(keys, near), frozenset(self.always_absent)
                )
                behaviours |= {behaviour_of(sample)} if sample.is_accepted else set()
            if len(behaviours) > 1:
                return True
        return False

    def with_effect(self, subjects: list[str]) -> list[str]:
        """The keys or tensors that change what the loader asks for. A rule may use only those."""
        if not subjects or not self.any_has_effect(subjects):
            return []
        if len(subjects) == 1:
            return subjects
        half = len(subjects) // 2
        return self.with_effect(subjects[:half]) + self.with_effect(subjects[half:])

    def any_has_effect(self, subjects: list[str]) -> bool:
        accepted = [sample for sample in self.samples if sample.is_accepted]
        without_effect = refused = 0
        for _ in range(8 * TRIES_FOR_AN_EFFECT):
            parent, donor = self.parent(), self.random.choice(accepted)
            keys = {name: value for name, value in parent.keys.items() if name not in subjects}
            keys |= {name: donor.keys[name] for name in subjects if name in donor.keys}
            absent = parent.absent_tensors ^ self.optional_tensors.intersection(subjects)
            if (keys, absent) == (parent.keys, parent.absent_tensors):
                continue
            trace = try_model(self.probe, keys, absent).trace
            if trace.refusal is not None:
                refused += 1
            elif (trace.reads, trace.blocks) == (parent.trace.reads, parent.trace.blocks):
                without_effect += 1
            else:
                return True
            if without_effect == TRIES_FOR_AN_EFFECT:
                return False
            if refused > 2 + 2 * without_effect:
                break
        return True

    def promise(self, move: Move) -> float:
        """A move that always fails is tried less and less, but never given up."""
        return (1 + self.tries[move] - self.failures[move]) / math.pow(1 + self.tries[move], 1.5)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def start_from(self, seed: Keys) -> Sample | None:
        """Changes a seed until the loader accepts it, and leaves out the keys that are not read."""
        keys = {n: value for n, value in seed.items() if n[0] == "." or not FIXED_KEYS.match(n)}
        keys[ARCHITECTURE] = Value("string", self.architecture)
        # Few tokens load faster, but a seed that has very many has them for a reason.
        vocabulary = seed[TOKENS] if len(seed[TOKENS].content) > 1000 else tokens(13)
        for name in keys:
            if VOCABULARY_SIZE.search(name):
                keys[name] = Value("u32", len(vocabulary.content))
        keys |= {"tokenizer.ggml.model": Value("string", "test"), TOKENS: vocabulary}
        sample = furthest = self.repaired(keys, frozenset())
        # The loader may refuse the made-up shape of a tensor. Without the tensor, it has a default.
        if not sample.is_accepted and sample.trace.sized_by_file:
            without = self.repaired(sample.keys, frozenset(sample.trace.sized_by_file))
            if without.is_accepted:
                self.always_absent |= sample.trace.sized_by_file
                sample = without
        causes = {sample.cause}
        for _ in range(300):
            if sample.is_accepted:
                needed = {*sample.trace.reads, ARCHITECTURE, TOKENS}
                return self.attempt({n: v for n, v in sample.keys.items() if n in needed})
            keys = dict(furthest.keys)
            for move in self.random.sample(self.moves(), 2):
                self.apply(move, keys, furthest)
            match_experts(keys)
            # A model without a trunk passes every test of a block, and would look like a success.
            keys.pop(".nextn_predict_layers", None)
            sample = self.repaired(keys, frozenset())
            # A new cause after as many keys means that the loader has passed the test before it.
            if sample.cause not in causes and len(sample.trace.reads) >= len(furthest.trace.reads):
                causes.add(sample.cause)
                furthest = sample
        self.samples.append(furthest)
        return None

    def parent(self) -> Sample:
        family = self.random.choice(list(self.by_behaviour.values()))
        return self.random.choice(family[-5:])

    def moves(self) -> list[Move]:
        moves = [("vocabulary", TOKENS), ("blocks", BLOCK_COUNT), ("double-some", "")]
        for name, reads in self.reads.items():
            if FIXED_KEYS.match(name) or name == BLOCK_COUNT:
                continue
            types, forms = {read.type for read in reads}, {read.form for read in reads}
            kinds = ["drop", "text"] if "string" in types else NUMBER_MOVES
            if types <= {"f32", "bool"}:
                kinds = ["drop", "zero", "one"]
            elif name in LARGE_KEYS:
                kinds = ["large", "double", "together"]
            elif name == ".nextn_predict_layers":
                kinds = ["drop", "zero", "one", "small"]
            elif forms == {"array"}:
                kinds = ["drop"]
            if forms - {"scalar"} and "f32" not in types:
                kinds = kinds + ARRAY_MOVES
            moves += [(kind, name) for kind in kinds]
        words = Counter(
            word for name in self.reads if not FIXED_KEYS.match(name) for word in words_of(name)
        )
        shared = sorted(word for word, count in words.items() if count > 1 and word not in VAGUE)
        return moves + [(kind, word) for kind in ("drop-family", "set-family") for word in shared]

    def try_moves(
        self, parent: Sample, safe: list[Move], risky: Move | None, keep_if_usual: bool
    ) -> None:
        keys, moves = dict(parent.keys), safe + ([risky] if risky else [])
        # A model with very many blocks is slow to trace, so its children do not keep them.
        if keys[BLOCK_COUNT].content > 12:
            moves = [("blocks", BLOCK_COUNT), *moves]
        for move in moves:
            self.apply(move, keys, parent)
        if self.chance(0.3):
            keys = {name: value for name, value in keys.items() if not name.endswith("_swa")}
        if all(name != USED_EXPERTS for _, name in moves) or self.chance(0.7):
            match_experts(keys)
        absent = self.some_tensors(self.random.choice([0.2, 0.5, 0.8]) if keep_if_usual else 0)
        sample = self.attempt(keys, absent, keep_if_usual)
        if sample.is_accepted:
            self.tries.update(moves)
        else:
            blamed = [risky] if risky else self.random.sample(safe, min(len(safe), 2))
            self.tries.update(blamed)
            self.failures.update(blamed)

    def apply(self, move: Move, keys: Keys, parent: Sample) -> None:
        kind, name = move
        numbers = self.sizes_in(keys) if kind in ("double-some", "copy", "together") else []
        if kind == "drop":
            keys.pop(name, None)
        elif kind == "drop-family":
            for other in self.family(name):
                keys.pop(other, None)
        elif kind == "set-family":
            size = self.random.choice([2, 4, 8, 64])
            for other in self.family(name):
                if {(read.form, read.type) for read in self.reads[other]} & SINGLE_SIZES:
                    keys[other] = Value("u32", self.random.choice([size, size, size // 2]))
        elif kind == "vocabulary":
            keys[TOKENS] = tokens(self.random.randrange(11, 32, 2))
            for other in self.reads:
                if VOCABULARY_SIZE.search(other) and self.chance(0.6):
                    keys[other] = Value("u32", len(keys[TOKENS].content))
        elif kind == "blocks":
            count = self.random.randint(2, 9) if self.chance(0.93) else self.random.randint(10, 40)
            keys.update(self.with_sizes(keys, {BLOCK_COUNT: count}))
        elif kind == "double-some":
            for other in numbers:
                if 16 <= keys[other].content < 4096 and self.chance(0.8):
                    keys[other] = Value("u32", keys[other].content * 2)
        elif kind == "text":
            keys[name] = Value("string", self.random.choice(self.texts_for(parent, name)))
        elif kind in ARRAY_MOVES:
            keys[name] = self.new_array(kind, name, keys)
        else:
            old = self.some_number(keys.get(name))
            new = self.new_number(kind, old, [keys[other].content for other in numbers])
            for other in numbers if kind == "together" else []:
                if keys[other].content == old and old > 1:
                    keys[other] = Value("u32", new)
            keys[name] = Value(self.type_of(name), new)

    @staticmethod
    def sizes_in(keys: Keys) -> list[str]:
        sizes = [name for name, value in keys.items() if value.type == "u32" and not value.is_array]
        return [name for name in sizes if name != BLOCK_COUNT]

    def family(self, word: str) -> list[str]:
        """The keys with this word in their names. Some can only be given or left out together."""
        return [
            name for name in self.reads if not FIXED_KEYS.match(name) and word in words_of(name)
        ]

    def type_of(self, name: str) -> str:
        return max(read.type for read in self.reads[name])

    @staticmethod
    def some_number(value: Value | None) -> int:
        if value is None or value.type == "string":
            return 0
        return int(max(value.content, default=0) if value.is_array else value.content)

    def new_number(self, kind: str, old: int, others: list[int]) -> int:
        large = 8 * self.random.randint(2, 100)
        choices = {
            "zero": 0,
            "one": 1,
            "small": self.random.randint(2, 7),
            "double": old * 2 if 0 < old < 2048 else large,
            "halve": old // 2 if old > 1 else 2,
            "copy": min(self.random.choice(others or [1]), 8192),
        }
        return choices.get(kind, large)

    def new_array(self, kind: str, name: str, keys: Keys) -> Value:
        count, item_type = keys[BLOCK_COUNT].content, self.type_of(name)
        if item_type == "string":
            return tokens(self.random.randint(1, 5))
        size = self.some_number(keys.get(name)) or 4
        size = size if size < 2048 else 64
        if kind == "ids":
            ids = self.random.sample(range(count), self.random.randint(1, count))
            return Value(item_type, tuple(sorted(ids)))
        items = {"list": [size, size * 2], "holes": [0, size, size], "flags": [0, 1]}[kind]
        return Value(item_type, tuple(self.random.choices(items, k=count)))

    @staticmethod
    def with_sizes(keys: Keys, sizes: dict[str, int]) -> Keys:
        """Arrays with an item for each block follow the number of blocks."""
        old, new = keys[BLOCK_COUNT].content, sizes.get(BLOCK_COUNT, keys[BLOCK_COUNT].content)
        changed = dict(keys)
        for name, value in keys.items() if new != old else []:
            if value.is_array and len(value.content) == old and value.type != "string":
                changed[name] = resized(value, new)
        return changed | {name: Value("u32", size) for name, size in sizes.items()}

    def repaired(self, keys: Keys, absent: frozenset[str]) -> Sample:
        """Traces a model. If the loader misses a key, that is added and it is traced again."""
        for _ in range(40):
            sample = try_model(self.probe, keys, absent | self.always_absent)
            for name, reads in sample.trace.reads.items():
                self.reads.setdefault(name, set()).update(reads)
            better = self.repair(sample)
            if better is None:
                break
            keys = better
        return sample

    def attempt(
        self, keys: Keys, absent: frozenset[str] = frozenset(), keep_if_usual: bool = True
    ) -> Sample:
        sample = self.repaired(keys, absent)
        if not sample.is_accepted:
            self.samples.append(sample)
            return sample
        optional = {name for name, request in requests_of(sample) if not request.is_required}
        scales = {name for name in optional if name.endswith("scale")} - sample.trace.looked_at
        self.always_absent |= scales
        self.optional_tensors |= (optional | sample.trace.looked_at) - self.always_absent
        behaviour = behaviour_of(sample)
        if keep_if_usual or behaviour not in self.by_behaviour:
            self.samples.append(sample)
            self.by_behaviour.setdefault(behaviour, []).append(sample)
        return sample

    def repair(self, sample: Sample) -> Keys | None:
        refusal = sample.trace.refusal or ""
        if "key not found" not in refusal and "wrong array length" not in refusal:
            return None
        full_name = re.findall(r"key not found in model: (\S+)|key (\S+) has wrong", refusal)
        name = "".join(full_name[0]) if full_name else ""
        name = name if name in sample.trace.reads else name.removeprefix(self.architecture)
        if name not in sample.trace.reads:
            return None
        read = sample.trace.reads[name][-1]
        if name in sample.keys and read.form == "per-block":
            value = resized(sample.keys[name], read.length)
        elif read.form in ("array", "length"):
            value = self.new_array(self.random.choice(ARRAY_MOVES), name, sample.keys)
        elif read.type == "string":
            value = Value("string", self.random.choice(self.texts_for(sample, name)))
        elif read.type in ("f32", "bool"):
            value = Value(read.type, 1)
        else:
            value = Value(read.type, self.random.choice([1, 2, 2, 4, 4, 8, 32, 64, 128]))
        return sample.keys | {name: value}


def requests_of(sample: Sample) -> Iterator[tuple[str, Request]]:
    for requests in {id(requests): requests for requests in sample.trace.blocks.values()}.values():
        yield from requests.items()


def behaviour_of(sample: Sample) -> Hashable:
    """The tensors and required keys. Scales and biases would make too many combinations."""
    tensors = {name for name, _ in requests_of(sample) if not name.endswith(("scale", "bias"))}
    keys = {name for name, reads in sample.trace.reads.items() if reads[0].is_required}
    return frozenset(tensors), frozenset(keys)


def match_experts(keys: Keys) -> None:
    """The loader wants some used experts if there are experts, and never more than there are."""
    experts = keys[EXPERTS].content if EXPERTS in keys else 0
    used = Sampler.some_number(keys.get(USED_EXPERTS))
    if used > experts or (experts > 0 and used == 0):
        keys[USED_EXPERTS] = Value("u32", min(experts, 2))


def resized(value: Value, length: int) -> Value:
    items = value.content or (0,)
    return Value(value.type, tuple(items[index % len(items)] for index in range(length)))
