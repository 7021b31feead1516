//! The checksum lists and download records beside a model. An update gives them the new checksums,
//! because with the old ones `verify` would call the model damaged.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::job::Job;
use crate::check::data::hash_files;
use crate::display::Escaped;
use crate::error::{IoContext, Result};
use crate::hashing::Algorithm;
use crate::model::checksums::{Checksums, Published, Sha256};
use crate::model::{DirCache, InputFile, download_record_of};
use crate::ops::edit::renew;
use crate::pass::Pass;
use crate::progress::Phase;
use crate::transfer::repair::{PublishedFile, RepairJournal, Restoration, replace_record};
use crate::{Code, Finding};

/// A file that this run has verified.
pub(super) struct UpdatedFile<'a> {
    pub path: PathBuf,
    /// The checksum that the source gives for it, if it is one of the source's files.
    pub published: Option<&'a Published>,
    /// Whether this update may have changed it.
    pub may_be_new: bool,
}

pub(super) fn renew_records(
    job: &mut Job<'_>,
    journal: &mut RepairJournal<'_>,
    files: &[UpdatedFile<'_>],
) -> Result<()> {
    let fs = job.engine.fs;
    // Each file has one line in a list, so a list that was read before another line changed will do.
    let dirs = DirCache::new(fs);
    for UpdatedFile { path, published, .. } in files.iter().filter(|file| file.may_be_new) {
        let stat = fs.stat(path).or_cannot("check", path)?;
        let file = InputFile { path: path.clone(), stat, is_link: false };
        let (lists, record) =
            (Checksums::listed_for(&dirs, path), Checksums::recorded_for(&dirs, &file));
        if lists.is_empty() && record.is_none() {
            continue;
        }
        let sha256 = match published {
            Some(published) => published.sha256,
            None => hash_of(job, &file)?,
        };
        for list in lists.iter().filter(|list| list.sha256 != sha256) {
            match renew(job.engine, path, list, &sha256) {
                Ok(()) => job.report.renewed_lists.push(list.origin.clone()),
                Err(error) if error.code() == Code::BadChecksumList => {
                    job.warn(error.into_problems())
                }
                Err(error) => return Err(error),
            }
        }
        let Some(old) = record.filter(|record| record.sha256 != sha256) else { continue };
        // That record stands for the publisher, so it gets no checksum from anyone else.
        let is_from_publisher = published.is_some_and(|published| published.is_from_publisher);
        match (download_record_of(&dirs, path), job.report.commit.clone()) {
            (Some(place), Some(commit)) if is_from_publisher && fs.stat(&place).is_ok() => {
                journal.begin()?;
                replace_record(job.engine, &place, download_record(&commit, &sha256).as_bytes())?;
                job.report.renewed_lists.push(place);
            }
            _ => job.warn([outdated(&old.origin)]),
        }
    }
    job.report.renewed_lists.sort();
    job.report.renewed_lists.dedup();
    Ok(())
}

/// `verify` would find no checksum for the new files, and the user should know why.
pub(super) fn warn_of_lines_for_deleted_files(job: &mut Job<'_>) {
    let dirs = DirCache::new(job.engine.fs);
    let lines = job.report.deleted.iter().flat_map(|path| Checksums::listed_for(&dirs, path));
    let lists: BTreeSet<_> = lines.map(|line| line.origin).collect();
    job.warn(lists.iter().map(|list| {
        Finding::about(list, Code::BadChecksumList, "still lists old files that were deleted")
            .hint("remove those lines; `gguf hash` prints lines for the new files")
    }));
}

/// Without a trusted checksum, a difference may as well be the source's fault. So a file that has no
/// gap, and matches a list of the user's, is not overwritten.
pub(super) fn check_no_list_vouches(
    job: &Job<'_>,
    work: &Restoration<'_, '_>,
    published: &[PublishedFile<'_>],
) -> Result<()> {
    let untrusted = published.iter().filter(|file| !file.is_trusted).map(|file| file.range.clone());
    let (dirs, patched) =
        (DirCache::new(job.engine.fs), work.journal.held().and(&untrusted.collect()));
    for (target, own) in work.plan.targets.iter().zip(&work.files) {
        let bytes = target.source_of(0..target.len);
        let Some(stat) = own.stat.filter(|_| !own.is_new) else { continue };
        if bytes.and(&patched).is_empty() || !bytes.and(&work.needed).is_empty() {
            continue;
        }
        let lists = Checksums::listed_for(&dirs, &target.path);
        if lists.is_empty() {
            continue;
        }
        let sha256 = hash_of(job, &InputFile { path: own.path.clone(), stat, is_link: false })?;
        if let Some(list) = lists.iter().find(|list| list.sha256 == sha256) {
            let predicate = format!(
                "differs from {}, but it matches its own checksum in {}",
                Escaped::path(&work.context.source.model.label),
                Escaped::path(&list.origin)
            );
            let problem = Finding::about(&target.path, Code::ModelsDiffer, predicate)
                .detail("so the source may be the damaged one, or it is another version");
            return Err(problem
                .hint("keep this file, unless you know that the source is newer")
                .into());
        }
    }
    Ok(())
}

fn hash_of(job: &Job<'_>, file: &InputFile) -> Result<Sha256> {
    let pass = Pass::reading(job.engine.fs, job.engine.observer, std::slice::from_ref(file));
    let digest =
        hash_files(Pass { phase: Phase::Checking, ..pass }, Algorithm::Sha256)?.swap_remove(0)?;
    Ok(digest.try_into().expect("a SHA-256 has 32 bytes"))
}

/// The three lines that `hf download --local-dir` keeps for each file.
fn download_record(commit: &str, sha256: &Sha256) -> String {
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    format!("{commit}\n{}\n{}\n", hex::encode(sha256), now.as_secs_f64())
}

fn outdated(record: &Path) -> Finding {
    Finding::about(record, Code::BadChecksumList, "still has the checksum of the old version")
        .hint("delete it, or `gguf verify` will report the updated model as damaged")
}
