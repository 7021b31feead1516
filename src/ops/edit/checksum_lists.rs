//! The checksum lists that name the edited files, by their own names or by those of links.
//!
//! A new checksum must not vouch for damage, so a line gets one only if the file has matched the old
//! value of that line in this run.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::editor::Editor;
use crate::check::data::{Reader, WantedStages, hash_shard};
use crate::checksums::{
    Checksums, GivenList, Origin, Published, Sha256, is_list_name, lines_about_copies,
    names_in_lists,
};
use crate::discover::InputFile;
use crate::display::Escaped;
use crate::engine::{
    self, Engine, check_lists_renewable, checksum_list, note_new_checksums, renew_text,
};
use crate::error::{IoContext, Result};
use crate::model::Model;
use crate::model::edits::{EditRecord, VersionHasher};
use crate::source::{DirCache, MemberName};
use crate::storage::{FileSystem, folder_of, leads_to, with_suffix};
use crate::{Code, Error, Finding};

/// One of a model's files, with all the known paths that lead to it. Its own comes first.
#[derive(Clone)]
pub(super) struct NamedFile {
    pub index: usize,
    pub names: Vec<PathBuf>,
}

impl NamedFile {
    pub fn of(editor: &Editor<'_>, model: &Model, index: usize) -> Self {
        let (fs, file) = (editor.engine.fs, &model.files[index]);
        let mut links = editor.links.clone();
        if index > 0 {
            // The run knows the links to the first file. Those to a later shard lie beside them.
            let sibling = |link: &PathBuf| {
                Some(link.with_file_name(MemberName::of(link)?.sibling(index as u64 + 1)))
            };
            let siblings = editor.links.iter().filter_map(sibling);
            links = siblings.filter(|link| leads_to(fs, link, &file.stat)).collect();
        }
        Self { index, names: names_in_lists(&DirCache::new(fs), &file.path, &links) }
    }

    /// The first file, and each later shard that has edits or is about to get some. After surgery,
    /// any file may have changed.
    pub fn all(editor: &Editor<'_>, model: &Model) -> Vec<Self> {
        if editor.surgery.is_some() {
            return (0..model.files.len()).map(|index| Self::of(editor, model, index)).collect();
        }
        let indexes = [&0].into_iter().chain(model.edits.keys()).chain(&editor.to_change);
        BTreeSet::from_iter(indexes).into_iter().map(|&it| Self::of(editor, model, it)).collect()
    }
}

fn listed(fs: &dyn FileSystem, names: &[PathBuf]) -> Vec<Published> {
    let dirs = DirCache::new(fs);
    names.iter().flat_map(|name| Checksums::listed_for(&dirs, name)).collect()
}

/// No file can match such a checksum any more.
fn predates_surgery(editor: &Editor<'_>, known: &Published) -> bool {
    editor.surgery.as_ref().is_some_and(|surgery| surgery.outdated.contains(&known.sha256))
}

/// Whether a list or a downloader has a checksum of the file from before a surgery.
pub(super) fn has_outdated_checksum(editor: &Editor<'_>, file: &InputFile) -> bool {
    let Some(surgery) = &editor.surgery else { return false };
    match Checksums::all_for(&DirCache::new(editor.engine.fs), file) {
        Ok(known) => known.iter().any(|sha256| surgery.outdated.contains(sha256)),
        // To renew a checksum that needed no renewal does no harm.
        Err(_) => true,
    }
}

/// What the lists say of the file, and what a downloader has recorded for a link to it.
fn under_all_names(editor: &Editor<'_>, model: &Model, file: &NamedFile) -> Vec<Published> {
    let fs = editor.engine.fs;
    let (dirs, own) = (DirCache::new(fs), &model.files[file.index]);
    let recorded = |link: &PathBuf| {
        Checksums::recorded_for(&dirs, &InputFile { path: link.clone(), ..own.clone() })
    };
    let mut all = listed(fs, &file.names);
    all.extend(file.names[1..].iter().filter_map(recorded));
    all.retain(|known| !predates_surgery(editor, known));
    let is_edited = model.edits_of(file.index).is_some();
    all.iter_mut().for_each(|published| published.file_has_edit_record = is_edited);
    all
}

/// From the model's own `checksums`, and from the lists near the file with this index.
pub(super) fn known_checksums(
    editor: &Editor<'_>,
    (model, index): (&Model, usize),
    checksums: &Checksums,
) -> Vec<Sha256> {
    let listed = under_all_names(editor, model, &NamedFile::of(editor, model, index));
    checksums.per_file[index].iter().chain(&listed).map(|published| published.sha256).collect()
}

