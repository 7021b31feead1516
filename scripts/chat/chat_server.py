"""Tiny models with a given tokenizer, and a llama-server that runs one."""

import contextlib
import json
import socket
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import header
from header import Keys, Tensor, Value

TEMPLATE, TOKENS = "tokenizer.chat_template", "tokenizer.ggml.tokens"
NORMAL, UNKNOWN, CONTROL, BYTE = 1, 2, 3, 6


def vocabulary_with(markers: list[str]) -> Keys:
    """A SentencePiece vocabulary of bytes, with these control tokens."""
    special = list(dict.fromkeys(["<unk>", "<s>", "</s>", *markers]))[1:]
    tokens = ["<unk>", *special, *(f"<0x{byte:02X}>" for byte in range(256)), "▁"]
    types = [UNKNOWN] + [CONTROL] * len(special) + [BYTE] * 256 + [NORMAL]
    return {
        "tokenizer.ggml.model": Value("string", "llama"),
        TOKENS: Value("string", tuple(tokens)),
        "tokenizer.ggml.token_type": Value("i32", tuple(types)),
        "tokenizer.ggml.bos_token_id": Value("u32", 1),
        "tokenizer.ggml.eos_token_id": Value("u32", 2),
    }


def write_model(path: Path, tokenizer: Keys) -> Path:
    """A model of one block, whose weights are zeros."""
    sizes = {"block_count": 1, "context_length": 512, "embedding_length": 32}
    sizes |= {"feed_forward_length": 32, "attention.head_count": 1}
    keys = {"general.architecture": Value("string", "llama")}
    keys |= {f"llama.{name}": Value("u32", size) for name, size in sizes.items()}
    keys["llama.attention.layer_norm_rms_epsilon"] = Value("f32", 1e-5)
    keys |= {name: value for name, value in tokenizer.items() if name.startswith("tokenizer.")}
    tensors = {"token_embd.weight": Tensor((32, len(keys[TOKENS].content)))}
    for name in ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"]:
        tensors[f"{name}.weight"] = Tensor((32,))
    for name in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]:
        tensors[f"blk.0.{name}.weight"] = Tensor((32, 32))
    header.write(path, keys, tensors)
    return path


@dataclass(frozen=True)
class Server:
    port: int

    def ask(self, path: str, body: dict[str, Any] | None = None) -> dict[str, Any] | None:
        """The reply, or None if the server refuses."""
        data = None if body is None else json.dumps(body).encode()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://127.0.0.1:{self.port}{path}", data, timeout=120) as reply:
                return dict(json.loads(reply.read().decode(errors="replace")))
        except (urllib.error.URLError, ConnectionError):
            return None

    def prompt(self, conversation: dict[str, Any]) -> str | None:
        body = {
            name: conversation[name] for name in ["messages", "tools"] if conversation.get(name)
        }
        reply = self.ask("/apply-template", body)
        return None if reply is None else str(reply["prompt"])


@contextlib.contextmanager
def serve(program: Path, model: Path) -> Iterator[Server | None]:
    """Gives None if llama-server exits at its start."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        server = Server(free.getsockname()[1])
    flags = ["--host", "127.0.0.1", "--port", str(server.port), "--no-warmup", "--fit", "off"]
    command: list[str | Path] = [program, "-m", model, "-t", "1", "-np", "1", *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None and server.ask("/health") is None:
                time.sleep(0.05)
            yield server if process.poll() is None else None
        finally:
            process.kill()
