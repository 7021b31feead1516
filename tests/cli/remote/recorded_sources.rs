//! `repair` and `update` without `--from`.

use super::origins::{assert_vouched_for, merged, small_model};
use super::*;
use crate::support::sha256;

/// Each commit has a folder of its own, because the mock reads the files of older commits too.
fn publish(sandbox: &Sandbox, hub: &Hub, model: &Model, counts: &[usize]) {
    let folder = format!("hub-{}", &sha256(&model.bytes())[..8]);
    for (number, bytes) in (1..).zip(files(&model.split(counts))) {
        sandbox.write(format!("{folder}/m-0000{number}-of-0000{}.gguf", counts.len()), bytes);
    }
    hub.publish(&sandbox.path(folder));
}

fn with_other_tensor(mut model: Model) -> Model {
    model.tensors[3] = small_model(2).tensors.remove(3);
    model
}

#[test]
fn a_repair_takes_the_recorded_commit_whatever_is_left_of_the_file() {
    let (sandbox, hub) = merged(&small_model(1));
    let good = sandbox.read("m.gguf");
    publish(&sandbox, &hub, &with_other_tensor(small_model(1)), &[2, 2, 2]);
    sandbox.corrupt("m.gguf");
    sandbox.gguf("verify m.gguf").exits(1).says("gguf repair m.gguf\n");
    sandbox.refuses("repair m.gguf --from hf://user/repo", 1, "models-differ");
    sandbox.gguf("repair m.gguf").ok().says("source: hf://user/repo").says("m.gguf.origin");
    assert!(sandbox.read("m.gguf") == good);
    for (damage, argument) in [
        ("truncate -s 100 m.gguf", "m.gguf"),
        ("dd if=/dev/zero of=m.gguf bs=500 count=1 conv=notrunc", "m.gguf"),
        ("sed -i s/a.model.for/A\\ model\\ for/ m.gguf", "m.gguf"),
        ("sed -i s/second.line/second\\ lime/ m.gguf", "m.gguf"),
        ("sed -i s/tests/TESTS/ m.gguf", "m.gguf"),
        ("rm m.gguf", "m.gguf"),
        ("rm m.gguf", "."),
    ] {
        sandbox.shell(&format!("rm -f *-undo && {damage}")).ok();
        sandbox.gguf(&format!("repair {argument}")).ok();
        assert!(sandbox.read("m.gguf") == good, "{damage}");
        assert_vouched_for(&sandbox, "m.gguf");
    }
}

#[test]
fn the_record_shows_that_a_tensor_with_other_weights_is_damage() {
    let (sandbox, _hub) = merged(&small_model(1));
    let other = with_other_tensor(small_model(1)).bytes();
    sandbox.write("m.gguf", &other);
    sandbox.gguf("repair m.gguf").ok();
    assert!(sandbox.read("m.gguf") == small_model(1).bytes());
    sandbox.gguf("repair m.gguf --undo").ok();
    assert!(sandbox.read("m.gguf") == other);
}

#[test]
fn a_download_is_verified_repaired_updated_and_merged_by_its_record() {
    let shards = files(&small_model(1).split(&[2, 2, 2]));
    let (sandbox, hub) = serving(|sandbox| put(sandbox, "hub", &shards));
    sandbox.gguf("download hf://user/repo -o set").ok();
    sandbox.shell("rm -rf set/.cache").ok();
    assert_vouched_for(&sandbox, &shard(3));
    publish(&sandbox, &hub, &with_other_tensor(small_model(1)), &[2, 2, 2]);
    sandbox.corrupt(&shard(2));
    sandbox.remove(&shard(1));
    sandbox.gguf("verify set").exits(1).says("does not match its SHA-256");
    sandbox.gguf("repair set").ok();
    assert!((1..).zip(&shards).all(|(number, good)| sandbox.read(shard(number)) == *good));
    sandbox.gguf("edit set --set general.name=mine").ok();
    sandbox.gguf("update set --in-place").ok();
    assert_vouched_for(&sandbox, &shard(2));
    sandbox.gguf("merge set --in-place -v").ok().says("3 of 3 match");
    assert_vouched_for(&sandbox, "m.gguf");
    sandbox.gguf("edit m.gguf --undo").ok();
    sandbox.corrupt("m.gguf");
    sandbox.gguf("repair m.gguf").ok();
    sandbox.gguf("verify m.gguf --against hf://user/repo --require-checksums").ok();
}

#[test]
fn a_set_needs_none_of_its_shards() {
    let (sandbox, _hub) = merged(&small_model(1));
    sandbox.gguf("split m.gguf --shards 3 -o set/ --in-place").ok();
    for lost in ["set/m-00001*.gguf", "set/m-0000[12]*.gguf", "set/*.gguf"] {
        sandbox.shell(&format!("rm {lost}")).ok();
        sandbox.gguf("repair set").ok();
        assert_vouched_for(&sandbox, &shard(1));
    }
}

