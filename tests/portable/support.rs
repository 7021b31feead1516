//! Scratch folders, and ways to run `gguf` in them.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use tempfile::TempDir;

use crate::emulator::program;

pub const WHOLE: &str = "whole/tiny.gguf";

pub fn fixture(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)).unwrap()
}

pub fn shard(number: u8) -> String {
    format!("tiny/tiny-0000{number}-of-00003.gguf")
}

/// A scratch folder with three shards and their checksums in `tiny/`.
pub fn with_set() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("tiny")).unwrap();
    for name in [shard(1), shard(2), shard(3), "tiny/SHA256SUMS".into()] {
        fs::write(folder.path().join(&name), fixture(&name)).unwrap();
    }
    folder
}

pub fn command<'a>(folder: impl AsRef<Path>, words: impl IntoIterator<Item = &'a str>) -> Command {
    let mut command = program(env!("CARGO_BIN_EXE_gguf"));
    command.current_dir(folder).args(words);
    command
}

#[track_caller]
pub fn run(command: &mut Command, status: i32) -> Output {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(status), "{command:?}\n{}", text(&output));
    output
}

#[track_caller]
pub fn gguf(folder: &TempDir, arguments: &str, status: i32) -> Output {
    run(&mut command(folder, arguments.split(' ')), status)
}

/// All that a run has printed.
pub fn text(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr[..]].concat()).into_owned()
}

#[track_caller]
pub fn assert_says(output: &Output, expected: &str) {
    assert!(text(output).contains(expected), "no {expected:?} in:\n{}", text(output));
}

#[track_caller]
pub fn assert_holds(folder: &TempDir, name: &str, expected: &str) {
    assert!(fs::read(folder.path().join(name)).unwrap() == fixture(expected), "{name}");
}

#[track_caller]
pub fn assert_has_the_set(folder: &TempDir) {
    for number in 1..=3 {
        assert_holds(folder, &shard(number), &shard(number));
    }
}
