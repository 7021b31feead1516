"""Time gguf beside its peers, from a cold cache, taking turns. Run it through scripts/bench.

It makes its own 4 GB, 10-shard, 1,809-tensor set, and needs about 20 GB of disk.
It also needs fio, aria2c and QEMU.
The races edit and reflink-* mount file system images, so they need root. edit needs 60 GB more.
"""

import argparse
import hashlib
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from unittest import mock

PROJECT = Path(__file__).resolve().parent.parent
FIRST = "GLM-5-00001-of-00010.gguf"
# Without a short least size, aria2c would not use all its connections on a small file.
ARIA2 = "aria2c -q -x16 -s16 -k1M -j1 --file-allocation=none"


@dataclass
class Contestant:
    """A shell command that runs in the work folder and writes its bulk under out/."""

    name: str
    command: str
    statuses: tuple[int, ...] = (0,)
    # Runs untimed before the command, to make what it will consume.
    setup: str = ""
    # Runs untimed after the command, to prove that it did the job.
    proof: str = ""
    # The mounted image that it writes to, if not to out/. Only free space shows what clones take.
    image: str = ""
    seconds: list[float] = field(default_factory=list)
    user_seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0
    disk_bytes: int = 0
    cached_bytes: int = 0
    fetched_bytes: int = 0


def same_traffic_by_fio() -> str:
    """The disk's limit for a verified merge: a write of the model, beside two reads of as much."""
    size = Path("whole.gguf").stat().st_size // 2**23 * 2**23
    # tmpfs has direct I/O only since Linux 6.6, and has no cache to bypass.
    kind = subprocess.check_output(["stat", "--file-system", "--format=%T", "."], text=True)
    direct = int(kind.strip() != "tmpfs")
    return (
        f"fio --bs=8M --size={size} --direct={direct} --ioengine=psync --invalidate=0"
        " --name=write --rw=write --filename=out/m.bin --end_fsync=1"
        " --name=read --rw=read --filename=whole.gguf --numjobs=2"
    )


def merge() -> list[Contestant]:
    ours = "gguf merge set -o out/m.gguf"
    return [
        Contestant(
            "llama-gguf-split --merge, then sync",
            f"llama-gguf-split --merge set/{FIRST} out/m.gguf && sync out/m.gguf",
        ),
        Contestant("cat, then sync", "cat set/* > out/m.gguf && sync out/m.gguf"),
        Contestant(
            "plain copy: dd, direct, 3 at once",
            "ls set | xargs -P 3 -I @"
            " dd if=set/@ of=out/@ bs=8M iflag=direct oflag=direct conv=fsync",
        ),
        Contestant("fio: one write and two reads", same_traffic_by_fio()),
        Contestant("gguf merge", ours, proof="cmp out/m.gguf whole.gguf"),
        Contestant("gguf merge --no-scan", f"{ours} --no-scan"),
        Contestant("gguf merge, checking SHA-256", f"{ours} --checksums set.sha256"),
        Contestant("gguf merge --io direct", f"{ours} --io direct"),
        Contestant("gguf merge --no-verify", f"{ours} --no-verify"),
        Contestant(
            "gguf merge --delete-splits",
            "gguf merge out/set -o out/m.gguf --delete-splits",
            setup="cp -r --reflink=never set out/",
        ),
        Contestant(
            "gguf merge --in-place",
            "gguf merge out/set -o out/m.gguf --in-place",
            setup="cp -r --reflink=never set out/",
            proof="cmp out/m.gguf whole.gguf",
        ),
    ]


def split() -> list[Contestant]:
    return [
        Contestant(
            "llama-gguf-split, then sync",
            "llama-gguf-split --split-max-size 450M whole.gguf out/m && sync out/*",
        ),
        Contestant(
            "gguf split",
            "gguf split whole.gguf --max-size 450M -o out/",
            proof="gguf merge out -o - -q | cmp - whole.gguf",
        ),
        Contestant("gguf split, from the ten shards", "gguf split set --shards 4 -o out/"),
    ]


