//! Finds what this machine has of a model that is on a server.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::report::LocalCopy;
use super::unfinished::written_bytes;
use crate::discover::aria2_control_of;
use crate::model::unfinished_download_of;
use crate::record::{ChangedTensors, OwnFile};
use crate::source::machine::{Location, possible_copies};
use crate::source::{DirCache, is_named_as_blob, recorded_checksums, store_of, unfinished_copies};
use crate::storage::FileSystem;

pub(super) struct CopyFinder<'a> {
    dirs: DirCache<'a>,
    folders: &'a [(Location, PathBuf)],
}

/// How much of a file is at some path. More is greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    Begun(u64),
    Whole,
}

impl<'a> CopyFinder<'a> {
    pub fn new(fs: &'a dyn FileSystem, folders: &'a [(Location, PathBuf)]) -> Self {
        Self { dirs: DirCache::new(fs), folders }
    }

    /// The location that has the most comes first.
    pub fn copies_of(&self, files: &[PathBuf]) -> Vec<LocalCopy> {
        let mut copies = BTreeMap::new();
        for (location, progress) in files.iter().flat_map(|file| self.copies_of_file(file)) {
            let copy = copies.entry(location).or_insert(LocalCopy {
                location,
                files: 0,
                unfinished_bytes: 0,
            });
            match progress {
                Progress::Whole => copy.files += 1,
                Progress::Begun(bytes) => {
                    copy.unfinished_bytes = copy.unfinished_bytes.saturating_add(bytes)
                }
            }
        }
        let mut copies: Vec<_> = copies.into_values().collect();
        copies.sort_by_key(|copy| std::cmp::Reverse((copy.files, copy.unfinished_bytes)));
        copies
    }

    fn copies_of_file(&self, mounted: &Path) -> BTreeMap<Location, Progress> {
        let fs = self.dirs.fs;
        let location_of = |path: &Path| {
            self.folders
                .iter()
                .find(|(_, folder)| path.starts_with(folder))
                .map(|&(location, _)| location)
        };
        let mut found = Vec::new();
        let whole = fs.stored_copy(mounted).map(|copy| (copy, Progress::Whole));
        let begun = unfinished_copies(&self.dirs, mounted).into_iter();
        let begun = begun.map(|copy| (copy.path.clone(), Progress::Begun(copy.bytes())));
        for (path, progress) in whole.into_iter().chain(begun) {
            found.extend(location_of(&path).map(|location| (location, progress)));
        }
        let here = store_of(mounted).path_in_download(mounted, mounted).ok();
        let here = here.map(|path| (Location::CurrentFolder, path));
        for (location, path) in here.into_iter().chain(possible_copies(fs, self.folders, mounted)) {
            let progress = self.under_final_name(mounted, &path).max(self.under_other_name(&path));
            found.extend(progress.map(|progress| (location, progress)));
        }
        // The map keeps the last entry of each location, which is then the fullest.
        found.sort();
        found.into_iter().collect()
    }

    fn under_final_name(&self, mounted: &Path, path: &Path) -> Option<Progress> {
        let dirs = &self.dirs;
        let (stat, len) = (dirs.regular_file(path)?, dirs.fs.stat(mounted).ok()?.len);
        let recorded = recorded_checksums(dirs, path, &stat, &dirs.hops(path));
        let is_other_version = dirs.fs.published_sha256(mounted).is_some_and(|published| {
            !recorded.is_empty() && recorded.iter().all(|record| record.sha256 != published)
        });
        let is_changed = || ChangedTensors::of_file(dirs, path).is_some();
        if is_other_version || is_changed() || stat.len > len || stat.len == 0 {
            None
        } else if dirs.regular_file(&aria2_control_of(path)).is_some() {
            Some(Progress::Begun(written_bytes(&stat)))
        } else if stat.len < len {
            Some(Progress::Begun(stat.len))
        } else {
            Some(Progress::Whole)
        }
    }

    fn under_other_name(&self, path: &Path) -> Option<Progress> {
        let dirs = &self.dirs;
        if is_named_as_blob(path) {
            return None;
        }
        let own = [OwnFile::DownloadOutput, OwnFile::Partial].map(|kind| kind.of(path));
        let written =
            own.iter().find_map(|own| dirs.regular_file(own)).map(|it| written_bytes(&it));
        let bytes = written.or_else(|| Some(unfinished_download_of(dirs, path)?.1.len));
        bytes.filter(|&bytes| bytes > 0).map(Progress::Begun)
    }
}
