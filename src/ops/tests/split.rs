//! `split` on the misbehaving disk. It has several outputs, so a set may be half named.

use std::io::ErrorKind;
use std::num::NonZeroUsize;

use super::{OLD, SHARDS, WHOLE, every_power_cut, small_chunks};
use crate::ops::split::split_on;
use crate::ops::{SplitOptions, WriteReport};
use crate::storage::simulated::{Disk, Fault, SimulatedFileSystem};
use crate::{Code, Error};

const INPUT: &str = "/model/tiny.gguf";

/// With `force`, each shard's name is taken by an older file. The shards should equal `SHARDS`.
fn disk(force: bool) -> Disk {
    let mut disk = Disk::default();
    disk.put(INPUT, WHOLE);
    SHARDS.iter().filter(|_| force).for_each(|(path, _)| disk.put(path, OLD));
    disk
}

fn options(force: bool) -> SplitOptions {
    let mut options = SplitOptions::new([INPUT]);
    options.output = Some("/in/".into());
    options.max_tensors = NonZeroUsize::new(8);
    (options.write.delete_inputs, options.write.write_checksum, options.write.force) =
        (true, true, force);
    options
}

fn split(force: bool, fault: Fault) -> (Disk, Result<WriteReport, Error>) {
    let mut disk = disk(force);
    disk.fault = fault;
    let fs = SimulatedFileSystem::new(disk);
    let result = split_on(&fs, small_chunks(1), &options(force), &());
    (fs.disk(), result.map_err(|failure| failure.error))
}

fn calls(force: bool) -> Vec<&'static str> {
    let (disk, result) = split(force, Fault::None);
    assert_eq!(result.unwrap().deleted.len(), 1);
    assert_eq!(disk.get("/in/tiny.sha256"), Some(super::SUMS));
    disk.calls
}

#[track_caller]
fn assert_safe(disk: &Disk, force: bool, when: &str) {
    let is_there = SHARDS.map(|(path, data)| disk.get(path) == Some(data));
    assert!(disk.get(INPUT) == Some(WHOLE) || is_there == [true; 3], "the model is lost: {when}");
    assert!(!is_there[0] || is_there == [true; 3], "shard 1 came before the others: {when}");
    assert!(
        disk.get(SHARDS[0].0) != Some(OLD) || is_there == [false; 3],
        "two models are mixed: {when}"
    );
    for (path, data) in SHARDS {
        assert!(
            [Some(data), force.then_some(OLD), None].contains(&disk.get(path)),
            "a bad shard has a name: {when}"
        );
        let partial =
            disk.get(format!("{path}.partial")).filter(|partial| partial.starts_with(b"GGUF"));
        assert!(
            partial.is_none_or(|partial| partial == data),
            "a bad .partial has the magic: {when}"
        );
    }
}

#[test]
fn any_failed_call_is_reported_and_loses_nothing() {
    for force in [false, true] {
        let calls = calls(force);
        // Finding the model looks at the file once, and opening it does so again.
        let found =
            calls.iter().enumerate().filter(|call| *call.1 == "stat_link").nth(1).unwrap().0;
        for (number, call) in calls.iter().enumerate() {
            let (disk, result) = split(force, Fault::FailCall(number, ErrorKind::Other));
            let when = format!("call {number}, {call}, forced: {force}");
            assert_safe(&disk, force, &when);
            match result {
                Ok(report) => {
                    // The search for an old set comes after the split, so it can only warn.
                    let has_warned = report.warnings.iter().any(|warning| warning.code == Code::Io);
                    assert!(
                        number < found || has_warned || ["stat", "volume"].contains(call),
                        "the failure was swallowed: {when}"
                    )
                }
                Err(error) => assert_eq!(error.code().exit_status(), 3, "{when}"),
            }
        }
    }
}

#[test]
fn a_power_cut_at_any_moment_leaves_the_model() {
    for force in [false, true] {
        let fs = SimulatedFileSystem::with_history(disk(force));
        split_on(&fs, small_chunks(3), &options(force), &()).unwrap();
        for (step, state) in fs.history().iter().enumerate() {
            let when = format!("step {step}, forced: {force}");
            every_power_cut(state).for_each(|disk| assert_safe(&disk, force, &when));
        }
    }
}

#[test]
fn a_spoiled_byte_in_any_write_is_caught() {
    for write in 0..calls(false).iter().filter(|&&call| call == "write").count() {
        let (disk, result) = split(false, Fault::SpoilWrite(write, 200));
        assert_eq!(result.unwrap_err().code(), Code::ReadBackMismatch, "write {write}");
        assert_eq!(disk.get(INPUT), Some(WHOLE));
        assert_safe(&disk, false, &format!("write {write}"));
    }
}