def surgery() -> list[Contestant]:
    """Block 40 of 79 goes, so half of the tensors get other names."""
    theirs = f"python {PROJECT / 'scripts/bench_drop_block.py'} set 40"
    # Our results must have the keys and the tensors of this one.
    subprocess.run(f"mkdir pruned && {theirs} pruned", shell=True, check=True)
    proof = "gguf verify -q out/set --against pruned"
    return [
        Contestant(
            "a gguf-py script, then sync",
            f"{theirs} out/set && sync out/set/*",
            setup="mkdir out/set",
        ),
        Contestant(
            "gguf edit --drop-blocks", "gguf edit set --drop-blocks 40 -o out/set/", proof=proof
        ),
        Contestant(
            "gguf edit --drop-blocks --in-place",
            "gguf edit out/set --drop-blocks 40 --in-place",
            setup="cp -r --reflink=never set out/",
            proof=proof,
        ),
    ]


def download_and_merge() -> Contestant:
    """How a user gets one merged file from the Hub without gguf."""
    return Contestant(
        "hf download, llama-gguf-split --merge, sync",
        "hf download user/repo --local-dir out/set"
        f" && llama-gguf-split --merge out/set/{FIRST} out/m.gguf && sync out/m.gguf",
    )


def downloads_of(folder: str) -> list[Contestant]:
    """Three ways to get the files of the repository that has this folder's model."""
    names = sorted(path.name for path in Path(folder).iterdir())
    urls = "".join(
        f"{os.environ['HF_ENDPOINT']}/user/repo/resolve/main/{n}\n  out={n}\n" for n in names
    )
    Path("urls").write_text(urls)
    proof = " && ".join(f"cmp out/got/{name} {folder}/{name}" for name in names)
    aria2 = f"{ARIA2} -i urls -d out/got"
    return [
        Contestant(
            "hf download, then sync",
            "hf download user/repo --local-dir out/got && sync out/got/*",
            proof=proof,
        ),
        Contestant("aria2c -x16, then sha256sum", f"{aria2} && sha256sum out/got/*", proof=proof),
        Contestant("gguf download", "gguf download hf://user/repo -o out/got", proof=proof),
    ]


def download() -> list[Contestant]:
    return [
        *downloads_of("set"),
        download_and_merge(),
        Contestant(
            "gguf merge hf://user/repo",
            "gguf merge hf://user/repo -o out/m.gguf",
            proof="cmp out/m.gguf whole.gguf",
        ),
    ]


def repair() -> list[Contestant]:
    """One of the ten shards of a download is missing or damaged."""
    subprocess.run("hf download user/repo --local-dir got", shell=True, check=True, stdout=2)
    name = "GLM-5-00004-of-00010.gguf"
    shard, copy = f"out/set/{name}", "cp -a got out/set"
    overwrite = f"dd of={shard} bs=1M conv=notrunc status=none"
    damage = {
        "a missing shard": f"rm {shard}",
        "a shard that lacks 40 MB": f"truncate --size=-40MB {shard}",
        "3 MiB of zeros": f"{overwrite} if=/dev/zero seek=200 count=3",
        "one wrong byte, 100 MiB into a shard": f"printf '\\1' | {overwrite} seek=100",
    }
    proof = f"cmp {shard} set/{name}"
    theirs = Contestant(
        "hf download, after deleting the shard",
        "hf download user/repo --local-dir out/set",
        setup=f"{copy} && rm {shard}",
        proof=proof,
    )
    ours = "gguf repair out/set --from hf://user/repo"
    return [
        theirs,
        Contestant("gguf repair, no damage: only the hashing", ours, setup=copy),
        *(
            Contestant(f"gguf repair, {what}", ours, setup=f"{copy} && {how}", proof=proof)
            for what, how in damage.items()
        ),
    ]


