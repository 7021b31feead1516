//! An edit of two models that is made final, with a crash or a failed call at each of its steps.

use std::io::ErrorKind;
use std::path::Path;

use sha2::{Digest, Sha256};

use super::scenario::{files, whole};
use super::{every_power_cut, small_chunks, worst_power_cut};
use crate::engine::Tuning;
use crate::ops::edit::edit_all_on;
use crate::ops::{Change, EditOptions};
use crate::storage::simulated::{Disk, Fault, SimulatedFileSystem};

const MODELS: [&str; 2] = ["/in/a.gguf", "/in/b.gguf"];
const LIST: &str = "/in/SHA256SUMS";
const RECORD: &str = "/in/.cache/huggingface/download/a.gguf.metadata";

fn start(shifts: bool) -> Disk {
    let (mut disk, sha256) = (Disk::default(), hex::encode(Sha256::digest(whole())));
    MODELS.iter().for_each(|model| disk.put(model, &whole()));
    disk.put(LIST, format!("{sha256}  a.gguf\n{sha256}  b.gguf\n").as_bytes());
    disk.put(RECORD, format!("{}\n{sha256}\n9999999999\n", "c".repeat(40)).as_bytes());
    disk.shifts = shifts;
    disk
}

fn run(fs: &SimulatedFileSystem) -> Result<(), String> {
    run_with(fs, true)
}

fn run_with(fs: &SimulatedFileSystem, finalize: bool) -> Result<(), String> {
    let mut options = EditOptions::new(["/in"]);
    options.write.changes.push(Change::parse_set(&format!("general.name={:n<100}", "")).unwrap());
    (options.finalize, options.recursive, options.write.require_checksums) = (finalize, true, true);
    let tuning = Tuning { chunk: 64 << 10, header_room: 64, slack: 48, ..small_chunks(1) };
    let outcome = edit_all_on(fs, tuning, &options, &());
    outcome.map(drop).map_err(|failure| format!("{:#?}", failure.error.problems()))
}

/// Only every `step`th power cut and failure is tried, unless `GGUF_TEST_THOROUGH` is set.
fn explore(start: &Disk, step: usize) {
    let step = if std::env::var_os("GGUF_TEST_THOROUGH").is_some() { 1 } else { step };
    let fs = SimulatedFileSystem::with_history(start.clone());
    run(&fs).unwrap();
    let done = worst_power_cut(&fs.disk());
    assert_eq!(done.files(), [RECORD, LIST, MODELS[0], MODELS[1]].map(Path::new));
    let sha256 = hex::encode(Sha256::digest(done.get(MODELS[0]).unwrap()));
    assert_eq!(done.get(LIST).unwrap(), format!("{sha256}  a.gguf\n{sha256}  b.gguf\n").as_bytes());

    let kills = fs.history();
    let cuts: Vec<_> = kills.iter().flat_map(every_power_cut).step_by(step).collect();
    let failures = (0..fs.disk().calls.len()).step_by(step).map(|call| {
        let mut disk = start.clone();
        disk.fault = Fault::FailCall(call, ErrorKind::Other);
        let fs = SimulatedFileSystem::new(disk);
        let _ = run(&fs);
        fs.disk().after_kill()
    });
    let mut seen = std::collections::HashSet::new();
    for state in kills.iter().cloned().chain(cuts).chain(failures) {
        if seen.insert(state.fingerprint()) {
            let fs = SimulatedFileSystem::new(state.after_kill());
            run(&fs).unwrap_or_else(|problems| panic!("{:?}: {problems}", state.files()));
            assert!(
                files(&fs.disk()) == files(&done),
                "{:?} -> {:?}",
                state.files(),
                fs.disk().files()
            );
        }
    }
    assert!(seen.len() > 10, "the run is too short to show much");
}

#[test]
fn the_same_command_finishes_after_a_shift() {
    explore(&start(true), 41);
}

#[test]
fn the_same_command_finishes_after_a_copy() {
    explore(&start(false), 41);
}

#[test]
fn no_failure_leaves_a_record_or_a_list_with_the_old_checksum() {
    let fs = SimulatedFileSystem::new(start(true));
    run_with(&fs, false).unwrap();
    explore(&fs.disk().after_kill(), 7);
}

#[test]
fn the_undo_files_of_all_models_must_fit_before_the_first_is_written() {
    let outcome_with = |free: u64, model: &[&str]| {
        let mut disk = start(true);
        disk.capacity = Some(disk.used() + free);
        let (fs, mut options) = (SimulatedFileSystem::new(disk), EditOptions::new(model));
        options
            .write
            .changes
            .push(Change::parse_set(&format!("general.name={:n<100}", "")).unwrap());
        (edit_all_on(&fs, small_chunks(1), &options, &()).map_err(|it| it.error), fs.disk())
    };
    let enough_for_one = (0..).step_by(64).find(|&free| outcome_with(free, &MODELS[..1]).0.is_ok());
    for free in (enough_for_one.unwrap()..).step_by(64) {
        let (outcome, disk) = outcome_with(free, &MODELS);
        let Err(error) = outcome else { return assert!(free > enough_for_one.unwrap()) };
        assert!(error.to_string().ends_with("to edit 2 models"), "{error}");
        assert!(files(&disk) == files(&start(true)));
    }
}
