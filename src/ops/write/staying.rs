//! Narrows an edit of tensors in place to the shards whose data has to move. Each other shard is left
//! alone, or gets a new header at the end of the job.

use std::sync::Arc;

use super::command::Command;
use super::open::Opened;
use crate::Error;
use crate::check::data::{Reader, WantedStages};
use crate::engine::Engine;
use crate::error::Result;
use crate::job::StayingFile;
use crate::model::Model;
use crate::model::edits::{ChangeFlags, EditMethod, EditRecord, Prefix, take_samples};
use crate::plan::{Plan, StayingShard};
use crate::storage::{FileSystem, folder_of};
use crate::{Code, Finding};

/// Afterwards, the model of `opened` has only the inputs of `plan`.
pub(super) fn narrow(command: &Command<'_>, mut opened: Opened, plan: &mut Plan) -> Result<Opened> {
    let fs = command.engine.fs;
    let staying = plan.leave_out_staying_shards();
    if staying.is_empty() {
        return Ok(opened);
    }
    let model = &opened.model;
    if !command.options.dry_run {
        check_other_checksums(command, &opened, &staying)?;
    }
    opened.checksums.rebuilt = None;
    for StayingShard { index, new_header } in staying {
        let name = model.files[index].path.file_name().unwrap_or_default().to_owned();
        let patch = new_header.map(|header| patch(fs, model, index, &header)).transpose()?;
        opened.staying.push(StayingFile { index, name, patch });
    }
    let moves =
        |index: &usize| opened.staying.binary_search_by_key(index, |file| file.index).is_err();
    let moving = Vec::from_iter((0..model.files.len()).filter(moves));
    opened.checksums.keep_files(&moving);
    Ok(Opened { model: opened.model.into_shards(&moving), ..opened })
}

/// The job checks only the shards that it moves. This reads the others, if the user has asked for
/// checksums, or if the published files go across the shards of a set that was split anew.
fn check_other_checksums(
    Command { engine, options, .. }: &Command<'_>,
    Opened { model, checksums, checks, .. }: &Opened,
    staying: &[StayingShard],
) -> Result<()> {
    let Engine { fs, observer, .. } = *engine;
    let mut wanted = WantedStages::default();
    let shards = if let Some(rebuilt) = &checksums.rebuilt {
        wanted.rebuilt = Some(rebuilt);
        Vec::from_iter(&model.shards)
    } else if checks.require_checksums
        || checks.checksum_list.is_some()
        || options.checksums.is_some()
    {
        Vec::from_iter(staying.iter().map(|shard| &model.shards[shard.index]))
    } else {
        return Ok(());
    };
    wanted.checksums = Some(checksums);
    let read = Reader { fs, observer, model }.examine(&shards, &wanted)?;
    Error::unless_empty([read.unread, read.checksum_mismatches].concat())
}

fn patch(fs: &dyn FileSystem, model: &Model, index: usize, header: &[u8]) -> Result<EditRecord> {
    let (path, shard) = (&model.files[index].path, &model.shards[index]);
    let prefix_len = shard.data_start().min(shard.len);
    let original = Arc::new(fs.start_of(path, prefix_len)?);
    let padding = original.strip_prefix(shard.header.as_bytes());
    if original.len() as u64 != prefix_len || padding.is_none() {
        let predicate = "had a different header when it was read a second time";
        let hint = "wait until nothing else is writing to it, then run this again";
        return Err(Finding::about(path, Code::InputChanged, predicate).hint(hint).into());
    }
    if padding.is_some_and(|padding| padding.iter().any(|&byte| byte != 0)) {
        let predicate = "has data between its header and its tensors, which this edit would lose";
        let problem = Finding::about(path, Code::BytesOmitted, predicate);
        return Err(problem.hint("compare it with its published checksum").into());
    }
    let mut prefix = header.to_vec();
    prefix.resize(original.len(), 0);
    let (data_len, block) = (shard.len - prefix_len, fs.volume_at(folder_of(path))?.block.max(1));
    Ok(EditRecord {
        samples: take_samples(fs, path, &original, data_len, block)?,
        before: Prefix::original(&original),
        after: Prefix::of(&prefix.into(), &original),
        original,
        data_len,
        method: EditMethod::Overwrite,
        flags: ChangeFlags::default(),
        block,
        stored_ranges: Vec::new(),
        checksums: Vec::new(),
    })
}
