//! The bytes of a published file that other programs hold on this machine, found by its SHA-256.
//!
//! Nothing here reads those bytes, so whoever uses them has to check them.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::dir_cache::DirCache;
use super::hub::cache::cache_roots;
use super::ollama::folder::OllamaFolder;
use super::store::{Sha256, parse_sha256};
use crate::storage::FileSystem;

/// How Hugging Face's client and llama.cpp end the name of a blob that they are downloading.
const UNFINISHED_ENDINGS: [&str; 2] = [".incomplete", ".downloadInProgress"];

/// The `blobs` folder of every model in the Hub's cache.
fn cached_blob_folders(dirs: &DirCache<'_>) -> Vec<PathBuf> {
    let in_root = |root: PathBuf| {
        let repos = dirs.names_starting(&root, b"models--");
        repos.into_iter().map(move |repo| root.join(repo).join("blobs"))
    };
    cache_roots().into_iter().flat_map(in_root).collect()
}

/// A blob for each SHA-256 and length that the Hub's cache or Ollama's store has one of.
pub(super) fn copies_by_checksum(
    fs: &dyn FileSystem,
    wanted: impl Iterator<Item = (Sha256, u64)>,
) -> HashMap<(Sha256, u64), PathBuf> {
    let (wanted, mut copies): (HashSet<_>, _) = (wanted.collect(), HashMap::new());
    if wanted.is_empty() {
        return copies;
    }
    let (dirs, stores) = (DirCache::new(fs), OllamaFolder::all(fs));
    let checksums: HashSet<_> = wanted.iter().map(|(sha256, _)| *sha256).collect();
    for folder in cached_blob_folders(&dirs) {
        for name in dirs.names_in(&folder).iter() {
            let sha256 = parse_sha256(name.as_encoded_bytes()).filter(|s| checksums.contains(s));
            let Some(sha256) = sha256 else { continue };
            if let Some(stat) = dirs.regular_file(&folder.join(name)) {
                copies.entry((sha256, stat.len)).or_insert(folder.join(name));
            }
        }
    }
    for (sha256, len) in wanted {
        let mut blobs = stores.iter().map(|store| store.blob(sha256));
        if let Some(blob) = blobs.find(|blob| blob.has_len(fs, len)) {
            copies.entry((sha256, len)).or_insert(blob.path);
        }
    }
    copies
}

/// A download that another program has not finished.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct UnfinishedCopy {
    pub path: PathBuf,
    /// The parts that are said to be there, in order and at their offsets in the published file.
    pub ranges: Vec<Range<u64>>,
}

impl UnfinishedCopy {
    pub fn bytes(&self) -> u64 {
        self.ranges.iter().map(|range| range.end - range.start).sum()
    }
}

/// The unfinished downloads of a mounted file in the stores of other programs, the fullest first.
pub(crate) fn unfinished_copies(dirs: &DirCache<'_>, mounted: &Path) -> Vec<UnfinishedCopy> {
    let (Some(sha256), Ok(published)) = (dirs.fs.published_sha256(mounted), dirs.fs.stat(mounted))
    else {
        return Vec::new();
    };
    let mut copies = Vec::new();
    for folder in cached_blob_folders(dirs) {
        for name in dirs.names_starting(&folder, format!("{}.", hex::encode(sha256)).as_bytes()) {
            let is_ending = |ending: &&str| name.as_encoded_bytes().ends_with(ending.as_bytes());
            let path = folder.join(&name);
            if UNFINISHED_ENDINGS.iter().any(is_ending)
                && let Some(stat) = dirs.regular_file(&path)
            {
                // A client that writes several ranges at a time leaves holes.
                let whole = |_| Vec::from_iter(Some(0..stat.len));
                let ranges = dirs.fs.stored_ranges(&path).unwrap_or_else(whole);
                copies.push(UnfinishedCopy { path, ranges });
            }
        }
    }
    for blob in OllamaFolder::all(dirs.fs).iter().map(|store| store.blob(sha256)) {
        let (path, ranges) = (blob.partial_path(), blob.downloaded_ranges(dirs));
        copies.push(UnfinishedCopy { path, ranges });
    }
    copies.retain_mut(|copy| {
        let Some(stat) = dirs.regular_file(&copy.path) else { return false };
        copy.ranges.iter_mut().for_each(|range| range.end = range.end.min(stat.len));
        copy.ranges.retain(|range| !range.is_empty());
        stat.len <= published.len && !copy.ranges.is_empty()
    });
    copies.sort_by_key(|copy| Reverse(copy.bytes()));
    copies
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::Overlay;
    use crate::storage::remote::RemoteFile;
    use crate::storage::simulated::{Disk, SimulatedFileSystem};
    use crate::storage::with_suffix;

    #[test]
    fn unfinished_downloads_are_found_in_every_store_with_what_they_hold() {
        let (sha256, mut disk) = ([7; 32], Disk::default());
        let cached = |repo: &str, ending: &str| {
            cache_roots()[0].join(format!("models--{repo}/blobs/{}{ending}", hex::encode(sha256)))
        };
        disk.put(cached("a--b", ".incomplete"), &[1; 10]);
        disk.put(cached("a--b", ".0a1b2c3d.incomplete"), &[1; 20]);
        disk.put(cached("c--d", ".downloadInProgress"), &[1; 30]);
        disk.put(cached("too--long", ".incomplete"), &[1; 101]);
        disk.put(cached("a--b", ".lock"), &[1; 5]);
        let empty = SimulatedFileSystem::new(Disk::default());
        let partial = OllamaFolder::all(&empty)[0].blob(sha256).partial_path();
        disk.put(&partial, &[1; 100]);
        let parts = [(0, 25, 25), (25, 25, 10), (50, 25, 26), (75, 50, 40)];
        for (n, (offset, size, done)) in parts.into_iter().enumerate() {
            let text = format!(r#"{{"N":{n},"Offset":{offset},"Size":{size},"Completed":{done}}}"#);
            disk.put(with_suffix(&partial, &format!("-{n}")), text.as_bytes());
        }
        disk.put(with_suffix(&partial, "-4"), b"{");

        let (local, mounted) = (SimulatedFileSystem::new(disk), Path::new("hf://a/b/m.gguf"));
        let fs = Overlay::new(&local, &());
        fs.mount(RemoteFile::in_store(mounted.into(), "/absent".into(), 100, sha256));
        let copies = unfinished_copies(&DirCache::new(&fs), mounted);
        assert_eq!(Vec::from_iter(copies.iter().map(UnfinishedCopy::bytes)), [60, 30, 20, 10]);
        assert_eq!(copies[0], UnfinishedCopy { path: partial, ranges: vec![0..35, 75..100] });
    }
}
