//! The steps of `repair --undo` and `update --undo`, in their order.

use std::path::{Path, PathBuf};

use super::local::LocalModel;
use super::run::FetchRun;
use crate::engine::{
    Undo, check_records_renewable, checksum_after_undo, restore_checksums,
    restore_origin_before_update,
};
use crate::error::Result;
use crate::format::Header;
use crate::job::explain_undo;
use crate::job::file_with_journal;
use crate::model::edits::{Edits, SetRecord};
use crate::ops::Outcome;
use crate::ops::edit::{HeaderUpdate, Padding, renew_samples};
use crate::record::OwnFile;
use crate::source::MemberName;
use crate::{Code, Finding};

/// `kind` is that of the verb's undo file.
pub(super) fn undo(run: &mut FetchRun<'_>, arguments: &[PathBuf], kind: OwnFile) -> Result<()> {
    let fs = run.engine.fs;
    let begun = file_with_journal(fs, arguments, OwnFile::UndoJournal, "undo")?;
    let (first, places) = match (begun, LocalModel::open(fs, arguments)) {
        // An interrupted run may have left no model that can be opened.
        (Some(first), local) => (first, local.map_or(Vec::new(), |local| local.places)),
        (None, local) => local.map(|local| (local.places[0].clone(), local.places))?,
    };
    run.report.model = Some(first.clone());
    let mut undo = Undo::open(run.engine, kind, &first, &places).map_err(|error| {
        // The undo file of an unfinished job looks damaged, and that job is the better explanation.
        run.claimant(std::slice::from_ref(&first), None)
            .err()
            .filter(|other| other.code() == Code::JobConflict)
            .unwrap_or(error)
    })?;
    let Some(undo) = &mut undo else {
        run.claimant(&places, None)?;
        run.report.outcome = Outcome::NothingToUndo;
        return Ok(());
    };
    run.report.resumed = undo.has_begun();
    if (undo.kept.verb() == "update") != (kind == OwnFile::UpdateUndo) {
        let other = explain_undo(&OwnFile::UndoJournal.of(&first), undo.kept.verb());
        return Err(other.into_conflict().into());
    }
    restore(run, undo, &first, &places).map_err(|error| undo.leave(error))
}

fn restore<'a>(
    run: &mut FetchRun<'a>,
    undo: &mut Undo<'a>,
    first: &Path,
    places: &[PathBuf],
) -> Result<()> {
    let (engine, fs) = (run.engine, run.engine.fs);
    let header_update = HeaderUpdate { engine, dry_run: run.dry_run };
    if undo.has_begun() {
        header_update.settle(&[first.into()], false)?;
    }
    let files = [places, &[first.into()]].concat();
    let claimant = run.claimant(&files, Some(OwnFile::UndoJournal.of(first)))?;
    if !undo.has_begun() && undo.kept.prefix.is_some() {
        // No edit is unfinished, but one that was killed at its start may have left an empty journal.
        header_update.settle(&[first.into()], false)?;
    }
    let mut restored = undo.restored_files();
    let is_update = undo.kept.ranges.is_empty();
    if is_update {
        check_records_renewable(engine, &files)?;
    }
    let lock = undo.check(&claimant)?;

    // The undo file of any edits has samples of the repaired data, which must be taken again.
    let (mut edits, mut shards) = (Edits::new(), vec![first.to_path_buf()]);
    if !is_update && let Some(set) = SetRecord::read(fs, &OwnFile::EditUndo.of(first))? {
        if let (Some(name), Some(last)) = (MemberName::of(first), set.later.last()) {
            let numbers = 2..=last.index as u64 + 1;
            shards.extend(numbers.map(|number| first.with_file_name(name.sibling(number))));
        }
        for (index, record) in set.records() {
            let Some(file) = shards.get(index) else { continue };
            if undo.has_begun()
                || fs.exists(file)? && record.has_data_of(fs, file, record.after.len())?
            {
                edits.insert(index, record.clone());
            }
        }
    }

    let old_prefix = undo.kept.prefix.clone();
    let restore_header = |update: &HeaderUpdate<'_>| {
        let Some(prefix) = &old_prefix else { return Ok(()) };
        let local = LocalModel::open(fs, &[first.into()])?;
        local.check_can_be_edited(fs)?;
        let now = &local.model.shards[0].header;
        let fits = |old: &Header| {
            old.encoding() == now.encoding()
                && old.alignment() == now.alignment()
                && old.has_table_of(now)
                && prefix.len() as u64 <= old.data_start()
        };
        let Some(header) = Header::parse_shared(prefix.clone()).ok().filter(fits) else {
            let predicate = "has an undo file whose header does not fit it";
            let problem = Finding::about(first, Code::BadJournal, predicate);
            return Err(problem.hint("that file is from another model, so move it away").into());
        };
        let edits = local.model.edits_of(0).map_or(Vec::new(), |edits| edits.user_changes());
        update.replace(&local.model, &header, &edits, Padding::IfThereIsNoRoom).map(drop)
    };
    // The edit is rehearsed, so that a refusal comes while nothing has begun.
    restore_header(&HeaderUpdate { dry_run: true, ..header_update })?;
    restored.extend(old_prefix.as_ref().map(|_| first.to_owned()));
    restored.retain(|path| OwnFile::named(path).is_none());
    if run.dry_run {
        (run.report.outcome, run.report.changed) = (Outcome::WouldUndo, restored);
        return Ok(());
    }

    undo.begin()?;
    undo.restore_bytes()?;
    let set_aside = undo.restore_files()?;
    restore_header(&header_update)?;
    drop(lock);
    if is_update {
        let mut listed = Vec::new();
        for (name, &(mut sha256)) in &undo.kept.listed {
            let path = first.with_file_name(name);
            if old_prefix.is_some() {
                let local = LocalModel::open(fs, std::slice::from_ref(&path))?;
                sha256 = checksum_after_undo(engine, &local.model, sha256)?;
            }
            listed.push((path, sha256));
        }
        run.report.renewed_lists = restore_checksums(engine, &undo.kept, first, &restored, listed)?;
        // The old version may have had other names.
        let old_first =
            if fs.exists(first)? { Some(first) } else { restored.first().map(|p| &**p) };
        run.warn(old_first.and_then(|old| restore_origin_before_update(fs, first, old)));
    }
    renew_samples(fs, &shards, &edits)?;
    undo.end()?;
    (run.report.outcome, run.report.changed) = (Outcome::Undone, restored);
    run.note_kept(set_aside)
}
