//! What headers and sizes can show is refused before a byte is written, all at once.

use crate::support::model::{I32, Model, U16, U32, Value, files};
use crate::support::{SHARDS, Sandbox, assert_mentions, findings, whole};

const MERGE: &str = "merge set --delete-splits";

/// Three shards of two tensors each, after `change`.
fn set_with(change: impl FnOnce(&mut [Model])) -> (Sandbox, Vec<String>) {
    let mut shards = Model::of(6).split(&[2, 2, 2]);
    change(&mut shards);
    let sandbox = Sandbox::new();
    let names = sandbox.add_shards(&files(&shards));
    (sandbox, names)
}

#[test]
fn every_problem_is_reported_at_once_with_the_highest_status() {
    let sandbox = Sandbox::new();
    let names = sandbox.add_shards(&files(&Model::of(6).split(&[1; 6])));
    sandbox.remove(&names[0]);
    sandbox.remove(&names[3]);
    sandbox.write(&names[1], "");
    sandbox.edit(&names[4], |bytes| bytes.truncate(200));
    let json = sandbox.refuses_first(&format!("{MERGE} --expect-tensors 7"), 1, "not-gguf");
    let expected = [("not-gguf", 1), ("shard-missing", 0), ("shard-missing", 3), ("truncated", 4)];
    assert_eq!(findings(&json)[..4], expected.map(|(code, shard)| (code, &*names[shard])));
    assert_eq!(findings(&json)[4..], [("expectation-failed", "set/")]);

    sandbox.write("m.gguf", "mine");
    assert_eq!(findings(&sandbox.refuses_first(MERGE, 3, "output-exists")).len(), 5);
}

#[test]
fn a_short_shard_says_by_how_much_and_from_which_tensor() {
    let sandbox = Sandbox::with_set();
    sandbox.edit(SHARDS[2], |bytes| bytes.truncate(bytes.len() - 1400));
    let run = sandbox.gguf(MERGE).exits(1);
    assert_eq!(
        run.stderr(),
        "error: set/tiny-00003-of-00003.gguf is incomplete: 1,400 bytes are missing\n  \
         it has 6,920 of 8,320 bytes; data is missing from 2 of 5 tensors, \
         starting with output_norm.weight\n  \
         to fetch only the bytes that are missing or wrong: gguf repair set/ --from hf://USER/REPO\n  \
         hint: download it again\n"
    );
    assert_eq!(run.stdout(), "");
}

#[test]
fn one_byte_of_data_is_too_many_to_lose_but_padding_is_not() {
    let sandbox = Sandbox::with_set();
    sandbox.edit(SHARDS[2], |bytes| bytes.truncate(bytes.len() - 16));
    assert!(sandbox.gguf("merge set -o -").ok().0.stdout == whole());
    sandbox.edit(SHARDS[2], |bytes| bytes.truncate(bytes.len() - 1));
    sandbox.refuses_first(MERGE, 1, "truncated");
    for len in [300, 20, 2] {
        sandbox.edit(SHARDS[2], |bytes| bytes.truncate(len));
        assert_mentions(&sandbox.refuses_first(MERGE, 1, "truncated"), "inside its header");
    }
}

#[test]
fn swapped_shards_are_both_named() {
    let (sandbox, names) = set_with(|shards| shards.swap(1, 2));
    let json = sandbox.refuses_first(MERGE, 1, "shard-swapped");
    assert_eq!(findings(&json), [("shard-swapped", &*names[1]), ("shard-swapped", &*names[2])]);
}

#[test]
fn of_two_copies_of_a_shard_the_misnamed_one_is_blamed() {
    let (sandbox, names) = set_with(|shards| shards[1] = shards[2].clone());
    assert_eq!(
        findings(&sandbox.refuses_first(MERGE, 1, "shard-duplicate")),
        [("shard-duplicate", &*names[1])]
    );
}

#[test]
fn a_shard_from_another_set_is_named() {
    type Change = fn(&mut Model);
    let changes: [(Change, &str); 9] = [
        (|shard| shard.set("split.count", Value::Number(U16, 4)), "shard-foreign"),
        (|shard| shard.set("split.tensors.count", Value::Number(I32, 9)), "shard-foreign"),
        (|shard| shard.big_endian = true, "shard-foreign"),
        (|shard| *shard = Model::of(2), "shard-foreign"),
        (|shard| shard.tensors[0].name = "t0".into(), "duplicate-tensor"),
        (|shard| shard.set("split.no", "two"), "bad-split-key"),
        (|shard| shard.set("split.no", Value::Number(I32, u32::MAX.into())), "bad-split-key"),
        (|shard| shard.set("split.no", Value::Number(U16, 3)), "bad-split-key"),
        (|shard| shard.set("split.count", Value::Number(U32, 65_536)), "limit-exceeded"),
    ];
    for (change, code) in changes {
        let (sandbox, names) = set_with(|shards| change(&mut shards[1]));
        assert_eq!(findings(&sandbox.refuses_first(MERGE, 1, code)), [(code, &*names[1])]);
    }
}

