"""Runs models in llama.cpp, through the program in logits.cpp."""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

import build
import numpy as np
from build import LlamaCpp

SOURCE = Path(__file__).with_name("logits.cpp")


class Run(NamedTuple):
    # Empty if llama.cpp could not run the model.
    logits: bytes
    error: str


class Oracle:
    def __init__(self, program: Path) -> None:
        self.program = program

    def run(self, model: Path) -> Run:
        out = model.with_suffix(".logits")
        out.unlink(missing_ok=True)
        command = [str(self.program), str(model), str(out)]
        # Without this, llama.cpp starts a debugger when an assertion fails.
        settings = os.environ | {"GGML_NO_BACKTRACE": "1"}
        ended = subprocess.run(
            command, capture_output=True, errors="replace", env=settings, timeout=600
        )
        if ended.returncode != 0:
            error = ended.stderr.partition("\n")[0] or f"exit status {ended.returncode}"
            return Run(b"", error)
        logits = np.fromfile(out, np.float32)
        if not np.isfinite(logits).all():
            return Run(b"", "the logits are not finite")
        # The sum turns -0 into 0.
        return Run((logits + 0.0).tobytes(), "")


def is_stale(program: Path) -> bool:
    return not program.exists() or program.stat().st_mtime < SOURCE.stat().st_mtime


def newest(llama: LlamaCpp) -> Oracle:
    """The llama.cpp that the rules describe."""
    program = llama.folder / "logits"
    if is_stale(program):
        build.compile_program(llama, SOURCE, program)
    return Oracle(program)


def packaged() -> Oracle:
    """The older llama.cpp from conda-forge, which CI uses too."""
    prefix = Path(os.environ["GGUF_PEERS"], "llama")
    program, libraries = prefix.with_name("packaged-logits"), prefix / "lib"
    if is_stale(program):
        command: list[str | Path] = ["c++", "-O2", f"-I{prefix}/include", SOURCE, "-o", program]
        command += [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lllama", "-lggml", "-lggml-base"]
        subprocess.run(command, check=True)
    return Oracle(program)
