//! The checksum lists, the download records and the record of edits beside a model. An update makes
//! them true of the new files, because with the old checksums `verify` would call the model damaged.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::files::{in_the_way, input_file};
use super::job::FetchJob;
use super::keeper::Keeper;
use crate::check::data::{hash_with_prefix, sha256_of_file};
use crate::checksums::{Checksums, Published, Sha256};
use crate::discover::InputFile;
use crate::engine::checksum_lists::{check_lists_renewable, renew_lists, renew_text};
use crate::engine::context::Engine;
use crate::error::{IoContext, Result};
use crate::job::{Access, Metadata, claim, own_file, set_aside_undo_file};
use crate::model::Model;
use crate::model::edits::{EditPaths, EditRecord, StoredRecord};
use crate::pass::Pass;
use crate::plan::NewFiles;
use crate::progress::Phase;
use crate::record::KeptContents;
use crate::remedy::{phrase, verb};
use crate::source::{DirCache, WITHDRAWN_RECORD, download_record_of};
use crate::storage::folder_of;
use crate::{Code, Finding};

/// A file of the new version, which this run has verified.
pub(crate) struct UpdatedFile {
    pub path: PathBuf,
    /// The index of the published file that it equals byte for byte, if there is one.
    pub published: Option<usize>,
    /// The length of the prefix that an undo can replace, whatever it holds by then.
    pub prefix_len: u64,
}

/// Fails if a list or a record of these files could not be renewed.
pub(crate) fn check_records_renewable(engine: Engine<'_>, files: &[PathBuf]) -> Result<()> {
    let (fs, dirs) = (engine.fs, DirCache::new(engine.fs));
    for record in files.iter().filter_map(|file| download_record_of(&dirs, file)) {
        if fs.target(&record)?.is_some() {
            fs.check_writable(folder_of(&record)).or_cannot("replace", &record)?;
            claim(fs, &record, Access::Renew)?;
        }
    }
    check_lists_renewable(engine, files)
}

impl FetchJob<'_> {
    /// Keeps the prefix that the first file has before an update of its keys, and its checksums.
    pub fn keep_header(&self, keeper: &mut Keeper<'_>, model: &Model, prefix: &[u8]) -> Result<()> {
        keeper.keep_prefix(prefix)?;
        let (engine, path) = (self.fetcher.engine, &model.files[0].path);
        let (dirs, mut unedited) = (&DirCache::new(engine.fs), None);
        // A list may have the checksum of an edited file, whose padding no undo brings back. If the
        // file matches that, its checksum without the edits is kept in the place of it.
        if let (Some(edits), Some(line)) =
            (model.edits_of(0), Checksums::listed_for(dirs, path).first())
        {
            let as_listed = edits.bytes_of(edits.first_seen(&line.sha256));
            if hash_of_version(engine, model, &as_listed)? == line.sha256 {
                unedited = Some(hash_of_version(engine, model, &edits.original)?);
            }
        }
        keeper.keep_checksums(dirs, path, unedited)
    }

    /// Returns the lists and records that have changed, and warnings about any that could not.
    /// `may_be_new` says whether this update may have changed a file.
    pub fn renew_records(
        &self,
        files: &[UpdatedFile],
        may_be_new: impl Fn(&PathBuf) -> bool,
    ) -> Result<(Vec<PathBuf>, Vec<Finding>)> {
        let (engine, journal) = (self.fetcher.engine, &self.journal);
        // An earlier run may have deleted some of the old files, so the journal says which are gone.
        let old_files = journal.request.replacement.iter().flat_map(|new| &new.old_files);
        let mut gone: Vec<_> =
            old_files.map(|old| journal.path.with_file_name(&old.name)).collect();
        gone.retain(|old| journal.is_committed && files.iter().all(|new| new.path != *old));
        let dirs = &DirCache::new(engine.fs);
        let needs_new_lines = gone.iter().any(|path| is_listed(dirs, path));
        let (mut checksums, mut renewed, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
        for UpdatedFile { path, published, .. } in files {
            let published = published.and_then(|index| self.published[index].checksum.as_ref());
            let file = present_file(engine, path)?;
            let record = Checksums::recorded_for(dirs, &file);
            let may_be_outdated =
                || may_be_new(path) && (record.is_some() || is_listed(dirs, path));
            let sha256 = match published {
                Some(published) => published.sha256,
                None if needs_new_lines || may_be_outdated() => hash_of(engine, &file)?,
                None => continue,
            };
            checksums.push((path.clone(), sha256));
            let Some(old) = record.filter(|record| record.sha256 != sha256) else { continue };
            match download_record_of(dirs, path).filter(|place| engine.fs.stat(place).is_ok()) {
                Some(place) => renewed.extend(self.renew_download_record(place, published)?),
                None => {
                    let predicate = "still has the checksum of the old version";
                    let hint = phrase![
                        "delete it, or ",
                        verb("verify"),
                        " will report the updated model as damaged"
                    ];
                    warnings.push(
                        Finding::about(&old.origin, Code::BadChecksumList, predicate).hint(hint),
                    );
                }
            }
        }
        renewed.extend(renew_lists(engine, &checksums, &gone)?);
        renewed.sort();
        renewed.dedup();
        Ok((renewed, warnings))
    }

    /// `hf download` believes a record without reading the file, so one that cannot be made true is
    /// withdrawn. Returns the record if it still has a checksum.
    fn renew_download_record(
        &self,
        place: PathBuf,
        new: Option<&Published>,
    ) -> Result<Option<PathBuf>> {
        let (engine, commit) = (self.fetcher.engine, &self.journal.request.commit);
        // That record stands for the publisher, so it gets no checksum from anyone else.
        let Some(new) = new.filter(|new| new.is_from_publisher && !commit.is_empty()) else {
            return renew_text(engine, &place, WITHDRAWN_RECORD).map(|()| None);
        };
        // These are the three lines that `hf download --local-dir` keeps for each file.
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let text = format!("{commit}\n{}\n{:.6}\n", hex::encode(new.sha256), now.as_secs_f64());
        renew_text(engine, &place, text.as_bytes())?;
        Ok(Some(place))
    }
}

