//! Changes to tensors in the crash explorer.

use std::path::{Path, PathBuf};

use super::explorer::{Subject, explore};
use super::scenario::{Files, Way, files};
use super::worst_power_cut;
use crate::engine::Tuning;
use crate::format::{Encoding, HeaderWriter, TensorType, Value, pad};
use crate::job::journal::{Contents, JobStage};
use crate::ops::edit::edit_on;
use crate::ops::merge::merge_on;
use crate::ops::split::split_on;
use crate::ops::{Change, EditOptions, MergeOptions, MergeOutput, SplitOptions, WriteOptions};
use crate::record::OwnFile;
use crate::storage::simulated::{Disk, Kept, SimulatedFileSystem, Survivors};
use crate::{Code, Error};

fn tuning() -> Tuning {
    let (chunk, chunks_per_batch, shortest_piece, slack) = (128, 2, 64, 48);
    Tuning { threads: 1, chunk, chunks_per_batch, shortest_piece, slack, ..Tuning::default() }
}

/// Three blocks of one tensor each, with this many floats.
fn model(floats: u64) -> Vec<u8> {
    let mut writer = HeaderWriter::new(Encoding::default());
    writer.add_key(b"general.architecture", Value::String(b"x")).unwrap();
    writer.add_key(b"x.block_count", Value::U32(3)).unwrap();
    let mut data = Vec::new();
    for (seed, name) in (0..).zip(["a", "blk.0.w", "blk.1.w", "b", "blk.2.w"]) {
        writer.add_tensor(name.as_bytes(), &[floats], TensorType(0), data.len() as u64).unwrap();
        data.extend((0..4 * floats).map(|at| 1 + ((at * 7 + seed * 13 + floats) % 61) as u8));
        data.resize(pad(data.len() as u64, 32) as usize, 0);
    }
    let mut bytes = writer.finish();
    bytes.resize(pad(bytes.len() as u64, 32) as usize, 0);
    [bytes, data].concat()
}

#[derive(Clone, Copy, PartialEq)]
enum Command {
    EditInPlace,
    EditCopy,
    MergeInPlace,
}

struct Operation {
    command: Command,
    changes: Vec<Change>,
    first: PathBuf,
    start: Disk,
    before: Files,
    after: Files,
}

impl Operation {
    /// The model is in `/in`, with this many tensors in each shard.
    fn new(command: Command, tensors_per_shard: Option<usize>, changes: Vec<Change>) -> Self {
        let mut start = Disk::default();
        start.put("/in/m.gguf", &model(45));
        start.put("/donor/d.gguf", &model(37));
        start.put("/out/other", b"not ours");
        if let Some(count) = tensors_per_shard {
            let mut options = SplitOptions::new(["/in/m.gguf"]);
            (options.output, options.max_tensors) = (Some("/in/".into()), count.try_into().ok());
            options.write.delete_inputs = true;
            let fs = SimulatedFileSystem::new(start);
            split_on(&fs, tuning(), &options, &()).unwrap();
            start = Disk::default();
            files(&fs.disk()).iter().for_each(|(path, bytes)| start.put(path, bytes));
        }
        let before = files(&start);
        let first = before.keys().find(|path| path.starts_with("/in")).unwrap().clone();
        let mut operation = Self { command, changes, first, start, before, after: Files::new() };
        let fs = SimulatedFileSystem::new(operation.start.clone());
        operation.run_on(&fs, Way::Finish, false).unwrap();
        operation.after = files(&fs.disk());
        assert!(operation.after != operation.before);
        operation
    }

    /// Leaves the least free space that the pre-flight accepts.
    fn nearly_full(mut self) -> Self {
        let fits = |free: &u64| {
            let mut disk = self.start.clone();
            disk.capacity = Some(disk.used() + free);
            self.run_on(&SimulatedFileSystem::new(disk), Way::Finish, true).is_ok()
        };
        let sizes: Vec<u64> = (0..20_000).collect();
        let least = sizes[sizes.partition_point(|free| !fits(free))];
        self.start.capacity = Some(self.start.used() + least);
        self
    }

    fn run_on(&self, fs: &SimulatedFileSystem, way: Way, dry_run: bool) -> Result<(), Error> {
        let write = match way {
            Way::Abort => WriteOptions { abort: true, ..WriteOptions::default() },
            Way::Finish => WriteOptions {
                changes: self.changes.clone(),
                in_place: self.command != Command::EditCopy,
                allow_unloadable: true,
                dry_run,
                ..WriteOptions::default()
            },
        };
        if self.command == Command::MergeInPlace {
            let output = MergeOutput::Path("/out/".into());
            let options = MergeOptions { output, write, ..MergeOptions::new([&self.first]) };
            return merge_on(fs, tuning(), &options, &()).map(drop).map_err(|f| f.error);
        }
        let mut options = EditOptions::new([&self.first]);
        options.output = (self.command == Command::EditCopy).then(|| "/out/".into());
        options.write = write;
        edit_on(fs, tuning(), &options, &()).map(drop).map_err(|failure| failure.error)
    }

