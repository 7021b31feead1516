//! What `verify`, `repair`, `update`, `download` and `list` make of a model whose tensors were dropped or taken.

use super::*;
use crate::support::sha256;

const NO_CHECKSUM: &str = "since you changed";
const PASSES: [&str; 0] = [];
/// The one byte in which the donor's `d.weight` differs lies beyond the start of that tensor.
const TAKE: &str = "--take d.weight --from donor.gguf";
const DROP: &str = "--drop d.weight";

/// Six tensors of 80 kB, which belong to no block.
pub(super) fn original() -> Model {
    let mut model = random_model(1);
    for (tensor, name) in model.tensors.iter_mut().zip("abcdef".chars()) {
        (tensor.name, tensor.dims) = (format!("{name}.weight").into(), vec![5000, 4]);
        tensor.data.truncate(80_000);
    }
    model
}

fn donor() -> Model {
    let mut model = original();
    model.tensors[3].data[70_000] ^= 1;
    model
}

/// The ways in which `set/` can know the checksums of the original.
const DOWNLOADS: [fn(&Sandbox); 4] = [
    |sandbox| drop(sandbox.shell("cp -r hub set").ok()),
    |sandbox| drop(sandbox.gguf("download hf://user/repo -o set").ok()),
    |sandbox| drop(sandbox.shell("cp -r hub set && cd set && sha256sum * > SHA256SUMS").ok()),
    as_hf_download_does,
];

fn as_hf_download_does(sandbox: &Sandbox) {
    sandbox.shell("cp -r hub set").ok();
    for file in (1..=3).map(shard) {
        let record = file.replace("set/", "set/.cache/huggingface/download/") + ".metadata";
        let text = format!("{}\n{}\n9999999999.0\n", commit_id(0), sha256(&sandbox.read(&file)));
        sandbox.write(record, text);
    }
}

/// The original is on the mock in three shards.
pub(super) fn published() -> (Sandbox, Hub) {
    let (sandbox, hub) = serving(|it| put(it, "hub", &files(&original().split(&[2, 2, 2]))));
    sandbox.write("donor.gguf", donor().bytes());
    (sandbox, hub)
}

/// `set/` was downloaded in this way, and then changed in place.
fn changed(download: fn(&Sandbox), change: &str) -> (Sandbox, Hub) {
    let (sandbox, hub) = published();
    download(&sandbox);
    sandbox.gguf(&format!("edit set --in-place {change}")).ok();
    (sandbox, hub)
}

#[track_caller]
fn assert_is_kept(sandbox: &Sandbox, model: &str) {
    assert_eq!(verdict(sandbox, model), PASSES);
    for verb in ["repair", "update"] {
        for source in ["", " --from hf://user/repo", " --from hub"] {
            let json = sandbox.refuses(&format!("{verb} {model}{source}"), 1, "models-differ");
            assert_mentions(&json, "you have dropped or taken tensors");
        }
    }
}

#[test]
fn no_command_takes_an_operation_back_or_calls_it_damage() {
    for (index, download) in DOWNLOADS.into_iter().enumerate() {
        for change in [TAKE, DROP] {
            let (sandbox, _hub) = changed(download, change);
            assert_is_kept(&sandbox, "set");
            sandbox.refuses("download hf://user/repo -o set", 3, "output-exists");
            sandbox.gguf("verify set -v").says(NO_CHECKSUM).never_says("damaged");
            if index == 0 {
                continue;
            }
            // The other shards are still checked, although a drop has changed their headers.
            for other in [1, 3].map(shard) {
                sandbox.corrupt(&other);
                sandbox.gguf("verify set").exits(1).says("gguf repair").says("--from COPY");
                sandbox.refuses("edit set --write-checksum", 1, "checksum-mismatch");
                sandbox.refuses("merge set --delete-splits", 1, "checksum-mismatch");
                sandbox.corrupt(&other);
            }
            sandbox.gguf("merge set -o m.gguf").ok().says("2 of 3");
            let json = sandbox.gguf("verify set --require-checksums --json").exits(1).json();
            assert_eq!(json["models"][0]["findings"].as_array().unwrap().len(), 1, "{json:#}");
        }
    }
}