def slow_repair() -> list[Contestant]:
    """On a line where fetching a shard takes about as long as hashing the nine others."""
    name = "GLM-5-00004-of-00010.gguf"
    copy, ours = "cp -a set out/set", "gguf repair out/set --from hf://user/repo"
    return [
        Contestant("only hashing: gguf repair, no damage", ours, setup=copy),
        Contestant(
            "only fetching: aria2c -x16 of that shard",
            f"{ARIA2} -d out $HF_ENDPOINT/user/repo/resolve/main/{name}",
        ),
        Contestant(
            "gguf repair, a missing shard",
            ours,
            setup=f"{copy} && rm out/set/{name}",
            proof=f"cmp out/set/{name} set/{name}",
        ),
    ]


def update() -> list[Contestant]:
    """The user has merged an older version, which had a different chat template."""
    Path("old.jinja").write_text("{{ messages[0].content }}\n")
    # With its undo file, the template would be the user's edit, which an update keeps.
    old = "gguf merge -q set -o out/m.gguf --chat-template old.jinja && rm out/m.gguf.undo"
    return [
        download_and_merge(),
        Contestant(
            "gguf update",
            "gguf update out/m.gguf --from hf://user/repo",
            setup=old,
            proof="gguf verify -q out/m.gguf --against whole.gguf",
        ),
    ]


def dry_run() -> list[Contestant]:
    return [
        Contestant("cat of shard 1, 11 MB of header", f"cat full/{FIRST} > /dev/null"),
        # Status 3 says that 432 GB does not fit, which is the same work.
        Contestant("gguf merge --dry-run, 432 GB", "gguf merge full -o out/ -n", (0, 3)),
    ]


def inspect() -> list[Contestant]:
    return [
        Contestant("gguf-dump, shard 1 of 432 GB", f"gguf-dump full/{FIRST}"),
        Contestant("gguf inspect, all ten shards", "gguf inspect full"),
        Contestant("gguf inspect --json", "gguf inspect full --json"),
        Contestant("gguf verify --quick", "gguf verify full --quick"),
    ]


def verify() -> list[Contestant]:
    return [
        Contestant("cat to /dev/null", "cat set/* > /dev/null"),
        Contestant("gguf verify", "gguf verify set"),
    ]


def made_up_model(what: str) -> str:
    path = f"{what}.gguf"
    subprocess.run([sys.executable, PROJECT / "scripts/bench_models.py", what, path], check=True)
    return path


def scan() -> list[Contestant]:
    """The disk sets the time of these, so the cost of the scan shows only in the column User."""
    return [
        Contestant(f"gguf verify, {kind}", f"gguf verify {made_up_model(kind)}")
        for kind in ("F16", "Q8_0", "Q4_K")
    ]


def quick() -> list[Contestant]:
    name = "gguf verify --quick, 150,000 tokens and a chat template"
    return [Contestant(name, f"gguf verify --quick --strict {made_up_model('chat')}")]


def checksums() -> list[Contestant]:
    return [
        Contestant("openssl dgst -sha256", "openssl dgst -sha256 set/*"),
        Contestant("gguf verify, checking SHA-256", "gguf verify set --checksums set.sha256"),
        Contestant("gguf hash", "gguf hash set > out/ours", proof="sha256sum -c out/ours"),
    ]


def without_sha() -> list[Contestant]:
    """QEMU plays two processors without SHA instructions: one has only SSSE3, and one has AVX2."""
    return [
        Contestant(
            f"{program} {verb}, {cpu}",
            f"qemu-x86_64 -cpu {cpu} $(command -v {program}) {verb} one/m.gguf",
        )
        for cpu in ("Nehalem", "Haswell")
        for program, verb in (("openssl", "dgst -sha256"), ("gguf", "hash"))
    ]


def tensor_hashes() -> list[Contestant]:
    return [
        Contestant("llama-gguf-hash --sha256", "llama-gguf-hash --sha256 whole.gguf > theirs"),
        Contestant(
            "gguf hash --tensors",
            "gguf hash whole.gguf --tensors > out/ours",
            proof="cmp out/ours theirs",
        ),
    ]


