//! Every verb once, on any system. On Linux, `--features portable-io` runs these on the fallbacks.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use gguf_toolkit::Code;
use gguf_toolkit::ops::{self, MergeOptions, MergeOutput};
use gguf_toolkit::progress::{Event, Observer};
use tempfile::TempDir;

fn fixture(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)).unwrap()
}

fn shard(number: u8) -> String {
    format!("tiny/tiny-0000{number}-of-00003.gguf")
}

fn with_set() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("tiny")).unwrap();
    for name in [shard(1), shard(2), shard(3), "tiny/SHA256SUMS".into()] {
        fs::write(folder.path().join(&name), fixture(&name)).unwrap();
    }
    folder
}

#[track_caller]
fn gguf(folder: &TempDir, arguments: &str, status: i32) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gguf"));
    let output = command.current_dir(folder).args(arguments.split(' ')).output().unwrap();
    assert_eq!(output.status.code(), Some(status), "{}", String::from_utf8_lossy(&output.stderr));
    output
}

#[track_caller]
fn assert_holds(folder: &TempDir, name: &str, expected: &str) {
    assert!(fs::read(folder.path().join(name)).unwrap() == fixture(expected), "{name}");
}

#[test]
fn a_model_goes_round_through_every_verb() {
    for io in ["auto", "mmap", "direct", "buffered"] {
        let folder = with_set();
        assert!(gguf(&folder, "merge tiny -o -", 0).stdout == fixture("whole/tiny.gguf"));
        gguf(&folder, &format!("merge tiny --require-checksums --io {io}"), 0);
        gguf(&folder, "verify tiny.gguf --against tiny", 0);
        gguf(&folder, "merge tiny --delete-splits", 0);
        assert_holds(&folder, "tiny.gguf", "whole/tiny.gguf");
        assert_eq!(gguf(&folder, "inspect tiny.gguf --get llama.block_count", 0).stdout, b"2\n");
        gguf(&folder, &format!("split tiny.gguf --max-tensors 8 -o tiny --in-place --io {io}"), 0);
        (1..=3).for_each(|number| assert_holds(&folder, &shard(number), &shard(number)));
        assert_eq!(gguf(&folder, "hash tiny", 0).stdout[..64], fixture("tiny/SHA256SUMS")[..64]);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}

#[test]
fn a_damaged_set_is_found_repaired_and_updated() {
    let folder = with_set();
    fs::write(folder.path().join("tiny.gguf"), fixture("whole/tiny.gguf")).unwrap();
    gguf(&folder, "split tiny.gguf --max-tensors 8 -o source/", 0);

    let mut damaged = fixture(&shard(2));
    let middle = damaged.len() / 2;
    damaged[middle] ^= 1;
    fs::write(folder.path().join(shard(2)), damaged).unwrap();
    gguf(&folder, "diff tiny tiny.gguf --data", 1);

    fs::remove_file(folder.path().join(shard(3))).unwrap();
    gguf(&folder, "repair tiny --from source", 0);
    (1..=3).for_each(|number| assert_holds(&folder, &shard(number), &shard(number)));
    gguf(&folder, "diff tiny tiny.gguf --data", 0);

    gguf(&folder, "edit tiny.gguf --set general.name=newer", 0);
    gguf(&folder, "update tiny --from tiny.gguf", 0);
    assert_eq!(gguf(&folder, "inspect tiny --get general.name", 0).stdout, b"newer");

    gguf(&folder, "extract tiny output_norm.weight --raw -o norm.bin", 0);
    let whole = gguf_toolkit::Model::open(folder.path().join("tiny.gguf")).unwrap();
    let stored = whole.tensor("output_norm.weight").unwrap().read_all().unwrap();
    assert_eq!(fs::read(folder.path().join("norm.bin")).unwrap(), stored);
}

#[test]
fn nothing_is_replaced_unasked_and_an_input_never() {
    let folder = with_set();
    fs::write(folder.path().join("tiny.gguf"), "old").unwrap();
    gguf(&folder, "merge tiny", 3);
    gguf(&folder, &format!("merge tiny --force -o {}", shard(2)), 2);
    fs::hard_link(folder.path().join(shard(2)), folder.path().join("twin")).unwrap();
    gguf(&folder, "merge tiny --force --in-place", 3);
    gguf(&folder, "merge tiny --force", 0);
    assert_holds(&folder, "tiny.gguf", "whole/tiny.gguf");
}

/// Once data has begun to move, runs a second command, and then cancels.
struct Interloper<'a>(&'a TempDir, AtomicBool);

impl Observer for Interloper<'_> {
    fn on_event(&self, event: Event<'_>) {
        let is_moving = self.0.path().join("tiny.gguf.partial").exists();
        if is_moving && matches!(event, Event::Advanced(_)) && !self.1.swap(true, SeqCst) {
            let second = gguf(self.0, "merge tiny --abort", 3);
            assert!(String::from_utf8_lossy(&second.stderr).contains("locked"));
        }
    }

    fn is_cancelled(&self) -> bool {
        self.1.load(SeqCst)
    }
}

#[test]
fn a_job_in_place_is_locked_while_it_runs_and_can_go_either_way_afterwards() {
    for way in ["--in-place", "--abort"] {
        let folder = with_set();
        let mut options = MergeOptions::new([folder.path().join("tiny")]);
        (options.output, options.write.in_place) = (MergeOutput::Path(folder.path().into()), true);
        let failure = ops::merge(&options, &Interloper(&folder, false.into())).unwrap_err();
        assert_eq!(failure.error.code(), Code::Interrupted);
        gguf(&folder, "verify tiny", 1);
        gguf(&folder, &format!("merge tiny {way}"), 0);
        match way {
            "--abort" => (1..=3).for_each(|n| assert_holds(&folder, &shard(n), &shard(n))),
            _ => assert_holds(&folder, "tiny.gguf", "whole/tiny.gguf"),
        }
    }
}

#[test]
fn every_verb_has_examples_and_completes() {
    let folder = tempfile::tempdir().unwrap();
    let text = |arguments: &str| String::from_utf8(gguf(&folder, arguments, 0).stdout).unwrap();
    for verb in ["merge", "split", "inspect", "verify", "hash", "completions"] {
        assert!(text(&format!("{verb} --help")).contains(&format!("Examples:\n  gguf {verb} ")));
        assert!(text("completions fish").contains(&format!("-a \"{verb}\"")));
    }
    assert!(text("completions bash").contains("--in-place"));
}
