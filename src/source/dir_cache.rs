//! The folders around a model, each read once however many shards and models ask about it.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::display::Size;
use crate::remedy::{Flag, phrase};
use crate::storage::{Capabilities, FileKind, FileSystem, Stat, folder_of, if_exists};
use crate::threads::lock;
use crate::{Code, Finding};

/// Linux gives up on a chain of links at the same length.
const MAX_LINK_HOPS: usize = 40;

pub(crate) struct DirCache<'fs> {
    pub fs: &'fs dyn FileSystem,
    memory: Arc<DirMemory>,
    problems: RefCell<Vec<Finding>>,
}

/// What has been read of the folders. All the models of a run can share it.
#[derive(Default)]
pub(crate) struct DirMemory(Mutex<HashMap<(TypeId, PathBuf), Remembered>>);

/// An answer, with the problems that came up on the way to it.
type Remembered = (Arc<dyn Any + Send + Sync>, Vec<Finding>);

impl<'fs> DirCache<'fs> {
    pub fn new(fs: &'fs dyn FileSystem) -> Self {
        Self::sharing(fs, &Arc::default())
    }

    /// A cache for one of several models.
    pub fn sharing(fs: &'fs dyn FileSystem, memory: &Arc<DirMemory>) -> Self {
        Self { fs, memory: memory.clone(), problems: RefCell::default() }
    }

    pub fn with_own_problems(&self) -> Self {
        Self::sharing(self.fs, &self.memory)
    }

    /// Computes the answer for a path only once. The type of the answer stands for the question, so
    /// no two questions may share one. Every model that asks hears of the problems behind the answer,
    /// because they may have hidden its checksum too.
    pub fn remember<T: Any + Send + Sync>(
        &self,
        path: &Path,
        compute: impl FnOnce() -> T,
    ) -> Arc<T> {
        let question = (TypeId::of::<T>(), path.to_owned());
        let known = lock(&self.memory.0).get(&question).cloned();
        let (answer, raised) = known.unwrap_or_else(|| {
            let earlier = self.problems.take();
            let entry: Remembered = (Arc::new(compute()), self.problems.replace(earlier));
            lock(&self.memory.0).insert(question, entry.clone());
            entry
        });
        let mut problems = self.problems.borrow_mut();
        for problem in raised {
            if !problems.contains(&problem) {
                problems.push(problem);
            }
        }
        answer.downcast().expect("an answer is stored under its own type")
    }

    /// Look-ups that failed since the last call. Any of them may have hidden a checksum.
    pub fn take_problems(&self) -> Vec<Finding> {
        self.problems.take()
    }

    /// The result of a look-up that may well find nothing, or a folder that is not ours to read.
    pub fn optional<T>(&self, path: &Path, result: io::Result<T>) -> Option<T> {
        use io::ErrorKind::{InvalidFilename, PermissionDenied};
        if_exists(result).unwrap_or_else(|error| {
            if !matches!(error.kind(), PermissionDenied | InvalidFilename) {
                self.problems.borrow_mut().push(Finding::io("read", path, &error));
            }
            None
        })
    }

    /// Sorted; empty if there is no such folder.
    pub fn names_in(&self, folder: &Path) -> Arc<Vec<OsString>> {
        self.remember(folder, || self.optional(folder, self.fs.list(folder)).unwrap_or_default())
    }

    /// The names in a folder that start with these bytes.
    pub fn names_starting(&self, folder: &Path, start: &[u8]) -> Vec<OsString> {
        let names = self.names_in(folder);
        let first = names.partition_point(|name| name.as_encoded_bytes() < start);
        let fitting = names[first..].iter().take_while(|n| n.as_encoded_bytes().starts_with(start));
        fitting.cloned().collect()
    }

    /// Whether the listing of the path's folder has its name.
    pub fn has_name(&self, path: &Path) -> bool {
        let Some(name) = path.file_name() else { return false };
        self.names_in(folder_of(path)).binary_search_by(|other| other.as_os_str().cmp(name)).is_ok()
    }

    /// The path with its last name spelled as its folder lists it.
    ///
    /// Windows, macOS and exFAT open a file by its name in any letter case. Its other shards and its
    /// line in a checksum list are found only by the real name.
    pub fn as_listed(&self, path: &Path) -> PathBuf {
        let Some(name) = path.file_name().and_then(OsStr::to_str) else { return path.into() };
        let is_local = Capabilities::of(path).has_neighbours;
        if !is_local || self.has_name(path) || self.fs.stat_link(path).is_err() {
            return path.into();
        }
        let wanted = name.to_lowercase();
        let names = self.names_in(folder_of(path));
        match names.iter().find(|listed| listed.to_string_lossy().to_lowercase() == wanted) {
            Some(listed) => path.with_file_name(listed),
            None => path.into(),
        }
    }

    pub fn regular_file(&self, path: &Path) -> Option<Stat> {
        self.optional(path, self.fs.stat(path)).filter(|stat| stat.kind == FileKind::File)
    }

    /// Parses a downloader's record. If it is longer than `limit`, or this user may not read it,
    /// a warning says so.
    pub fn read_record<T>(
        &self,
        path: &Path,
        limit: u64,
        parse: impl FnOnce(&mut dyn Read) -> io::Result<T>,
    ) -> Option<T> {
        if self.regular_file(path)?.len > limit {
            self.problems.borrow_mut().push(unread_record(path, &format!("over {}", Size(limit))));
            return None;
        }
        match self.fs.open_stream(path).and_then(|source| parse(&mut source.take(limit))) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let warning = Finding::io("read checksums from", path, &error).into_warning();
                self.problems.borrow_mut().push(warning);
                None
            }
            result => self.optional(path, result),
        }
    }

    /// The absolute path with its folder resolved and its own name kept.
    pub fn absolute(&self, path: &Path) -> Option<PathBuf> {
        let folder = folder_of(path);
        let real = self.remember(folder, || self.optional(folder, self.fs.canonical(folder)));
        Some(real.as_deref()?.join(path.file_name()?))
    }

    /// The path, then each link's target in turn. A cache says things in the names along the way
    /// that the final target's name does not.
    pub fn hops(&self, path: &Path) -> Vec<PathBuf> {
        if !Capabilities::of(path).has_neighbours {
            return Vec::new();
        }
        let follow = |link: &PathBuf| {
            self.optional(link, self.fs.stat_link(link))
                .filter(|stat| stat.kind == FileKind::Symlink)?;
            let target = self.optional(link, self.fs.read_link(link))?;
            self.absolute(&folder_of(link).join(target))
        };
        let resolved = std::iter::successors(self.absolute(path), follow).take(MAX_LINK_HOPS);
        // A folder that was moved to another disk and linked back has its records above the link.
        let goes_up = path.components().any(|component| component == Component::ParentDir);
        let as_typed = std::path::absolute(path).ok().filter(|_| !goes_up);
        let mut hops: Vec<_> = as_typed.into_iter().chain(resolved).collect();
        hops.dedup();
        hops
    }
}

/// The warning for a downloader's record that exceeds a limit.
pub(super) fn unread_record(path: &Path, excess: &str) -> Finding {
    let predicate = format!("was not read for checksums: it has {excess}");
    Finding::about(path, Code::BadChecksumList, predicate)
        .hint(phrase!["give the checksums with ", Flag::Checksums, " FILE"])
        .into_warning()
}
