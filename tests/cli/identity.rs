//! Times, inodes and names can mislead. Only bytes may decide that an input can be released.

use gguf_toolkit::Code;
use gguf_toolkit::ops::SplitOptions;

use crate::support::model::{Model, Tensor, files};
use crate::support::mount::Mount;
use crate::support::{SHARDS, Sandbox, whole};

const MERGE: &str = "merge set -o tiny.gguf --delete-splits";
const SPLIT: &str = "split tiny.gguf -o set/ --max-tensors 8 --delete-input";

#[test]
#[ignore = "needs root and sshfs"]
fn one_file_seen_by_two_paths_is_never_its_own_copy() {
    for (input, output) in [("mnt", "disk"), ("disk", "mnt")] {
        let sandbox = Sandbox::new();
        sandbox.write("disk/x.gguf", whole());
        sandbox.add_set("disk/set");
        let _view = Mount::sshfs(&sandbox, "disk", "mnt", "");
        for flags in ["", " --force", " --delete-splits", " --in-place", " --in-place --force"] {
            let merge = format!("merge {input}/x.gguf -o {output}/x.gguf{flags}");
            sandbox.refuses(&merge, 2, "output-is-input");
        }
        // These shards would differ from the inputs, and would replace them.
        let split = format!("split {input}/set -o {output}/set/ --shards 3 --force");
        sandbox.refuses(&format!("{split} --no-tensor-first-split"), 2, "output-is-input");
        let dry_run = format!("merge {input}/x.gguf -o {output}/x.gguf --delete-splits -n");
        sandbox.gguf(&dry_run).says("may be the input");
    }
}

#[test]
#[ignore = "needs root, sshfs and strace"]
fn a_link_that_the_server_follows_is_not_taken_for_a_copy() {
    let sandbox = Sandbox::new();
    sandbox.write("models/x.gguf", whole());
    sandbox.symlink("disk/y.gguf", "../models/x.gguf");
    let _view = Mount::sshfs(&sandbox, "disk", "mnt", ",follow_symlinks");
    let merge = "merge models/x.gguf -o mnt/y.gguf --delete-splits";
    sandbox.refuses(merge, 2, "output-is-input");

    // The second rename is the one that gives the input its name back.
    sandbox.kill_at("renameat2", 2, merge);
    assert!(!sandbox.exists("models/x.gguf"));
    sandbox.gguf(merge).exits(2);
    assert!(sandbox.read("models/x.gguf") == whole());
}

#[test]
fn a_true_copy_with_the_same_name_and_time_is_accepted() {
    let sandbox = Sandbox::new();
    sandbox.write("a/x.gguf", whole());
    sandbox.shell("cp -a a b").ok();
    sandbox.gguf("merge a/x.gguf -o b/x.gguf --delete-splits").ok().says("there already");
    assert_eq!(sandbox.files(), "b/x.gguf");
}

#[test]
fn a_resumed_copy_reads_its_inputs_again_whatever_their_times_say() {
    for flag in ["", " --delete-input"] {
        let sandbox = Sandbox::new();
        let mut model = Model::of(6);
        sandbox.write("A/m.gguf", model.bytes());
        model.tensors.iter_mut().for_each(|tensor| tensor.data[0] ^= 1);
        sandbox.write("B/m.gguf", model.bytes());
        // The clock may tick between the two files.
        let differ = "[ \"$(stat -c %y%z A/m.gguf)\" != \"$(stat -c %y%z B/m.gguf)\" ]";
        let touch = "touch A/m.gguf B/m.gguf";
        sandbox.shell(&format!("for i in $(seq 20); do {touch} B/m.gguf; {differ} || break; done"));

        let mut split = SplitOptions::new([sandbox.path("A/m.gguf")]);
        (split.output, split.max_tensors) = (Some(sandbox.path("out/")), 1.try_into().ok());
        split.write.threads = 1.try_into().ok();
        sandbox.interrupt_split_with(&split, 1000);
        sandbox.gguf(&format!("split B/m.gguf -o out/ --max-tensors 1{flag}")).ok();
        assert!(sandbox.gguf("merge out -o -").ok().0.stdout == model.bytes());
    }
}

