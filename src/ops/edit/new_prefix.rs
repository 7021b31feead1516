//! Checks that an edit which gives files new prefixes can be carried out to its end, and begins it.

use std::path::Path;

use super::carry_out::is_unsupported;
use super::checksum_lists::{
    NamedFile, check_can_write_checksum, checksums_of, renew_for_original,
};
use super::editor::{Editor, open_model};
use super::finalize::read_soundly;
use super::new_record::{NewPrefixes, new_record};
use super::options::EditOptions;
use super::rewrite::{self, RewriteGoal};
use super::room::Cost;
use super::undo_file::check_undo_file;
use crate::check::data::WantedStages;
use crate::discover::check_unchanged;
use crate::display::{Count, Escaped, Size};
use crate::engine::{EditJournal, Space};
use crate::error::Result;
use crate::job::{Access, lack_of_space};
use crate::model::Model;
use crate::model::edits::{EditMethod, EditPaths, EditRecord, SetRecord};
use crate::ops::report::Outcome;
use crate::progress::stop_if_cancelled;
use crate::storage::{Volume, folder_of};
use crate::{Code, Error, Finding};

pub(super) fn replace_prefixes(
    editor: &mut Editor<'_>,
    model: &Model,
    new: NewPrefixes<'_>,
) -> Result<()> {
    let error = match try_to_replace_prefixes(editor, model, new, true) {
        Err(error) if is_unsupported(&error) && error.problems().len() == 1 => error,
        other => return other,
    };
    // The failed shift or clone has been rolled back, which has given the files new times.
    let model =
        open_model(editor, std::slice::from_ref(&model.files[0].path)).map_err(|_| error)?;
    try_to_replace_prefixes(editor, &model, new, false)
}

fn try_to_replace_prefixes(
    editor: &mut Editor<'_>,
    model: &Model,
    new: NewPrefixes<'_>,
    may_keep_blocks: bool,
) -> Result<()> {
    let (engine, first) = (editor.engine, &*model.files[0].path);
    let (fs, paths) = (engine.fs, EditPaths::of(first));
    let mut writable = editor.claim(first, first)?;
    claim_later_shards(editor, model, new.files)?;
    check_undo_file(fs, model)?;
    // In a shared folder, the edit could otherwise neither end nor be undone.
    let claimant = editor.claimant(first, first)?;
    claimant.claim(&paths.undo, Access::Delete)?;
    let volume = fs.volume_at(folder_of(first))?;
    let Some(mut set) = new_record(editor, model, new, (volume.block.max(1), may_keep_blocks))?
    else {
        return Ok(());
    };
    editor.to_change = indexes_where(&set, EditRecord::changes_file);
    editor.warn_if_it_may_be_in_use(&writable);
    let touched = || [&0].into_iter().chain(new.files).map(|&index| &model.files[index]);
    check_unchanged(fs, touched())?;
    if editor.writes_checksum() && editor.to_change != [0] {
        check_can_write_checksum(editor, model)?;
    }
    let needed = check_space(editor, &paths, &set, &volume)?;

    let rewritten = indexes_where(&set, |record| record.method.makes_new_file());
    if !rewritten.is_empty() {
        for &index in &rewritten {
            claimant.claim(&model.files[index].path, Access::Delete)?;
        }
        // The rehearsal takes this lock itself.
        writable.lock = None;
        // Once a shard has been replaced the edit cannot go back, so the next must not only just fit.
        let slack = if rewritten.len() > 1 { engine.tuning.slack } else { 0 };
        for (index, record) in set.records_mut().filter(|(index, _)| rewritten.contains(index)) {
            let beside = needed.saturating_sub(growth(record, &volume)) + slack;
            rehearse(editor, &model.files[index].path, record, (&volume, beside))?;
        }
        warn_of_moved_data(editor, model, &set);
    }
    editor.report.method = set.records().map(|(_, record)| record.method).max();
    if editor.options.write.dry_run {
        editor.reporter.report.outcome = editor.outcome(Outcome::WouldWrite, Outcome::WouldUndo);
        return Ok(());
    }
    if !rewritten.is_empty() {
        writable = editor.claim(first, first)?;
        check_data_of_later_copies(editor, model, &set)?;
    }
    if editor.options.new_original.is_none() {
        for index in indexes_where(&set, |it| it.changes_file() && it.restores_original()) {
            renew_for_original(editor, model, index)?;
        }
    }
    stop_if_cancelled(engine.observer)?;
    check_unchanged(fs, touched())?;
    editor.finish(EditJournal::create(engine, paths, set)?, Some(writable))
}

fn indexes_where(set: &SetRecord, is_meant: impl Fn(&EditRecord) -> bool) -> Vec<usize> {
    set.records().filter(|(_, record)| is_meant(record)).map(|(index, _)| index).collect()
}

/// Each is claimed again when its turn comes, so that the open files do not grow with the set.
fn claim_later_shards(editor: &Editor<'_>, model: &Model, files: &[usize]) -> Result<()> {
    let later = files.iter().filter(|&&index| index > 0);
    let claim = |&index: &usize| editor.claim(&model.files[0].path, &model.files[index].path).err();
    Error::unless_empty(later.filter_map(claim).flat_map(Error::into_problems).collect())
}

