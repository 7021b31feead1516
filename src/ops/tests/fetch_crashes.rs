//! Downloads, repairs and updates in the crash explorer.

use std::path::Path;

use sha2::{Digest, Sha256};

use super::explorer::{Subject, explore};
use super::scenario::{Files, Way, files};
use super::worst_power_cut;
use crate::discover::REPAIR_MARK;
use crate::engine::Tuning;
use crate::format::{Header, HeaderWriter, TensorType, Value};
use crate::ops::download::download_on;
use crate::ops::edit::edit_on;
use crate::ops::repair::{repair_on, update_on};
use crate::ops::{
    Change, DownloadOptions, EditOptions, RepairOptions, RepairReport, UpdateOptions,
};
use crate::record::OwnFile;
use crate::storage::simulated::{Disk, Fault, SimulatedFileSystem};
use crate::{Code, Error, Finding};

fn tuning() -> Tuning {
    Tuning { threads: 1, chunk: 1024, chunks_per_batch: 2, slack: 48, ..Tuning::default() }
}

/// A set with one tensor of 3 KiB in each shard. Each seed gives other weights.
fn set(name: &str, seeds: &[usize]) -> Vec<Vec<u8>> {
    let shard = |(index, &seed): (usize, &usize)| {
        let mut header = HeaderWriter::new(Default::default());
        if index == 0 {
            header.add_key(b"general.name", Value::String(name.as_bytes())).unwrap();
        }
        header.add_key(b"split.no", Value::U16(index as u16)).unwrap();
        header.add_key(b"split.count", Value::U16(seeds.len() as u16)).unwrap();
        header.add_tensor(format!("t{index}").as_bytes(), &[768], TensorType::F32, 0).unwrap();
        let mut bytes = header.finish();
        bytes.resize(bytes.len().next_multiple_of(32), 0);
        bytes.extend((0..3072).map(|at| 1 + ((seed * 17 + at * 7 + at / 31) % 61) as u8));
        bytes
    };
    seeds.iter().enumerate().map(shard).collect()
}

fn name_of(index: usize, count: usize) -> String {
    format!("m-0000{}-of-0000{count}.gguf", index + 1)
}

fn disk_with(local: &[Vec<u8>], source: &[Vec<u8>], has_checksums: bool) -> Disk {
    let (mut disk, mut list) = (Disk::default(), String::new());
    for (index, bytes) in local.iter().enumerate().filter(|(_, bytes)| !bytes.is_empty()) {
        disk.put(format!("/in/{}", name_of(index, local.len())), bytes);
    }
    for (index, bytes) in source.iter().enumerate() {
        let name = name_of(index, source.len());
        disk.put(format!("/source/{name}"), bytes);
        list += &format!("{}  {name}\n", hex::encode(Sha256::digest(bytes)));
    }
    if has_checksums {
        disk.put("/source/SHA256SUMS", list.as_bytes());
    }
    disk.shifts = true;
    disk
}

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Download,
    Repair,
    Update,
    UpdateInPlace,
}
use Verb::{Download, Repair, Update, UpdateInPlace};

impl Verb {
    fn is_update(self) -> bool {
        matches!(self, Update | UpdateInPlace)
    }
}

fn run(fs: &SimulatedFileSystem, verb: Verb, way: Way) -> Result<(), Error> {
    let (source, abort, in_place) =
        (Some("/source".into()), way == Way::Abort, verb == UpdateInPlace);
    let outcome = match verb {
        Download => {
            let folder = Some("/in".into());
            let options = DownloadOptions { folder, abort, ..DownloadOptions::new("/source") };
            let report = download_on(fs, tuning(), &options, &()).map_err(|failed| failed.error)?;
            // An origin record that could not be written is a warning, and the next run must write it.
            let has_failed = |warning: &Finding| warning.code.exit_status() == 3;
            return Error::unless_empty(
                report.warnings.into_iter().filter(has_failed).map(Finding::into_error).collect(),
            );
        }
        Repair => {
            let options = RepairOptions { source, abort, ..RepairOptions::new(["/in"]) };
            repair_on(fs, tuning(), &options, &())
        }
        Update | UpdateInPlace => {
            let options = UpdateOptions { source, abort, in_place, ..UpdateOptions::new(["/in"]) };
            update_on(fs, tuning(), &options, &())
        }
    };
    outcome.map(drop).map_err(|failure| failure.error)
}

fn local_files(disk: &Disk) -> Files {
    let mut all = files(disk);
    all.retain(|path, _| path.starts_with("/in"));
    all
}

