//! Renames in several shards of a set in the crash explorer, by each method of an edit.

use std::path::{Path, PathBuf};

use super::edit_crashes::{after, run};
use super::explorer::{Subject, explore};
use super::scenario::{Files, Way, files};
use super::{small_chunks, worst_power_cut};
use crate::engine::Tuning;
use crate::format::{Header, HeaderWriter, TensorType, Value};
use crate::model::edits::StoredRecord;
use crate::ops::edit::edit_on;
use crate::ops::{Change, EditMethod, EditOptions};
use crate::storage::simulated::{Disk, SimulatedFileSystem};
use crate::{Code, Failure};

const SHARDS: [&str; 3] =
    ["/in/m-00001-of-00003.gguf", "/in/m-00002-of-00003.gguf", "/in/m-00003-of-00003.gguf"];
const JOURNAL: &str = "/in/m-00001-of-00003.gguf.edit-journal";
const UNDO_FILE: &str = "/in/m-00001-of-00003.gguf.undo";

/// The shards have the tensors `a`, `b` and `c`, of this many bytes each.
fn set_on_disk(tensor_len: usize, shifts: bool, clones: bool) -> Disk {
    let mut disk = Disk::default();
    for (number, path) in (0..).zip(SHARDS) {
        let mut header = HeaderWriter::new(Default::default());
        header.add_key(b"split.no", Value::U16(number)).unwrap();
        header.add_key(b"split.count", Value::U16(3)).unwrap();
        header
            .add_tensor(&[b'a' + number as u8], &[tensor_len as u64 / 4], TensorType(0), 0)
            .unwrap();
        let mut bytes = header.finish();
        bytes.resize(bytes.len().next_multiple_of(32), 0);
        bytes.extend((0..tensor_len).map(|at| 1 + (at * 7 + at / 31) as u8 % 59 + number as u8));
        disk.put(path, &bytes);
    }
    (disk.shifts, disk.clones) = (shifts, clones);
    disk
}

/// Every command names the last shard, so it has to find the journal beside the first.
fn options(change: impl FnOnce(&mut EditOptions)) -> EditOptions {
    let mut options = EditOptions::new([SHARDS[2]]);
    change(&mut options);
    options
}

/// Each `+` in a new name stands for enough text to make its header grow.
fn renaming(pairs: &[(&str, &str)]) -> EditOptions {
    let rename = |&(old, new): &(&str, &str)| Change::Rename {
        old: old.into(),
        new: new.replace('+', &"x".repeat(40)),
    };
    options(|options| options.write.changes = pairs.iter().map(rename).collect())
}

fn undoing() -> EditOptions {
    options(|options| options.undo = true)
}

fn shards_of(disk: &Disk) -> Files {
    let present = SHARDS.iter().filter_map(|&path| Some((path.into(), disk.get(path)?.to_vec())));
    present.collect()
}

struct Rename {
    forward: EditOptions,
    /// `--undo` if this is the set's first edit, and otherwise `--abort`.
    backward: EditOptions,
    original: Files,
    before: Files,
    after: Files,
}

impl Rename {
    #[track_caller]
    fn new(start: &Disk, forward: EditOptions, method: EditMethod, changed: &[usize]) -> Self {
        let fs = SimulatedFileSystem::new(start.clone());
        let report = run(&fs, &forward).unwrap_or_else(|error| panic!("{:#?}", error.problems()));
        assert_eq!(report.method, Some(method));
        assert_eq!(
            report.changed,
            Vec::from_iter(changed.iter().map(|&it| PathBuf::from(SHARDS[it])))
        );
        let (original, before) = (shards_of(&after(start, &undoing())), shards_of(start));
        let backward =
            if original == before { undoing() } else { options(|o| o.write.abort = true) };
        Self { forward, backward, original, before, after: shards_of(&fs.disk()) }
    }

    fn options(&self, way: Way) -> &EditOptions {
        if way == Way::Finish { &self.forward } else { &self.backward }
    }

    /// A loader begins with the first shard. While that passes for whole, the set is one version.
    fn assert_no_mix_passes_for_whole(&self, disk: &Disk) {
        let Some(first) = disk.get(SHARDS[0]) else { return };
        let Ok(header) = Header::parse(first) else { return };
        let data_len = header.tensors().filter_map(|tensor| tensor.byte_size()).sum::<u64>();
        if (first.len() as u64) < header.data_start() + data_len {
            return;
        }
        let now = shards_of(disk);
        assert!(now == self.before || now == self.after, "a mix: {:?}", disk.files());
    }
}

impl Subject for Rename {
    fn run(&self, fs: &SimulatedFileSystem, way: Way) -> bool {
        run(fs, self.options(way)).is_ok()
    }

