//! A job is a plan, with all else that a later run needs in order to finish or undo it.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::paths::{pointer_path, with_short_stem};
use crate::checksums::Checksums;
use crate::model::Model;
use crate::model::edits::{ChangeFlags, EditRecord, KeyChange, TensorChange};
use crate::plan::{Digest, Plan, PlanFile};
use crate::record::{OwnFile, RecordedChecksum};
use crate::storage::{Permissions, Stat, folder_of};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Job {
    /// The digest of the journal's first record, which holds the inputs' times. It is 0 until then.
    pub id: Digest,
    /// The path of `NAME.journal`, in the outputs' folder.
    pub journal: PathBuf,
    pub request: JobRequest,
    pub plan: Arc<Plan>,
    /// There is one record for each input of the plan.
    pub records: Vec<InputRecord>,
    pub merged_name: OsString,
    /// How many inputs must match a published checksum before any is released.
    pub vouched_for: usize,
    /// The checksum of the file that raw parts were cut from.
    pub joined_checksum: Option<RecordedChecksum>,
    /// Whether the job scans its inputs for damage. One from an older release did not.
    pub has_scan: bool,
    /// How many folders, from the outputs' upwards, were made for this job.
    pub new_folders: usize,
    /// The pointer that stayed behind when the inputs were moved. The journal does not store this.
    pub former_pointer: Option<PathBuf>,
}

/// What was known about an input when the job began. A journal may have only the times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct InputRecord {
    pub times: Times,
    pub checksum: Option<RecordedChecksum>,
    pub permissions: Option<Permissions>,
}

/// Nanoseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Times {
    pub modified: i128,
    pub changed: i128,
}

impl Times {
    pub fn of(stat: &Stat) -> Self {
        let since = stat.modified.duration_since(SystemTime::UNIX_EPOCH);
        let modified =
            since.map_or_else(|e| -(e.duration().as_nanos() as i128), |d| d.as_nanos() as i128);
        Self { modified, changed: stat.changed }
    }

    pub fn modified(&self) -> Option<SystemTime> {
        let since = Duration::from_nanos(self.modified.try_into().ok()?);
        SystemTime::UNIX_EPOCH.checked_add(since)
    }
}

impl Job {
    pub fn new(
        (model, donor): (&Model, Option<&Model>),
        checksums: &Checksums,
        plan: Arc<Plan>,
        request: JobRequest,
        journal: PathBuf,
    ) -> Self {
        let files = model.files.iter().chain(donor.iter().flat_map(|donor| &donor.files));
        let per_file = checksums.per_file.iter().chain(std::iter::repeat(&None));
        let records = files.zip(per_file).map(|(file, checksum)| InputRecord {
            times: Times::of(&file.stat),
            checksum: checksum.as_ref().map(RecordedChecksum::from),
            permissions: file.stat.permissions,
        });
        Self {
            id: 0,
            journal,
            has_scan: !request.checks.skips_scan,
            request,
            plan,
            records: records.collect(),
            merged_name: model.merged_name.clone(),
            vouched_for: checksums.covered(),
            joined_checksum: checksums.joined.as_ref().map(RecordedChecksum::from),
            new_folders: 0,
            former_pointer: None,
        }
    }

    /// The files of the model that the job begins with. A donor's are not among them.
    pub fn inputs(&self) -> &[PlanFile] {
        self.plan.consumed_inputs()
    }

    /// The files of the model that the job makes.
    pub fn outputs(&self) -> &[PlanFile] {
        self.plan.model_outputs()
    }

    /// The outputs, and after them any file for dropped tensors.
    pub fn new_files(&self) -> &[PlanFile] {
        &self.plan.files.output
    }

    /// Tells the job that its inputs have other paths now.
    pub fn move_inputs(&mut self, mut new_path: impl FnMut(&Path) -> PathBuf) {
        let count = self.inputs().len();
        for file in &mut Arc::make_mut(&mut self.plan).files.input[..count] {
            file.path = new_path(&file.path);
        }
    }

    pub fn is_surgery(&self) -> bool {
        self.request.is_surgery()
    }

    pub fn has_donor(&self) -> bool {
        !self.plan.donor_files().is_empty()
    }

    /// Whether the outputs get the names of the inputs, once those are deleted.
    pub fn replaces_inputs(&self) -> bool {
        self.request.verb == Verb::Surgery
    }

    /// Whether the job has steps left when its inputs are deleted.
    pub fn needs_settling(&self) -> bool {
        self.replaces_inputs() || self.plan.dropped_file().is_some()
    }

    /// The path that an output has when the job has ended.
    pub fn final_path(&self, output: &PlanFile) -> PathBuf {
        if self.replaces_inputs() { output.path.with_extension("") } else { output.path.clone() }
    }

    pub fn path_of_staying(&self, file: &StayingFile) -> PathBuf {
        self.journal.with_file_name(&file.name)
    }

    /// Puts an item for each staying file at its place among the items of the other files.
    pub fn with_staying<T>(
        &self,
        others: impl IntoIterator<Item = T>,
        of_staying: impl Fn(&StayingFile) -> T,
    ) -> Vec<T> {
        let mut all = Vec::from_iter(others);
        for file in &self.request.staying {
            all.insert(file.index.min(all.len()), of_staying(file));
        }
        all
    }

    /// Every file of the model that the job begins with, in order.
    pub fn old_model_paths(&self) -> Vec<PathBuf> {
        let inputs = self.inputs().iter().map(|input| input.path.clone());
        self.with_staying(inputs, |file| self.path_of_staying(file))
    }

