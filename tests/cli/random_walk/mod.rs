//! A seeded random walk over the verbs that write, against a simple model of what the user must have.
//!
//! `GGUF_TEST_WALKS` sets the number of walks, and `GGUF_TEST_SEED` gives other walks. A failure
//! names its walk, and `GGUF_TEST_FIRST_WALK` starts there.

mod steps;

use std::collections::BTreeSet;
use std::fs;

use self::steps::{Goal, State, Step};
use crate::hazards::contents::{Contents, TENSOR_LEN};
use crate::hazards::snapshot::Snapshot;
use crate::hazards::user::{Advice, Next, User};
use crate::hazards::{Dice, setting};
use crate::mounts::Disk;
use crate::support::{Run, Sandbox};

const STEPS_PER_WALK: usize = 25;

#[test]
fn without_kills() {
    take_walks(&Sandbox::new(), false, 6);
}

#[test]
#[ignore = "needs strace"]
fn with_kills() {
    take_walks(&Sandbox::new(), true, 4);
}

#[test]
#[ignore = "needs root and strace"]
fn with_kills_on_xfs() {
    take_walks(&Disk::new("xfs").sandbox, true, 1);
}

#[test]
#[ignore = "needs root and strace"]
fn with_kills_on_btrfs() {
    take_walks(&Disk::new("btrfs").sandbox, true, 1);
}

fn take_walks(sandbox: &Sandbox, has_kills: bool, count: usize) {
    for number in (setting("GGUF_TEST_FIRST_WALK", 0)..).take(setting("GGUF_TEST_WALKS", count)) {
        println!("walk {number}");
        let mut walk = Walk::new(sandbox, has_kills, Dice::new(&number.to_string()));
        for _ in 0..STEPS_PER_WALK {
            walk.take_a_step();
        }
        walk.change_tensors();
    }
}

struct Walk<'a> {
    user: User<'a>,
    dice: Dice,
    has_kills: bool,
    /// What the user must have now. Between two steps, it is the only model in their folders.
    state: State,
    /// What the user had before each update.
    before_updates: Vec<State>,
    /// Each tensor that a repair has mended, as it was before and after that.
    mended: Vec<[Vec<u8>; 2]>,
    /// How many versions and values have been made up. It makes each of them differ from all others.
    serial: usize,
}

impl<'a> Walk<'a> {
    fn new(sandbox: &'a Sandbox, has_kills: bool, dice: Dice) -> Self {
        let (user, published) = (User::new(sandbox), Contents::first_version(TENSOR_LEN));
        published.write_with_list(&user.path("a"), 3);
        let source = steps::publish(&user, &published, 0, 3, true);
        let state = State { folder: "a", published, source, edits: Default::default() };
        let (before_updates, mended) = Default::default();
        Self { user, dice, has_kills, state, before_updates, mended, serial: 0 }
    }

    fn take_a_step(&mut self) {
        match self.dice.below(12) {
            0 => self.damage_and_repair(),
            1 => self.undo_an_update(),
            2 => self.undo_a_repair(),
            3 => self.extract(),
            4 | 5 => self.update(),
            _ => {
                let step = self.rearrange_or_edit();
                self.perform(&step);
            }
        }
        let report = self.check_the_model().json();
        // An edit that gguf has forgotten would be lost in the next update.
        let edits = report["models"][0]["edits"].as_array().unwrap().iter();
        let known: BTreeSet<_> = edits.map(|edit| edit["key"].as_str().unwrap()).collect();
        assert!(known.iter().eq(self.state.edits.keys()), "gguf knows of these edits: {known:?}");
    }

    /// Returns the run of `verify`.
    fn check_the_model(&self) -> Run {
        let first = self.first_file();
        assert_eq!(
            self.user.load(&first),
            Some(self.state.contents()),
            "the user's model is wrong"
        );
        self.user.run(&format!("gguf verify {first} --json")).ok().never_says("unfinished")
    }

