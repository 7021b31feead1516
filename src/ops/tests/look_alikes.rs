//! Files that are not what their names, times and headers suggest, met at every step of a job.

use std::path::{Path, PathBuf};

use sha2::Digest;

use super::scenario::{Files, Form, Scenario, Way, files, whole};
use super::{every_power_cut, worst_power_cut};
use crate::Code;
use crate::format::{Encoding, HeaderWriter, TensorType, pad};
use crate::job::journal::Mode;
use crate::ops::verify::verify_on;
use crate::ops::{Depth, VerifyOptions};
use crate::record::OwnFile;
use crate::storage::simulated::{Disk, Fault, SimulatedFileSystem};

/// Every state that a kill can leave of the job.
fn kills(scenario: &Scenario) -> Vec<Disk> {
    let fs = SimulatedFileSystem::with_history(scenario.start.clone());
    let _ = scenario.run_on(&fs, Way::Finish, &());
    fs.history()
}

/// The same model but for one weight, which is this far from the end of its last file.
fn look_alike(inputs: &Files, from_end: usize) -> Files {
    let mut twin = inputs.clone();
    *twin.values_mut().last().unwrap().iter_mut().nth_back(from_end).unwrap() ^= 1;
    twin
}

fn holds(disk: &Disk, expected: &Files) -> bool {
    expected.iter().all(|(path, data)| disk.get(path) == Some(data))
}

#[test]
fn a_model_that_takes_the_inputs_place_is_kept_or_is_what_is_written() {
    for mode in [Mode::Keep, Mode::Delete, Mode::InPlace] {
        for (from, to, from_end) in
            [(Form::Whole, Form::Shards(1), 800), (Form::Shards(2), Form::Whole, 40)]
        {
            let scenario = Scenario::new(from, to, mode);
            let twin = look_alike(&scenario.inputs, from_end);
            let swap = |disk: &mut Disk| {
                for (path, data) in &twin {
                    match disk.get(path) {
                        Some(_) => disk.edit_unnoticed(path, |old| old.clone_from(data)),
                        None => disk.put(path, data),
                    }
                }
            };
            let mut undisturbed = scenario.start.clone();
            swap(&mut undisturbed);
            let mut expected = files(&scenario.run(undisturbed, Way::Finish).0);
            expected.retain(|path, _| scenario.outputs.contains_key(path));
            assert!(expected.len() == scenario.outputs.len() && expected != scenario.outputs);

            for (step, mut state) in kills(&scenario).into_iter().enumerate() {
                swap(&mut state);
                let (disk, result) = scenario.run(state.clone(), Way::Finish);
                let when = format!("{mode:?} from {from:?}, step {step}");
                assert!(result.is_err() || holds(&disk, &expected), "a mix was published: {when}");
                // A move stops at the piece that differs, which must still be in its file.
                let (path, data) = twin.last_key_value().unwrap();
                let at = data.len() - 1 - from_end;
                let has_weight = disk.get(path).is_some_and(|now| now.get(at) == Some(&data[at]));
                assert!(result.is_ok() || has_weight, "the other model was harmed: {when}");
            }
        }
    }
}

#[test]
fn moved_data_without_its_journal_outlives_a_merge_of_a_look_alike() {
    let moving = Scenario::merge(Mode::InPlace);
    let mut other = Scenario::merge(Mode::Delete);
    other.folders[0] = "/twin".into();
    let (partial, mut refusals) = (Path::new("/out/m.gguf.partial"), 0);
    for mut state in kills(&moving) {
        state.edit("/out/m.gguf.journal", Vec::clear);
        for (path, mut data) in moving.inputs.clone() {
            *data.iter_mut().nth_back(40).unwrap() ^= 1;
            state.put(Path::new("/twin").join(path.file_name().unwrap()), &data);
        }
        if !holds(&state, &moving.inputs) && state.get(partial).is_some() {
            let (disk, result) = other.run(state.clone(), Way::Finish);
            assert!(result.is_err() && disk.get(partial) == state.get(partial));
            refusals += 1;
        }
    }
    assert!(refusals > 10);
}

