//! A job finishes under the checks that it began with, whichever command resumes it.

use crate::support::model::{Model, Tensor, files};
use crate::support::{SHARDS, Sandbox, findings, fixture, whole};

/// A copy with all three checks is interrupted before it reaches the last shard.
fn interrupted(is_damaged: bool) -> Sandbox {
    let model = Model::new(["a", "b"].map(|name| Tensor::floats(name, 3_500_000)).into());
    let sandbox = Sandbox::new();
    let names = sandbox.add_shards(&files(&model.split(&[1, 1])));
    sandbox.shell("mkdir lists && sha256sum set/* > 'lists/my list'").ok();
    let mut merge = sandbox.merge_options("set", "", "--delete-splits");
    merge.expect_tensors = Some(2);
    merge.write.checksums = Some(sandbox.path("lists/my list"));
    merge.write.require_checksums = true;
    sandbox.interrupt_copy_with(&merge, 2);
    if is_damaged {
        sandbox.corrupt(&names[1]);
    }
    sandbox
}

fn printed_command(sandbox: &Sandbox) -> String {
    let text = sandbox.gguf("verify set --quick").stdout();
    let command = text.lines().find_map(|line| line.trim().strip_prefix("to finish: gguf"));
    format!("$GGUF{}", command.unwrap())
}

#[test]
fn the_printed_command_has_the_checks() {
    let sandbox = interrupted(false);
    let command = printed_command(&sandbox);
    for flag in ["--checksums 'lists/my list'", "--require-checksums", "--expect-tensors 2"] {
        assert!(command.contains(flag), "{command}");
    }
    sandbox.shell(&command).ok().says("published SHA-256 of 2 shards").never_says("warning");
}

#[test]
fn a_damaged_shard_is_caught_by_any_command_that_resumes() {
    for flags in ["--delete-splits", "--in-place", "--keep-split-keys --delete-splits"] {
        let sandbox = interrupted(true);
        let json = sandbox.gguf(&format!("merge set {flags} --json")).exits(1).json();
        assert_eq!(json["error"]["code"], "checksum-mismatch");
        assert!(!sandbox.exists("m.gguf") && sandbox.exists("set/m-00001-of-00002.gguf"));
    }
}

#[test]
fn the_checksums_outlive_their_list() {
    for is_damaged in [false, true] {
        let sandbox = interrupted(is_damaged);
        sandbox.remove("lists/my list");
        sandbox.shell(&printed_command(&sandbox)).exits(is_damaged.into()).says("SHA-256");
    }
}

#[test]
fn another_list_cannot_replace_the_one_that_the_job_began_with() {
    let sandbox = interrupted(true);
    sandbox.shell("sha256sum set/*.gguf > new").ok();
    sandbox.refuses("merge set --delete-splits --checksums new", 1, "checksum-mismatch");
    sandbox.gguf("merge set --abort").ok();
    sandbox.gguf("merge set --checksums new").ok();
}

#[test]
fn a_job_that_began_with_a_read_back_finishes_with_one() {
    let sandbox = Sandbox::new();
    let model = Model::new(vec![Tensor::floats("a", 7_000_000)]);
    sandbox.add_shards(&files(&model.split(&[0, 1])));
    sandbox.interrupt_copy("", 2);
    assert_eq!(sandbox.gguf("merge set --no-verify --json").ok().json()["verified"], true);
}

#[test]
fn a_job_that_starts_over_after_an_interrupted_abort_keeps_its_checksums() {
    let sandbox = Sandbox::with_set();
    sandbox.shell("sha256sum set/* > list").ok();
    let mut merge = sandbox.merge_options("set", "tiny.gguf", "--in-place");
    merge.write.checksums = Some(sandbox.path("list"));
    sandbox.interrupt_merge_with(&merge, 10_000);
    sandbox.interrupt_merge("set", "tiny.gguf", "--abort", 1);
    sandbox.gguf("merge set --in-place -v").ok().says("3 of 3 match");
}

#[test]
fn a_version_2_job_is_finished_and_undone() {
    for flag in ["--in-place --checksums list --require-checksums", "--abort"] {
        let sandbox = Sandbox::new();
        sandbox.shell(&format!("cp -r '{}'/. .", fixture("job-v2").display())).ok();
        assert!(sandbox.read("out/tiny.gguf.journal").starts_with(b"gguf journal\x02\0\0\0"));
        assert!(printed_command(&sandbox).ends_with("--require-checksums --expect-tensors 21"));
        let json = sandbox.gguf(&format!("merge set -o out/ {flag} --json")).ok().json();
        assert_eq!(findings(&json), []);
        let model = if flag == "--abort" { "set --checksums list" } else { "out/tiny.gguf" };
        assert!(sandbox.gguf(&format!("merge {model} -o -")).ok().0.stdout == whole());
    }
}

#[test]
fn checks_that_only_the_journal_has_outlive_a_failure() {
    for flags in ["--delete-splits", "--in-place"] {
        let sandbox = interrupted(true);
        sandbox.remove("lists/my list");
        for _ in 0..3 {
            sandbox.gguf(&format!("merge set {flags}")).exits(1).says("does not match its SHA-256");
        }
        sandbox.corrupt("set/m-00002-of-00002.gguf");
        sandbox.gguf(&format!("merge set {flags} -v")).ok().says("2 of 2 match");
    }
}

#[test]
fn checksums_that_turn_up_later_are_checked_against_inputs_that_have_been_cut() {
    for (list, flags) in [("set/SHA256SUMS", ""), ("all", " --checksums all")] {
        for damaged in [None, Some(1), Some(2)] {
            let sandbox = Sandbox::with_set();
            let sums = sandbox.shell("cd set && sha256sum *.gguf").ok().stdout();
            sandbox.write("set/SHA256SUMS", sums.lines().next().unwrap());
            damaged.into_iter().for_each(|shard| sandbox.corrupt(SHARDS[shard]));
            // The second shard has been moved by then, and the third has not.
            sandbox.interrupt_merge("set", "", "--in-place", 10_000);
            sandbox.write(list, &sums);
            let finish = format!("merge set --in-place{flags}");
            let Some(shard) = damaged else {
                sandbox.gguf(&finish).ok().says("published SHA-256 of 3 shards");
                continue;
            };
            for command in [&finish, "merge set --in-place"] {
                let json = sandbox.gguf(&format!("{command} --json")).exits(1).json();
                assert_eq!(findings(&json)[0], ("checksum-mismatch", SHARDS[shard]));
                sandbox.write(list, sums.lines().next().unwrap());
            }
            sandbox.gguf("merge set --abort").ok();
        }
    }
}

#[test]
#[ignore = "needs strace"]
fn a_job_that_starts_again_keeps_its_checks_through_a_refusal() {
    let (sandbox, finish) = (Sandbox::with_set(), "merge set --in-place");
    sandbox.shell("sha256sum set/* > list").ok();
    sandbox.kill_at("ftruncate", 1, &format!("{finish} --checksums list"));
    sandbox.rename(SHARDS[2], "away");
    assert!(!sandbox.gguf(finish).0.status.success());
    sandbox.corrupt("away");
    sandbox.rename("away", SHARDS[2]);
    sandbox.gguf(finish).exits(1).says("does not match its SHA-256");
    sandbox.corrupt(SHARDS[2]);
    sandbox.gguf(finish).ok().says("the published SHA-256 of 3 shards");
}
