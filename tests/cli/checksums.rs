//! Published checksums are found unasked, and a bad download never gets through.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::support::{SHARDS, Sandbox, assert_mentions, findings, sha256};

const COMMIT: &str = "0123456789012345678901234567890123456789";
const REPO: &str = "hub/models--us--tiny";

/// Each shard's name without its folder, and its SHA-256.
fn sums(sandbox: &Sandbox) -> [(&'static str, String); 3] {
    SHARDS.map(|shard| (&shard[4..], sha256(&sandbox.read(shard))))
}

fn list(sandbox: &Sandbox, line: impl Fn(&str, &str) -> String) -> String {
    sums(sandbox).iter().map(|(name, hash)| line(name, hash)).collect()
}

fn gnu(name: &str, hash: &str) -> String {
    format!("{hash}  {name}\n")
}

fn sidecar(sandbox: &Sandbox, name: &str, commit: &str, etag: &str, age: f64) {
    let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64() - age;
    sandbox.write(
        format!(".cache/huggingface/download/set/{name}.metadata"),
        format!("{commit}\n{etag}\n{time}\n"),
    );
}

fn tree(sandbox: &Sandbox) -> String {
    let entry = |shard: &str| {
        let bytes = sandbox.read(shard);
        (
            shard.to_owned(),
            serde_json::json!({"size": bytes.len(), "blob_id": COMMIT, "lfs_sha256": sha256(&bytes)}),
        )
    };
    serde_json::json!({"format_version": 1, "files": serde_json::Map::from_iter(SHARDS.map(entry))})
        .to_string()
}

/// Moves the set into a Hugging Face cache with shared blobs, and returns the snapshot's folder.
pub fn move_to_cache(sandbox: &Sandbox) -> String {
    let snapshot = format!("{REPO}/snapshots/{COMMIT}/set");
    for (shard, (name, hash)) in SHARDS.iter().zip(sums(sandbox)) {
        let xet = sha256(hash.as_bytes());
        sandbox.rename(shard, &format!("hub/blobs/{}/{xet}", &xet[..2]));
        sandbox
            .symlink(&format!("{REPO}/blobs/{hash}"), format!("../../blobs/{}/{xet}", &xet[..2]));
        sandbox.symlink(&format!("{snapshot}/{name}"), format!("../../../blobs/{hash}"));
    }
    snapshot
}

/// All three checksums are found and match; with one bit of `victim` flipped, that is refused.
#[track_caller]
fn assert_checked(sandbox: &Sandbox, model: &str, victim: &str) {
    let json =
        sandbox.gguf(&format!("merge {model} -o good --require-checksums --json")).ok().json();
    assert_eq!(json["checksums"], serde_json::json!({"known": 3, "matched": 3}));
    sandbox.corrupt(victim);
    // A store's blobs are never deleted.
    let delete = if victim.starts_with("blobs/") { "--force" } else { "--delete-splits" };
    let json = sandbox.refuses(&format!("merge {model} -o bad {delete}"), 1, "checksum-mismatch");
    assert_eq!(findings(&json), [("checksum-mismatch", victim)]);
}

#[test]
fn lists_beside_the_files() {
    for name in
        ["set/SHA256SUMS", "set/sha256sums.txt", "set/tiny.gguf.sha256", "set/checksums.sha256"]
    {
        let sandbox = Sandbox::with_set();
        sandbox.write(name, list(&sandbox, gnu));
        assert_checked(&sandbox, "set", SHARDS[1]);
    }
    let sandbox = Sandbox::with_set();
    sandbox.write(
        "SHA256SUMS",
        list(&sandbox, |name, hash| format!("{hash}  set/{name}\n{COMMIT}{:024}  Q8/{name}\n", 0)),
    );
    assert_checked(&sandbox, "set", SHARDS[1]);
}

#[test]
fn a_list_for_each_file_with_or_without_a_name() {
    let sandbox = Sandbox::with_set();
    let [one, two, three] = sums(&sandbox);
    sandbox.write(format!("{}.sha256", SHARDS[0]), &one.1);
    sandbox.write(format!("{}.sha256", SHARDS[1]), gnu("-", &two.1));
    sandbox.write(SHARDS[2].replace(".gguf", ".sha256"), gnu("its-old-name.gguf", &three.1));
    assert_checked(&sandbox, "set", SHARDS[2]);
}

#[test]
fn a_given_list_in_any_encoding() {
    let sandbox = Sandbox::with_set();
    let text = "\u{feff}# tiny\r\n\r\n".to_owned()
        + &list(&sandbox, |name, hash| {
            format!("SHA256 (D:\\x\\{name}) = {}\r\n", hash.to_uppercase())
        });
    let utf16 =
        |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
    for bytes in
        [text.clone().into_bytes(), utf16(&text, u16::to_le_bytes), utf16(&text, u16::to_be_bytes)]
    {
        let sandbox = Sandbox::with_set();
        sandbox.write("list", bytes);
        assert_checked(&sandbox, "set --checksums list", SHARDS[0]);
    }
    sandbox
        .shell("sha256sum set/* | $GGUF merge set --checksums /dev/stdin -v")
        .ok()
        .says("3 of 3 match");
}

#[test]
fn hugging_face_sidecars_even_after_a_copy() {
    for age in [0.0, 3600.0] {
        let sandbox = Sandbox::with_set();
        sums(&sandbox).iter().for_each(|(name, hash)| sidecar(&sandbox, name, COMMIT, hash, age));
        assert_checked(&sandbox, "set", SHARDS[1]);
    }
}

#[test]
fn a_git_object_id_is_not_taken_for_a_content_hash() {
    let sandbox = Sandbox::with_set();
    for (shard, (name, _)) in SHARDS.iter().zip(sums(&sandbox)) {
        let bytes = sandbox.read(shard);
        let id = sha256(&[format!("blob {}\0", bytes.len()).as_bytes(), &bytes].concat());
        sidecar(&sandbox, name, &"a".repeat(64), &id, 0.0);
    }
    assert_checked(&sandbox, "set", SHARDS[1]);
    sums(&sandbox).iter().for_each(|(name, _)| sidecar(&sandbox, name, COMMIT, COMMIT, 0.0));
    sandbox.refuses_first("merge set --require-checksums", 1, "checksum-missing");
}

#[test]
fn a_tree_listing_is_read_in_little_memory_and_never_cut_in_silence() {
    let sandbox = Sandbox::with_set();
    let verify = |files: &str| {
        let tree = format!(r#"{{"format_version": 1, "files": {{{files}}}}}"#);
        sandbox.write(format!(".cache/huggingface/trees/{COMMIT}.json"), tree);
        sandbox.shell("ulimit -d 131072; $GGUF merge set --dry-run --json")
    };
    let entry = |name: &str| format!(r#""{name}": {{"size": 1, "lfs_sha256": "{}"}}"#, sha256(b""));
    let junk = format!(r#""junk": {{"junk": [{}0]}}"#, "0,".repeat(3_000_000));
    verify(&format!("{junk}, {}", entry(SHARDS[0]))).exits(1).says("checksum-mismatch");

    let template = entry("@");
    let entries: Vec<_> = (0..200_001).map(|n| template.replace('@', &n.to_string())).collect();
    verify(&entries.join(",")).ok().says("not read for checksums: it has over 200,000 checksums");
}

#[test]
fn hugging_face_tree_listings() {
    let sandbox = Sandbox::with_set();
    sandbox.write(format!(".cache/huggingface/trees/{COMMIT}.json"), tree(&sandbox));
    assert_checked(&sandbox, "set", SHARDS[1]);
    sandbox.edit(SHARDS[0], |bytes| bytes.push(0));
    assert_mentions(&sandbox.refuses_first("merge set", 1, "checksum-mismatch"), "records 8,576");

    // A cache without links holds the files in the snapshot itself.
    let sandbox = Sandbox::with_set();
    sandbox.write(format!("{REPO}/trees/{COMMIT}.json"), tree(&sandbox));
    let snapshot = format!("{REPO}/snapshots/{COMMIT}");
    sandbox.rename("set", &format!("{snapshot}/set"));
    assert_checked(&sandbox, &format!("{snapshot}/set"), &format!("{snapshot}/{}", SHARDS[1]));
}

#[test]
fn cache_blob_names_but_not_xet_hashes() {
    let sandbox = Sandbox::with_set();
    let snapshot = move_to_cache(&sandbox);
    assert_checked(
        &sandbox,
        &format!("{snapshot}/{}", &SHARDS[2][4..]),
        &format!("{snapshot}/{}", &SHARDS[1][4..]),
    );
}

#[test]
fn ollama_blob_names() {
    let sandbox = Sandbox::with_set();
    let blobs = sums(&sandbox).map(|(_, hash)| format!("blobs/sha256-{hash}"));
    SHARDS.iter().zip(&blobs).for_each(|(shard, blob)| sandbox.rename(shard, blob));
    sandbox.refuses_first(
        &format!("merge {} -o m --delete-splits", blobs.join(" ")),
        3,
        "not-editable",
    );
    assert_checked(&sandbox, &blobs.join(" "), &blobs[1]);
}

#[test]
fn one_run_names_every_bad_shard_whatever_the_flags() {
    let sandbox = Sandbox::with_set();
    sandbox.write("set/SHA256SUMS", list(&sandbox, gnu));
    sandbox.corrupt(SHARDS[0]);
    // The padding after the header is in no output, but it was in what was published.
    sandbox.edit(SHARDS[2], |bytes| bytes.extend([0; 32]));
    for flags in ["--delete-splits", "--no-verify", "-f"] {
        let json = sandbox.refuses(&format!("merge set {flags}"), 1, "checksum-mismatch");
        assert_eq!(
            findings(&json)[..2],
            [SHARDS[0], SHARDS[2]].map(|shard| ("checksum-mismatch", shard))
        );
    }
    assert_eq!(sandbox.gguf("merge set -o -").exits(1).stdout(), "");
}

#[test]
fn a_list_that_checks_nothing_does_not_pass() {
    let sandbox = Sandbox::with_set();
    let hash = sums(&sandbox)[0].1.clone();
    for useless in [
        String::new(),
        gnu("other.iso", &hash),
        hash.clone(),
        list(&sandbox, |name, hash| gnu(name, &hash[1..])),
    ] {
        sandbox.write("list", useless);
        sandbox.refuses_first("merge set --checksums list", 1, "bad-checksum-list");
    }
    sandbox.refuses_first("merge set --checksums typo", 3, "no-such-path");

    sandbox.write("set/SHA256SUMS", gnu("other.iso", &hash));
    sandbox.gguf("merge set -n").ok().says("covers none");
    sandbox.write(format!("{}.sha256", SHARDS[0]), "<html>404</html>");
    sandbox.refuses_first("merge set", 1, "bad-checksum-list");
}

#[test]
fn partial_cover_is_reported_and_can_be_refused() {
    let sandbox = Sandbox::with_set();
    let (name, hash) = &sums(&sandbox)[1];
    sandbox.write("set/SHA256SUMS", gnu(name, hash));
    let json = sandbox.refuses_first("merge set --require-checksums", 1, "checksum-missing");
    assert_eq!(findings(&json), [SHARDS[0], SHARDS[2]].map(|shard| ("checksum-missing", shard)));
    sandbox.gguf("merge set").ok().says("1 of 3 match");
}

#[test]
fn sources_that_disagree_are_refused_until_the_user_picks_one() {
    let sandbox = Sandbox::with_set();
    sandbox.write("set/SHA256SUMS", list(&sandbox, gnu));
    sidecar(&sandbox, &SHARDS[0][4..], COMMIT, &"0".repeat(64), 0.0);
    assert_mentions(&sandbox.refuses_first("merge set", 1, "checksum-mismatch"), "two different");
    sandbox.gguf("merge set --checksums set/SHA256SUMS").ok();
    // A list made from a copied, corrupt download must not outvote the Hub.
    sidecar(&sandbox, &SHARDS[0][4..], COMMIT, &"0".repeat(64), 3600.0);
    sandbox.refuses_first("merge set", 1, "checksum-mismatch");
}

#[test]
fn a_renamed_download_is_held_to_its_own_list() {
    let sandbox = Sandbox::new();
    sandbox.write("x.gguf", crate::support::whole());
    sandbox.write("x.gguf.sha256", gnu("x-00001-of-00001.gguf", &sha256(b"")));
    sandbox.refuses("split x.gguf --delete-input", 1, "checksum-mismatch");
}

#[test]
fn records_above_a_linked_folder_are_found() {
    let sandbox = Sandbox::with_set();
    sandbox.write(format!("repo/.cache/huggingface/trees/{COMMIT}.json"), tree(&sandbox));
    sandbox.write("repo/.cache/huggingface/download/set/tiny-00002-of-00003.gguf.metadata", "");
    sandbox.symlink("repo/set", "../set");
    assert_checked(&sandbox, "repo/set", &format!("repo/{}", SHARDS[1]));
}

#[test]
fn a_list_that_names_a_shard_is_never_passed_over() {
    let sandbox = Sandbox::with_set();
    let [one, two, _] = sums(&sandbox);
    for (list, text) in [
        ("set/tiny.sha256", gnu(one.0, &one.1) + &gnu(two.0, &two.1[1..])),
        ("set/SHA256SUMS", gnu(&format!("{} (new upload)", two.0), &two.1)),
        (&format!("{}.sha256", SHARDS[1]), gnu("old-1", &one.1) + &gnu("old-2", &two.1)),
    ] {
        sandbox.write(list, text);
        sandbox.refuses_first("merge set", 1, "bad-checksum-list");
        sandbox.remove(list);
    }
    sandbox.write("tiny.gguf.sha256", gnu(one.0, &one.1));
    let merge = "merge set --checksums tiny.gguf.sha256";
    sandbox.refuses_first(&format!("{merge} -f --write-checksum"), 2, "output-is-input");
    sandbox.gguf(merge).ok().says("00002-of-00003.gguf is not in tiny.gguf.sha256");
}
