//! `--in-place` and `--abort`, and each way in which they could lose data.

use std::fs::File;

use crate::support::{SHARDS, Sandbox, assert_snapshot, findings, fixture, sha256, whole};

const FINISH: &str = "merge set -o out/ --in-place";
const ABORT: &str = "merge set -o out/ --abort";
const PARTIAL: &str = "out/tiny.gguf.partial";
const JOURNAL: &str = "out/tiny.gguf.journal";

/// The first two shards have been moved, and the third not.
fn interrupted() -> Sandbox {
    let sandbox = Sandbox::with_set();
    sandbox.interrupt_merge("set", "out/", "--in-place", 10_000);
    let is_cut = |index: usize| sandbox.read(SHARDS[index]).len() < shard(index).len();
    assert_eq!([0, 1, 2].map(is_cut), [true, true, false]);
    sandbox
}

fn shard(index: usize) -> Vec<u8> {
    std::fs::read(fixture(&SHARDS[index].replace("set", "tiny"))).unwrap()
}

#[track_caller]
fn assert_files(sandbox: &Sandbox, expected: &str) {
    let found = sandbox.shell("find . -type f | sort | cut -c3- | xargs").stdout();
    assert_eq!(found.trim(), expected);
}

#[track_caller]
fn assert_finishes(sandbox: &Sandbox) {
    sandbox.gguf(FINISH).ok();
    assert!(sandbox.read("out/tiny.gguf") == whole());
    assert_files(sandbox, "out/tiny.gguf");
}

#[track_caller]
fn assert_aborts(sandbox: &Sandbox) {
    sandbox.gguf(ABORT).ok();
    assert!((0..3).all(|index| sandbox.read(SHARDS[index]) == shard(index)));
    assert_files(sandbox, &SHARDS.join(" "));
}

#[test]
fn every_verb_works_in_place() {
    let sandbox = Sandbox::with_set();
    let json = sandbox.gguf("merge set --in-place --write-checksum --json").ok().json();
    assert_eq!((&json["verified"], &json["deleted"]), (&true.into(), &SHARDS[..].into()));
    assert_eq!(json["outputs"][0]["sha256"], sha256(&whole()));
    sandbox.gguf("split tiny.gguf --shards 5 --in-place -v").ok().says("match their published");
    sandbox.gguf("split tiny-00002-of-00005.gguf --max-tensors 8 -o set --in-place").ok();
    assert!((0..3).all(|index| sandbox.read(SHARDS[index]) == shard(index)));
    sandbox.shell("$GGUF merge set -o - | split -d -b 5000 - tiny.gguf.part; rm -r set").ok();
    sandbox.gguf("merge tiny.gguf.part00 --in-place").ok();
    assert!(sandbox.read("tiny.gguf") == whole());
    assert_files(&sandbox, "tiny.gguf tiny.gguf.origin tiny.gguf.sha256");
}

#[test]
fn it_never_combines_with_what_cannot_be_checked() {
    let sandbox = Sandbox::with_set();
    for flags in ["--no-verify", "--abort", "--delete-splits"] {
        sandbox.refuses(&format!("{FINISH} {flags}"), 2, "usage");
    }
    sandbox.gguf("merge set -o - --in-place").exits(2);
}

#[test]
fn nothing_is_cut_until_every_checksum_has_matched() {
    let sandbox = Sandbox::with_set();
    sandbox.shell("cd set && sha256sum *.gguf > SHA256SUMS").ok();
    sandbox.corrupt(SHARDS[2]);
    sandbox.refuses(FINISH, 1, "checksum-mismatch");
}

#[test]
fn nothing_is_cut_if_bytes_would_be_left_out() {
    let sandbox = Sandbox::with_set();
    sandbox.edit(SHARDS[2], |bytes| bytes.extend(b"a signature"));
    sandbox.refuses(FINISH, 1, "bytes-omitted");
}

#[test]
fn the_same_command_finishes_and_says_so() {
    let sandbox = interrupted();
    let before = sandbox.state();
    sandbox.gguf(&format!("{FINISH} -n")).ok().says("an interrupted run has written");
    sandbox.gguf(&format!("{ABORT} -n")).ok();
    sandbox.refuses_first(&format!("{FINISH} --expect-tensors 3"), 1, "expectation-failed");
    sandbox.refuses_first(&format!("{FINISH} --require-checksums"), 1, "checksum-missing");
    assert_eq!(sandbox.state(), before);
    let run = sandbox.gguf(&format!("{FINISH} --write-checksum --json")).ok().says("resuming");
    assert!(run.json()["resumed_bytes"].as_u64() > Some(10_000));
    sandbox.shell("cd out && sha256sum -c *.sha256").ok();
    assert!(sandbox.read("out/tiny.gguf") == whole());
}