/// An undo file may have more records after an interruption, so it is judged by what it restores.
fn without_undo_files(mut all: Files) -> Files {
    all.retain(|path, _| {
        !matches!(OwnFile::named(path), Some(OwnFile::RepairUndo | OwnFile::UpdateUndo))
    });
    all
}

fn undo(fs: &SimulatedFileSystem, verb: Verb) -> Result<RepairReport, Error> {
    let outcome = if verb.is_update() {
        update_on(fs, tuning(), &UpdateOptions { undo: true, ..UpdateOptions::new(["/in"]) }, &())
    } else {
        repair_on(fs, tuning(), &RepairOptions { undo: true, ..RepairOptions::new(["/in"]) }, &())
    };
    outcome.map_err(|failure| failure.error)
}

fn models(mut all: Files) -> Files {
    all.retain(|path, _| path.extension().is_some_and(|extension| extension == "gguf"));
    all
}

struct Fetching {
    verb: Verb,
    before: Files,
    after: Files,
    /// The models that `--undo` gives, if the job keeps anything.
    undone: Option<Files>,
}

impl Fetching {
    #[track_caller]
    fn new(start: &Disk, verb: Verb, source: &[Vec<u8>]) -> Self {
        let fs = SimulatedFileSystem::new(start.clone());
        run(&fs, verb, Way::Finish).unwrap_or_else(|error| panic!("{:#?}", error.problems()));
        let (before, after) = (local_files(start), local_files(&fs.disk()));
        let data =
            |file: &Vec<u8>| file[Header::parse(file).unwrap().data_start() as usize..].to_vec();
        assert!(models(after.clone()).values().map(data).eq(source.iter().map(data)));
        assert!(before != after);
        let keeps = without_undo_files(after.clone()) != after;
        let undone = keeps.then(|| {
            undo(&fs, verb).unwrap_or_else(|error| panic!("{:#?}", error.problems()));
            models(local_files(&fs.disk()))
        });
        Self { verb, before, after: without_undo_files(after), undone }
    }

    /// Each file that a loader would take is an old or a new one. A whole set is never a mixture.
    fn assert_nothing_is_half_done(&self, disk: &Disk) {
        let mut loadable = local_files(disk);
        loadable.retain(|_, bytes| bytes.starts_with(b"GGUF"));
        let loadable = models(loadable);
        let is_of = |version: &Files, path: &Path| version.get(path) == loadable.get(path);
        for path in loadable.keys() {
            assert!(is_of(&self.before, path) || is_of(&self.after, path), "{path:?}");
        }
        let (before, after) = (models(self.before.clone()), models(self.after.clone()));
        if self.verb == UpdateInPlace {
            // An old shard is given up only for its successor, under whichever name that is.
            let data = |file: &[u8]| file[file.len().saturating_sub(3072)..].to_vec();
            let present = Vec::from_iter(local_files(disk).values().map(|file| data(file)));
            for (old, new) in before.values().zip(after.values()) {
                let has_one = present.contains(&data(old)) || present.contains(&data(new));
                assert!(has_one, "{:?}", disk.files());
            }
        }
        if self.verb.is_update() && before.keys().eq(after.keys()) && loadable.len() == after.len()
        {
            assert!(loadable == before || loadable == after, "{:?}", disk.files());
        }
    }
}

impl Subject for Fetching {
    fn run(&self, fs: &SimulatedFileSystem, way: Way) -> bool {
        run(fs, self.verb, way).is_ok()
    }

    fn assert_ended(&self, disk: &Disk, way: Way, when: &str) {
        let found = without_undo_files(local_files(disk));
        if let Some(undone) = self.undone.as_ref().filter(|_| found == self.after) {
            let fs = SimulatedFileSystem::new(worst_power_cut(disk));
            // The power cut may bring back a journal that an interrupted run had deleted.
            if local_files(&fs.disk())
                .keys()
                .any(|path| OwnFile::named(path) == Some(OwnFile::RepairJournal))
            {
                run(&fs, self.verb, Way::Finish).unwrap();
            }
            undo(&fs, self.verb).unwrap_or_else(|e| panic!("{when}: {:#?}", e.problems()));
            assert!(models(local_files(&fs.disk())) == *undone, "the undo {when} is wrong");
        }
        let is_right = if way == Way::Finish {
            let durable = models(local_files(&worst_power_cut(disk)));
            found == self.after && durable == models(found.clone())
        } else if self.verb.is_update() {
            found == self.before || found == self.after
        } else {
            // A file that has been repaired stays so.
            let is_whole = |(path, bytes)| {
                [&self.before, &self.after].iter().any(|of| of.get(path) == Some(bytes))
            };
            found.iter().all(is_whole) && self.before.keys().all(|path| found.contains_key(path))
        };
        assert!(is_right, "{way:?} {when} left {:?}", disk.files());
    }

