//! Finds, among the paths in a list, those that fit a file best.
//!
//! Downloads get moved and lists are made on other systems, so paths are compared from their ends,
//! whatever the separator and the letter case.

use std::cmp::Reverse;
use std::ops::Range;
use std::path::Path;

/// The folders of a path, then its name.
pub(super) fn components(path: &[u8]) -> Vec<Vec<u8>> {
    let parts = path.split(|byte| b"/\\".contains(byte));
    parts.filter(|part| !matches!(*part, b"" | b"." | b"-")).map(<[u8]>::to_vec).collect()
}

pub(super) fn lower_components(path: &[u8]) -> Vec<Vec<u8>> {
    components(&path.to_ascii_lowercase())
}

/// The last component in lower case. Paths can fit each other only if this is the same.
pub(super) fn lower_case_name(path: &[u8]) -> Option<Vec<u8>> {
    lower_components(path).pop()
}

/// A path as a list gives it.
pub(super) struct ListedPath {
    /// The index of the entry or line that has it.
    pub entry: usize,
    pub text: Vec<u8>,
    /// Whether the path is what is left of a line without spaces, quotes or a remark around it.
    is_guess: bool,
    /// The components in lower case, the name first. The index is sorted by this.
    key: Vec<Vec<u8>>,
    /// How well the best file of a tree fits this path. No file that fits worse may use it.
    best_fit: Option<PathFit>,
}

/// How many components a file shares with a path, and then how near the file is to the root.
type PathFit = (usize, Reverse<usize>);

impl ListedPath {
    pub fn new(text: &[u8], is_guess: bool, entry: usize) -> Self {
        Self { entry, text: text.into(), is_guess, key: key_of(text), best_fit: None }
    }

    /// Whether [`PathIndex::reserve_for`] has found a file for this path.
    pub fn is_reserved(&self) -> bool {
        self.best_fit.is_some()
    }
}

fn key_of(path: &[u8]) -> Vec<Vec<u8>> {
    lower_components(path).into_iter().rev().collect()
}

/// How well a listed path fits a file's. Greater is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Closeness {
    same_case: bool,
    /// How many components, from the end, are the same.
    shared: usize,
    whole: bool,
    /// Whether the name is also the same byte for byte, with any odd characters at its ends.
    verbatim: bool,
}

#[derive(Default)]
pub(super) struct PathIndex {
    pub paths: Vec<ListedPath>,
}

impl PathIndex {
    /// Equal paths keep their order. A path with no name in it is dropped.
    pub fn new(mut paths: Vec<ListedPath>) -> Self {
        paths.retain(|path| !path.key.is_empty());
        paths.sort_by(|a, b| a.key.cmp(&b.key));
        Self { paths }
    }

    /// The paths that fit the file best. They all fit it equally well.
    pub fn closest(&self, file: &Path) -> Vec<&ListedPath> {
        let allows = |&(index, fit): &(usize, PathFit)| self.paths[index].best_fit <= Some(fit);
        let allowed = self.best_fits(file).into_iter().filter(allows);
        allowed.map(|(index, _)| &self.paths[index]).collect()
    }

    /// The most components that any path shares with the file. With 0, none has its name.
    pub fn most_shared(&self, file: &Path) -> usize {
        self.narrowing_ranges(&key_of(bytes_of(file))).len()
    }

    /// Keeps each path for the files among these that fit it best. In a tree, many folders have a
    /// `model.gguf`, and one that is not listed must not be held to the checksum of another.
    pub fn reserve_for<'f>(&mut self, files: impl IntoIterator<Item = &'f Path>) {
        for file in files {
            for (index, fit) in self.best_fits(file) {
                self.paths[index].best_fit = self.paths[index].best_fit.max(Some(fit));
            }
        }
    }

    /// The range of the paths that share one component with the key, then two, and so on.
    fn narrowing_ranges(&self, key: &[Vec<u8>]) -> Vec<Range<usize>> {
        let mut ranges = Vec::new();
        let mut range = 0..self.paths.len();
        for (depth, component) in key.iter().enumerate() {
            let paths = &self.paths[range.clone()];
            let start = paths.partition_point(|path| path.key.get(depth) < Some(component));
            let end = paths.partition_point(|path| path.key.get(depth) <= Some(component));
            if start == end {
                break;
            }
            range = range.start + start..range.start + end;
            ranges.push(range.clone());
        }
        ranges
    }

    fn best_fits(&self, file: &Path) -> Vec<(usize, PathFit)> {
        let text = bytes_of(file);
        let (key, name) = (key_of(text), components(text).pop());
        let exact_name = file.file_name().map(|name| name.as_encoded_bytes());
        let closeness = |index: usize| {
            let path = &self.paths[index];
            let shared = path.key.iter().zip(&key).take_while(|(a, b)| a == b).count();
            let whole = shared == path.key.len();
            let has_exact_name = path.text.rsplit(|&byte| byte == b'/').next() == exact_name;
            let verbatim = whole && has_exact_name && !path.is_guess;
            Closeness { same_case: components(&path.text).pop() == name, shared, whole, verbatim }
        };
        // A wider range can hold a better path only if that has the name in the right letter case.
        let mut best = (None, 0..0);
        for range in self.narrowing_ranges(&key).into_iter().rev() {
            best = (range.clone().map(closeness).max(), range);
            if best.0.is_some_and(|closeness| closeness.same_case) {
                break;
            }
        }
        let (Some(best), range) = best else { return Vec::new() };
        let fit = (best.shared, Reverse(key.len()));
        range.filter(|&index| closeness(index) == best).map(|index| (index, fit)).collect()
    }
}

pub(super) fn bytes_of(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}
