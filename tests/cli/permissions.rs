//! An output is never more readable than its inputs.

use crate::support::{SHARDS, Sandbox};

fn stat(sandbox: &Sandbox, format: &str, files: &str) -> String {
    sandbox.shell(&format!("stat -c {format} {files} | sort -u | xargs")).stdout().trim().into()
}

#[test]
fn outputs_are_no_more_readable_than_the_most_private_input() {
    for (mode, expected) in [("600", "600"), ("400", "600"), ("640", "640"), ("444", "644")] {
        for command in
            ["merge set -o o/", "merge set -o o/ --in-place", "split set -o o/ --shards 2"]
        {
            let sandbox = Sandbox::with_set();
            let is_writable = mode.starts_with('6');
            if command.ends_with("--in-place") && !is_writable {
                continue;
            }
            let script = format!("umask 022; chmod 644 set/*; chmod {mode} {}", SHARDS[1]);
            sandbox.shell(&format!("{script}; $GGUF {command}")).ok();
            assert_eq!(stat(&sandbox, "%a", "o/*"), expected, "{mode}: {command}");
        }
    }
}

#[test]
fn an_unfinished_job_is_private_too_and_abort_restores_the_mode() {
    let sandbox = Sandbox::with_set();
    sandbox.shell(&format!("chmod 600 set/*; chmod 660 {}", SHARDS[0])).ok();
    sandbox.interrupt_merge("set", "out/", "--in-place", 10_000);
    assert_eq!(stat(&sandbox, "%a", "out/*.partial out/*.journal"), "600");
    sandbox.remove(SHARDS[0]);
    sandbox.gguf("merge set --abort").ok();
    assert_eq!(stat(&sandbox, "%a", SHARDS[0]), "660");
}

#[test]
#[ignore = "needs root"]
fn a_private_model_stays_its_owners_when_root_merges_or_aborts() {
    let sandbox = Sandbox::with_set();
    sandbox.shell("chown 4242:4343 set/* && chmod 640 set/*").ok();
    sandbox.interrupt_merge("set", "out/", "--in-place", 10_000);
    sandbox.remove(SHARDS[0]);
    sandbox.gguf("merge set --abort").ok();
    assert_eq!(stat(&sandbox, "%u:%g:%a", "set/*"), "4242:4343:640");
    sandbox.gguf("merge set").ok();
    assert_eq!(stat(&sandbox, "%u:%g:%a", "tiny.gguf"), "4242:4343:640");
}

#[test]
#[ignore = "needs root"]
fn a_group_that_cannot_be_kept_gets_no_access() {
    let sandbox = Sandbox::with_set();
    let setup = "cp $GGUF gguf && chown -R 4242:4343 . && chmod 640 set/*";
    let user = "setpriv --reuid 4242 --regid 4242 --clear-groups";
    sandbox.shell(&format!("{setup} && {user} ./gguf merge set")).ok();
    assert_eq!(stat(&sandbox, "%u:%g:%a", "tiny.gguf"), "4242:4242:600");
}

#[test]
fn inputs_that_are_made_private_during_a_job_make_the_output_private() {
    let sandbox = Sandbox::with_set();
    sandbox.interrupt_merge("set", "", "--in-place", 1);
    let run = sandbox
        .shell("chmod 600 set/*.gguf && $GGUF merge set --in-place -q && stat -c %a tiny.gguf");
    assert_eq!(run.ok().stdout(), "600\n");
}

#[test]
#[ignore = "needs root"]
fn extract_names_the_folder_that_it_may_not_write_to() {
    let sandbox = Sandbox::with_set();
    let setup = "cp $GGUF gguf && chmod -R a+rX . && mkdir -m 555 out";
    let user = "setpriv --reuid 4242 --regid 4242 --clear-groups";
    let run =
        sandbox.shell(&format!("{setup} && {user} ./gguf extract set token_embd.weight -o out/x"));
    run.exits(3).says("cannot write to out: Permission denied");
}