    fn assert_ended(&self, disk: &Disk, way: Way, when: &str) {
        let now = shards_of(disk);
        // `--abort` leaves an edit alone that has finished. `assert_recovers` looks at that case.
        let is_right = match way {
            Way::Finish => now == self.after,
            Way::Abort => now == self.before || self.backward.write.abort && now == self.after,
        };
        assert!(is_right, "{way:?} {when} left wrong bytes");
        let mut expected = Vec::from(SHARDS.map(Path::new));
        expected.splice(1..1, (now != self.original).then_some(Path::new(UNDO_FILE)));
        assert_eq!(disk.files(), expected, "{way:?} {when}");

        let mut durable = worst_power_cut(disk);
        assert!(shards_of(&durable) == now, "{way:?} {when} is not durable");
        durable.capacity = None;
        assert!(files(&after(&durable, &undoing())) == self.original, "{way:?} {when}");
    }

    fn assert_recovers(&self, fs: &SimulatedFileSystem, way: Way) {
        let disk = fs.disk();
        self.assert_no_mix_passes_for_whole(&disk);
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
        let journal = disk.get(JOURNAL).map(StoredRecord::from_bytes);
        let has_journal = matches!(journal, Some(StoredRecord::Whole(_)));
        let had_finished = !has_journal && shards_of(&disk) == self.after;
        if way == Way::Abort && !had_finished {
            assert!(shards_of(&fs.disk()) == self.before, "{way:?} {when} did not go back");
        }
    }
}

#[track_caller]
fn explore_rename(start: &Disk, forward: EditOptions, method: EditMethod, changed: &[usize]) {
    explore(&Rename::new(start, forward, method, changed), start);
}

#[test]
fn a_swap_between_later_shards_is_made_once() {
    let swap = renaming(&[("b", "c"), ("c", "b")]);
    explore_rename(&set_on_disk(256, false, false), swap, EditMethod::Overwrite, &[1, 2]);
}

#[test]
fn a_shift_of_two_shards() {
    let rename = renaming(&[("a*", "a+*"), ("c", "c+")]);
    explore_rename(&set_on_disk(256, true, false), rename, EditMethod::Shift, &[0, 2]);
}

#[test]
fn a_second_rename_that_is_aborted() {
    let start = after(&set_on_disk(256, true, false), &renaming(&[("b", "b+")]));
    explore_rename(&start, renaming(&[("c", "c+")]), EditMethod::Shift, &[2]);
}

#[test]
fn an_undo_that_is_aborted() {
    let start = after(&set_on_disk(256, true, false), &renaming(&[("b", "b+"), ("c", "d")]));
    explore_rename(&start, undoing(), EditMethod::Shift, &[1, 2]);
}

#[test]
fn a_clone_of_two_shards() {
    let rename = renaming(&[("a", "a+"), ("c", "c+")]);
    explore_rename(&set_on_disk(256, false, true), rename, EditMethod::Clone, &[0, 2]);
}

#[test]
fn a_copy_of_two_shards() {
    let rename = renaming(&[("a", "a+"), ("c", "c+")]);
    explore_rename(&set_on_disk(256, false, false), rename, EditMethod::Copy, &[0, 2]);
}

#[test]
fn a_move_of_a_later_shard_on_a_full_disk() {
    let (mut start, rename) = (set_on_disk(12_288, false, false), renaming(&[("c", "c+")]));
    let method_with = |free: u64| {
        let (mut disk, mut rehearsal) = (start.clone(), rename.clone());
        (disk.capacity, rehearsal.write.dry_run) = (Some(disk.used() + free), true);
        run(&SimulatedFileSystem::new(disk), &rehearsal).ok()?.method
    };
    // The undo needs a little more room than the edit, because the undo file exists by then.
    let free = (0..30_000).step_by(500).filter(|&free| method_with(free) == Some(EditMethod::Move));
    start.capacity = Some(start.used() + free.last().unwrap());
    explore_rename(&start, rename, EditMethod::Move, &[2]);
}

#[test]
fn the_space_of_all_shards_is_checked_first() {
    let tuning = Tuning { slack: 512, header_room: 1024, ..small_chunks(1) };
    // The simulated disk counts cloned blocks twice, so it cannot show this for a clone.
    for shifts in [true, false] {
        let start = set_on_disk(4096, shifts, false);
        let has_room = |free: &u64| {
            let mut disk = start.clone();
            disk.capacity = Some(disk.used() + free);
            let fs = SimulatedFileSystem::new(disk);
            let outcome = edit_on(&fs, tuning, &renaming(&[("*", "*+")]), &());
            let Err(Failure { error, .. }) = outcome else { return true };
            assert_eq!(error.code(), Code::NoSpace);
            assert!(error.principal().io_cause.is_none(), "{free}: {:#?}", error.problems());
            assert!(files(&fs.disk()) == files(&start));
            false
        };
        assert!((0..30_000).step_by(97).find(has_room).is_some_and(|free| free > 0));
    }
}
