//! `--rename` in place, in several shards of a set, and the undo file that covers them all.

use serde_json::json;

use crate::support::llama::llama;
use crate::support::model::{Model, files};
use crate::support::{Sandbox, assert_mentions, fixture, verdict};

const SHARDS: [&str; 3] = [
    "set/tiny-00001-of-00003.gguf",
    "set/tiny-00002-of-00003.gguf",
    "set/tiny-00003-of-00003.gguf",
];
const UNDO_FILE: &str = "set/tiny-00001-of-00003.gguf.undo";
/// This changes every shard of the fixture, and fits its own result.
const RENAME_BLOCKS: &str =
    "--rename blk.*=blk.a_much_longer_name_than_before.* --allow-unloadable";
/// These tensors have the same shape, and lie in the second and the third shard.
const SWAP: &str = "--rename blk.0.ffn_up.weight=blk.1.ffn_up.weight \
                    --rename blk.1.ffn_up.weight=blk.0.ffn_up.weight";

/// The set that llama-gguf-split cut, with its checksums.
fn with_set() -> Sandbox {
    let sandbox = Sandbox::with_set();
    sandbox.shell("cd set && sha256sum *.gguf > SHA256SUMS").ok();
    sandbox
}

fn shards(sandbox: &Sandbox) -> [Vec<u8>; 3] {
    SHARDS.map(|shard| sandbox.read(shard))
}

/// The exit status is not 0 for a model that llama.cpp would refuse, so this looks at the one check.
#[track_caller]
fn assert_checksums_match(sandbox: &Sandbox, model: &str) {
    let json = sandbox.gguf(&format!("verify {model} --require-checksums --json")).json();
    let checks = json["models"][0]["checks"].as_array().unwrap();
    let of_checksums = checks.iter().find(|check| check["name"] == "checksums").unwrap();
    assert!(of_checksums["detail"].as_str().unwrap().contains("match"), "{json:#}");
    assert!(["ok", "warning"].contains(&of_checksums["status"].as_str().unwrap()), "{json:#}");
}

/// The names and the digests of the tensors.
fn tensors(sandbox: &Sandbox, model: &str) -> Vec<String> {
    let text = sandbox.gguf(&format!("hash {model} --tensors")).ok().stdout();
    let name_and_digest = |line: &str| {
        let (digest, name) = (line.split_whitespace().nth(1)?, line.rsplit_once(':')?.1);
        Some(format!("{name} {digest}"))
    };
    text.lines().filter_map(name_and_digest).collect()
}

#[test]
fn only_the_shards_with_new_names_change_and_one_undo_restores_them() {
    let sandbox = with_set();
    let (original, files) = (shards(&sandbox), sandbox.files());
    let json = sandbox.gguf(&format!("edit {} {SWAP} --json", SHARDS[2])).ok().json();
    assert_eq!(json["changed"], json!(SHARDS[1..]));
    assert_eq!(
        json["tensors"][0],
        json!({"old": "blk.0.ffn_up.weight", "new": "blk.1.ffn_up.weight"})
    );
    assert_eq!(json["undo_file"], UNDO_FILE);
    assert!(sandbox.read(SHARDS[0]) == original[0]);

    sandbox.gguf("verify set --require-checksums").ok().says("renamed 2 tensors");
    let verified = sandbox.gguf("verify set --json").ok().json();
    assert_eq!(verified["models"][0]["renamed_tensors"], json["tensors"]);

    sandbox.gguf("edit set --set general.name=mine").ok();
    sandbox.gguf(&format!("edit set {RENAME_BLOCKS} --in-place")).ok();
    assert_checksums_match(&sandbox, "set");
    sandbox.gguf(&format!("edit {} --undo", SHARDS[1])).ok();
    assert!(shards(&sandbox) == original);
    assert_eq!(sandbox.files(), files);
}

#[test]
fn the_same_command_renames_only_once() {
    let remove_first = "--remove tokenizer.ggml.model --rename general.name=tokenizer.ggml.model --allow-unloadable";
    for changes in
        [SWAP, RENAME_BLOCKS, remove_first, "--rename output.weight=o --allow-unloadable"]
    {
        let sandbox = with_set();
        sandbox.gguf(&format!("edit set {changes}")).ok();
        let state = sandbox.state();
        sandbox.gguf(&format!("edit set {changes}")).ok().says("nothing to change");
        assert_eq!(sandbox.state(), state, "{changes}");
    }
}

