"""Runs what can run on a CPU, and compares that with `gguf verify --for`.

Run it as `scripts/runtime-rules measure [RUNTIME...]`. It fails if gguf claims a refusal of a model
that runs. vLLM and SGLang need a GPU, so of them only the code that names the tensors is run.
"""

import ast
import contextlib
import copy
import importlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import types
import urllib.error
import urllib.request
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import build
import runtime_samples
from probe import Probe
from runtime_sources import GGUF_PY, SGLANG, VLLM_PLUGIN, Package

# It raises an exception if the runtime refuses the model that starts with this file.
Trial = Callable[[Path], None]

NEEDED_BY_TRANSFORMERS = ["accelerate==1.16.0", "psutil==7.2.2"]
# The Ollama of peers.sh is the newest on conda-forge. It passes over the types that 0.33 refuses
# for lack of a size.
ONLY_IN_OLDER_OLLAMA = {"type-TQ1_0", "type-TQ2_0"}
HOME = Path(os.environ["GGUF_PEERS"], "runtimes")


def llama_cpp() -> Trial:
    probe = Probe(build.prepare().probe)

    def trial(model: Path) -> None:
        verdict = probe.load(model)
        if not verdict.loads:
            raise RuntimeError(verdict.refusal)

    return trial


def transformers() -> Trial:
    library, torch = importlib.import_module("transformers"), importlib.import_module("torch")
    library.logging.set_verbosity_error()

    def trial(model: Path) -> None:
        # A config.json beside the file must not take part.
        with tempfile.TemporaryDirectory() as folder:
            for file in model.parent.glob("*.gguf"):
                Path(folder, file.name).symlink_to(file)
            loaded, report = library.AutoModelForCausalLM.from_pretrained(
                folder, gguf_file=model.name, output_loading_info=True
            )
            if "-of-" in model.name and report["missing_keys"]:
                raise RuntimeError("the weights of the other shards are left random")
            loaded(torch.tensor([[1, 3]]))
            library.AutoTokenizer.from_pretrained(folder, gguf_file=model.name).encode("a")

    return trial


def run_alone(package: Package, file: str, function: str, **names: object) -> Any:  # noqa: ANN401
    """A function of a package that cannot be imported here."""
    scope = {name: importlib.import_module(name) for name in ["gguf", "regex", "torch"]} | names
    scope["AutoModelForCausalLM"] = importlib.import_module("transformers").AutoModelForCausalLM
    source = ast.unparse(package.definition(file, function))
    exec(f"from __future__ import annotations\n{source}", scope)
    return scope[function]


def name_map_trial(name_map: Callable[[None, object], object]) -> Trial:
    def trial(model: Path) -> None:
        config = importlib.import_module("transformers").AutoConfig.from_pretrained(model.parent)
        name_map(None, types.SimpleNamespace(hf_config=config, trust_remote_code=False))

    return trial


def vllm() -> Trial:
    file = "vllm_gguf_plugin/weights_adapter/default.py"
    return name_map_trial(run_alone(VLLM_PLUGIN, file, "build_name_map", logger=MagicMock()))


def sglang() -> Trial:
    # Its own maps are only for an architecture that is not among the samples.
    sys.modules["sglang.srt.model_loader.gguf_name_maps"] = MagicMock(GGUF_HF_NAME_MAP_BUILDERS={})
    file = "sglang/srt/model_loader/loader.py"
    return name_map_trial(run_alone(SGLANG, file, "_get_gguf_weights_map", copy=copy))


def ollama() -> Trial:
    program = Path(os.environ["GGUF_PEERS"], "ollama/bin/ollama")

    def trial(model: Path) -> None:
        # Some models crash the server, so each gets its own.
        with tempfile.TemporaryDirectory() as home, ollama_server(program, home) as environment:
            shards = sorted(model.parent.glob("*.gguf"))
            Path(home, "Modelfile").write_text("".join(f"FROM {shard}\n" for shard in shards))
            create: list[str | Path] = [program, "create", "m"]
            created = subprocess.run(create, capture_output=True, env=environment, cwd=home)
            if created.returncode != 0:
                raise RuntimeError(created.stderr.decode().rpartition("Error: ")[2])
            options = {"num_predict": 1, "num_ctx": 256, "num_thread": 1}
            question = {"model": "m", "prompt": "a", "raw": True, "stream": False}
            ask_ollama(environment, "generate", question | {"keep_alive": 0, "options": options})

    return trial


