//! `gguf update --in-place`.

use super::updating::{upload, with_new_tensor};
use super::*;
use crate::support::mount::Mount;
use crate::support::sha256;

const UPDATE: &str = "update set --from hf://user/repo --in-place";

/// The name of the model is the same, and every tensor is new.
fn retrained() -> Model {
    random_model(2)
}

#[test]
fn it_says_first_that_the_old_version_will_be_gone() {
    for counts in [&[2, 2, 2][..], &[3, 3], &[1, 1, 2, 2]] {
        let (sandbox, hub, _) = serving_with_copy(&random_model(1));
        let new = upload(&sandbox, &hub, &retrained(), counts);
        let before = sandbox.state();
        sandbox.gguf(&format!("{UPDATE} -n")).ok().says("the old version will be gone");
        assert_eq!(sandbox.state(), before);
        sandbox.gguf(UPDATE).ok().says("the old version will be gone").says("updated");
        assert_set_is(&sandbox, &new);
    }
}

#[test]
fn tensors_that_move_to_a_later_shard_are_not_fetched() {
    let (sandbox, hub, _) = serving_with_copy(&random_model(1));
    let new = upload(&sandbox, &hub, &with_new_tensor(random_model(1)), &[1, 2, 3]);
    fetching(&sandbox, &hub, UPDATE, 3 * MIB);
    assert_set_is(&sandbox, &new);
}

#[test]
fn an_old_shard_stays_until_its_successor_is_right_and_no_mix_can_be_loaded() {
    let (sandbox, hub, old) = serving_with_copy(&random_model(1));
    let new = upload(&sandbox, &hub, &retrained(), &[2, 2, 2]);
    let second = sha256(&new[1]);
    hub.play(move |request| {
        (is_for_data(request) && request.path.ends_with(&second)).then_some(Fault::FlipLastByte)
    });
    sandbox.gguf(UPDATE).exits(1).says("the old file was kept").says("--in-place");
    assert!(!sandbox.exists(&shard(1)));
    assert!(sandbox.read(shard(2)) == old[1] && sandbox.read(shard(3)) == old[2]);
    sandbox.gguf("verify set").exits(1).says("is unfinished");
    sandbox.gguf("list set").ok().says("is unfinished").never_says("download it into");
    sandbox.refuses("update set --abort", 3, "job-conflict");

    // The job goes on in place without being told, and keeps the shard that it has.
    let json = fetching(&sandbox, &hub, "update set", 4 * MIB);
    assert!(findings(&json).iter().any(|(code, _)| *code == "old-version-goes"), "{json:#}");
    assert_set_is(&sandbox, &new);
}

#[test]
fn a_source_without_checksums_is_refused() {
    let (sandbox, hub, _) = serving_with_copy(&random_model(1));
    upload(&sandbox, &hub, &retrained(), &[2, 2, 2]);
    let from = format!("{}/plain/m-00001-of-00003.gguf", hub.files_url);
    sandbox.refuses_first(&format!("update set --from {from} --in-place"), 1, "checksum-missing");
}

#[test]
#[ignore = "needs root"]
fn a_set_needs_room_for_one_shard_and_one_file_for_all_of_itself() {
    let (sandbox, hub, old) = serving_with_copy(&random_model(1));
    let new = upload(&sandbox, &hub, &retrained(), &[2, 2, 2]);
    let _disk = Mount::tmpfs(&sandbox, "set", "10m");
    sandbox.write("set/m.gguf", random_model(1).bytes());
    let json = sandbox.refuses_first(UPDATE, 3, "no-space");
    assert_mentions(&json, "it needs 7.3 MB");
    assert_mentions(&json, "never overwrites");
    sandbox.remove("set/m.gguf");

    put(&sandbox, "set", &old);
    assert_mentions(
        &sandbox.refuses_first("update set --from hf://user/repo", 3, "no-space"),
        "--in-place",
    );
    sandbox.shell("mkdir set/backup && ln set/*.gguf set/backup").ok();
    assert_mentions(&sandbox.refuses_first(UPDATE, 3, "no-space"), "hard link");
    sandbox.shell("rm -r set/backup").ok();
    sandbox.gguf(UPDATE).ok();
    assert_set_is(&sandbox, &new);
}

#[test]
fn a_job_that_has_deleted_shards_takes_no_source_that_is_divided_in_another_way() {
    let (sandbox, hub, _) = serving_with_copy(&random_model(1));
    let new = upload(&sandbox, &hub, &retrained(), &[2, 2, 2]);
    let last = sha256(&new[2]);
    hub.play(move |request| {
        (is_for_data(request) && request.path.ends_with(&last)).then_some(Fault::FlipLastByte)
    });
    sandbox.gguf(UPDATE).exits(1);
    for (number, shard) in (1..).zip(files(&retrained().split(&[3, 3]))) {
        sandbox.write(format!("two/m-0000{number}-of-00002.gguf"), shard);
    }
    sandbox.shell("cd two && sha256sum * >SHA256SUMS").ok();
    sandbox.gguf("update set --from two --force").exits(3).says("the source now has 2");
    hub.play(|_| None);
    sandbox.gguf(&format!("{UPDATE} --force")).ok();
    assert_set_is(&sandbox, &new);
}
