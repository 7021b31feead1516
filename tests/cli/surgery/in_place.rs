//! `edit --in-place`, which drops and takes tensors in the model's own files.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use serde_json::json;

use super::*;
use crate::support::fixture;

fn identity(sandbox: &Sandbox, name: &str) -> (u64, i64, i64) {
    let stat = fs::metadata(sandbox.path(name)).unwrap();
    (stat.ino(), stat.mtime(), stat.mtime_nsec())
}

#[test]
fn a_file_keeps_its_name_and_its_mode() {
    let sandbox = holding(&three_blocks());
    fs::set_permissions(sandbox.path("m.gguf"), fs::Permissions::from_mode(0o764)).unwrap();
    let before = sandbox.state();
    sandbox.gguf("edit m.gguf --drop-blocks 1 --in-place -n").ok().says("would write m.gguf");
    assert_eq!(sandbox.state(), before);
    sandbox.gguf("edit m.gguf --drop-blocks 1 --in-place").ok().says("wrote m.gguf");
    assert_is(&sandbox, "m.gguf", &without_middle_block());
    assert_eq!(fs::metadata(sandbox.path("m.gguf")).unwrap().mode() & 0o777, 0o764);
    assert_eq!(sandbox.files().replace(" m.gguf.origin", ""), "m.gguf");
    sandbox.gguf("edit m.gguf --abort").ok().says("no unfinished edit");
}

#[test]
fn of_a_set_only_the_shards_that_lose_tensors_are_moved() {
    let sandbox = Sandbox::new();
    let names = sandbox.add_shards(&files(&three_blocks().split(&[10, 12, 8])));
    let inodes = || Vec::from_iter(names.iter().map(|name| identity(&sandbox, name).0));
    let before = inodes();
    let json = sandbox.gguf(&format!("edit {} --drop-blocks 1 --in-place --json", names[2]));
    let (json, expected) = (json.ok().json(), without_middle_block().split(&[10, 3, 8]));
    assert_set_is(&sandbox, "set", &expected);
    assert_eq!(json["changed"], json!(names));
    assert_eq!([inodes()[0], inodes()[2]], [before[0], before[2]]);
    let headers = [0, 2].map(|shard| expected[shard].header().len().next_multiple_of(32));
    assert_eq!(json["written_bytes"], headers[0] + expected[1].bytes().len() + headers[1]);
}

#[test]
fn a_replacement_writes_only_the_shard_that_has_the_tensor() {
    let (sandbox, mut model) = (Sandbox::new(), three_blocks());
    let names = sandbox.add_shards(&files(&model.split(&[10, 12, 8])));
    let mut donor = as_halves(&model);
    sandbox.write("donor.gguf", donor.bytes());
    // A shard that is not written may have any hazard.
    fs::hard_link(sandbox.path(&names[0]), sandbox.path("backup")).unwrap();
    let before = [0, 2].map(|shard| identity(&sandbox, &names[shard]));
    let name = "blk.1.attn_q.weight";
    let run = sandbox.gguf(&format!("edit set --take {name} --from donor.gguf --in-place")).ok();
    run.says("left 2 other shards unchanged");
    *tensor_of(&mut model, name) = tensor_of(&mut donor, name).clone();
    assert_set_is(&sandbox, "set", &model.split(&[10, 12, 8]));
    assert_eq!([0, 2].map(|shard| identity(&sandbox, &names[shard])), before);
    sandbox.refuses_first("edit set --drop-blocks 1 --in-place", 3, "not-editable");
}

#[test]
fn a_shard_that_fails_its_checksum_is_not_operated_on() {
    let sandbox = Sandbox::new();
    let names = sandbox.add_shards(&files(&three_blocks().split(&[10, 12, 8])));
    sandbox.shell("cd set && sha256sum * > SHA256SUMS").ok();
    sandbox.gguf("split set --shards 2 -o resharded/").ok();
    sandbox.corrupt(&names[1]);
    sandbox.refuses("edit set --drop-blocks 1 --in-place", 1, "checksum-mismatch");
    sandbox.corrupt("resharded/m-00002-of-00002.gguf");
    sandbox.refuses("edit resharded --drop-blocks 2 --in-place", 1, "checksum-mismatch");
}

