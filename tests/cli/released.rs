//! Jobs that the last release began. Its real binary is killed at each sync, and this one ends the job.

use crate::support::{Sandbox, fixture};

/// A command, the shell script that gives it work, and the model that it leaves.
struct Case {
    prepare: &'static str,
    command: &'static str,
    result: &'static str,
}

const LONG_NAME: &str = "--set general.name=$(printf %09000d 1)";

fn scene(case: &Case) -> Sandbox {
    let sandbox = Sandbox::new();
    let (set, whole) = (fixture("tiny"), fixture("whole/tiny.gguf"));
    let (set, whole, prepare) = (set.display(), whole.display(), case.prepare);
    sandbox
        .shell(&format!(
            "mkdir work && cp -r {set} work/set && rm work/set/SHA256SUMS && cp {whole} work/m.gguf
             cp -r {set} source && cd work && {prepare} && cp -r . ../before"
        ))
        .ok();
    sandbox
}

fn has_journal(sandbox: &Sandbox) -> bool {
    !sandbox.shell("find work -name '*journal'").stdout().is_empty()
}

fn check(case: Case) {
    let old = std::env::var("GGUF_LAST_RELEASE").expect("scripts/last-release prints this path");
    let command = case.command.replace("LONG_NAME", LONG_NAME);
    let reference = scene(&case);
    reference.shell(&format!("cd work && {old} {command}")).ok();
    let expected = reference.path("work").join(case.result);
    let is_finished = format!("$GGUF diff --data work/{} {}", case.result, expected.display());
    // A run that was killed before its journal had a plan has left no record of the folder that it made.
    let is_as_before = "find work -type d -empty -delete; diff -r -x '*.undo' before work";

    let mut jobs = 0;
    for (call, aborts) in
        [("fsync", false), ("fsync", true), ("fdatasync", false), ("fdatasync", true)]
    {
        for nth in 1.. {
            let sandbox = scene(&case);
            let strace = format!("strace -f -o /dev/null -e inject={call}:signal=KILL:when={nth}");
            if sandbox
                .shell(&format!("cd work && {strace} {old} {command}; exit $?"))
                .0
                .status
                .success()
            {
                break;
            }
            if !has_journal(&sandbox) {
                continue;
            }
            jobs += 1;
            println!("killed at {call} {nth}");
            let [verb, model, ..] = command.split(' ').collect::<Vec<_>>()[..] else { panic!() };
            let output = command.split_once(" -o ").map_or("", |(_, rest)| rest);
            let output = output.split(' ').next().filter(|name| !name.is_empty());
            let output = output.map_or(String::new(), |name| format!("-o {name}"));
            if aborts {
                let run = sandbox
                    .shell(&format!("cd work && $GGUF {verb} {model} {output} --abort --json"));
                if run.0.status.success() {
                    sandbox.shell(is_as_before).ok();
                    continue;
                }
                // A job that has committed can only be finished.
                assert_eq!(run.json()["error"]["code"], "job-conflict");
            }
            sandbox.shell(&format!("cd work && $GGUF {command}")).ok();
            sandbox.shell(&is_finished).ok();
            assert!(!has_journal(&sandbox));
            if verb == "edit" && output.is_empty() {
                sandbox.shell(&format!("$GGUF edit work/m.gguf --undo && ({is_as_before})")).ok();
            }
        }
    }
    assert!(jobs >= 4, "the job was hardly ever interrupted");
}

macro_rules! cases {
    ($($name:ident: $prepare:expr, $command:expr => $result:expr;)*) => {$(
        #[test]
        #[ignore = "needs strace and the last release"]
        fn $name() {
            check(Case { prepare: $prepare, command: $command, result: $result });
        }
    )*};
}

const DAMAGE: &str = "printf damage | dd of=m.gguf bs=1 seek=20000 conv=notrunc status=none";

cases! {
    a_merge_that_deletes: "true", "merge set -o out.gguf --delete-splits" => "out.gguf";
    a_merge_in_place: "true", "merge set -o out.gguf --in-place" => "out.gguf";
    a_split_in_place: "true", "split m.gguf -o new/ --shards 2 --in-place" => "new";
    an_edit: "true", "edit m.gguf LONG_NAME" => "m.gguf";
    an_edit_that_rewrites: "true", "edit m.gguf LONG_NAME --no-padding" => "m.gguf";
    an_edited_copy: "true", "edit m.gguf -o out.gguf LONG_NAME" => "out.gguf";
    a_repair: DAMAGE, "repair m.gguf --from ../source" => "m.gguf";
    a_repair_of_a_missing_shard: "rm set/*00002-of*", "repair set --from ../source" => "set";
    an_update_of_keys: "$GGUF edit -q m.gguf --set general.name=old --no-padding && rm m.gguf.undo",
        "update m.gguf --from ../source" => "m.gguf";
    an_update_of_tensors: DAMAGE, "update m.gguf --from ../source" => "m.gguf";
}