    /// A set passes for whole if each of its files has the magic and one of its two lengths.
    fn assert_no_mix(&self, disk: &Disk) {
        let is_shard = |path: &&PathBuf| path.starts_with("/in") && OwnFile::named(path).is_none();
        let shards = Vec::from_iter(self.before.keys().filter(is_shard));
        let looks_whole = |path: &&PathBuf| {
            let lens = [&self.before, &self.after].map(|files| files.get(*path).map(Vec::len));
            disk.get(path).is_some_and(|b| b.starts_with(b"GGUF") && lens.contains(&Some(b.len())))
        };
        let is = |version: &Files| {
            shards.iter().all(|&path| disk.get(path) == version.get(path).map(Vec::as_slice))
        };
        assert!(!shards.iter().all(looks_whole) || is(&self.before) || is(&self.after));
        let donor = Path::new("/donor/d.gguf");
        assert!(disk.get(donor) == Some(&self.before[donor]), "the donor was changed");
    }
}

impl Subject for Operation {
    fn run(&self, fs: &SimulatedFileSystem, way: Way) -> bool {
        // Once an edit has ended, the same command would be a second edit.
        files(&fs.disk()) != self.after && self.run_on(fs, way, false).is_ok()
    }

    #[track_caller]
    fn assert_ended(&self, disk: &Disk, way: Way, when: &str) {
        let expected = if way == Way::Finish { &self.after } else { &self.before };
        let (now, durable) = (files(disk), files(&worst_power_cut(disk)));
        assert!(now == *expected, "{way:?} {when} left {:?}", now.keys());
        let lasts = |(path, bytes)| durable.get(path) == Some(bytes);
        assert!(expected.iter().all(lasts), "{way:?} {when} is not durable");
    }

    fn assert_recovers(&self, fs: &SimulatedFileSystem, way: Way) {
        let disk = fs.disk();
        self.assert_no_mix(&disk);
        if files(&disk) == self.after {
            return;
        }
        let is_journal = |path: &&Path| OwnFile::named(path) == Some(OwnFile::Journal);
        // A record whose sync has failed is in the cache only, and a run does not count it.
        let all = Survivors { writes: Kept::All, lengths: Kept::All, names: Kept::All };
        let synced = SimulatedFileSystem::new(disk.after_power_cut(all));
        let journal = disk.files().into_iter().find(is_journal);
        let contents = journal.and_then(|path| Contents::read(&synced, path).unwrap());
        let is_committed =
            matches!(contents, Some(Contents::Job(_, p)) if p.stage == JobStage::Committed);
        let (when, result) = (format!("of {:?}", disk.files()), self.run_on(fs, way, false));
        if way == Way::Abort && is_committed {
            assert_eq!(result.unwrap_err().code(), Code::JobConflict);
            assert_eq!(fs.disk().fingerprint(), disk.fingerprint());
        } else if let Err(error) = result {
            panic!("{way:?} {when} failed: {:#?}", error.problems());
        } else if way == Way::Abort && disk.get("/out/m.gguf").is_some() {
            // The run was only comparing, and what it did not make is not its to remove.
            assert_eq!(fs.disk().get("/out/m.gguf"), disk.get("/out/m.gguf"));
        } else {
            self.assert_ended(&fs.disk(), way, &when);
        }
    }
}

fn explore_operation(operation: Operation) {
    explore(&operation, &operation.start);
}

fn drop_block() -> Change {
    Change::DropBlocks(vec![1..=1])
}

fn take(pattern: &str) -> Change {
    Change::Take { pattern: pattern.into(), donor: "/donor/d.gguf".into() }
}

#[test]
fn dropping_a_block_of_a_set_in_place_on_a_full_disk() {
    let operation = Operation::new(Command::EditInPlace, Some(2), vec![drop_block()]);
    explore_operation(operation.nearly_full());
}

#[test]
fn dropping_and_taking_in_two_shards_in_place() {
    let changes = vec![Change::Drop("a".into()), take("blk.2.w")];
    explore_operation(Operation::new(Command::EditInPlace, Some(2), changes));
}

#[test]
fn taking_in_place_on_a_full_disk_without_holes() {
    let mut operation = Operation::new(Command::EditInPlace, None, vec![take("b")]);
    operation.start.lacks_holes = true;
    explore_operation(operation.nearly_full());
}

#[test]
fn a_copy_with_every_change() {
    let changes = vec![drop_block(), take("b"), Change::parse_rename("a=c").unwrap()];
    explore_operation(Operation::new(Command::EditCopy, None, changes));
}

#[test]
fn a_merge_in_place_that_drops_and_takes() {
    explore_operation(Operation::new(
        Command::MergeInPlace,
        Some(3),
        vec![drop_block(), take("b")],
    ));
}
