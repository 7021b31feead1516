//! The steps of an edit that changes the model's own file, in their order.

use std::path::{Path, PathBuf};

use super::checksum_lists::{known_checksums, outdated_lists, renew_for_original, renew_lists};
use super::form::{check_form, check_set_stays_one};
use super::job::{Editor, is_unsupported};
use super::method::Layout;
use super::options::EditOptions;
use super::rewrite::{self, Goal};
use super::undo_file::check_undo_file;
use super::unfinished::{Earlier, take_up_edit};
use crate::display::{Escaped, Size};
use crate::engine::{EditJournal, Engine, Space, check_lists_renewable};
use crate::error::{IoContext, Result};
use crate::format::Header;
use crate::job::{self, Access};
use crate::model::edits::{
    EditMethod, EditPaths, EditRecord, Prefix, changes_between, take_samples, with_changes,
};
use crate::model::{DirCache, Model, check_unchanged, remote};
use crate::ops::changes::{resolve, with_token_texts};
use crate::ops::choose;
use crate::ops::report::{ModelSummary, Outcome};
use crate::plan::header_with_keys;
use crate::progress::stop_if_cancelled;
use crate::storage::{Capabilities, Volume, folder_of, is_in_ollama};
use crate::{Code, Error, Finding};

pub(super) fn edit_in_place(editor: &mut Editor<'_>) -> Result<()> {
    let options = editor.options;
    if let Some(address) = options.model.iter().find(|path| !Capabilities::of(path).can_change) {
        if is_in_ollama(address) {
            let predicate = "cannot be edited in place: Ollama knows the file by its checksum";
            let problem = Finding::about(address, Code::NotEditable, predicate);
            return Err(problem.hint("write an edited copy with -o").into());
        }
        let predicate = "is on a server, so it cannot be edited in place";
        let problem = Finding::about(&remote::without_secrets(address), Code::Usage, predicate);
        return Err(problem.hint("download an edited copy with -o").into());
    }
    let (earlier, file) = take_up_edit(editor)?;
    let arguments = file.map_or_else(|| options.model.clone(), |file| vec![file]);
    let mut fixed_prefix = None;
    match (&earlier, options.write.abort) {
        (Earlier::Described, _) => return Ok(()),
        (Earlier::FinishedInstead(before), true) => fixed_prefix = Some(before.clone()),
        (Earlier::None, true) => {
            open(editor, &arguments)?;
            editor.reporter.report.outcome = Outcome::NothingToUndo;
            return Ok(());
        }
        (_, true) => {
            editor.reporter.report.outcome = Outcome::Undone;
            return Ok(());
        }
        (Earlier::RolledBack, false) if options.undo => {
            editor.reporter.report.outcome = Outcome::Undone
        }
        _ => {}
    }

    let model = open(editor, &arguments)?;
    if options.undo {
        editor.report.unused_undo_file = check_undo_file(editor.engine.fs, &model)?;
        fixed_prefix = model.edits.as_ref().map(|record| record.original.clone());
    }
    if options.write.write_checksum {
        check_lists_renewable(editor.engine, std::slice::from_ref(&model.files[0].path))?;
    }
    let resumed = with_token_texts(&model, std::mem::take(&mut editor.reporter.report.changes));
    let outcome = match fixed_prefix {
        Some(prefix) => restore(editor, &model, prefix),
        None if options.undo || options.write.resume => Ok(()),
        None => {
            change(editor, &model, matches!(earlier, Earlier::Finished { has_same_sources: true }))
        }
    };
    editor.reporter.report.changes.splice(..0, resumed);
    outcome?;
    if editor.reporter.report.outcome == Outcome::Unfinished {
        editor.reporter.report.outcome =
            editor.outcome(Outcome::AlreadyThere, Outcome::NothingToUndo);
    }
    if options.write.dry_run {
        return Ok(());
    }
    if options.write.write_checksum {
        let model = open(editor, &arguments)?;
        return renew_lists(editor, &model);
    }
    if editor.report.undo_file.is_some() {
        editor.report.outdated_lists = outdated_lists(editor.engine.fs, &model.files[0].path);
    }
    Ok(())
}

