//! Edits in the crash explorer, by each of their methods.

use std::collections::HashSet;
use std::path::Path;

use super::explorer::{Subject, explore};
use super::scenario::{Way, files, whole};
use super::worst_power_cut;
use crate::engine::Tuning;
use crate::format::{Header, HeaderWriter, TensorType, Value};
use crate::model::edits::StoredRecord;
use crate::ops::edit::edit_on;
use crate::ops::{Change, EditMethod, EditOptions, EditReport};
use crate::storage::simulated::{Disk, Fault, Kept, SimulatedFileSystem, Survivors};
use crate::{Code, Error};

const MODEL: &str = "/in/m.gguf";
const JOURNAL: &str = "/in/m.gguf.edit-journal";
const OUTPUT: &str = "/in/m.gguf.edit-output";
const UNDO_FILE: &str = "/in/m.gguf.undo";

fn options(change: impl FnOnce(&mut EditOptions)) -> EditOptions {
    let mut options = EditOptions::new([MODEL]);
    change(&mut options);
    options
}

/// Gives the model a name of this length.
fn naming(len: usize) -> EditOptions {
    let change = Change::parse_set(&format!("general.name={}", "n".repeat(len))).unwrap();
    options(|options| options.write.changes.push(change))
}

fn undoing() -> EditOptions {
    options(|options| options.undo = true)
}

pub fn run(fs: &SimulatedFileSystem, options: &EditOptions) -> Result<EditReport, Error> {
    let tuning = Tuning {
        threads: 1,
        chunk: 1024,
        chunks_per_batch: 2,
        shortest_piece: 1024,
        slack: 48,
        header_room: 64,
        ..Tuning::default()
    };
    edit_on(fs, tuning, options, &()).map_err(|failure| failure.error)
}

pub fn after(disk: &Disk, options: &EditOptions) -> Disk {
    let fs = SimulatedFileSystem::new(disk.after_kill());
    run(&fs, options).unwrap_or_else(|error| panic!("{:#?}", error.problems()));
    fs.disk().after_kill()
}

fn disk_with(model: &[u8], shifts: bool, clones: bool) -> Disk {
    let mut disk = Disk::default();
    disk.put(MODEL, model);
    (disk.shifts, disk.clones) = (shifts, clones);
    disk
}

fn data_of(file: &[u8]) -> &[u8] {
    &file[Header::parse(file).unwrap().data_start() as usize..]
}

struct Edit {
    forward: EditOptions,
    /// `--undo` if this is the file's first edit, and otherwise `--abort`.
    backward: EditOptions,
    original: Vec<u8>,
    before: Vec<u8>,
    after: Vec<u8>,
}

impl Edit {
    #[track_caller]
    fn new(start: &Disk, forward: EditOptions, method: EditMethod) -> Self {
        let fs = SimulatedFileSystem::new(start.clone());
        assert_eq!(run(&fs, &forward).unwrap().method, Some(method));
        let bytes = |disk: &Disk| disk.get(MODEL).unwrap().to_vec();
        let (original, before) = (bytes(&after(start, &undoing())), bytes(start));
        let after = bytes(&fs.disk());
        assert!(after != before && data_of(&after).starts_with(data_of(&before)));
        let backward =
            if original == before { undoing() } else { options(|o| o.write.abort = true) };
        Self { forward, backward, original, before, after }
    }

    fn options(&self, way: Way) -> &EditOptions {
        if way == Way::Finish { &self.forward } else { &self.backward }
    }

    /// A file that a move has cut short keeps its magic, but is too short for any loader.
    fn assert_nothing_passes_for_whole(&self, disk: &Disk) {
        let Some(bytes) = disk.get(MODEL).filter(|bytes| bytes.starts_with(b"GGUF")) else {
            return;
        };
        let versions = [&self.before, &self.after];
        let is_cut_short = |version: &&Vec<u8>| {
            let header_len = version.len() - data_of(version).len();
            bytes.len() < version.len()
                && bytes.iter().zip(&version[..header_len]).all(|(a, b)| a == b)
        };
        let is_a_version = versions.iter().any(|version| *version == bytes);
        assert!(is_a_version || versions.iter().any(is_cut_short), "{:?}", disk.files());
    }
}

impl Subject for Edit {
    fn run(&self, fs: &SimulatedFileSystem, way: Way) -> bool {
        run(fs, self.options(way)).is_ok()
    }

