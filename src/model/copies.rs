//! Looks for another copy of a file that is missing or damaged, to spare the user a download.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::Model;
use crate::discover::{
    Candidate, FileSummary, SetTraits, finished_path, is_named_as_gguf, meant_path, member_name,
    original_path, replace_with_copy, shard_name_within,
};
use crate::display::Escaped;
use crate::remedy::phrase;
use crate::source::{DirCache, MemberName, has_gguf_extension, without_gguf_extension};
use crate::storage::{Capabilities, folder_of};
use crate::{Code, Finding};

/// The errors that a good copy of the file cures.
const CURED_BY_A_COPY: [Code; 10] = [
    Code::ShardMissing,
    Code::DownloadUnfinished,
    Code::DownloadRestarted,
    Code::Truncated,
    Code::NotGguf,
    Code::BadHeader,
    Code::LimitExceeded,
    Code::ChecksumMismatch,
    Code::NotFinite,
    Code::ZeroRun,
];

impl Model {
    /// Where a file that these findings blame has a whole copy beside it, points at that copy.
    pub fn point_at_copies(&self, dirs: &DirCache<'_>, findings: &mut [Finding]) {
        let mut copies = HashMap::new();
        for finding in findings.iter_mut().filter(|finding| finding.is_error()) {
            if finding.needs_no_download || !CURED_BY_A_COPY.contains(&finding.code) {
                continue;
            }
            let Some(file) = finding.file.clone() else { continue };
            let copy = copies.entry(file.clone()).or_insert_with(|| self.whole_copy(dirs, &file));
            let Some(copy) = copy else { continue };
            let remark = format!(
                "{} seems to be a copy of the right length; its data has not been checked",
                Escaped::path(copy)
            );
            let mut hint = if dirs.regular_file(&file).is_none() {
                phrase!["add that file to the command, or rename it to ", Escaped::path(&file)]
            } else if original_path(&file).is_some() {
                "verify that copy, and use it if it passes".into()
            } else {
                replace_with_copy(dirs.fs, &file, copy)
            };
            if finding.code == Code::ChecksumMismatch {
                hint = phrase!["unless you changed it on purpose, ", hint];
            }
            *finding = finding.clone().detail(remark).instead_of_download(hint);
        }
    }

    fn whole_copy(&self, dirs: &DirCache<'_>, file: &Path) -> Option<PathBuf> {
        let number = member_name(file).map(|name| name.index);
        let mut namesakes = namesakes(dirs, file);
        // A copy with a prefix is not among those, but the model has a warning about it.
        let second_copies =
            self.findings.iter().filter(|f| f.code == Code::ShardDuplicate && !f.is_error());
        namesakes.extend(
            second_copies
                .filter_map(|warning| warning.file.clone())
                .filter(|copy| copy != file && member_name(copy).map(|name| name.index) == number),
        );
        if namesakes.is_empty() {
            return None;
        }
        let damaged = FileSummary::read(dirs.fs, file);
        let traits = SetTraits::of(self.shards.iter().map(|shard| &shard.header));
        namesakes.into_iter().find(|path| {
            let copy = FileSummary::read(dirs.fs, path);
            let is_long_enough =
                copy.is_whole() && (copy.has_known_length() || copy.len >= damaged.len);
            is_long_enough
                && !copy.is_too_long()
                && (number.is_none() || copy.shard_number() == number)
                && copy.traits().is_some_and(|of_copy| traits.admit(of_copy))
                && copy.could_be_copy_of(&damaged, dirs.fs)
        })
    }
}

/// The other files in the folder that were meant to have the same name as this one.
fn namesakes(dirs: &DirCache<'_>, file: &Path) -> Vec<PathBuf> {
    let original = meant_path(file);
    if !Capabilities::of(file).has_neighbours || !has_gguf_extension(original.as_os_str()) {
        return Vec::new();
    }
    let stem = without_gguf_extension(Path::new(original.file_name().unwrap_or_default()));
    (dirs.names_starting(folder_of(file), stem.as_os_str().as_encoded_bytes()).into_iter())
        .map(|name| file.with_file_name(name))
        .filter(|path| path != file && meant_path(path) == original)
        .collect()
}