#[test]
fn an_old_name_passes_only_with_the_new_name_that_it_was_given() {
    let sandbox = Sandbox::new();
    let mut model = Model::of(0).with_key("my.key", "value");
    model.put("a", &[32]);
    sandbox.write("m.gguf", model.bytes());
    for rename in ["a*=*", "my.key*=*"] {
        let json = sandbox.refuses_first(&format!("edit m.gguf --rename {rename}"), 2, "usage");
        assert_mentions(&json, "empty name");
    }
    sandbox.gguf("edit m.gguf --rename a=b --rename my.key=my.other").ok();
    for (same, other) in [("a=b", "a=c"), ("my.key=my.other", "my.key=my.third")] {
        sandbox.gguf(&format!("edit m.gguf --rename {same}")).ok().says("nothing to change");
        sandbox.refuses_first(&format!("edit m.gguf --rename {other}"), 2, "usage");
    }
}

#[test]
fn a_key_that_the_file_has_twice_is_renamed_once() {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", Model::of(1).with_key("my.a", "1").with_key("my.b", "2").bytes());
    sandbox.edit("m.gguf", |bytes| {
        let at = bytes.windows(4).position(|found| found == b"my.b").unwrap();
        bytes[at + 3] = b'a';
    });
    sandbox.gguf("edit m.gguf --rename my.a=my.c").ok();
    assert_eq!(super::value_of(&sandbox, "m.gguf", "my.c"), "1");
    assert!(super::value_of(&sandbox, "m.gguf", "my.a").is_null());
}

#[test]
fn a_copy_with_a_renamed_tensor_and_key_is_undone_to_the_original_bytes() {
    let sandbox = Sandbox::new();
    let mut model = Model::of(0).with_key("my.key", "value");
    model.put("a", &[32]);
    sandbox.write("m.gguf", model.bytes());
    sandbox.gguf("edit m.gguf --rename a=b --rename my.key=my.other -o copy.gguf").ok();
    sandbox.gguf("edit copy.gguf --undo").ok();
    assert!(sandbox.read("copy.gguf") == model.bytes());
}

#[test]
fn damage_in_a_renamed_shard_is_still_found() {
    let sandbox = with_set();
    sandbox.gguf(&format!("edit set {SWAP}")).ok();
    sandbox.corrupt(SHARDS[2]);
    assert_eq!(verdict(&sandbox, "set"), ["checksum-mismatch", "warning checksum-mismatch"]);
}

#[test]
fn a_key_that_later_shards_repeat_is_renamed_there_too() {
    let set = |architecture: &str| {
        let mut shards = llama().with_architecture(architecture).split(&[10, 10, 10]);
        shards[2].set("general.architecture", architecture);
        shards[2].set(&format!("{architecture}.context_length"), 256);
        shards[0].set(&format!("{architecture}.context_length"), 256);
        files(&shards)
    };
    let sandbox = Sandbox::new();
    let names = sandbox.add_shards(&set("lama"));
    let changes = "--rename lama.*=llama.* --set general.architecture=llama";
    let json = sandbox.gguf(&format!("edit set {changes} --json")).ok().json();
    assert_eq!(json["changed"], json!([names[0], names[2]]));
    assert_eq!(json["findings"], json!([]));
    let metadata = sandbox.gguf("inspect set --json").ok().json()["metadata"].to_string();
    assert!(metadata.contains("\"llama.context_length") && !metadata.contains("\"lama"));
    sandbox.gguf("edit set --undo").ok();
    assert!(Vec::from_iter(names.iter().map(|name| sandbox.read(name))) == set("lama"));
}

#[test]
fn a_hazard_of_the_last_shard_stops_the_edit_before_the_first_is_touched() {
    let sandbox = with_set();
    sandbox.shell(&format!("ln {} other", SHARDS[2])).ok();
    sandbox.refuses_first(&format!("edit set {RENAME_BLOCKS}"), 3, "not-editable");
}

