//! `merge` on the misbehaving disk.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{OLD, SHARDS, SUMS, WHOLE, every_power_cut, small_chunks};
use crate::ops::merge::merge_on;
use crate::ops::{MergeOptions, MergeOutput, WriteOptions, WriteReport};
use crate::progress::Observer;
use crate::storage::SizeLimit;
use crate::storage::simulated::{Disk, Fault, SimulatedFileSystem};
use crate::{Code, Error};

const OUTPUT: &str = "/out/new/tiny.gguf";
const PARTIAL: &str = "/out/new/tiny.gguf.partial";

/// A state of the disk before a merge that deletes its inputs.
#[derive(Clone, Copy, Debug, PartialEq)]
enum DiskState {
    NoFolderYet,
    Leftover,
    OldOutput,
    AlreadyMerged,
}

const STARTS: [DiskState; 4] =
    [DiskState::NoFolderYet, DiskState::Leftover, DiskState::OldOutput, DiskState::AlreadyMerged];

fn disk(start: DiskState) -> Disk {
    let mut disk = Disk::default();
    SHARDS.iter().for_each(|(path, data)| disk.put(path, data));
    disk.put("/in/SHA256SUMS", SUMS);
    disk.put(if start == DiskState::NoFolderYet { "/out/other" } else { "/out/new/other" }, b"");
    match start {
        DiskState::NoFolderYet => {}
        DiskState::Leftover => disk.put(PARTIAL, &[0; 5000]),
        DiskState::OldOutput => disk.put(OUTPUT, OLD),
        DiskState::AlreadyMerged => disk.put_unsynced(OUTPUT, WHOLE),
    }
    disk
}

fn options(start: DiskState) -> MergeOptions {
    let mut options = MergeOptions::new(["/in"]);
    options.output = MergeOutput::Path("/out/new/".into());
    options.write.delete_inputs = true;
    options.write.write_checksum = start == DiskState::Leftover;
    options.write.force = start == DiskState::OldOutput;
    options
}

fn merge_with(
    disk: Disk,
    options: &MergeOptions,
    threads: usize,
    observer: &dyn Observer,
) -> (Disk, Result<WriteReport, Error>) {
    let fs = SimulatedFileSystem::new(disk);

    let result =
        merge_on(&fs, small_chunks(threads), options, observer).map_err(|failure| failure.error);
    (fs.disk(), result)
}

fn merge(start: DiskState, fault: Fault, threads: usize) -> (Disk, Result<WriteReport, Error>) {
    let mut disk = disk(start);
    disk.fault = fault;
    merge_with(disk, &options(start), threads, &())
}

fn calls(start: DiskState) -> Vec<&'static str> {
    let (disk, result) = merge(start, Fault::None, 1);
    assert_eq!(result.unwrap().checksums.matched, 3);
    assert_eq!(disk.get(OUTPUT), Some(WHOLE));
    assert!(SHARDS.iter().all(|(path, _)| disk.get(path).is_none()));
    disk.calls
}

/// The number of the call that deletes the first shard. The pointer and the journal go after the shards.
fn first_deletion(calls: &[&str]) -> usize {
    let removals = (0..calls.len()).filter(|&number| calls[number] == "remove");
    removals.rev().nth(SHARDS.len() + 1).unwrap()
}

fn inputs_are_whole(disk: &Disk) -> bool {
    SHARDS.iter().all(|(path, data)| disk.get(path) == Some(data))
}

/// The model exists in one form or the other, and nothing wrong passes for it.
#[track_caller]
fn assert_safe(disk: &Disk, start: DiskState, when: &str) {
    let output = disk.get(OUTPUT);
    assert!(inputs_are_whole(disk) || output == Some(WHOLE), "the model is lost: {when}");
    let allowed = if start == DiskState::OldOutput { Some(OLD) } else { None };
    // That start has an unsynced file of someone else's, which a power cut may leave in any state.
    if start != DiskState::AlreadyMerged {
        assert!(output == Some(WHOLE) || output == allowed, "a bad output has the name: {when}");
    }
    if let Some(partial) = disk.get(PARTIAL).filter(|partial| partial.starts_with(b"GGUF")) {
        assert!(partial == WHOLE, "a bad .partial has the magic: {when}");
    }
}

#[test]
fn any_failed_call_is_reported_and_loses_nothing() {
    for start in STARTS {
        let calls = calls(start);
        let first_deletion = first_deletion(&calls);
        for (number, call) in calls.iter().enumerate() {
            let when = format!("{start:?}, call {number}, {call}");
            let (disk, result) = merge(start, Fault::FailCall(number, ErrorKind::Other), 1);
            assert_safe(&disk, start, &when);
            match result {
                Ok(report) => {
                    // Only a look-up whose answer turns out not to be needed may fail.
                    let harmless = ["stat", "check_writable", "volume"].contains(call);
                    assert!(harmless, "the failure was swallowed: {when}");
                    assert_eq!((report.checksums.matched, report.deleted.len()), (3, 3), "{when}");
                }
                Err(error) => assert_eq!(error.code().exit_status(), 3, "{when}: {error}"),
            }
            if number < first_deletion && ["write", "sync", "read_back", "rename"].contains(call) {
                assert!(inputs_are_whole(&disk), "{when}");
            }
        }
    }
}

