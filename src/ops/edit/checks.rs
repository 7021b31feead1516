//! Whether a model can be edited: its form, and the undo file beside it.

use std::path::{Path, PathBuf};

use crate::display::Escaped;
use crate::error::{IoContext, Result};
use crate::job::{Metadata, own_file};
use crate::model::edits::{
    EditPaths, EditRecord, KeyChange, SetRecord, StoredRecord, take_samples,
};
use crate::model::{Model, ModelKind};
use crate::remedy::{Flag, phrase, verb};
use crate::storage::FileSystem;
use crate::{Code, Finding};

/// `model` must be sound.
pub(crate) fn check_form(model: &Model) -> Result<(), Finding> {
    let first = &model.shards[0];
    let reason = if model.kind == ModelKind::Parts {
        "it is cut into raw parts"
    } else if model.has_joined_shards() {
        "its shards were joined end to end"
    } else if first.alignment != first.header.alignment() {
        "its data is not aligned as its header says"
    } else {
        return Ok(());
    };
    let problem =
        Finding::about(&model.label, Code::NotEditable, format!("cannot be edited: {reason}"));
    Err(problem.hint(phrase![
        "use ",
        verb("merge"),
        " with ",
        Flag::Output,
        ": it takes the same changes, and writes one correct file"
    ]))
}

/// Shards that disagree about their architecture are taken for shards of different models.
pub(super) fn check_set_stays_one(model: &Model, changes: &[KeyChange]) -> Result<(), Finding> {
    const KEY: &str = "general.architecture";
    let is_changed = changes.iter().any(|change| change.name() == KEY.as_bytes());
    let is_in_later_shard = model.shards[1..].iter().any(|shard| shard.header.get(KEY).is_some());
    if !is_changed || !is_in_later_shard {
        return Ok(());
    }
    let predicate = format!("has {KEY} in several shards, but an edit changes only the first");
    let problem = Finding::about(&model.label, Code::NotEditable, predicate);
    Err(problem.hint(phrase!["give the same changes to ", verb("merge"), " or ", verb("split")]))
}

/// An undo file that does not describe the model may hold the only copy of an original header. It
/// can go only if the model has that very header, as after a new download. Its path is then returned.
pub(crate) fn check_undo_file(fs: &dyn FileSystem, model: &Model) -> Result<Option<PathBuf>> {
    let EditPaths { file, undo, .. } = EditPaths::of(&model.files[0].path);
    let shown = Escaped::path(&file);
    let stored = match model.edits_of(0) {
        Some(record) if record.has_data_of(fs, &file, record.after.len())? => return Ok(None),
        Some(_) => {
            let predicate = format!(
                "is from an edit of a file with the same header as {shown}, but with other weights"
            );
            let problem = Finding::about(&undo, Code::ModelsDiffer, predicate).detail(phrase![
                "if you have not replaced the model, it is damaged: run ",
                verb("repair")
            ]);
            return Err(problem
                .hint("otherwise, move the undo file to its own model, or delete the undo file")
                .into());
        }
        None => StoredRecord::read(fs, &undo).or_cannot("read", &undo)?,
    };
    let (code, predicate) = match stored {
        None => return Ok(None),
        Some(StoredRecord::Whole(set)) => {
            let record = set.first;
            if record.is_on_disk(fs, &file, &record.original_prefix()).or_cannot("read", &file)? {
                return Ok(Some(undo));
            }
            let predicate = format!(
                "is from an earlier edit, but {shown} has been replaced or changed since then"
            );
            (Code::OutputExists, predicate)
        }
        Some(StoredRecord::Draft | StoredRecord::Broken) => {
            (Code::BadJournal, "is damaged, so the earlier edits cannot be undone".into())
        }
        Some(StoredRecord::FromLaterVersion) => {
            (Code::BadJournal, "was written by a later version of gguf".into())
        }
        Some(StoredRecord::Foreign) => {
            (Code::OutputExists, "is in the way, and was not left by an edit".into())
        }
    };
    let hint = "move it away or delete it; gguf then takes the model as it is now for the original";
    Err(Finding::about(&undo, code, predicate).hint(hint).into())
}

/// Stores new samples in the undo file, because a repair or its undoing has changed the data.
pub(crate) fn renew_samples(fs: &dyn FileSystem, file: &Path, record: &EditRecord) -> Result<()> {
    if !record.is_on_disk(fs, file, &record.after).or_cannot("read", file)?
        || record.has_data_of(fs, file, record.after.len())?
    {
        return Ok(());
    }
    let (undo, prefix) = (&EditPaths::of(file).undo, record.bytes_of(&record.after));
    let samples = take_samples(fs, file, &prefix, record.data_len, record.block)?;
    let mut renewed = SetRecord::read(fs, undo)?.unwrap_or_else(|| record.clone().into());
    renewed.first.samples = samples;
    own_file(fs, undo).replace_with(&renewed.encode(), &Metadata::of_replaced(fs, undo)?)
}
