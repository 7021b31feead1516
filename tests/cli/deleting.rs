//! Inputs go only when their bytes are safe elsewhere.

use crate::checksums::move_to_cache;
use crate::support::model::{Model, files};
use crate::support::{SHARDS, Sandbox, findings, whole};

#[test]
fn the_shards_and_nothing_else_are_deleted() {
    let sandbox = Sandbox::with_set();
    sandbox.write("set/README.md", "keep");
    let json = sandbox.gguf("merge set --delete-splits --json").ok().json();
    assert_eq!(json["deleted"], serde_json::json!(SHARDS));
    assert_eq!((&json["ok"], &json["verified"]), (&true.into(), &true.into()));
    let output = &json["outputs"][0];
    assert_eq!((&output["path"], &output["tensor_count"]), (&"tiny.gguf".into(), &21.into()));
    assert!(output["bytes"] == whole().len());
    assert!(json["space"]["needed"].as_u64() > Some(whole().len() as u64), "it counts the journal");
    assert!(sandbox.read("tiny.gguf") == whole());
    let left: Vec<_> = sandbox.state().into_iter().map(|file| file.0).collect();
    assert_eq!(left, ["set", "set/README.md", "tiny.gguf"].map(|name| sandbox.path(name)));
}

#[test]
fn merge_today_and_delete_tomorrow_without_a_second_copy() {
    use std::os::unix::fs::MetadataExt;
    let sandbox = Sandbox::with_set();
    sandbox.gguf("merge set").ok();
    let inode = || sandbox.path("tiny.gguf").metadata().unwrap().ino();
    let before = inode();
    let json = sandbox.gguf("merge set --delete-splits --json").ok().json();
    assert!(
        json["already_present"] == true && json["verified"] == true && json["space"]["needed"] == 0
    );
    assert!(inode() == before && !sandbox.exists(SHARDS[0]));
}

#[test]
fn an_existing_output_with_one_wrong_bit_releases_nothing() {
    let sandbox = Sandbox::with_set();
    sandbox.write("tiny.gguf", whole());
    sandbox.corrupt("tiny.gguf");
    sandbox.refuses("merge set --delete-splits", 3, "output-exists");
    sandbox.refuses("merge set --no-verify", 3, "output-exists");
    sandbox.gguf("merge set --delete-splits --force").ok();
    assert!(sandbox.read("tiny.gguf") == whole());
}

#[test]
fn a_faithful_merge_of_a_bad_download_releases_nothing() {
    let sandbox = Sandbox::with_set();
    sandbox.shell("sha256sum set/* > list").ok();
    sandbox.corrupt(SHARDS[1]);
    sandbox.gguf("merge set").ok();
    sandbox.refuses("merge set --delete-splits --checksums list", 1, "checksum-mismatch");
}

#[test]
fn bytes_that_the_output_would_lack_keep_every_input() {
    let model = Model::of(2);
    let shards = model.split(&[1, 1]);
    let in_padding = shards[1].header().len();
    type Change<'a> = &'a dyn Fn(&mut Vec<u8>);
    let changes: [Change; 2] =
        [&|bytes| bytes.extend(b"\0\0signed"), &|bytes| bytes[in_padding] = 1];
    for change in changes {
        let sandbox = Sandbox::new();
        let names = sandbox.add_shards(&files(&shards));
        sandbox.edit(&names[1], change);
        for _ in ["written", "already there"] {
            let json = sandbox.gguf("merge set --delete-splits --json").exits(1).json();
            assert_eq!(findings(&json)[0], ("bytes-omitted", &*names[1]));
            assert!(json["verified"] == true && json["deleted"] == serde_json::json!([]));
            assert!(
                sandbox.read("m.gguf") == model.bytes()
                    && names.iter().all(|name| sandbox.exists(name))
            );
        }
        sandbox.gguf("merge set").ok().says("leaves it out").says("before you trust the output");
    }
}

#[test]
fn trailing_zeros_are_no_loss() {
    let sandbox = Sandbox::with_set();
    sandbox.edit(SHARDS[1], |bytes| bytes.extend([0; 5000]));
    sandbox.gguf("merge set --delete-splits").ok().says("set/ is now empty");
    assert!(sandbox.read("tiny.gguf") == whole());
}

#[test]
fn links_into_a_cache_are_removed_and_the_cache_is_not() {
    let sandbox = Sandbox::with_set();
    let snapshot = move_to_cache(&sandbox);
    let blobs = || {
        sandbox
            .state()
            .into_iter()
            .filter(|file| file.0.to_string_lossy().contains("/blobs/"))
            .collect::<Vec<_>>()
    };
    let before = blobs();
    sandbox.gguf(&format!("merge {snapshot} --delete-splits -n")).ok().says("frees nothing");
    let run = sandbox.gguf(&format!("merge {snapshot} --delete-splits")).ok();
    run.says("no space was freed").says("hf cache rm model/us/tiny").says("hub/blobs/");
    assert_eq!(blobs(), before);
    assert_eq!(sandbox.path(snapshot).read_dir().unwrap().count(), 0);
}

#[test]
fn hard_links_free_nothing_and_the_report_says_so() {
    let sandbox = Sandbox::with_set();
    sandbox.shell("mkdir backup && ln set/* backup").ok();
    sandbox.gguf("merge set --delete-splits").ok().says("no space was freed for 3 files");
}

#[test]
fn an_output_is_never_an_input_by_any_path() {
    let sandbox = Sandbox::with_set();
    sandbox.symlink("soft", SHARDS[1]);
    sandbox.symlink("folder", "set");
    sandbox.symlink("a.partial", SHARDS[1]);
    sandbox.symlink("b.sha256", SHARDS[1]);
    sandbox.shell(&format!("ln {0} hard && ln {0} c.partial", SHARDS[1])).ok();
    for output in [
        SHARDS[0],
        "set/../set/tiny-00003-of-00003.gguf",
        "folder/tiny-00002-of-00003.gguf",
        "soft",
        "hard",
        "a",
        "b",
        "c",
    ] {
        sandbox.refuses_first(
            &format!("merge set -f --delete-splits --write-checksum -o {output}"),
            2,
            "output-is-input",
        );
    }
    let before = sandbox.state();
    sandbox.shell(&format!("$GGUF merge set -o - >> {}", SHARDS[2])).exits(2);
    assert_eq!(sandbox.state(), before);
}

#[test]
fn a_single_file_is_never_its_own_verified_copy() {
    let sandbox = Sandbox::new();
    sandbox.write("real/tiny.gguf", whole());
    sandbox.symlink("link.gguf", "real/tiny.gguf");
    for (input, output) in [
        ("real/tiny.gguf", "real/"),
        ("real/tiny.gguf", "link.gguf"),
        ("link.gguf", "real/tiny.gguf"),
    ] {
        sandbox.refuses(
            &format!("merge {input} -o {output} --delete-splits"),
            2,
            "output-is-input",
        );
    }
}