def diff() -> list[Contestant]:
    """SmolLM2-135M in F16 against its Q4_K_M."""
    maker, peer = (
        PROJECT / "scripts" / name for name in ("make_real_model.py", "compare_values.py")
    )
    subprocess.run([sys.executable, maker, "f16.gguf"], check=True, capture_output=True)
    quantize = ["llama-quantize", "f16.gguf", "q4.gguf", "Q4_K_M"]
    subprocess.run(quantize, check=True, capture_output=True)
    return [
        Contestant("gguf-py and numpy", f"python {peer} diff f16.gguf q4.gguf"),
        Contestant("gguf diff --data", "gguf diff f16.gguf q4.gguf --data", (1,)),
        Contestant("gguf inspect --stats, of the F16", "gguf inspect f16.gguf --stats"),
    ]


def scale() -> list[Contestant]:
    """Pairs of one job at two sizes."""
    merges = []
    for count, limit, what in (
        (1_800, "--shards 10", "tensors"),
        (18_000, "--shards 10", "tensors"),
        (1_200, "--max-tensors 1", "shards"),
        (12_000, "--max-tensors 1", "shards"),
    ):
        maker = PROJECT / "scripts/make_many_tensors.py"
        subprocess.run([sys.executable, maker, str(count), f"{count}.gguf"], check=True)
        subprocess.run(f"gguf split -q {count}.gguf {limit} -o {count}/", shell=True, check=True)
        merges.append(
            Contestant(
                f"merge {count:,} {what}",
                f"gguf merge {count} -o out/m.gguf",
                proof=f"cmp out/m.gguf {count}.gguf",
            )
        )
    return merges


def reshard() -> list[Contestant]:
    """The dry run of a reshard of a set into as many shards, at two sizes."""
    runs = []
    for count in (6_553, 65_535):
        maker = PROJECT / "scripts/make_many_tensors.py"
        subprocess.run([sys.executable, maker, str(count), "many.gguf", "8"], check=True)
        split = "gguf split -q --max-tensors 1"
        subprocess.run(f"{split} many.gguf -o {count}/", shell=True, check=True)
        runs.append(Contestant(f"dry run, {count:,} shards", f"{split} {count} -o out/ -n"))
    return runs


def memory() -> list[Contestant]:
    """A file with a million tiny tensors, whose header has 39 MB."""
    maker = PROJECT / "scripts/make_many_tensors.py"
    subprocess.run([sys.executable, maker, "1000000", "million.gguf", "8"], check=True)
    shards = "gguf split -q million.gguf --shards 10 -o out/set/"
    return [
        Contestant("gguf inspect --json", "gguf inspect million.gguf --json > /dev/null"),
        Contestant("gguf verify", "gguf verify million.gguf"),
        Contestant("gguf merge", "gguf merge out/set -o out/m.gguf", setup=shards),
        Contestant(
            "gguf merge --in-place", "gguf merge out/set -o out/m.gguf --in-place", setup=shards
        ),
    ]


def stream() -> list[Contestant]:
    return [
        Contestant("merge -o -, 4 GB", "gguf merge set -o - > /dev/null"),
        Contestant("merge -o -, 432 GB of holes", "gguf merge full -o - > /dev/null"),
    ]


def edit() -> list[Contestant]:
    """A chat template that is 30 kB longer, for a 50 GB file on a disk with 24 MB free."""
    maker = PROJECT / "scripts/make_glm_shards.py"
    subprocess.run([sys.executable, maker, "large", "large"], check=True, stdout=sys.stderr)
    Path("new.jinja").write_text("{{ messages[0].content }}\n" * 1_160)
    has_it = "--get tokenizer.chat_template | cmp - new.jinja"
    contestants = [
        Contestant(
            "gguf-new-metadata to another disk, then sync",
            "gguf-new-metadata ext4/m.gguf out/m.gguf --chat-template-file new.jinja"
            " && sync out/m.gguf",
            proof=f"gguf inspect out/m.gguf {has_it}",
        )
    ]
    size = Path("large/GLM-5.gguf").stat().st_size
    for kind in IMAGES["edit"]:
        model = f"{kind}/m.gguf"
        # The data gets its disk blocks but is never written, so the image takes no room.
        subprocess.run(["cp", "large/GLM-5.gguf", model], check=True)
        subprocess.run(["fallocate", "--length", str(size), model], check=True)
        free = f"$(df --output=avail --block-size=1 {kind} | tail -n 1)"
        fill = f"sync && fallocate --length $(({free} - 24000000)) {kind}/filler"
        contestants.append(
            Contestant(
                f"gguf edit, {kind}",
                f"gguf edit {model} --chat-template new.jinja",
                setup=f"rm -f {kind}/filler && sync && gguf edit -q {model} --undo && {fill}",
                proof=f"gguf inspect {model} {has_it}",
                image=kind,
            )
        )
    return contestants


