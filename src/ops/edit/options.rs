//! What `edit` is asked to do, and what it has done.

use std::path::PathBuf;
use std::sync::Arc;

use crate::Finding;
use crate::error::{Error, Result};
use crate::model::edits::{ChangeFlags, EditMethod};
use crate::ops::Unchecked;
use crate::ops::changes::spell;
use crate::ops::report::WriteReport;
use crate::ops::write_options::{WriteOptions, conflict, misuse};
use crate::remedy::{Flag, phrase, verb};

pub(super) const ONE_COPY_AT_A_TIME: &str =
    "give one model at a time; or copy the folder, and edit the models in the copy";

/// What to edit, and how.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EditOptions {
    /// A file, any one shard, their folder, or all of them in any order. For
    /// [`edit_all`](super::edit_all), any number of models.
    pub model: Vec<PathBuf>,
    /// For [`edit_all`](super::edit_all): take the models in all subfolders too, except hidden ones.
    pub recursive: bool,
    /// Make these changes and all earlier edits final. The model is checked, its checksum lists are
    /// renewed, and its undo file is removed.
    pub finalize: bool,
    /// A file or a folder for an edited copy. Without it, the model itself is changed.
    pub output: Option<PathBuf>,
    /// Give the file the bytes back that it had before its first edit.
    pub undo: bool,
    /// Write the header without the padding key, even if the whole file must then be written again.
    pub no_padding: bool,
    /// The changes, and the checks. `edit` chooses for itself how to clone, move and delete, so
    /// `reflink` and `delete_inputs` must not be set. `in_place` allows it to drop or take tensors in
    /// the model's own files.
    pub write: WriteOptions,
    /// This is set only when `update` gives a file the header of a new upload.
    pub(super) new_original: Option<NewOriginal>,
    /// The journal of an edit of tensors, if this edit is its last step.
    pub(super) part_of: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub(super) struct NewOriginal {
    /// The prefix that `--undo` gives the file from now on.
    pub prefix: Arc<Vec<u8>>,
    /// Whether the data may be moved in place, if there is no room for a copy.
    pub may_move: bool,
}

