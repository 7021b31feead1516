//! The names that a model's files should have: those of its publisher, and those that llama.cpp needs.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::{Model, ModelKind};
use crate::discover::{Candidate, member_name, original_path, shard_name_within};
use crate::display::Escaped;
use crate::source::{
    DirCache, NameStyle, is_named_as_blob, usual_shard_name, without_gguf_extension,
};
use crate::storage::Capabilities;
use crate::{Code, Finding};

impl Model {
    /// For each of its files, the other paths that a checksum of that file may be recorded under.
    pub fn published_paths(&self, dirs: &DirCache<'_>) -> HashMap<&Path, Vec<PathBuf>> {
        let naming = self.files.iter().find_map(|file| member_name(&file.path));
        let stem = self.stem();
        let numbers: HashMap<_, _> =
            self.shards.iter().map(|shard| (shard.files.start, shard.number)).collect();
        // A file that exists under such a path may be another model's, and then so is its checksum.
        // The exception is a copy that this model leaves out, about which it has a warning.
        let warnings = self.findings.iter().filter(|finding| !finding.is_error());
        let own_copies: HashSet<_> = warnings.filter_map(|f| f.file.as_deref()).collect();
        let is_ours = |path: &Path| own_copies.contains(path) || dirs.regular_file(path).is_none();

        let mut by_file = HashMap::new();
        for (index, file) in self.files.iter().enumerate() {
            let name = member_name(&file.path).or_else(|| {
                // The inputs of an unfinished job have no headers here, but they are in order.
                let by_position = self.shards.is_empty().then_some(index as u64 + 1);
                Some(naming.as_ref()?.with_index(numbers.get(&index).copied().or(by_position)?))
            });
            let mut paths = match name.filter(|name| name.family.style == NameStyle::Shard) {
                Some(name) => {
                    let name = name.with_stem(&stem);
                    let names = [name.sibling(name.index), name.usual_name()];
                    names.map(|name| file.path.with_file_name(name)).to_vec()
                }
                None => Vec::from_iter(original_path(&file.path)),
            };
            paths.dedup();
            paths.retain(|path| *path != file.path && is_ours(path));
            by_file.insert(&*file.path, paths);
        }
        by_file
    }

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

    /// A warning for each shard that llama.cpp would not find under its name.
    pub fn misnamed_shards(&self) -> Vec<Finding> {
        // These errors say something else about the names, or put the numbers in doubt.
        let explains_names = |finding: &Finding| {
            use Code::{DownloadUnfinished, ShardSwapped, ShardsConcatenated, StaleSplitKeys};
            matches!(
                finding.code,
                ShardSwapped | ShardsConcatenated | StaleSplitKeys | DownloadUnfinished
            )
        };
        let is_lone = self.files.len() == 1 && member_name(&self.files[0].path).is_none();
        if self.kind != ModelKind::Shards
            || self.expected_files < 2
            || is_lone
            // Ollama makes links with the right names when it runs the model.
            || self.files.iter().any(|file| is_named_as_blob(&file.path))
            || self.findings.iter().any(explains_names)
        {
            return Vec::new();
        }
        let (stem, total) = (self.stem(), self.expected_files as u64);
        let (mut warnings, damaged) = (Vec::new(), self.replaced_files());
        for shard in &self.shards {
            let (path, name) = (self.path_of(shard), usual_shard_name(&stem, shard.number, total));
            if path.file_name() == Some(&name) {
                continue;
            }
            let predicate = format!(
                "is shard {} of {total}, but llama.cpp cannot find it under this name",
                shard.number
            );
            let replaces_a_file = damaged.contains(&*path.with_file_name(&name));
            let name = Escaped::path(&name);
            let hint = if !Capabilities::of(path).can_change {
                format!("save it as {name}")
            } else if replaces_a_file {
                format!("first move the damaged {name} away; then give this file that name")
            } else if self.has_taken_names {
                format!(
                    "first move these shards to a folder of their own; there, rename it to {name}"
                )
            } else {
                format!("rename it to {name}")
            };
            let mut warning = Finding::about(path, Code::ShardMisnamed, predicate).hint(hint);
            if self.guessed.iter().any(|guessed| guessed == path) {
                warning = warning.detail("first make sure that it is not from another model");
            }
            warnings.push(warning.into_warning().refused_by_llama_cpp());
        }
        warnings
    }

    /// The damaged files in whose place a copy is used.
    fn replaced_files(&self) -> HashSet<&Path> {
        let replaced = self.findings.iter().filter(|f| f.needs_no_download && !f.is_error());
        replaced.filter_map(|finding| finding.file.as_deref()).collect()
    }

    /// Whether a file that is not one of this model's has a name that one of its shards should have.
    pub(super) fn find_taken_names(&self, dirs: &DirCache<'_>) -> bool {
        if self.kind != ModelKind::Shards {
            return false;
        }
        let (stem, total) = (self.stem(), self.expected_files as u64);
        let replaceable = self.replaced_files();
        self.shards.iter().any(|shard| {
            let path = self.path_of(shard);
            let proper = path.with_file_name(usual_shard_name(&stem, shard.number, total));
            proper != path
                && Capabilities::of(path).has_neighbours
                && !replaceable.contains(&*proper)
                && dirs.has_name(&proper)
        })
    }

    /// What the names of the shards should start with.
    pub fn stem(&self) -> Vec<u8> {
        let of_whole = without_gguf_extension(Path::new(&self.merged_name));
        let of_whole = of_whole.as_os_str().as_encoded_bytes();
        let names = || self.files.iter().filter_map(|file| shard_name_within(&file.path));
        let shortest = names().min_by_key(|name| name.family.stem().len());
        let Some(stem) = shortest.as_ref().map(|name| name.family.stem()) else {
            return of_whole.to_vec();
        };
        // If each shard has a prefix of its own, only the name of the whole is without one.
        let have_prefixes = names().any(|name| name.family.stem() != stem);
        if have_prefixes && stem.ends_with(of_whole) { of_whole.to_vec() } else { stem.to_vec() }
    }
}
