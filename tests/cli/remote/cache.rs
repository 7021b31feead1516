//! Addresses on the Hub whose files are in the local cache.

use serde_json::json;

use super::*;
use crate::support::sha256;

pub const REPO: &str = "no-home/hub/models--user--repo";

/// Puts shards into the cache as Hugging Face's client does, and returns the paths of their blobs.
pub fn cache(sandbox: &Sandbox, commit: usize, numbers: &[usize]) -> Vec<String> {
    let commit = commit_id(commit);
    sandbox.write(format!("{REPO}/refs/main"), &commit);
    let add = |number: &usize| {
        let name = format!("m-0000{number}-of-00003.gguf");
        let bytes = sandbox.read(format!("hub/{name}"));
        let blob = format!("blobs/{}", sha256(&bytes));
        sandbox.write(format!("{REPO}/{blob}"), bytes);
        sandbox.symlink(&format!("{REPO}/snapshots/{commit}/{name}"), format!("../../{blob}"));
        format!("{REPO}/{blob}")
    };
    numbers.iter().map(add).collect()
}

#[track_caller]
fn assert_fetches(sandbox: &Sandbox, hub: &Hub, expected: &[u8], shards: &[usize]) {
    hub.play(|_| None);
    sandbox.gguf("merge hf://user/repo --require-checksums").ok();
    assert!(sandbox.read("m.gguf") == expected);
    sandbox.remove("m.gguf");
    let len = |number| sandbox.read(format!("hub/m-0000{number}-of-00003.gguf")).len() as u64;
    // A file that has failed its checksum has its header read once more.
    let least: u64 = shards.iter().map(len).sum();
    assert!((least..=least + least / 10).contains(&hub.state().bytes_sent));
}

#[test]
fn only_what_the_cache_lacks_is_fetched() {
    let (sandbox, hub, expected) = serving_large(100_000);
    // The blob's name is what counts, so the snapshot may be that of another commit.
    let blobs = cache(&sandbox, 7, &[1, 3]);
    assert_fetches(&sandbox, &hub, &expected, &[2]);
    sandbox.edit(&blobs[1], |bytes| bytes.truncate(1000));
    assert_fetches(&sandbox, &hub, &expected, &[2, 3]);
}

#[test]
fn a_damaged_copy_is_named_or_fetched_again() {
    let (sandbox, hub, expected) = serving_large(100_000);
    let blobs = cache(&sandbox, 0, &[1, 2, 3]);
    sandbox.corrupt(&blobs[1]);
    let damaged = sandbox.read(&blobs[1]);
    sandbox
        .gguf("verify hf://user/repo -v")
        .exits(1)
        .says(&blobs[1])
        .never_says("tell the publisher");
    sandbox
        .shell("HF_HUB_OFFLINE=1 $GGUF merge hf://user/repo -o off.gguf")
        .exits(1)
        .says("--force-download");
    assert_fetches(&sandbox, &hub, &expected, &[2]);
    assert!(sandbox.read(&blobs[1]) == damaged, "the cache is only read");

    sandbox.edit(&blobs[1], |bytes| bytes[..8].fill(0));
    assert_fetches(&sandbox, &hub, &expected, &[2]);
    sandbox.gguf("verify hf://user/repo").ok().says("its copy in the cache is damaged");
}

#[test]
fn a_damaged_copy_decides_no_comparison_with_the_hub_and_gives_no_digest() {
    let (sandbox, _, expected) = serving_large(100_000);
    sandbox.write("good.gguf", expected);
    let blobs = cache(&sandbox, 0, &[1, 2, 3]);
    sandbox.corrupt(&blobs[1]);
    sandbox.gguf("hash hf://user/repo").exits(1).says(&blobs[1]);
    sandbox.shell("HF_HUB_OFFLINE=1 $GGUF verify good.gguf --against hf://user/repo").exits(1);
    sandbox.edit(&blobs[0], |bytes| bytes[32] ^= 1);
    sandbox.gguf("verify good.gguf --against hf://user/repo").ok();
}

