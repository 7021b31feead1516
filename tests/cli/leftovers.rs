//! A file that has one of a job's names is removed only if it can be shown to be ours.

use crate::support::{SHARDS, Sandbox, whole};

const PARTIAL: &str = "tiny.gguf.partial";

#[test]
fn a_users_own_file_at_any_of_our_names_is_kept() {
    let names = [
        PARTIAL,
        "tiny.gguf.journal",
        "tiny.gguf.reserve",
        "tiny.gguf.sha256.partial",
        "set/tiny-00001-of-00003.gguf-job",
    ];
    let long = "a line of my notes\n".repeat(500);
    for name in names {
        for content in [b"mine\n", &b"sixteen letters\n"[..], long.as_bytes(), b"PK\x03\x04\0\xff"]
        {
            let sandbox = Sandbox::with_set();
            sandbox.write(name, content);
            let merge = "merge set --in-place --write-checksum --force";
            sandbox.refuses_first(merge, 3, "output-exists");
        }
    }
}

#[test]
fn a_users_file_in_place_of_a_jobs_partial_is_kept_by_abort() {
    let notes = "a line of my notes\n".repeat(1000);
    let sandbox = Sandbox::with_set();
    sandbox.interrupt_merge("set", "tiny.gguf", "--in-place", 10_000);
    sandbox.add_set("set");
    sandbox.write(PARTIAL, &notes);
    sandbox.gguf("merge set --abort").ok();
    assert!(sandbox.read(PARTIAL) == notes.as_bytes());
}

#[test]
fn moved_data_without_its_journal_is_kept_from_a_model_with_the_same_header() {
    let sandbox = Sandbox::with_set();
    sandbox.add_set("twin").iter().for_each(|shard| sandbox.corrupt(shard));
    sandbox.interrupt_merge("set", "tiny.gguf", "--in-place", 10_000);
    sandbox.rename("tiny.gguf.journal", "away/journal");
    for flags in ["", " --force", " --delete-splits", " --in-place"] {
        sandbox.refuses(&format!("merge twin{flags}"), 3, "job-conflict");
    }
    sandbox.rename("away/journal", "tiny.gguf.journal");
    sandbox.gguf("merge set --in-place").ok();
    assert!(sandbox.read("tiny.gguf") == whole());
}

#[test]
fn a_partial_without_a_journal_is_removed_if_the_inputs_hold_all_its_bytes() {
    let sandbox = Sandbox::with_set();
    sandbox.write(PARTIAL, [&[0; 4], &whole()[4..8192], &[0; 8192]].concat());
    sandbox.gguf("merge set").ok();
    assert_eq!(sandbox.files(), SHARDS.join(" ") + " tiny.gguf");
}
