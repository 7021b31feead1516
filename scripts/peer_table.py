"""Makes the README's table of peers, by running each tool on a made-up model of 30 MB.

Each cell names what the trial left on the disk, as gguf-py reads it. A cell is empty if the tool
has no command for that job. It needs strace, and `unshare` for a small disk of its own.
"""

import argparse
import contextlib
import difflib
import hashlib
import importlib.metadata
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np

BEGIN, END = "<!-- peer-table -->\n", "<!-- /peer-table -->\n"
MOST_WORDS = 200

WIDTH, BLOCKS, VOCABULARY = 256, 12, 41
TENSORS_PER_SHARD = 28
SHARDS = [Path(f"set/m-{number:05}-of-00004.gguf") for number in range(1, 5)]
MODEL, OUT = Path("m.gguf"), Path("out.gguf")
TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"

# The hash of each tensor's data, by its name.
Tensors = dict[str, str]


@dataclass(frozen=True)
class Tool:
    """The shell command of a tool for each job that it can do."""

    title: str
    commands: dict[str, str]
    help: str

    def command(self, job: str) -> str | None:
        """The tool's help must bear out that it lacks a command, so that no "No" goes stale."""
        if job not in self.commands and (found := re.search(SIGNS_OF_JOBS[job], self.help)):
            sys.exit(f"{self.title} now has '{found[0]}': give it a command for '{job}'")
        return self.commands.get(job)


# What the help of a tool would have if it could do the job.
SIGNS_OF_JOBS = {
    "split": r"-split\b",
    "merge": r"-merge\b",
    "merge in little space": r"--(delete[\w-]*|in-place)",
    "set number": r"-(set|override)\b",
    "set template": r"-template\b",
    "undo": r"-undo\b",
    "drop block": r"-(drop|prune)\b",
    "show": r"-(dump|inspect|show)\b",
}


