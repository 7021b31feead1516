//! Merges and splits in the crash explorer.

use super::explorer::{self, Subject};
use super::scenario::{Files, Form, Scenario, Way, files};
use super::{OLD, worst_power_cut};
use crate::Code;
use crate::job::journal::{Contents, JobStage, Mode};
use crate::ops::Change;
use crate::record::OwnFile;
use crate::storage::simulated::{Disk, Fault, Kept, SimulatedFileSystem, Survivors};

struct CrashCase {
    scenario: Scenario,
    before: Files,
    after: Files,
}

impl CrashCase {
    fn assert_nothing_passes_for_whole(&self, disk: &Disk) {
        for (path, right) in self.scenario.inputs.iter().chain(&self.scenario.outputs) {
            for name in [path.clone(), crate::job::journal::partial_path(path)] {
                let Some(bytes) = disk.get(&name) else { continue };
                let looks_whole = bytes.len() == right.len() && bytes.starts_with(b"GGUF");
                assert!(!looks_whole || bytes == right, "{name:?} is wrong");
            }
        }
        let first_part = disk.get("/in/m.gguf.part1of3");
        let is_full =
            |(path, right): (_, &Vec<u8>)| disk.get(path).map(<[u8]>::len) == Some(right.len());
        if first_part.is_some_and(|b| b.starts_with(b"GGUF"))
            && self.scenario.inputs.iter().all(is_full)
        {
            assert!(self.scenario.inputs.iter().all(|(path, right)| disk.get(path) == Some(right)));
        }
    }

    fn has_outputs(&self, disk: &Disk) -> bool {
        let mut outputs = self.scenario.outputs.iter();
        // The origin record comes after the model has its name.
        outputs.all(|(path, right)| {
            disk.get(path) == Some(right) || OwnFile::named(path) == Some(OwnFile::Origin)
        })
    }
}

impl Subject for CrashCase {
    fn run(&self, fs: &SimulatedFileSystem, way: Way) -> bool {
        self.scenario.run_on(fs, way, &()).is_ok()
    }

    #[track_caller]
    fn assert_ended(&self, disk: &Disk, way: Way, when: &str) {
        let expected = if way == Way::Finish { &self.after } else { &self.before };
        let (now, durable) = (files(disk), files(&worst_power_cut(disk)));
        assert!(now == *expected, "{way:?} {when} left {:?}", now.keys());
        // A journal that comes back is only the cue to end the same way again.
        let lasts = |(path, bytes)| durable.get(path) == Some(bytes);
        assert!(expected.iter().all(lasts), "{way:?} {when} is not durable");
    }

    fn assert_recovers(&self, fs: &SimulatedFileSystem, way: Way) {
        let disk = fs.disk();
        self.assert_nothing_passes_for_whole(&disk);
        let journal =
            disk.files().into_iter().find(|p| p.extension().is_some_and(|e| e == "journal"));
        // A record whose sync has failed is in the cache only, and a run does not count it.
        let all = Survivors { writes: Kept::All, lengths: Kept::All, names: Kept::All };
        let synced = SimulatedFileSystem::new(disk.after_power_cut(all));
        let contents = journal.and_then(|path| Contents::read(&synced, path).unwrap());
        let is_committed =
            matches!(contents, Some(Contents::Job(_, p)) if p.stage == JobStage::Committed);
        let when = format!("of {:?}", disk.files());
        let result = self.scenario.run_on(fs, way, &());
        if files(&disk) == self.after {
            assert!(files(&fs.disk()) == self.after, "{way:?} {when} changed a finished job");
        } else if way == Way::Abort && is_committed {
            assert_eq!(result.unwrap_err().code(), Code::JobConflict);
            assert_eq!(fs.disk().fingerprint(), disk.fingerprint());
        } else if let Err(error) = result {
            panic!("{way:?} {when} failed: {:#?}", error.problems());
        } else if way == Way::Abort && self.has_outputs(&disk) {
            // The run was only comparing, and what it did not make is not its to remove.
            assert!(self.has_outputs(&fs.disk()) && files(&fs.disk()).len() <= files(&disk).len());
        } else {
            self.assert_ended(&fs.disk(), way, &when);
        }
    }
}

fn explore(scenario: Scenario) {
    let (start, before, after) = (scenario.start.clone(), files(&scenario.start), scenario.end());
    explorer::explore(&CrashCase { scenario, before, after }, &start);
}

