//! The checksum lists that name an edited file.

use std::io::Read;
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::job::Editor;
use crate::check::data::hash_first_file;
use crate::error::{IoContext, Result};
use crate::model::checksums::{
    ChecksumList, Checksums, GivenList, Published, Sha256, split_into_lines,
};
use crate::model::edits::{EditRecord, VersionHasher};
use crate::model::{DirCache, Model};
use crate::storage::{FileKind, FileSystem, with_suffix};
use crate::transfer::{Engine, checksum_list, replace_list};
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
    let sha256 = checked_hash(editor, model, VersionHasher::new([], 0))?;
    let lists = listed(engine.fs, file);
    if lists.is_empty() {
        let path = with_suffix(file, ".sha256");
        if engine.fs.stat_link(&path).is_ok() {
            return Err(Finding::in_the_way(&path).hint("move it away").into());
        }
        replace_list(engine, &path, &checksum_list([(&**file, sha256)].into_iter()))?;
        editor.report.renewed_lists.push(path);
    }
    for published in lists {
        renew(engine, file, &published, &sha256)?;
        editor.report.renewed_lists.push(as_shown(engine.fs, &published.origin));
    }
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
    for published in lists.iter().filter(|published| published.sha256 != sha256) {
        renew(engine, file, published, &sha256)?;
        editor.report.renewed_lists.push(as_shown(engine.fs, &published.origin));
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

/// Replaces only the digits of the file's checksum, so that the rest of the list stays as it is.
pub(in crate::ops) fn renew(
    engine: Engine<'_>,
    file: &Path,
    old: &Published,
    sha256: &Sha256,
) -> Result<()> {
    if old.sha256 == *sha256 {
        return Ok(());
    }
    let (fs, path, mut text) = (engine.fs, &old.origin, Vec::new());
    let source = fs.open_stream(path).or_cannot("read", path)?;
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .build(source)
        .read_to_end(&mut text)
        .or_cannot("read", path)?;
    let (digits, lower) = (hex::encode(old.sha256), text.to_ascii_lowercase());
    let mut places: Vec<_> = memchr::memmem::find_iter(&lower, &digits).collect();
    if places.len() > 1 {
        // The list names an identical file too, and that file keeps its checksum. The right place
        // is the one that the list's parser takes this file's checksum from.
        let file = fs.canonical(file).or_cannot("check", file)?;
        places.retain(|&at| {
            let lines = split_into_lines(&with_checksum_at(&text, at, sha256)[..]);
            lines.is_ok_and(|lines| ChecksumList::parse(&lines).look_up(&file) == Ok(Some(*sha256)))
        });
    }
    let is_plain_file = fs.stat_link(path).is_ok_and(|stat| stat.kind == FileKind::File);
    if places.len() != 1 || !is_plain_file {
        let problem = Finding::about(path, Code::BadChecksumList, "cannot be renewed by gguf");
        return Err(problem
            .hint(format!("replace the checksum of the file in it with {}", hex::encode(sha256)))
            .into());
    }
    replace_list(engine, path, &with_checksum_at(&text, places[0], sha256))
}

fn with_checksum_at(text: &[u8], at: usize, sha256: &Sha256) -> Vec<u8> {
    let digits = hex::encode(sha256);
    [&text[..at], digits.as_bytes(), &text[at + digits.len()..]].concat()
}

/// Lists are found by their whole paths.
fn as_shown(fs: &dyn FileSystem, list: &Path) -> PathBuf {
    let here = fs.canonical(Path::new(".")).unwrap_or_default();
    list.strip_prefix(here).unwrap_or(list).to_owned()
}