#[test]
fn the_undo_file_of_earlier_edits_is_kept_under_another_name() {
    let sandbox = holding(&three_blocks());
    sandbox.gguf("edit m.gguf --set llama.context_length=128").ok();
    let undo = sandbox.read("m.gguf.undo");
    sandbox.gguf("edit m.gguf --drop-blocks 1 --in-place").ok().says("m.gguf.2.undo");
    sandbox.gguf("edit m.gguf --undo").ok().says("nothing to undo");
    assert_is(&sandbox, "m.gguf", &without_middle_block().with_key("llama.context_length", 128));
    assert_eq!(sandbox.read("m.gguf.2.undo"), undo);
}

#[test]
fn shards_in_several_folders_are_refused() {
    let sandbox = Sandbox::new();
    let names = sandbox.add_shards(&files(&three_blocks().split(&[15, 15])));
    sandbox.rename(&names[1], "m-00002-of-00002.gguf");
    let arguments = format!("edit {} m-00002-of-00002.gguf --drop-blocks 1 --in-place", names[0]);
    sandbox.refuses_first(&arguments, 3, "not-movable");
}

#[test]
fn the_stored_samples_are_finished_and_undone() {
    let sample = |name: &str| {
        let sandbox = Sandbox::new();
        let (sample, tiny) = (fixture("surgery-v2").join(name), fixture("tiny"));
        sandbox.shell(&format!(
            "cp -r '{}' set; cp -r '{}' tiny",
            sample.display(),
            tiny.display()
        ));
        sandbox.gguf("verify set").exits(1).says("--resume --in-place").says("changes 10 tensors");
        sandbox
    };
    for name in ["moving", "released"] {
        let sandbox = sample(name);
        sandbox.gguf("edit set --resume").ok().says("dropped block 1");
        sandbox.gguf("edit tiny --drop-blocks 1 -o expected/").ok();
        sandbox.shell("diff -r -x '*.origin' set expected").ok();
        sandbox.gguf("repair set --from tiny").exits(1).says("you have dropped or taken tensors");
    }
    let sandbox = sample("moving");
    sandbox.gguf("edit set --abort").ok();
    sandbox.shell("diff -r -x SHA256SUMS set tiny").ok();

    // A shard that stays is checked while the job can still be undone.
    let sandbox = sample("moving");
    fs::hard_link(sandbox.path("set/tiny-00001-of-00003.gguf"), sandbox.path("backup")).unwrap();
    sandbox.refuses("edit set --resume", 3, "not-editable");
    sandbox.remove("backup");
    sandbox.gguf("edit tiny --set general.name=other -o other/").ok();
    sandbox.rename("other/tiny-00001-of-00003.gguf", "set/tiny-00001-of-00003.gguf");
    sandbox.refuses("edit set --resume", 3, "input-changed");
    sandbox.gguf("edit set --abort").ok();

    // Without the dropped bytes, the job can go on but not back.
    let sandbox = sample("moving");
    sandbox.remove("set/tiny.gguf.surgery.dropped-tensors.partial");
    sandbox.refuses("edit set --abort", 1, "data-lost");
    sandbox.rename("set/tiny-00003-of-00003.gguf.edit-output.partial", "aside");
    sandbox.refuses("edit set --resume", 1, "data-lost");
    sandbox.rename("aside", "set/tiny-00003-of-00003.gguf.edit-output.partial");
    sandbox.gguf("edit set --resume").ok();
    sandbox.gguf("edit tiny --drop-blocks 1 -o expected/").ok();
    sandbox.shell("diff -r -x '*.origin' set expected").ok();

    for damage in ["truncate -s 0", "shred --iterations 1 --exact"] {
        let sandbox = sample("moving");
        sandbox.shell(&format!("{damage} set/*.dropped-tensors.partial")).ok();
        sandbox.gguf("edit set --resume").ok();
        sandbox.gguf("edit tiny --drop-blocks 1 -o expected/").ok();
        sandbox.shell("diff -r -x '*.origin' -x '*.dropped-tensors.*' set expected").ok();
    }

    // The data is read again, because the run that verified it may be long ago.
    let sandbox = sample("released");
    sandbox.corrupt("set/tiny-00002-of-00003.gguf.edit-output");
    sandbox.refuses("edit set --resume", 1, "data-lost");

    // A shard that was missing has been downloaded again, and must not be joined to new headers.
    let sandbox = sample("released");
    sandbox.shell("cp tiny/tiny-00001-* tiny/tiny-00002-* set").ok();
    sandbox.refuses("edit set --resume", 3, "output-exists");
    sandbox.refuses("edit set --abort", 3, "job-conflict");
}