    fn assert_ended(&self, disk: &Disk, way: Way, when: &str) {
        let bytes = disk.get(MODEL).unwrap_or_else(|| panic!("{way:?} {when} left no model"));
        // `--abort` leaves an edit alone that has finished. `assert_recovers` looks at that case.
        let is_right = match way {
            Way::Finish => bytes == self.after,
            Way::Abort => bytes == self.before || self.backward.write.abort && bytes == self.after,
        };
        assert!(is_right, "{way:?} {when} left wrong bytes");
        let mut expected = vec![Path::new(MODEL)];
        expected.extend((bytes != self.original).then_some(Path::new(UNDO_FILE)));
        assert_eq!(disk.files(), expected, "{way:?} {when}");

        let durable = worst_power_cut(disk);
        assert!(durable.get(MODEL) == Some(bytes), "{way:?} {when} is not durable");
        let mut roomy = durable;
        roomy.capacity = None;
        let undone = files(&after(&roomy, &undoing()));
        assert!(undone == [(MODEL.into(), self.original.clone())].into(), "{way:?} {when}");
    }

    fn assert_recovers(&self, fs: &SimulatedFileSystem, way: Way) {
        let disk = fs.disk();
        self.assert_nothing_passes_for_whole(&disk);
        let when = format!("of {:?}", disk.files());
        let mut result = run(fs, self.options(way));
        // An undo that was interrupted has to end before the edit can be made again.
        if way == Way::Finish && result.as_ref().is_err_and(|e| e.code() == Code::JobConflict) {
            result = run(fs, &self.backward).and_then(|_| run(fs, &self.forward));
        }
        if let Err(error) = result {
            panic!("{way:?} {when} failed: {:#?}", error.problems());
        }
        self.assert_ended(&fs.disk(), way, &when);
        // An abort may have to finish the edit first. The edit that takes it back has not begun
        // until its own journal is whole.
        let journal = disk.get(JOURNAL).map(StoredRecord::from_bytes);
        let has_journal = matches!(journal, Some(StoredRecord::Whole(_)));
        let had_finished = !has_journal && disk.get(MODEL) == Some(&self.after);
        if way == Way::Abort && !had_finished {
            assert!(fs.disk().get(MODEL) == Some(&self.before), "{way:?} {when} did not go back");
        }
    }
}

#[track_caller]
fn explore_edit(start: &Disk, forward: EditOptions, method: EditMethod) {
    explore(&Edit::new(start, forward, method), start);
}

#[test]
fn a_header_that_fits() {
    let start = after(&disk_with(&whole(), true, false), &naming(200));
    explore_edit(&start, naming(3), EditMethod::Overwrite);
}

#[test]
fn a_range_insert() {
    explore_edit(&disk_with(&whole(), true, false), naming(100), EditMethod::Shift);
}

#[test]
fn a_second_range_insert_that_is_aborted() {
    let start = after(&disk_with(&whole(), true, false), &naming(20));
    explore_edit(&start, naming(150), EditMethod::Shift);
}

#[test]
fn an_undo_that_is_aborted() {
    let start = after(&disk_with(&whole(), true, false), &naming(100));
    explore_edit(&start, undoing(), EditMethod::Shift);
}

#[test]
fn a_full_disk_at_the_end_of_an_undo_does_not_lose_the_original_header() {
    let start = after(&disk_with(&whole(), true, false), &naming(100));
    let undo = Edit::new(&start, undoing(), EditMethod::Shift);
    let fs = SimulatedFileSystem::with_history(start);
    assert!(undo.run(&fs, Way::Finish));
    let has_no_undo_file = |disk: &Disk| disk.files() == [MODEL, JOURNAL].map(Path::new);
    let state = fs.history().into_iter().find(has_no_undo_file).unwrap().after_kill();
    let fs = SimulatedFileSystem::new(state.clone());
    assert!(undo.run(&fs, Way::Finish));
    for call in 0..fs.disk().calls.len() {
        let mut disk = state.clone();
        disk.fault = Fault::FailCall(call, std::io::ErrorKind::StorageFull);
        let fs = SimulatedFileSystem::new(disk);
        undo.run(&fs, Way::Finish);
        undo.assert_recovers(&SimulatedFileSystem::new(fs.disk().after_kill()), Way::Finish);
    }
}

#[test]
fn a_finished_output_is_kept_when_a_bad_download_takes_the_old_name() {
    let fs = SimulatedFileSystem::with_history(disk_with(&long_model(), false, false));
    run(&fs, &naming(100)).unwrap();
    let edited = fs.disk().get(MODEL).unwrap().to_vec();
    let is_between_names = |disk: &Disk| disk.files() == [JOURNAL, OUTPUT].map(Path::new);
    let mut disk = fs.history().into_iter().find(is_between_names).unwrap();
    // No sample of the data covers this byte.
    let mut download = long_model();
    download[400] ^= 1;
    disk.put(MODEL, &download);
    for options in [naming(100), undoing()] {
        let fs = SimulatedFileSystem::new(disk.clone());
        assert!(run(&fs, &options).is_err());
        assert!(fs.disk().get(OUTPUT) == Some(&edited));
    }
}

