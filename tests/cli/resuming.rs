//! An ordinary copy that is interrupted, and taken up again.

use crate::support::model::{Model, Tensor, files};
use crate::support::{SHARDS, Sandbox, findings, whole};

const FIRST: &str = "set/m-00001-of-00002.gguf";

/// Of a model of four chunks, two are written and verified. Returns the model too.
fn interrupted(flag: &str) -> (Sandbox, Vec<u8>) {
    let model = Model::new(["a", "b"].map(|name| Tensor::floats(name, 3_500_000)).into());
    let sandbox = Sandbox::new();
    sandbox.add_shards(&files(&model.split(&[1, 1])));
    sandbox.interrupt_copy(flag, 2);
    (sandbox, model.bytes())
}

#[test]
fn the_same_command_carries_on_and_may_add_deleting() {
    let (sandbox, expected) = interrupted("");
    for path in ["set", "m.gguf.partial", "m.gguf"] {
        sandbox.gguf(&format!("verify {path} --quick")).says("to finish").says("to undo");
    }
    sandbox.shell("cd set && sha256sum *.gguf > SHA256SUMS").ok();
    let json = sandbox.gguf("merge set --delete-splits --json").ok().says("resuming").json();
    assert_eq!(
        (&json["resumed_bytes"], &json["checksums"]["matched"]),
        (&(16 << 20).into(), &2.into())
    );
    assert!(sandbox.read("m.gguf") == expected);
    assert_eq!(
        sandbox.shell("find . -type f | sort | xargs").stdout(),
        "./m.gguf ./m.gguf.origin ./set/SHA256SUMS\n"
    );
}

#[test]
fn a_source_that_changed_meanwhile_is_noticed_even_with_its_old_time() {
    let (sandbox, expected) = interrupted("--delete-splits");
    sandbox.shell(&format!("touch -r {FIRST} time")).ok();
    sandbox.edit(FIRST, |bytes| bytes[1000] ^= 1);
    sandbox.shell(&format!("touch -r time {FIRST}")).ok();
    let now = sandbox.gguf("merge set -o -").ok().0.stdout;
    let json = sandbox.gguf("merge set --delete-splits --json").ok().json();
    assert_eq!(findings(&json), [("input-changed", FIRST)]);
    assert!(sandbox.read("m.gguf") == now && now != expected);
}

#[test]
fn a_partial_that_is_damaged_or_gone_is_written_again() {
    for harm in [
        "rm m.gguf.partial",
        "truncate -s 9M m.gguf.partial",
        "printf x | dd of=m.gguf.partial bs=1 seek=9M conv=notrunc",
    ] {
        let (sandbox, expected) = interrupted("--delete-splits");
        sandbox.shell(harm).ok();
        assert!(
            !sandbox.shell("$GGUF merge set/* --delete-splits").ok().stderr().contains("warning")
        );
        assert!(sandbox.read("m.gguf") == expected, "{harm}");
    }
}

#[test]
fn abort_removes_a_copy_only_while_its_inputs_are_whole() {
    let (sandbox, _) = interrupted("--delete-splits");
    sandbox.rename(FIRST, "aside");
    sandbox.refuses_first("merge set --abort", 1, "data-lost");
    sandbox.add_set("other");
    sandbox.refuses_first("merge other -o m.gguf --force", 3, "job-conflict");
    sandbox.rename("aside", FIRST);
    sandbox.gguf("merge set --abort").ok();
    assert_eq!(sandbox.shell("ls -A . set | grep -c -e m.gguf -e job").stdout(), "0\n");
}

#[test]
fn another_job_replaces_a_copy_whose_inputs_are_whole() {
    let (sandbox, expected) = interrupted("");
    sandbox.gguf("merge set --in-place").ok();
    assert!(sandbox.read("m.gguf") == expected);
    assert_eq!(sandbox.shell("find . -type f").stdout(), "./m.gguf\n");
}

#[test]
#[ignore = "needs strace"]
fn an_input_that_was_renamed_aside_is_deleted_by_the_next_run() {
    let sandbox = Sandbox::with_set();
    sandbox.kill_at("unlink", 3, "merge set --delete-splits");
    assert!(sandbox.exists("set/tiny-00002-of-00003.aside-2"));
    sandbox.gguf("merge set --delete-splits").ok();
    assert_eq!(sandbox.files(), "tiny.gguf");
}

#[test]
#[ignore = "needs strace"]
fn deleting_is_finished_though_the_named_shard_is_gone() {
    for was_merged in [false, true] {
        for command in [format!("merge {} tiny.gguf", SHARDS[0]), "merge set/*".into()] {
            let sandbox = Sandbox::with_set();
            let command = if was_merged { command.replace(" tiny", " -o tiny") } else { command };
            was_merged.then(|| sandbox.gguf("merge set").ok());
            // The first call looks for an old pointer.
            sandbox.kill_at("unlink", 3, &format!("{command} --delete-splits"));
            assert_eq!(SHARDS.map(|shard| sandbox.exists(shard)), [false, false, true]);
            sandbox.rename("set/tiny-00002-of-00003.aside-2", SHARDS[1]);
            sandbox.refuses_first("merge set --abort", 3, "job-conflict");
            sandbox.corrupt("tiny.gguf");
            sandbox
                .shell(&format!("$GGUF {command} --delete-splits"))
                .exits(1)
                .says("downloaded again");
            sandbox.corrupt("tiny.gguf");
            sandbox.shell(&format!("$GGUF {command} --delete-splits")).ok();
            assert!(sandbox.read("tiny.gguf") == whole());
            assert_eq!(sandbox.shell("find . -type f").stdout(), "./tiny.gguf\n");
        }
    }
}
