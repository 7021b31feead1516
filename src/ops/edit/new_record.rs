//! Makes the record of an edit that gives some of a model's files new prefixes.

use std::sync::Arc;

use super::checksum_lists::known_checksums;
use super::editor::Editor;
use crate::checksums::Checksums;
use crate::engine::FileLayout;
use crate::error::{IoContext, Result};
use crate::model::Model;
use crate::model::edits::{
    EditMethod, EditPaths, EditRecord, LaterShard, Prefix, SetRecord, take_samples,
};
use crate::source::DirCache;
use crate::storage::folder_of;
use crate::{Code, Finding};

/// What an edit is to make of a model.
#[derive(Clone, Copy)]
pub(super) struct NewPrefixes<'a> {
    /// The indexes of the files that may change, in order.
    pub files: &'a [usize],
    /// Gives the new prefix of such a file.
    pub of: &'a dyn Fn(usize, &FileLayout<'_>) -> Arc<Vec<u8>>,
}

/// `None` if the files have these prefixes already.
pub(super) fn new_record(
    editor: &Editor<'_>,
    model: &Model,
    new: NewPrefixes<'_>,
    (block, may_keep_blocks): (u64, bool),
) -> Result<Option<SetRecord>> {
    let (fs, first_file) = (editor.engine.fs, &model.files[0].path);
    let checksums = Checksums::find(&DirCache::new(fs), model, None);
    let record_of = |index: usize| {
        let (path, shard) = (&*model.files[index].path, &model.shards[index]);
        let (prefix_len, alignment) = (shard.data_start().min(shard.len), shard.alignment);
        let data_len = shard.len - prefix_len;
        let layout =
            FileLayout { fs, path, prefix_len, data_len, alignment, block, may_keep_blocks };
        record_of_file(editor, (model, index), &checksums, &layout, new)
    };
    let (first, mut has_change) = record_of(0)?;

    let mut later = Vec::new();
    let mut stored = Vec::new();
    if model.files.len() > 1 {
        stored =
            SetRecord::read(fs, &EditPaths::of(first_file).undo)?.map_or(stored, |set| set.later);
    }
    for (index, file) in model.files.iter().enumerate().skip(1) {
        let record = if new.files.contains(&index) {
            record_of(index)?.0
        } else if let Some(earlier) = model.edits_of(index) {
            earlier.staying_at(&earlier.after)
        } else if let Some(shard) = stored.iter().find(|shard| shard.index == index) {
            // The file was downloaded again. The record shows that the old undo file may go.
            if shard.record.restores_original() {
                continue;
            }
            shard.record.staying_at(&shard.record.original_prefix())
        } else {
            continue;
        };
        if record.changes_file() && !is_beside_first(editor, model, index)? {
            let predicate =
                "is not in the folder of the first shard, so it cannot be edited in place";
            let problem = Finding::about(&file.path, Code::NotEditable, predicate);
            return Err(problem.hint("move all the shards into one folder").into());
        }
        has_change |= record.changes_file();
        let name = file.path.file_name().unwrap_or_default().to_owned();
        later.push(LaterShard {
            index,
            name,
            record: EditRecord { flags: first.flags.clone(), ..record },
        });
    }
    Ok(has_change.then_some(SetRecord { first, later }))
}

/// A journal may have come with a download, so it names no file outside its own folder.
fn is_beside_first(editor: &Editor<'_>, model: &Model, index: usize) -> Result<bool> {
    let folder = |index: usize| {
        let folder = folder_of(&model.files[index].path);
        editor.engine.fs.canonical(folder).or_cannot("check", folder)
    };
    Ok(folder(0)? == folder(index)?)
}

/// It also returns whether the file gets another prefix or another original.
fn record_of_file(
    editor: &Editor<'_>,
    (model, index): (&Model, usize),
    published: &Checksums,
    layout: &FileLayout<'_>,
    new: NewPrefixes<'_>,
) -> Result<(EditRecord, bool)> {
    let FileLayout { fs, path, prefix_len, data_len, block, .. } = *layout;
    let (new_original, earlier) = (editor.options.new_original.as_ref(), model.edits_of(index));
    let read_prefix = || fs.start_of(path, prefix_len).map(Arc::new);
    let original = match (new_original, earlier) {
        (Some(new), _) => new.prefix.clone(),
        (None, Some(earlier)) => earlier.original.clone(),
        (None, None) => read_prefix()?,
    };
    // A prefix can be long, so the new one is reduced to its differences before the old one is read.
    let after = new.files.contains(&index).then(|| Prefix::of(&(new.of)(index, layout), &original));
    let is_first_edit = new_original.is_none() && earlier.is_none();
    let old_prefix = if is_first_edit { original.clone() } else { read_prefix()? };
    if old_prefix.len() as u64 != prefix_len
        || !old_prefix.starts_with(model.shards[index].header.as_bytes())
    {
        let predicate = "had a different header when it was read a second time";
        let hint = "wait until nothing else is writing to it, then run this again";
        return Err(Finding::about(path, Code::InputChanged, predicate).hint(hint).into());
    }
    let (before, mut checksums) = match (new_original, earlier) {
        (None, Some(earlier)) => (earlier.after.clone(), earlier.checksums.clone()),
        _ => (Prefix::of(&old_prefix, &original), Vec::new()),
    };
    let is_there =
        |new: &Prefix| new.len() == prefix_len && new.is_start_of(&old_prefix, &original);
    let after = after.filter(|after| !is_there(after)).unwrap_or_else(|| before.clone());
    let has_change =
        after != before || original != *earlier.map_or(&old_prefix, |edits| &edits.original);

    for sha256 in known_checksums(editor, (model, index), published) {
        // The checksums of an old version must not pass for those of the new one.
        if new_original.is_none() && !checksums.iter().any(|(known, _)| *known == sha256) {
            checksums.push((sha256, before.clone()));
        }
    }
    let method = layout.method_for(after.len());
    let mut stored_ranges = Vec::new();
    if method == EditMethod::Shift {
        stored_ranges = fs.stored_ranges(path).or_cannot("check", path)?;
    }
    let record = EditRecord {
        samples: take_samples(fs, path, &old_prefix, data_len, block)?,
        original,
        data_len,
        before,
        after,
        method,
        flags: editor.options.flags(),
        block,
        stored_ranges,
        checksums,
    };
    Ok((record, has_change))
}
