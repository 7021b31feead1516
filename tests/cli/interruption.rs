//! Signals, second runs and meddling, while a merge is under way.

use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::support::model::{Model, Tensor};
use crate::support::{Run, Sandbox};

const MERGE: &str = "merge set --delete-splits --threads 1 --json";
const LAST: &str = "set/m-00002-of-00002.gguf";
const LARGE: u64 = 512 << 20;

/// A set that takes a while to merge, and no room to store.
fn large_set() -> Sandbox {
    let model = Model::new(vec![Tensor::floats("a", 8), Tensor::new("b", &[LARGE / 4], 0, 0)]);
    let (sandbox, shards) = (Sandbox::new(), model.split(&[1, 1]));
    sandbox.add_shards(&[shards[0].bytes(), shards[1].bytes()]);
    set_length(&sandbox, shards[1].bytes().len() as u64 + LARGE);
    sandbox
}

fn set_length(sandbox: &Sandbox, len: u64) {
    File::options().write(true).open(sandbox.path(LAST)).unwrap().set_len(len).unwrap();
}

/// A merge that is frozen some way into its writing.
struct Frozen(Child);

impl Frozen {
    fn start(sandbox: &Sandbox, launcher: &str) -> Self {
        let mut command = sandbox.command("sh");
        command.args(["-c", &format!("{launcher} exec $GGUF {MERGE}")]);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        while !sandbox.path("m.gguf.partial").metadata().is_ok_and(|partial| partial.len() > 0) {
            assert_eq!(child.try_wait().unwrap(), None, "the merge ended too soon");
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        let frozen = Self(child);
        frozen.send(Signal::STOP);
        waitpid(Some(Pid::from_child(&frozen.0)), WaitOptions::UNTRACED).unwrap();
        assert!(!sandbox.exists("m.gguf"), "the merge ended too soon");
        frozen
    }

    fn send(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    fn thaw(self) -> Run {
        self.send(Signal::CONT);
        Run(self.0.wait_with_output().unwrap())
    }
}

#[test]
fn a_signal_stops_it_cleanly_and_ends_it() {
    let sandbox = large_set();
    for signal in [Signal::INT, Signal::TERM] {
        let merge = Frozen::start(&sandbox, "");
        merge.send(signal);
        let run = merge.thaw();
        assert_eq!(run.0.status.signal(), Some(signal.as_raw()));
        assert_eq!(run.json()["error"]["code"], "interrupted");
        assert!(sandbox.exists(LAST) && !sandbox.exists("m.gguf"));
        sandbox.gguf("merge set --abort").ok();
    }
}

#[test]
fn a_hangup_stops_it_unless_under_nohup() {
    let sandbox = large_set();
    // The tests may be running under nohup themselves, and a shell cannot undo that.
    let merge = Frozen::start(&sandbox, "GGUF=\"env --default-signal=HUP $GGUF\";");
    merge.send(Signal::HUP);
    assert_eq!(merge.thaw().0.status.signal(), Some(libc::SIGHUP));
    sandbox.gguf("merge set --abort").ok();

    let merge = Frozen::start(&sandbox, "trap '' HUP;");
    merge.send(Signal::HUP);
    assert_eq!(merge.thaw().ok().json()["verified"], true);
}

#[test]
fn a_second_run_is_locked_out_and_after_a_kill_the_same_command_finishes() {
    let sandbox = large_set();
    sandbox.add_set("other");
    let merge = Frozen::start(&sandbox, "");
    for second in [MERGE, "merge other -o m.gguf -f --json", "merge set -o elsewhere -n --json"] {
        assert_eq!(sandbox.gguf(second).exits(3).json()["error"]["code"], "locked", "{second}");
    }
    merge.send(Signal::KILL);
    merge.thaw();
    sandbox.shell("head -c 4 m.gguf.partial | od -An -tx1").says("00 00 00 00");

    assert_eq!(sandbox.gguf(MERGE).ok().json()["verified"], true);
    assert!(!sandbox.exists(LAST) && !sandbox.exists("m.gguf.partial"));
}

#[test]
fn a_shard_that_shrinks_midway_is_status_3_not_a_crash() {
    let sandbox = large_set();
    let merge = Frozen::start(&sandbox, "");
    set_length(&sandbox, 4096);
    let run = merge.thaw().exits(3).says("shrank during the run");
    assert_eq!(run.json()["error"]["code"], "input-changed");
    assert!(sandbox.exists("set/m-00001-of-00002.gguf") && !sandbox.exists("m.gguf"));
}
