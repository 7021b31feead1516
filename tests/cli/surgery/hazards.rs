//! Hazards that only a change of tensors has: its donor, and the last steps of an edit in place.
//!
//! The table in `hazards/` has all the others. Its variables choose the moments here too.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::hazards::Dice;
use crate::hazards::contents::{Contents, TENSOR_LEN, file_names};
use crate::hazards::rows::drop_middle_block;
use crate::hazards::scene::assert_is_refusal;
use crate::hazards::snapshot::{Metadata, Snapshot};
use crate::hazards::user::{Advice, Next, User};
use crate::support::{Run, Sandbox};

const MODEL: &str = "models/m-00001-of-00003.gguf";
const DONOR: &str = "donor/m.gguf";

/// Each way to write, and the first file of its result. The tensors are in two shards.
const TAKES: [(&str, &str); 4] = [
    ("gguf edit models --take t1 --take t2 --from donor/m.gguf --in-place", MODEL),
    ("gguf merge models --take t1 --take t2 --from donor/m.gguf -o out.gguf", "out.gguf"),
    ("gguf merge models --take t1 --take t2 --from donor -o out.gguf --in-place", "out.gguf"),
    ("gguf merge models --take t1 --take t2 --from donor -o out.gguf --delete-splits", "out.gguf"),
];
const DROP_BLOCK: &str = "gguf edit models --drop-blocks 1 --in-place --allow-unloadable";

/// What happens to the donor. The first gives it other bytes under the same header.
const ACCIDENTS: [&str; 3] = ["cat newer/m.gguf > donor/m.gguf", "rm -r donor", "mv donor moved"];

/// The model, with the two tensors of this version.
fn version(number: usize) -> Contents {
    let mut model = Contents::first_version(TENSOR_LEN);
    model.train(1, number);
    model.train(2, number);
    model
}

fn with_donor(sandbox: &Sandbox) -> User<'_> {
    let user = User::new(sandbox);
    version(1).write_with_list(&user.path("models"), 3);
    version(2).write(&user.path("donor"), "m", 1);
    version(3).write(&user.path("newer"), "m", 1);
    user
}

/// The state of the files at each moment at which the command has a journal.
fn rehearse(sandbox: &Sandbox, line: &str) -> Vec<Snapshot> {
    let mut states = Vec::new();
    let run = with_donor(sandbox).run_in_steps(line, |_, now| {
        states.extend((!now.journals().is_empty()).then(|| now.clone()));
        Next::Continue
    });
    run.unwrap().ok();
    states
}

/// Some of those moments, with one or more from each half of the job.
fn moments(sandbox: &Sandbox, line: &str, dice: &mut Dice) -> Vec<usize> {
    let count = rehearse(sandbox, line).len();
    [0..count / 2, count / 2..count].map(|half| dice.sample(half.collect(), 1)).concat()
}

/// Calls `action` at that moment of the job. Returns `None` if the run was killed.
fn at_moment(
    user: &User<'_>,
    line: &str,
    moment: usize,
    action: impl FnOnce() -> Next,
) -> Option<Run> {
    let (mut action, mut moments) = (Some(action), 0..);
    user.run_in_steps(line, |_, now| {
        if now.journals().is_empty() || moments.next() != Some(moment) {
            return Next::Continue;
        }
        action.take().unwrap()()
    })
}

/// Returns whether the job has lasted until that moment.
fn kill_at(user: &User<'_>, line: &str, moment: usize) -> bool {
    at_moment(user, line, moment, || Next::Kill).is_none()
}

fn advice_for(user: &User<'_>, folder: &str) -> Vec<Advice> {
    Advice::for_the_job(&user.run(&format!("gguf verify -r {folder}")))
}

#[track_caller]
fn assert_has_no_job(user: &User<'_>) {
    let files = user.snapshot().without_remnants();
    let is_finished = |name: &&String| {
        [".gguf", ".origin", ".undo", "SHA256SUMS"].iter().any(|end| name.ends_with(end))
    };
    assert_eq!(files.names().find(|name| !is_finished(name)), None, "a file is left over");
}

/// The result has both tensors from one version of the donor. Or the error names the donor, and the
/// user can have the model back.
fn assert_survives_the_donor(user: &User<'_>, run: Run, result: &str) {
    if run.0.status.success() {
        let found = user.load(result).unwrap();
        assert!([version(2), version(3)].contains(&found), "it is a mix: {found:?}");
    } else {
        let advice = Advice::for_the_job(&run);
        assert_is_refusal(run.says("donor"));
        if let Some(undo) = advice.iter().find(|advice| !advice.finishes()) {
            user.run(&undo.command).ok();
        }
        assert_eq!(user.load(MODEL), Some(version(1)));
    }
    assert_has_no_job(user);
}

