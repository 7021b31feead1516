//! The files that a repair or an update makes beside a model, and the places of a model's files.

use std::path::{Path, PathBuf};

use super::renamed::{is_named_as_blob, is_named_as_gguf, member_name};
use super::{Candidate, DirCache, Model, not_gguf};
use crate::display::Escaped;
use crate::format::MAGIC;
use crate::storage::{Capabilities, with_suffix};
use crate::{Code, Finding};

pub(crate) const REPAIR_JOURNAL_SUFFIX: &str = ".repair-journal";
const OUTPUT_SUFFIX: &str = ".repair-output";

/// The journal is named after the first file of the model.
pub(crate) fn repair_journal_of(first_file: &Path) -> PathBuf {
    with_suffix(first_file, REPAIR_JOURNAL_SUFFIX)
}

/// A new file has this name until it has been verified.
pub(crate) fn repair_output_of(file: &Path) -> PathBuf {
    with_suffix(file, OUTPUT_SUFFIX)
}

pub(super) fn is_file_of_repair(path: &Path) -> bool {
    let name = path.as_os_str().as_encoded_bytes();
    [REPAIR_JOURNAL_SUFFIX, OUTPUT_SUFFIX].iter().any(|suffix| name.ends_with(suffix.as_bytes()))
}

/// Whether a file that should be a model holds only what a server sent instead of it. `start` is up
/// to the first 4 KiB of the file.
pub(crate) fn is_error_page(path: &Path, start: &[u8], len: u64) -> bool {
    let has_model_name =
        is_named_as_gguf(path) || is_named_as_blob(path) || member_name(path).is_some();
    let is_short_text = start.len() as u64 == len
        && !start.starts_with(&MAGIC)
        && str::from_utf8(start).is_ok_and(|text| !text.contains('\0'));
    has_model_name && (not_gguf::is_failed_download(start) || is_short_text)
}

pub(super) fn warn_of_journal(dirs: &DirCache<'_>, model: &Model, first: &Path) -> Option<Finding> {
    let journal = repair_journal_of(first);
    if !Capabilities::of(first).has_neighbours || !dirs.has_name(&journal) {
        return None;
    }
    let message = format!("{} has an unfinished repair or update", Escaped::path(&model.label));
    let finding = Finding::error(Code::UnfinishedJob, message).in_file(&journal);
    let hint = "run that command again; or add --abort to it, which deletes what it has fetched";
    Some(finding.hint(hint).into_warning())
}

impl Model {
    /// Where each of its files is or should be, in order.
    pub fn places(&self, candidate: &Candidate) -> Vec<PathBuf> {
        let Some(naming) = &candidate.naming else {
            if self.shards.len() == candidate.paths.len() {
                return self.shards.iter().map(|shard| self.path_of(shard).to_owned()).collect();
            }
            return candidate.paths.clone();
        };
        let index_of = |path: &Path| match member_name(path) {
            Some(name) => Some(name.index),
            None => self.shards.iter().find(|s| self.path_of(s) == path).map(|s| s.number),
        };
        let is_about_absence =
            |f: &&Finding| matches!(f.code, Code::ShardMissing | Code::DownloadUnfinished);
        let missing = self.findings.iter().filter(is_about_absence).filter_map(|f| f.file.as_ref());
        let is_member =
            |path: &&PathBuf| member_name(path).is_some_and(|n| n.family == naming.family);
        let mut places: Vec<_> =
            candidate.paths.iter().chain(missing.filter(is_member)).cloned().collect();
        places.sort_by_cached_key(|path| index_of(path).unwrap_or(u64::MAX));
        places.dedup();
        places
    }
}
