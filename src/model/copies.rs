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
                phrase!["give that file too, or rename it to ", Escaped::path(&file)]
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
        // A user may have given the first shard a shorter name, to make it easier to type.
        if number.is_some() && dirs.regular_file(file).is_none() {
            namesakes.extend(unnumbered_neighbours(dirs, file));
        }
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

/// The GGUF files beside this one that have no shard's name. Each of them has to be opened for each
/// missing shard, so a folder with many gives none.
fn unnumbered_neighbours(dirs: &DirCache<'_>, file: &Path) -> Vec<PathBuf> {
    const MOST_NEIGHBOURS: usize = 8;
    if !Capabilities::of(file).has_neighbours {
        return Vec::new();
    }
    let find = || {
        let names = dirs.names_in(folder_of(file));
        let is_unnumbered = |name: &&OsString| {
            has_gguf_extension(name) && shard_name_within(Path::new(name)).is_none()
        };
        let names = Vec::from_iter(names.iter().filter(is_unnumbered).cloned());
        UnnumberedNames(if names.len() <= MOST_NEIGHBOURS { names } else { Vec::new() })
    };
    dirs.remember(folder_of(file), find).0.iter().map(|name| file.with_file_name(name)).collect()
}

struct UnnumberedNames(Vec<OsString>);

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
        let similar = similar.get_or_insert_with(|| similar_names(dirs, &file, &wanted));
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