#[test]
#[ignore = "needs strace"]
fn the_donor_changes_or_goes_during_the_run() {
    let (sandbox, mut dice) = (Sandbox::new(), Dice::new(""));
    for (line, result) in TAKES {
        for moment in moments(&sandbox, line, &mut dice) {
            for accident in dice.sample(ACCIDENTS.into(), 2) {
                let user = with_donor(&sandbox);
                let run = at_moment(&user, line, moment, || {
                    user.shell(accident);
                    Next::Continue
                });
                assert_survives_the_donor(&user, run.unwrap(), result);
            }
        }
    }
}

#[test]
#[ignore = "needs strace"]
fn the_donor_changes_or_goes_after_a_kill() {
    let (sandbox, mut dice) = (Sandbox::new(), Dice::new(""));
    for (line, result) in TAKES {
        for moment in moments(&sandbox, line, &mut dice) {
            for accident in dice.sample(ACCIDENTS.into(), 2) {
                let user = with_donor(&sandbox);
                if kill_at(&user, line, moment) {
                    user.shell(accident);
                    let finish = advice_for(&user, ".").into_iter().find(Advice::finishes);
                    assert_survives_the_donor(&user, user.run(&finish.unwrap().command), result);
                }
            }
        }
    }
}

#[test]
#[ignore = "needs strace"]
fn no_other_run_changes_or_deletes_the_donor_while_it_is_read() {
    let sandbox = Sandbox::new();
    for (line, result) in TAKES {
        let user = with_donor(&sandbox);
        user.shell("gguf split donor -o donor/m --shards 3 --delete-input");
        let run = at_moment(&user, &line.replace(DONOR, "donor"), 0, || {
            let before = user.snapshot();
            for other in [
                "edit donor --set general.name=other",
                "edit donor --drop t1 --in-place",
                "edit donor --take t5 --from newer --in-place",
                "split donor -o other --shards 2 --delete-input",
                "split donor -o other --shards 2 --in-place",
                "split newer -o donor/m --shards 3 --force",
                "update donor --from newer",
            ] {
                assert_is_refusal(user.run(&format!("gguf {other}")).says("another"));
                assert!(user.snapshot() == before);
            }
            user.run("gguf verify donor").ok();
            Next::Continue
        });
        run.unwrap().ok();
        assert_eq!(user.load(result), Some(version(2)));
    }
}

#[test]
#[ignore = "needs strace"]
fn a_donor_in_an_unfinished_job_is_whole_or_refused() {
    let (sandbox, mut dice) = (Sandbox::new(), Dice::new(""));
    for job in [
        "gguf split donor -o donor/parts --shards 2 --in-place",
        "gguf edit donor --take t1 --take t2 --from newer --in-place",
        "gguf update donor --from newer",
    ] {
        for moment in moments(&sandbox, job, &mut dice) {
            let user = with_donor(&sandbox);
            if !kill_at(&user, job, moment) {
                continue;
            }
            let before = user.snapshot();
            let run = user.run(TAKES[0].0);
            if run.0.status.success() {
                assert!([version(2), version(3)].contains(&user.load(MODEL).unwrap()));
            } else {
                assert!(Advice::for_the_job(&run).iter().any(Advice::finishes));
                assert!(user.snapshot() == before);
            }
            user.run(job).ok();
        }
    }
}

#[test]
fn a_copy_is_as_private_as_its_donor() {
    let sandbox = Sandbox::new();
    for (line, result) in &TAKES[1..] {
        let user = with_donor(&sandbox);
        fs::set_permissions(user.path(DONOR), fs::Permissions::from_mode(0o600)).unwrap();
        user.run(line).ok();
        assert_eq!(Metadata::of(&user.path(result)).unwrap().mode, 0o600);
    }
}

#[test]
#[ignore = "needs setfacl"]
fn a_copy_gets_no_reader_and_no_attribute_from_its_donor() {
    let sandbox = Sandbox::new();
    for rights in ["u::rw,g::r,o::r", "u::rw,u:4444:r,g::-,o::-"] {
        let user = with_donor(&sandbox);
        user.shell(&format!(
            "chmod 640 models/m* && setfattr -n user.of -v model models/m*
             setfacl --set {rights} {DONOR} && setfattr -n user.sha256 -v donor {DONOR}"
        ));
        user.run(TAKES[1].0).ok();
        let Metadata { mode, attributes, .. } = Metadata::of(&user.path("out.gguf")).unwrap();
        assert_eq!(Vec::from_iter(attributes.keys()), ["user.of"]);
        assert_eq!(mode, if rights.contains("4444") { 0o600 } else { 0o640 });
    }
}

