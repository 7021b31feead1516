"""Holds the `chat` check against llama.cpp. Run it as `scripts/chat-campaign`.

It fails if a sound model draws a finding, or if gguf says of a snippet what llama.cpp does not do.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import build
import header
from chat_server import TEMPLATE, TOKENS, serve, vocabulary_with, write_model
from header import Keys, Value

SNIPPETS = Path("tests/cli/chat/snippets.txt")
MARKER = re.compile(r"<[^<>\s'\"{}]*[^\W\d_][^<>\s'\"{}]*>|\[/?[A-Z_]{3,}\]|\[e~\[|\]~!?b[\[\]]")
QUESTION, ANSWER, NEXT = (
    {"role": role, "content": text}
    for role, text in [("user", "Question"), ("assistant", "Answer"), ("user", "Next")]
)

# The vocabularies of llama.cpp's source, with the starts of the names of the templates that were
# published with the same markers.
FAMILIES = {
    "llama-bpe": ("meta-llama-", "fireworks-", "meetkai-"),
    "qwen2": ("Qwen-", "Qwen3-Coder", "MiMo-VL"),
    "qwen35": ("Qwen3.5-",),
    "phi-3": ("microsoft-Phi-3",),
    "command-r": ("CohereForAI-c4ai-command-r-plus",),
    "gemma-4": ("google-gemma-4",),
    "llama-spm": ("mistralai-Mistral-Nemo",),
}
# These vocabularies are from base models. Their chat models have this EOS.
EOS_FOR_CHAT = {"llama-bpe": "<|eot_id|>", "qwen2": "<|im_end|>", "qwen35": "<|im_end|>"}


@dataclass
class Campaign:
    gguf: str
    llama: build.LlamaCpp
    folder: Path
    failures: int = 0

    def run_gguf(self, *arguments: str | Path) -> dict[str, Any]:
        output = subprocess.run([self.gguf, *arguments, "--json"], capture_output=True).stdout
        return dict(json.loads(output))

    def findings(self, model: Path) -> list[dict[str, Any]]:
        """`inspect --chat` has the findings of the chat check, and those of no other."""
        findings = self.run_gguf("inspect", "--chat", model)["findings"]
        return [finding for finding in findings if finding["severity"] == "warning"]

    def expect_sound(self, name: str, model: Path, counts: Counter[str]) -> None:
        messages = [finding["message"] for finding in self.findings(model)]
        counts["with a finding" if messages else "with no finding"] += 1
        self.failures += bool(messages)
        if messages:
            print(f"{name}: {messages}", flush=True)

    def model(self, keys: Keys, template: str, key: str = TEMPLATE) -> Path:
        return write_model(self.folder / "m.gguf", keys | {key: Value("string", template)})

    def conversations(self, model: Path) -> list[dict[str, Any]]:
        chat = self.run_gguf("inspect", "--chat", model).get("chat", {})
        return list(chat.get("conversations", []))

    def all_templates(self) -> list[Path]:
        return sorted((self.llama.source / "models" / "templates").glob("*.jinja"))

    def templates(self) -> Counter[str]:
        """Each template gets a made-up vocabulary, in which its markers are control tokens."""
        counts: Counter[str] = Counter()
        requests = self.conversations(self.model(vocabulary_with([]), "chatml"))
        for path in self.all_templates():
            text = path.read_text()
            keys = vocabulary_with(MARKER.findall(text))
            if path.stem.endswith("-tts"):
                self.expect_sound(path.stem, self.model(keys, text, f"{TEMPLATE}.tts"), counts)
                continue
            with serve(build.tool(self.llama, "llama-server"), self.model(keys, text)) as server:
                assert server, f"llama-server does not start with {path.name}"
                ours = self.conversations(self.folder / "m.gguf")
                prompts = [server.prompt(request) for request in requests]
                two_rounds = server.prompt({"messages": [QUESTION, ANSWER, NEXT]}) or ""
            for request, theirs in zip(requests, prompts, strict=True):
                kind = "with tools" if request["tools"] else "without tools"
                own = next(
                    (c["prompt"] for c in ours if c["messages"] == request["messages"]), None
                )
                outcome = "equal" if own == theirs else "different" if own else "not rendered"
                counts[f"prompts {kind}, {outcome}"] += 1
                if own != theirs:
                    print(f"{path.stem}, {kind}: {first_difference(own, theirs)}", flush=True)
            # Some templates put their markers together from parts.
            keys = vocabulary_with(MARKER.findall(text + two_rounds))
            keys |= stop_key(keys, two_rounds)
            self.expect_sound(path.stem, self.model(keys, text), counts)
        return counts

    def vocabulary_files(self) -> list[Path]:
        return sorted((self.llama.source / "models").glob("ggml-vocab-*.gguf"))

    def vocabularies(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for path in self.vocabulary_files():
            self.expect_sound(path.name, path, counts)
            command: list[str | Path] = [build.tool(self.llama, "llama-tokenize"), "-m", path]
            log = subprocess.run([*command, "-v", "-p", "a"], capture_output=True).stderr
            theirs = {int(number) for number in re.findall(rb"EOG token += (\d+)", log)}
            tokens = self.run_gguf("inspect", "--chat", path)["chat"]["special_tokens"]
            ours = {token["id"] for token in tokens if token["stops"]}
            counts[f"with {'the same' if ours == theirs else 'other'} stop tokens"] += 1
            if ours != theirs:
                self.failures += 1
                print(f"{path.name}: llama.cpp stops at {theirs}, and gguf says {ours}")
        return counts

    def pairs(self) -> Counter[str]:
        """Real vocabularies, with their own templates and with those of the other families."""
        counts: Counter[str] = Counter()
        for family, starts in FAMILIES.items():
            keys, _ = header.read(self.llama.source / "models" / f"ggml-vocab-{family}.gguf")
            if family in EOS_FOR_CHAT:
                eos = keys[TOKENS].content.index(EOS_FOR_CHAT[family])
                keys["tokenizer.ggml.eos_token_id"] = Value("u32", eos)
            for path in self.all_templates():
                owners = [name for name, own in FAMILIES.items() if path.name.startswith(own)]
                if path.name.startswith(starts):
                    model = self.model(keys, path.read_text())
                    self.expect_sound(f"{family} with {path.stem}", model, counts)
                elif owners and not (family.startswith("qwen") and owners[0].startswith("qwen")):
                    is_found = bool(self.findings(self.model(keys, path.read_text())))
                    counts[f"of another family, {'found' if is_found else 'missed'}"] += 1
                    if not is_found:
                        print(f"missed: {family} with {path.stem}", flush=True)
        return counts

    def snippets(self) -> Counter[str]:
        """Checks the outcomes that the tests expect of gguf."""
        counts: Counter[str] = Counter()
        for line in SNIPPETS.read_text().splitlines():
            snippet, _, expected = line.rpartition("  => ")
            if not snippet:
                continue
            template = "{{ messages[-1].content }}=" + snippet
            model = self.model(vocabulary_with([]), template)
            with serve(build.tool(self.llama, "llama-server"), model) as server:
                prompt = server.prompt({"messages": [QUESTION]}) if server else None
            outcome = (
                "fails"
                if prompt is None
                else json.dumps(prompt.partition("=")[2], ensure_ascii=False)
            )
            counts["as expected" if outcome == expected else "not as expected"] += 1
            if outcome != expected:
                self.failures += 1
                print(f"{snippet}  => {outcome}", flush=True)
        return counts


def stop_key(keys: Keys, prompt: str) -> Keys:
    """A publisher names the token that ends a turn. This takes it from llama-server's prompt."""
    between = prompt.partition(ANSWER["content"])[2].partition(NEXT["content"])[0]
    markers = [marker for marker in MARKER.findall(between) if marker in keys[TOKENS].content]
    ends = [m for m in markers if re.search(r"end|eo[st]|sep|</|e~", m, re.I) and "header" not in m]
    if not markers:
        return {}
    end = keys[TOKENS].content.index((ends or markers)[0])
    return {"tokenizer.ggml.eot_token_id": Value("u32", end)}


def first_difference(ours: str | None, theirs: str | None) -> str:
    if ours is None or theirs is None:
        return f"only {'gguf' if ours else 'llama.cpp'} has a prompt"
    start = max(0, len(os.path.commonprefix([ours, theirs])) - 20)
    return f"gguf has {ours[start : start + 70]!r}, llama.cpp {theirs[start : start + 70]!r}"


def main() -> None:
    parts = ["templates", "vocabularies", "pairs", "snippets"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--gguf", default="target/release/gguf")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        campaign = Campaign(arguments.gguf, build.prepare(), Path(folder))
        for part in arguments.parts:
            counts = getattr(campaign, part)()
            print(f"{part}: {', '.join(f'{n} {name}' for name, n in sorted(counts.items()))}")
    sys.exit(campaign.failures > 0)


if __name__ == "__main__":
    main()
