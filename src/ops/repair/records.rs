//! The checksum lists and download records beside a model. An update makes them true of the new
//! files, because with the old checksums `verify` would call the model damaged.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::job::Job;
use super::local::LocalModel;
use crate::check::data::{hash_with_prefix, sha256_of_file};
use crate::error::{IoContext, Result};

use crate::engine::fetch::Keeper;
use crate::engine::{Engine, check_lists_renewable, renew_lists};
use crate::job::{Metadata, replace_small_file};
use crate::model::checksums::{Checksums, Published, Sha256};
use crate::model::{DirCache, InputFile, Model, download_record_of};
use crate::pass::Pass;
use crate::progress::Phase;
use crate::record::kept::Kept;
use crate::storage::{FileSystem, folder_of, if_exists};
use crate::{Code, Finding};

/// A file that this run has verified.
pub(super) struct UpdatedFile<'a> {
    pub path: PathBuf,
    /// The checksum that the source gives, if the file is byte for byte one of the source's.
    pub published: Option<&'a Published>,
    /// Whether this update may have changed it.
    pub may_be_new: bool,
}

/// Fails if a list or a record of these files could not be renewed.
pub(super) fn check_records_renewable(engine: Engine<'_>, files: &[PathBuf]) -> Result<()> {
    let (fs, dirs) = (engine.fs, DirCache::new(engine.fs));
    for record in files.iter().filter_map(|file| download_record_of(&dirs, file)) {
        if if_exists(fs.stat(&record)).or_cannot("check", &record)?.is_some() {
            fs.check_writable(folder_of(&record)).or_cannot("replace", &record)?;
        }
    }
    check_lists_renewable(engine, files)
}

/// Keeps what the lists and the download records say of these files of the old version.
pub(super) fn keep_checksums<'p>(
    fs: &dyn FileSystem,
    keeper: &mut Keeper<'_>,
    files: impl IntoIterator<Item = &'p Path>,
) -> Result<()> {
    const LONGEST_RECORD: u64 = 4096;
    let dirs = DirCache::new(fs);
    for file in files {
        let listed = Checksums::listed_for(&dirs, file).first().map(|line| line.sha256);
        let mut record = None;
        if let Some(place) = download_record_of(&dirs, file) {
            record = if_exists(fs.read_start(&place, LONGEST_RECORD)).or_cannot("read", &place)?;
        }
        keeper.keep_checksums(file, listed, record.as_deref())?;
    }
    Ok(())
}

/// A list may have the checksum of an edited file, whose padding no undo brings back. If the file
/// matches that, its checksum without the edits is kept in the place of it.
pub(super) fn keep_unedited_checksum(
    job: &Job<'_>,
    keeper: &mut Keeper<'_>,
    model: &Model,
) -> Result<()> {
    let path = &model.files[0].path;
    let listed = Checksums::listed_for(&DirCache::new(job.engine.fs), path);
    let (Some(edits), Some(line)) = (&model.edits, listed.first()) else { return Ok(()) };
    let as_listed = edits.bytes_of(edits.first_seen(&line.sha256));
    if hash_of_version(job, model, &as_listed)? != line.sha256 {
        return Ok(());
    }
    keeper.keep_checksums(path, Some(hash_of_version(job, model, &edits.original)?), None)
}

/// Gives the lists and the download records back what they said of the old version. `first` is any
/// file in the model's folder.
pub(super) fn restore_checksums(
    job: &mut Job<'_>,
    kept: &Kept,
    first: &Path,
    restored: &[PathBuf],
) -> Result<()> {
    let (fs, dirs) = (job.engine.fs, DirCache::new(job.engine.fs));
    let mut listed = Vec::new();
    for (name, old) in &kept.listed {
        let path = first.with_file_name(name);
        let mut sha256 = *old;
        if kept.prefix.is_some() {
            // An edited file gets the checksum of its present bytes, once it has proved to be sound.
            let model = &LocalModel::open(fs, std::slice::from_ref(&path))?.model;
            if let Some(edits) = model.edits.as_ref().filter(|_| !model.shards.is_empty())
                && hash_of_version(job, model, &edits.original)? == *old
            {
                sha256 = hash_of(job, &model.files[0])?;
            }
        }
        listed.push((path, sha256));
    }
    let gone: Vec<_> = kept.added.iter().map(|name| first.with_file_name(name)).collect();
    // A list that was made after the update must not go on calling the old version damaged.
    let is_listed = |path: &Path| !Checksums::listed_for(&dirs, path).is_empty();
    let needs_new_lines = gone.iter().any(|path| is_listed(path));
    for path in restored {
        let is_known = listed.iter().any(|(known, _)| known == path);
        if !is_known && (needs_new_lines || is_listed(path)) {
            let stat = fs.stat(path).or_cannot("check", path)?;
            listed.push((
                path.clone(),
                hash_of(job, &InputFile { path: path.clone(), stat, is_link: false })?,
            ));
        }
    }
    job.report.renewed_lists = renew_lists(job.engine, &listed, &gone)?;
    for (name, text) in &kept.download_records {
        if let Some(place) = download_record_of(&dirs, &first.with_file_name(name)) {
            replace_small_file(fs, &place, text, &Metadata::of_replaced(fs, &place)?)?;
        }
    }
    Ok(())
}