#[test]
fn the_record_follows_the_model_and_none_is_left_behind() {
    let (sandbox, _hub) = changed(DOWNLOADS[1], TAKE);
    for (command, model) in [
        ("edit set --set general.name=mine", "set"),
        ("merge set --in-place -o m.gguf", "m.gguf"),
        ("edit m.gguf --rename d.weight=longer.weight", "m.gguf"),
        ("edit m.gguf -o renamed.gguf --rename a.weight=first.weight", "renamed.gguf"),
        ("edit m.gguf --undo", "m.gguf"),
        ("edit m.gguf -o copy.gguf --set general.name=copy", "copy.gguf"),
        ("edit m.gguf --in-place --take a.weight --from donor.gguf", "m.gguf"),
        ("edit m.gguf --in-place --take d.weight --from donor.gguf", "m.gguf"),
        ("split m.gguf --shards 2 --delete-input -o two/", "two"),
        ("merge two --delete-splits --take b.weight --from donor.gguf -o last.gguf", "last.gguf"),
    ] {
        sandbox.gguf(command).ok();
        let json =
            sandbox.refuses(&format!("repair {model} --from hub --keep-keys"), 1, "models-differ");
        assert_mentions(&json, "you have dropped or taken tensors");
        sandbox.gguf(&format!("verify {model} -v")).ok().says(NO_CHECKSUM);
    }
    let records = sandbox.shell("find . -name '*.origin' | sort | xargs").stdout();
    assert_eq!(records.trim(), "./copy.gguf.origin ./last.gguf.origin ./renamed.gguf.origin");
    sandbox.rename("last.gguf", "moved.gguf");
    assert_is_kept(&sandbox, "moved.gguf");
}

#[test]
fn the_record_does_not_apply_to_a_fresh_copy_of_the_original() {
    for change in [TAKE, DROP] {
        let (sandbox, _hub) = changed(DOWNLOADS[2], change);
        sandbox.shell("cp hub/* set").ok();
        sandbox.gguf("verify set -v").ok().says("3 of 3 match").says("record of another model");
        sandbox.corrupt(&shard(2));
        assert!(verdict(&sandbox, "set").contains(&"checksum-mismatch".into()));
        sandbox.gguf("repair set --from hf://user/repo").ok();
        sandbox.shell("cd set && sha256sum -c SHA256SUMS").ok();
        sandbox.gguf("download hf://user/repo -o set").ok();
        assert_eq!(verdict(&sandbox, "set --require-checksums"), PASSES);
    }
}

#[test]
fn the_user_can_ask_for_the_original_back() {
    let (sandbox, _hub) = changed(DOWNLOADS[1], TAKE);
    sandbox.remove(&shard(2));
    sandbox.gguf("download hf://user/repo -o set").ok();
    assert_eq!(verdict(&sandbox, "set --require-checksums --against hub"), PASSES);
    for (download, change) in [(DOWNLOADS[1], TAKE), (DOWNLOADS[2], DROP), (DOWNLOADS[3], TAKE)] {
        let (sandbox, _hub) = changed(download, change);
        let update = "update set --from hf://user/repo --force";
        sandbox.gguf(&format!("{update} -n")).ok().never_says("up to date");
        sandbox.gguf(update).ok();
        assert_eq!(verdict(&sandbox, "set --require-checksums --against hub"), PASSES);
    }
}

#[test]
fn a_copy_of_the_changed_model_repairs_it_and_the_original_never_does() {
    for (download, change) in [(DOWNLOADS[1], TAKE), (DOWNLOADS[2], DROP), (DOWNLOADS[3], TAKE)] {
        let (sandbox, _hub) = changed(download, change);
        sandbox.shell("mkdir copy && cp set/*.gguf copy").ok();
        let second = shard(2);
        for damage in [
            format!("printf damage | dd of={second} bs=1 seek=70000 conv=notrunc"),
            format!("dd if=/dev/zero of={second} bs=100 count=1 conv=notrunc"),
            format!("truncate -s -20000 {second}"),
            format!("rm {second}"),
            format!("rm {}", shard(1)),
        ] {
            sandbox.shell(&damage).ok();
            sandbox.refuses("repair set --from hf://user/repo", 1, "models-differ");
            sandbox.gguf("repair set --from copy").ok();
            sandbox
                .shell("rm -f set/*-undo; for f in copy/*; do cmp $f set/${f#*/} || exit; done")
                .ok();
            assert_is_kept(&sandbox, "set");
        }
    }
}

