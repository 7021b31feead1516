//! Replaces a small file that describes a model, in one step.

use std::path::Path;

use crate::error::{IoContext, Result};
use crate::model::repairs::repair_output_of;
use crate::storage::{create_verified, if_exists};
use crate::transfer::engine::Engine;

/// The caller has a journal, so a file with the temporary name is from an earlier run of its job.
pub(crate) fn replace_record(engine: Engine<'_>, path: &Path, bytes: &[u8]) -> Result<()> {
    let (fs, output) = (engine.fs, &repair_output_of(path));
    if_exists(fs.remove(output)).or_cannot("remove the leftover", output)?;
    let old = if_exists(fs.stat(path)).or_cannot("check", path)?;
    let sink = create_verified(fs, output, bytes)?;
    if let Some(permissions) = old.and_then(|stat| stat.permissions) {
        sink.set_permissions(permissions).or_cannot("set the permissions of", output)?;
    }
    drop(sink);
    fs.rename(output, path, old.is_some()).or_cannot("write", path)?;
    engine.sync_folder_of(path)
}
