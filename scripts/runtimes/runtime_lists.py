"""Writes src/check/runtime/lists.txt. Run it as `scripts/runtime-rules learn`."""

import ast
import importlib
import re
import sys
import textwrap
from collections.abc import Iterable
from pathlib import Path

import build
from runtime_sources import (
    GGUF_PY,
    SGLANG,
    TRANSFORMERS,
    VLLM_PLUGIN,
    VLLM_VERSION,
    Package,
    attributes_in,
    renamed,
    texts_in,
)

Lists = dict[str, Iterable[str]]

HEADING = """\
# What each runtime reads. `scripts/runtime-rules learn` writes this file; do not edit it.
# A line has a runtime, the name of a list, and items of that list. docs/runtimes.md describes them.
"""
FLOATS = {"F32", "F16", "BF16"}

# No registry has Ollama's source, so these facts were read in its repository: the table in
# llama/compat/README.md, and TypeSize in fs/ggml/ggml.go.
OLLAMA_VERSION = "0.33"
OLLAMA_NAMES = {
    "deepseekocr": "deepseek2-ocr",
    "glm4moelite": "deepseek2",
    "glmocr": "glm4",
    "gptoss": "gpt-oss",
    "nemotron_h_omni": "nemotron_h_moe",
    "olmo3": "olmo2",
    "qwen25vl": "qwen2vl",
}
OLLAMA_ADAPTS = ["bert", "gemma3", "gemma3n", "gemma4", "laguna", "lfm2", "llama4", "mistral3"]
OLLAMA_ADAPTS += ["nemotron_h_moe", "qwen35", "qwen35moe", "qwen3next", "qwen3vl", "qwen3vlmoe"]
OLLAMA_LAST_TYPE, OLLAMA_LACKS = 41, {"TQ1_0", "TQ2_0"}

sys.path.insert(0, str(GGUF_PY.folder))
gguf = importlib.import_module("gguf")
GGUF_PY_NAMES: set[str] = set(gguf.MODEL_ARCH_NAMES.values())


def llama_cpp(source: Path) -> Lists:
    names_text, model_text, vocabulary_text = (
        (source / "src" / f"llama-{name}.cpp").read_text() for name in ["arch", "model", "vocab"]
    )
    names = dict(re.findall(r'\{ (LLM_ARCH_\w+), +"([\w.-]+)" *\}', names_text))

    def cases_of(function: str, text: str) -> set[str]:
        body = text.split(f" {function}(", 1)[1].split("\n}\n", 1)[0]
        return {names[constant] for constant in re.findall(r"case (LLM_ARCH_\w+):", body)}

    return {
        "unimplemented": set(names.values()) - cases_of("llama_model_mapping", model_text),
        "text-diffusion": cases_of("llm_arch_is_diffusion", names_text),
        "tokenizers": set(re.findall(r'tokenizer_model == "(\w+)"', vocabulary_text)),
    }


def gguf_py() -> Lists:
    return {
        "version": [GGUF_PY.version],
        "types": [kind.name for kind in gguf.GGMLQuantizationType],
    }


def model_types_of_old_reader(package: Package) -> dict[str, str]:
    """The architectures that `load_gguf_checkpoint` takes, each with the name that it gives them.

    A name between stars stands for all names that have it as a part.
    """
    table = set(package.keys("transformers/integrations/ggml.py", "GGUF_CONFIG_MAPPING"))
    table -= {"general", "tokenizer"}
    load = package.definition("transformers/modeling_gguf_pytorch_utils.py", "load_gguf_checkpoint")
    found = {}
    texts = {text for text in texts_in(load) if "." not in text}
    for name in table | texts | {f"*{text}*" for text in texts}:
        new_name = renamed(load, "updated_architecture", architecture=name, model_name=[])
        if name in table or new_name in table:
            found[name] = new_name
    return found


def architectures_of_new_reader(package: Package) -> list[str]:
    return package.keys("transformers/integrations/gguf/gguf_conversion_mapping.py", "GGUF_ARCHS")


def tokenizers_of(package: Package) -> list[str]:
    file = "transformers/integrations/gguf/gguf_tokenizer_mapping.py"
    return package.keys(file, "GGUF_TOKENIZER_TYPES")


def causal_models(package: Package) -> dict[str, str]:
    """The class of each model_type."""
    file = "transformers/models/auto/modeling_auto.py"
    table = package.definition(file, "MODEL_FOR_CAUSAL_LM_MAPPING_NAMES")
    assert isinstance(table, ast.Call)
    return dict(ast.literal_eval(table.args[0]))


def transformers() -> Lists:
    old, new = model_types_of_old_reader(TRANSFORMERS), architectures_of_new_reader(TRANSFORMERS)
    blocks = TRANSFORMERS.keys("transformers/integrations/gguf/dequant.py", "GGML_BLOCK")
    return {
        "version": [TRANSFORMERS.version],
        "architectures": {name for name in old if "*" not in name} | set(new),
        "architecture-parts": {name.strip("*") for name in old if "*" in name},
        "types": FLOATS | {kind.name for kind in gguf.quants._type_traits},
        "new-reader-architectures": new,
        "new-reader-types": FLOATS | {name.removeprefix("GGML_") for name in blocks},
        "tokenizers": tokenizers_of(TRANSFORMERS),
    }