/// The simulated disk tries every order of the two runs. This shows the same of the real calls.
#[test]
fn two_runs_that_start_together_never_delete_each_others_copy() {
    for _ in 0..40 {
        let sandbox = Sandbox::with_set();
        sandbox.write("tiny.gguf", whole());
        sandbox.shell(&format!("$GGUF {MERGE} & $GGUF {SPLIT}; wait"));
        assert!(sandbox.exists("tiny.gguf") || SHARDS.iter().all(|shard| sandbox.exists(shard)));
    }
}

#[test]
fn an_output_that_another_run_may_delete_is_no_copy() {
    let sandbox = Sandbox::with_set();
    sandbox.write("tiny.gguf", whole());
    for (command, output) in [(MERGE, "tiny.gguf"), (SPLIT, SHARDS[0])] {
        let other_run = std::fs::File::open(sandbox.path(output)).unwrap();
        other_run.lock().unwrap();
        sandbox.refuses(command, 3, "locked");
        other_run.unlock().unwrap();
    }
}

#[test]
#[ignore = "needs strace"]
fn every_output_is_checked_again_between_deletions() {
    let sandbox = Sandbox::with_set();
    let split = "split set -o out/ --shards 2 --delete-input";
    let script = "rm out/tiny-00002-of-00002.gguf";
    let is_first_deletion = |nth: &usize| {
        let trial = Sandbox::with_set();
        let listing = trial.pause_after("unlink", *nth, split, "ls set").stdout();
        listing.matches("-of-00003.gguf\n").count() == 2
    };
    let nth = (1..10).find(is_first_deletion).unwrap();
    sandbox.pause_after("unlink", nth, split, script).exits(3).says("was removed");
    assert_eq!(SHARDS.map(|shard| sandbox.exists(shard)), [false, true, true]);
}

fn overwrite(file: &str, offset: usize) -> String {
    format!("printf '\\377' | dd of={file} bs=1 seek={offset} conv=notrunc status=none")
}

#[test]
fn in_place_a_write_to_a_later_shard_stops_the_run_before_that_is_cut() {
    let model = Model::of(4).with_key("general.name", "m");
    let shards = model.split(&[2, 2]);
    let (in_header, in_padding) = (30, shards[1].header().len());
    for offset in [in_header, in_padding] {
        for hides_time in [false, true] {
            let sandbox = Sandbox::new();
            let later = &sandbox.add_shards(&files(&shards))[1];
            let mut script = overwrite(later, offset);
            if hides_time {
                script = format!("touch -r {later} time && {script} && touch -r time {later}");
            }
            let merge = sandbox.merge_options("set", "m.gguf", "--in-place");
            assert_eq!(sandbox.disturb_merge(&merge, 1, &script), Some(Code::InputChanged));
            sandbox.gguf("merge set --in-place").exits(3);
            assert!(sandbox.read(later)[offset] == 0xFF && !sandbox.exists("m.gguf"));
        }
    }
}

#[test]
fn in_place_a_write_to_moved_data_is_not_published() {
    let sandbox = Sandbox::with_set();
    let merge = sandbox.merge_options("set", "tiny.gguf", "--in-place");
    let script = overwrite("tiny.gguf.partial", 6000);
    assert_eq!(sandbox.disturb_merge(&merge, 10_000, &script), Some(Code::OutputChanged));
    assert!(!sandbox.exists("tiny.gguf"));
    sandbox.gguf("merge set --in-place").exits(1).says(SHARDS[0]);
}

#[test]
fn a_write_to_a_verified_part_of_a_copy_keeps_the_inputs() {
    let sandbox = Sandbox::new();
    let model = Model::new(["a", "b"].map(|name| Tensor::new(name, &[40 << 20], 0, 0)).into());
    // The first 256 MiB are read back before the rest is written.
    let header = Model::new(vec![model.tensors[0].clone()]).bytes();
    let shards = model.split(&[1, 1]);
    let names = sandbox.add_shards(&files(&shards));
    sandbox.shell(&format!("truncate -s +160M {}", names.join(" "))).ok();
    let merge = sandbox.merge_options("set", "m.gguf", "--delete-splits");
    let script = overwrite("m.gguf.partial", header.len() + 1000);
    assert_eq!(sandbox.disturb_merge(&merge, 300 << 20, &script), Some(Code::OutputChanged));
    assert_eq!(sandbox.files(), names.join(" "));
}