/// Fails unless the model is whole, and no other job counts on it.
fn open(editor: &mut Editor<'_>, arguments: &[PathBuf]) -> Result<Model> {
    let fs = editor.engine.fs;
    let nearby = job::find(fs, arguments, ".".as_ref())?;
    let (candidate, warnings) = choose::one_model(fs, arguments, false, &nearby)?;
    let mut model = Model::open(&DirCache::new(fs), &candidate).look_past_bad_merge();
    editor.reporter.report.model = Some(ModelSummary::of(&model));
    editor.reporter.note(warnings);
    if editor.options.undo && !model.is_sound() && model.has_sound_edited_shard() {
        model = model.into_first_shard();
    }
    if !model.is_sound() {
        nearby.explain_model(fs, &candidate.paths, &mut model.findings);
        Error::unless_empty(std::mem::take(&mut model.findings))?;
    }
    let claimant = editor.claimant(&model.files[0].path)?;
    model.files.iter().try_for_each(|file| claimant.check_no_job_needs(&file.path))?;
    check_form(&model)?;
    editor.report.file = Some(model.files[0].path.clone());
    Ok(model)
}

/// After an edit has been resumed, this finds nothing to do, unless a file with a value has changed.
fn change(editor: &mut Editor<'_>, model: &Model, was_resumed: bool) -> Result<()> {
    let (Engine { fs, observer, tuning }, options) = (editor.engine, editor.options);
    let (changes, warnings) = match resolve(fs, observer, model, &options.write.changes) {
        // The journal had the values, so the files that they came from were not needed.
        Err(_) if was_resumed => return Ok(()),
        other => other?,
    };
    check_set_stays_one(model, &changes)?;
    editor.reporter.note(warnings);
    if changes.is_empty() && !options.no_padding {
        return Ok(());
    }
    editor.reporter.report.changes = changes.clone();
    let old = &model.shards[0].header;
    replace_prefix(editor, model, &|layout| {
        let header = header_with_keys(old, &with_changes(old.keys(), &changes));
        if options.no_padding {
            layout.unpadded_prefix(header)
        } else {
            layout.padded_prefix(header, tuning.header_room)
        }
    })
}

fn restore(editor: &mut Editor<'_>, model: &Model, prefix: Vec<u8>) -> Result<()> {
    let changes =
        Header::parse(&prefix).map(|header| changes_between(&model.shards[0].header, &header));
    editor.reporter.report.changes = with_token_texts(model, changes.unwrap_or_default());
    replace_prefix(editor, model, &|_| prefix.clone())
}

type NewPrefix<'a> = &'a dyn Fn(&Layout<'_>) -> Vec<u8>;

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
    let model = open(editor, std::slice::from_ref(&model.files[0].path)).map_err(|_| error)?;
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
    let (lock, warning) = editor.claim(path)?;
    check_undo_file(fs, model)?;
    // In a shared folder, the edit could otherwise neither end nor be undone.
    editor.claimant(path)?.claim(&paths.undo, Access::Delete)?;
    let volume = fs.volume(folder_of(path)).or_cannot("measure", folder_of(path))?;
    let prefix_len = shard.data_start().min(shard.len);
    let (data_len, alignment, block) =
        (shard.len - prefix_len, shard.alignment, volume.block.max(1));
    let layout = Layout { fs, path, prefix_len, data_len, alignment, block, may_keep_blocks };
    let Some(mut record) = new_record(editor, model, &layout, &new_prefix(&layout))? else {
        return Ok(());
    };
    editor.reporter.note(warning);

    check_unchanged(fs, [file])?;
    let journal_len = check_space(&paths, &record, &volume)?;
    let mut lock = Some(lock);
    if record.method.makes_new_file() {
        editor.claimant(path)?.claim(path, Access::Delete)?;
        // The rehearsal takes this lock itself.
        lock = None;
        rehearse(editor, &paths, &mut record, journal_len)?;
    }
    editor.report.method = Some(record.method);
    if editor.options.write.dry_run {
        editor.reporter.report.outcome = editor.outcome(Outcome::WouldWrite, Outcome::WouldUndo);
        return Ok(());
    }
    let lock = match lock {
        Some(lock) => lock,
        None => editor.claim(path)?.0,
    };
    if record.restores_original() && editor.options.new_original.is_none() {
        renew_for_original(editor, model)?;
    }
    stop_if_cancelled(engine.observer)?;
    check_unchanged(fs, [file])?;
    editor.finish(EditJournal::create(engine, paths, record)?, lock)
}