#[test]
fn abort_gives_back_bytes_and_times_and_leaves_nothing() {
    let sandbox = Sandbox::with_set();
    sandbox.shell("touch -d 2020-02-02 set/*").ok();
    let listing = || sandbox.shell("stat -c '%n %s %y' set/*").stdout();
    let before = (sandbox.state(), listing());
    sandbox.interrupt_merge("set", "new/out/", "--in-place", 10_000);
    let json = sandbox.gguf("merge set --abort --json").ok().json();
    assert_eq!((&json["aborted"], &json["restored"]), (&true.into(), &SHARDS[..2].into()));
    assert_eq!((sandbox.state(), listing()), before);
    sandbox.gguf("merge set --abort").ok().says("no unfinished job");
}

#[test]
fn a_split_is_finished_or_undone_too() {
    for way in ["--max-tensors 8 --in-place", "--abort"] {
        let sandbox = Sandbox::new();
        sandbox.write("tiny.gguf", whole());
        sandbox.interrupt_split("tiny.gguf", "set/", 10_000);
        sandbox.refuses_first("split tiny.gguf -o set/ --shards 2 --in-place", 3, "job-conflict");
        sandbox.gguf(&format!("split tiny.gguf -o set/ {way}")).ok();
        if way == "--abort" {
            assert!(sandbox.read("tiny.gguf") == whole());
            assert_files(&sandbox, "tiny.gguf");
        } else {
            assert!((0..3).all(|index| sandbox.read(SHARDS[index]) == shard(index)));
            assert_files(&sandbox, &SHARDS.join(" "));
        }
    }
}

#[test]
fn inspect_and_verify_give_both_commands_and_those_work() {
    for (label, expected) in [("to finish:", "out/tiny.gguf"), ("to undo:", &SHARDS.join(" "))] {
        let sandbox = interrupted();
        for path in ["set", SHARDS[2], "out", PARTIAL, JOURNAL, "out/tiny.gguf"] {
            for verb in ["inspect", "verify"] {
                let run = sandbox.gguf(&format!("{verb} {path}")).says("to finish").says("to undo");
                assert!(!(run.stdout() + &run.stderr()).contains("download"), "{verb} {path}");
            }
            sandbox.refuses(&format!("verify {path}"), 1, "unfinished-job");
        }
        assert_snapshot("verify-unfinished", &sandbox.gguf("verify set").stdout());
        let text = sandbox.gguf("inspect out").stderr();
        let command = text.lines().find_map(|line| line.trim().strip_prefix(label)).unwrap();
        sandbox.shell(&command.replacen("gguf", "$GGUF", 1)).ok();
        assert_files(&sandbox, expected);
    }
}

#[test]
fn another_command_is_told_of_the_job() {
    let sandbox = interrupted();
    for other in ["merge set -o out/", "merge set --in-place", "split set -o out/ --in-place -f"] {
        sandbox.refuses_first(other, 3, "job-conflict");
    }
    sandbox.gguf("merge set -o -").exits(3).says("to undo");
}

#[test]
fn a_job_is_found_with_its_folders_moved_and_its_named_shard_gone() {
    let sandbox = interrupted();
    // Copies have other inode numbers and times.
    sandbox.shell("mkdir -p a b/c && cp -r set a/shards && cp -r out b/c && rm -r set out").ok();
    sandbox.remove("a/shards/tiny-00001-of-00003.gguf");
    sandbox.gguf("merge a/shards/tiny-00001-of-00003.gguf -o b/c/out --in-place").ok();
    assert!(sandbox.read("b/c/out/tiny.gguf") == whole());
    assert_files(&sandbox, "b/c/out/tiny.gguf");
}

#[test]
fn abort_makes_anew_a_shard_that_had_been_emptied_and_deleted() {
    let sandbox = interrupted();
    sandbox.remove(SHARDS[0]);
    assert_aborts(&sandbox);
}