#[test]
fn a_failure_in_one_thread_stops_the_others() {
    for number in 0..calls(DiskState::Leftover).len() {
        let (disk, _) = merge(DiskState::Leftover, Fault::FailCall(number, ErrorKind::Other), 3);
        assert_safe(&disk, DiskState::Leftover, &format!("call {number}"));
    }
}

#[test]
fn a_failed_sync_is_never_tried_again() {
    let calls = calls(DiskState::Leftover);
    for number in (0..calls.len()).filter(|&number| calls[number] == "sync") {
        let (disk, result) =
            merge(DiskState::Leftover, Fault::FailCall(number, ErrorKind::Other), 1);
        assert!(result.is_err());
        assert!(!disk.calls[number + 1..].contains(&"sync"));
    }
}

#[test]
fn a_power_cut_at_any_moment_leaves_the_model() {
    for start in STARTS {
        let fs = SimulatedFileSystem::with_history(disk(start));
        merge_on(&fs, small_chunks(3), &options(start), &()).unwrap();
        for (step, state) in fs.history().iter().enumerate() {
            let when = format!("{start:?}, step {step}");
            every_power_cut(state).for_each(|disk| assert_safe(&disk, start, &when));
        }
    }
}

#[test]
fn a_spoiled_byte_in_any_write_is_caught() {
    let start = DiskState::Leftover;
    let writes = calls(start).iter().filter(|&&call| call == "write").count();
    assert!(writes > 7, "the data, the magic and the checksum file are all covered");
    for write in 0..writes {
        for along in [0, 100, 255] {
            let (disk, result) = merge(start, Fault::SpoilWrite(write, along), 1);
            assert_eq!(result.unwrap_err().code(), Code::ReadBackMismatch, "write {write}");
            assert!(inputs_are_whole(&disk));
            assert_safe(&disk, start, &format!("write {write}"));
            assert_eq!(disk.get("/out/new/tiny.gguf.sha256"), None);
        }
    }
}

#[test]
fn an_input_that_changes_at_any_moment_is_not_deleted() {
    let change: fn(&mut Disk) = |disk| disk.edit(SHARDS[2].0, |data| data[2000] ^= 1);
    for start in [DiskState::NoFolderYet, DiskState::AlreadyMerged] {
        let calls = calls(start);
        // Once the last shard has been renamed aside, no program finds it by its name.
        let last_rename = calls.iter().rposition(|&call| call == "rename").unwrap();
        for number in 0..=last_rename {
            let (disk, result) = merge(start, Fault::Meddle(number, change), 1);
            let code = result.unwrap_err().code();
            assert!(
                matches!(code, Code::InputChanged | Code::ChecksumMismatch | Code::OutputExists),
                "{code:?}"
            );
            assert!(disk.get(SHARDS[2].0).is_some(), "call {number}");
            assert!(disk.get(OUTPUT).is_none_or(|output| output == WHOLE), "call {number}");
        }
    }
}

#[test]
fn a_partial_is_kept_when_an_input_has_lost_data() {
    let calls = calls(DiskState::NoFolderYet);
    let reserve = calls.iter().position(|&call| call == "reserve").unwrap();
    let shrink = Fault::Meddle(reserve, |disk| disk.edit(SHARDS[0].0, Vec::clear));
    let (disk, result) = merge(DiskState::NoFolderYet, shrink, 1);
    assert_eq!(result.unwrap_err().code(), Code::InputChanged);
    assert!(disk.get(PARTIAL).is_some());
}

#[test]
fn an_output_that_is_replaced_before_the_deleting_stops_it() {
    let replace: fn(&mut Disk) = |disk| {
        let path = if disk.get(PARTIAL).is_some() { PARTIAL } else { OUTPUT };
        disk.put(path, OLD);
    };
    for start in [DiskState::NoFolderYet, DiskState::AlreadyMerged] {
        let calls = calls(start);
        let first_read_back = calls.iter().position(|&call| call == "read_back").unwrap();
        for number in first_read_back..first_deletion(&calls) {
            let (disk, result) = merge(start, Fault::Meddle(number, replace), 1);
            // A .partial that is replaced as it is created is simply written, and verified.
            let is_safe = if result.is_ok() {
                disk.get(OUTPUT) == Some(WHOLE)
            } else {
                inputs_are_whole(&disk)
            };
            assert!(is_safe, "{start:?}, call {number}");
        }
    }
}

