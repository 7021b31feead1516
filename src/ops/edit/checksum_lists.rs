//! The checksum lists that name an edited file.

use std::path::{Path, PathBuf};

use super::editor::Editor;
use crate::check::data::hash_first_file;
use crate::checksums::{Checksums, GivenList, Published, Sha256};
use crate::engine::{self, Engine, check_lists_renewable, checksum_list, renew_text};
use crate::error::{IoContext, Result};
use crate::model::Model;
use crate::model::edits::{EditRecord, VersionHasher};
use crate::source::DirCache;
use crate::storage::{FileSystem, folder_of, with_suffix};
use crate::{Code, Error, Finding};

fn listed(fs: &dyn FileSystem, file: &Path) -> Vec<Published> {
    Checksums::listed_for(&DirCache::new(fs), file)
}

/// From the publisher's records, and from the lists near the first file.
pub(super) fn known_checksums(fs: &dyn FileSystem, model: &Model) -> Vec<Sha256> {
    let first = Checksums::find(&DirCache::new(fs), model, None).per_file.swap_remove(0);
    let all = first.into_iter().chain(listed(fs, &model.files[0].path));
    all.map(|published| published.sha256).collect()
}

/// The lists that have a checksum from before the edit.
pub(super) fn outdated_lists(fs: &dyn FileSystem, file: &Path) -> Vec<PathBuf> {
    listed(fs, file).into_iter().map(|published| as_shown(fs, &published.origin)).collect()
}

/// Fails if the lists of the first file could not be renewed, or if none could be made for it.
pub(super) fn check_can_write_checksum(editor: &Editor<'_>, model: &Model) -> Result<()> {
    let (engine, file) = (editor.engine, &model.files[0].path);
    check_lists_renewable(engine, std::slice::from_ref(file))?;
    // An edit of one model goes ahead, and is kept even if its checksum then cannot be written.
    if editor.shared.is_none() {
        return Ok(());
    }
    if listed(engine.fs, file).is_empty() {
        let folder = folder_of(file);
        engine.fs.check_writable(folder).or_cannot("write to", folder)?;
        name_of_new_list(engine.fs, file)?;
    }
    checksums_of(editor, model).map(drop)
}

fn name_of_new_list(fs: &dyn FileSystem, file: &Path) -> Result<PathBuf> {
    let path = with_suffix(file, ".sha256");
    if fs.stat_link(&path).is_ok() {
        return Err(Finding::in_the_way(&path).hint("move it away").into());
    }
    Ok(path)
}

/// `--write-checksum`. Every list gets the checksum of the file as it is now, or a list is made.
pub(super) fn renew_lists(editor: &mut Editor<'_>, model: &Model) -> Result<()> {
    let file = &model.files[0].path;
    check_lists_renewable(editor.engine, std::slice::from_ref(file))?;
    let sha256 = checked_hash(editor, model, VersionHasher::new([], 0))?;
    put_into_lists(editor, file, Some(sha256), &[], &[])
}

/// Gives the file and the `links` to it any new checksum, and drops the lines of files that are to go.
pub(super) fn put_into_lists(
    editor: &mut Editor<'_>,
    file: &Path,
    sha256: Option<Sha256>,
    links: &[PathBuf],
    to_go: &[PathBuf],
) -> Result<()> {
    let engine = editor.engine;
    let Some(sha256) = sha256 else { return engine::renew_lists(engine, &[], to_go).map(drop) };
    let lists = outdated_lists(engine.fs, file);
    if lists.is_empty() && editor.options.write.write_checksum {
        let path = name_of_new_list(engine.fs, file)?;
        renew_text(engine, &path, &checksum_list([(file, sha256)].into_iter()))?;
        editor.report.renewed_lists.push(path);
    }
    let names = [file.to_owned()].into_iter().chain(links.iter().cloned());
    engine::renew_lists(engine, &Vec::from_iter(names.map(|name| (name, sha256))), to_go)?;
    editor.report.renewed_lists.extend(lists);
    if let Some(output) = editor.reporter.report.outputs.first_mut() {
        output.sha256 = Some(sha256);
    }
    editor.reporter.report.checksum_file = editor.report.renewed_lists.first().cloned();
    Ok(())
}

/// Whether a list has a checksum that may be from after an edit.
fn has_renewed_list(fs: &dyn FileSystem, record: &EditRecord, file: &Path) -> bool {
    listed(fs, file).iter().any(|published| record.versions_for(&published.sha256).len() > 1)
}

pub(super) fn check_can_renew_for_original(editor: &Editor<'_>, model: &Model) -> Result<()> {
    let (engine, file) = (editor.engine, &model.files[0].path);
    if model.edits.as_ref().is_some_and(|record| has_renewed_list(engine.fs, record, file)) {
        check_lists_renewable(engine, std::slice::from_ref(file))?;
    }
    Ok(())
}

/// Gives the original's checksum back to the lists that were renewed. This comes before the undo,
/// because an edited file is accepted with either checksum, and the original only with its own.
pub(super) fn renew_for_original(editor: &mut Editor<'_>, model: &Model) -> Result<()> {
    let (engine, file) = (editor.engine, &model.files[0].path);
    let Some(record) = &model.edits else { return Ok(()) };
    if !has_renewed_list(engine.fs, record, file) {
        return Ok(());
    }
    let sha256 = match checked_hash(editor, model, hasher_of_original(record)) {
        // The undo is still right for a damaged file. Only its lists cannot be renewed.
        Err(error) if error.code() == Code::ChecksumMismatch => {
            editor.reporter.note(error.into_problems().into_iter().map(Finding::into_warning));
            return Ok(());
        }
        other => other?,
    };
    for list in engine::renew_lists(engine, &[(file.clone(), sha256)], &[])? {
        editor.report.renewed_lists.push(as_shown(engine.fs, &list));
    }
    Ok(())
}

fn hasher_of_original(record: &EditRecord) -> VersionHasher {
    VersionHasher::new([&record.original[..]], record.after.len())
}

/// The checksums that the model has to match. It fails if they cannot be used.
pub(super) fn checksums_of(editor: &Editor<'_>, model: &Model) -> Result<Checksums> {
    let (fs, options) = (editor.engine.fs, &editor.options.write);
    let path = options.checksums.as_deref().filter(|_| editor.shared.is_none());
    let own_list = path.map(|path| GivenList::read(fs, path)).transpose()?;
    let given = own_list.as_ref().or(editor.shared.and_then(|shared| shared.given_list.as_ref()));
    let checksums = Checksums::find(&DirCache::new(fs), model, given);
    let mut errors: Vec<_> = checksums.findings.iter().filter(|f| f.is_error()).cloned().collect();
    if options.require_checksums {
        errors.extend(checksums.require_all(model));
    }
    Error::unless_empty(errors).map(|()| checksums)
}

/// A new checksum must not vouch for damage, so the file has to match its old one in the same pass.
fn checked_hash(editor: &Editor<'_>, model: &Model, hasher: VersionHasher) -> Result<Sha256> {
    let Engine { fs, observer, .. } = editor.engine;
    let outcome = checksums_of(editor, model)
        .and_then(|checksums| hash_first_file(fs, observer, model, &checksums, hasher));
    outcome.map_err(|error| error.map(|problem| problem.detail("no checksum list was changed")))
}

/// Lists are found by their whole paths.
fn as_shown(fs: &dyn FileSystem, list: &Path) -> PathBuf {
    let here = fs.canonical(Path::new(".")).unwrap_or_default();
    list.strip_prefix(here).unwrap_or(list).to_owned()
}