def reflink(kind: str) -> list[Contestant]:
    subprocess.run(["cp", "--reflink=never", "whole.gguf", kind], check=True)
    model, out = f"{kind}/whole.gguf", f"{kind}/out"
    empty = f"rm -rf {out} && mkdir {out}"
    ours = f"gguf split -q {model} --max-size 450M -o {out}/ --reflink"
    return [
        Contestant(
            "llama-gguf-split, then sync",
            f"llama-gguf-split --split-max-size 450M {model} {out}/m && sync {out}/*",
            setup=empty,
            image=kind,
        ),
        Contestant(
            "gguf split --reflink",
            ours,
            setup=empty,
            proof=f"gguf merge {out} -o - -q | cmp - whole.gguf",
            image=kind,
        ),
        Contestant(
            "gguf merge --reflink, of those shards",
            f"gguf merge {out} -o {out}/m.gguf --reflink",
            setup=f"{empty} && {ours}",
            proof=f"cmp {out}/m.gguf whole.gguf",
            image=kind,
        ),
    ]


RACES: dict[str, Callable[[], list[Contestant]]] = {
    "merge": merge,
    "split": split,
    "surgery": surgery,
    "download": download,
    "limited-file": lambda: downloads_of("one"),
    "limited-set": lambda: downloads_of("set"),
    "repair": repair,
    "limited-repair": slow_repair,
    "update": update,
    "dry-run": dry_run,
    "inspect": inspect,
    "verify": verify,
    "scan": scan,
    "quick": quick,
    "checksums": checksums,
    "without-sha": without_sha,
    "tensor-hashes": tensor_hashes,
    "diff": diff,
    "scale": scale,
    "reshard": reshard,
    "memory": memory,
    "stream": stream,
    "edit": edit,
    "reflink-xfs": lambda: reflink("xfs"),
    "reflink-btrfs": lambda: reflink("btrfs"),
}

# The file systems that a race needs. Each is mounted on a folder of its name.
IMAGES = {"edit": ("ext4", "xfs", "btrfs"), "reflink-xfs": ("xfs",), "reflink-btrfs": ("btrfs",)}

# After gigabytes of writes, a shared disk can stall every read for longer than these take in all.
HEADERS_ONLY = ("dry-run", "inspect", "quick")
SETTLING_SECONDS = 60

# These read the 432 GB set, which is made of sparse files.
ON_FULL_SIZE = ("dry-run", "inspect", "stream")

# These make their own inputs, and their tables also give the processor's time outside the kernel.
SELF_CONTAINED = ("scan", "quick")

# The folder that the server of a race has, and the bytes a second that it sends on each connection.
WITH_SERVER = {
    "download": ("set", None),
    "limited-file": ("one", 10_000_000),
    "limited-set": ("set", 10_000_000),
    "repair": ("set", None),
    "limited-repair": ("set", 10_000_000),
    "update": ("set", None),
}


