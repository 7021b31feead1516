"""Runs the table of hazards, the crash campaign and real power cuts in a guest.

docs/contributing/guest.md has the method and its limits.
"""

import argparse
import os
import random
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from machine import HERE, Guest, Images, PowerLost, boot_and_save, has_kvm
from volatile_disk import VolatileDisk

PARTS = ["hazards", "crashes", "cuts"]
KILLED = "hazards::guest::killed"
KILLS = "guest::kills_on_a_nearly_full_disk"

# A test is left out if its name has one of these texts, because its hazard cannot exist there.
WITHOUT_LINKS = ["link", "hub"]
WITHOUT_OWNERS = ["private_mode", "acl", "not_root", "read_only", "another_user", "immutable"]
LEFT_OUT = {
    "zfs": [],
    "nfs4": ["zfs", "immutable", "acl"],
    "nfs3": ["zfs", "immutable", "acl_and_attributes"],
    "fat32": ["zfs", *WITHOUT_LINKS, *WITHOUT_OWNERS],
    "exfat": ["zfs", *WITHOUT_LINKS, *WITHOUT_OWNERS],
}


class Campaign:
    """The tests of one file system."""

    def __init__(self, images: Images, file_system: str, options: argparse.Namespace) -> None:
        self.images, self.file_system, self.options = images, file_system, options
        self.disk = VolatileDisk(options.ignore_flushes)
        self.guest = Guest(images, self.disk, file_system)
        self.counts: Counter[str] = Counter()

    def run(self) -> None:
        print(self.guest.must("echo Linux $(uname -r), OpenZFS $(modinfo -F version zfs)"))
        listed = self.guest.must("cli --list guest::").splitlines()
        tests = [line.removesuffix(": test") for line in listed if line.endswith(": test")]
        left_out = LEFT_OUT[self.file_system] + self.options.skip
        tests = [t for t in tests if not any(text in t for text in left_out)]
        tests = [t for t in tests if any(text in t for text in self.options.tests)]
        seed = self.options.seed
        for test in tests:
            part = "crashes" if test in (KILLED, KILLS) else "hazards"
            if part in self.options.parts:
                for nth in range(3 if test == KILLED else 1):
                    self.run_test(test, seed + nth)
        if "cuts" in self.options.parts:
            for number in self.options.only_cuts or range(self.options.cuts):
                self.cut(number)

    def run_test(self, test: str, seed: int) -> None:
        started = time.monotonic()
        sample = {"CELLS": self.options.cells} if self.options.cells else {}
        status, output = self.guest.run(command(test, SEED=seed, **sample))
        self.report(status == 0, f"{test}, seed {seed}, {time.monotonic() - started:.0f} s", output)
        self.counts["tests passed"] += status == 0

    def cut(self, number: int) -> None:
        dice = random.Random(f"{self.options.seed} {self.file_system} {number}")
        cell, runs_ended, flushes = "", 0, 0

        def on_event(event: str) -> None:
            nonlocal cell, runs_ended, flushes
            if event.startswith("cell "):
                cell = event.removeprefix("cell ")
                return
            if event == "begins":
                # The last choice lies beyond the run, so the power fails just after its end.
                self.disk.watch(dice.randint(0, flushes) if runs_ended else None)
            else:
                runs_ended, flushes = runs_ended + 1, self.disk.flushes
            if runs_ended == 2:
                self.guest.kill()
            else:
                self.guest.send("")

        try:
            _, output = self.guest.run(command("hazards::power_cuts::start", CUT=number), on_event)
            self.report(False, f"cut {number}: {cell} failed without a cut", output)
            self.disk.lose_power(dice)
            return
        except PowerLost:
            if runs_ended < 2 and self.disk.flushes != self.disk.last_flush:
                raise
        self.guest.kill()
        flush, lost = self.disk.flushes, self.disk.lose_power(dice)
        self.counts.update({"cuts": 1, "cuts that lost writes": int(lost > 0)})
        self.guest = Guest(self.images, self.disk, self.file_system)
        title = f"cut {number} at flush {flush}, {lost} blocks lost: {cell}"
        self.recover(title, number, has_ended=runs_ended == 2)

    def recover(self, title: str, number: int, has_ended: bool) -> None:
        """Finishes the job, and then undoes it, each from the disk as the cut has left it."""
        after_the_cut = bytes(self.disk.data)

        def attempt(**settings: int) -> tuple[bool, str]:
            self.guest.must("guest-disk - release")
            self.disk.data[:] = after_the_cut
            test = "hazards::power_cuts::recover"
            status, output = self.guest.run(
                command(test, CUT=number, HAS_ENDED=int(has_ended), **settings)
            )
            return status == 0, output

        for abort in (0, 1):
            has_passed, output = attempt(ABORT=abort)
            outcome = output.partition("@outcome ")[2].partition("\n")[0]
            self.report(has_passed, f"{title}: {outcome or ['finish', 'abort'][abort]}", output)
            self.counts[outcome] += has_passed
            if outcome == "was done":
                break
        if self.counts["cuts"] == 1:
            has_passed, output = attempt(DAMAGE=1)
            is_noticed = not has_passed and "is flipped" in output
            self.report(is_noticed, "the same check fails once a bit is flipped", output)

    def report(self, has_passed: bool, title: str, output: str) -> None:
        print(f"{'ok' if has_passed else 'FAILED':6} {self.file_system}: {title}", flush=True)
        if not has_passed:
            self.counts["FAILED"] += 1
            print("".join(f"    {line}\n" for line in output.splitlines()), flush=True)


