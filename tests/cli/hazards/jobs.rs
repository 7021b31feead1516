//! The columns for hazards that meet a verb in the middle of its job. They need strace.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use super::rows::{Effect, Output, ROWS, Row};
use super::scene::{Cell, Scene, Setting, assert_is_refusal, output_of};
use super::snapshot::Snapshot;
use super::user::{Advice, Next};
use super::{Dice, flip_a_bit, places_to_damage};
use crate::support::Run;

/// What a run without any hazard goes through.
struct Rehearsal {
    /// The moments at which the verb has not finished.
    moments: Vec<usize>,
    /// Those of them at which it has a journal.
    moments_of_the_job: Vec<usize>,
    /// The lengths that each journal has had. They are the ends of its records.
    journal_lens: BTreeMap<String, Vec<usize>>,
}

impl Rehearsal {
    fn of(setting: Setting<'_>) -> Self {
        let (cell, mut states) = (Scene::new(setting).begin(), Vec::new());
        let run = cell.watch(|_, now| {
            states.push(now.without_remnants());
            Next::Continue
        });
        run.unwrap().ok();
        cell.assert_done();
        let done = cell.user().snapshot();
        let moments: Vec<_> =
            (0..states.iter().position(|state| *state == done).unwrap()).collect();
        let has_journal = |&moment: &usize| !states[moment].journals().is_empty();
        let moments_of_the_job = moments.iter().copied().filter(has_journal).collect();
        let mut journal_lens = BTreeMap::<_, Vec<_>>::new();
        for state in &states {
            for journal in state.journals() {
                journal_lens
                    .entry(journal.clone())
                    .or_default()
                    .push(state.0[journal].bytes().len());
            }
        }
        Self { moments, moments_of_the_job, journal_lens }
    }
}

