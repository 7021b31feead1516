//! The files of one cell of the table, and what must be true of them for any verb.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use super::contents::{Contents, NAMES, TENSOR_LEN, file_names};
use super::rows::{Effect, Output, Row, long_text};
use super::snapshot::{Entry, Metadata, Snapshot};
use super::user::{Advice, Next, User};
use crate::support::{Run, Sandbox};

/// The endings of the files that let a finished verb be undone.
pub const KEPT_FOR_UNDO: [&str; 5] =
    [".undo", ".repair-undo", ".update-undo", ".before-update", ".after-update"];
const LIST: &str = "models/SHA256SUMS";

/// Where a cell runs, and on which model.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub sandbox: &'a Sandbox,
    pub row: Row,
    /// With 1, the model is a single file.
    pub shards: usize,
    /// The model is large, and the disk has room to move it but not to copy it.
    pub is_tight: bool,
    pub has_locks: bool,
}

impl Setting<'_> {
    pub fn without_locks(self) -> Self {
        Self { has_locks: false, ..self }
    }

    fn first_version(self) -> Contents {
        Contents::first_version(if self.is_tight { 1_300_004 } else { TENSOR_LEN })
    }
}

/// The model is in `models/`, with a checksum list. Its files start with `m`.
pub struct Scene<'a> {
    pub user: User<'a>,
    pub row: Row,
    pub shards: usize,
    pub model_files: Vec<String>,
    /// The argument of `-o`, and the files that it stands for.
    pub output: String,
    pub output_files: Vec<String>,
    /// The files that the verb may change or delete. All others are bystanders.
    pub own_files: BTreeSet<String>,
    pub expected: Contents,
    is_tight: bool,
}

impl<'a> Scene<'a> {
    pub fn new(setting: Setting<'a>) -> Self {
        let (Setting { sandbox, row, shards, .. }, model) = (setting, setting.first_version());
        let mut scene = Self::without_files(setting, User::new(sandbox));
        model.write_with_list(&scene.user.path("models"), shards);
        if let Some(prepare) = row.prepare {
            prepare(&scene);
        }
        if row.has("--force") {
            scene.write_older_output();
        }
        scene.own_files = scene.user.snapshot().names().cloned().collect();
        scene
    }

    fn without_files(setting: Setting<'_>, mut user: User<'a>) -> Self {
        let Setting { row, shards, is_tight, has_locks, .. } = setting;
        user.has_locks = has_locks;
        let mut expected = setting.first_version();
        (row.result)(&mut expected);
        let (output, output_files) = output_of(row, "models/out", shards);
        let (model_files, own_files) = (file_names("models/m", shards), BTreeSet::new());
        Self { user, row, shards, model_files, output, output_files, own_files, expected, is_tight }
    }

    fn write_older_output(&self) {
        let names = older_model().write(&self.user.path(""), "older", self.output_files.len());
        for (name, output) in names.iter().zip(&self.output_files) {
            fs::create_dir_all(self.user.path(output).parent().unwrap()).unwrap();
            fs::rename(self.user.path(name), self.user.path(output)).unwrap();
        }
    }

    /// Makes a command line of the command of a row.
    pub fn expand(&self, command: &str) -> String {
        let source = if self.shards == 1 { "../../first-file" } else { "../../first" };
        let folder = self.model_files[0].rsplit_once('/').unwrap().0;
        let command = command.replace("SOURCE", source).replace("FOLDER", folder);
        let command =
            command.replace("MODEL", &self.model_files[0]).replace("OUTPUT", &self.output);
        format!("gguf {}", command.replace("LONG", &long_text()))
    }

    /// Call this when the hazard is in place. Every later state is compared with this one.
    pub fn begin(self) -> Cell<'a> {
        if self.is_tight {
            // A job counts a few blocks for each file, and those of ZFS and NFS are large.
            let block = rustix::fs::statvfs(self.user.path("")).unwrap().f_frsize;
            self.user.leave_free((6 << 20) + 14 * block);
        }
        let home = self.user.path("");
        self.compared_with(&home)
    }

    /// The cell that an earlier process began. `copy` is a folder with the files as they were then.
    #[cfg(feature = "guest")]
    pub fn take_up(setting: Setting<'a>, copy: &Path) -> Cell<'a> {
        let mut scene = Self::without_files(setting, User::returning(setting.sandbox));
        scene.own_files = Snapshot::of(copy).names().cloned().collect();
        scene.compared_with(copy)
    }

    fn compared_with(self, folder: &Path) -> Cell<'a> {
        let metadata_of = |name: &String| Some((name.clone(), Metadata::of(&folder.join(name))?));
        Cell {
            line: self.expand(self.row.command),
            before: Snapshot::of(folder),
            had: Contents::load(&folder.join(&self.model_files[0])),
            metadata: self.model_files.iter().filter_map(metadata_of).collect(),
            scene: self,
        }
    }
}

