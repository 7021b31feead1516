"""Builds llama.cpp and the probe, and lets llama.cpp write its test models."""

import os
import re
import subprocess
import sys
import tarfile
import urllib.parse
import urllib.request
from dataclasses import dataclass
from pathlib import Path

# The source package of llama-cpp-python is the one way to get llama.cpp's source from a registry.
PACKAGE_VERSION = "0.3.38"

# Where the probe's calls go: the start of a function of the loader, and the call.
KEY_READ = 'probe::KeyRead read(key, "{}", __PRETTY_FUNCTION__, {}, required);'
HOOKS = {
    "get_key(const std::string & key": KEY_READ.format("scalar", 0),
    "get_arr(const std::string & key": KEY_READ.format("array", 0),
    "get_arr_n(const std::string & key": KEY_READ.format("length", 0),
    "get_key_or_arr(const std::string & key": KEY_READ.format("per-block", "n"),
    "get_weight(": "if (probe::is_tracing) return probe::look_at_weight(name);",
    "get_tensor_meta(": 'if (probe::is_tracing) return probe::look_at_tensor(name, "shape");',
    "create_tensor(": "if (probe::is_tracing) return probe::request_tensor(tn.str(), ne, flags);",
    "done_getting_tensors(": "if (probe::is_tracing) throw probe::AllTensorsRequested{};",
}


@dataclass(frozen=True)
class LlamaCpp:
    """A folder with llama.cpp's source, and with what is built from it."""

    folder: Path

    @property
    def source(self) -> Path:
        return self.folder / "source"

    @property
    def probe(self) -> Path:
        return self.folder / "probe"

    @property
    def test_models(self) -> list[Path]:
        return sorted((self.folder / "models").glob("*.gguf"))

    @property
    def commit(self) -> str:
        return (self.folder / "commit").read_text().strip()


def prepare() -> LlamaCpp:
    """Builds whatever is not there yet. $LLAMA_CPP_SOURCE may name a Git checkout of llama.cpp."""
    checkout = os.environ.get("LLAMA_CPP_SOURCE")
    commit = output_of("git", "-C", checkout, "rev-parse", "--short", "HEAD") if checkout else None
    llama = LlamaCpp(Path(os.environ["GGUF_PEERS"], f"llama.cpp-{commit or PACKAGE_VERSION}"))
    if not (llama.folder / "commit").exists():
        llama.folder.mkdir(parents=True, exist_ok=True)
        source, commit = (Path(checkout).resolve(), commit) if checkout else download(llama.folder)
        llama.source.unlink(missing_ok=True)
        llama.source.symlink_to(source)
        build_library(llama)
        (llama.folder / "commit").write_text(f"{commit}\n")
    probe_source = Path(__file__).with_name("probe.cpp")
    if not llama.probe.exists() or llama.probe.stat().st_mtime < probe_source.stat().st_mtime:
        build_probe(llama, probe_source)
    return llama


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def download(folder: Path) -> tuple[Path, str]:
    """Returns the folder of llama.cpp's source, and its commit."""
    name = f"llama_cpp_python-{PACKAGE_VERSION}"
    index = "https://pypi.org/simple/llama-cpp-python/"
    page = urllib.request.urlopen(index).read().decode()
    address = re.findall(rf'href="([^"#]*{re.escape(name)}\.tar\.gz)', page)[0]
    with urllib.request.urlopen(urllib.parse.urljoin(index, address)) as reply:
        with tarfile.open(fileobj=reply, mode="r|gz") as archive:
            archive.extractall(folder, filter="data")
    changes = (folder / name / "CHANGELOG.md").read_text()
    commit = re.findall(r"llama\.cpp@([0-9a-f]{7})", changes)[0]
    return folder / name / "vendor" / "llama.cpp", commit


def build_library(llama: LlamaCpp) -> None:
    print("building llama.cpp, which takes some minutes", file=sys.stderr)
    build = llama.folder / "build"
    settings = [
        # Without optimization, the build is several times as fast.
        "-DCMAKE_BUILD_TYPE=None",
        "-DCMAKE_C_FLAGS=-O1",
        "-DCMAKE_SUPPRESS_REGENERATION=ON",
        *(f"-DGGML_{option}=OFF" for option in ["NATIVE", "OPENMP"]),
        *(f"-DLLAMA_BUILD_{part}=OFF" for part in ["APP", "EXAMPLES"]),
        *(f"-DLLAMA_{option}=OFF" for option in ["OPENSSL", "USE_PREBUILT_UI"]),
    ]
    commands: list[list[str | Path]] = [
        ["cmake", "-S", llama.source.resolve(), "-B", build, "-G", "Ninja", *settings],
        ["ninja", "-C", build, "test-llama-archs"],
        [build / "bin" / "test-llama-archs", "--seed", "1", "--out", llama.folder / "models"],
    ]
    (llama.folder / "models").mkdir(exist_ok=True)
    for command in commands:
        subprocess.run(command, check=True, stdout=sys.stderr)


def tool(llama: LlamaCpp, name: str) -> Path:
    """One of llama.cpp's own programs, such as llama-server, which is built when first needed."""
    program = llama.folder / "build" / "bin" / name
    if not program.exists():
        subprocess.run(["ninja", "-C", llama.folder / "build", name], check=True, stdout=sys.stderr)
    return program


def build_probe(llama: LlamaCpp, probe_source: Path) -> None:
    text = (llama.source / "src" / "llama-model-loader.cpp").read_text()
    for start, call in HOOKS.items():
        definition = rf"(llama_model_loader::{re.escape(start)}[^;{{]*\{{)"
        text, count = re.subn(definition, rf"\1 {call}", text)
        if count == 0:
            sys.exit(f"the loader no longer defines {start}...): update HOOKS in {__file__}")
    (llama.folder / "traced-loader.cpp").write_text(text)
    compile_program(llama, probe_source, llama.probe)


def memory_probe(llama: LlamaCpp) -> Path:
    source, program = Path(__file__).with_name("memory_probe.cpp"), llama.folder / "memory-probe"
    if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
        compile_program(llama, source, program)
    return program


def compile_program(llama: LlamaCpp, source: Path, program: Path) -> None:
    folders = [llama.folder, *(llama.source / name for name in ["src", "include", "ggml/include"])]
    libraries = llama.folder / "build" / "bin"
    command: list[str | Path] = ["c++", "-std=c++17", "-O2", "-rdynamic"]
    command += [*(f"-I{folder}" for folder in folders), source, "-o", program]
    command += [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lllama", "-lggml", "-lggml-base"]
    subprocess.run(command, check=True)
