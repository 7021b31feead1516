//! Makes the record of an edit that gives a file a new prefix, checks that it can be carried out, and begins it.

use std::sync::Arc;

use super::checks::check_undo_file;
use super::checksum_lists::{known_checksums, renew_for_original};
use super::editor::{Editor, is_unsupported, open_model};
use super::options::EditOptions;
use super::rewrite::{self, RewriteGoal};
use super::room::Cost;
use crate::discover::check_unchanged;
use crate::display::{Escaped, Size};
use crate::engine::{EditJournal, FileLayout, Space};
use crate::error::{IoContext, Result};
use crate::job::{Access, lack_of_space};
use crate::model::Model;
use crate::model::edits::{EditMethod, EditPaths, EditRecord, Prefix, take_samples};
use crate::ops::report::Outcome;
use crate::progress::stop_if_cancelled;
use crate::storage::{Volume, folder_of};
use crate::{Code, Finding};

pub(super) type NewPrefix<'a> = &'a dyn Fn(&FileLayout<'_>) -> Arc<Vec<u8>>;

pub(super) fn replace_prefix(
    editor: &mut Editor<'_>,
    model: &Model,
    new_prefix: NewPrefix<'_>,
) -> Result<()> {
    let error = match try_to_replace_prefix(editor, model, new_prefix, true) {
        Err(error) if is_unsupported(&error) && error.problems().len() == 1 => error,
        other => return other,
    };
    // The failed shift or clone has been rolled back, which has given the file new times.
    let model =
        open_model(editor, std::slice::from_ref(&model.files[0].path)).map_err(|_| error)?;
    try_to_replace_prefix(editor, &model, new_prefix, false)
}

fn try_to_replace_prefix(
    editor: &mut Editor<'_>,
    model: &Model,
    new_prefix: NewPrefix<'_>,
    may_keep_blocks: bool,
) -> Result<()> {
    let (engine, file, shard) = (editor.engine, &model.files[0], &model.shards[0]);
    let (fs, path, paths) = (engine.fs, &*file.path, EditPaths::of(&file.path));
    let mut writable = editor.claim(path)?;
    check_undo_file(fs, model)?;
    // In a shared folder, the edit could otherwise neither end nor be undone.
    let claimant = editor.claimant(path)?;
    claimant.claim(&paths.undo, Access::Delete)?;
    let volume = fs.volume_at(folder_of(path))?;
    let prefix_len = shard.data_start().min(shard.len);
    let (data_len, alignment, block) =
        (shard.len - prefix_len, shard.alignment, volume.block.max(1));
    let layout = FileLayout { fs, path, prefix_len, data_len, alignment, block, may_keep_blocks };
    let Some(mut record) = new_record(editor, model, &layout, new_prefix)? else {
        return Ok(());
    };
    editor.warn_if_it_may_be_in_use(&writable);
    check_unchanged(fs, [file])?;
    let journal_len = check_space(editor, &paths, &record, &volume)?;

    if record.method.makes_new_file() {
        claimant.claim(path, Access::Delete)?;
        // The rehearsal takes this lock itself.
        writable.lock = None;
        rehearse(editor, &paths, &mut record, (&volume, journal_len))?;
    }
    editor.report.method = Some(record.method);
    if editor.options.write.dry_run {
        editor.reporter.report.outcome = editor.outcome(Outcome::WouldWrite, Outcome::WouldUndo);
        return Ok(());
    }
    if record.method.makes_new_file() {
        writable = editor.claim(path)?;
    }
    if record.restores_original() && editor.options.new_original.is_none() {
        renew_for_original(editor, model)?;
    }
    stop_if_cancelled(engine.observer)?;
    check_unchanged(fs, [file])?;
    editor.finish(EditJournal::create(engine, paths, record)?, Some(writable))
}

/// `None` if the file has this prefix already.
fn new_record(
    editor: &Editor<'_>,
    model: &Model,
    layout: &FileLayout<'_>,
    new_prefix: NewPrefix<'_>,
) -> Result<Option<EditRecord>> {
    let FileLayout { fs, path, prefix_len, data_len, block, .. } = *layout;
    let (new_original, earlier) = (editor.options.new_original.as_ref(), model.edits_of(0));
    let read_prefix = || fs.start_of(path, prefix_len).map(Arc::new);
    let original = match (new_original, earlier) {
        (Some(new), _) => new.prefix.clone(),
        (None, Some(earlier)) => earlier.original.clone(),
        (None, None) => read_prefix()?,
    };
    // A prefix can be long, so the new one is reduced to its differences before the old one is read.
    let after = Prefix::of(&new_prefix(layout), &original);
    let is_first_edit = new_original.is_none() && earlier.is_none();
    let old_prefix = if is_first_edit { original.clone() } else { read_prefix()? };
    let has_new_prefix =
        old_prefix.len() as u64 == after.len() && after.is_start_of(&old_prefix, &original);
    if has_new_prefix && original == *earlier.map_or(&old_prefix, |edits| &edits.original) {
        return Ok(None);
    }
    if old_prefix.len() as u64 != prefix_len
        || !old_prefix.starts_with(model.shards[0].header.as_bytes())
    {
        let predicate = "had a different header when it was read a second time";
        let hint = "wait until nothing else is writing to it, then run this again";
        return Err(Finding::about(path, Code::InputChanged, predicate).hint(hint).into());
    }
    let samples = take_samples(fs, path, &old_prefix, data_len, block)?;
    let (before, mut checksums) = match (new_original, earlier) {
        (None, Some(earlier)) => (earlier.after.clone(), earlier.checksums.clone()),
        _ => (Prefix::of(&old_prefix, &original), Vec::new()),
    };
    for sha256 in known_checksums(editor, model) {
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

    let flags = editor.options.flags();
    Ok(Some(EditRecord {
        original,
        data_len,
        before,
        after,
        method,
        flags,
        block,
        samples,
        stored_ranges,
        checksums,
    }))
}

/// Returns the space that the journal takes.
fn check_space(
    editor: &mut Editor<'_>,
    paths: &EditPaths,
    record: &EditRecord,
    volume: &Volume,
) -> Result<u64> {
    let journal_len = (record.encode().len() as u64).next_multiple_of(record.block);
    // A file system with snapshots writes the new header to new blocks before it frees the old ones.
    let reused = if volume.traits.has_snapshots { 0 } else { record.before.len() };
    let needed = journal_len + record.after.len().saturating_sub(reused);
    // The journal takes the place of any earlier undo file, and an undo leaves none.
    let old_undo = editor.engine.fs.entry(&paths.undo)?.map_or(0, |stat| stat.len);
    let returned = old_undo + if record.restores_original() { journal_len } else { 0 };
    let afterwards = needed.saturating_sub(returned);
    editor.cost = Some(Cost { volume: volume.clone(), at_peak: needed, afterwards });
    check_room(paths, volume, needed).map(|()| journal_len)
}

fn check_room(paths: &EditPaths, volume: &Volume, needed: u64) -> Result<()> {
    let purpose = format!(" to edit {}", Escaped::path(&paths.file));
    match lack_of_space(volume, needed, &purpose, "the edit needs") {
        Some(problem) => Err(problem.in_file(&paths.file).into()),
        None => Ok(()),
    }
}

/// Makes the checks of the job that writes the new file, and says what that job will cost.
fn rehearse(
    editor: &mut Editor<'_>,
    paths: &EditPaths,
    record: &mut EditRecord,
    (volume, journal_len): (&Volume, u64),
) -> Result<()> {
    let fs = editor.engine.fs;
    if fs.stat_link(&paths.output).is_ok() {
        return Err(Finding::in_the_way(&paths.output).hint("move it away").into());
    }
    let (engine, options, cost) = (editor.engine, editor.options, &mut editor.cost);
    let run = |record: &EditRecord| {
        rewrite::run_job(engine, options, paths, record, RewriteGoal::Rehearse)
    };
    let taken = editor.room.map_or(0, |room| room.taken_on(volume));
    // The job knows nothing of the edit's own journal, which will be there when it runs.
    let mut check_room = |record: &EditRecord| match run(record)?.space {
        Some(Space { needed, available, .. }) => {
            cost.iter_mut().for_each(|cost| cost.at_peak = needed + journal_len);
            let available = available.map(|free| free.saturating_sub(taken));
            check_room(paths, &Volume { available, ..volume.clone() }, needed + journal_len)
        }
        None => Ok(()),
    };
    let may_move = editor.options.new_original.as_ref().is_none_or(|new| new.may_move);
    let mut how = "gguf writes a verified copy, and then replaces the file with it";
    match check_room(record) {
        Err(error)
            if error.code() == Code::NoSpace && record.method == EditMethod::Copy && may_move =>
        {
            record.method = EditMethod::Move;
            check_room(record)?;
            how = "there is no room for a copy, so gguf moves the data a little at a time";
        }
        other => other?,
    }
    if record.method == EditMethod::Clone {
        return Ok(());
    }
    let size = Size(record.file_len(&record.after)).decimal();
    let predicate =
        format!("has to be written again ({size}), because its data must start at another place");
    let mut warning = Finding::about(&paths.file, Code::EditMovesData, predicate).detail(how);
    let EditOptions { no_padding, undo, write, new_original, .. } = editor.options;
    if new_original.is_some() {
        // The report of the update says how the file was written.
        return Ok(());
    }
    if !no_padding && !undo && !write.abort {
        warning = warning.detail("the new header gets spare room, so that later edits are quick");
    }
    editor.reporter.note([warning.into_warning()]);
    Ok(())
}