#[test]
fn a_shard_that_was_downloaded_again_is_noticed_and_the_others_can_be_undone() {
    for again in 0..3 {
        let sandbox = with_set();
        let original = shards(&sandbox);
        sandbox.gguf(&format!("edit set {RENAME_BLOCKS}")).ok();
        sandbox.write(SHARDS[again], &original[again]);
        assert!(verdict(&sandbox, "set").contains(&"mixed-names".into()));
        sandbox.add_set("copy");
        for command in [
            "merge set",
            "edit set --set general.name=x",
            "edit set --finalize",
            "repair set --from copy",
        ] {
            assert_mentions(&sandbox.refuses_first(command, 1, "mixed-names"), "--undo");
        }
        sandbox.gguf("edit set --undo").ok();
        assert!(shards(&sandbox) == original && !sandbox.exists(UNDO_FILE));
    }
}

#[test]
fn half_a_swap_that_was_downloaded_again_can_be_undone() {
    let sandbox = with_set();
    let original = shards(&sandbox);
    sandbox.gguf(&format!("edit set {SWAP}")).ok();
    sandbox.write(SHARDS[2], &original[2]);
    sandbox.gguf("verify set -v").exits(1).says("--undo").never_says("download both");
    sandbox.gguf("edit set --undo").ok();
    assert!(shards(&sandbox) == original);
}

#[test]
fn an_undo_changes_nothing_unless_it_can_restore_every_shard() {
    let renamed = || {
        let sandbox = with_set();
        sandbox.gguf(&format!("edit set {RENAME_BLOCKS}")).ok();
        sandbox
    };
    for missing in SHARDS {
        let sandbox = renamed();
        sandbox.remove(missing);
        sandbox.refuses_first("edit set --undo", 1, "shard-missing");
    }

    let sandbox = renamed();
    sandbox.edit(UNDO_FILE, |bytes| *bytes.iter_mut().nth_back(100).unwrap() ^= 1);
    sandbox.refuses_first("edit set --undo", 1, "bad-journal");

    // This is a shard with names that neither the original nor the edit had.
    let (sandbox, other) = (renamed(), with_set());
    other.gguf("edit set --rename blk.*=other.* --allow-unloadable").ok();
    sandbox.write(SHARDS[2], other.read(SHARDS[2]));
    assert_mentions(&sandbox.refuses_first("edit set --undo", 3, "output-exists"), SHARDS[2]);
}

#[test]
fn a_record_excuses_no_other_shape() {
    let model = |name: &str, dims: &[u64]| {
        let mut model = Model::of(0);
        model.put(name, dims);
        model.bytes()
    };
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", model("a", &[32, 64]));
    sandbox.shell("sha256sum m.gguf > SHA256SUMS").ok();
    sandbox.gguf("edit m.gguf --rename a=b").ok();
    assert_checksums_match(&sandbox, "m.gguf");

    let (old, new) = ([32_u64, 64], [64_u64, 32]);
    let [old, new] = [old, new]
        .map(|dims| [&b"b\x02\0\0\0"[..], &dims[0].to_le_bytes(), &dims[1].to_le_bytes()].concat());
    for file in ["m.gguf", "m.gguf.undo"] {
        sandbox.edit(file, |bytes| {
            let at = bytes.windows(old.len()).position(|found| found == old).unwrap();
            bytes[at..at + new.len()].copy_from_slice(&new);
        });
    }
    sandbox.edit("m.gguf.undo", |bytes| {
        let (content, digest) = bytes.split_last_chunk_mut().unwrap();
        *digest = twox_hash::XxHash3_128::oneshot(content).to_le_bytes();
    });
    assert_eq!(verdict(&sandbox, "m.gguf"), ["checksum-mismatch"]);
}

#[test]
fn the_lists_of_every_changed_shard_are_renewed_and_restored() {
    let sandbox = with_set();
    let list = sandbox.read("set/SHA256SUMS");
    sandbox.gguf(&format!("edit set {SWAP}")).ok().says("`sha256sum -c` will now fail");
    sandbox.gguf("edit set --write-checksum").ok();
    sandbox.shell("cd set && sha256sum -c SHA256SUMS").ok();
    sandbox.gguf(&format!("edit set {RENAME_BLOCKS} --write-checksum")).ok();
    sandbox.shell("cd set && sha256sum -c SHA256SUMS").ok();
    sandbox.gguf("edit set --undo").ok();
    assert!(sandbox.read("set/SHA256SUMS") == list);
}

