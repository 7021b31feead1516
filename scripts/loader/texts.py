"""Finds the texts that the loader accepts in a key, such as the names of its pre-tokenizers.

The candidates are the string literals of its source. Each is kept only if the loader accepts it.
"""

import re
from pathlib import Path

from header import Keys, Value
from probe import Probe
from sample import Sample, try_model

NONSENSE = "no-such-text"
MODEL, PRE, MERGES = (f"tokenizer.ggml.{name}" for name in ["model", "pre", "merges"])


class Texts:
    def __init__(self, probe: Probe, source: Path) -> None:
        self.probe = probe
        paths = [source / "src" / f"llama-{name}.cpp" for name in ["model", "vocab", "hparams"]]
        paths += (source / "src" / "models").glob("*.cpp")
        code = "\n".join(path.read_text() for path in paths)
        # Such a text is compared with something, or is in a table of names.
        in_test = re.findall(r'[=!]= *"([\w.-]+)"', code)
        in_table = re.findall(r'\{ *(?:[A-Z_0-9]+, *)?"([\w.-]+)" *[,}]', code)
        self.candidates = sorted({*in_test, *in_table})
        self.known: dict[tuple[str, str], list[str]] = {}

    def accepted(self, keys: Keys, name: str) -> list[str] | None:
        """None if the loader takes any text."""

        def cause(text: str) -> str:
            refusal = try_model(self.probe, keys | {name: Value("string", text)}).trace.refusal
            return refusal or ""

        usual = cause(NONSENSE)
        if not usual or usual == cause(self.candidates[0]) == try_model(self.probe, keys).cause:
            return None
        if (name, usual) not in self.known:
            self.known[name, usual] = [
                text for text in self.candidates if cause(text) != usual.replace(NONSENSE, text)
            ]
        return self.known[name, usual] or None

    def for_sampling(self, sample: Sample, name: str) -> list[str]:
        earlier = [texts for (key, _), texts in self.known.items() if key == name and texts]
        return earlier[0] if earlier else self.accepted(sample.keys, name) or ["text"]

    def tokenizer_lists(self, keys: Keys) -> dict[str, list[str]]:
        """`keys` are those of any model that loads."""
        merges = {MERGES: Value("string", ("a b",))}

        def is_accepted(model: str, pre: str, more: Keys) -> bool:
            texts = {MODEL: Value("string", model), PRE: Value("string", pre)}
            refusal = try_model(self.probe, keys | texts | more).trace.refusal or ""
            return "merges" not in refusal and "pre-tokenizer" not in refusal

        models = self.accepted(keys, MODEL) or []
        pres = self.accepted(keys | merges | {MODEL: Value("string", "gpt2")}, PRE) or []
        return {
            "tokenizers": models,
            "tokenizers-with-merges": [m for m in models if not is_accepted(m, "default", {})],
            "tokenizers-with-pre": [m for m in models if not is_accepted(m, NONSENSE, merges)],
            "pre-tokenizers": pres,
            "pre-tokenizers-without-merges": [p for p in pres if is_accepted("gpt2", p, {})],
        }