/// Kills the verb at this moment. The threads of a run can make two moments into one, so this takes
/// an earlier moment if the job is over by then.
fn kill_at(setting: Setting<'_>, moment: usize) -> Cell<'_> {
    let (cell, mut has_begun) = (Scene::new(setting).begin(), false);
    let run = cell.watch(|number, now| {
        let has_journal = !now.journals().is_empty();
        has_begun |= has_journal;
        if number == moment && has_journal == has_begun { Next::Kill } else { Next::Continue }
    });
    if run.is_some() {
        drop(cell);
        return kill_at(setting, moment - 1);
    }
    // The manual says that a killed `extract` leaves this file, and that the user can delete it.
    let _ = fs::remove_file(cell.user().path("models/gguf-extract-1.tmp"));
    cell
}

/// The commands that `verify` prints for an unfinished job.
pub fn advice_of_verify(cell: &Cell<'_>) -> Vec<Advice> {
    let advice = Advice::for_the_job(&cell.user().run("gguf verify -r models"));
    if !cell.user().snapshot().journals().is_empty() {
        assert!(advice.iter().any(Advice::finishes), "verify does not say how to finish the job");
    }
    advice
}

/// Runs a printed command, or the verb's own command if there is none.
pub fn recover(cell: &Cell<'_>, advice: Option<&Advice>) {
    cell.user().run(advice.map_or(&cell.line, |advice| &advice.command)).ok();
    assert_recovered(cell, advice);
}

fn assert_recovered(cell: &Cell<'_>, advice: Option<&Advice>) {
    if advice.is_some_and(|advice| !advice.finishes()) {
        cell.assert_undone();
    } else {
        cell.assert_done();
        cell.assert_verifies();
    }
}

/// After a kill, the same command works, and so does each command that `verify` prints.
pub fn killed(setting: Setting<'_>, dice: &mut Dice) {
    for moment in dice.sample(Rehearsal::of(setting).moments, 1) {
        // The ways are the first command that is printed, the second, and the verb's own command.
        for way in dice.sample(vec![0, 1, 2], 1) {
            let cell = kill_at(setting, moment);
            recover(&cell, advice_of_verify(&cell).get(way));
        }
    }
}

/// Every other verb leaves a killed job alone, and prints commands for it that work.
pub fn other_verbs_after_a_kill(setting: Setting<'_>, dice: &mut Dice) {
    let output = setting.row.output;
    if output == Output::Folder || output == Output::Copy && setting.shards > 1 {
        // A plain copy into another folder writes nothing beside the model, so no verb can see it.
        return;
    }
    for moment in dice.sample(Rehearsal::of(setting).moments_of_the_job, 1) {
        let cell = kill_at(setting, moment);
        if cell.user().snapshot().journals().is_empty() {
            continue;
        }
        let mut printed = Vec::new();
        for &other in ROWS.iter().filter(|other| !takes_over(**other, setting.row)) {
            let Some(advice) = intrude(&cell, other) else { continue };
            assert!(advice.iter().any(Advice::finishes), "it does not say how to finish the job");
            printed.extend(advice);
        }
        // While the model is whole, the user may start another job for the same output.
        let is_whole = cell.user().load(&cell.scene.model_files[0]).is_some();
        aim_at_each_file(&cell, if is_whole { &[] } else { &cell.scene.output_files });
        recover(&cell, Some(dice.pick(&printed)));
    }
}

/// Whether the command of `other` is a way to finish or to undo an unfinished job of `row`.
fn takes_over(other: Row, row: Row) -> bool {
    let is_same_command = other.command == row.command && row.output == Output::None;
    let changes_the_source = [Effect::Repairs, Effect::Updates].contains(&row.effect);
    let undoes_it = other.has("--undo") && other.effect == row.effect;
    is_same_command || undoes_it || changes_the_source && other.verb() == row.verb()
}

/// Every verb leaves a running job alone, and that job then ends well.
pub fn other_verbs_during_a_run(setting: Setting<'_>, dice: &mut Dice) {
    let moments = dice.sample(Rehearsal::of(setting).moments_of_the_job, 1);
    let cell = Scene::new(setting).begin();
    let run = cell.watch(|moment, now| {
        if moments.contains(&moment) && !now.journals().is_empty() {
            for &other in ROWS {
                intrude(&cell, other);
            }
            aim_at_each_file(&cell, &cell.scene.output_files);
            // Neither a second run of the same command nor its --abort may take the job over.
            let (verb, model) = (setting.row.verb(), &cell.scene.model_files[0]);
            for line in [&cell.line, &format!("gguf {verb} {model} --abort")] {
                let before = cell.user().snapshot();
                cell.user().run(line);
                assert_unchanged(&cell, &before, |_| false);
            }
        }
        Next::Continue
    });
    run.unwrap().ok();
    cell.assert_done();
}

/// Runs another verb on the model of an unfinished job. If it refuses, returns what it advises.
fn intrude(cell: &Cell<'_>, other: Row) -> Option<Vec<Advice>> {
    let Scene { user, shards, expected, .. } = &cell.scene;
    let (output, output_files) = output_of(other, "models/second", *shards);
    let before = user.snapshot();
    let run = user.run(&cell.scene.expand(&other.command.replace("OUTPUT", &output)));
    if !run.0.status.success() {
        let advice = Advice::for_the_job(&run);
        assert_unchanged(cell, &before, |_| false);
        assert_is_refusal(run);
        return Some(advice);
    }
    let is_its_own = |name: &str| match other.effect {
        Effect::Reads => name.starts_with("models/second") || name.starts_with("models/.second"),
        Effect::Lists => name == "models/SHA256SUMS",
        // A download that finds its files complete notes only where they are from.
        Effect::Repairs if other.verb() == "download" => name.ends_with(".origin"),
        _ => false,
    };
    assert_unchanged(cell, &before, is_its_own);
    if other.effect == Effect::Reads && other.output != Output::Tensor {
        let copy = user.load(&output_files[0]).expect("the copy loads");
        let had = cell.had.as_ref().unwrap_or(expected);
        let is_whole = [had, expected].into_iter().cloned().any(|mut model| {
            (other.result)(&mut model);
            model.tensors == copy.tensors
        });
        assert!(is_whole, "it has copied a model that is not whole: {copy:?}");
    }
    if other.effect == Effect::Repairs {
        let made = user.snapshot().changes_since(&before);
        made.iter().filter(|it| !before.has(it)).for_each(|it| user.shell(&format!("rm -f {it}")));
    }
    user.shell("rm -rf models/second* models/.second*");
    None
}

/// `--force` replaces no file of an unfinished job.
fn aim_at_each_file(cell: &Cell<'_>, outputs: &[String]) {
    let Scene { user, model_files, output_files, .. } = &cell.scene;
    let before = user.snapshot();
    let side_files =
        before.names().filter(|name| !cell.before.has(name) && !output_files.contains(name));
    let files: BTreeSet<_> = side_files.chain(model_files).chain(outputs).collect();
    for file in files {
        for verb in ["merge ../../keys", "extract ../../keys blk.0.t0 --raw"] {
            let run = user.run(&format!("gguf {verb} --force -o {file}"));
            assert_unchanged(cell, &before, |_| false);
            assert_is_refusal(run);
        }
    }
}

#[track_caller]
fn assert_unchanged(cell: &Cell<'_>, before: &Snapshot, may_change: impl Fn(&str) -> bool) {
    let mut changes = cell.user().snapshot().interference_since(before);
    changes.retain(|name| !may_change(name));
    assert!(changes.is_empty(), "it has changed {changes:?}, although a job is unfinished");
}

/// With a wrong bit in a journal, a printed command either works or changes nothing.
pub fn damaged_journal(setting: Setting<'_>, dice: &mut Dice) {
    let Rehearsal { moments_of_the_job, journal_lens, .. } = Rehearsal::of(setting);
    // Most depends on the journal late in a job, when the old files are no longer whole.
    let late = moments_of_the_job[moments_of_the_job.len() / 2..].to_vec();
    for moment in dice.sample_few(late, 1) {
        let mut cell = kill_at(setting, moment);
        let (advice, sound) = (advice_of_verify(&cell), cell.user().snapshot());
        for journal in sound.journals() {
            let len = sound.0[journal].bytes().len();
            let ends: Vec<_> =
                journal_lens[journal].iter().copied().filter(|&end| end <= len).collect();
            for place in places_to_damage(&ends, dice) {
                if lens_of(&cell.user().snapshot()) != lens_of(&sound) {
                    // The threads of the run have reached the moment in another order than the first time.
                    drop(cell);
                    cell = kill_at(setting, moment);
                    continue;
                }
                flip_a_bit(cell.user(), journal, place);
                let (way, damaged) = (dice.pick(&advice), cell.user().snapshot());
                let run = cell.user().run(&way.command);
                if run.0.status.success() {
                    assert_recovered(&cell, Some(way));
                    drop(cell);
                    cell = kill_at(setting, moment);
                } else {
                    assert_unchanged(&cell, &damaged, |_| false);
                    assert_is_refusal(run);
                    flip_a_bit(cell.user(), journal, place);
                }
            }
        }
        recover(&cell, None);
    }
}

fn lens_of(files: &Snapshot) -> Vec<(String, usize)> {
    files.0.iter().map(|(name, file)| (name.clone(), file.bytes().len())).collect()
}

/// On a full disk, a verb that needs a copy refuses. Any other may get some way first.
pub fn full_disk(setting: Setting<'_>, dice: &mut Dice) {
    let cell = Scene::new(setting).begin();
    cell.user().leave_free(0);
    let run = cell.run();
    if [Effect::Reads, Effect::Deletes].contains(&setting.row.effect) {
        cell.assert_refused(run.exits(3));
        cell.user().free_the_disk();
        recover(&cell, None);
    } else {
        free_the_disk_and_recover(&cell, run, dice);
    }
}

/// Another program fills the disk while the verb runs.
pub fn disk_fills_up(setting: Setting<'_>, dice: &mut Dice) {
    for moment in dice.sample(Rehearsal::of(setting).moments, 1) {
        let cell = Scene::new(setting).begin();
        let run = cell.watch(|now, _| {
            if now == moment {
                cell.user().leave_free(0);
            }
            Next::Continue
        });
        free_the_disk_and_recover(&cell, run.unwrap(), dice);
    }
}

fn free_the_disk_and_recover(cell: &Cell<'_>, run: Run, dice: &mut Dice) {
    cell.user().free_the_disk();
    if run.0.status.success() {
        return cell.assert_done();
    }
    cell.assert_safe(&cell.user().snapshot());
    let mut ways: Vec<_> = Advice::for_the_job(&run.exits(3)).into_iter().map(Some).collect();
    ways.push(None);
    recover(cell, dice.pick(&ways).as_ref());
}