/// The space that a file takes in addition once it has its new header.
fn growth(record: &EditRecord, volume: &Volume) -> u64 {
    // A file system with snapshots writes the new header to new blocks before it frees the old ones.
    let reused = if volume.traits.has_snapshots { 0 } else { record.before.len() };
    record.after.len().saturating_sub(reused)
}

/// Returns the space that the journal and the new headers take.
fn check_space(
    editor: &mut Editor<'_>,
    paths: &EditPaths,
    set: &SetRecord,
    volume: &Volume,
) -> Result<u64> {
    let journal_len = (set.encode().len() as u64).next_multiple_of(set.first.block);
    let changed = set.records().filter(|(index, record)| *index == 0 || record.changes_file());
    let needed = journal_len + changed.map(|(_, record)| growth(record, volume)).sum::<u64>();
    // The journal takes the place of any earlier undo file, and an undo leaves none.
    let old_undo = editor.engine.fs.entry(&paths.undo)?.map_or(0, |stat| stat.len);
    let returned = old_undo + if set.restores_original() { journal_len } else { 0 };
    let afterwards = needed.saturating_sub(returned);
    editor.cost = Some(Cost { volume: volume.clone(), at_peak: needed, afterwards });
    check_room(&paths.file, volume, needed).map(|()| needed)
}

fn check_room(file: &Path, volume: &Volume, needed: u64) -> Result<()> {
    let purpose = format!(" to edit {}", Escaped::path(file));
    match lack_of_space(volume, needed, &purpose, "the edit needs") {
        Some(problem) => Err(problem.in_file(file).into()),
        None => Ok(()),
    }
}

/// Makes the checks of the job that writes the new file, and chooses a move if a copy has no room.
/// The job knows nothing of the journal and the other shards, which take `beside` bytes when it runs.
fn rehearse(
    editor: &mut Editor<'_>,
    file: &Path,
    record: &mut EditRecord,
    (volume, beside): (&Volume, u64),
) -> Result<()> {
    let (engine, options, paths) = (editor.engine, editor.options, &EditPaths::of(file));
    if engine.fs.stat_link(&paths.output).is_ok() {
        return Err(Finding::in_the_way(&paths.output).hint("move it away").into());
    }
    let taken = editor.room.map_or(0, |room| room.taken_on(volume));
    let mut peak = 0;
    let mut check_room = |record: &EditRecord| {
        let job = rewrite::run_job(engine, options, paths, record, RewriteGoal::Rehearse)?;
        let Some(Space { needed, available, .. }) = job.space else { return Ok(()) };
        peak = needed + beside;
        let available = available.map(|free| free.saturating_sub(taken));
        check_room(file, &Volume { available, ..volume.clone() }, peak)
    };
    let may_move = options.new_original.as_ref().is_none_or(|new| new.may_move);
    let mut outcome = check_room(record);
    let lacks_room = outcome.as_ref().is_err_and(|error| error.code() == Code::NoSpace);
    if lacks_room && record.method == EditMethod::Copy && may_move {
        record.method = EditMethod::Move;
        outcome = check_room(record);
    }
    editor.cost.iter_mut().for_each(|cost| cost.at_peak = cost.at_peak.max(peak));
    outcome
}

fn warn_of_moved_data(editor: &mut Editor<'_>, model: &Model, set: &SetRecord) {
    let EditOptions { no_padding, undo, write, new_original, .. } = editor.options;
    let moved = Vec::from_iter(set.records().filter(|(_, record)| record.method.moves_data()));
    // The report of an update says how the file was written.
    let Some(&(index, _)) = moved.first().filter(|_| new_original.is_none()) else { return };
    let size = Size(moved.iter().map(|(_, record)| record.file_len(&record.after)).sum());
    let predicate = match Count::from(moved.len() - 1) {
        Count(0) => {
            format!(
                "has to be written again ({size}), because its data must start at another place"
            )
        }
        others => format!(
            "and {} have to be written again ({size}), because their data must start at another place",
            others.of("more shard")
        ),
    };
    let how = if moved.iter().any(|(_, record)| record.method == EditMethod::Move) {
        "there is no room for a copy, so gguf moves the data a little at a time"
    } else {
        "gguf writes a verified copy, and then replaces the file with it"
    };
    let mut warning =
        Finding::about(&model.files[index].path, Code::EditMovesData, predicate).detail(how);
    if !no_padding && !undo && !write.abort {
        warning = warning.detail("the new header gets spare room, so that later edits are quick");
    }
    editor.reporter.note([warning.into_warning()]);
}

/// A job refuses to replace a damaged file. Once one shard has been replaced, the edit can only go
/// on, so damage in a shard after that one has to be found before the edit begins.
fn check_data_of_later_copies(editor: &Editor<'_>, model: &Model, set: &SetRecord) -> Result<()> {
    let options = &editor.options.write;
    let later = set.records().filter(|(_, record)| record.method.makes_new_file()).skip(1);
    let are_read = later.filter(|(_, it)| it.method.moves_data() || options.checksums.is_some());
    let files = Vec::from_iter(are_read.map(|(index, _)| NamedFile::of(editor, model, index)));
    if files.is_empty() {
        return Ok(());
    }
    let checksums = checksums_of(editor, model, &files)?;
    let shards = Vec::from_iter(files.iter().map(|file| &model.shards[file.index]));
    let wanted =
        WantedStages { scan: !options.no_scan, checksums: Some(&checksums), ..Default::default() };
    read_soundly(editor, model, &shards, &wanted).map(drop)
}