    fn assert_recovers(&self, fs: &SimulatedFileSystem, mut way: Way) {
        let disk = fs.disk();
        self.assert_nothing_is_half_done(&disk);
        let mut result = run(fs, self.verb, way);
        // A job that has begun to write can only be finished.
        if way == Way::Abort && result.as_ref().is_err_and(|e| e.code() == Code::JobConflict) {
            way = Way::Finish;
            result = run(fs, self.verb, way);
        }
        let when = format!("of {:?}", disk.files());
        if let Err(error) = result {
            panic!("{way:?} {when} failed: {:#?}", error.problems());
        }
        self.assert_ended(&fs.disk(), way, &when);
    }
}

#[track_caller]
fn explore_job(start: &Disk, verb: Verb, source: &[Vec<u8>]) {
    explore(&Fetching::new(start, verb, source), start);
}

fn damaged(source: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let mut local = source.to_vec();
    local[0][30] ^= 1;
    local[0][1000..1700].fill(0);
    local[1][3000] ^= 1;
    local
}

#[test]
fn a_repair_of_a_header_a_gap_and_a_bit() {
    let source = set("m", &[1, 2]);
    explore_job(&disk_with(&damaged(&source), &source, true), Repair, &source);
}

#[test]
fn a_repair_of_a_missing_shard_without_checksums() {
    let source = set("m", &[1, 2]);
    explore_job(&disk_with(&[Vec::new(), source[1].clone()], &source, false), Repair, &source);
}

#[test]
fn a_repair_of_a_tail_on_a_full_disk() {
    let source = set("m", &[1, 2]);
    let mut start = disk_with(&[source[0].clone(), source[1][..300].to_vec()], &source, true);
    // There is no room for the tail in the journal and in the file at once.
    start.capacity = Some(start.used() + 5000);
    explore_job(&start, Repair, &source);
}

#[test]
fn a_download() {
    let source = set("m", &[1, 2]);
    explore_job(&disk_with(&[], &source, true), Download, &source);
}

#[test]
fn a_download_of_a_tail_and_a_shard_without_checksums() {
    let source = set("m", &[1, 2]);
    let local = [source[0][..2000].to_vec(), Vec::new()];
    explore_job(&disk_with(&local, &source, false), Download, &source);
}

#[test]
fn an_update_in_place_of_an_edited_model() {
    let source = set("new", &[4, 5, 6]);
    let start = edited(disk_with(&set("m", &[1, 2, 3]), &source, true));
    let mut tight = start.clone();
    tight.capacity = Some(start.used() + 6500);
    let fs = SimulatedFileSystem::new(tight);
    assert_eq!(run(&fs, Update, Way::Finish).unwrap_err().code(), Code::NoSpace);
    run(&fs, UpdateInPlace, Way::Finish).unwrap();
    explore_job(&start, UpdateInPlace, &source);
}

#[test]
fn an_update_in_place_to_more_shards() {
    let source = set("m", &[1, 5, 3]);
    explore_job(&disk_with(&set("m", &[1, 2]), &source, true), UpdateInPlace, &source);
}

#[test]
fn an_update_of_a_header() {
    let source = set(&"n".repeat(100), &[1, 2]);
    explore_job(&disk_with(&set("m", &[1, 2]), &source, true), Update, &source);
}

fn edited(disk: Disk) -> Disk {
    let (fs, mut options) = (SimulatedFileSystem::new(disk), EditOptions::new(["/in"]));
    options.write.changes.push(Change::parse_set("general.author=me").unwrap());
    edit_on(&fs, tuning(), &options, &()).unwrap();
    fs.disk().after_kill()
}

#[test]
fn an_update_of_an_edited_header() {
    let source = set(&"n".repeat(100), &[1, 2]);
    explore_job(&edited(disk_with(&set("m", &[1, 2]), &source, true)), Update, &source);
}

#[test]
fn an_update_of_two_shards_of_an_edited_model() {
    let source = set("new", &[1, 5]);
    explore_job(&edited(disk_with(&set("m", &[1, 2]), &source, true)), Update, &source);
}