/// The names of all these files.
pub(super) fn names_of<'f>(files: impl IntoIterator<Item = &'f NamedFile>) -> Vec<PathBuf> {
    files.into_iter().flat_map(|file| file.names.clone()).collect()
}

/// The lists that have a checksum from before the edit.
pub(super) fn outdated_lists(fs: &dyn FileSystem, names: &[PathBuf]) -> Vec<PathBuf> {
    let (dirs, mut seen, mut lines) = (DirCache::new(fs), HashSet::new(), listed(fs, names));
    lines.retain(|line| seen.insert(dirs.absolute(&line.origin)));
    lines.iter().map(|line| as_shown(fs, &line.origin)).collect()
}

/// Fails unless each line that is used for the file may get a new checksum.
pub(super) fn check_can_renew(engine: Engine<'_>, names: &[PathBuf]) -> Result<()> {
    check_lists_renewable(engine, names)?;
    let dirs = DirCache::new(engine.fs);
    let Some((list, path)) = names.iter().flat_map(|name| lines_about_copies(&dirs, name)).next()
    else {
        return Ok(());
    };
    let predicate = "cannot be renewed: it may be about another copy of the model";
    let problem = Finding::about(&as_shown(engine.fs, &list), Code::NotEditable, predicate)
        .detail(format!("it has a line for {}", Escaped::path(&path)))
        .hint("if that line means the model here, correct its path; if not, move the list away");
    Err(problem.into())
}

/// Fails if the lists of the edited files could not be renewed, or if none could be made for one.
pub(super) fn check_can_write_checksum(editor: &Editor<'_>, model: &Model) -> Result<()> {
    let (engine, files) = (editor.engine, &NamedFile::all(editor, model));
    check_can_renew(engine, &names_of(files))?;
    // An edit of one model goes ahead, and is kept even if its checksum then cannot be written.
    if editor.shared.is_none() {
        return Ok(());
    }
    for NamedFile { names, .. } in files {
        if listed(engine.fs, names).is_empty() {
            let folder = folder_of(&names[0]);
            engine.fs.check_writable(folder).or_cannot("write to", folder)?;
            name_of_new_list(engine.fs, &names[0])?;
        }
    }
    checksums_of(editor, model, files).map(drop)
}

fn name_of_new_list(fs: &dyn FileSystem, file: &Path) -> Result<PathBuf> {
    let path = with_suffix(file, ".sha256");
    if fs.stat_link(&path).is_ok() {
        return Err(Finding::in_the_way(&path).hint("move it away").into());
    }
    Ok(path)
}

/// `--write-checksum`. Every list gets the checksums of the files as they are now, or a list is made.
pub(super) fn renew_lists(editor: &mut Editor<'_>, model: &Model) -> Result<()> {
    let files = &NamedFile::all(editor, model);
    check_can_renew(editor.engine, &names_of(files))?;
    let hashes = checked_hashes(editor, model, files, || VersionHasher::new([], 0))?;
    put_into_lists(editor, &Vec::from_iter(files.iter().zip(hashes.iter().copied())), &[])?;
    if editor.surgery.is_some() {
        note_new_checksums(editor.engine.fs, &model.files[0].path, &hashes)?;
    }
    Ok(())
}

/// Gives all the names of these files their new checksums, and drops the lines of files that are to go.
pub(super) fn put_into_lists(
    editor: &mut Editor<'_>,
    hashes: &[(&NamedFile, Sha256)],
    to_go: &[PathBuf],
) -> Result<()> {
    let (engine, mut lines) = (editor.engine, Vec::new());
    let lists = outdated_lists(engine.fs, &names_of(hashes.iter().map(|(file, _)| *file)));
    for &(NamedFile { names, .. }, sha256) in hashes {
        if editor.options.write.write_checksum && listed(engine.fs, names).is_empty() {
            let path = name_of_new_list(engine.fs, &names[0])?;
            renew_text(engine, &path, &checksum_list([(&*names[0], sha256)].into_iter()))?;
            editor.report.renewed_lists.push(path);
        }
        lines.extend(each_with(names, sha256));
    }
    engine::renew_lists(engine, &lines, to_go)?;
    editor.report.renewed_lists.extend(lists);
    for output in &mut editor.reporter.report.outputs {
        let own = lines.iter().find(|(name, _)| name.file_name() == output.path.file_name());
        output.sha256 = own.map(|(_, sha256)| *sha256);
    }
    if !hashes.is_empty() {
        editor.reporter.report.checksum_file = editor.report.renewed_lists.first().cloned();
    }
    Ok(())
}