impl EditOptions {
    /// An edit in place, with no changes yet.
    pub fn new(model: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self { model: model.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    pub(super) fn check_usage(&self) -> Result<()> {
        let Self { output, undo, no_padding, finalize, recursive, write, .. } = self;
        write.check_resume()?;
        let has_changes = !write.changes.is_empty() || *no_padding || write.resume;
        let moves_data = write.changes_move_data() && !write.abort;
        if write.reflink || write.delete_inputs {
            misuse(
                "an edit chooses for itself how to clone, move and delete",
                "leave those options out",
            )
        } else if write.in_place && output.is_some() {
            conflict(Flag::InPlace, Flag::Output, "choose one: change the model, or write a copy")
        } else if moves_data && (*recursive || *finalize || *undo) {
            let flags = phrase![Flag::Recursive, ", ", Flag::Finalize, " or ", Flag::Undo];
            let message = phrase!["tensors cannot be dropped or taken together with ", flags];
            misuse(message, "change one model at a time, in a command of its own")
        } else if moves_data && output.is_none() && !write.in_place && !write.dry_run {
            let hint = phrase![
                "write a new model with ",
                Flag::Output,
                "; or, if the disk has no room for that, add ",
                Flag::InPlace,
                ", which cannot be undone"
            ];
            misuse("dropping or taking tensors moves data, so gguf must know where to write", hint)
        } else if *undo && (has_changes || output.is_some() || write.abort) {
            let others = phrase!["changes, ", Flag::Output, " or ", Flag::Abort];
            conflict(Flag::Undo, others, "undo first, and then run another command")
        } else if *finalize && (*undo || write.abort) {
            let others = phrase![Flag::Undo, " or ", Flag::Abort];
            conflict(Flag::Finalize, others, "an edit can be kept or undone, but not both")
        } else if *finalize && output.is_some() {
            let hint = phrase![
                "write the copy first, and then give it to ",
                verb("edit").flag(Flag::Finalize)
            ];
            conflict(Flag::Finalize, Flag::Output, hint)
        } else if *recursive && output.is_some() {
            conflict(Flag::Recursive, Flag::Output, ONE_COPY_AT_A_TIME)
        } else if !has_changes && !undo && !finalize && !write.abort && !write.write_checksum {
            let changes = phrase![
                Flag::Set,
                ", ",
                Flag::Remove,
                ", ",
                Flag::ChatTemplate,
                " or ",
                Flag::Token
            ];
            let help = verb("edit").flag(Flag::Help);
            misuse("no change was given", phrase!["give ", changes, "; ", help, " has examples"])
        } else if output.as_ref().is_some_and(|path| path.as_os_str() == "-") {
            let hint =
                phrase![verb("merge").flag(Flag::Output).flag("-"), " takes the same changes"];
            misuse("an edit cannot be written to standard output", hint)
        } else if output.is_none() && (write.no_verify || write.force) {
            misuse(
                phrase![
                    Flag::Force,
                    " and ",
                    Flag::NoVerify,
                    " can only be used with ",
                    Flag::Output
                ],
                "an edit in place is always verified, and replaces no other file",
            )
        } else {
            Ok(())
        }
    }

    /// The flags that say what the file is to become.
    pub(super) fn flags(&self) -> ChangeFlags {
        if self.undo {
            ChangeFlags::of_undo()
        } else if self.write.abort {
            ChangeFlags::of_abort()
        } else if self.new_original.is_some() {
            ChangeFlags::of_update()
        } else if self.no_padding {
            spell(&self.write.changes).without_padding()
        } else {
            spell(&self.write.changes)
        }
    }
}

/// The report of an edit. After a failure it holds as much as was known by then.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EditReport {
    /// The model, the changes, the outcome and the warnings. With an output, it has all that the
    /// report of a merge has.
    pub write: WriteReport,
    /// The file that an edit in place is about. In a set, this is the first shard.
    pub file: Option<PathBuf>,
    /// How the file was changed in place, or would be.
    pub method: Option<EditMethod>,
    /// The model files that were changed or made.
    pub changed: Vec<PathBuf>,
    /// How many bytes of those files were written. Cloned bytes do not count.
    pub written_bytes: u64,
    /// The file that has the original header, if the model now differs from its original.
    pub undo_file: Option<PathBuf>,
    /// An undo file that `--undo` had no use for, because the model has its original header already.
    pub unused_undo_file: Option<PathBuf>,
    /// The checksum lists that were given the file's new checksum.
    pub renewed_lists: Vec<PathBuf>,
    /// The lists that `gguf` still accepts, but that `sha256sum -c` no longer does.
    pub outdated_lists: Vec<PathBuf>,
    /// The undo file and the origin record, if the edits were made final or a dry run would do that.
    pub removed_files: Vec<PathBuf>,
    /// Likewise, the records of `hf download` that have lost their checksum of the old file.
    pub withdrawn_records: Vec<PathBuf>,
    /// An origin record that fits the model, and stays because it is named after another file.
    pub(super) kept_origin: Option<PathBuf>,
    /// Whether the data was read, and has passed, in order to make the edits final.
    pub was_checked: bool,
    /// Whether a file whose edits were made final still has the padding key.
    pub has_padding: bool,
    /// Among several models: what this file is, such as "an adapter", if some changes do not apply to it.
    pub other_kind: Option<&'static str>,
    /// Whether none of the changes applies to such a file.
    pub is_passed_over: bool,
}

/// The report of [`edit_all`](super::edit_all). After a failure it holds as much as was known by then.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EditAllReport {
    /// One for each model, in the order in which they are edited.
    pub models: Vec<ModelEdit>,
    /// Whether the arguments mean only one model, which was edited as by [`edit`](super::edit).
    pub is_one_model: bool,
    /// Whether several models have passed all the checks that come before any change.
    pub has_begun: bool,
    /// What was left out, such as a subfolder with models in a run that is not recursive.
    pub unchecked: Vec<Unchecked>,
    /// After edits were made final: gguf's own files that are still there, such as those of a repair.
    pub other_own_files: Vec<PathBuf>,
    /// The warnings of all the models. One that several of them share is here only once.
    pub warnings: Vec<Finding>,
}

/// What has happened to one of several models.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ModelEdit {
    /// Its first file.
    pub path: PathBuf,
    /// Its changes, and how far they got.
    pub report: EditReport,
    /// Why this model was refused, or why its edit has failed.
    pub error: Option<Error>,
}