#[test]
fn a_deleted_partial_is_not_made_anew_and_the_shards_to_download_are_named() {
    let sandbox = interrupted();
    sandbox.remove(PARTIAL);
    for command in [FINISH, ABORT, &format!("{FINISH} --force")] {
        let json = sandbox.refuses_first(command, 1, "data-lost");
        assert_eq!(findings(&json)[..2], [("data-lost", SHARDS[0]), ("data-lost", SHARDS[1])]);
    }
    sandbox.add_set("set");
    assert_finishes(&sandbox);
}

#[test]
fn damage_to_moved_data_is_found_before_more_is_cut() {
    for recover in [assert_finishes, assert_aborts] {
        let sandbox = interrupted();
        sandbox.edit(PARTIAL, |bytes| bytes[17_000] ^= 1);
        let json = sandbox.refuses(FINISH, 1, "data-lost");
        assert_eq!(findings(&json), [("data-lost", SHARDS[1]), ("unfinished-job", JOURNAL)]);
        sandbox.write(SHARDS[1], shard(1));
        recover(&sandbox);
    }
}

#[test]
fn a_damaged_header_of_the_output_is_made_again() {
    let sandbox = interrupted();
    sandbox.edit(PARTIAL, |bytes| bytes[100] ^= 1);
    assert_finishes(&sandbox);
}

#[test]
fn an_input_is_cut_only_where_both_copies_match() {
    for (index, place) in [(0, 50), (0, 8000), (2, 8000)] {
        let sandbox = interrupted();
        sandbox.write(SHARDS[index], shard(index));
        sandbox.edit(SHARDS[index], |bytes| bytes[place] ^= 1);
        sandbox.refuses(FINISH, 3, "input-changed");
        if index == 0 {
            sandbox.refuses(ABORT, 3, "input-changed");
        }
        sandbox.write(SHARDS[index], shard(index));
        assert_finishes(&sandbox);
    }
    let sandbox = interrupted();
    sandbox.edit(SHARDS[1], |bytes| *bytes.last_mut().unwrap() ^= 1);
    sandbox.refuses(FINISH, 3, "input-changed");
}

#[test]
fn abort_leaves_alone_a_shard_that_it_had_not_reached() {
    let sandbox = interrupted();
    sandbox.write(SHARDS[2], "something else");
    sandbox.gguf(ABORT).ok().says("this job did not do that");
    assert_eq!(sandbox.read(SHARDS[2]), b"something else");
    assert!((0..2).all(|index| sandbox.read(SHARDS[index]) == shard(index)));
}

#[test]
fn a_partial_that_may_be_the_only_copy_survives_force() {
    let sandbox = interrupted();
    sandbox.write("other.gguf", crate::support::model::Model::of(3).bytes());
    let other = "merge other.gguf -o out/tiny.gguf --force";
    sandbox.refuses_first(other, 3, "job-conflict");
    sandbox.remove(JOURNAL);
    sandbox.refuses_first(other, 3, "job-conflict");
    for command in [FINISH, ABORT, &format!("{FINISH} --force")] {
        sandbox.refuses_first(command, 1, "bad-journal");
    }
    sandbox.gguf(&format!("inspect {PARTIAL}")).exits(1).says("only copy");
    sandbox.remove("other.gguf");
    sandbox.add_set("set");
    assert_finishes(&sandbox);
}

#[test]
fn a_second_run_is_locked_out_by_the_journal_or_the_inputs() {
    let sandbox = interrupted();
    for held in [JOURNAL, SHARDS[0]] {
        let file = File::open(sandbox.path(held)).unwrap();
        file.lock().unwrap();
        sandbox.refuses_first(FINISH, 3, "locked");
        sandbox.refuses_first(ABORT, 3, "locked");
        // A child of another test may have the descriptor for a moment.
        file.unlock().unwrap();
    }
}

#[cfg(unix)]
#[test]
fn a_link_is_not_replaced_while_another_run_counts_on_its_target() {
    let sandbox = Sandbox::with_set();
    sandbox.gguf("merge set -o real.gguf").ok();
    sandbox.symlink("link.gguf", "real.gguf");
    let file = File::open(sandbox.path("link.gguf")).unwrap();
    file.lock_shared().unwrap();
    sandbox.gguf("merge set -o link.gguf --force").exits(3).says("locked");
    assert!(sandbox.path("link.gguf").is_symlink());
}