#[test]
fn an_update_to_more_shards() {
    let source = set("m", &[1, 2, 3]);
    explore_job(&disk_with(&set("m", &[1, 2]), &source, true), Update, &source);
}

#[test]
fn an_update_that_keeps_the_old_version() {
    let source = set("new", &[1, 5]);
    explore_job(&edited(disk_with(&set("m", &[1, 2]), &source, false)), Update, &source);
}

#[test]
fn an_update_that_keeps_the_old_header() {
    let source = set("new", &[1, 2]);
    explore_job(&disk_with(&set("m", &[1, 2]), &source, false), Update, &source);
}

/// The undoing of a job. It has no `--abort`, so both ways finish it.
struct Undoing(Fetching);

impl Subject for Undoing {
    fn run(&self, fs: &SimulatedFileSystem, _: Way) -> bool {
        undo(fs, self.0.verb).is_ok()
    }

    fn assert_ended(&self, disk: &Disk, _: Way, when: &str) {
        let mut found = local_files(disk);
        found.retain(|path, _| OwnFile::named(path) != Some(OwnFile::AfterUpdate));
        assert!(found == self.0.before, "the undo {when} left {:?}", disk.files());
        assert!(models(local_files(&worst_power_cut(disk))) == models(found));
    }

    fn assert_recovers(&self, fs: &SimulatedFileSystem, way: Way) {
        let when = format!("of {:?}", fs.disk().files());
        self.0.assert_nothing_is_half_done(&fs.disk());
        undo(fs, self.0.verb).unwrap_or_else(|e| panic!("{when}: {:#?}", e.problems()));
        self.assert_ended(&fs.disk(), way, &when);
    }
}

fn explore_undo(start: &Disk, verb: Verb, source: &[Vec<u8>]) {
    let fs = SimulatedFileSystem::new(start.clone());
    run(&fs, verb, Way::Finish).unwrap();
    explore(&Undoing(Fetching::new(start, verb, source)), &fs.disk().after_kill());
}

#[test]
fn the_undoing_of_a_repair() {
    let source = set("m", &[1, 2]);
    let mut local = damaged(&source);
    local[1].extend([7; 100]);
    explore_undo(&disk_with(&local, &source, true), Repair, &source);
}

#[test]
fn an_undo_that_is_resumed_writes_into_no_other_file() {
    let (source, first) = (set("m", &[1, 2]), "/in/m-00001-of-00002.gguf");
    let mut without_magic = source.clone();
    without_magic[0][1] ^= 1;
    for local in [damaged(&source), without_magic] {
        let fs = SimulatedFileSystem::new(disk_with(&local, &source, true));
        run(&fs, Repair, Way::Finish).unwrap();
        let fs = SimulatedFileSystem::with_history(fs.disk().after_kill());
        undo(&fs, Repair).unwrap();
        let is_marked = |disk: &Disk| files(disk)[Path::new(first)].starts_with(&REPAIR_MARK);
        let interrupted = fs.history().into_iter().find(is_marked).unwrap().after_kill();
        let mut other_model = set("m", &[7, 2]).swap_remove(0);
        other_model[..4].fill(0);
        for other in [b"some notes".to_vec(), vec![9; source[0].len()], other_model] {
            let mut disk = interrupted.clone();
            disk.put(first, &other);
            let fs = SimulatedFileSystem::new(disk.clone());
            assert_eq!(undo(&fs, Repair).unwrap_err().code(), Code::InputChanged);
            assert!(files(&fs.disk()) == files(&disk));
        }
    }
}

#[test]
fn the_undoing_of_an_update() {
    let source = set("new", &[4, 5, 6]);
    explore_undo(&edited(disk_with(&set("m", &[1, 2]), &source, false)), Update, &source);
    let source = set(&"n".repeat(100), &[1, 2]);
    explore_undo(&disk_with(&set("m", &[1, 2]), &source, false), Update, &source);
}