#[test]
fn a_merge() {
    explore(Scenario::merge(Mode::Keep));
}

#[test]
fn a_merge_that_deletes() {
    explore(Scenario::merge(Mode::Delete));
}

#[test]
fn a_merge_that_deletes_and_leaves_an_origin_record() {
    explore(Scenario::merge(Mode::Delete).with_checksums());
}

#[test]
fn a_merge_in_place_that_leaves_an_origin_record() {
    explore(Scenario::merge(Mode::InPlace).with_checksums());
}

#[test]
fn deleting_after_an_earlier_merge() {
    let mut scenario = Scenario::merge(Mode::Delete);
    scenario.outputs.iter().for_each(|(path, data)| scenario.start.put(path, data));
    explore(scenario);
}

#[test]
fn a_split_that_deletes_and_replaces() {
    let mut scenario = Scenario::new(Form::Whole, Form::Shards(2), Mode::Delete);
    scenario.outputs.keys().for_each(|path| scenario.start.put(path, OLD));
    scenario.options.force = true;
    explore(scenario);
}

#[test]
fn a_merge_in_place_on_a_full_disk() {
    explore(Scenario::merge(Mode::InPlace).nearly_full());
}

#[test]
fn a_merge_in_place_on_a_full_disk_without_holes() {
    let mut scenario = Scenario::merge(Mode::InPlace);
    scenario.start.lacks_holes = true;
    explore(scenario.nearly_full());
}

#[test]
fn a_merge_in_place_that_keeps_no_headers() {
    let mut scenario = Scenario::merge(Mode::InPlace);
    scenario.start.held_past_end = 1;
    explore(scenario);
}

#[test]
fn a_join_in_place() {
    explore(Scenario::new(Form::Parts, Form::Whole, Mode::InPlace));
}

#[test]
fn a_split_in_place() {
    explore(Scenario::new(Form::Whole, Form::Shards(2), Mode::InPlace));
}

#[test]
fn a_reshard_in_place() {
    explore(Scenario::new(Form::Shards(2), Form::Shards(3), Mode::InPlace));
}

#[test]
fn a_split_that_deletes_on_several_threads() {
    explore(Scenario { threads: 3, ..Scenario::new(Form::Whole, Form::Shards(2), Mode::Delete) });
}

#[test]
fn a_merge_in_place_on_several_threads() {
    explore(Scenario { threads: 3, ..Scenario::merge(Mode::InPlace) });
}

#[test]
fn a_merge_that_deletes_by_a_second_path_with_coarse_times() {
    let folders = ["/share/in", "/share/out/"].map(Into::into);
    explore(Scenario { folders, ..Scenario::merge(Mode::Delete) });
}

#[test]
fn a_spoiled_write_in_place_stops_the_run_and_loses_nothing() {
    let scenario = Scenario::merge(Mode::InPlace);
    let calls = scenario.run(scenario.start.clone(), Way::Finish).0.calls;
    for write in 0..calls.iter().filter(|&&call| call == "write").count() {
        let mut disk = scenario.start.clone();
        disk.fault = Fault::SpoilWrite(write, 200);
        let (disk, result) = scenario.run(disk, Way::Finish);
        // Only what fills the reserve is never read.
        if let Err(error) = result {
            assert_eq!(error.code(), Code::ReadBackMismatch, "write {write}");
        }
        let (disk, _) = scenario.run(disk.after_kill(), Way::Finish);
        assert!(files(&disk) == scenario.end(), "write {write}: {:?}", disk.files());
    }
}

#[test]
fn a_merge_in_place_with_a_change() {
    let mut scenario = Scenario::merge(Mode::InPlace);
    scenario.options.changes.push(Change::parse_set("general.name=mine").unwrap());
    explore(scenario.with_outputs_of_its_options());
}

#[test]
fn a_split_that_clones() {
    for mode in [Mode::Keep, Mode::Delete] {
        let mut scenario = Scenario::new(Form::Whole, Form::Shards(2), mode);
        (scenario.start.clones, scenario.options.reflink) = (true, true);
        let report = scenario.run(scenario.start.clone(), Way::Finish).1.unwrap();
        let cloning = report.cloning.unwrap();
        assert!(cloning.cloned > 700);
        assert_eq!(cloning.cloned_bytes_were_read, mode == Mode::Delete);
        explore(scenario);
    }
}