/// The checksum that a list gets for a file whose old header is back, if it had `old` for it. An
/// edited file gets the checksum of its present bytes, once it has proved to be sound.
pub(crate) fn checksum_after_undo(
    engine: Engine<'_>,
    model: &Model,
    old: Sha256,
) -> Result<Sha256> {
    if let Some(edits) = model.edits_of(0).filter(|_| !model.shards.is_empty())
        && hash_of_version(engine, model, &edits.original)? == old
    {
        return hash_of(engine, &model.files[0]);
    }
    Ok(old)
}

/// Gives the lists the checksums in `listed`, and the download records back what they said of the
/// old version. `first` is any file in the model's folder. Returns the lists that have changed.
pub(crate) fn restore_checksums(
    engine: Engine<'_>,
    kept: &KeptContents,
    first: &Path,
    restored: &[PathBuf],
    mut listed: Vec<(PathBuf, Sha256)>,
) -> Result<Vec<PathBuf>> {
    let dirs = &DirCache::new(engine.fs);
    let gone: Vec<_> = kept.added.iter().map(|name| first.with_file_name(name)).collect();
    // A list that was made after the update must not go on calling the old version damaged.
    let needs_new_lines = gone.iter().any(|path| is_listed(dirs, path));
    for path in restored {
        let is_known = listed.iter().any(|(known, _)| known == path);
        if !is_known && (needs_new_lines || is_listed(dirs, path)) {
            listed.push((path.clone(), hash_of(engine, &present_file(engine, path)?)?));
        }
    }
    let renewed = renew_lists(engine, &listed, &gone)?;
    for (name, text) in &kept.download_records {
        if let Some(place) = &download_record_of(dirs, &first.with_file_name(name)) {
            renew_text(engine, place, text)?;
        }
    }
    Ok(renewed)
}

/// Gives the new first file the undo file that describes it, or none. `old_first` is the name
/// that the first file had. Its undo file goes the way of that file: to a `keeper`, or away.
pub(crate) fn renew_undo_file(
    engine: Engine<'_>,
    files: &NewFiles,
    old_first: &Path,
    mut keeper: Option<&mut Keeper<'_>>,
) -> Result<Option<Finding>> {
    let (fs, first) = (engine.fs, &files.plan.files.output[0]);
    let (undo, old_undo) = (EditPaths::of(&first.path).undo, EditPaths::of(old_first).undo);

    let (mut new, mut warning) = (None, None);
    if let Some(original) = &files.original {
        new = Some(EditRecord::of_new_file(fs, &first.path, &first.header, original.clone())?);
    }
    let is_outdated = EditRecord::read(fs, &old_undo)?
        .is_some_and(|old| old_undo != undo || new.as_ref() != Some(&old));
    if is_outdated
        && let Some(keeper) = &mut keeper
        && !keeper.has_set_aside(&old_undo)?
    {
        keeper.set_aside(own_file(fs, &old_undo).into())?;
    }
    if let Some(record) = &new {
        let is_there_already = match StoredRecord::read(fs, &undo).or_cannot("read", &undo)? {
            None => false,
            Some(StoredRecord::Whole(present)) => present.first == *record,
            Some(_) => return Err(in_the_way(&undo)),
        };
        if undo != old_undo && !is_there_already && fs.exists(&undo)? {
            warning = Some(set_aside_undo_file(fs, &first.path)?);
        }
        // An undo file that describes both versions must stay when the update is undone.
        if let Some(keeper) = keeper.filter(|keeper| keeper.exists() && !is_there_already) {
            keeper.note_added(&undo)?;
        }
        own_file(fs, &undo)
            .replace_with(&record.encode(), &Metadata::of_replaced(fs, &first.path)?)?;
    }
    let is_replaced = new.is_some() && undo == old_undo;
    if is_outdated && !is_replaced {
        own_file(fs, &old_undo).remove()?;
    }
    fs.sync_folder_of(&undo).map(|()| warning)
}

fn is_listed(dirs: &DirCache<'_>, path: &Path) -> bool {
    !Checksums::listed_for(dirs, path).is_empty()
}

fn present_file(engine: Engine<'_>, path: &Path) -> Result<InputFile> {
    Ok(input_file(path, engine.fs.stat(path).or_cannot("check", path)?))
}

fn hash_of(engine: Engine<'_>, file: &InputFile) -> Result<Sha256> {
    let pass = Pass::reading(engine.fs, engine.observer, std::slice::from_ref(file));
    sha256_of_file(Pass { phase: Phase::Checking, ..pass })
}

/// The checksum that the first file would have with this prefix. The model must have been opened.
fn hash_of_version(engine: Engine<'_>, model: &Model, prefix: &[u8]) -> Result<Sha256> {
    let pass = Pass::reading(engine.fs, engine.observer, &model.files[..1]);
    let shard = &model.shards[0];
    let data = shard.data_start().min(shard.len)..shard.len;
    hash_with_prefix(Pass { phase: Phase::Checking, ..pass }, prefix, data)
}
