"""usage: check_imports.py [MODULE...]. Checks the imports of src/, or of these modules in it.

It fails if the files of one top-level module use each other in a circle, or if a module uses one
that is not below it. A file uses the file that defines a name, however the name is re-exported.
Tests are exempt. It reads paths and not types, so it does not see a method that another file adds
to a type.
"""

import re
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent / "src"

# From the top down. Any module may use the shared ones, which must use none of these.
LAYERS = (
    "main cli ops engine check job pass plan checksums model discover source record format storage"
).split()
SHARED = "code display error finding hashing json progress remedy threads".split()

# The shared types have methods that name each other, so they are not layered among themselves.
RANK = {name: rank for rank, name in enumerate(LAYERS)} | dict.fromkeys(SHARED, len(LAYERS))

TOKEN = re.compile(
    r"""//[^\n]* | /\*.*?\*/
    | b?r(?P<hashes>\#*)".*?"(?P=hashes) | b?"(?:\\.|[^"\\])*" | b?'(?:\\.[^']*|[^'\\])'
    | \w+ | :: | \S""",
    re.VERBOSE | re.DOTALL,
)
ITEM_KEYWORDS = {"const", "enum", "fn", "static", "struct", "trait", "type", "union"}

RustPath = tuple[str, ...]


@dataclass(eq=False)
class Module:
    """One source file."""

    file: Path
    parent: "Module | None"
    # A name has several files if an attribute chooses among them.
    children: dict[str, list["Module"]] = field(default_factory=dict)
    defined: set[str] = field(default_factory=set)
    imports: dict[str, RustPath] = field(default_factory=dict)
    globs: list[RustPath] = field(default_factory=list)
    # The paths that its code names. A re-export alone is not a use.
    used: set[RustPath] = field(default_factory=set)

    def name(self) -> str:
        return self.file.relative_to(SOURCE).as_posix()

    def top_level(self) -> str:
        return self.file.relative_to(SOURCE).parts[0].removesuffix(".rs")

    def root(self) -> "Module":
        return self.parent.root() if self.parent else self


def end_of_group(tokens: list[str], start: int) -> int:
    """The index after the bracket that closes the one at `start`."""
    depth = 0
    for at in range(start, len(tokens)):
        depth += (tokens[at] in ("(", "[", "{")) - (tokens[at] in (")", "]", "}"))
        if depth == 0:
            return at + 1
    return len(tokens)


def end_of_item(tokens: list[str], at: int) -> int:
    """The index after the item or statement that starts at `at`."""
    while at < len(tokens) and tokens[at] not in (";", "{", "}"):
        at = end_of_group(tokens, at)
    return at if tokens[at : at + 1] == ["}"] else end_of_group(tokens, at)


def use_tree(tokens: deque[str], prefix: RustPath) -> Iterator[tuple[str, RustPath]]:
    """Each name that a `use` declares, with its path. A glob has the name `*`."""
    if tokens[0] == "::":
        prefix = (tokens.popleft(),)
    first = tokens.popleft()
    if first == "{":
        while tokens[0] != "}":
            yield from use_tree(tokens, prefix)
            if tokens[0] == ",":
                tokens.popleft()
        tokens.popleft()
    elif tokens[0] == "::":
        tokens.popleft()
        yield from use_tree(tokens, (*prefix, first))
    else:
        path = prefix if first in ("self", "*") else (*prefix, first)
        name = "*" if first == "*" else path[-1]
        if tokens[0] == "as":
            tokens.popleft()
            name = tokens.popleft()
        yield name, path


def load_child(module: Module, name: str, other_files: list[str]) -> None:
    is_folder = module.file.stem in ("lib", "main", "mod")
    folder = module.file.parent if is_folder else module.file.with_suffix("")
    files = [folder / f"{name}.rs", folder / name / "mod.rs"]
    files += [module.file.parent / other for other in other_files]
    module.children[name] = [load(file, module) for file in files if file.exists()]