def command(test: str, **settings: int) -> str:
    """The guest also gets this process's settings for the tests, such as `GGUF_TEST_ROW`."""
    variables = {name: value for name, value in os.environ.items() if name.startswith("GGUF_TEST_")}
    variables |= {f"GGUF_TEST_{name}": str(value) for name, value in settings.items()}
    assignments = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
    return f"{assignments} cli --include-ignored --nocapture --exact {test}"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/guest-campaign", description=__doc__)
    add, kinds = parser.add_argument, list(LEFT_OUT)
    add("--file-systems", nargs="+", choices=kinds, default=kinds, help="default: all")
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="default: all")
    add("--tests", nargs="+", default=[""], metavar="TEXT", help="only tests with such a name")
    add("--skip", nargs="+", default=[], metavar="TEXT", help="leave out tests with such a name")
    add("--cells", type=int, metavar="N", help="a sample of each column's cells (default: all)")
    add("--cuts", type=int, default=52, metavar="N", help="power cuts for each file system (52)")
    add("--only-cuts", nargs="+", type=int, metavar="N", help="make the cuts with these numbers")
    add("--seed", type=int, default=1, metavar="N", help="chooses the samples and the moments (1)")
    add("--emulate", action="store_true", help="do not use KVM, even if it is there")
    add("--ignore-flushes", action="store_true", help="make the disk lie, so that cuts must fail")
    return parser.parse_args()


def main() -> int:
    # This makes `timeout` and `kill` end the guest and remove its files too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    options = parse_options()
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache = home / "gguf-toolkit/guest"
    subprocess.run([HERE / "build-root", cache], check=True)
    uses_kvm = has_kvm() and not options.emulate
    totals = {}
    with tempfile.TemporaryDirectory() as scratch:
        images = Images(cache, Path(scratch), uses_kvm)
        images.add_programs()
        for file_system in options.file_systems:
            boot_and_save(images, file_system)
            campaign = Campaign(images, file_system, options)
            try:
                campaign.run()
            except (PowerLost, RuntimeError) as error:
                campaign.report(False, "the guest has crashed or hung", str(error))
            finally:
                campaign.guest.kill()
            totals[file_system] = +campaign.counts
    for file_system, counts in totals.items():
        print(f"{file_system}: {', '.join(f'{what}: {n}' for what, n in counts.items())}")
    return int(any(counts["FAILED"] for counts in totals.values()))


if __name__ == "__main__":
    sys.exit(main())
