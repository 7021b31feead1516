//! Where the result goes, and what is said about it.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use crate::support::{GGUF, SHARDS, Sandbox, fixture, sha256, whole};

#[test]
fn the_readmes_first_command_can_be_run_twice() {
    let readme = include_str!("../../README.md");
    let command =
        readme.lines().find_map(|line| line.strip_prefix("cargo run --release -- ")).unwrap();
    let sandbox = Sandbox::new();
    sandbox.symlink("fixtures", fixture(""));
    sandbox.gguf(command).ok().says("the published SHA-256 of 3 shards").says("wrote");
    sandbox.gguf(command).ok().says("it was there already");
    assert!(sandbox.read("tiny.gguf") == whole());
}

#[test]
fn the_output_may_be_a_file_a_folder_or_a_new_folder() {
    let sandbox = Sandbox::with_set();
    for (given, written) in [
        ("x.gguf", "x.gguf"),
        ("set", "set/tiny.gguf"),
        ("a/b/", "a/b/tiny.gguf"),
        (".", "tiny.gguf"),
    ] {
        sandbox.gguf(&format!("merge set -o {given}")).ok();
        assert!(sandbox.read(written) == whole(), "{given}");
    }
    sandbox.refuses_first("merge set -o typo/x.gguf", 3, "no-such-path");
    sandbox.refuses_first("merge set -o x.gguf/", 3, "no-such-path");
}

#[test]
fn only_force_replaces_a_file_and_nothing_replaces_a_pipe() {
    let sandbox = Sandbox::with_set();
    sandbox.write("tiny.gguf", "mine");
    sandbox.write("target", "theirs");
    sandbox.symlink("link", "target");
    sandbox.symlink("dangling", "nowhere");
    for output in ["tiny.gguf", "link", "dangling"] {
        sandbox.refuses_first(&format!("merge set -o {output}"), 3, "output-exists");
        sandbox.gguf(&format!("merge set -f -o {output}")).ok();
        assert!(sandbox.read(output) == whole());
    }
    assert!(sandbox.read("target") == b"theirs" && !sandbox.exists("nowhere"));
    sandbox.shell("mkfifo pipe").ok();
    sandbox.refuses_first("merge set -f -o pipe", 3, "not-a-file");
}

#[test]
fn a_partial_that_is_not_ours_is_left_alone() {
    let sandbox = Sandbox::with_set();
    sandbox.write("a.partial", &whole()[..9000]);
    sandbox.write("notes", "mine");
    sandbox.symlink("b.partial", "notes");
    sandbox.shell("ln notes c.partial").ok();
    for output in ["a", "b", "c"] {
        sandbox.refuses_first(&format!("merge set -f -o {output}"), 3, "output-exists");
    }
}

#[test]
fn a_dry_run_forecasts_space_and_changes_nothing() {
    let sandbox = Sandbox::with_set();
    sandbox.write(".cache/huggingface/download/Q8/x.incomplete", [0; 46_200]);
    let before = sandbox.state();
    let run = sandbox.gguf("merge set -o new/ --delete-splits --write-checksum -n").ok();
    let run = run.says("3 of 3 shards, 21 tensors").says("new/tiny.gguf: 27,008 bytes");
    run.says("free     now")
        .says("during the run")
        .says("afterwards")
        .says("huggingface holds 46.2 kB");
    let json = sandbox.gguf("merge set --delete-splits -n --json").ok().json();
    let figure = |name: &str| json["space"][name].as_u64().unwrap();
    assert_eq!(figure("at_peak"), figure("available") - figure("needed"));
    assert!((27_008..29_000).contains(&figure("needed")), "the output and its journal");
    assert!(figure("afterwards") > figure("at_peak") && json["verified"] == false);
    assert_eq!(sandbox.state(), before);
}

#[test]
fn the_checksum_file_suits_sha256sum() {
    let sandbox = Sandbox::with_set();
    for _ in ["written", "already there"] {
        sandbox.gguf("merge set -o out/ --write-checksum").ok();
        assert_eq!(
            sandbox.read("out/tiny.gguf.sha256"),
            format!("{}  tiny.gguf\n", sha256(&whole())).as_bytes()
        );
    }
    sandbox.write("out/tiny.gguf.sha256", "mine");
    sandbox.refuses("merge set -o out/ --write-checksum --delete-splits", 3, "output-exists");
    sandbox.remove("out/tiny.gguf");
    sandbox.refuses_first("merge set -o out/ --write-checksum", 3, "output-exists");
    sandbox.gguf("merge set -o out/").ok().says("tiny.gguf.sha256 is from before this run");
    sandbox.shell("$GGUF merge set -o out/ --write-checksum -f && cd out && sha256sum -c tiny.gguf.sha256").ok();
}

#[test]
fn the_report_says_what_was_not_checked() {
    let sandbox = Sandbox::with_set();
    sandbox.gguf("merge set --no-verify").ok().says("not verified").says("no published SHA-256");
    assert_eq!(sandbox.gguf("merge set --no-verify -o x --json").ok().json()["verified"], false);
    assert!(sandbox.read("x") == whole());
    assert!(sandbox.gguf("merge set -o -").ok().stderr().contains("a stream cannot be read again"));
}

#[test]
fn quiet_is_silent_and_colour_is_asked_for() {
    let sandbox = Sandbox::with_set();
    let run = sandbox.gguf("merge set -q").ok();
    assert_eq!(run.stdout() + &run.stderr(), "");
    assert!(!sandbox.gguf("merge set").ok().stdout().contains('\x1b'));
    assert!(sandbox.gguf("merge set --color always").ok().stdout().contains('\x1b'));
}

#[test]
fn a_closed_pipe_is_quiet_and_hides_no_failure() {
    let sandbox = Sandbox::with_set();
    let into_closed_pipe = |arguments: &str| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = sandbox.command(GGUF);
        command.args(arguments.split(' ')).stdout(writer).stderr(Stdio::piped()).output().unwrap()
    };
    let run = into_closed_pipe("merge set");
    assert!(run.status.success() && run.stderr.is_empty());
    let run = into_closed_pipe("merge set -o -");
    assert!(run.status.signal() == Some(libc::SIGPIPE) && run.stderr.is_empty());
    sandbox.remove(SHARDS[1]);
    assert_eq!(into_closed_pipe("merge set -o x --json").status.code(), Some(1));
}

#[test]
fn a_full_stdout_and_a_file_size_limit_are_status_3() {
    let sandbox = Sandbox::with_set();
    sandbox.shell("ulimit -f 8 && $GGUF merge set").exits(3).says("ulimit -f");
    assert!(!sandbox.exists("tiny.gguf.partial"));
    sandbox.shell("$GGUF merge set -o - > /dev/full").exits(3).says("No space left");
    sandbox.shell("$GGUF merge set --json > /dev/full").exits(3).says("No space left");
}