#[test]
fn an_output_does_not_replace_the_copy_that_is_read() {
    let (sandbox, _, _) = serving_large(1000);
    let blobs = cache(&sandbox, 0, &[1, 2, 3]);
    let before = sandbox.state();
    for output in
        [blobs[0].clone(), format!("{REPO}/snapshots/{}/m-00002-of-00003.gguf", commit_id(0))]
    {
        let run = sandbox.gguf(&format!("merge hf://user/repo -o {output} --force"));
        assert!(!run.0.status.success());
        assert_eq!(sandbox.state(), before);
    }
}

#[test]
fn offline_the_cache_is_all_that_there_is() {
    let (mut sandbox, hub, expected) = serving_large(100_000);
    sandbox.set_env("HF_HUB_OFFLINE", "1");
    assert_mentions(&sandbox.refuses("inspect hf://user/repo", 3, "network-error"), "cache");
    cache(&sandbox, 0, &[1, 2]);
    assert_mentions(&sandbox.refuses("merge hf://user/repo", 1, "shard-missing"), "HF_HUB_OFFLINE");
    cache(&sandbox, 0, &[3]);
    assert_fetches(&sandbox, &hub, &expected, &[]);

    // A later upload of another file has moved the branch.
    sandbox.write(format!("{REPO}/refs/main"), commit_id(1));
    sandbox.write(format!("{REPO}/snapshots/{}/README.md", commit_id(1)), "text");
    assert_fetches(&sandbox, &hub, &expected, &[]);
    sandbox.gguf("inspect hf://user/repo").ok().says("from the older commit");
    sandbox.gguf(&format!("verify hf://user/repo@{} -v", commit_id(0))).ok().says("3 of 3 match");
    sandbox.refuses(&format!("inspect hf://user/repo@{}", commit_id(1)), 3, "network-error");
    assert_eq!(hub.state().requests.len(), 0);
}

#[test]
fn offline_a_cached_file_is_not_taken_for_a_second_copy_of_itself() {
    let (mut sandbox, _) = serving_tiny();
    sandbox.set_env("HF_HUB_OFFLINE", "1");
    let file = format!("{REPO}/snapshots/{}/m.gguf", commit_id(0));
    sandbox.write(&file, whole());
    sandbox.gguf(&format!("verify {file} --against hf://user/repo")).says("not a copy");
}

#[test]
fn a_walk_of_the_cache_shows_addresses() {
    let (sandbox, _, _) = serving_large(1000);
    cache(&sandbox, 0, &[1, 2, 3]);
    sandbox.write(format!("{REPO}/snapshots/{}/old.gguf", commit_id(1)), whole());
    let json = sandbox.gguf("verify -r no-home --json").ok().json();
    let names: Vec<_> = json["models"].as_array().unwrap().iter().map(|m| &m["name"]).collect();
    let old = format!("hf://user/repo@{}/old.gguf", commit_id(1));
    assert_eq!(json!(names), json!(["hf://user/repo", old]));
    sandbox.gguf("verify -r no-home").ok().says("  hf://user/repo ");
}

#[test]
fn a_name_without_its_scheme_gets_a_suggestion_and_no_request() {
    let (sandbox, hub) = serving_tiny();
    for (path, address) in [
        ("user/repo:Q4_K_M", "hf://user/repo:Q4_K_M"),
        ("hf.co/user/repo", "hf://user/repo"),
        ("hf.co/user/repo:Q8_0", "hf://user/repo:Q8_0"),
        ("huggingface.co/user/repo/blob/main/a/m.gguf", "hf://user/repo/a/m.gguf"),
    ] {
        for verb in ["inspect", "verify", "merge", "hash"] {
            sandbox
                .gguf(&format!("{verb} {path}"))
                .exits(3)
                .says(&format!("did you mean {address}?"));
        }
    }
    sandbox.gguf("inspect models/m.gguf").exits(3).never_says("did you mean");
    assert_eq!(hub.state().requests.len(), 0);
}