#[test]
fn counts_must_agree_with_each_other_and_with_the_user() {
    let (sandbox, _) = set_with(|shards| drop(shards[2].tensors.pop()));
    assert_mentions(&sandbox.refuses_first(MERGE, 1, "count-mismatch"), "5 tensors in all");
    let (sandbox, _) = set_with(|shards| shards.iter_mut().for_each(|s| s.set("split.count", 4)));
    sandbox.refuses_first(MERGE, 1, "count-mismatch");

    let (sandbox, _) = set_with(|_| {});
    sandbox.refuses_first("merge set --expect-tensors 5", 1, "expectation-failed");
    sandbox.gguf("merge set --expect-tensors 6").ok();
}

#[test]
fn later_shards_need_only_their_number() {
    let (sandbox, _) = set_with(|shards| shards[1].keys.truncate(1));
    assert!(sandbox.gguf("merge set -o -").ok().0.stdout == Model::of(6).bytes());
}

#[test]
fn a_file_that_is_not_gguf_is_called_what_it_is() {
    let pointer = format!(
        "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 10432\n",
        "0".repeat(64)
    );
    for (content, what) in [
        (pointer.as_bytes(), "Git LFS pointer to 10,432 bytes"),
        (b"\n<!doctype html><html>", "HTML"),
        (b"", "empty"),
        (b"\x02\0\0\0\0\0\0\0{}", "safetensors"),
        (b"lmgg\x01\0\0\0", "old GGML"),
        (b"tjgg\x03\0\0\0", "old GGML"),
        (b"Entry not found", "error message"),
        (&[0; 2000], "zeros"),
    ] {
        for shard in [SHARDS[0], SHARDS[1]] {
            let sandbox = Sandbox::with_set();
            sandbox.write(shard, content);
            let json = sandbox.refuses_first(MERGE, 1, "not-gguf");
            assert_eq!(findings(&json), [("not-gguf", shard)]);
            assert_mentions(&json, what);
            sandbox.rename(shard, "alone.gguf");
            assert_mentions(&sandbox.refuses("merge alone.gguf", 1, "not-gguf"), what);
        }
    }
}

#[test]
fn an_aria2_download_is_unfinished_even_at_full_length() {
    let sandbox = Sandbox::with_set();
    sandbox.write(format!("{}.aria2", SHARDS[1]), [0, 1]);
    assert_eq!(
        findings(&sandbox.refuses_first(MERGE, 1, "download-unfinished")),
        [("download-unfinished", SHARDS[1])]
    );
}

#[test]
fn an_aria2_download_is_seen_through_a_link() {
    let sandbox = Sandbox::with_set();
    sandbox.rename(SHARDS[1], "downloads/x");
    sandbox.write("downloads/x.aria2", [0, 1]);
    sandbox.symlink(SHARDS[1], "../downloads/x");
    sandbox.refuses_first(MERGE, 1, "download-unfinished");
}

#[test]
fn a_missing_shards_unfinished_download_is_found() {
    // The middle one is what huggingface_hub calls a download of this shard.
    for staged in [
        "set/tiny-00002-of-00003.gguf.incomplete",
        ".cache/huggingface/download/set/h3Isst93aLVfMLWQdxFtX9CKPWE=.0123.89abcdef.incomplete",
        "set/tiny-00002-of-00003.gguf.crdownload",
    ] {
        let sandbox = Sandbox::with_set();
        sandbox.rename(SHARDS[1], staged);
        let json = sandbox.refuses_first(MERGE, 1, "shard-missing");
        assert_eq!(
            findings(&json),
            [("shard-missing", SHARDS[1]), ("download-unfinished", SHARDS[1])]
        );
        sandbox.shell("$GGUF merge set/*").exits(1).says("unfinished download");
    }
}

#[test]
fn a_pipe_or_folder_in_place_of_a_shard_does_not_hang() {
    for maker in ["mkfifo", "mkdir"] {
        let sandbox = Sandbox::with_set();
        sandbox.shell(&format!("rm {0} && {maker} {0}", SHARDS[0])).ok();
        sandbox.refuses_first(MERGE, 3, "not-a-file");
    }
}

#[test]
fn wrong_usage_is_status_2_and_json_too() {
    let sandbox = Sandbox::with_set();
    for flags in
        ["--no-verify --delete-splits", "-o -", "--bogus", "--threads 0", "--expect-tensors x"]
    {
        sandbox.refuses(&format!("merge set {flags}"), 2, "usage");
    }
    for flags in ["--delete-splits", "--write-checksum"] {
        assert_eq!(sandbox.gguf(&format!("merge set -o - {flags}")).exits(2).stdout(), "");
    }
    sandbox.shell("$GGUF").exits(2).says("Usage");
}