#[test]
fn no_damage_to_the_journal_of_an_update_costs_a_version() {
    let source = set("new", &[4, 5, 6]);
    let start = disk_with(&set("m", &[1, 2, 3]), &source, true);
    let (job, fs) =
        (Fetching::new(&start, Update, &source), SimulatedFileSystem::with_history(start));
    run(&fs, Update, Way::Finish).unwrap();
    let is_replacing = |disk: &Disk| models(local_files(disk)).len() == 2;
    let disk = fs.history().into_iter().rfind(is_replacing).unwrap().after_kill();
    let path = Path::new("/in/m-00001-of-00003.gguf.repair-journal");
    let journal = files(&disk)[path].clone();
    for at in 0..journal.len() {
        let (mut disk, mut damaged) = (disk.clone(), journal.clone());
        damaged[at] ^= 0x10;
        disk.put(path, &damaged);
        let fs = SimulatedFileSystem::new(disk.clone());
        assert!(run(&fs, Update, Way::Abort).is_err() && files(&fs.disk()) == files(&disk), "{at}");
        // Only damage to the number of the version leaves no way to read the journal.
        if (12..16).contains(&at) {
            assert_eq!(run(&fs, Update, Way::Finish).unwrap_err().code(), Code::BadJournal);
        } else {
            job.assert_recovers(&fs, Way::Finish);
        }
    }
}

#[test]
fn a_spoiled_write_never_passes() {
    let source = set("m", &[1, 2]);
    for (local, verb) in [
        (damaged(&source), Repair),
        (set("old", &[1, 7]), Update),
        (set("old", &[6, 7]), UpdateInPlace),
        (Vec::new(), Download),
    ] {
        let start = disk_with(&local, &source, true);
        let job = Fetching::new(&start, verb, &source);
        let fs = SimulatedFileSystem::new(start.clone());
        job.run(&fs, Way::Finish);
        for write in 0..fs.disk().calls.iter().filter(|&&call| call == "write").count() {
            let mut disk = start.clone();
            disk.fault = Fault::SpoilWrite(write, 200);
            let fs = SimulatedFileSystem::new(disk);
            if job.run(&fs, Way::Finish) {
                job.assert_ended(&fs.disk(), Way::Finish, &format!("with write {write} spoiled"));
            }
            job.assert_recovers(&SimulatedFileSystem::new(fs.disk().after_kill()), Way::Finish);
        }
    }
}

#[test]
fn an_edited_header_is_not_put_before_the_data_of_a_source_that_has_changed() {
    let fs = SimulatedFileSystem::with_history(edited(disk_with(
        &set("m", &[1, 2]),
        &set("new", &[4, 5]),
        true,
    )));
    run(&fs, Update, Way::Finish).unwrap();
    let lacks_a_shard = |disk: &Disk| models(local_files(disk)).len() == 1;
    let mut disk = fs.history().into_iter().find(lacks_a_shard).unwrap().after_kill();
    let mut changed = set("new", &[4, 5]);
    let name_at = changed[0].windows(2).position(|name| name == b"t0").unwrap();
    changed[0][name_at] = b'u';
    files(&disk_with(&[], &changed, true)).iter().for_each(|(path, bytes)| disk.put(path, bytes));
    let fs = SimulatedFileSystem::new(disk.clone());
    assert_eq!(run(&fs, Update, Way::Finish).unwrap_err().code(), Code::NotEditable);
    assert!(models(local_files(&fs.disk())) == models(local_files(&disk)));
}

/// A journal can lose its end, and the new files can have their marks, at the same time.
#[test]
fn an_update_in_place_that_has_deleted_a_shard_cannot_be_given_up_even_without_its_commit() {
    let start = disk_with(&set("m", &[1, 2, 3]), &set("new", &[4, 5, 6]), true);
    let fs = SimulatedFileSystem::with_history(start);
    run(&fs, UpdateInPlace, Way::Finish).unwrap();
    let journal = Path::new("/in/m-00001-of-00003.gguf.repair-journal");
    let has_output = |disk: &Disk| {
        let first = disk.get(journal.with_extension("repair-output"));
        first.is_some_and(|bytes| bytes.starts_with(b"GGUF"))
    };
    let history = fs.history();
    let without_commit =
        files(history.iter().find(|disk| has_output(disk)).unwrap())[journal].clone();
    let has_one_left = |disk: &Disk| models(local_files(disk)).len() == 1;
    let mut disk = history.into_iter().find(has_one_left).unwrap().after_kill();
    disk.put(journal, &without_commit);
    for (path, mut bytes) in files(&disk) {
        if OwnFile::named(&path) == Some(OwnFile::RepairOutput) {
            bytes[..REPAIR_MARK.len()].copy_from_slice(&REPAIR_MARK);
            disk.put(path, &bytes);
        }
    }
    let fs = SimulatedFileSystem::new(disk.clone());
    assert_eq!(run(&fs, UpdateInPlace, Way::Abort).unwrap_err().code(), Code::JobConflict);
    assert!(files(&fs.disk()) == files(&disk));
    run(&fs, UpdateInPlace, Way::Finish).unwrap();
}