/// The argument of `-o` for this row, and the files that the row then writes.
pub fn output_of(row: Row, stem: &str, shards: usize) -> (String, Vec<String>) {
    let one_file = |ending| (format!("{stem}{ending}"), vec![format!("{stem}{ending}")]);
    match row.output {
        Output::None => (String::new(), Vec::new()),
        Output::File(ending) => one_file(ending),
        Output::Tensor => one_file(".bin"),
        Output::TwoShards => (stem.into(), file_names(stem, 2)),
        Output::Copy if shards == 1 => one_file(".gguf"),
        Output::Copy | Output::Folder => {
            (format!("{stem}/"), file_names(&format!("{stem}/m"), shards))
        }
    }
}

/// What `--force` replaces. It has the shapes of the model, so a mix of the two would load.
pub fn older_model() -> Contents {
    let mut model = Contents::first_version(TENSOR_LEN);
    model.set("general.name", "older");
    for tensor in 0..model.tensors.len() {
        model.train(tensor, 0);
    }
    model
}

/// A scene, and what the user had in it before the verb.
pub struct Cell<'a> {
    pub scene: Scene<'a>,
    pub line: String,
    pub before: Snapshot,
    /// This is `None` if the model was too damaged to load.
    pub had: Option<Contents>,
    metadata: BTreeMap<String, Metadata>,
}