#[test]
fn a_block_that_has_no_tensors_can_be_dropped() {
    let sandbox = holding(&three_blocks().with_key("llama.block_count", 4));
    sandbox.gguf("edit m.gguf --drop-blocks 3 --in-place").ok();
    assert_is(&sandbox, "m.gguf", &three_blocks());
}

#[test]
fn checksums_that_the_user_asks_for_cover_the_shards_that_stay() {
    let sandbox = Sandbox::new();
    let names = sandbox.add_shards(&files(&three_blocks().split(&[10, 12, 8])));
    sandbox.shell("cd set && sha256sum * > SHA256SUMS").ok();
    sandbox.corrupt(&names[2]);
    for flag in ["--require-checksums", "--checksums set/SHA256SUMS"] {
        let arguments = format!("edit set --drop-blocks 1 --in-place {flag}");
        sandbox.refuses(&arguments, 1, "checksum-mismatch");
    }
}

#[test]
#[ignore = "needs strace"]
fn a_kill_while_the_checksums_are_renewed_does_not_drop_a_second_block() {
    let arguments = "edit m.gguf --drop-blocks 1 --in-place --write-checksum";
    for nth in 1.. {
        let sandbox = holding(&three_blocks());
        sandbox.shell("sha256sum m.gguf > SHA256SUMS").ok();
        let kill = format!("strace -f -o /dev/null -e inject=fsync:signal=KILL:when={nth}");
        let has_ended =
            sandbox.shell(&format!("{kill} $GGUF {arguments}; exit $?")).0.status.success();
        if !has_ended {
            sandbox.gguf(arguments).ok();
        }
        assert_is(&sandbox, "m.gguf", &without_middle_block());
        sandbox.shell("sha256sum -c SHA256SUMS && $GGUF verify m.gguf").ok();
        if has_ended {
            assert!(nth > 10, "the edit was hardly ever interrupted");
            break;
        }
    }
}

#[test]
#[ignore = "needs strace"]
fn a_job_waits_for_a_shard_that_was_moved_away() {
    let sandbox = Sandbox::new();
    let names = sandbox.add_shards(&files(&three_blocks().split(&[10, 12, 8])));
    sandbox.write("donor.gguf", as_halves(&three_blocks()).bytes());
    let kill = "strace -f -o /dev/null -e inject=renameat2:signal=KILL:when=1";
    let take = "edit set --take blk.1.attn_q.weight --from donor.gguf --in-place";
    sandbox.shell(&format!("{kill} $GGUF {take}"));
    sandbox.rename(&names[2], "away");
    sandbox.refuses("edit set --resume", 1, "shard-missing");
    sandbox.rename("away", &names[2]);
    sandbox.gguf("edit set --resume").ok();
    sandbox.gguf("update set --from donor.gguf").exits(1).says("dropped or taken tensors");
}