def load(file: Path, parent: Module | None) -> Module:
    """Reads a file, and the modules that it declares."""
    module = Module(file, parent)
    matches = TOKEN.finditer(file.read_text(encoding="utf-8"))
    tokens = [match[0] for match in matches if not match[0].startswith(("//", "/*"))]
    at, depth = 0, 0
    other_files: list[str] = []
    while at < len(tokens):
        token, previous = tokens[at], tokens[at - 1]
        end = at + 1
        if tokens[at : at + 2] == ["#", "["]:
            end = end_of_group(tokens, at + 1)
            attribute = "".join(tokens[at:end])
            other_files += re.findall(r'\bpath="(.*?)"', attribute)
            if re.match(r"#\[(test\]|cfg\((test\)|all\(test,|any\(test,fuzzing\)))", attribute):
                end = end_of_item(tokens, end)
        elif token == "mod" and tokens[at + 2] == ";":
            load_child(module, tokens[at + 1], other_files)
            other_files, end = [], at + 3
        elif token == "use" and tokens[at + 1] != "<":
            end = tokens.index(";", at) + 1
            for name, path in use_tree(deque(tokens[at + 1 : end]), ()):
                if name == "*":
                    module.globs.append(path)
                else:
                    module.imports[name] = path
                if previous not in ("pub", ")"):
                    module.used.add(path)
        elif token.isidentifier() and previous != ".":
            while tokens[end : end + 1] == ["::"] and tokens[end + 1].isidentifier():
                end += 2
            if previous in ITEM_KEYWORDS and depth == 0:
                module.defined.add(token)
            elif end > at + 1 or token not in module.children:
                module.used.add(tuple(tokens[at:end:2]))
        depth += (token == "{") - (token == "}")
        at = end
    return module


def resolve(
    module: Module, path: RustPath, seen: frozenset[tuple[Module, RustPath]] = frozenset()
) -> set[Module]:
    """The files that define what `path` names in `module`. Another crate's name gives none."""
    if not path:
        return {module}
    if (module, path) in seen:
        return set()
    seen |= {(module, path)}
    first, rest = path[0], path[1:]
    if first == "crate":
        return resolve(module.root(), rest, seen)
    if first == "super":
        return resolve(module.parent, rest, seen) if module.parent else set()
    if first == "self":
        return resolve(module, rest, seen)
    # A function may have the name of a module. Only a module can have more names after it.
    is_item = first in module.defined or first in module.imports
    if first in module.children and (rest or not is_item):
        return {found for child in module.children[first] for found in resolve(child, rest, seen)}
    if first in module.defined:
        return {module}
    if first in module.imports:
        return resolve(module, module.imports[first] + rest, seen)
    sources = {source for glob in module.globs for source in resolve(module, glob, seen)}
    return {found for source in sources for found in resolve(source, path, seen)}


def walk(module: Module) -> Iterator[Module]:
    yield module
    for files in module.children.values():
        for child in files:
            yield from walk(child)


# For each file: the files that it uses, each with one path that shows it.
Graph = dict[Module, dict[Module, RustPath]]


def uses_of(module: Module) -> dict[Module, RustPath]:
    uses: dict[Module, RustPath] = {}
    for path in sorted(module.used):
        # A lone word may be a variable. If it is a private import, its full path is here too.
        if len(path) == 1 and path[0] not in module.imports:
            continue
        for target in sorted(resolve(module, path) - {module}, key=Module.name):
            uses.setdefault(target, path)
    return uses


def shortest_circle(graph: Graph, start: Module) -> list[Module]:
    """The files on a way from `start` back to it, within its top-level module. May be empty."""
    ways, reached = deque([[start]]), {start}
    while ways:
        way = ways.popleft()
        for target in graph[way[-1]]:
            if target is start:
                return way
            if target not in reached and target.top_level() == start.top_level():
                reached.add(target)
                ways.append([*way, target])
    return []


def problems(graph: Graph, modules: list[Module]) -> Iterator[str]:
    def describe(user: Module, used: Module) -> str:
        return f"{user.name()} uses {'::'.join(graph[user][used])} of {used.name()}"

    reported: set[Module] = set()
    for module in modules:
        own = module.top_level()
        if own not in RANK:
            yield f"{module.name()} is in no layer: add {own} to LAYERS or SHARED in this script"
            continue
        for target in graph[module]:
            if RANK.get(target.top_level(), len(LAYERS)) < RANK[own]:
                yield f"upward: {describe(module, target)}"
        circle = [] if module in reported else shortest_circle(graph, module)
        if circle:
            reported.update(circle)
            steps = zip(circle, [*circle[1:], module], strict=True)
            yield "circle:" + "".join(f"\n  {describe(user, used)}" for user, used in steps)


def main(wanted: list[str]) -> int:
    library, binary = load(SOURCE / "lib.rs", None), load(SOURCE / "main.rs", None)
    graph = {module: uses_of(module) for root in (library, binary) for module in walk(root)}
    unknown = set(wanted) - {module.top_level() for module in graph}
    if unknown:
        print(f"src/ has no module called {', '.join(sorted(unknown))}", file=sys.stderr)
        return 2
    modules = [module for module in graph if module is not library]
    modules = [module for module in modules if not wanted or module.top_level() in wanted]
    found = list(problems(graph, sorted(modules, key=Module.name)))
    for problem in found:
        print(problem)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