/// Says why files with the name of a missing shard, or a similar name, were not taken for it.
pub(super) fn explain_similar_names(
    dirs: &DirCache<'_>,
    candidate: &Candidate,
    findings: &mut [Finding],
) {
    let is_missing = |f: &&mut Finding| f.code == Code::ShardMissing && !f.needs_no_download;
    let mut similar = None;
    for finding in findings.iter_mut().filter(is_missing) {
        let Some(file) = finding.file.clone() else { continue };
        let Some(wanted) = shard_name_within(&file) else { continue };
        if dirs.regular_file(&file).is_some() {
            if !candidate.listed {
                *finding = name_is_taken(&candidate.paths[0], wanted.index, &file);
            } else {
                let hint =
                    "that file exists; give only one shard or the folder, and gguf finds the rest";
                *finding = finding.clone().instead_of_download(hint);
            }
            continue;
        }
        // All the missing shards of a set have the same folder and the same stem.
        let similar = similar.get_or_insert_with(|| {
            let mut by_number = unnumbered_shards(dirs, &candidate.paths[0]);
            by_number.extend(similar_names(dirs, &file, &wanted));
            by_number
        });
        if let Some(other) = similar.get(&wanted.index) {
            finding.details.push(format!(
                "{} was not used, because it may be from another model; if you know that it is \
                 this shard, rename it",
                Escaped::path(other)
            ));
        }
    }
}

/// A new download under that name would replace a shard of the other model.
fn name_is_taken(first: &Path, number: u64, taken: &Path) -> Finding {
    Finding::about(first, Code::ShardMissing, format!("is from a set that lacks shard {number}"))
        .detail(format!("{} seems to be from another model", Escaped::path(taken)))
        .instead_of_download("two models have the same file names here; give each its own folder")
}

/// By the number in their keys, the files beside `member` that could be shards of its set, although
/// their names have no number. A user may have given the first shard a name that is easier to type.
fn unnumbered_shards(dirs: &DirCache<'_>, member: &Path) -> HashMap<u64, PathBuf> {
    /// Each has to be opened, for each set that lacks a shard.
    const MOST_FILES: usize = 8;
    let names = dirs.names_in(folder_of(member));
    let is_unnumbered =
        |name: &&OsString| has_gguf_extension(name) && shard_name_within(name.as_ref()).is_none();
    let names = Vec::from_iter(names.iter().filter(is_unnumbered));
    if names.is_empty() || names.len() > MOST_FILES || !Capabilities::of(member).has_neighbours {
        return HashMap::new();
    }
    let own = FileSummary::read(dirs.fs, member);
    let mut by_number = HashMap::<_, Vec<_>>::new();
    for name in names {
        let other = FileSummary::read(dirs.fs, &member.with_file_name(name));
        let fits = own.traits().zip(other.traits()).is_some_and(|(set, shard)| set.admit(shard));
        if let Some(number) = other.shard_number().filter(|_| fits && other.is_whole()) {
            by_number.entry(number).or_default().push(other.path);
        }
    }
    by_number.retain(|_, paths| paths.len() == 1);
    by_number.into_iter().map(|(number, mut paths)| (number, paths.remove(0))).collect()
}

/// By their number, the files beside `file` that have the wanted name with more text around it.
fn similar_names(dirs: &DirCache<'_>, file: &Path, wanted: &MemberName) -> HashMap<u64, PathBuf> {
    let mut by_number = HashMap::new();
    for path in dirs.names_in(folder_of(file)).iter().map(|name| file.with_file_name(name)) {
        if let Some(other) = shard_name_within(&path)
            && other.family.total == wanted.family.total
            && other.family.stem().ends_with(wanted.family.stem())
            && is_named_as_gguf(&path)
            && finished_path(&path).is_none()
        {
            by_number.insert(other.index, path);
        }
    }
    by_number
}