#[test]
fn the_original_is_not_repaired_from_the_changed_model_nor_listed_as_its_copy() {
    let (sandbox, _hub) = published();
    sandbox.write("models/original.gguf", original().bytes());
    sandbox.gguf(&format!("edit models/original.gguf -o models/mine.gguf {TAKE}")).ok();
    sandbox.refuses("repair models/original.gguf --from models/mine.gguf", 1, "models-differ");
    let duplicates = || sandbox.gguf("list models --json").ok().json()["duplicates"].clone();
    assert_eq!(duplicates(), serde_json::json!([]));
    sandbox.gguf("download models/mine.gguf -o models/backup").ok();
    assert_eq!(duplicates().as_array().unwrap().len(), 1);
    assert_is_kept(&sandbox, "models/backup/mine.gguf");
}

#[test]
fn lists_are_renewed_only_on_request() {
    for change in [TAKE, DROP] {
        for flag in ["--write-checksum", "--finalize"] {
            let (sandbox, _hub) = published();
            as_hf_download_does(&sandbox);
            sandbox.shell("cd set && sha256sum *.gguf > SHA256SUMS && cp SHA256SUMS ../old").ok();
            sandbox.gguf(&format!("edit set --in-place {change}")).ok().says("SHA256SUMS");
            assert_eq!(sandbox.read("set/SHA256SUMS"), sandbox.read("old"));
            let run = sandbox.gguf("verify set --checksums old -v").exits(1);
            run.says("from before you dropped or took").never_says("download");

            sandbox.gguf(&format!("edit set {flag}")).ok();
            sandbox.shell("cd set && sha256sum -c SHA256SUMS").ok();
            assert_eq!(verdict(&sandbox, "set --require-checksums"), PASSES);
            let has_record = sandbox.exists("set/.m-00001-of-00003.gguf.origin");
            assert_eq!(has_record, flag != "--finalize");
            sandbox.refuses("repair set --from hf://user/repo", 1, "models-differ");
            sandbox.corrupt(&shard(2));
            assert_eq!(verdict(&sandbox, "set"), ["checksum-mismatch"]);
        }
        let (sandbox, _hub) = changed(DOWNLOADS[2], &format!("{change} --write-checksum"));
        sandbox.shell("cd set && sha256sum -c SHA256SUMS").ok();
    }
}

#[test]
fn an_output_in_the_place_of_an_old_file_does_not_fail_that_files_list() {
    let (sandbox, _hub) = published();
    sandbox.gguf("merge hub -o m.gguf --write-checksum").ok();
    sandbox.shell("cp m.gguf.sha256 SHA256SUMS").ok();
    let run = sandbox.gguf(&format!("merge hub -o m.gguf --force {TAKE}")).ok();
    run.says("SHA256SUMS has the checksum of an earlier file");
    assert_is_kept(&sandbox, "m.gguf");
    for flags in [" --force --write-checksum", ""] {
        sandbox.gguf(&format!("merge hub -o m.gguf {TAKE}{flags}")).ok();
        assert_eq!(verdict(&sandbox, "m.gguf --require-checksums"), PASSES);
    }
    // The second change gives the file the checksum that the first had made outdated.
    for source in ["hub", "donor.gguf"] {
        let take = format!("--take d.weight --from {source} --write-checksum");
        sandbox.gguf(&format!("edit m.gguf --in-place {take}")).ok();
        assert_eq!(verdict(&sandbox, "m.gguf --require-checksums"), PASSES);
    }
}

#[test]
fn a_resharded_set_is_checked_before_it_loses_its_checksums() {
    let (sandbox, _hub) = published();
    sandbox.gguf("split hf://user/repo --shards 2 -o two/").ok();
    sandbox.corrupt("two/m-00001-of-00002.gguf");
    sandbox.refuses(&format!("edit two --in-place {TAKE}"), 1, "checksum-mismatch");
    sandbox.corrupt("two/m-00001-of-00002.gguf");
    sandbox.gguf(&format!("edit two --in-place {TAKE}")).ok();
    sandbox.gguf("verify two").ok().says("1 of 3 published files");
}

