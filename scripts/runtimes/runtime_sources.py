"""Gets the source of the Python runtimes from PyPI, and reads it without installing it."""

import ast
import os
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Package:
    name: str
    version: str

    @property
    def folder(self) -> Path:
        """Its Python files and its metadata, which are downloaded when they are first needed."""
        folder = Path(os.environ["GGUF_PEERS"], "runtimes", f"{self.name}-{self.version}")
        if not folder.exists():
            folder.parent.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                self.unpack(Path(scratch)).rename(folder)
        return folder

    def unpack(self, scratch: Path) -> Path:
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        # Nothing is run from the binary parts, so a wheel for any machine will do.
        command += ["--only-binary=:all:", "--python-version=3.12"]
        command += [f"--platform=manylinux_2_{minor}_x86_64" for minor in range(28, 40)]
        subprocess.run([*command, "-d", scratch, f"{self.name}=={self.version}"], check=True)
        with zipfile.ZipFile(next(scratch.glob("*.whl"))) as wheel:
            names = [name for name in wheel.namelist() if name.endswith((".py", "/METADATA"))]
            wheel.extractall(scratch / "files", names)
        return scratch / "files"

    def definition(self, file: str, name: str) -> ast.AST:
        """The function with this name, or the value that is given to this name."""
        for node in ast.walk(ast.parse((self.folder / file).read_text())):
            if isinstance(node, ast.FunctionDef) and node.name == name:
                return node
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
                return node.value
            if isinstance(node, ast.AnnAssign) and node.value and ast.unparse(node.target) == name:
                return node.value
        sys.exit(f"{file} of {self.name} {self.version} no longer defines {name}")

    def keys(self, file: str, name: str) -> list[str]:
        """The keys of a dictionary: texts, or the names of constants."""
        table = self.definition(file, name)
        assert isinstance(table, ast.Dict), name
        return [ast.unparse(key).strip("'") for key in table.keys if key]

    def pinned(self, name: str) -> "Package":
        """The package that this one needs in exactly one version."""
        metadata = next(self.folder.glob("*.dist-info/METADATA")).read_text()
        return Package(name, metadata.split(f"Requires-Dist: {name}==")[1].split()[0])


GGUF_PY = Package("gguf", "0.19.0")
TRANSFORMERS = Package("transformers", "5.27.1")
VLLM_PLUGIN = Package("vllm-gguf-plugin", "0.0.5")
SGLANG = Package("sglang", "1.0.1")
# vLLM has no code for GGUF. This is the version that the plugin was read with.
VLLM_VERSION = "0.36.0"


def renamed(function: ast.AST, variable: str, **known: object) -> str:
    """The value that the `if` statements of a function give to a variable.

    The runtimes keep their other names for architectures in such statements, and not in tables.
    """
    scope: dict[str, Any] = dict(known)

    def can_evaluate(node: ast.expr) -> bool:
        return all(name.id in scope for name in ast.walk(node) if isinstance(name, ast.Name))

    def run(statements: list[ast.stmt]) -> None:
        for statement in statements:
            if isinstance(statement, ast.If) and can_evaluate(statement.test):
                is_true = eval(ast.unparse(statement.test), scope)
                run(statement.body if is_true else statement.orelse)
            elif isinstance(statement, ast.Assign) and can_evaluate(statement.value):
                if ast.unparse(statement.targets[0]) == variable:
                    scope[variable] = eval(ast.unparse(statement.value), scope)

    assert isinstance(function, ast.FunctionDef)
    run([statement for statement in function.body if isinstance(statement, ast.If)])
    return str(scope[variable])


def texts_in(node: ast.AST) -> set[str]:
    constants = (inner.value for inner in ast.walk(node) if isinstance(inner, ast.Constant))
    return {text for text in constants if isinstance(text, str) and " " not in text}


def attributes_in(node: ast.AST, owner: str) -> set[str]:
    """Each X of the expressions `owner.X`."""
    attributes = (inner for inner in ast.walk(node) if isinstance(inner, ast.Attribute))
    return {inner.attr for inner in attributes if ast.unparse(inner.value) == owner}