#[test]
fn a_shard_lacks_its_magic_until_an_abort_has_made_it_whole() {
    for recover in [assert_finishes, assert_aborts] {
        let sandbox = interrupted();
        sandbox.interrupt_merge("set", "out/", "--abort", 1);
        assert!(SHARDS[..2].iter().all(|shard| sandbox.read(shard).starts_with(&[0; 4])));
        assert!(sandbox.read(PARTIAL).len() <= 12_288, "what it has drained is cut at once");
        sandbox.gguf("verify set").exits(1).says("being undone");
        recover(&sandbox);
    }
}

#[test]
fn links_are_refused_first() {
    let sandbox = Sandbox::with_set();
    std::fs::hard_link(sandbox.path(SHARDS[1]), sandbox.path("twin")).unwrap();
    sandbox.refuses_first(FINISH, 3, "not-movable");
    sandbox.remove(SHARDS[1]);
    sandbox.symlink(SHARDS[1], "../twin");
    sandbox.refuses_first(FINISH, 3, "not-movable");

    let sandbox = interrupted();
    std::fs::hard_link(sandbox.path(SHARDS[2]), sandbox.path("twin")).unwrap();
    sandbox.refuses_first(FINISH, 3, "not-movable");
}

#[test]
fn only_a_torn_last_record_is_dropped() {
    let sandbox = interrupted();
    let journal = sandbox.read(JOURNAL);
    let last_record = journal.len() - 44;
    for place in (0..last_record).step_by(97) {
        sandbox.edit(JOURNAL, |bytes| bytes[place] ^= 0x40);
        sandbox.refuses(FINISH, 1, "bad-journal");
        sandbox.refuses(ABORT, 1, "bad-journal");
        sandbox.write(JOURNAL, &journal);
    }
    for recover in [assert_finishes, assert_aborts] {
        let sandbox = interrupted();
        sandbox.edit(JOURNAL, |bytes| bytes.truncate(bytes.len() - 9));
        recover(&sandbox);
    }
}

#[test]
fn a_file_that_is_open_elsewhere_is_refused() {
    for sandbox in [Sandbox::with_set(), interrupted()] {
        let _server = File::open(sandbox.path(SHARDS[2])).unwrap();
        sandbox.refuses_first(FINISH, 3, "in-use");
    }
}

#[test]
fn files_of_others_with_our_names_are_left_alone() {
    for name in [JOURNAL, "out/tiny.gguf.reserve"] {
        let sandbox = Sandbox::with_set();
        sandbox.write(name, "dear diary, today I downloaded a model");
        sandbox.refuses_first(FINISH, 3, "output-exists");
    }
}

#[test]
fn a_version_1_job_is_finished_and_undone() {
    for recover in [assert_finishes, assert_aborts] {
        let sandbox = Sandbox::new();
        sandbox.shell(&format!("cp -r '{}'/. .", fixture("job-v1").display())).ok();
        assert!(sandbox.read(JOURNAL).starts_with(b"gguf journal\x01\0\0\0"));
        recover(&sandbox);
    }
}

#[test]
#[ignore = "needs strace"]
fn after_the_commit_a_rerun_verifies_and_finishes_and_abort_refuses() {
    let split = "split tiny.gguf -o set/ --max-tensors 8";
    let sandbox = Sandbox::new();
    sandbox.write("tiny.gguf", whole());
    sandbox.kill_at("renameat2", 2, &format!("{split} --in-place"));
    assert_eq!(SHARDS.map(|shard| sandbox.exists(shard)), [false, false, true]);
    sandbox.refuses_first(&format!("{split} --abort"), 3, "job-conflict");
    sandbox.corrupt(SHARDS[2]);
    sandbox.refuses(&format!("{split} --in-place"), 1, "data-lost");
    sandbox.corrupt(SHARDS[2]);
    sandbox.gguf(&format!("{split} --in-place")).ok();
    assert!((0..3).all(|index| sandbox.read(SHARDS[index]) == shard(index)));
    assert_files(&sandbox, &SHARDS.join(" "));
}

