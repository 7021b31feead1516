//! Undoing a repair or an update, also from the files that an earlier release has stored.

use super::kept_bytes::RECORD;
use super::updating::record_checksums;
use super::updating::upload;
use super::*;

pub(super) fn with_sample(name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let (sample, source) = (fixture(name), fixture("tiny"));
    sandbox
        .shell(&format!("cp -r '{}' set && cp -r '{}' tiny", sample.display(), source.display()))
        .ok();
    sandbox
}

#[test]
fn the_stored_undo_files_are_undone() {
    for verb in ["repair", "update"] {
        let (sandbox, expected) = (with_sample(&format!("kept-v1/{verb}")), Sandbox::with_set());
        expected.edit(SHARDS[1], |bytes| bytes[6000] ^= 1);
        if verb == "repair" {
            expected.edit(SHARDS[2], |bytes| bytes.extend(b"extra\n"));
        }
        assert_eq!(sandbox.gguf(&format!("{verb} set --undo --json")).ok().json()["undone"], true);
        assert!(SHARDS.iter().all(|shard| sandbox.read(shard) == expected.read(shard)));
    }
}

#[test]
fn no_damage_to_a_journal_of_version_1_lets_an_abort_delete_a_verified_file() {
    let sandbox = with_sample("repair-v1/update");
    sandbox.shell("touch -d @1700000000 set/*").ok();
    // This is the moment at which one name has been made empty.
    sandbox.remove(SHARDS[1]);
    let name = format!("{}.repair-journal", SHARDS[0]);
    let journal = sandbox.read(&name);
    for at in (0..journal.len()).step_by(3) {
        sandbox.write(&name, &journal);
        sandbox.edit(&name, |bytes| bytes[at] ^= 1);
        let before = sandbox.state();
        assert!(!sandbox.gguf("update set --abort").0.status.success(), "{at}");
        assert_eq!(sandbox.state(), before, "{at}");
    }
}

#[test]
fn an_undo_file_cannot_write_to_a_file_that_is_not_of_the_model() {
    let sandbox = with_sample("kept-v1/repair");
    sandbox.write("set/m.gguf", whole());
    sandbox.rename(&format!("{}.repair-undo", SHARDS[0]), "set/m.gguf.repair-undo");
    sandbox.refuses_first("repair set/m.gguf --undo", 1, "bad-journal");
}

#[test]
fn an_undone_update_gives_the_old_checksums_back_and_vouches_for_no_damage() {
    let (sandbox, hub, _) = serving_with_copy(&random_model(1));
    record_checksums(&sandbox);
    sandbox.corrupt(&shard(1));
    let (list, record) = (sandbox.read("set/SHA256SUMS"), sandbox.read(RECORD));
    upload(&sandbox, &hub, &random_model(2), &[2, 2, 2]);
    sandbox.shell("$GGUF update set --from hub-* && $GGUF update set --undo").ok();
    assert!(sandbox.read("set/SHA256SUMS") == list && sandbox.read(RECORD) == record);
    sandbox.refuses("verify set", 1, "checksum-mismatch");
}

#[test]
fn an_edited_file_matches_its_list_after_an_update_of_keys_is_undone() {
    let sandbox = with_sample("whole");
    let long_key = format!("general.description={}", "x".repeat(9000));
    sandbox.gguf(&format!("edit set/tiny.gguf --set {long_key} -o new.gguf")).ok();
    sandbox.shell("rm new.gguf.undo && cd set && sha256sum tiny.gguf >SHA256SUMS").ok();
    sandbox.gguf("edit set/tiny.gguf --set general.name=mine --write-checksum").ok();
    sandbox.gguf("update set/tiny.gguf --from new.gguf").ok();
    sandbox.gguf("update set/tiny.gguf --undo").ok();
    sandbox.shell("cd set && sha256sum -c SHA256SUMS").ok();
}

/// `set/` has the tiny model as one file, and `new.gguf` is a version with another name.
fn with_new_keys() -> Sandbox {
    let sandbox = with_sample("whole");
    sandbox
        .shell(
            "$GGUF edit set/tiny.gguf --set general.name=v2 -o new.gguf && rm *.undo set/aligned*",
        )
        .ok();
    sandbox
}

