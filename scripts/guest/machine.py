"""Builds the programs for the guest, boots it, and runs commands in it."""

import json
import os
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from volatile_disk import VolatileDisk

HERE = Path(__file__).resolve().parent
# A guest that is silent for longer than this has hung.
SECONDS_FOR_A_COMMAND = 1800


class PowerLost(Exception):
    """The guest ended before it had answered."""


@dataclass
class Images:
    """`cache` has qemu and the guest. `scratch` has this run's programs and its socket."""

    cache: Path
    scratch: Path
    uses_kvm: bool
    # The tests look for gguf at the path where it was built.
    built_gguf: Path = Path()

    def qemu(self, program: str) -> list[str]:
        """The command that starts a program of the unpacked qemu, with its own libraries."""
        root = self.cache / "qemu"
        libraries = f"{root}/usr/lib/x86_64-linux-gnu"
        search = f"LD_LIBRARY_PATH={libraries}:{root}/lib/x86_64-linux-gnu"
        return ["env", search, f"QEMU_MODULE_DIR={libraries}/qemu", f"{root}/usr/bin/{program}"]

    def add_programs(self) -> None:
        build = "cargo test --locked --features guest --test cli --no-run"
        command = [*build.split(), "--message-format=json-render-diagnostics"]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        messages = [json.loads(line) for line in output.splitlines()]
        built = {m["target"]["name"]: m["executable"] for m in messages if m.get("executable")}
        self.built_gguf = Path(built["gguf"])
        folder = self.scratch / "programs"
        folder.mkdir()
        for name, path in built.items():
            subprocess.run(["strip", "--strip-debug", "-o", folder / name, path], check=True)
        for name in ["init", "guest-disk"]:
            shutil.copy(HERE / name, folder)
        image = self.scratch / "programs.img"
        image.touch()
        subprocess.run(["mkfs.ext4", "-q", "-d", folder, image, "160M"], check=True)
        shutil.rmtree(folder)


def boot_and_save(images: Images, file_system: str) -> None:
    """Saves a guest that has booted and has not yet used the disk.

    Each later start takes up that state, because an emulated boot takes far longer than a cut.
    """
    overlay = [*images.qemu("qemu-img"), "create", "-q", "-f", "qcow2", "-F", "raw", "-b"]
    subprocess.run([*overlay, images.cache / "root.img", images.scratch / "root.qcow2"], check=True)
    guest = Guest(images, VolatileDisk(ignores_flushes=False), file_system, is_saved=False)
    try:
        guest.answer()
        gguf = images.built_gguf
        guest.must(f"mkdir -p '{gguf.parent}' && ln -s /opt/gguf '{gguf}'")
        guest.must("guest-disk - load && cat /opt/cli /opt/gguf >/dev/null && sync")
        with socket.socket(socket.AF_UNIX) as monitor:
            monitor.connect(str(images.scratch / "monitor.socket"))
            monitor.sendall(b"migrate_set_parameter max-bandwidth 10G\n")
            monitor.sendall(f'migrate "exec:cat >{images.scratch}/state"\nquit\n'.encode())
            guest.qemu.wait(SECONDS_FOR_A_COMMAND)
    finally:
        guest.kill()


class Guest:
    def __init__(
        self, images: Images, disk: VolatileDisk, file_system: str, is_saved: bool = True
    ) -> None:
        self.file_system = file_system
        address = images.scratch / "disk.socket"
        address.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(address))
            listener.listen()
            listener.settimeout(60)
            command, pipe = qemu_command(images, is_saved), subprocess.PIPE
            self.qemu = subprocess.Popen(command, stdin=pipe, stdout=pipe)
            connection, _ = listener.accept()
        self.server = threading.Thread(target=disk.serve, args=(connection, self.qemu.kill))
        self.server.start()
        if is_saved:
            self._wait_until_running(images)

    def _wait_until_running(self, images: Images) -> None:
        """The saved state would overwrite any input that the serial port had taken before."""
        with socket.socket(socket.AF_UNIX) as monitor:
            monitor.connect(str(images.scratch / "monitor.socket"))
            replies = b""
            while b"status: running" not in replies:
                time.sleep(0.1)
                monitor.sendall(b"info status\n")
                replies += monitor.recv(1 << 16)

    def run(self, line: str, on_event: Callable[[str], None] | None = None) -> tuple[int, str]:
        """Returns the status and the output. `on_event` gets each line that starts with `@`."""
        self.send(f"export GUEST_FILE_SYSTEM={self.file_system}; {line}")
        return self.answer(on_event)

    def must(self, line: str) -> str:
        status, output = self.run(line)
        if status != 0:
            raise RuntimeError(f"{line} failed in the guest:\n{output}")
        return output

    def send(self, line: str) -> None:
        assert self.qemu.stdin
        self.qemu.stdin.write(f"{line}\n".encode())
        self.qemu.stdin.flush()

    def kill(self) -> None:
        self.qemu.kill()
        self.qemu.wait()
        self.server.join()

    def answer(self, on_event: Callable[[str], None] | None = None) -> tuple[int, str]:
        assert self.qemu.stdout
        watchdog = threading.Timer(SECONDS_FOR_A_COMMAND, self.qemu.kill)
        watchdog.start()
        lines: list[str] = []
        try:
            for raw in self.qemu.stdout:
                line = raw.decode(errors="replace").rstrip()
                if line.startswith("@status "):
                    return int(line.split()[1]), "\n".join(lines).strip()
                lines.append(line)
                if on_event and line.startswith("@"):
                    on_event(line[1:])
            raise PowerLost("\n".join(lines))
        finally:
            watchdog.cancel()


def has_kvm() -> bool:
    """Some virtual machines have the device, but lack the features that it needs to boot."""
    features = set(Path("/proc/cpuinfo").read_text().split())
    return os.access("/dev/kvm", os.R_OK | os.W_OK) and bool(features & {"vmx", "svm"})


def qemu_command(images: Images, is_saved: bool) -> list[str]:
    scratch, firmware = images.scratch, images.cache / "qemu/usr/share"
    processor = "-accel kvm -cpu host" if images.uses_kvm else "-accel tcg -cpu qemu64"
    # The guest runs only our own tests, so it needs no protection from them.
    kernel = "console=ttyS0 quiet loglevel=3 panic=-1 mitigations=off no_timer_check gguf_guest"
    return [
        *images.qemu("qemu-system-x86_64"),
        *["-L", f"{firmware}/qemu", "-L", f"{firmware}/seabios"],
        *f"{processor} -smp 1 -m 1536 -nodefaults -nic none".split(),
        *"-display none -no-reboot -chardev stdio,id=port,signal=off -serial chardev:port".split(),
        *["-kernel", f"{images.cache}/kernel", "-initrd", f"{images.cache}/initrd"],
        *["-append", kernel],
        *["-monitor", f"unix:{scratch}/monitor.socket,server=on,wait=off"],
        *["-drive", f"if=virtio,snapshot={'on' if is_saved else 'off'},file={scratch}/root.qcow2"],
        *["-drive", f"if=virtio,format=raw,readonly=on,file={scratch}/programs.img"],
        *["-drive", f"if=virtio,format=raw,cache=writeback,file=nbd:unix:{scratch}/disk.socket"],
        *(["-incoming", f"exec:cat {scratch}/state"] if is_saved else []),
    ]
