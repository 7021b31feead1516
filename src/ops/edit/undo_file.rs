//! Whether the undo file beside a model is about that model as it is now.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::display::Escaped;
use crate::error::{IoContext, Result};
use crate::job::{Metadata, own_file};
use crate::model::Model;
use crate::model::edits::{EditPaths, Edits, SetRecord, StoredRecord, behind_link, take_samples};
use crate::remedy::{phrase, verb};
use crate::storage::FileSystem;
use crate::{Code, Finding};

/// An undo file that does not describe the model may hold the only copy of an original header. It
/// can go only if the model has those very headers, as after a new download. Its path is then returned.
pub(crate) fn check_undo_file(fs: &dyn FileSystem, model: &Model) -> Result<Option<PathBuf>> {
    let undo = EditPaths::of(&model.files[0].path).undo;
    for (&index, record) in &model.edits {
        let file = &model.files[index].path;
        if !record.has_data_of(fs, file, record.after.len())? {
            return Err(other_weights(&undo, file).into());
        }
    }
    let (code, predicate) = match StoredRecord::read(fs, &undo).or_cannot("read", &undo)? {
        None => return Ok(None),
        Some(StoredRecord::Whole(set)) => match file_out_of_step(fs, model, &set)? {
            None => return Ok((!model.is_edited()).then_some(undo)),
            Some(file) => {
                let file = Escaped::path(&file);
                let predicate = format!(
                    "is from an earlier edit, but {file} has been replaced or changed since then"
                );
                (Code::OutputExists, predicate)
            }
        },
        // The edits are known from the file that a link leads to.
        Some(_) if model.is_edited() => return Ok(None),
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

/// A file that has neither the header of its last edit nor its original one. Undoing only the
/// other files would leave a set with old and new names.
fn file_out_of_step(
    fs: &dyn FileSystem,
    model: &Model,
    set: &SetRecord,
) -> Result<Option<PathBuf>> {
    for (index, record) in set.records() {
        let needs_no_undo = index > 0 && record.restores_original();
        if needs_no_undo || model.edits_of(index).is_some() {
            continue;
        }
        let Some(file) = model.files.get(index).map(|file| &file.path) else {
            return Ok(Some(model.label.clone()));
        };
        if !record.is_on_disk(fs, file, &record.original_prefix()).or_cannot("read", file)? {
            return Ok(Some(file.clone()));
        }
    }
    Ok(None)
}

fn other_weights(undo: &Path, file: &Path) -> Finding {
    let file = Escaped::path(file);
    let predicate =
        format!("is from an edit of a file with the same header as {file}, but with other weights");
    Finding::about(undo, Code::ModelsDiffer, predicate)
        .detail(phrase!["if you have not replaced the model, it is damaged: run ", verb("repair")])
        .hint("otherwise, move the undo file to its own model, or delete the undo file")
}

/// Stores new samples in the undo file, because a repair or its undoing has changed the data. `edits`
/// are those that were known to be about the model's `files` before that.
pub(crate) fn renew_samples(fs: &dyn FileSystem, files: &[PathBuf], edits: &Edits) -> Result<()> {
    let mut renewed = BTreeMap::new();
    for (&index, record) in edits {
        let Some(file) = files.get(index) else { continue };
        if record.is_on_disk(fs, file, &record.after).or_cannot("read", file)?
            && !record.has_data_of(fs, file, record.after.len())?
        {
            let prefix = record.bytes_of(&record.after);
            renewed.insert(index, take_samples(fs, file, &prefix, record.data_len, record.block)?);
        }
    }
    if renewed.is_empty() {
        return Ok(());
    }
    let undo = &EditPaths::of(&behind_link(fs, &files[0])).undo;
    let Some(mut set) = SetRecord::read(fs, undo)? else { return Ok(()) };
    for (index, record) in set.records_mut() {
        if let Some(samples) = renewed.remove(&index) {
            record.samples = samples;
        }
    }
    own_file(fs, undo).replace_with(&set.encode(), &Metadata::of_replaced(fs, undo)?)
}