#[test]
fn a_job_never_takes_another_jobs_namesakes_for_its_inputs() {
    let sandbox = Sandbox::new();
    for folder in ["a", "b"] {
        let shards = sandbox.add_set(folder);
        shards.iter().filter(|_| folder == "b").for_each(|shard| sandbox.corrupt(shard));
    }
    let hashes = |folder: &str| sandbox.shell(&format!("cd {folder} && sha256sum *")).stdout();
    let before = [hashes("a"), hashes("b")];
    for (flag, bytes) in [("--in-place", 10_000), ("--abort", 1)] {
        sandbox.interrupt_merge("a", "a.gguf", flag, bytes);
        sandbox.interrupt_merge("b", "b.gguf", flag, bytes);
    }
    sandbox.shell("mkdir c && mv a/* c && mv b/* a").ok();
    sandbox.gguf("merge a --abort").ok();
    sandbox.gguf("merge c --abort").ok();
    assert_eq!([hashes("c"), hashes("a")], before);
}

#[test]
fn force_never_replaces_an_input_of_an_unfinished_job() {
    let sandbox = interrupted();
    sandbox.write("other.gguf", whole());
    sandbox.refuses_first("split other.gguf --shards 3 -o set/tiny --force", 3, "job-conflict");
}

#[test]
fn another_programs_files_at_the_jobs_names_are_not_cut() {
    let sandbox = interrupted();
    sandbox.add_set("set");
    let names = [PARTIAL, "out/tiny.gguf.reserve"];
    names.iter().for_each(|name| sandbox.write(name, &whole()[..20_000]));
    sandbox.gguf(ABORT).ok();
    assert!(names.iter().all(|name| sandbox.read(name) == whole()[..20_000]));
}

#[test]
fn a_pattern_means_only_the_job_whose_inputs_it_fits() {
    let sandbox = interrupted();
    sandbox.refuses("merge set/other-*.gguf --abort", 3, "no-such-path");
    sandbox.gguf("merge set/tiny-*.gguf --abort").ok();
}

#[test]
fn a_resumed_job_checks_its_destination_and_says_what_it_does_not_check() {
    let sandbox = Sandbox::with_set();
    sandbox.shell("cd set && sha256sum *.gguf > t.sha256").ok();
    let list = sandbox.read("set/t.sha256");
    sandbox.interrupt_merge("set", "set/t", "--in-place", 10_000);
    let finish = "merge set -o set/t --in-place --force --write-checksum --checksums other";
    sandbox.gguf(finish).exits(3).says("set/t.sha256 already exists").says("other was not read");
    assert_eq!(sandbox.read("set/t.sha256"), list);

    let sandbox = interrupted();
    sandbox.write("out/tiny.gguf/file", "");
    sandbox.refuses_first(&format!("{FINISH} --force"), 3, "output-exists");
    sandbox.shell("cp -al set out/tiny.gguf/").ok();
    sandbox.refuses_first(ABORT, 3, "not-movable");
}

#[test]
fn an_input_with_the_longest_name_can_be_moved() {
    let (sandbox, name) = (Sandbox::new(), "x".repeat(250) + ".gguf");
    sandbox.write(&name, whole());
    sandbox.gguf(&format!("merge {name} -o y.gguf --in-place")).ok();
    assert_files(&sandbox, "y.gguf");
}

#[test]
#[ignore = "needs strace"]
fn an_input_that_has_become_the_output_is_not_deleted() {
    let sandbox = Sandbox::new();
    sandbox.write("x.gguf", whole());
    // The first rename names the output, and the second sets the input aside.
    sandbox.kill_at("renameat2", 2, "merge x.gguf -o y.gguf --in-place");
    sandbox.shell("mv y.gguf x.gguf && ln -s x.gguf y.gguf").ok();
    sandbox.refuses("merge x.gguf -o y.gguf --in-place", 2, "output-is-input");
}

#[test]
fn a_sparse_model_stays_sparse() {
    use crate::support::model::{Model, Tensor};
    use std::os::unix::fs::MetadataExt;
    let (sandbox, header) =
        (Sandbox::new(), Model::new(vec![Tensor::new("a", &[16 << 20], 0, 0)]).bytes());
    sandbox.write("m.gguf", &header);
    sandbox.shell("truncate -s +64M m.gguf && $GGUF merge m.gguf -o n.gguf --in-place").ok();
    assert!(sandbox.read("n.gguf") == [header, vec![0; 64 << 20]].concat());
    assert!(sandbox.path("n.gguf").metadata().unwrap().blocks() * 512 < 16 << 20);
}