#[test]
#[ignore = "needs the hf command"]
fn what_the_real_client_has_cached_is_not_fetched_again() {
    let (sandbox, hub, expected) = serving_large(100_000);
    sandbox.shell("hf download user/repo").ok();
    assert_fetches(&sandbox, &hub, &expected, &[]);
    sandbox.shell("HF_HUB_OFFLINE=1 $GGUF verify hf://user/repo --require-checksums").ok();
    sandbox.shell("for f in no-home/hub/*/snapshots/*/*; do cp $f x && mv x $f; done").ok();
    sandbox.shell("HF_HUB_OFFLINE=1 $GGUF verify hf://user/repo --require-checksums").ok();

    let address = "hf://user/repo/m-00002-of-00003.gguf";
    sandbox.shell("rm -r no-home && hf download user/repo").ok();
    sandbox.shell("printf XXXX | dd of=$(echo no-home/hub/*/snapshots/*/m-00002*) bs=1 seek=9000 conv=notrunc").ok();
    let advice = format!("hf download --force-download {address}");
    sandbox.gguf("verify hf://user/repo").exits(1).says(&advice);
    sandbox.shell(&format!("{advice} && $GGUF verify hf://user/repo")).ok();

    let verify = "$GGUF verify no-home/hub/*/snapshots/*";
    sandbox.shell("truncate -s 9000 no-home/hub/*/snapshots/*/m-00002*").ok();
    sandbox.shell(&format!("{verify} | grep '^ *hf download' | sh && {verify}")).ok();
}

#[test]
fn offline_the_name_of_a_shared_blob_is_not_taken_for_a_checksum() {
    let (mut sandbox, _hub, _) = serving_large(100_000);
    sandbox.set_env("HF_HUB_OFFLINE", "1");
    let blob = cache(&sandbox, 1, &[1, 2, 3]).remove(1);
    let xet_hash = sha256(blob.as_bytes());
    let shared = format!("blobs/{}/{xet_hash}", &xet_hash[..2]);
    sandbox.rename(&blob, &format!("no-home/hub/{shared}"));
    let entry = format!("{REPO}/snapshots/{}/m-00002-of-00003.gguf", commit_id(1));
    sandbox.remove(&entry);
    sandbox.symlink(&entry, format!("../../../{shared}"));
    sandbox.gguf("verify hf://user/repo").ok().says("2 of 3 match");
}

#[test]
fn a_damaged_file_in_the_cache_is_replaced_and_not_deleted() {
    let (sandbox, _hub, _) = serving_large(100_000);
    let blobs = cache(&sandbox, 1, &[1, 2, 3]);
    let snapshot = format!("{REPO}/snapshots/{}", commit_id(1));
    let file = format!("hf://user/repo@{}/m-00002-of-00003.gguf", commit_id(1));
    sandbox.corrupt(&blobs[2]);
    for flag in ["--tensors", "--algorithm xxh64"] {
        sandbox.gguf(&format!("hash hf://user/repo {flag}")).exits(1).says("--force-download");
    }
    let damages: [fn(&mut Vec<u8>); 2] = [|bytes| bytes[9000] ^= 1, |bytes| bytes.truncate(9000)];
    for damage in damages {
        sandbox.edit(&blobs[1], damage);
        for verb in ["verify", "merge"] {
            let run = sandbox.gguf(&format!("{verb} {snapshot}")).exits(1);
            run.says(&format!("hf download --force-download {file}")).never_says("delete");
        }
    }
}

#[test]
fn what_ollama_or_another_repository_holds_is_not_fetched() {
    let (sandbox, hub, expected) = serving_large(100_000);
    let hold = |number: usize, start: &str| {
        let bytes = sandbox.read(format!("hub/m-0000{number}-of-00003.gguf"));
        let path = format!("{start}{}", sha256(&bytes));
        sandbox.write(&path, bytes);
        path
    };
    let of_ollama = hold(1, "ollama/blobs/sha256-");
    let of_other = hold(3, "no-home/hub/models--other--name/blobs/");
    assert_fetches(&sandbox, &hub, &expected, &[2]);
    sandbox.edit(&of_other, |bytes| bytes.truncate(1000));
    assert_fetches(&sandbox, &hub, &expected, &[2, 3]);

    sandbox.corrupt(&of_ollama);
    let run = sandbox.gguf("verify hf://user/repo -v").exits(1).says(&of_ollama);
    run.says("ollama pull").never_says("hf download");
    sandbox.gguf("merge hf://user/repo").ok();
    assert!(sandbox.read("m.gguf") == expected);
}
