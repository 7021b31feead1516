"""Compares the verdict of `gguf verify --with` with what llama-server does with the same pair.

Run it as `scripts/loader-rules companions [KIND...]`. It fails on any false alarm.
"""

import argparse
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from pathlib import Path

import build
import companion_cases as cases
import header

# llama-server goes on without a draft or a control vector that it cannot use.
GAVE_UP = re.compile(
    "not compatible|failed to initialize speculative|no valid control vector|does not match model"
)
LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def answers(server: subprocess.Popen[bytes], log: Path, port: int) -> bool:
    """Waits until the server is ready, and asks it for a few tokens."""
    deadline = time.monotonic() + 60
    while b"listening on" not in log.read_bytes():
        if server.poll() is not None or time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    question = json.dumps({"prompt": [260, 261], "n_predict": 3, "temperature": 0}).encode()
    try:
        LOCAL.open(f"http://127.0.0.1:{port}/completion", question, timeout=60).read()
    except OSError:
        return False
    return True


def refusal_of_server(program: Path, folder: Path, flags: str) -> str | None:
    port, log = free_port(), folder / "log"
    command = f"-m m.gguf {flags} c.gguf --host 127.0.0.1 --port {port} -c 256 -t 1 -np 1"
    command += " --no-warmup --fit off --threads-http 1 --chat-template chatml --no-jinja"
    with log.open("wb") as output:
        server = subprocess.Popen(
            [program, *command.split()],
            cwd=folder,
            stdout=output,
            stderr=output,
            env=os.environ | {"GGML_NO_BACKTRACE": "1"},
        )
        works = answers(server, log, port)
        server.kill()
        server.wait()
    text = log.read_text(errors="replace")
    if works and not GAVE_UP.search(text):
        return None
    errors = [line for line in text.splitlines() if re.search(" E |ASSERT|what", line)]
    return errors[0] if errors else "it crashed"


def our_errors(gguf: Path, folder: Path) -> list[str]:
    command: list[str | Path] = [gguf, "verify", "--quick", "--json", "m.gguf", "--with", "c.gguf"]
    run = subprocess.run(command, cwd=folder, capture_output=True)
    findings = json.loads(run.stdout)["models"][0]["findings"]
    errors = [finding["message"] for finding in findings if finding["severity"] == "error"]
    assert run.returncode == bool(errors), run
    return errors


def main() -> None:
    llama = build.prepare()
    converted = llama.folder / "converted-companions"
    kinds = {
        "projectors": cases.converted_projectors(converted),
        "types": cases.smallest_projectors(),
        "adapters": cases.adapters(converted),
        "control-vectors": cases.control_vectors(),
        "drafts": cases.plain_drafts(),
        "eagle3-dflash": cases.eagle3_and_dflash(),
        "mtp": cases.mtp_drafts(llama.folder / "models" / "qwen35-dense.gguf"),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(kinds), help=", ".join(kinds))
    parser.add_argument("--gguf", type=Path, default=Path("target/release/gguf"))
    arguments = parser.parse_args()
    server, false_alarms = build.tool(llama, "llama-server"), 0
    for kind in arguments.kinds:
        # By whether llama-server refuses the pair, and whether we do.
        counts: Counter[tuple[bool, bool]] = Counter()
        for case in kinds[kind]:
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                header.write(folder / "m.gguf", *case.model)
                header.write(folder / "c.gguf", *case.companion)
                theirs = refusal_of_server(server, folder, case.flags)
                ours = our_errors(arguments.gguf.resolve(), folder)
            counts[bool(theirs), bool(ours)] += 1
            if theirs and not ours:
                print(f"missed: {case.name}: {theirs:.200}", flush=True)
            elif ours and not theirs:
                print(f"FALSE ALARM: {case.name}: {ours[0]}", flush=True)
        found, missed, wrong = counts[True, True], counts[True, False], counts[False, True]
        taken = wrong + counts[False, False]
        print(f"{kind}: {found} of {found + missed} refusals found; ", end="")
        print(f"{wrong} false alarms in {taken} pairs that work", flush=True)
        false_alarms += wrong
    sys.exit(false_alarms > 0)


if __name__ == "__main__":
    main()
