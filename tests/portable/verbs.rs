//! Every verb, on a small model.

use std::fs;

use crate::support::{
    WHOLE, assert_has_the_set, assert_holds, assert_says, fixture, gguf, shard, with_set,
};

const VERBS: [&str; 11] = [
    "merge",
    "split",
    "edit",
    "repair",
    "update",
    "inspect",
    "diff",
    "extract",
    "verify",
    "hash",
    "completions",
];

#[test]
fn a_model_goes_round_through_every_verb() {
    for io in ["auto", "mmap", "direct", "buffered"] {
        let folder = with_set();
        assert!(gguf(&folder, "merge tiny -o -", 0).stdout == fixture(WHOLE));
        gguf(&folder, &format!("merge tiny --require-checksums --io {io}"), 0);
        gguf(&folder, "verify tiny.gguf --against tiny", 0);
        gguf(&folder, "merge tiny --delete-splits", 0);
        assert_holds(&folder, "tiny.gguf", WHOLE);
        assert_eq!(gguf(&folder, "inspect tiny.gguf --get llama.block_count", 0).stdout, b"2\n");
        gguf(&folder, &format!("split tiny.gguf --max-tensors 8 -o tiny --in-place --io {io}"), 0);
        assert_has_the_set(&folder);
        assert_eq!(gguf(&folder, "hash tiny", 0).stdout[..64], fixture("tiny/SHA256SUMS")[..64]);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}

#[test]
fn a_damaged_set_is_found_repaired_and_updated() {
    let folder = with_set();
    fs::write(folder.path().join("tiny.gguf"), fixture(WHOLE)).unwrap();
    gguf(&folder, "split tiny.gguf --max-tensors 8 -o source/", 0);

    let mut damaged = fixture(&shard(2));
    let middle = damaged.len() / 2;
    damaged[middle] ^= 1;
    fs::write(folder.path().join(shard(2)), damaged).unwrap();
    gguf(&folder, "diff tiny tiny.gguf --data", 1);

    fs::remove_file(folder.path().join(shard(3))).unwrap();
    gguf(&folder, "repair tiny --from source", 0);
    assert_has_the_set(&folder);
    gguf(&folder, "diff tiny tiny.gguf --data", 0);

    gguf(&folder, "edit tiny.gguf --set general.name=newer", 0);
    gguf(&folder, "update tiny --from tiny.gguf", 0);
    assert_eq!(gguf(&folder, "inspect tiny --get general.name", 0).stdout, b"newer");

    gguf(&folder, "extract tiny output_norm.weight --raw -o norm.bin", 0);
    let whole = gguf_toolkit::Model::open(folder.path().join("tiny.gguf")).unwrap();
    let stored = whole.tensor("output_norm.weight").unwrap().read_all().unwrap();
    assert_eq!(fs::read(folder.path().join("norm.bin")).unwrap(), stored);
}

#[test]
fn nothing_is_replaced_unasked_and_an_input_never() {
    let folder = with_set();
    fs::write(folder.path().join("tiny.gguf"), "old").unwrap();
    gguf(&folder, "merge tiny", 3);
    gguf(&folder, &format!("merge tiny --force -o {}", shard(2)), 2);
    fs::hard_link(folder.path().join(shard(2)), folder.path().join("twin")).unwrap();
    gguf(&folder, "merge tiny --force --in-place", 3);
    gguf(&folder, "merge tiny --force", 0);
    assert_holds(&folder, "tiny.gguf", WHOLE);
}

#[test]
fn every_verb_has_examples_and_completes() {
    let folder = tempfile::tempdir().unwrap();
    let text = |arguments: &str| String::from_utf8(gguf(&folder, arguments, 0).stdout).unwrap();
    for verb in VERBS {
        assert!(text(&format!("{verb} --help")).contains(&format!("Examples:\n  gguf {verb} ")));
        assert!(text("completions fish").contains(&format!("-a \"{verb}\"")));
    }
    assert!(text("completions bash").contains("--in-place"));
}

#[test]
fn an_edit_of_any_length_keeps_the_checksums_and_can_be_undone() {
    for len in [1, 100_000] {
        let folder = with_set();
        let template = "{{ messages }}".to_owned() + &"x".repeat(len);
        fs::write(folder.path().join("new.jinja"), &template).unwrap();
        gguf(&folder, "edit tiny --chat-template new.jinja", 0);
        let stored = gguf(&folder, "inspect tiny --get tokenizer.chat_template", 0).stdout;
        assert!(stored == template.as_bytes());
        gguf(&folder, "verify tiny --require-checksums", 0);
        gguf(&folder, "edit tiny --undo", 0);
        assert_has_the_set(&folder);
    }
}

#[test]
fn values_are_decoded_and_trees_are_searched() {
    let folder = with_set();
    assert_says(&gguf(&folder, "inspect tiny --stats", 0), "output_norm.weight");
    gguf(&folder, "extract tiny output_norm.weight -o norm.npy", 0);
    assert!(fs::read(folder.path().join("norm.npy")).unwrap().starts_with(b"\x93NUMPY"));

    fs::write(folder.path().join("list"), gguf(&folder, "hash -r .", 0).stdout).unwrap();
    gguf(&folder, "verify -r . --checksums list --require-checksums", 0);
    fs::remove_file(folder.path().join(shard(2))).unwrap();
    assert_says(&gguf(&folder, "verify -r .", 1), "shard 2 of 3 is missing");
}

#[cfg(feature = "alias")]
#[test]
fn the_alias_passes_on_the_arguments_and_the_status() {
    use crate::emulator::program;
    use crate::support::run;
    let folder = with_set();
    let alias = || program(env!("CARGO_BIN_EXE_gguf-toolkit"));
    run(alias().current_dir(&folder).args(["merge", "tiny", "-o", "a b.gguf"]), 0);
    assert_holds(&folder, "a b.gguf", WHOLE);
    run(alias().arg("--no-such-flag"), 2);
}