#[test]
fn an_undone_update_of_keys_vouches_for_no_damaged_key() {
    let sandbox = with_new_keys();
    sandbox
        .shell("cd set && sha256sum tiny.gguf >SHA256SUMS && sed -i '0,/tiny/s//uiny/' tiny.gguf")
        .ok();
    sandbox.gguf("edit set/tiny.gguf --set general.author=me").ok();
    sandbox.shell("$GGUF update set --from new.gguf && $GGUF update set --undo").ok();
    sandbox.refuses("verify set", 1, "checksum-mismatch");
}

#[test]
fn a_list_from_after_an_update_is_renewed_by_its_undoing() {
    let sandbox = with_new_keys();
    sandbox.gguf("update set --from new.gguf").ok();
    sandbox.shell("cd set && sha256sum tiny.gguf >SHA256SUMS").ok();
    sandbox.gguf("update set --undo").ok();
    sandbox.shell("cd set && sha256sum -c SHA256SUMS").ok();
}

#[test]
fn the_list_of_one_shard_is_right_after_an_update_to_other_names_is_undone() {
    let sandbox = with_sample("tiny");
    sandbox
        .shell("cd set && rm SHA256SUMS && for f in *.gguf; do sha256sum $f >$f.sha256; done")
        .ok();
    sandbox.gguf("merge tiny -o new.gguf").ok();
    sandbox.corrupt("new.gguf");
    sandbox.shell("$GGUF update set --from new.gguf && $GGUF verify set --strict").ok();
    sandbox.gguf("update set --undo").ok();
    sandbox.shell("cd set && sha256sum -c *.sha256").ok();
}

#[test]
fn no_run_of_zeros_in_an_undo_file_gives_a_mix_of_two_versions() {
    let undo = format!("{}.update-undo", SHARDS[0]);
    let updated = || {
        let sandbox = with_sample("tiny");
        sandbox.shell("rm */SHA256SUMS").ok();
        SHARDS[1..].iter().for_each(|shard| sandbox.corrupt(&shard.replace("set/", "tiny/")));
        let old = SHARDS.map(|shard| sandbox.read(shard));
        sandbox.gguf("update set --from tiny").ok();
        (sandbox, old)
    };
    for start in (16..updated().0.read(&undo).len()).step_by(24) {
        let (sandbox, old) = updated();
        let new = SHARDS.map(|shard| sandbox.read(shard));
        sandbox
            .shell(&format!("dd if=/dev/zero of={undo} bs=1 seek={start} count=64 conv=notrunc"))
            .ok();
        let is_undone = sandbox.gguf("update set --undo").0.status.success();
        assert!(
            SHARDS.map(|shard| sandbox.read(shard)) == if is_undone { old } else { new },
            "at {start}"
        );
    }
}

#[test]
fn edits_stay_known_when_an_update_that_left_the_first_shard_alone_is_undone() {
    let sandbox = with_sample("tiny");
    sandbox.shell("rm */SHA256SUMS && $GGUF edit set --set general.name=mine").ok();
    for shard in &SHARDS[1..] {
        sandbox.corrupt(&shard.replace("set/", "tiny/"));
        sandbox.gguf("update set --from tiny").ok();
    }
    sandbox.gguf("update set --undo").ok();
    sandbox.gguf("verify set").ok().says("changed keys: general.name");
}

#[test]
fn an_empty_journal_of_an_edit_does_not_stop_the_undoing_of_an_update() {
    let sandbox = with_new_keys();
    let old = sandbox.read("set/tiny.gguf");
    sandbox.gguf("update set --from new.gguf").ok();
    sandbox.shell("touch set/tiny.gguf.edit-journal && $GGUF update set --undo").ok();
    assert!(sandbox.read("set/tiny.gguf") == old);
}

#[test]
fn an_old_version_that_is_partly_gone_is_not_offered_back() {
    let sandbox = with_sample("repair-v1/update");
    sandbox.shell("touch -d @1700000000 set/* && rm tiny/SHA256SUMS").ok();
    sandbox.remove(SHARDS[1]);
    sandbox.gguf("update set").ok().never_says("--undo");
    sandbox.refuses("update set --undo", 1, "data-lost");
}

#[test]
fn an_edit_stays_known_through_a_repair_and_its_undoing() {
    let (sandbox, _, _) = serving_with_copy(&random_model(1));
    sandbox.edit(&shard(1), |bytes| bytes[400_000..700_000].fill(0xFF));
    sandbox.gguf("edit set --set general.name=mine").ok();
    sandbox.gguf("repair set --from hub").ok();
    sandbox.gguf("edit set --set general.name=other -n").ok();
    sandbox.gguf("repair set --undo").ok();
    sandbox.gguf("edit set --undo").ok();
}
