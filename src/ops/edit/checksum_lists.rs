//! The checksum lists that name an edited file.

use std::path::{Path, PathBuf};

use super::editor::Editor;
use crate::check::data::hash_first_file;
use crate::checksums::{Checksums, GivenList, Published, Sha256};
use crate::engine::{self, Engine, check_lists_renewable, checksum_list, renew_text};
use crate::error::Result;
use crate::model::Model;
use crate::model::edits::{EditRecord, VersionHasher};
use crate::source::DirCache;
use crate::storage::{FileSystem, with_suffix};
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

/// `--write-checksum`. Every list gets the checksum of the file as it is now, or a list is made.
pub(super) fn renew_lists(editor: &mut Editor<'_>, model: &Model) -> Result<()> {
    let (engine, file) = (editor.engine, &model.files[0].path);
    check_lists_renewable(engine, std::slice::from_ref(file))?;
    let sha256 = checked_hash(editor, model, VersionHasher::new([], 0))?;
    let lists = listed(engine.fs, file);
    if lists.is_empty() {
        let path = with_suffix(file, ".sha256");
        if engine.fs.stat_link(&path).is_ok() {
            return Err(Finding::in_the_way(&path).hint("move it away").into());
        }
        renew_text(engine, &path, &checksum_list([(&**file, sha256)].into_iter()))?;
        editor.report.renewed_lists.push(path);
    }
    engine::renew_lists(engine, &[(file.clone(), sha256)], &[])?;
    let shown = lists.iter().map(|published| as_shown(engine.fs, &published.origin));
    editor.report.renewed_lists.extend(shown);
    if let Some(output) = editor.reporter.report.outputs.first_mut() {
        output.sha256 = Some(sha256);
    }
    editor.reporter.report.checksum_file = editor.report.renewed_lists.first().cloned();
    Ok(())
}

/// Gives the original's checksum back to the lists that were renewed. This comes before the undo,
/// because an edited file is accepted with either checksum, and the original only with its own.
pub(super) fn renew_for_original(editor: &mut Editor<'_>, model: &Model) -> Result<()> {
    let (engine, file) = (editor.engine, &model.files[0].path);
    let Some(record) = &model.edits else { return Ok(()) };
    let mut lists = listed(engine.fs, file);
    lists.retain(|published| record.versions_for(&published.sha256).len() > 1);
    if lists.is_empty() {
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

/// A new checksum must not vouch for damage, so the file has to match its old one in the same pass.
fn checked_hash(editor: &Editor<'_>, model: &Model, hasher: VersionHasher) -> Result<Sha256> {
    let (Engine { fs, observer, .. }, options) = (editor.engine, &editor.options.write);
    let given = options.checksums.as_deref().map(|path| GivenList::read(fs, path)).transpose()?;
    let checksums = Checksums::find(&DirCache::new(fs), model, given.as_ref());
    let mut errors: Vec<_> = checksums.findings.iter().filter(|f| f.is_error()).cloned().collect();
    if options.require_checksums {
        errors.extend(checksums.require_all(model));
    }
    let outcome = Error::unless_empty(errors)
        .and_then(|()| hash_first_file(fs, observer, model, &checksums, hasher));
    outcome.map_err(|error| error.map(|problem| problem.detail("no checksum list was changed")))
}

/// Lists are found by their whole paths.
fn as_shown(fs: &dyn FileSystem, list: &Path) -> PathBuf {
    let here = fs.canonical(Path::new(".")).unwrap_or_default();
    list.strip_prefix(here).unwrap_or(list).to_owned()
}