#[test]
fn a_rename_is_made_final_in_every_shard() {
    let sandbox = with_set();
    sandbox.refuses_first(&format!("edit set {SWAP} --finalize"), 2, "usage");
    sandbox.gguf(&format!("edit set {SWAP}")).ok();
    sandbox.gguf("edit set --finalize").ok();
    assert!(!sandbox.exists(UNDO_FILE));
    sandbox.shell("cd set && sha256sum -c SHA256SUMS").ok();

    sandbox.gguf("edit set --rename blk.*=b.* --allow-unloadable").ok();
    sandbox.gguf("edit set --finalize").ok();
    sandbox.gguf("edit set --rename b.*=blk.* --finalize").ok();
    sandbox.shell("cd set && sha256sum -c SHA256SUMS").ok();
    sandbox.gguf("verify set --require-checksums -v").ok().never_says("renamed");
}

#[test]
fn several_models_are_renamed_where_the_name_is() {
    let sandbox = with_set();
    sandbox.write("set/other.gguf", Model::of(2).bytes());
    let other = sandbox.read("set/other.gguf");
    sandbox.refuses_first("edit set --rename nothing=x", 2, "usage");
    for changed in [2, 0] {
        let json = sandbox.gguf(&format!("edit set {SWAP} --json")).ok().json();
        assert_eq!(json["changed"].as_array().unwrap().len(), changed);
    }
    assert!(sandbox.read("set/other.gguf") == other);
}

#[test]
fn the_outputs_of_a_job_can_have_their_names_back() {
    let sandbox = with_set();
    let original = tensors(&sandbox, "set");
    sandbox.gguf(&format!("edit set {SWAP}")).ok();
    assert_ne!(tensors(&sandbox, "set"), original);
    let jobs = ["merge set", "split set --max-tensors 5", "edit set --set general.name=x"];
    for (job, more) in jobs.iter().flat_map(|job| [(job, "-q"), (job, RENAME_BLOCKS)]) {
        sandbox.gguf(&format!("{job} {more} -o out/ --require-checksums")).ok();
        assert_checksums_match(&sandbox, "out");
        sandbox.gguf("edit out --undo").ok();
        assert_eq!(tensors(&sandbox, "out"), original, "{job} {more}");
        sandbox.gguf("verify out --require-checksums").ok();
        sandbox.shell("rm -r out").ok();
    }

    sandbox.gguf("merge set -o m.gguf --delete-splits").ok();
    assert!(!sandbox.exists(UNDO_FILE));
    sandbox.gguf("edit m.gguf --undo").ok();
    assert_eq!(tensors(&sandbox, "m.gguf"), original);
}

fn with_sample(state: &str) -> Sandbox {
    let sandbox = with_set();
    sandbox.shell(&format!("cp '{}'/{state}/* set", fixture("edit-v2").display())).ok();
    sandbox
}

#[test]
fn an_edit_of_version_2_can_be_verified_and_undone() {
    let sandbox = with_sample("finished");
    sandbox.gguf("verify set --require-checksums").ok().says("renamed 2 tensors");
    sandbox.gguf("edit set --undo").ok();
    sandbox.shell("cd set && sha256sum -c SHA256SUMS").ok();
}

#[test]
fn an_unfinished_edit_of_version_2_is_explained_finished_or_undone() {
    let sandbox = with_sample("unfinished");
    for model in ["set", SHARDS[2]] {
        assert_eq!(verdict(&sandbox, model), ["unfinished-job"]);
    }
    sandbox.gguf("merge set -v").exits(1).says("it renames 2 tensors").never_says("download");
    sandbox.gguf(&format!("edit {} --abort", SHARDS[2])).ok();
    sandbox.shell("cd set && sha256sum -c SHA256SUMS").ok();

    for arguments in [SWAP, "--resume"] {
        let sandbox = with_sample("unfinished");
        sandbox.gguf(&format!("edit set {arguments}")).ok().says("renamed 2 tensors");
        assert!(shards(&sandbox) == shards(&with_sample("finished")));
    }
}

#[test]
fn an_edit_of_keys_alone_is_stored_as_version_1() {
    let sandbox = with_set();
    sandbox.gguf("edit set --rename general.name=general.basename").ok();
    assert!(sandbox.read(UNDO_FILE).starts_with(b"gguf-edit\0\0\0\x01\0\0\0"));
}
