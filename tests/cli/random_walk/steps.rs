//! What the user of the walk does, and what they must have afterwards.

use std::collections::BTreeMap;
use std::fs;

use super::Walk;
use crate::hazards::contents::{Contents, NAMES, TENSORS};
use crate::hazards::rows::drop_middle_block;
use crate::hazards::user::{Advice, User};

pub const FOLDERS: [&str; 2] = ["a", "b"];

/// The model of the walk: a user has one version of the publisher's, with their own edits.
#[derive(Clone)]
pub struct State {
    pub folder: &'static str,
    pub published: Contents,
    /// Where that version can be fetched.
    pub source: String,
    pub edits: BTreeMap<String, String>,
}

impl State {
    pub fn contents(&self) -> Contents {
        let mut contents = self.published.clone();
        contents.keys.extend(self.edits.clone());
        contents
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    /// The verb changes the model where it is.
    Change,
    /// It writes new files, and deletes the old ones.
    Replace,
    /// It writes new files, and the user deletes the old ones.
    Copy,
}

pub struct Step {
    pub line: String,
    pub goal: Goal,
    pub after: State,
}

/// Writes a version outside the folders of the user, and returns the argument of `--from` for it.
pub fn publish(
    user: &User<'_>,
    model: &Contents,
    number: usize,
    shards: usize,
    has_list: bool,
) -> String {
    let source = format!("../../published/{number}");
    let folder = user.sandbox.path(format!("published/{number}"));
    if folder.exists() {
        fs::remove_dir_all(&folder).unwrap();
    }
    if has_list {
        model.write_with_list(&folder, shards);
    } else {
        model.write(&folder, "m", shards);
    }
    source
}

impl Walk<'_> {
    /// A text that no key has had. Its length decides the method of an edit.
    fn new_value(&mut self) -> String {
        self.serial += 1;
        format!("v{}{}", self.serial, "x".repeat(*self.dice.pick(&[3, 3, 40, 90, 5_000])))
    }

    /// Adds an edit to the state, and returns its flag. The publisher never changes these keys.
    fn set_a_key(&mut self, state: &mut State) -> String {
        let (key, value) = (*self.dice.pick(&["general.name", "general.author"]), self.new_value());
        state.edits.insert(key.into(), value.clone());
        format!(" --set {key}={value}")
    }

    pub(super) fn rearrange_or_edit(&mut self) -> Step {
        let (files, mut after) = (self.model_files(), self.state.clone());
        let model = &files[0];
        let other_folder = FOLDERS[usize::from(after.folder == FOLDERS[0])];
        let (line, goal) = match self.dice.below(10) {
            0 | 1 => (format!("edit {model}{}", self.set_a_key(&mut after)), Goal::Change),
            2 => {
                let flag = self.dice.pick(&["--no-padding", "--write-checksum"]);
                (format!("edit {model}{} {flag}", self.set_a_key(&mut after)), Goal::Change)
            }
            3 => {
                after.edits.clear();
                (format!("edit {model} --undo"), Goal::Change)
            }
            4 => {
                after.folder = other_folder;
                let output =
                    format!("{other_folder}/{}", if files.len() == 1 { "m.gguf" } else { "" });
                self.user.shell(&format!("mkdir -p {other_folder}"));
                (format!("edit {model} -o {output}{}", self.set_a_key(&mut after)), Goal::Copy)
            }
            _ => {
                let shards = *self.dice.pick(&[1, 1, 2, 3]);
                // An output cannot have the name of an input.
                if shards == files.len() || self.dice.below(2) == 0 {
                    after.folder = other_folder;
                }
                self.user.shell(&format!("mkdir -p {}", after.folder));
                let (verb, delete) = match shards {
                    1 => (format!("merge {model} -o {}/m.gguf", after.folder), " --delete-splits"),
                    _ => (
                        format!("split {model} -o {}/m --shards {shards}", after.folder),
                        " --delete-input",
                    ),
                };
                let mode = *self.dice.pick(&["", delete, delete, " --in-place", " --in-place"]);
                let edit = if self.dice.below(4) == 0 {
                    self.set_a_key(&mut after)
                } else {
                    String::new()
                };
                (
                    format!("{verb}{mode}{edit}"),
                    if mode.is_empty() { Goal::Copy } else { Goal::Replace },
                )
            }
        };
        Step { line: format!("gguf {line}"), goal, after }
    }

    /// These steps end a walk, and so they meet all the files that it has left. No update can follow
    /// them, since the model is no longer a version of the publisher's.
    pub(super) fn change_tensors(&mut self) {
        let mut donor = self.state.published.clone();
        self.serial += 1;
        donor.train(2, self.serial + 1);
        let from = publish(&self.user, &donor, self.serial, 3, false);
        let mut changes = vec![0, 1, 2];
        while !changes.is_empty() {
            let mut after = self.state.clone();
            let flags = match changes.swap_remove(self.dice.below(changes.len())) {
                0 => {
                    drop_middle_block(&mut after.published);
                    "--drop-blocks 1 --allow-unloadable --in-place".into()
                }
                1 => {
                    after.published.train(2, self.serial + 1);
                    format!("--take t2 --from {from} --in-place")
                }
                _ => {
                    let last = after.published.tensors.keys().last().unwrap().clone();
                    after.published.rename(NAMES[0], "blk.0.first");
                    after.published.rename(&last, &format!("{last}.last"));
                    format!("--rename {}=blk.0.first --rename {last}={last}.last", NAMES[0])
                }
            };
            let line = format!("gguf edit {} {flags}", self.first_file());
            self.perform(&Step { line, goal: Goal::Change, after });
            self.check_the_model();
        }
    }

