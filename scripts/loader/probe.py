"""Talks to the program in probe.cpp."""

import functools
import re
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import header
from header import Keys

# How the compiler names the type that a key is read into.
CPP_TYPES = {
    "basic_string": "string",
    "short unsigned int": "u16",
    "long unsigned int": "u64",
    "unsigned int": "u32",
    "int": "i32",
    "float": "f32",
    "bool": "bool",
}


class KeyRead(NamedTuple):
    # "scalar", "array", "per-block" (a scalar, or an array of `length`) or "length" (any array).
    form: str
    type: str
    length: int
    is_required: bool


class Request(NamedTuple):
    is_required: bool
    # Whether any shape with the same number of elements is accepted.
    may_be_reshaped: bool
    # None if the loader asked for this tensor several times, in different shapes.
    dims: tuple[int, ...] | None


# The tensors of one block, by their names with "#" for each number.
Requests = dict[str, Request]
NO_BLOCK = -1


@dataclass
class Trace:
    """What the loader asked for."""

    # None if the loader came to its end.
    refusal: str | None = None
    reads: dict[str, list[KeyRead]] = field(default_factory=dict)
    blocks: dict[int, Requests] = field(default_factory=dict)
    # The tensors whose presence or shape the loader looked at before it decided what to ask for.
    looked_at: set[str] = field(default_factory=set)
    sized_by_file: set[str] = field(default_factory=set)


class Verdict(NamedTuple):
    loads: bool
    # None if the model loads and its graph can be built.
    refusal: str | None


class Probe:
    def __init__(self, program: Path) -> None:
        self.program = program
        self.folder = tempfile.TemporaryDirectory()
        self.start()

    def start(self) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            [self.program], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, errors="replace"
        )

    def restart(self) -> None:
        self.process.kill()
        self.process.wait()
        self.start()

    def ask(self, question: str) -> tuple[list[str], str | None]:
        """Returns the lines of the answer, and the reason if it is a refusal."""
        assert self.process.stdin and self.process.stdout
        print(question, file=self.process.stdin, flush=True)
        lines: list[str] = []
        for line in self.process.stdout:
            if line == "ok\n":
                return lines, None
            if line.startswith("refused\t"):
                return lines, line.removeprefix("refused\t").strip()
            lines.append(line[:-1])
        self.restart()
        return lines, "crash"

    def architectures(self) -> list[str]:
        return self.ask("architectures")[0]

    def load(self, path: Path) -> Verdict:
        lines, refusal = self.ask(f"load {path}")
        # A failure in the middle of a graph leaks the model.
        if lines and refusal is not None:
            self.restart()
        return Verdict("loaded" in lines, refusal)

    def trace(self, keys: Keys, absent_tensors: frozenset[str]) -> Trace:
        path = Path(self.folder.name, "keys.gguf")
        # A new file is much faster than one that is truncated, which ext4 writes out at once.
        path.unlink(missing_ok=True)
        header.write(path, keys, {})
        lines, refusal = self.ask(f"trace {path} {' '.join(absent_tensors)}")
        trace = Trace(refusal)
        for line in lines:
            kind, _, rest = line.partition("\t")
            if kind == "key":
                name, _, rest = rest.partition("\t")
                trace.reads.setdefault(name, []).append(parse_read(rest))
            elif kind == "block":
                block, _, rest = rest.partition("\t")
                trace.blocks[int(block)] = parse_requests(rest)
            else:
                trace.looked_at.add(rest)
                if kind == "shape":
                    trace.sized_by_file.add(rest)
        return trace


@functools.cache
def parse_read(text: str) -> KeyRead:
    form, length, required, template = text.split("\t")
    cpp_type = re.split(r"[;\]]", template)[0]
    kind = next(ours for theirs, ours in CPP_TYPES.items() if theirs in cpp_type)
    return KeyRead(form, kind, int(length), required == "1")


@functools.lru_cache(maxsize=1000)
def parse_requests(text: str) -> Requests:
    requests: Requests = {}
    for pattern, request in map(parse_request, text.split("\t")):
        earlier = requests.get(pattern, request)
        if earlier != request:
            dims = request.dims if request.dims == earlier.dims else None
            request = Request(request.is_required or earlier.is_required, request[1], dims)
        requests[pattern] = request
    return requests


@functools.lru_cache(maxsize=10_000)
def parse_request(text: str) -> tuple[str, Request]:
    pattern, need, fit, *dims = text.split(" ")
    return pattern, Request(need == "required", fit == "reshaped", tuple(map(int, dims)))