#[test]
fn a_program_that_only_touches_the_partial_does_no_harm() {
    let sandbox = Sandbox::with_set();
    let merge = sandbox.merge_options("set", "tiny.gguf", "--in-place");
    assert_eq!(sandbox.disturb_merge(&merge, 10_000, "touch tiny.gguf.partial"), None);
    assert!(sandbox.read("tiny.gguf") == whole());
}

#[test]
#[ignore = "needs root and sshfs"]
fn no_file_of_a_job_may_be_an_input_by_another_path_or_through_a_link() {
    let sandbox = Sandbox::new();
    sandbox.write("disk/p.gguf.partial", whole());
    sandbox.write("disk/x.gguf", whole());
    sandbox.symlink("links/y.gguf", "../mnt/x.gguf");
    sandbox.symlink("disk/z.gguf", "x.gguf");
    let _view = Mount::sshfs(&sandbox, "disk", "mnt", "");
    sandbox.refuses_first("merge mnt/p.gguf.partial -o disk/p.gguf", 3, "output-exists");
    sandbox.refuses("merge links/y.gguf -o disk/x.gguf --delete-splits", 2, "output-is-input");
    sandbox.refuses("merge mnt/x.gguf -o disk/z.gguf", 2, "output-is-input");
}

#[test]
#[ignore = "needs root and sshfs"]
fn the_report_never_advises_deleting_a_link_that_may_be_the_output() {
    let sandbox = Sandbox::new();
    sandbox.write("disk/x.gguf", whole());
    sandbox.shell("ln disk/x.gguf disk/y.gguf").ok();
    let _view = Mount::sshfs(&sandbox, "disk", "mnt", "");
    let run = sandbox.gguf("merge disk/y.gguf -o mnt/x.gguf --delete-splits -v").ok();
    run.says("may be the output").never_says("delete those");
}

#[test]
#[ignore = "needs root"]
fn a_file_in_a_layer_of_an_overlay_is_not_deleted_for_its_own_image() {
    let sandbox = Sandbox::new();
    sandbox.write("image/x.gguf", whole());
    let _overlay = Mount::overlay_with(&sandbox, "root", ",metacopy=on");
    sandbox.shell("chmod 640 root/x.gguf").ok();
    sandbox.refuses("merge image/x.gguf -o root/x.gguf --delete-splits", 2, "output-is-input");
}

#[test]
fn a_look_alike_does_not_clear_away_a_copy_whose_inputs_are_gone() {
    let sandbox = Sandbox::with_set();
    sandbox.interrupt_copy("", 1);
    sandbox.rename("set", "moved");
    sandbox.add_set("twin").iter().for_each(|shard| sandbox.corrupt(shard));
    for flags in ["--abort", "--delete-splits", "--in-place", "--keep-split-keys"] {
        sandbox.refuses(&format!("merge twin {flags}"), 3, "job-conflict");
    }
    sandbox.gguf("merge moved").ok().says("resuming");
    assert!(sandbox.read("tiny.gguf") == whole());
}

#[test]
fn an_undo_that_is_taken_up_again_does_not_write_over_another_raw_part() {
    let (sandbox, model) = (Sandbox::new(), whole());
    for (number, part) in (1..).zip(model.chunks(10_000)) {
        sandbox.write(format!("set/m.gguf.part{number}of3"), part);
    }
    sandbox.interrupt_merge("set", "", "--in-place", 24_000);
    sandbox.interrupt_merge("set", "", "--abort", 1);
    let (second, other) = ("set/m.gguf.part2of3", vec![0xC3; 10_000]);
    sandbox.write(second, &other);
    sandbox.refuses("merge set --abort", 3, "input-changed");
    sandbox.remove(second);
    sandbox.gguf("merge set --abort").ok();
    assert!(sandbox.read(second) == model[10_000..20_000]);
}

#[test]
fn a_file_at_the_name_that_an_input_gets_before_it_is_deleted_stops_the_run_first() {
    let sandbox = Sandbox::with_set();
    sandbox.write("set/tiny-00002-of-00003.aside-2", "my notes");
    sandbox.refuses_first("merge set --delete-splits", 3, "output-exists");
}