    /// Every file of the model when the job has ended, in order.
    pub fn model_paths(&self) -> Vec<PathBuf> {
        let outputs = self.outputs().iter().map(|output| self.final_path(output));
        self.with_staying(outputs, |file| self.path_of_staying(file))
    }

    /// Those of them that the job writes.
    pub fn changed_paths(&self) -> Vec<PathBuf> {
        let outputs = self.outputs().iter().map(|output| Some(self.final_path(output)));
        let if_patched =
            |file: &StayingFile| file.patch.as_ref().map(|_| self.path_of_staying(file));
        self.with_staying(outputs, if_patched).into_iter().flatten().collect()
    }

    pub fn is_in_place(&self) -> bool {
        self.request.mode == Mode::InPlace
    }

    pub fn releases_inputs(&self) -> bool {
        self.request.mode != Mode::Keep
    }

    pub fn folder(&self) -> &Path {
        folder_of(&self.journal)
    }

    /// Whether both hold their inputs against the same checksums.
    pub fn has_checksums_of(&self, other: &Job) -> bool {
        let mut pairs = self.records.iter().zip(&other.records);
        (self.vouched_for, self.joined_checksum) == (other.vouched_for, other.joined_checksum)
            && pairs.all(|(ours, theirs)| ours.checksum == theirs.checksum)
    }

    /// The name that an input has in the moment before it is deleted.
    pub fn aside_path(&self, input: usize) -> PathBuf {
        with_short_stem(
            &self.inputs()[input].path,
            &format!("{}{}", OwnFile::Aside.suffix(), input + 1),
        )
    }

    /// This file holds space that is given up when an in-place job is undone.
    pub fn reserve_path(&self) -> PathBuf {
        OwnFile::Reserve.of(&self.journal.with_extension(""))
    }

    /// This is where the outputs' checksums go, if they are asked for.
    pub fn checksum_list_path(&self) -> PathBuf {
        self.journal.with_extension("sha256")
    }

    /// The first input in each folder that has any.
    pub fn first_in_each_folder(&self) -> Vec<&Path> {
        let mut seen = HashSet::new();
        let paths = self.inputs().iter().map(|file| &*file.path);
        paths.filter(|path| seen.insert(folder_of(path))).collect()
    }

    /// The files that lead from the inputs' folders to the journal. A job that keeps its inputs
    /// writes nothing beside them.
    pub fn pointers(&self) -> Vec<PathBuf> {
        if !self.releases_inputs() {
            return Vec::new();
        }
        self.first_in_each_folder().into_iter().map(pointer_path).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct JobRequest {
    pub verb: Verb,
    pub mode: Mode,
    pub layout: Layout,
    /// The changes to the keys as they were when the job began, whatever becomes of their sources.
    pub changes: Vec<KeyChange>,
    pub tensors: Vec<TensorChange>,
    /// The shards that are no inputs of an edit of tensors in place, in order.
    pub staying: Vec<StayingFile>,
    pub change_flags: ChangeFlags,
    /// The header that the first output would have if the user had changed no key, now or earlier. It is
    /// stored as its differences from the real one, and is empty if there are none.
    pub unedited_header: Vec<u8>,
    /// After surgery, this becomes the origin record of the outputs. Only `engine/origin/` reads it.
    pub history: Vec<u8>,
    pub checks: Checks,
    pub force: bool,
    pub write_checksum: bool,
    /// The Hub's commit that the inputs are fetched at, or empty.
    pub commit: String,
}

impl JobRequest {
    /// Whether the outputs are a new model, which no undo file can turn into the old one. An edit in
    /// place is that even if the block that it drops has no tensors.
    pub fn is_surgery(&self) -> bool {
        self.verb == Verb::Surgery || self.tensors.iter().any(TensorChange::moves_data)
    }
}

/// A shard whose data stays where it is. It lies beside the journal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct StayingFile {
    /// Its index in the set.
    pub index: usize,
    pub name: OsString,
    /// The new header that it gets after the commit, if it needs one.
    pub patch: Option<EditRecord>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Merge,
    Split,
    /// An edit with `-o`, which makes a copy.
    Edit,
    /// The part of an edit in place that writes a new file, where the old one cannot be patched.
    Rewrite,
    /// An edit in place that drops or takes tensors.
    Surgery,
}

impl Verb {
    /// The word that the user types.
    pub fn name(self) -> &'static str {
        match self {
            Self::Merge => "merge",
            Self::Split => "split",
            Self::Edit | Self::Rewrite | Self::Surgery => "edit",
        }
    }
}

/// What becomes of the inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Keep,
    Delete,
    InPlace,
}

/// The options that shape the outputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Layout {
    pub keep_split_keys: bool,
    pub max_size: Option<u64>,
    pub max_tensors: Option<u64>,
    pub shards: Option<u64>,
    pub no_tensor_first_split: bool,
    pub reflink: bool,
}

/// What must hold before the outputs get their names. The checksums themselves are with the files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Checks {
    /// The list that the user gave, unless it was a pipe. It is kept only to be shown.
    pub checksum_list: Option<PathBuf>,
    pub require_checksums: bool,
    pub expect_tensors: Option<u64>,
    pub skips_read_back: bool,
    pub skips_scan: bool,
    /// The user gave checksums to a job that may clone, so it has to read what it clones.
    pub reads_cloned_bytes: bool,
}