impl Cell<'_> {
    pub fn user(&self) -> &User<'_> {
        &self.scene.user
    }

    pub fn run(&self) -> Run {
        self.user().run(&self.line)
    }

    /// Runs the verb in steps, and checks each moment before `at_moment` gets it.
    pub fn watch(&self, mut at_moment: impl FnMut(usize, &Snapshot) -> Next) -> Option<Run> {
        self.user().run_in_steps(&self.line, |moment, now| {
            self.assert_safe(now);
            at_moment(moment, now)
        })
    }

    pub fn result_files(&self) -> &[String] {
        match self.scene.row.output {
            Output::None => &self.scene.model_files,
            _ => &self.scene.output_files,
        }
    }

    /// This must hold at every moment: bystanders are intact, nothing is more readable than the
    /// model was, and whatever loads is whole.
    pub fn assert_safe(&self, now: &Snapshot) {
        let Scene { user, row, model_files, output_files, own_files, expected, .. } = &self.scene;
        for name in now.changes_since(&self.before) {
            let is_bystander = self.before.has(&name) && !own_files.contains(&name);
            assert!(!is_bystander, "the bystander {name} was changed or removed");
            let is_only_read = [Effect::Reads, Effect::Lists].contains(&row.effect);
            assert!(!is_only_read || !model_files.contains(&name), "the input {name} was changed");
            if let Some(entry @ Entry::File(_, metadata)) = now.0.get(&name) {
                let is_exposed = metadata.is_more_readable_than(&self.metadata[&model_files[0]]);
                assert!(
                    !is_exposed || !entry.holds_part_of_a_model(),
                    "{name} is more readable than the model: {metadata:?}"
                );
            }
        }
        for first in [model_files.first(), output_files.first()].into_iter().flatten() {
            let Some(found) = user.load(first) else { continue };
            let had = self.had.as_ref().unwrap_or(expected);
            // A repair may have mended one file and not yet another. That is no worse than before.
            let is_partly_mended = row.effect == Effect::Repairs && found.is_between(had, expected);
            let is_whole = [had, expected, &older_model()].contains(&&found);
            assert!(is_whole || is_partly_mended, "{first} loads, but it is not whole: {found:?}");
        }
    }

    /// The verb has said why it cannot run, and has changed nothing.
    pub fn assert_refused(&self, run: Run) {
        assert_is_refusal(run);
        let changes = self.user().snapshot().changes_since(&self.before);
        assert!(changes.is_empty(), "it refused, but changed {changes:?}");
    }

    /// The verb has done all of its work, and nothing else.
    pub fn assert_done(&self) {
        let Scene { user, row, model_files, own_files, expected, .. } = &self.scene;
        let (now, result) = (user.snapshot(), self.result_files());
        self.assert_safe(&now);
        self.assert_no_leftovers(&now, result);
        if row.output == Output::Tensor {
            let found = fs::read(user.path(&result[0])).unwrap();
            return assert!(found == expected.tensors[NAMES[1]], "the output is not the tensor");
        }
        assert_eq!(user.load(&result[0]).as_ref(), Some(expected), "the result is wrong");
        self.assert_metadata_passed_to(result);
        if [Effect::Deletes, Effect::Moves].contains(&row.effect) {
            let is_left = |name: &&String| own_files.contains(*name) && now.has(name);
            assert_eq!(model_files.iter().find(is_left), None, "an input is left");
        }
    }

    /// `verify` agrees with the result, and so does a list that the verb had to renew.
    pub fn assert_verifies(&self) {
        let row = self.scene.row;
        if row.output == Output::Tensor {
            return;
        }
        let is_damaged_again = row.effect == Effect::Repairs && row.has("--undo");
        let verify = format!("gguf verify {}", self.result_files()[0]);
        self.user().run(&verify).exits(is_damaged_again.into()).never_says("unfinished");
        // The command that finishes an interrupted edit does not make that edit final.
        if row.effect == Effect::Lists && row.has("--finalize") {
            let undo = format!("{}.undo", self.scene.model_files[0]);
            assert!(!self.user().path(&undo).exists(), "the undo file is left");
        }
        if row.effect == Effect::Lists && self.before.has(LIST) {
            self.user().shell("cd models && sha256sum --check --quiet SHA256SUMS");
        }
    }

    /// The user has the model as it was before the verb.
    pub fn assert_undone(&self) {
        let Scene { user, model_files, .. } = &self.scene;
        let now = user.snapshot();
        self.assert_safe(&now);
        self.assert_no_leftovers(&now, model_files);
        // A repair that has only filled gaps keeps nothing, and does not make them again.
        if self.had.is_some() {
            assert_eq!(user.load(&model_files[0]), self.had, "the model is not as it was");
            self.assert_metadata_passed_to(model_files);
        }
    }

    /// Runs a command that the verb printed when it was done.
    pub fn follow(&self, advice: &Advice) {
        self.user().run(&advice.command).ok();
        if !advice.goes_back() {
            self.assert_done();
        } else if self.scene.row.output == Output::None {
            self.assert_undone();
        }
    }

    fn assert_no_leftovers(&self, now: &Snapshot, result: &[String]) {
        for name in now.names().filter(|name| !self.before.has(name) && !result.contains(name)) {
            let is_kept = KEPT_FOR_UNDO.iter().chain(&[".sha256"]).any(|end| name.ends_with(end));
            let origin_of = name.strip_suffix(".origin").map(|first| first.replace("/.", "/"));
            let is_origin = origin_of.is_some_and(|first| first == result[0]);
            assert!(is_kept || is_origin, "{name} is left over");
        }
    }

    fn assert_metadata_passed_to(&self, files: &[String]) {
        for name in files {
            let mut found = Metadata::of(&self.user().path(name)).unwrap();
            let of_the_model = &self.metadata[&self.scene.model_files[0]];
            let wanted = self.metadata.get(name).unwrap_or(of_the_model);
            if !self.metadata.contains_key(name) {
                // The owner may always write to a new file, and the umask limits who else may.
                found.mode = found.mode & !0o222 | wanted.mode & 0o222;
            }
            if self.user().is_unprivileged {
                // Only root can give a file away.
                found.owner = wanted.owner;
            }
            assert_eq!(&found, wanted, "{name} does not have the metadata of the model");
        }
    }
}

#[track_caller]
pub fn assert_is_refusal(run: Run) {
    assert!(matches!(run.0.status.code(), Some(1..=3)), "it did not refuse: {}", run.0.status);
    run.says("error: ");
}
