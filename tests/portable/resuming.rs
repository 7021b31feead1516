//! Jobs that were interrupted.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use gguf_toolkit::Code;
use gguf_toolkit::ops::{self, MergeOptions, MergeOutput};
use gguf_toolkit::progress::{Event, Observer};
use tempfile::TempDir;

use crate::support::{WHOLE, assert_has_the_set, assert_holds, gguf, text, with_set};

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

/// A scratch folder in which the merge of `tiny/` in place was interrupted.
pub fn with_unfinished_job() -> TempDir {
    let folder = with_set();
    let mut options = MergeOptions::new([folder.path().join("tiny")]);
    (options.output, options.write.in_place) = (MergeOutput::Path(folder.path().into()), true);
    let failure = ops::merge(&options, &Interloper(&folder, false.into())).unwrap_err();
    assert_eq!(failure.error.code(), Code::Interrupted);
    folder
}

#[test]
fn a_job_in_place_is_locked_while_it_runs_and_can_go_either_way_afterwards() {
    for way in ["--in-place", "--abort"] {
        let folder = with_unfinished_job();
        gguf(&folder, "verify tiny", 1);
        gguf(&folder, &format!("merge tiny {way}"), 0);
        match way {
            "--abort" => assert_has_the_set(&folder),
            _ => assert_holds(&folder, "tiny.gguf", WHOLE),
        }
    }
}

#[test]
fn the_printed_command_finishes_the_job() {
    let folder = with_unfinished_job();
    let report = text(&gguf(&folder, "verify tiny", 1));
    let line = report.lines().find_map(|line| line.split_once("to finish: gguf "));
    gguf(&folder, line.expect(&report).1, 0);
    assert_holds(&folder, "tiny.gguf", WHOLE);
}

#[test]
fn a_job_that_was_begun_on_linux_is_finished_here() {
    for sample in ["job-v1", "job-v2"] {
        let folder = tempfile::tempdir().unwrap();
        let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(sample);
        for side in ["set", "out"] {
            fs::create_dir(folder.path().join(side)).unwrap();
            for entry in fs::read_dir(sample.join(side)).unwrap().map(Result::unwrap) {
                let copy = folder.path().join(side).join(entry.file_name());
                fs::write(copy, fs::read(entry.path()).unwrap()).unwrap();
            }
        }
        gguf(&folder, "merge set -o out --in-place", 0);
        assert_holds(&folder, "out/tiny.gguf", WHOLE);
    }
}
