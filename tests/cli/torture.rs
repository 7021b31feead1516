//! Seeded kills and real power cuts on nearly full file systems, each followed by more of them,
//! and at last by a run that finishes or undoes the job.
//!
//! `GGUF_TEST_INTERRUPTIONS` sets how many each file system gets, and `GGUF_TEST_SEED` the seed.

use std::process::Stdio;
use std::time::{Duration, Instant};

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::mounts::{Disk, JOURNALLED};
use crate::support::{GGUF, sha256};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

struct Torture {
    disk: Disk,
    kind: &'static str,
    dice: TestRng,
    expected: String,
    /// About how long a run takes.
    pace: Duration,
    kills: u64,
    power_cuts: u64,
}

impl Torture {
    /// The names and hashes of all the files but the fillers.
    fn files(&self) -> String {
        let script = "cd disk && find a b -type f | sort | xargs -r sha256sum";
        self.disk.sandbox.shell(script).stdout()
    }

    /// Runs a command, and interrupts it unless it ends first.
    fn interrupt(&mut self, command: &str) {
        let mut gguf = self.disk.sandbox.command(GGUF);
        gguf.args(command.split(' ')).stdout(Stdio::null()).stderr(Stdio::null());
        let mut child = gguf.spawn().unwrap();
        std::thread::sleep(self.pace.mul_f64(self.dice.random()));
        if child.try_wait().unwrap().is_some() {
            return;
        }
        if JOURNALLED.contains(&self.kind) && self.dice.random_bool(0.6) {
            self.disk.stop();
            self.power_cuts += u64::from(!child.wait().unwrap().success());
            self.disk.remount();
        } else {
            child.kill().unwrap();
            self.kills += u64::from(!child.wait().unwrap().success());
        }
    }

    /// No file may look whole and be wrong. Each input comes with its length and hash.
    fn assert_no_input_passes_for_whole(&self, inputs: &[(String, u64, String)]) {
        for (path, len, hash) in inputs.iter().filter(|input| self.disk.sandbox.exists(&input.0)) {
            let bytes = self.disk.sandbox.read(path);
            let looks_whole = bytes.len() as u64 == *len && bytes.starts_with(b"GGUF");
            assert!(!looks_whole || sha256(&bytes) == *hash, "{path} is wrong");
        }
    }

    /// One job from one folder to the other. Returns whether it was finished, and not undone.
    fn job(&mut self, from: &str, to: &str) -> bool {
        let before = self.files();
        let describe = |line: &str| {
            let path = format!("disk/{}", &line[66..]);
            let len = self.disk.sandbox.path(&path).metadata().unwrap().len();
            (path, len, line[..64].to_owned())
        };
        let inputs: Vec<_> = before.lines().map(describe).collect();
        let merges = inputs.len() > 1 && self.dice.random_bool(0.7);
        let verb = if merges {
            "merge".into()
        } else {
            format!("split --shards {}", self.dice.random_range(2..=6))
        };
        let start = format!("{verb} {} -o disk/{to}/", inputs[0].0);
        let mode = match self.dice.random_range(0..5) {
            0 if merges => "--delete-splits",
            0 => "--delete-input",
            _ => "--in-place",
        };
        let (finish, abort) = (format!("{start} {mode}"), format!("{start} --abort"));
        self.disk.leave_free(1 << 20);
        let forecast = self.disk.sandbox.gguf(&format!("{finish} -n --json")).json();
        let needed = forecast["space"]["needed"].as_u64().unwrap();
        self.disk.leave_free(needed + self.dice.random_range(1 << 20..8 << 20));

        let mut command = &finish;
        for _ in 0..self.dice.random_range(1..=4) {
            self.interrupt(command);
            self.assert_no_input_passes_for_whole(&inputs);
            command = if self.dice.random() { &finish } else { &abort };
        }
        let is_done =
            || !self.files().contains(&format!(" {from}/")) && !self.files().contains(".journal");
        if !is_done() {
            let (started, mut run) = (Instant::now(), self.disk.sandbox.gguf(command));
            // A restored input goes on holding the extent that was cut, so a new start needs more.
            if self.kind == "btrfs" && run.stderr().contains("free the missing space") {
                // The journal stays, because it holds the checks of the job.
                let files = self.files();
                assert!(files.lines().filter(|l| !l.ends_with(".journal")).eq(before.lines()));
                self.disk.leave_free(needed + (1 << 20));
                run = self.disk.sandbox.gguf(command);
            }
            // A rerun that was only comparing a copy's named outputs has nothing to undo.
            let is_named = |line: &str| line[66..].starts_with(to) && line.ends_with(".gguf");
            let was_comparing = mode != "--in-place" && self.files().lines().any(is_named);
            if command == &abort && run.0.status.success() && was_comparing {
                self.disk.sandbox.gguf(&finish).ok();
            } else if command == &abort && run.0.status.success() {
                assert_eq!(self.files(), before, "{finish}");
                return false;
            } else if command == &abort {
                run.says("cannot undo the job");
                self.disk.sandbox.gguf(&finish).ok();
            } else {
                run.ok();
                self.pace = (self.pace * 3 + started.elapsed()) / 4;
            }
        }
        let files = self.files();
        assert!(files.lines().all(|l| l[66..].starts_with(to) && l.ends_with(".gguf")), "{files}");
        let merged = self.disk.sandbox.shell(&format!("$GGUF merge disk/{to}/* -o - | sha256sum"));
        assert_eq!(merged.stdout()[..64], self.expected, "{finish}");
        true
    }
}

fn torture(kind: &'static str) {
    torture_on(Disk::new(kind), kind);
}

pub fn torture_on(disk: Disk, kind: &'static str) {
    let expected = sha256(&disk.add_set());
    disk.sandbox.shell("mv disk/set disk/a && mkdir disk/b").ok();
    let seed = [setting("GGUF_TEST_SEED", 1).to_le_bytes(); 4].concat();
    let dice = TestRng::from_seed(RngAlgorithm::ChaCha, &seed);
    let pace = Duration::from_millis(400);
    let mut torture = Torture { disk, kind, dice, expected, pace, kills: 0, power_cuts: 0 };
    let (mut from, mut to, mut jobs) = ("a", "b", [0, 0]);
    while torture.kills + torture.power_cuts < setting("GGUF_TEST_INTERRUPTIONS", 25) {
        let is_finished = torture.job(from, to);
        jobs[usize::from(is_finished)] += 1;
        if is_finished {
            (from, to) = (to, from);
        }
    }
    let (Torture { kills, power_cuts, .. }, [undone, finished]) = (&torture, jobs);
    println!(
        "{kind}: {kills} kills, {power_cuts} power cuts; {finished} jobs finished, {undone} undone"
    );
}

#[test]
#[ignore = "needs root"]
fn ext4() {
    torture("ext4");
}

#[test]
#[ignore = "needs root"]
fn xfs() {
    torture("xfs");
}

#[test]
#[ignore = "needs root"]
fn btrfs() {
    torture("btrfs");
}

#[test]
#[ignore = "needs root"]
fn exfat() {
    torture("exfat");
}