fn each_with(names: &[PathBuf], sha256: Sha256) -> Vec<(PathBuf, Sha256)> {
    names.iter().map(|name| (name.clone(), sha256)).collect()
}

/// Whether a list has a checksum that may be from after an edit.
fn has_renewed_list(editor: &Editor<'_>, record: &EditRecord, names: &[PathBuf]) -> bool {
    let mut lines = listed(editor.engine.fs, names);
    lines.retain(|line| !predates_surgery(editor, line));
    lines.iter().any(|published| record.versions_for(&published.sha256).len() > 1)
}

pub(super) fn check_can_renew_for_original(editor: &Editor<'_>, model: &Model) -> Result<()> {
    for (&index, record) in &model.edits {
        let names = &NamedFile::of(editor, model, index).names;
        if has_renewed_list(editor, record, names) {
            check_can_renew(editor.engine, names)?;
        }
    }
    Ok(())
}

/// Gives the original's checksum back to the lists that were renewed. This comes before the undo,
/// because an edited file is accepted with either checksum, and the original only with its own.
pub(super) fn renew_for_original(
    editor: &mut Editor<'_>,
    model: &Model,
    index: usize,
) -> Result<()> {
    let (engine, names) = (editor.engine, &NamedFile::of(editor, model, index).names);
    let Some(record) = model.edits_of(index) else { return Ok(()) };
    if !has_renewed_list(editor, record, names) {
        return Ok(());
    }
    let hasher = || VersionHasher::new([&record.original[..]], record.after.len());
    let mut matching = names[..1].to_vec();
    let own = [NamedFile { index, names: matching.clone() }];
    let Some(hashes) = unless_mismatch(checked_hashes(editor, model, &own, hasher), editor)? else {
        return Ok(());
    };
    // A link may have led to another file when its line was written. That must not hold up the others.
    for link in &names[1..] {
        let both = NamedFile { index, names: vec![names[0].clone(), link.clone()] };
        let outcome =
            check_other_checksums(editor, model, &both, &Checksums::none(model), hashes[0]);
        matching.extend(unless_mismatch(outcome, editor)?.map(|()| link.clone()));
    }
    for list in engine::renew_lists(engine, &each_with(&matching, hashes[0]), &[])? {
        let list = as_shown(engine.fs, &list);
        if !editor.report.renewed_lists.contains(&list) {
            editor.report.renewed_lists.push(list);
        }
    }
    Ok(())
}