def run(command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        ["sh", "-c", command],
        # llama.cpp would start a debugger when it aborts.
        env=os.environ | {"GGML_NO_BACKTRACE": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=120,
    )


def output_of(command: str) -> str:
    result = run(command)
    if result.returncode != 0:
        sys.exit(f"'{command}' failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def our_tool() -> Tool:
    program = shlex.quote(os.path.abspath(shutil.which(os.environ["GGUF"]) or os.environ["GGUF"]))
    merge = f"merge {SHARDS[0]} -o {OUT}"
    commands = {
        "split": f"split {MODEL} --max-tensors {TENSORS_PER_SHARD} -o set/",
        "merge": merge,
        "merge in little space": f"{merge} --in-place",
        "set number": f"edit {MODEL} --set llama.context_length=512",
        "set template": f"edit {MODEL} --chat-template new.jinja",
        "undo": f"edit {MODEL} --undo",
        "drop block": f"edit {MODEL} --drop-blocks 0 -o {OUT}",
        "show": f"inspect {SHARDS[0]} --json",
    }
    commands = {job: f"{program} {arguments}" for job, arguments in commands.items()}
    return Tool("gguf", commands, output_of(f"{program} --help"))


def llama_gguf_split() -> Tool:
    # The program does not know its own version, but its package does.
    prefix = Path(os.environ["GGUF_PEERS"], "llama").resolve()
    [package] = prefix.glob("conda-meta/llama.cpp-*.json")
    version = json.loads(package.read_text())["version"]
    program = shlex.quote(str(prefix / "bin/llama-gguf-split"))
    usage = output_of(f"{program} --help")
    commands = {
        "split": f"{program} --split-max-tensors {TENSORS_PER_SHARD} {MODEL} set/m",
        "merge": f"{program} --merge {SHARDS[0]} {OUT}",
    }
    # Only later versions have this flag.
    if "--delete-splits" in usage:
        commands["merge in little space"] = f"{program} --merge --delete-splits {SHARDS[0]} {OUT}"
    return Tool(f"llama-gguf-split {'b' if version.isdigit() else ''}{version}", commands, usage)


def gguf_py() -> Tool:
    package = importlib.metadata.distribution("gguf")
    # The graphical editor needs Qt and a person.
    programs = [entry.name for entry in package.entry_points if not entry.name.endswith("-gui")]
    commands = {
        "copy": f"gguf-new-metadata --force --general-name copy {{file}} {OUT}",
        "set number": f"gguf-set-metadata --force {MODEL} llama.context_length 512",
        "set template": f"gguf-new-metadata --force --chat-template-file new.jinja {MODEL} {OUT}",
        "show": f"gguf-dump --json {SHARDS[0]}",
    }
    usage = "".join(output_of(f"{program} --help") for program in programs)
    return Tool(f"gguf-py {package.version}", commands, usage)


def tensor_shapes() -> dict[str, tuple[int, ...]]:
    shapes = {"token_embd": (VOCABULARY, WIDTH), "output_norm": (WIDTH,)}
    for block in range(BLOCKS):
        shapes |= {f"blk.{block}.{name}_norm": (WIDTH,) for name in ("attn", "ffn")}
        shapes |= {f"blk.{block}.attn_{name}": (WIDTH, WIDTH) for name in ("q", "k", "v", "output")}
        shapes |= {f"blk.{block}.ffn_{name}": (2 * WIDTH, WIDTH) for name in ("gate", "up")}
        shapes[f"blk.{block}.ffn_down"] = (WIDTH, 2 * WIDTH)
    return shapes


def write_model(*, in_shards: bool = False, alignment: int | None = None) -> Tensors:
    """Writes MODEL or SHARDS with gguf-py, so that no tool is given its own output."""
    path, limit = ("set" / MODEL, TENSORS_PER_SHARD) if in_shards else (MODEL, 0)
    writer = gguf.GGUFWriter(path, "llama", split_max_tensors=limit)
    if alignment:
        writer.add_custom_alignment(alignment)
    writer.add_block_count(BLOCKS)
    writer.add_context_length(128)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(2 * WIDTH)
    writer.add_head_count(4)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list([f"t{number}" for number in range(VOCABULARY)])
    writer.add_chat_template(TEMPLATE.replace("content", "contnet"))
    random = np.random.default_rng(0)
    for name, shape in tensor_shapes().items():
        writer.add_tensor(f"{name}.weight", random.random(shape, np.float32) - 0.5)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return tensors_in(*(SHARDS if in_shards else [MODEL]))


def tensors_in(*paths: Path) -> Tensors:
    """It is empty if a file is absent or cannot be read."""
    try:
        tensors = [tensor for path in paths for tensor in gguf.GGUFReader(path).tensors]
    except (OSError, ValueError, IndexError):
        return {}
    return {tensor.name: hashlib.sha256(tensor.data.tobytes()).hexdigest() for tensor in tensors}


def value_in(path: Path, key: str) -> object:
    field = gguf.GGUFReader(path).get_field(key)
    return field and field.contents()


def size_of(*paths: Path) -> int:
    return sum(path.stat().st_size for path in paths)


def bytes_written() -> int:
    """Linux adds the count of a child that has ended to that of its parent."""
    counts = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counts["wchar"])


def yes_if(condition: bool) -> str:
    return "Yes" if condition else "No"


def merge_and_split(tool: Tool) -> str:
    split, merge = tool.command("split"), tool.command("merge")
    if not split or not merge:
        return "No"
    tensors = write_model()
    output_of(f"{split} && {merge}")
    return yes_if(tensors_in(*SHARDS) == tensors_in(OUT) == tensors)


def outcome_of_bad_input(command: str) -> str:
    before = set(Path().rglob("*"))
    result = run(command)
    if result.returncode == 0:
        return "Not noticed"
    if set(Path().rglob("*")) - before:
        return "Fails, leaves partial output"
    return "Python exception" if "Traceback" in result.stderr else "Refused"


def missing_shard(tool: Tool) -> str:
    if not (merge := tool.command("merge")):
        return ""
    write_model(in_shards=True)
    SHARDS[2].unlink()
    return outcome_of_bad_input(merge)


def swapped_shards(tool: Tool) -> str:
    if not (merge := tool.command("merge")):
        return ""
    tensors = write_model(in_shards=True)
    output_of(f"mv {SHARDS[1]} aside && mv {SHARDS[2]} {SHARDS[1]} && mv aside {SHARDS[2]}")
    outcome = outcome_of_bad_input(merge)
    # llama.cpp finds tensors by name, so another order does no harm.
    return "Merged correctly" if tensors_in(OUT) == tensors else outcome


def read_last_shard(tool: Tool) -> str:
    """A tool that cannot merge is asked to copy the shard instead."""
    command = tool.command("merge") or tool.commands["copy"].format(file=SHARDS[-1])
    return outcome_of_bad_input(command)


def short_shard(tool: Tool) -> str:
    write_model(in_shards=True)
    os.truncate(SHARDS[-1], size_of(SHARDS[-1]) // 2)
    return read_last_shard(tool)


def zeros_in_shard(tool: Tool) -> str:
    write_model(in_shards=True)
    with SHARDS[-1].open("r+b") as shard:
        shard.seek(2 << 20)
        shard.write(bytes(1 << 20))
    return read_last_shard(tool)


def other_alignment(tool: Tool) -> str:
    tensors = write_model(alignment=4096)
    split = tool.command("split")
    outputs = SHARDS if split else [OUT]
    if run(split or tool.commands["copy"].format(file=MODEL)).returncode != 0:
        return "Fails"
    if tensors_in(*outputs) != tensors:
        return "Damaged output, no error"
    return "Kept" if value_in(outputs[0], "general.alignment") == 4096 else "Changed"


def merge_in_little_space(tool: Tool) -> str:
    if not (merge := tool.command("merge in little space") or tool.command("merge")):
        return ""
    tensors = write_model(in_shards=True)
    os.mkdir("disk")
    # The mount is in a namespace of its own, and so ends with the command.
    script = f"""set -e
        mount -t tmpfs -o size={size_of(*SHARDS) * 3 // 2} tmpfs disk
        cp -r set disk && cd disk
        if {merge}; then cp {OUT} ..; fi"""
    as_root = "--map-root-user" if os.geteuid() else ""
    output_of(f"unshare --mount {as_root} sh -c {shlex.quote(script)}")
    return yes_if(tensors_in(OUT) == tensors)


def kill_late(merge: str, tensors: Tensors) -> None:
    """Kills it at the last write that the output needs.

    gguf records its progress in steps that are larger than this model, so an earlier kill would
    show nothing. On one processor, every run makes the same writes.
    """
    calls = "write,writev,pwrite64,pwritev,copy_file_range"
    strace = f"exec taskset -c {min(os.sched_getaffinity(0))} strace -qq -o trace -e trace={calls}"
    inputs = set(Path().iterdir())
    output_of(f"{strace} {merge}")
    for count in range(len(Path("trace").read_text().splitlines()), 0, -1):
        for path in set(Path().iterdir()) - inputs:
            path.unlink()
        result = run(f"{strace} -e inject={calls}:signal=KILL:when={count} {merge}")
        if result.returncode == -signal.SIGKILL and tensors_in(OUT) != tensors:
            return
    sys.exit(f"'{merge}' could not be killed before its output was complete")


def continue_merge(tool: Tool) -> str:
    if not (merge := tool.command("merge")):
        return ""
    tensors, size = write_model(in_shards=True), size_of(*SHARDS)
    kill_late(merge, tensors)
    before = bytes_written()
    is_done = run(merge).returncode == 0 and tensors_in(OUT) == tensors
    return yes_if(is_done and bytes_written() - before < size // 2)


def change_key(tool: Tool, job: str, key: str, value: object) -> str:
    if not (command := tool.command(job)):
        return ""
    tensors, original = write_model(), MODEL.read_bytes()
    before = bytes_written()
    output_of(command)
    is_copy = bytes_written() - before > len(original) // 2
    result = OUT if OUT.exists() else MODEL
    if value_in(result, key) != value or tensors_in(result) != tensors:
        return "Wrong result"
    undo = tool.command("undo")
    is_undone = undo and run(undo).returncode == 0 and MODEL.read_bytes() == original
    return ("Copies the model" if is_copy else "In place") + (", with undo" if is_undone else "")


def change_number(tool: Tool) -> str:
    return change_key(tool, "set number", "llama.context_length", 512)


def correct_template(tool: Tool) -> str:
    # The length stays, because what a longer header costs depends on the file system.
    Path("new.jinja").write_text(TEMPLATE)
    return change_key(tool, "set template", "tokenizer.chat_template", TEMPLATE)


def drop_block(tool: Tool) -> str:
    if not (command := tool.command("drop block")):
        return "No"
    expected = {
        re.sub(r"\d+", lambda number: str(int(number[0]) - 1), name): data
        for name, data in write_model().items()
        if not name.startswith("blk.0.")
    }
    output_of(command)
    return yes_if(tensors_in(OUT) == expected and value_in(OUT, "llama.block_count") == BLOCKS - 1)


def show_set(tool: Tool) -> str:
    if not (command := tool.command("show")):
        return ""
    tensors, shown = write_model(in_shards=True), output_of(command)
    return yes_if(all(name in shown for name in tensors))


Trial = Callable[[Tool], str]

ROWS: dict[str, Trial] = {
    "Merge and split": merge_and_split,
    "A missing shard": missing_shard,
    "Two swapped shards": swapped_shards,
    "A shard cut short": short_shard,
    "1 MiB of zeros, no checksum": zeros_in_shard,
    "An alignment of 4096": other_alignment,
    "Merge without room for a copy": merge_in_little_space,
    "Continue a merge killed near its end": continue_merge,
    "Change a number": change_number,
    "Fix a template's typo": correct_template,
    "Drop a block": drop_block,
    "Show shards as one model": show_set,
}


def cell(trial: Trial, tool: Tool) -> str:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.mkdir("set")
        return trial(tool)


def line(cells: list[str]) -> str:
    return "|" + "".join(f" {text} |" if text else " |" for text in cells) + "\n"


def make_table() -> str:
    tools = [our_tool(), llama_gguf_split(), gguf_py()]
    table = line(["", *(tool.title for tool in tools)]) + "|---" * (len(tools) + 1) + "|\n"
    for title, trial in ROWS.items():
        table += line([title, *(cell(trial, tool) for tool in tools)])
    if (words := len(table.split())) > MOST_WORDS:
        sys.exit(f"{table}This has {words} words, and the README has room for {MOST_WORDS}.")
    return table


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/peer-table", description=__doc__)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--write", action="store_true", help="put the table into the README")
    mode.add_argument("--check", action="store_true", help="fail if the README has another table")
    parser.add_argument("--readme", type=Path, default=Path(__file__).parent.parent / "README.md")
    options = parser.parse_args()
    if not options.write and not options.check:
        print(make_table(), end="")
        return

    head, _, rest = options.readme.read_text().partition(BEGIN)
    old, has_marks, tail = rest.partition(END)
    if not has_marks:
        sys.exit(f"{options.readme} needs the lines {BEGIN.strip()} and {END.strip()}")
    new = make_table()
    if options.write:
        options.readme.write_text(head + BEGIN + new + END + tail)
    elif old != new:
        changes = difflib.unified_diff(old.splitlines(), new.splitlines(), "README", "observed")
        print(*(change.rstrip() for change in changes), sep="\n", file=sys.stderr)
        sys.exit("The table of peers is out of date. Run scripts/peer-table --write.")


if __name__ == "__main__":
    main()