    pub(super) fn extract(&mut self) {
        let tensor = *self.dice.pick(&NAMES);
        self.user
            .run(&format!("gguf extract {} {tensor} --raw -o t.bin --force", self.state.folder))
            .ok();
        let found = fs::read(self.user.path("t.bin")).unwrap();
        assert!(found == self.state.published.tensors[tensor], "the output is not the tensor");
    }

    /// The publisher uploads a new version, and the user gets it. They may then go back at once.
    pub(super) fn update(&mut self) {
        let (before, mut after) = (self.state.clone(), self.state.clone());
        let description = self.new_value();
        let (changes_keys, changes_tensors) =
            *self.dice.pick(&[(true, false), (false, true), (true, true)]);
        if changes_keys {
            after.published.set("general.description", &description);
        }
        for _ in 0..if changes_tensors { 2 } else { 0 } {
            after.published.train(self.dice.below(TENSORS), self.serial + 1);
        }
        let (shards, has_list) = (*self.dice.pick(&[1, 2, 3, 3, 3]), self.dice.below(3) > 0);
        after.source = publish(&self.user, &after.published, self.serial, shards, has_list);
        self.before_updates.push(before.clone());
        let line = format!("gguf update {} --from {}", self.first_file(), after.source);
        let Some(run) = self.perform(&Step { line, goal: Goal::Change, after }) else { return };

        let advice = Advice::all_in(&run);
        let can_go_back = advice.iter().any(Advice::goes_back);
        assert!(
            has_list || can_go_back,
            "an update without a checksum does not say how to go back"
        );
        if !advice.is_empty() && self.dice.below(2) == 0 {
            let advice = self.dice.pick(&advice);
            let after = if advice.goes_back() { before } else { self.state.clone() };
            self.perform(&Step { line: advice.command.clone(), goal: Goal::Change, after });
        }
    }

    /// Long after an update, its undo may refuse. Otherwise it gives an earlier version, and takes
    /// away no edit that the user has made since.
    pub(super) fn undo_an_update(&mut self) {
        let before = self.user.snapshot();
        if !self.user.run(&format!("gguf update {} --undo", self.first_file())).0.status.success() {
            return self.assert_unchanged(&before);
        }
        let found = self.user.load(&self.first_file());
        if found == Some(self.state.contents()) {
            return;
        }
        let State { folder, edits, .. } = &self.state;
        let earlier = self.before_updates.iter().rev().cloned();
        let mut allowed = earlier.map(|state| State { folder, edits: edits.clone(), ..state });
        let state = allowed.find(|state| Some(state.contents()) == found);
        self.state =
            state.unwrap_or_else(|| panic!("it is no earlier version with the edits: {found:?}"));
    }

    /// A file is damaged, and the user repairs it. They may then undo that, and repair it again.
    pub(super) fn damage_and_repair(&mut self) {
        let files = self.model_files();
        let file = self.dice.pick(&files);
        let mut bytes = fs::read(self.user.path(file)).unwrap();
        let (kind, place) = (self.dice.below(4), bytes.len() - 2_000 - self.dice.below(5_000));
        match kind {
            0 => bytes.truncate(place),
            1 => bytes[..64].fill(0),
            _ => bytes[place..][..8].copy_from_slice(b"new rows"),
        }
        self.user.note(&format!("# {file} gets damage of kind {kind}, at byte {place}"));
        fs::write(self.user.path(file), &bytes).unwrap();
        if let Some(damaged) = self.user.load(&files[0]) {
            let sound = self.state.published.tensors.values().cloned();
            self.mended.extend(damaged.tensors.into_values().zip(sound).map(<[_; 2]>::from));
        }

        let Some(undo) = self.repair().into_iter().find(Advice::goes_back) else { return };
        if self.dice.below(2) == 0 {
            self.user.run(&undo.command).ok();
            let is_restored = fs::read(self.user.path(file)).unwrap() == bytes;
            assert!(is_restored || kind < 2, "the bytes that the repair overwrote are not back");
            self.repair();
        }
    }

    /// Repairs the model until a repair is finished. Returns what that has printed.
    fn repair(&mut self) -> Vec<Advice> {
        loop {
            let line = format!("gguf repair {} --from {}", self.first_file(), self.state.source);
            if let Some(run) =
                self.perform(&Step { line, goal: Goal::Change, after: self.state.clone() })
            {
                return Advice::all_in(&run);
            }
        }
    }

    /// Long after a repair, its undo may refuse. Otherwise it puts bytes back only where they were.
    pub(super) fn undo_a_repair(&mut self) {
        let before = self.user.snapshot();
        if !self.user.run(&format!("gguf repair {} --undo", self.first_file())).0.status.success() {
            return self.assert_unchanged(&before);
        }
        if let Some(found) = self.user.load(&self.first_file()) {
            let sound = self.state.contents();
            assert_eq!(found.keys, sound.keys, "the undo of a repair has changed a key");
            for (now, sound) in found.tensors.into_values().zip(sound.tensors.into_values()) {
                let is_as_it_was = now == sound || self.mended.contains(&[now, sound]);
                assert!(is_as_it_was, "old bytes were put into other weights");
            }
        }
        self.repair();
    }
}