#[test]
fn an_update_takes_the_newest_commit_and_renews_the_record() {
    let (sandbox, hub) = merged(&small_model(1));
    sandbox.gguf("split hf://user/repo --shards 2 -o set/").ok();
    let renamed = small_model(1).with_key("general.version", "2");
    let changed = with_other_tensor(renamed.clone());
    for (model, counts) in [(&renamed, &[2, 2, 2][..]), (&changed, &[1, 1, 2, 2])] {
        publish(&sandbox, &hub, model, counts);
        for local in ["m.gguf", "set"] {
            sandbox.gguf(&format!("update {local}")).ok();
            sandbox.gguf(&format!("update {local} -n")).ok().says("its data was not read");
            sandbox
                .gguf(&format!("verify {local} --require-checksums --against hf://user/repo"))
                .ok();
        }
        assert_vouched_for(&sandbox, "m.gguf");
    }
    assert_eq!(sandbox.shell("ls set/.*.origin").stdout(), "set/.m-00001-of-00004.gguf.origin\n");
    sandbox.remove("set/m-00001-of-00004.gguf");
    sandbox.remove("m.gguf");
    publish(&sandbox, &hub, &small_model(1), &[1, 1, 2, 2]);
    for local in ["m.gguf", "set"] {
        sandbox.gguf(&format!("update {local}")).ok();
        sandbox.gguf(&format!("verify {local} --require-checksums --against hf://user/repo")).ok();
    }
}

#[test]
fn the_undoing_of_an_update_brings_the_old_record_back() {
    let (sandbox, _hub) = merged(&small_model(1));
    let record = sandbox.read("m.gguf.origin");
    let renamed = small_model(1).with_key("general.version", "2");
    for model in [with_other_tensor(small_model(1)), renamed] {
        sandbox.write("new/m.gguf", model.bytes());
        sandbox.gguf("update m.gguf --from new").ok();
        sandbox.gguf("verify m.gguf --strict -v").ok().never_says("published");
        sandbox.refuses("repair m.gguf", 2, "usage");
        sandbox.gguf("update m.gguf --undo").ok();
        assert_eq!(sandbox.read("m.gguf.origin"), record);
        sandbox.shell("rm -f *.after-update").ok();
    }
}

#[test]
fn a_record_leads_to_no_local_file_and_not_to_another_model() {
    let (sandbox, _hub) = merged(&small_model(1));
    let mut record = sandbox.read("m.gguf.origin");
    record.truncate(record.len() - 16);
    while let Some(at) = record.windows(15).position(|text| text == b"hf://user/repo/") {
        record[at..at + 15].copy_from_slice(b"././././././hub");
        record[at + 10..at + 15].copy_from_slice(b"/hub/");
    }
    record.extend(twox_hash::XxHash3_128::oneshot(&record).to_le_bytes());
    sandbox.write("other/m.gguf.origin", record);
    sandbox.write("other/m.gguf", sandbox.read("m.gguf"));
    assert_vouched_for(&sandbox, "other/m.gguf");
    sandbox.write("m.gguf", small_model(2).bytes());
    for arguments in
        ["repair other/m.gguf", "update other/m.gguf", "repair m.gguf", "update m.gguf"]
    {
        sandbox.refuses(arguments, 2, "usage");
    }
}

#[test]
fn a_recorded_server_gets_no_token() {
    let (mut sandbox, hub) = serving(|sandbox| sandbox.write("hub/m.gguf", whole()));
    sandbox.gguf(&format!("merge {}/plain/m.gguf", hub.files_url)).ok();
    sandbox.set_env("HF_TOKEN", TOKEN);
    sandbox.corrupt("m.gguf");
    hub.play(|_| None);
    sandbox.gguf("repair m.gguf").ok();
    assert!(sandbox.read("m.gguf") == whole());
    assert!(hub.state().requests.iter().all(|asked| !asked.headers.contains_key("authorization")));
}

#[test]
fn an_update_that_is_given_no_source_replaces_nothing_that_the_user_has_changed() {
    let model = small_model(1);
    let mut without_header = small_model(2).bytes();
    without_header[4] = 4;
    let renamed = model.clone().with_key("general.name", "a model for the TESTS").bytes();
    for has_new_version in [false, true] {
        for (changed, code) in [
            (with_other_tensor(model.clone()).bytes(), "models-differ"),
            ([small_model(2).bytes(), vec![0; 32]].concat(), "models-differ"),
            (renamed.clone(), "models-differ"),
            (without_header.clone(), "bad-header"),
        ] {
            let (sandbox, hub) = serving(|sandbox| sandbox.write("hub/m.gguf", model.bytes()));
            sandbox.gguf("download hf://user/repo").ok();
            if has_new_version {
                sandbox.write("hub2/m.gguf", small_model(3).bytes());
                hub.publish(&sandbox.path("hub2"));
            }
            sandbox.write("m.gguf", &changed);
            sandbox.refuses("update m.gguf", 1, code);
            if code == "models-differ" {
                sandbox.gguf("update m.gguf --force").ok();
                assert_vouched_for(&sandbox, "m.gguf");
            }
        }
    }
}

#[test]
fn one_shard_of_a_newer_version_leaves_the_others_their_checksums() {
    let shards = files(&small_model(1).split(&[2, 2, 2]));
    let (sandbox, _hub) = serving(|sandbox| put(sandbox, "hub", &shards));
    sandbox.gguf("download hf://user/repo -o set").ok();
    let newer = files(&with_other_tensor(small_model(1)).split(&[2, 2, 2])).swap_remove(1);
    let record = "set/.cache/huggingface/download/m-00002-of-00003.gguf.metadata";
    sandbox.write(record, format!("{}\n{}\n99999999999.0\n", commit_id(1), sha256(&newer)));
    sandbox.write(shard(2), newer);
    sandbox.gguf("verify set").ok().says("a mix of two versions");
    sandbox.refuses("merge set -o m.gguf --delete-splits", 1, "bad-checksum-list");
    sandbox.corrupt(&shard(3));
    sandbox.gguf("verify set").exits(1).says(&shard(3));
}