/// An undo is still right for a file that fails a checksum. Only that list cannot be renewed.
fn unless_mismatch<T>(outcome: Result<T>, editor: &mut Editor<'_>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.code() == Code::ChecksumMismatch => {
            editor.reporter.note(error.into_problems().into_iter().map(Finding::into_warning));
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// A record beside a link has checksums that the model's own path does not lead to.
fn record_beside_a_link(dirs: &DirCache<'_>, names: &[PathBuf]) -> Option<Finding> {
    let record_of = |name| Some(Origin::named_after(dirs, name).ok()??.0);
    let place_of = |record: &Path| dirs.fs.canonical(record).ok();
    let own = record_of(&names[0]).and_then(|record| place_of(&record));
    let mut records = names[1..].iter().filter_map(|link| record_of(link));
    let record = records.find(|record| place_of(record) != own)?;
    let predicate = format!("lies beside a link, and not beside {}", Escaped::path(&names[0]));
    let hint = "it may have the only checksums of the model; move it there, under the model's name";
    Some(Finding::about(&record, Code::NotEditable, predicate).hint(hint))
}

/// The checksums that the model has to match. It fails if they cannot be used.
pub(super) fn checksums_of(
    editor: &Editor<'_>,
    model: &Model,
    files: &[NamedFile],
) -> Result<Checksums> {
    let (fs, options) = (editor.engine.fs, &editor.options.write);
    let path = options.checksums.as_deref().filter(|_| editor.shared.is_none());
    let own_list = path.map(|path| GivenList::read(fs, path)).transpose()?;
    let given = own_list.as_ref().or(editor.shared.and_then(|shared| shared.given_list.as_ref()));
    let dirs = DirCache::new(fs);
    let mut checksums = Checksums::find(&dirs, model, given);
    let mut findings = std::mem::take(&mut checksums.findings);
    for file @ NamedFile { index, names } in files {
        if checksums.per_file[*index].is_none() {
            checksums.per_file[*index] = under_all_names(editor, model, file).into_iter().next();
        }
        if is_given(editor, &checksums, *index) {
            continue;
        }
        for flaw in names[1..].iter().flat_map(|link| Checksums::flaws_of_lists(&dirs, link)) {
            if !findings.contains(&flaw) {
                findings.push(flaw);
            }
        }
    }

    // A checksum that could not be read may be the only sign of damage, and would stay outdated.
    let not_covered = checksums.files_not_covered(model);
    let is_unchecked = files.iter().any(|file| not_covered.contains(&&*file.names[0]));
    let needs_all = editor.options.finalize || options.write_checksum && is_unchecked;
    findings.retain(|finding| finding.is_error() || needs_all && may_hide_a_checksum(finding));
    let mut errors = Vec::from_iter(findings.into_iter().map(Finding::into_error));
    if editor.options.finalize || options.write_checksum {
        errors.extend(record_beside_a_link(&dirs, &files[0].names));
    }
    if options.require_checksums {
        errors.extend(checksums.require_all(model));
    }
    Error::unless_empty(errors).map(|()| checksums)
}

/// A warning about the text of a list means that the list is about other files.
fn may_hide_a_checksum(warning: &Finding) -> bool {
    match warning.code {
        Code::ChecksumMissing => false,
        Code::BadChecksumList => {
            !warning.file.as_deref().and_then(Path::file_name).is_some_and(is_list_name)
        }
        _ => true,
    }
}

/// Whether the checksum of the file with this index is from the user's own list, which has the last word.
pub(super) fn is_given(editor: &Editor<'_>, checksums: &Checksums, index: usize) -> bool {
    let given = editor.options.write.checksums.as_ref();
    checksums.per_file[index].as_ref().is_some_and(|published| given == Some(&published.origin))
}

/// The file has matched `checksums`, and some version of it has the hash `computed`. This reads
/// it again for each other checksum that it has, such as one from between two edits.
pub(super) fn check_other_checksums(
    editor: &Editor<'_>,
    model: &Model,
    file: &NamedFile,
    checksums: &Checksums,
    computed: Sha256,
) -> Result<()> {
    if is_given(editor, checksums, file.index) {
        return Ok(());
    }
    let Engine { fs, observer, .. } = editor.engine;
    let mut matched = HashSet::from([computed]);
    matched.extend(checksums.per_file[file.index].iter().map(|published| published.sha256));
    for other in under_all_names(editor, model, file) {
        if matched.insert(other.sha256) {
            let mut only = Checksums::none(model);
            only.per_file[file.index] = Some(other);
            hash_shard(fs, observer, (model, file.index), &only, VersionHasher::new([], 0))?;
        }
    }
    Ok(())
}

/// Hashes each of the files, and fails unless it matches all its old checksums.
fn checked_hashes(
    editor: &Editor<'_>,
    model: &Model,
    files: &[NamedFile],
    hasher: impl Fn() -> VersionHasher,
) -> Result<Vec<Sha256>> {
    let Engine { fs, observer, .. } = editor.engine;
    let outcome = checksums_of(editor, model, files).and_then(|checksums| {
        check_resharded_set(Reader { fs, observer, model }, files, &checksums)?;
        let hash = |file: &NamedFile| {
            let sha256 = hash_shard(fs, observer, (model, file.index), &checksums, hasher())?;
            check_other_checksums(editor, model, file, &checksums, sha256).map(|()| sha256)
        };
        files.iter().map(hash).collect()
    });
    outcome.map_err(|error| error.map(|problem| problem.detail("no checksum list was changed")))
}

/// If a shard has no checksum of its own, its bytes may belong to a published file that goes on in
/// other shards. Only the whole set can then show that they are right.
fn check_resharded_set(
    reader: Reader<'_>,
    files: &[NamedFile],
    checksums: &Checksums,
) -> Result<()> {
    let shards: Vec<_> = reader.model.shards.iter().collect();
    let rebuilt = checksums.rebuilt.as_ref();
    let have_their_own = files.iter().all(|file| checksums.per_file[file.index].is_some());
    if shards.len() == 1 || have_their_own || rebuilt.is_none() {
        return Ok(());
    }
    let read = reader.examine(&shards, &WantedStages { rebuilt, ..WantedStages::default() })?;
    Error::unless_empty([read.unread, read.checksum_mismatches].concat())
}

/// Lists are found by their whole paths.
fn as_shown(fs: &dyn FileSystem, list: &Path) -> PathBuf {
    let here = fs.canonical(Path::new(".")).unwrap_or_default();
    list.strip_prefix(here).unwrap_or(list).to_owned()
}