def kernel_types(package: Package, file: str) -> set[str]:
    sets = ["UNQUANTIZED_TYPES", "STANDARD_QUANT_TYPES", "KQUANT_TYPES", "IMATRIX_QUANT_TYPES"]
    return {
        kind
        for name in sets
        for kind in attributes_in(package.definition(file, name), "WeightType")
    }


def model_types_with_names(function: ast.AST, model_types: Iterable[str]) -> dict[str, str]:
    """Those for which the function finds tensor names in gguf-py, each with its architecture."""
    names = {kind: renamed(function, "model_type", model_type=kind) for kind in model_types}
    return {kind: name for kind, name in names.items() if name in GGUF_PY_NAMES}


def converted_architectures(source: Path, classes: set[str]) -> set[str]:
    """The architectures that llama.cpp's converter can make of models of these classes."""
    constants = (source / "gguf-py" / "gguf" / "constants.py").read_text()
    names = dict(re.findall(r'MODEL_ARCH\.(\w+): +"([\w.-]+)"', constants))
    found = set()
    for file in (source / "conversion").glob("*.py"):
        for node in ast.parse(file.read_text()).body:
            if not isinstance(node, ast.ClassDef):
                continue
            if any(texts_in(decorator) & classes for decorator in node.decorator_list):
                found |= {names[name] for name in attributes_in(node, "gguf.MODEL_ARCH")}
    return found


def vllm(source: Path) -> Lists:
    classes = causal_models(TRANSFORMERS)
    adapter = "vllm_gguf_plugin/weights_adapter/default.py"
    taken = model_types_with_names(VLLM_PLUGIN.definition(adapter, "build_name_map"), classes)
    converted = converted_architectures(source, {classes[kind] for kind in taken})
    return {
        "version": [VLLM_VERSION],
        "plugin-version": [VLLM_PLUGIN.version],
        "model-types": taken,
        "architectures": set(taken.values()) | converted,
        "types": kernel_types(VLLM_PLUGIN, "vllm_gguf_plugin/quantization/utils.py"),
    }


def sglang(source: Path) -> Lists:
    pinned = SGLANG.pinned("transformers")
    classes = causal_models(pinned)
    name_map = SGLANG.definition("sglang/srt/model_loader/loader.py", "_get_gguf_weights_map")
    # SGLang adds classes of its own to transformers, so a model_type need not be known there.
    taken = model_types_with_names(name_map, {*classes, *GGUF_PY_NAMES})
    own_maps = SGLANG.keys("sglang/srt/model_loader/gguf_name_maps.py", "GGUF_HF_NAME_MAP_BUILDERS")
    native_file = "sglang/srt/hf_transformers/gguf_native.py"
    native = set(SGLANG.keys(native_file, "GGUF_NATIVE_CONFIG_BUILDERS"))
    packs = (SGLANG.folder / "sglang/srt/model_loader").glob("expert_pack*/*.py")
    texts = [file.read_text() for file in [*packs, SGLANG.folder / native_file]]
    texts.append((SGLANG.folder / "sglang/srt/model_loader/expert_pack_runtime.py").read_text())
    special = set(re.findall(r'\barch(?:itecture)? [!=]= "([\w-]+)"', "".join(texts)))

    # Without a config.json, transformers makes the config. It takes only the text part of a model.
    made = model_types_of_old_reader(pinned)
    made = {
        name: f"{kind}_text" if f"{kind}_text" in classes else kind for name, kind in made.items()
    }
    alone = {name for name, kind in made.items() if kind in classes and kind in taken}
    converted = converted_architectures(
        source, {classes[kind] for kind in taken if kind in classes}
    )
    return {
        "version": [SGLANG.version],
        "model-types": [*taken, *own_maps],
        "architectures": {taken[kind] for kind in taken if kind in classes} | converted | native,
        "architectures-without-config": {name for name in alone if "*" not in name} | native,
        "architectures-with-other-loaders": special,
        "types": kernel_types(SGLANG, "sglang/srt/layers/quantization/gguf.py"),
        "tokenizers": tokenizers_of(pinned),
    }


def ollama() -> Lists:
    types = {kind.name for kind in gguf.GGMLQuantizationType if kind <= OLLAMA_LAST_TYPE}
    return {
        "version": [OLLAMA_VERSION],
        "own-architectures": [f"{own}={usual}" for own, usual in OLLAMA_NAMES.items()],
        "adapted-architectures": [*OLLAMA_ADAPTS, *OLLAMA_NAMES],
        "types": types - OLLAMA_LACKS,
    }


def main() -> None:
    source = build.prepare().source
    runtimes = {
        "llama.cpp": llama_cpp(source),
        "gguf-py": gguf_py(),
        "transformers": transformers(),
        "vllm": vllm(source),
        "sglang": sglang(source),
        "ollama": ollama(),
    }
    lines = [HEADING]
    for runtime, lists in runtimes.items():
        for name, items in lists.items():
            start, text = f"{runtime} {name} ", " ".join(sorted(set(items)))
            if not text:
                sys.exit(f"the list '{start.strip()}' is empty: the source must have changed")
            lines += [
                start + line
                for line in textwrap.wrap(text, 100 - len(start), break_on_hyphens=False)
            ]
        lines.append("")
    Path("src/check/runtime/lists.txt").write_text("\n".join(lines))


if __name__ == "__main__":
    main()