/// `None` if the file has this prefix already.
fn new_record(
    editor: &Editor<'_>,
    model: &Model,
    layout: &Layout<'_>,
    new_prefix: &[u8],
) -> Result<Option<EditRecord>> {
    let Layout { fs, path, prefix_len, data_len, block, .. } = *layout;
    let old_prefix = fs.read_start(path, prefix_len).or_cannot("read", path)?;
    let new_original = editor.options.new_original.as_ref();
    let original = model.edits.as_ref().map_or(&old_prefix, |edits| &edits.original);
    if old_prefix == new_prefix && new_original.is_none_or(|new| new.prefix == *original) {
        return Ok(None);
    }
    if old_prefix.len() as u64 != prefix_len
        || !old_prefix.starts_with(model.shards[0].header.as_bytes())
    {
        let problem = Finding::about(
            path,
            Code::InputChanged,
            "had a different header when it was read a second time",
        );
        return Err(problem
            .hint("wait until nothing else is writing to it, then run this again")
            .into());
    }
    let samples = take_samples(fs, path, &old_prefix, data_len, block)?;
    let (original, before, mut checksums) = match (new_original, &model.edits) {
        (Some(new), _) => (new.prefix.clone(), Prefix::of(&old_prefix, &new.prefix), Vec::new()),
        (None, Some(earlier)) => {
            (earlier.original.clone(), earlier.after.clone(), earlier.checksums.clone())
        }
        (None, None) => {
            let before = Prefix::original(&old_prefix);
            (old_prefix, before, Vec::new())
        }
    };
    for sha256 in known_checksums(fs, model) {
        // The checksums of an old version must not pass for those of the new one.
        if new_original.is_none() && !checksums.iter().any(|(known, _)| *known == sha256) {
            checksums.push((sha256, before.clone()));
        }
    }
    let method = layout.method_for(new_prefix.len() as u64);
    let mut stored_ranges = Vec::new();
    if method == EditMethod::Shift {
        stored_ranges = fs.stored_ranges(path).or_cannot("check", path)?;
    }

    let (after, flags) = (Prefix::of(new_prefix, &original), editor.options.flags());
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
fn check_space(paths: &EditPaths, record: &EditRecord, volume: &Volume) -> Result<u64> {
    let journal_len = (record.encode().len() as u64).next_multiple_of(record.block);
    // A file system with snapshots writes the new header to new blocks before it frees the old ones.
    let reused = if volume.traits.has_snapshots { 0 } else { record.before.len() };
    let needed = journal_len + record.after.len().saturating_sub(reused);
    match volume.available {
        Some(available) if available < needed => {
            Err(no_space(paths, &volume.mount_point, needed, available))
        }
        _ => Ok(journal_len),
    }
}

fn no_space(paths: &EditPaths, mount: &Path, needed: u64, available: u64) -> Error {
    let (mount, file) = (Escaped::path(mount), Escaped::path(&paths.file));
    let figures = format!("the edit needs {}, but only {} is free", Size(needed), Size(available));
    Finding::too_little_space(format!("not enough space on {mount} to edit {file}"), figures)
        .hint("free the missing space")
        .in_file(&paths.file)
        .into()
}

/// Makes the checks of the job that writes the new file, and says what that job will cost.
fn rehearse(
    editor: &mut Editor<'_>,
    paths: &EditPaths,
    record: &mut EditRecord,
    journal_len: u64,
) -> Result<()> {
    let fs = editor.engine.fs;
    if fs.stat_link(&paths.output).is_ok() {
        return Err(Finding::in_the_way(&paths.output).hint("move it away").into());
    }
    let run = |record: &EditRecord| {
        rewrite::run_job(editor.engine, editor.options, paths, record, Goal::Rehearse)
    };
    // The job knows nothing of the edit's own journal, which will be there when it runs.
    let check_room = |record: &EditRecord| match run(record)?.space {
        Some(Space { needed, available: Some(available), mount_point, .. })
            if available < needed + journal_len =>
        {
            Err(no_space(paths, &mount_point, needed + journal_len, available))
        }
        _ => Ok(()),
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