/// Each edit in place, with its result and each moment from the one at which an output has its magic.
fn late_moments(sandbox: &Sandbox, count: usize) -> Vec<(&'static str, Contents, usize)> {
    let (mut shorter, mut all) = (version(1), Vec::new());
    drop_middle_block(&mut shorter);
    for (line, result) in [(DROP_BLOCK, shorter), (TAKES[0].0, version(2))] {
        let states = rehearse(sandbox, line);
        let has_output = |now: &Snapshot| now.names().any(|name| name.ends_with(".edit-output"));
        let (first, last) = (states.iter().position(has_output).unwrap(), states.len() - 1);
        let mut moments = Dice::new(line).sample((first..=last).collect(), count);
        // The model is whole again at this moment, but it has no record yet.
        moments.push(states.iter().rposition(has_output).unwrap() + 1);
        all.extend(moments.into_iter().map(|moment| (line, result.clone(), moment)));
    }
    all
}

#[test]
#[ignore = "needs strace"]
fn the_folder_is_moved_after_a_late_kill() {
    let sandbox = Sandbox::new();
    for (line, result, moment) in late_moments(&sandbox, 2) {
        let user = with_donor(&sandbox);
        if kill_at(&user, line, moment) {
            user.shell("mkdir far && mv models far/away && rm -r donor");
            let verify = user.run("gguf verify far/away").exits(1).never_says("SHA-256");
            user.run(&Advice::for_the_job(&verify)[0].command).ok();
            assert_eq!(user.load(&MODEL.replace("models", "far/away")), Some(result));
            user.run("gguf verify far/away").ok();
            assert_has_no_job(&user);
        }
    }
}

/// The job finishes rightly, or it leaves the new download alone and says how to go on.
#[test]
#[ignore = "needs strace"]
fn the_model_is_downloaded_again_after_a_late_kill() {
    let sandbox = Sandbox::new();
    for (line, result, moment) in late_moments(&sandbox, 4) {
        let user = with_donor(&sandbox);
        if !kill_at(&user, line, moment) {
            continue;
        }
        user.note("# the user downloads every shard again");
        version(1).write(&user.path("models"), "m", 3);
        let before = user.snapshot();
        let run = user.run(&advice_for(&user, "models")[0].command);
        if !run.0.status.success() {
            for name in file_names("models/m", 3) {
                assert!(user.snapshot().0[&name] == before.0[&name], "{name} was changed");
            }
            assert_eq!(run.stdout(), "", "it reports work that is not done");
            if let Some(give_up) = Advice::all_in(&run).iter().find(|it| !it.finishes()) {
                // Any new download makes the record of a finished operation a stale one.
                user.shell(&format!("{} && rm -f models/.*.origin", give_up.command));
                assert_is_refusal(run);
            } else {
                assert_is_refusal(run.says("move").says("away"));
                for name in file_names("models/m", 3) {
                    if before.has(&format!("{name}.edit-output")) {
                        user.shell(&format!("rm {name}"));
                    }
                }
            }
            user.run(line).ok();
        }
        assert_eq!(user.load(MODEL), Some(result));
        user.run("gguf verify models").ok();
        assert_has_no_job(&user);
    }
}

#[test]
#[ignore = "needs strace"]
fn a_shard_that_needs_a_new_header_is_checked_before_a_job_goes_on() {
    let sandbox = Sandbox::new();
    let [_, middle, last] = &file_names("models/m", 3)[..] else { panic!() };
    let states = rehearse(&sandbox, DROP_BLOCK);
    let is_cut = |now: &Snapshot| now.0[middle].bytes().len() < TENSOR_LEN;
    let user = with_donor(&sandbox);
    assert!(kill_at(&user, DROP_BLOCK, states.iter().position(is_cut).unwrap()));
    user.shell(&format!("mv {last} kept && cp {DONOR} {last}"));
    let before = user.snapshot();
    user.run(DROP_BLOCK).exits(3).says(last).says("is not the file that the job began with");
    assert!(user.snapshot() == before);
    user.shell(&format!("mv kept {last}"));
    user.run("gguf edit models --abort").ok();
    assert_eq!(user.load(MODEL), Some(version(1)));
}
