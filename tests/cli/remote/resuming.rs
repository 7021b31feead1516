//! Downloads that are taken up again or undone.

use super::*;

#[test]
fn a_shard_that_fails_its_checksum_is_fetched_once_more_and_then_named() {
    let (sandbox, hub, expected) = serving_large(6_000_000);
    let second = crate::support::sha256(&sandbox.read("hub/m-00002-of-00003.gguf"));
    let spoil = |mut times: usize| {
        let second = second.clone();
        hub.play(move |request| {
            let is_end = request.path.ends_with(&second) && request.range()?.end > 24_000_000;
            times = times.checked_sub(usize::from(is_end))?;
            is_end.then_some(Fault::FlipLastByte)
        });
    };
    let one_more_shard = 24_000_000 + 17 * MIB;
    spoil(1);
    sandbox.gguf("merge hf://user/repo").ok().says("downloading it once more");
    assert!(sandbox.read("m.gguf") == expected);
    assert!(hub.state().bytes_sent < expected.len() as u64 + one_more_shard);
    sandbox.remove("m.gguf");

    spoil(2);
    let json = sandbox.gguf("merge hf://user/repo --json").exits(1).json();
    assert_eq!(findings(&json)[0], ("checksum-mismatch", "hf://user/repo/m-00002-of-00003.gguf"));
    assert!(!sandbox.exists("m.gguf"));
    spoil(0);
    sandbox.gguf("merge hf://user/repo").ok();
    assert!(sandbox.read("m.gguf") == expected && hub.state().bytes_sent < one_more_shard);

    spoil(1);
    let run = sandbox.gguf("merge hf://user/repo -o -").exits(1);
    assert!(run.0.stdout.len() < 50_000_000);
}

/// Leaves 64 MiB of a download verified.
fn interrupt(sandbox: &Sandbox, hub: &Hub, address: &str) {
    let mut asked = 0;
    hub.play(move |request| {
        asked += request.range().map_or(0, |range| range.end - range.start);
        (asked > 66 * MIB).then_some(Fault::Hangup)
    });
    sandbox.gguf(&format!("merge {address} --threads 1")).exits(3).says("to finish");
    hub.play(|_| None);
}

#[test]
fn a_download_resumes_at_its_own_commit_without_fetching_verified_data_again() {
    let (sandbox, hub, expected) = serving_large(6_000_000);
    interrupt(&sandbox, &hub, "hf://user/repo");
    let (newer, newer_whole) = large_set(6_000_000, 2);
    put(&sandbox, "hub2", &newer);
    hub.publish(&sandbox.path("hub2"));
    sandbox.gguf("inspect m.gguf.partial").exits(1).says("gguf merge hf://user/repo/m-00001-of");

    let json = sandbox.gguf("merge hf://user/repo --json").ok().json();
    assert_eq!(
        (&json["commit"], &json["resumed_bytes"]),
        (&commit_id(0).into(), &(64 * MIB).into())
    );
    assert!(sandbox.read("m.gguf") == expected);
    assert!(hub.state().bytes_sent < expected.len() as u64 - 63 * MIB);
    assert_only(&sandbox, "m.gguf m.gguf.origin");

    // The output is held against the checksums, and so is known to be of another commit.
    hub.play(|_| None);
    sandbox.refuses("merge hf://user/repo", 3, "output-exists");
    sandbox.gguf(&format!("merge hf://user/repo@{}", commit_id(0))).ok().says("there already");
    assert!(hub.state().bytes_sent < MIB);
    sandbox.gguf("merge hf://user/repo --force").ok();
    assert!(sandbox.read("m.gguf") == newer_whole);
}

#[test]
fn a_plain_download_resumes_only_while_the_server_has_the_same_file() {
    let (sandbox, hub, expected) = serving_large(6_000_000);
    let address = format!("{}/plain/m-00001-of-00003.gguf", hub.files_url);
    interrupt(&sandbox, &hub, &address);
    sandbox.gguf(&format!("merge {address}")).ok();
    assert!(sandbox.read("m.gguf") == expected && hub.state().bytes_sent < 8 * MIB);
    sandbox.remove("m.gguf");

    interrupt(&sandbox, &hub, &address);
    let (newer, newer_whole) = large_set(6_000_000, 2);
    put(&sandbox, "hub2", &newer);
    hub.publish(&sandbox.path("hub2"));
    sandbox.gguf(&format!("merge {address}")).ok().says("has changed");
    assert!(sandbox.read("m.gguf") == newer_whole);
    sandbox.remove("m.gguf");
    sandbox.remove("m.gguf.origin");

    interrupt(&sandbox, &hub, "hf://user/repo");
    sandbox.gguf("merge hf://user/repo --abort").ok();
    assert_only(&sandbox, "");
}

#[test]
fn a_download_is_undone_without_its_server() {
    let (sandbox, hub, _) = serving_large(6_000_000);
    interrupt(&sandbox, &hub, "hf://user/repo");
    hub.play(|request| request.path.contains("resolve").then(|| Fault::Status(404, String::new())));
    sandbox.gguf("merge hf://user/repo").exits(3).says(&commit_id(0)).says("--abort");
    sandbox.shell("HF_HUB_OFFLINE=1 $GGUF merge hf://user/repo:Q8_0 --abort").exits(3);
    sandbox.shell("HF_HUB_OFFLINE=1 $GGUF merge hf://user/repo --abort").ok();
    assert_only(&sandbox, "");
}
