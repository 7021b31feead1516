//! What a user is told about an unfinished job, or a finished one, must lead to the right step.

use crate::support::model::{Model, Tensor, files};
use crate::support::{SHARDS, Sandbox, assert_mentions, whole};

const FINISH: &str = "-o out/ --in-place";

fn interrupted() -> Sandbox {
    let sandbox = Sandbox::with_set();
    sandbox.interrupt_merge("set", "out/", "--in-place", 10_000);
    sandbox
}

#[test]
fn a_command_is_never_wrapped() {
    let sandbox = interrupted();
    sandbox.write("lfs.gguf", "version https://git-lfs.github.com/spec/v1\nsize 9\n");
    let start = "gguf merge set/tiny-00001-of-00003.gguf -o out/tiny.gguf";
    for columns in (30..=80).step_by(5) {
        let screen = sandbox.in_terminal("verify set lfs.gguf", columns, &[("NO_COLOR", "1")]);
        for command in
            [&format!("{start} --in-place\n"), &format!("{start} --abort\n"), "`git lfs pull`"]
        {
            assert!(screen.contains(command), "{screen}");
        }
    }
}

#[test]
fn abort_restores_what_it_took_though_a_later_shard_is_away() {
    let mut model = Model::new((0..4).map(|n| Tensor::floats(&format!("t{n}"), 5000)).collect());
    for has_zeros in [false, true] {
        if has_zeros {
            // A hole in the .partial has the same digest as this tensor.
            model.tensors[2].data = vec![0; 9 << 20];
            model.tensors[2].dims = vec![9 << 18];
            model.tensors[3].data = vec![1; 9 << 20];
            model.tensors[3].dims = vec![9 << 18];
        }
        let (sandbox, shards) = (Sandbox::new(), files(&model.split(&[1, 1, 2])));
        let names = sandbox.add_shards(&shards);
        sandbox.interrupt_merge("set", "m.gguf", "--in-place", 1);
        sandbox.rename(&names[2], "away");
        sandbox.gguf("merge set --abort").ok().says("this job did not do that");
        sandbox.rename("away", &names[2]);
        assert!(names.iter().zip(&shards).all(|(name, shard)| sandbox.read(name) == *shard));
        assert_eq!(sandbox.files(), names.join(" "));
    }
}

#[test]
fn shards_that_were_moved_without_their_pointer_are_followed() {
    for flag in ["--in-place", "--abort"] {
        let sandbox = interrupted();
        sandbox.shell("mkdir new && mv set/*.gguf new").ok();
        sandbox.gguf(&format!("merge new -o out/ {flag}")).ok();
        let shards = SHARDS.join(" ").replace("set/", "new/");
        assert_eq!(sandbox.files(), if flag == "--abort" { &shards } else { "out/tiny.gguf" });
        let model = if flag == "--abort" { "new" } else { "out/tiny.gguf" };
        assert!(sandbox.gguf(&format!("merge {model} -o -")).ok().0.stdout == whole());
    }
}

#[test]
fn copies_of_shortened_shards_are_told_of_the_job() {
    for copy in ["mkdir new && cp set/*.gguf new", "cp -r set new"] {
        let sandbox = interrupted();
        sandbox.shell(copy).ok();
        let before = sandbox.state();
        for command in [format!("merge new {FINISH}"), "merge new -o out/ --abort".into()] {
            sandbox.gguf(&command).exits(1).says("to finish").never_says("download");
        }
        sandbox.shell("cd out && $GGUF verify ../new").says("to undo").never_says("download");
        assert_eq!(sandbox.state(), before);
    }
}

#[test]
fn one_shard_that_was_moved_away_is_asked_for() {
    let sandbox = interrupted();
    sandbox.rename(SHARDS[2], "away");
    sandbox.gguf(&format!("merge set {FINISH}")).exits(1).says("if you moved it, put it back");
}

#[test]
fn a_whole_model_with_the_same_names_is_not_taken_for_the_moved_shards() {
    let sandbox = interrupted();
    sandbox.add_set("new");
    sandbox.rename("set", "unplugged");
    sandbox.refuses("merge new -o out/ --abort", 3, "job-conflict");
    sandbox.gguf("merge new -o out/other.gguf --in-place").ok();
}

#[test]
fn of_two_jobs_in_a_folder_abort_undoes_only_one_that_is_named() {
    let sandbox = Sandbox::with_set();
    let other = sandbox.add_shards(&files(&Model::of(4).split(&[2, 2])));
    sandbox.interrupt_merge(SHARDS[0], "", "--in-place", 10_000);
    sandbox.interrupt_merge(&other[0], "", "--in-place", 1);
    for flag in ["--abort", "--in-place"] {
        let json = sandbox.refuses_first(&format!("merge set {flag}"), 2, "ambiguous-model");
        assert_mentions(&json, "-o tiny.gguf --abort");
        assert_mentions(&json, "-o m.gguf --abort");
    }
    let run = sandbox.gguf("merge set -o m.gguf --abort").ok();
    run.says(&format!("job of {}", other[0])).says("into tiny.gguf is unfinished");
}

#[test]
fn running_a_finished_job_again_says_that_the_output_is_there() {
    for (command, status, output) in [
        ("merge set --delete-splits", 1, "tiny.gguf"),
        ("merge set -o out/ --in-place", 1, "out/tiny.gguf"),
        ("merge set -o set/x.bin --delete-splits", 1, "set/x.bin"),
        ("merge set -o set/ --delete-splits", 1, "set/tiny.gguf"),
        ("merge set/tiny-00002-of-00003.gguf --delete-splits", 3, "tiny.gguf"),
        ("merge set/*.gguf --delete-splits", 3, "tiny.gguf"),
        ("split set -o new --shards 2 --delete-input", 1, "new-00001-of-00002.gguf"),
    ] {
        let sandbox = Sandbox::with_set();
        sandbox.shell(&format!("$GGUF {command}")).ok();
        sandbox
            .shell(&format!("$GGUF {command}"))
            .exits(status)
            .says(&format!(" {output} is there"));
    }
    let sandbox = Sandbox::new();
    sandbox.write("unrelated.gguf", whole());
    sandbox
        .gguf(&format!("merge {} --delete-splits -v", SHARDS[0]))
        .exits(3)
        .never_says("is there");
}