/// `gone` are the names that only the replaced version had.
pub(super) fn renew_records(
    job: &mut Job<'_>,
    files: &[UpdatedFile<'_>],
    gone: &[PathBuf],
) -> Result<()> {
    let (fs, dirs) = (job.engine.fs, DirCache::new(job.engine.fs));
    let is_listed = |path: &Path| !Checksums::listed_for(&dirs, path).is_empty();
    let needs_new_lines = gone.iter().any(|path| is_listed(path));
    let mut checksums = Vec::new();
    for UpdatedFile { path, published, may_be_new } in files {
        let file = InputFile {
            path: path.clone(),
            stat: fs.stat(path).or_cannot("check", path)?,
            is_link: false,
        };
        let record = Checksums::recorded_for(&dirs, &file);
        let sha256 = match published {
            Some(published) => published.sha256,
            None if needs_new_lines || *may_be_new && (record.is_some() || is_listed(path)) => {
                hash_of(job, &file)?
            }
            None => continue,
        };
        checksums.push((path.clone(), sha256));
        if let Some(old) = record.filter(|record| record.sha256 != sha256) {
            // That record stands for the publisher, so it gets no checksum from anyone else.
            let new = published.filter(|published| published.is_from_publisher);
            renew_download_record(job, download_record_of(&dirs, path), &old, new)?;
        }
    }
    job.report.renewed_lists.extend(renew_lists(job.engine, &checksums, gone)?);
    job.report.renewed_lists.sort();
    job.report.renewed_lists.dedup();
    Ok(())
}

/// `hf download` believes a record without reading the file, so one that cannot be made true goes.
fn renew_download_record(
    job: &mut Job<'_>,
    place: Option<PathBuf>,
    old: &Published,
    new: Option<&Published>,
) -> Result<()> {
    let fs = job.engine.fs;
    let Some(place) = place.filter(|place| fs.stat(place).is_ok()) else {
        let warning = Finding::about(
            &old.origin,
            Code::BadChecksumList,
            "still has the checksum of the old version",
        );
        job.warn([
            warning.hint("delete it, or `gguf verify` will report the updated model as damaged")
        ]);
        return Ok(());
    };
    let Some((new, commit)) = new.zip(job.report.commit.as_ref()) else {
        fs.remove(&place).or_cannot("remove", &place)?;
        return job.engine.sync_folder_of(&place);
    };
    // These are the three lines that `hf download --local-dir` keeps for each file.
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let text = format!("{commit}\n{}\n{:.6}\n", hex::encode(new.sha256), now.as_secs_f64());
    replace_small_file(fs, &place, text.as_bytes(), &Metadata::of_replaced(fs, &place)?)?;
    job.report.renewed_lists.push(place);
    Ok(())
}

fn hash_of(job: &Job<'_>, file: &InputFile) -> Result<Sha256> {
    let pass = Pass::reading(job.engine.fs, job.engine.observer, std::slice::from_ref(file));
    sha256_of_file(Pass { phase: Phase::Checking, ..pass })
}

/// The checksum that the first file would have with this prefix. The model must have been opened.
fn hash_of_version(job: &Job<'_>, model: &Model, prefix: &[u8]) -> Result<Sha256> {
    let pass = Pass::reading(job.engine.fs, job.engine.observer, &model.files[..1]);
    let shard = &model.shards[0];
    let data = shard.data_start().min(shard.len)..shard.len;
    hash_with_prefix(Pass { phase: Phase::Checking, ..pass }, prefix, data)
}