@contextlib.contextmanager
def ollama_server(program: Path, home: str) -> Iterator[dict[str, str]]:
    """Gives the environment for its clients."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        host = f"127.0.0.1:{free.getsockname()[1]}"
    settings = {"HOME": home, "OLLAMA_MODELS": home, "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    environment, quiet = os.environ | settings, subprocess.DEVNULL
    with subprocess.Popen(
        [program, "serve"], stdout=quiet, stderr=quiet, env=environment
    ) as server:
        try:
            for _ in range(300):
                with contextlib.suppress(OSError):
                    ask_ollama(environment, "version")
                    break
                time.sleep(0.2)
            else:
                sys.exit("Ollama's server does not answer")
            yield environment
        finally:
            server.terminate()


def ask_ollama(environment: dict[str, str], path: str, question: object = None) -> None:
    body = json.dumps(question).encode() if question else None
    try:
        urllib.request.urlopen(f"http://{environment['OLLAMA_HOST']}/api/{path}", body, 120).read()
    except urllib.error.HTTPError as error:
        raise RuntimeError(error.read().decode()) from None


RUNTIMES = {
    "llama.cpp": llama_cpp,
    "vllm": vllm,
    "sglang": sglang,
    "transformers": transformers,
    "ollama": ollama,
}


def claimed_reason(model: Path, runtime: str) -> str | None:
    command: list[str | Path] = [os.environ["GGUF"], "verify", "--quick", "--json", model]
    output = subprocess.run([*command, "--for", runtime], capture_output=True).stdout
    report = json.loads(output)["models"][0]
    errors = [found["message"] for found in report["findings"] if found["severity"] == "error"]
    return errors[0].removeprefix(f"{model} ") if report["runtime"]["refuses"] else None


def measure(runtime: str, models: list[Path]) -> int:
    """Returns the number of false alarms."""
    counts: Counter[str] = Counter()
    trial = RUNTIMES[runtime]()
    for model in models:
        claim, refusal = claimed_reason(model, runtime), None
        try:
            trial(model)
        except Exception as error:
            refusal = " ".join(f"{type(error).__name__}: {error}".split())[:160]
        if runtime == "ollama" and model.parent.name in ONLY_IN_OLDER_OLLAMA and not refusal:
            outcome = "runs only in this older version"
        elif claim:
            outcome = "refusal found" if refusal else "FALSE ALARM"
        else:
            outcome = "refusal missed" if refusal else "runs"
        counts[outcome] += 1
        said = "; ".join(text for text in [refusal, claim and f"gguf: {claim}"] if text)
        print(f"{runtime}: {model.parent.name}: {outcome}. {said}", flush=True)
    print(f"== {runtime}: {len(models)} models: {dict(counts)}", flush=True)
    return counts["FALSE ALARM"]


def main() -> None:
    subprocess.run([sys.executable, runtime_samples.__file__], check=True)
    extras = HOME / "extras"
    if not extras.exists():
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
        subprocess.run([*install, "--target", extras, *NEEDED_BY_TRANSFORMERS], check=True)
    sys.path[:0] = [str(GGUF_PY.folder), str(extras)]
    os.environ |= {"HF_HUB_OFFLINE": "1", "TQDM_DISABLE": "1"}

    folders = sorted(runtime_samples.FOLDER.iterdir())
    models = [files[0] for folder in folders if (files := sorted(folder.glob("*.gguf")))]
    with_config = [model for model in models if model.with_name("config.json").exists()]
    false_alarms = 0
    for runtime in sys.argv[1:] or RUNTIMES:
        false_alarms += measure(runtime, with_config if runtime in ["vllm", "sglang"] else models)
    sys.exit(false_alarms > 0)


if __name__ == "__main__":
    main()