def make_inputs(races: set[str], size: str) -> None:
    maker = PROJECT / "scripts/make_glm_shards.py"
    subprocess.run([sys.executable, maker, size, "set"], check=True, stdout=sys.stderr)
    if races & set(ON_FULL_SIZE):
        subprocess.run([sys.executable, maker, "full", "full"], check=True, stdout=sys.stderr)
    if races == {"surgery"}:
        return
    with Path("set.sha256").open("w") as sums:
        for shard in sorted(Path("set").iterdir()):
            with shard.open("rb") as file:
                print(hashlib.file_digest(file, "sha256").hexdigest(), "", shard.name, file=sums)
    # The reference comes from the peer; we only take its split keys out.
    subprocess.run(
        f"llama-gguf-split --merge set/{FIRST} theirs.gguf"
        " && gguf merge theirs.gguf -o whole.gguf --delete-splits",
        shell=True,
        check=True,
        capture_output=True,
    )
    Path("one").mkdir()
    maker = PROJECT / "scripts/make_many_tensors.py"
    subprocess.run([sys.executable, maker, "100", "one/m.gguf", "1100000"], check=True)


@contextmanager
def mock_hub(folder: str, rate: int | None) -> Iterator[Callable[[], int]]:
    """Serves a folder on loopback, and gives a function that counts the bytes sent so far.

    It reads from the same disk, and from a cold cache too.
    """
    server = PROJECT / "target/release/examples/mock_hub"
    limit, pipe = [f"--rate-per-connection={rate}"] if rate else [], subprocess.PIPE
    with subprocess.Popen([server, folder, *limit], stdin=pipe, stdout=pipe, text=True) as process:

        def bytes_sent() -> int:
            assert process.stdout is not None
            print(file=process.stdin, flush=True)
            return int(process.stdout.readline())

        assert process.stdout is not None
        settings = {"HF_ENDPOINT": process.stdout.readline().strip(), "HF_HOME": "out/home"}
        try:
            # The races that follow need the real Hub again.
            with mock.patch.dict(os.environ, settings):
                yield bytes_sent
        finally:
            process.kill()


@contextmanager
def mounted(kind: str) -> Iterator[None]:
    image = Path(f"{kind}.img")
    with image.open("wb") as file:
        file.truncate(64 * 10**9)
    # ext4 would keep blocks in reserve, which root could use although they do not show as free.
    options = ["-m", "0"] if kind == "ext4" else []
    subprocess.run([f"mkfs.{kind}", "-q", *options, image], check=True, stdout=sys.stderr)
    # With direct I/O, the image is not cached a second time.
    attach = ["losetup", "--find", "--show", "--direct-io=on", str(image)]
    device = subprocess.check_output(attach, text=True).strip()
    with ExitStack() as cleanup:
        cleanup.callback(image.unlink)
        cleanup.callback(subprocess.run, ["losetup", "--detach", device], check=True)
        subprocess.run(["mount", "--mkdir", device, kind], check=True)
        cleanup.callback(subprocess.run, ["umount", kind], check=True)
        yield