#[test]
fn a_file_that_appears_at_the_output_is_not_overwritten() {
    let rename = calls(DiskState::NoFolderYet).iter().position(|&call| call == "rename").unwrap();
    let (disk, result) =
        merge(DiskState::NoFolderYet, Fault::Meddle(rename, |disk| disk.put(OUTPUT, OLD)), 1);
    assert_eq!(result.unwrap_err().code(), Code::OutputExists);
    assert_eq!((disk.get(OUTPUT), inputs_are_whole(&disk)), (Some(OLD), true));
}

#[test]
fn a_job_cancelled_at_any_poll_is_finished_by_the_same_command() {
    struct CancelAfter(AtomicUsize);
    impl Observer for CancelAfter {
        fn is_cancelled(&self) -> bool {
            self.0.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |n| n.checked_sub(1)).is_err()
        }
    }
    let start = DiskState::NoFolderYet;
    let polls = (0..).take_while(|&polls| {
        let (after, result) =
            merge_with(disk(start), &options(start), 1, &CancelAfter(polls.into()));
        result.is_err_and(|error| {
            assert_eq!(error.code(), Code::Interrupted);
            assert!(inputs_are_whole(&after) && after.get(OUTPUT).is_none());
            let has_job = after.get(PARTIAL).is_some();
            let (after, result) = merge_with(after, &options(start), 1, &());
            assert_eq!(
                (after.get(OUTPUT), result.unwrap().resumed.is_some()),
                (Some(WHOLE), has_job)
            );
            true
        })
    });
    assert!(polls.count() > WHOLE.len() / 4096);
}

#[test]
fn the_space_check_is_exact() {
    let start = DiskState::NoFolderYet;
    let used: usize = SUMS.len() + SHARDS.iter().map(|shard| shard.1.len()).sum::<usize>();
    let with_room = |room: usize| {
        let mut disk = disk(start);
        disk.capacity = Some((used + room) as u64);
        merge_with(disk, &options(start), 1, &())
    };
    let needed = with_room(1 << 20).1.unwrap().space.unwrap().needed as usize;
    assert!((WHOLE.len()..WHOLE.len() + 2000).contains(&needed), "the output and its journal");
    assert_eq!(with_room(needed).1.unwrap().space.unwrap().free_at_peak(), Some(0));
    let (disk, result) = with_room(needed - 1);
    assert_eq!(result.unwrap_err().code(), Code::NoSpace);
    assert!(!disk.calls.contains(&"write"));
}

#[test]
fn a_disk_that_fills_before_anything_is_verified_gets_its_space_back() {
    let first_sync = calls(DiskState::NoFolderYet).iter().position(|&call| call == "sync").unwrap();
    let fill = Fault::Meddle(first_sync, |disk| disk.capacity = Some(0));
    let (after, result) = merge(DiskState::NoFolderYet, fill, 1);
    assert_eq!(result.unwrap_err().code(), Code::NoSpace);
    assert_eq!(after.files(), disk(DiskState::NoFolderYet).files());
}

#[test]
fn a_file_too_large_for_fat32_is_refused_first() {
    let mut disk = disk(DiskState::NoFolderYet);
    disk.longest_file = Some((WHOLE.len() as u64 - 1, SizeLimit::Fat32));
    let (disk, result) = merge_with(disk, &options(DiskState::NoFolderYet), 1, &());
    let error = result.unwrap_err();
    assert_eq!(error.code(), Code::FileTooLarge);
    assert_eq!(error.principal().file.as_deref(), Some(Path::new(OUTPUT)));
    assert!(error.to_string().contains("FAT32") && !disk.calls.contains(&"write"));
}

#[test]
fn a_tensor_that_the_plan_discards_by_name_does_not_keep_the_inputs() {
    use crate::job::{Layout, Verb};
    use crate::ops::write::{self, Destination, OutputRequest, Planned};
    use crate::plan::{self, PlanOptions, TensorMap};

    let destination = |_: &_| Destination { name: OUTPUT.into(), may_create_folder: true };
    let request = OutputRequest {
        verb: Verb::Merge,
        layout: Layout::default(),
        change_flags: &Default::default(),
        destination: Some(&destination),
        names_output: true,
        expect_tensors: None,
        last_step: None,
    };
    let drop_one: write::Planner<'_> = &|_, _, model, options| {
        let mut map = TensorMap::whole(model);
        map.dropped.push(map.tensors.remove(3));
        let options = PlanOptions { tensor_map: Some(&map), ..options };
        let plan = Some(plan::merge(model, OUTPUT.into(), false, options)?);
        Ok(Planned { plan, destination: Some(destination(&model.merged_name)) })
    };
    let run = |fs: &SimulatedFileSystem, options: &WriteOptions| {
        write::run((fs, &(), small_chunks(1)), &["/in".into()], options, request, drop_one)
    };

    let fs = SimulatedFileSystem::new(disk(DiskState::NoFolderYet));
    let report =
        run(&fs, &WriteOptions { delete_inputs: true, ..WriteOptions::default() }).unwrap();
    assert_eq!(report.deleted.len(), SHARDS.len());
    assert_eq!(report.outputs[0].tensor_count + 1, report.model.unwrap().tensor_count);
}