#[test]
fn a_clone() {
    explore_edit(&disk_with(&whole(), false, true), naming(100), EditMethod::Clone);
}

#[test]
fn a_copy() {
    explore_edit(&disk_with(&whole(), false, false), naming(100), EditMethod::Copy);
}

#[test]
fn a_file_without_tensors() {
    let mut header = HeaderWriter::new(Default::default());
    header.add_key(b"general.architecture", Value::String(b"llama")).unwrap();
    let mut bytes = header.finish();
    bytes.resize(bytes.len().next_multiple_of(32), 0);
    explore_edit(&disk_with(&bytes, false, false), naming(100), EditMethod::Overwrite);
}

/// A model whose copy needs more room than the journals do.
fn long_model() -> Vec<u8> {
    let mut header = HeaderWriter::new(Default::default());
    header.add_tensor(b"t", &[3072], TensorType(0), 0).unwrap();
    let mut bytes = header.finish();
    bytes.resize(bytes.len().next_multiple_of(32), 0);
    bytes.extend((0..12_288_usize).map(|at| 1 + (at * 7 + at / 31) as u8 % 61));
    bytes
}

#[test]
fn a_move_on_a_full_disk() {
    let mut start = disk_with(&long_model(), false, false);
    let method_with = |free: u64| {
        let mut disk = start.clone();
        disk.capacity = Some(disk.used() + free);
        let mut rehearsal = naming(100);
        rehearsal.write.dry_run = true;
        run(&SimulatedFileSystem::new(disk), &rehearsal).ok()?.method
    };
    // The undo needs a little more room than the edit, because the undo file exists by then.
    let free = (0..30_000).step_by(500).filter(|&free| method_with(free) == Some(EditMethod::Move));
    start.capacity = Some(start.used() + free.last().unwrap());
    explore_edit(&start, naming(100), EditMethod::Move);
}

#[test]
fn a_shift_that_stopped_at_any_block_is_finished_or_undone() {
    for is_sparse in [false, true] {
        let mut start = disk_with(&whole(), true, false);
        if is_sparse {
            start.make_sparse(MODEL);
        }
        let edit = Edit::new(&start, naming(100), EditMethod::Shift);
        // The edit inserts a range, and then the undo collapses it.
        let fs = SimulatedFileSystem::with_history(start);
        assert!(edit.run(&fs, Way::Finish) && edit.run(&fs, Way::Abort));
        let mut seen = HashSet::new();
        for state in fs.history() {
            for seed in 0..600 {
                let (writes, lengths, names) = (Kept::All, Kept::Some(seed), Kept::All);
                let cut = state.after_power_cut(Survivors { writes, lengths, names });
                if seen.insert(cut.fingerprint()) {
                    for way in [Way::Finish, Way::Abort] {
                        edit.assert_recovers(&SimulatedFileSystem::new(cut.clone()), way);
                    }
                }
            }
        }
        assert!(seen.len() > 80, "only {} states", seen.len());
    }
}

#[test]
fn a_spoiled_write_stops_the_edit_and_the_next_run_finishes_it() {
    let start = disk_with(&whole(), true, false);
    let edit = Edit::new(&start, naming(100), EditMethod::Shift);
    let fs = SimulatedFileSystem::new(start.clone());
    edit.run(&fs, Way::Finish);
    for write in 0..fs.disk().calls.iter().filter(|&&call| call == "write").count() {
        let mut disk = start.clone();
        disk.fault = Fault::SpoilWrite(write, 200);
        let fs = SimulatedFileSystem::new(disk);
        assert_eq!(run(&fs, &edit.forward).unwrap_err().code(), Code::ReadBackMismatch);
        edit.assert_recovers(&SimulatedFileSystem::new(fs.disk().after_kill()), Way::Finish);
    }
}

#[test]
fn a_file_that_was_replaced_during_its_edit_is_not_patched() {
    let fs = SimulatedFileSystem::with_history(disk_with(&whole(), true, false));
    run(&fs, &naming(100)).unwrap();
    let is_journaled = |disk: &Disk| disk.get(MODEL).unwrap().starts_with(b"EDIT");
    let mut disk = fs.history().into_iter().find(is_journaled).unwrap();
    // This is another model with the same header and the same length.
    let mut other = whole();
    other.iter_mut().rev().take(500).for_each(|byte| *byte ^= 1);
    disk.put(MODEL, &other);
    for options in [naming(100), undoing()] {
        let fs = SimulatedFileSystem::new(disk.clone());
        assert_eq!(run(&fs, &options).unwrap_err().code(), Code::DataLost);
        assert!(files(&fs.disk()) == files(&disk));
    }
}