def start_cold(setup: str) -> None:
    shutil.rmtree("out", ignore_errors=True)
    Path("out").mkdir()
    subprocess.run(setup, shell=True, check=True)
    os.sync()
    for path in Path().rglob("*.gguf"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    # Lets the file system finish discarding the last output, so that nobody pays for another's.
    time.sleep(2)


def run_once(contestant: Contestant, bytes_sent: Callable[[], int] | None) -> None:
    start_cold(contestant.setup)
    sent_before = bytes_sent() if bytes_sent else 0
    used_before = shutil.disk_usage(contestant.image or ".").used
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        process = subprocess.Popen(contestant.command, shell=True, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        contestant.seconds.append(time.perf_counter() - started)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in contestant.statuses:
            log.seek(0)
            sys.exit(f"{contestant.command} failed:\n{log.read().decode(errors='replace')}")
    if bytes_sent:
        contestant.fetched_bytes = bytes_sent() - sent_before
    contestant.user_seconds.append(usage.ru_utime)
    contestant.peak_bytes = max(contestant.peak_bytes, usage.ru_maxrss * 1024)
    written = (path for path in Path("out").rglob("*") if path.is_file())
    contestant.disk_bytes = sum(path.stat().st_blocks * 512 for path in written)
    if contestant.image:
        os.sync()
        contestant.disk_bytes = shutil.disk_usage(contestant.image).used - used_before
    resident = subprocess.check_output(
        "find . -name '*.gguf' -exec fincore --bytes --noheadings --output RES {} +", shell=True
    )
    contestant.cached_bytes = sum(map(int, resident.split()))
    if contestant.proof and len(contestant.seconds) == 1:
        subprocess.run(contestant.proof, shell=True, check=True, stdout=subprocess.DEVNULL)


def print_table(title: str, contestants: list[Contestant]) -> None:
    """Speed is relative to the first row."""
    baseline = statistics.median(contestants[0].seconds)
    columns = ["Median", "Range", "Speed", "Memory", "Cache", "Disk"]
    columns += ["Fetched"] * (title in WITH_SERVER) + ["User"] * (title in SELF_CONTAINED)
    print(f"\n| {title} | {' | '.join(columns)} |\n|---{'|--:' * len(columns)}|")
    for contestant in contestants:
        times = contestant.seconds
        median = statistics.median(times)
        digits = 3 if median < 1 else 1
        disk = contestant.disk_bytes
        on_disk = f"{disk / 1e9:.1f} GB" if disk >= 5e7 else f"{disk / 1e6:.0f} MB"
        fetched = f" {contestant.fetched_bytes / 1e6:,.1f} MB |" if title in WITH_SERVER else ""
        user_seconds = statistics.median(contestant.user_seconds)
        user = f" {user_seconds:.3f} s |" if title in SELF_CONTAINED else ""
        print(
            f"| {contestant.name} | {median:.{digits}f} s "
            f"| {min(times):.{digits}f}-{max(times):.{digits}f} "
            f"| {baseline / median:.2f}x | {contestant.peak_bytes / 1e6:.0f} MB "
            f"| {contestant.cached_bytes / 1e9:.1f} GB | {on_disk} |{fetched}{user}",
            flush=True,
        )


def with_earlier_build(contestants: list[Contestant], program: Path) -> list[Contestant]:
    """Puts a row for that program before each row whose command starts with gguf."""
    rows = []
    for row in contestants:
        if row.command.startswith("gguf "):
            command = shlex.quote(str(program)) + row.command.removeprefix("gguf")
            name = f"{row.name}, before"
            rows.append(replace(row, name=name, command=command, seconds=[], user_seconds=[]))
        rows.append(row)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("races", nargs="*", help=f"any of {', '.join(RACES)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--small", action="store_true", help="use a set of 1.3 GB instead of 4 GB")
    parser.add_argument("--dir", default=PROJECT / "target", help="a folder on the disk to test")
    parser.add_argument("--match", default="", help="only contestants with this regular expression")
    parser.add_argument(
        "--before", type=lambda path: Path(path).resolve(), help="an earlier gguf to time as well"
    )
    options = parser.parse_args()
    if unknown := set(options.races) - set(RACES):
        parser.error(f"no such race: {', '.join(sorted(unknown))}")

    os.environ["PATH"] = f"{PROJECT / 'target/release'}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory(prefix="bench-", dir=Path(options.dir).resolve()) as work:
        os.chdir(work)
        if races := set(options.races or RACES) - set(SELF_CONTAINED):
            make_inputs(races, "small" if options.small else "bench")
        for title in options.races or RACES:
            with ExitStack() as resources:
                for kind in IMAGES.get(title, ()):
                    resources.enter_context(mounted(kind))
                server = WITH_SERVER.get(title)
                bytes_sent = resources.enter_context(mock_hub(*server)) if server else None
                contestants = [one for one in RACES[title]() if re.search(options.match, one.name)]
                if options.before:
                    contestants = with_earlier_build(contestants, options.before)
                if title in HEADERS_ONLY:
                    time.sleep(SETTLING_SECONDS)
                for turn in range(options.rounds):
                    # Each round starts with another contestant.
                    first = turn % len(contestants)
                    for contestant in contestants[first:] + contestants[:first]:
                        run_once(contestant, bytes_sent)
            print_table(title, contestants)


if __name__ == "__main__":
    main()