    /// Runs a step until it is finished or undone. Returns the run that finished it, if one did.
    fn perform(&mut self, step: &Step) -> Option<Run> {
        let (old_files, had) = (self.model_files(), self.user.load(&self.first_file()));
        let (mut line, mut goes_back) = (step.line.clone(), false);
        // An undoing that was killed is a job of its own, so "finish" may then lead to either model.
        let mut may_end_either_way = false;
        loop {
            let run =
                self.run_or_kill(&line, had.as_ref(), &step.after.contents()).map(|run| run.ok());
            may_end_either_way |= goes_back && run.is_none();
            if run.is_some() && !goes_back && !may_end_either_way {
                self.arrive(step, &old_files);
                return run;
            }
            let advice = self.advice_for_the_killed_job(&old_files[0]);
            if !advice.is_empty() {
                assert!(run.is_none(), "the job is still there after its last command");
                let advice = self.dice.pick(&advice);
                (line, goes_back) = (advice.command.clone(), !advice.finishes());
                continue;
            }

            // There is no job: it was undone, or the run was killed before it or after it.
            let is_result = |(name, model): &(String, Contents)| {
                *model == step.after.contents()
                    && (step.goal == Goal::Change || *name != old_files[0])
            };
            let has_result = self.models().iter().any(is_result);
            if step.goal == Goal::Replace && has_result && self.user.load(&old_files[0]).is_some() {
                // The output was complete, and an output is never taken back. The user has both models.
                (line, goes_back) = (step.line.clone(), false);
                continue;
            }
            if has_result && (run.is_none() || may_end_either_way || step.goal == Goal::Copy) {
                self.arrive(step, &old_files);
            }
            return None;
        }
    }

    fn arrive(&mut self, step: &Step, old_files: &[String]) {
        if step.goal == Goal::Copy {
            // Users delete the model and forget the files beside it, which later steps then meet.
            self.user.shell(&format!("rm {}", old_files.join(" ")));
        }
        if step.goal != Goal::Change {
            self.user.shell(&format!("rm -f {}/*.sha256 {0}/SHA256SUMS", self.state.folder));
        }
        self.state = step.after.clone();
    }

    /// At every moment of the run, whatever loads must be the model before the step or after it.
    fn run_or_kill(&mut self, line: &str, had: Option<&Contents>, after: &Contents) -> Option<Run> {
        if !self.has_kills || self.dice.below(2) == 0 {
            return Some(self.user.run(line));
        }
        let most = *self.dice.pick(&[8, 16, 40]);
        let last = self.dice.below(most);
        self.user.run_in_steps(line, |moment, _| {
            for (name, found) in self.models() {
                let is_whole = Some(&found) == had || found == *after;
                assert!(
                    is_whole,
                    "{name} is not whole: {found:?}\nbefore: {had:?}\nafter: {after:?}"
                );
            }
            if moment == last { Next::Kill } else { Next::Continue }
        })
    }

    /// Asks `verify` about the job, or tries another verb, which must refuse and change nothing.
    fn advice_for_the_killed_job(&mut self, model: &str) -> Vec<Advice> {
        let before = self.user.snapshot();
        let Some(journal) = before.journals().pop() else { return Vec::new() };
        let verify = format!("gguf verify {}", journal.split('/').next().unwrap());
        let line = *self.dice.pick(&[
            verify.as_str(),
            "gguf merge MODEL -o other.gguf --delete-splits",
            "gguf split MODEL -o other --shards 2 --in-place",
            "gguf edit MODEL --set general.name=intruder",
        ]);
        // The inputs of a plain copy into another folder have nothing beside them that shows the job.
        let pointers = before.names().filter(|name| name.ends_with(".gguf-job"));
        let mut signs =
            pointers.filter(|name| !before.0[*name].bytes().is_empty()).chain(before.journals());
        let is_in_sight = signs.any(|name| name.starts_with(self.state.folder));
        let line = if is_in_sight { line } else { &verify };
        let advice = Advice::for_the_job(&self.user.run(&line.replace("MODEL", model)));
        self.assert_unchanged(&before);
        assert!(advice.iter().any(Advice::finishes), "it does not say how to finish the job");

        advice
    }

    #[track_caller]
    fn assert_unchanged(&self, before: &Snapshot) {
        let changes = self.user.snapshot().interference_since(before);
        assert!(changes.is_empty(), "it has changed {changes:?}");
    }

    /// The files that are named like models, in all folders of the user.
    fn model_files(&self) -> Vec<String> {
        let mut names = Vec::new();
        for folder in steps::FOLDERS {
            for entry in fs::read_dir(self.user.path(folder)).into_iter().flatten() {
                names.push(format!("{folder}/{}", entry.as_ref().unwrap().file_name().display()));
            }
        }
        names.retain(|name| name.ends_with(".gguf"));
        names.sort();
        names
    }

    fn models(&self) -> Vec<(String, Contents)> {
        let load = |name: String| self.user.load(&name).map(|model| (name, model));
        self.model_files().into_iter().filter_map(load).collect()
    }

    /// It also checks that the user has the files of one model, and that those are where they belong.
    #[track_caller]
    fn first_file(&self) -> String {
        let files = self.model_files();
        let stem = files.first().expect("the model is gone").trim_end_matches(".gguf");
        let stem = stem.split('-').next().unwrap();
        assert_eq!(files, crate::hazards::contents::file_names(stem, files.len()));
        assert!(stem.starts_with(self.state.folder), "{stem} is in the wrong folder");
        files[0].clone()
    }
}