#[test]
fn the_record_costs_only_a_few_more_bytes_of_a_donor_on_a_server() {
    let (sandbox, hub, _) = serving_with_copy(&random_model(2));
    put(&sandbox, "set", &files(&random_model(1).split(&[2, 2, 2])));
    let take = "edit set --in-place --take blk.3.w --from hf://user/repo";
    for (flags, most) in [(" -n", 0), ("", MIB + 4096)] {
        hub.play(|_| None);
        sandbox.gguf(&format!("{take}{flags}")).ok();
        let sent = hub.state().bytes_sent;
        assert!(sent <= HEADERS + most, "{sent} bytes were fetched");
    }
}

#[test]
fn without_the_record_the_bytes_show_most_changes() {
    let changes: [fn(&mut Model); 4] = [
        |model| model.tensors[3].data = random_tensor("", 9).data[..80_000].into(),
        |model| model.tensors[3].type_id = 26,
        |model| model.tensors[3].name = b"x.weigth".into(),
        |model| model.tensors.swap(2, 3),
    ];
    for change in changes {
        let (sandbox, _hub) = published();
        as_hf_download_does(&sandbox);
        sandbox.shell("sed -i s/^9999999999/1700000000/ set/.cache/huggingface/download/*").ok();
        let mut model = original();
        change(&mut model);
        put(&sandbox, "set", &files(&model.split(&[2, 2, 2])));
        let before = sandbox.state();
        sandbox.gguf("repair set --from hf://user/repo");
        assert_eq!(sandbox.state(), before);
    }
}

#[test]
fn the_stored_sample_of_version_2_still_opens() {
    let sandbox = Sandbox::with_set();
    let record = std::fs::read(fixture("origin-v2/tiny.gguf.origin")).unwrap();
    sandbox.write("tiny.gguf.origin", record);
    sandbox.write("tiny.gguf", whole());
    sandbox.gguf("verify tiny.gguf").ok().says("record of another model");
    sandbox.corrupt("tiny.gguf");
    sandbox.gguf("verify tiny.gguf -v").ok().says(NO_CHECKSUM);
    sandbox.refuses("repair tiny.gguf --from set", 1, "models-differ");
}

#[test]
fn a_renamed_model_keeps_its_record_when_the_original_takes_its_old_name() {
    let (sandbox, _hub) = published();
    let get_original = "merge hf://user/repo -o models/m.gguf";
    sandbox.shell("mkdir models").ok();
    sandbox.gguf(get_original).ok();
    sandbox.gguf(&format!("edit models/m.gguf --in-place {TAKE}")).ok();
    sandbox.rename("models/m.gguf", "models/mine.gguf");
    sandbox.gguf(get_original).ok();
    assert_is_kept(&sandbox, "models/mine.gguf");
    assert_eq!(verdict(&sandbox, "models/m.gguf --require-checksums"), PASSES);

    let (sandbox, _hub) = changed(DOWNLOADS[1], TAKE);
    sandbox.shell("cd set; for file in m-*; do mv $file mine${file#m}; done").ok();
    sandbox.gguf("download hf://user/repo -o set").ok();
    assert_is_kept(&sandbox, "set/mine-00001-of-00003.gguf");
}

#[test]
fn a_damaged_record_does_not_let_an_update_through() {
    let (sandbox, _hub) = changed(DOWNLOADS[0], TAKE);
    sandbox.edit("set/.m-00001-of-00003.gguf.origin", |bytes| bytes[60] ^= 1);
    let before = sandbox.state();
    sandbox.gguf("update set --from hub").exits(1).says("is damaged").says("--force");
    assert_eq!(sandbox.state(), before);
    sandbox.gguf("update set --from hub --force").ok();
}

#[test]
fn one_shard_that_is_the_original_again_is_noticed() {
    let (sandbox, _hub) = published();
    let mut donor = donor();
    donor.tensors[5].data[70_000] ^= 1;
    sandbox.write("donor.gguf", donor.bytes());
    DOWNLOADS[0](&sandbox);
    sandbox.gguf(&format!("edit set --in-place {TAKE} --take f.weight")).ok();
    sandbox.gguf("verify set -v").ok().never_says("again");
    sandbox.shell("cp hub/m-00003-* set").ok();
    sandbox.gguf("verify set").says("has the original f.weight again");
}

#[test]
fn nobody_is_told_to_delete_the_record_of_changed_tensors() {
    let (sandbox, _hub) = changed(DOWNLOADS[2], TAKE);
    sandbox.gguf("edit set --set general.name=mine").ok();
    sandbox.shell("rm set/*.undo").ok();
    sandbox.gguf("verify set -v").never_says("delete this record");
}
