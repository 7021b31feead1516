//! From what the user typed to the set.

use crate::support::model::{Model, files};
use crate::support::{SHARDS, Sandbox, assert_mentions, findings, whole};

#[track_caller]
fn merges(sandbox: &Sandbox, arguments: &str, output: &str) {
    sandbox.gguf(arguments).ok();
    assert!(sandbox.read(output) == whole(), "{arguments}");
    sandbox.remove(output);
}

#[test]
fn any_shard_the_folder_or_all_shards_in_any_order() {
    let (sandbox, [one, two, three]) = (Sandbox::with_set(), SHARDS);
    for model in ["set", "set/", one, three, &format!("{three} {one} {two} {one}")] {
        merges(&sandbox, &format!("merge {model}"), "tiny.gguf");
    }
    sandbox
        .shell("cd set && $GGUF merge tiny-00002-of-00003.gguf -o ../a && $GGUF merge . -o ../b")
        .ok();
    assert!(sandbox.read("a") == whole() && sandbox.read("b") == whole());
}

#[test]
fn a_set_may_be_spread_over_folders() {
    let sandbox = Sandbox::with_set();
    sandbox.rename(SHARDS[1], "disk2/tiny-00002-of-00003.gguf");
    sandbox.shell("$GGUF merge set/* disk2/*").ok();
    assert!(sandbox.read("tiny.gguf") == whole());
}

#[test]
fn other_files_in_the_folder_are_ignored() {
    let sandbox = Sandbox::with_set();
    sandbox.write("set/README.md", "# tiny");
    sandbox.write("set/._tiny-00001-of-00003.gguf", [0, 5, 22, 7]);
    sandbox.write("set/tiny-00002-of-00003.gguf.incomplete", sandbox.read(SHARDS[1]));
    sandbox.shell("$GGUF merge set/* --delete-splits -n").ok().says("was skipped");
    sandbox.write("set/mmproj.gguf", Model::of(1).bytes());
    merges(&sandbox, "merge set --delete-splits", "tiny.gguf");
    assert_eq!(sandbox.path("set").read_dir().unwrap().count(), 4);
}

#[test]
fn renamed_shards_are_ordered_by_their_keys() {
    let sandbox = Sandbox::with_set();
    sandbox.rename(SHARDS[1], "set/tiny-00002-of-00003(1).gguf");
    sandbox.shell("$GGUF merge set/* -o partly").ok();
    assert!(sandbox.read("partly") == whole());

    sandbox.rename(SHARDS[0], "set/z.gguf");
    sandbox.rename(SHARDS[2], "set/a.gguf");
    merges(&sandbox, "merge set", "merged.gguf");
    sandbox.rename("set/a.gguf", "set/a.bin");
    merges(&sandbox, "merge set/a.bin set/z.gguf set/tiny-00002-of-00003(1).gguf -o x", "x");
    let json = sandbox.refuses_first("merge set/z.gguf set/a.bin", 1, "shard-missing");
    assert_mentions(&json, "shard 2 of 3");
}

#[test]
fn several_candidates_are_listed_and_none_is_picked() {
    let sandbox = Sandbox::with_set();
    let others = sandbox.add_shards(&files(&Model::of(2).split(&[1, 1])));
    for model in ["set", &format!("{} {}", SHARDS[0], others[1])] {
        let json = sandbox.refuses_first(&format!("merge {model}"), 2, "ambiguous-model");
        assert_mentions(&json, "tiny-00001-of-00003.gguf (3 of 3 files)");
        assert_mentions(&json, "m-00001-of-00002.gguf (2 of 2 files)");
    }
    let copy = sandbox.add_set("copy");
    sandbox.refuses(
        &format!("merge {} {}", SHARDS.join(" "), copy.join(" ")),
        2,
        "ambiguous-model",
    );
}

#[test]
fn no_set_is_bad_data_and_no_path_is_the_environment() {
    let sandbox = Sandbox::with_set();
    sandbox.write("single/tiny.gguf", whole());
    assert_mentions(&sandbox.refuses_first("merge .", 1, "no-model"), "./set/");
    sandbox.refuses_first("merge single", 1, "no-model");
    sandbox.refuses_first("merge single/tiny.gguf", 2, "not-split");
    sandbox.refuses_first("merge typo", 3, "no-such-path");
}

#[test]
fn a_list_is_not_completed_behind_the_users_back() {
    let json = Sandbox::with_set().refuses(
        &format!("merge {} {}", SHARDS[0], SHARDS[1]),
        1,
        "shard-missing",
    );
    assert_eq!(findings(&json), [("shard-missing", SHARDS[2])]);
}

#[test]
fn llama_gguf_splits_spellings_work() {
    let (sandbox, first) = (Sandbox::with_set(), SHARDS[0]);
    merges(&sandbox, &format!("merge {first} out.gguf"), "out.gguf");
    merges(&sandbox, &format!("--merge {first} out.gguf"), "out.gguf");
    sandbox.gguf(&format!("--dry-run --merge {first} out.gguf")).ok();
    assert!(!sandbox.exists("out.gguf"));
}

#[test]
fn a_positional_output_never_overwrites_or_poses_as_a_shard() {
    let (sandbox, first) = (Sandbox::with_set(), SHARDS[0]);
    for content in [&b"notes"[..], b"", &whole()] {
        sandbox.write("out.gguf", content);
        assert_mentions(
            &sandbox.refuses(&format!("merge {first} out.gguf -f"), 2, "ambiguous-model"),
            "-o",
        );
    }
    sandbox.refuses(&format!("merge {first} tiny-00002-of-00003.gguf"), 3, "no-such-path");
    sandbox.refuses(&format!("merge {first} {} new.gguf", SHARDS[1]), 3, "no-such-path");
}

#[test]
fn twelve_hundred_shards_need_few_open_files() {
    let (sandbox, model) = (Sandbox::new(), Model::of(1200));
    sandbox.add_shards(&files(&model.split(&[1; 1200])));
    sandbox.shell("ulimit -n 32 && $GGUF merge set --delete-splits").ok().says("1,200 shards");
    assert!(sandbox.read("m.gguf") == model.bytes());
}

#[test]
fn odd_file_names_work_and_are_escaped() {
    use std::os::unix::ffi::OsStrExt;
    let (sandbox, model) = (Sandbox::new(), Model::of(2));
    let named = |end: &str| {
        std::ffi::OsStr::from_bytes(&[b"a b\n\x1b\xff", end.as_bytes()].concat()).to_owned()
    };
    for (number, shard) in (1..).zip(model.split(&[1, 1])) {
        sandbox.write(named(&format!("-0000{number}-of-00002.gguf")), shard.bytes());
    }
    sandbox.gguf("merge . --write-checksum").ok().says(r"a b\n\u{1b}\xff.gguf");
    assert!(sandbox.read(named(".gguf")) == model.bytes());
    sandbox.shell("sha256sum -c ./*.sha256").ok();
    assert_eq!(sandbox.gguf("merge . --json").ok().json()["already_present"], true);
}