#[test]
fn a_file_is_never_lost_to_itself_by_a_second_path() {
    for folders in [["/share/in", "/in/"], ["/in", "/share/in/"]] {
        for (mode, force) in [(Mode::Delete, false), (Mode::Delete, true), (Mode::InPlace, true)] {
            let mut scenario = Scenario::new(Form::Whole, Form::Whole, mode);
            // With its padding, the input is byte for byte what the output would be.
            let model = scenario.outputs.values().next().unwrap().clone();
            scenario.start.put("/in/m.gguf", &model);
            (scenario.folders, scenario.options.force) = (folders.map(PathBuf::from), force);
            let states = kills(&scenario);
            for state in states.iter().flat_map(every_power_cut).chain(states.clone()) {
                let (disk, result) = scenario.run(state, Way::Finish);
                assert_eq!(result.unwrap_err().code(), Code::OutputIsInput);
                assert_eq!(worst_power_cut(&disk).get("/in/m.gguf"), Some(&model[..]));
            }
        }
    }
}

#[test]
fn a_write_by_another_program_at_any_moment_is_noticed_or_harmless() {
    type Change = fn(&mut Disk);
    let to_header: Change = |disk| {
        let shard = Path::new("/in/m-00002-of-00002.gguf");
        disk.edit_unnoticed(shard, |data| data.iter_mut().skip(33).take(1).for_each(|b| *b = b'!'));
    };
    let to_partial: Change = |disk| {
        disk.edit("/out/m.gguf.partial", |data| {
            data.iter_mut().skip(300).take(1).for_each(|b| *b ^= 1)
        });
    };
    for mode in [Mode::Delete, Mode::InPlace] {
        let scenario = Scenario::merge(mode);
        let calls = scenario.run(scenario.start.clone(), Way::Finish).0.calls;
        let run = |number, change| {
            let mut disk = scenario.start.clone();
            disk.fault = Fault::Meddle(number, change);
            scenario.run(disk, Way::Finish)
        };
        // No time can show a write in the moment when we write the magic, or rename the file.
        let last_write = calls.iter().rposition(|&call| call == "write").unwrap();
        let last_check =
            calls[..last_write].iter().rposition(|&call| call == "open_sink").unwrap() - 1;
        for number in 0..last_check {
            let (disk, result) = run(number, to_partial);
            assert!(result.is_err() || holds(&disk, &scenario.outputs), "{mode:?}, call {number}");
        }
        if mode == Mode::InPlace {
            let first_cut = calls.iter().position(|&call| call == "set_len").unwrap();
            for number in first_cut..last_check {
                assert_eq!(
                    run(number, to_header).1.unwrap_err().code(),
                    Code::InputChanged,
                    "call {number}"
                );
            }
        }
    }
}

/// The second tensor of the table comes first in the data, so a split reorders them.
fn out_of_order() -> Vec<u8> {
    let mut writer = HeaderWriter::new(Encoding::default());
    writer.add_tensor(b"a", &[64], TensorType::F32, 256).unwrap();
    writer.add_tensor(b"b", &[64], TensorType::F32, 0).unwrap();
    let mut bytes = writer.finish();
    bytes.resize(pad(bytes.len() as u64, 32) as usize, 0);
    [&bytes, &whole()[200..200 + 128], &[7; 384][..]].concat()
}

#[test]
fn a_checksum_that_matches_is_of_the_bytes_that_were_written() {
    for mode in [Mode::Delete, Mode::InPlace] {
        let mut scenario = Scenario::new(Form::Whole, Form::Shards(1), mode);
        scenario.start.put("/in/m.gguf", &out_of_order());
        let list = hex::encode(sha2::Sha256::digest(out_of_order()));
        scenario.start.put("/in/m.gguf.sha256", list.as_bytes());
        let (expected, report) = scenario.run(scenario.start.clone(), Way::Finish);
        assert_eq!(report.unwrap().checksums.matched, 1);
        for number in (0..expected.calls.len()).filter(|&number| expected.calls[number] == "read") {
            let mut disk = scenario.start.clone();
            disk.fault = Fault::SpoilRead(number);
            let (disk, result) = scenario.run(disk, Way::Finish);
            if result.is_err() {
                continue;
            }
            // A sample in the origin record may be spoiled, but the record must still vouch.
            let [found, wanted] = [&disk, &expected].map(|disk| {
                let mut all = files(disk);
                all.retain(|path, _| OwnFile::named(path) != Some(OwnFile::Origin));
                all
            });
            assert!(found == wanted, "{mode:?}, call {number}");
            let mut options = VerifyOptions::new(["/out"]);
            (options.depth, options.require_checksums) = (Depth::ChecksumsOnly, true);
            let fs = SimulatedFileSystem::new(disk);
            let verdict = verify_on(&fs, &options, &()).unwrap().next().unwrap();
            assert_eq!(verdict.failure(), None, "{mode:?}, call {number}");
        }
    }
}
