//! Finds the store that an address names, and asks the stores about local files.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::dir_cache::DirCache;
use super::hub::HubStore;
use super::hub::cache::origin_of;
use super::ollama::{OllamaStore, advice};
use super::overlay::Overlay;
use super::plain_path::unsafe_path;
use super::store::{Attempt, FILES_AT_ONCE, Listing, Mounted, Pin, Store, StoreChecksum, is_hash};
use super::web::WebStore;
use crate::display::Escaped;
use crate::error::{IoContext, Result};
use crate::format::{Header, ReadError};
use crate::storage::{
    Capabilities, FileSystem, OLLAMA_SCHEME, SourceReader, Stat, has_scheme, is_address,
};
use crate::threads::try_each;
use crate::{Code, Finding};

/// Bounds the memory of fetching ahead. A longer header is still read, on its own.
const LONGEST_FETCHED_AHEAD: u64 = 64 << 20;

/// The stores that keep files on this machine.
const WITH_FOLDERS: [&dyn Store; 2] = [&OllamaStore, &HubStore];

pub(crate) fn store_of(path: &Path) -> &'static dyn Store {
    if !is_address(path) {
        &FolderStore
    } else if has_scheme(path, OLLAMA_SCHEME) {
        &OllamaStore
    } else if HubStore::has(path) {
        &HubStore
    } else {
        &WebStore
    }
}

/// The user's own folders, whose paths need no mounting.
struct FolderStore;

impl Store for FolderStore {
    fn resolve(&self, _: &Overlay<'_>, path: &Path, _: &[Pin]) -> Result<Mounted> {
        Ok(Mounted { paths: vec![path.into()], commit: None })
    }

    fn can_mean(&self, _: &Path, _: &Path) -> bool {
        false
    }

    /// The name of a local file is valid on this system, whatever it holds.
    fn path_in_download(&self, _: &Path, file: &Path) -> Result<PathBuf> {
        let name = file.file_name().ok_or_else(|| unsafe_path(file, &file.to_string_lossy()))?;
        Ok(name.into())
    }

    fn refusal(&self, _: &Path, _: Attempt) -> Option<Finding> {
        None
    }
}

/// The arguments, with each address replaced by the first file of its model. The other files are
/// found beside that one, so that any that are missing get their names.
pub(crate) fn mount_all(fs: &Overlay<'_>, arguments: &[PathBuf], pins: &[Pin]) -> Result<Mounted> {
    let mut all = Mounted::default();
    for argument in arguments {
        let Mounted { mut paths, commit } = store_of(argument).resolve(fs, argument, pins)?;
        all.commit = commit.or(all.commit);
        if is_address(argument) {
            if all.paths.contains(&paths[0]) {
                continue;
            }
            fetch_headers(fs, &paths)?;
        }
        all.paths.push(paths.swap_remove(0));
    }
    Ok(all)
}

/// Every model at or below the address. Those that it has mounted have their headers fetched.
pub(crate) fn list_models(fs: &Overlay<'_>, address: &Path) -> Result<Listing> {
    let listing = store_of(address).list(fs, address)?;
    if let Listing::Files(models) = &listing {
        fetch_headers(fs, &models.concat())?;
    }
    Ok(listing)
}

/// The [`Store::companions`] of a model, with their headers fetched.
pub(crate) fn mount_companions(
    fs: &Overlay<'_>,
    address: &Path,
    mounted: &[PathBuf],
) -> Result<Vec<Vec<PathBuf>>> {
    let companions = store_of(address).companions(fs, address, mounted)?;
    fetch_headers(fs, &companions.concat())?;
    Ok(companions)
}

pub(crate) fn fetch_headers(fs: &Overlay<'_>, files: &[PathBuf]) -> Result<()> {
    try_each(FILES_AT_ONCE, files, |file, (): &mut ()| fetch_header(fs, file))
}

/// What is wrong with the header itself is for opening the model to say.
fn fetch_header(fs: &Overlay<'_>, path: &Path) -> Result<()> {
    let source = fs.open_for_header(path).or_cannot("read", path)?;
    match Header::read(SourceReader::new(&*source).take(LONGEST_FETCHED_AHEAD), source.len()) {
        // The copy in the cache may be damaged where the published file is not.
        Err(_) if skip_damaged_copy(fs, path) => fetch_header(fs, path),
        Err(ReadError::Io(error)) if error.kind() != io::ErrorKind::UnexpectedEof => {
            Err(error).or_cannot("read", path)
        }
        _ => Ok(()),
    }
}

/// Returns whether the file was read from the cache, and is read from its server from now on.
fn skip_damaged_copy(fs: &Overlay<'_>, path: &Path) -> bool {
    let Some(copy) = fs.stored_copy(path) else { return false };
    if !fs.turn_to_server(path) {
        return false;
    }
    let predicate = "was read from the server, because its copy in the cache is damaged";
    let warning = Finding::about(path, Code::StoredCopy, predicate)
        .detail(format!("that copy is {}", Escaped::path(&copy)));
    fs.warn(with_advice(warning, path, &copy));
    true
}

/// What the stores recorded of a file. `hops` are the names that the file goes by.
pub(crate) fn recorded_checksums(
    dirs: &DirCache<'_>,
    file: &Path,
    stat: &Stat,
    hops: &[PathBuf],
) -> Vec<StoreChecksum> {
    let mut records = Vec::new();
    if let Some(sha256) = dirs.fs.published_sha256(file) {
        records.push(StoreChecksum::new(sha256, store_of(file).origin_of_checksum(file)));
    } else if let Some(copy) = dirs.fs.stored_copy(file) {
        // Offline, a cache without links has the checksum only in the listing that it has saved.
        records.extend(store_of(file).checksums(dirs, &copy, stat));
    }
    for hop in hops {
        records.extend(WITH_FOLDERS.iter().flat_map(|store| store.checksums(dirs, hop, stat)));
    }
    records
}

/// What the store that has this local file calls its model.
pub(crate) fn display_name(dirs: &DirCache<'_>, file: &Path) -> Option<String> {
    WITH_FOLDERS.iter().find_map(|store| store.display_name(dirs, file))
}

/// The repository of a store that this local path lies in. No link is followed.
pub(crate) fn stored_repo(path: &Path) -> Option<String> {
    WITH_FOLDERS.iter().find_map(|store| store.repo_of(path))
}

/// Whether a store believes this file without reading it. Where links are not possible, the Hub's
/// cache has plain files in its snapshots.
pub(crate) fn is_in_store(real: &Path) -> bool {
    is_blob(real) || stored_repo(real).is_some()
}

/// Whether the file is named by a hash, as a store names its blobs.
pub(crate) fn is_blob(real: &Path) -> bool {
    let name = real.file_name().unwrap_or_default().to_string_lossy();
    let hash = name.strip_prefix("sha256-").or(name.strip_prefix("sha256:"));
    let is_in_blobs = real.ancestors().take(3).any(|folder| folder.ends_with("blobs"));
    hash.is_some_and(is_hash) || is_in_blobs && is_hash(&name)
}

/// The findings that say that a file holds the wrong bytes.
const WRONG_CONTENT: [Code; 14] = [
    Code::NotGguf,
    Code::UnsupportedVersion,
    Code::BadHeader,
    Code::LimitExceeded,
    Code::Truncated,
    Code::TrailingBytes,
    Code::DownloadUnfinished,
    Code::DownloadRestarted,
    Code::ShardDuplicate,
    Code::ShardForeign,
    Code::BadSplitKey,
    Code::CountMismatch,
    Code::DuplicateTensor,
    Code::TensorOverlap,
];

/// Another download cannot help if the wrong bytes were read straight from the server.
pub(crate) fn adapt_to_server(finding: &mut Finding) {
    let Some(file) = &finding.file else { return };
    let has_wrong_content = finding.is_error() && WRONG_CONTENT.contains(&finding.code);
    if has_wrong_content && !finding.needs_no_download && !Capabilities::of(file).can_change {
        let hint = "it is like this on the server: check the address, or tell its publisher";
        *finding = finding.clone().hint(hint);
    }
}

/// Damage to an address is not the server's if its bytes were read from a store on this machine.
pub(crate) fn adapt_to_stored_copy(fs: &Overlay<'_>, mut finding: Finding) -> Finding {
    let Some(file) = finding.file.clone() else { return finding };
    let is_damage = finding.is_error()
        && (WRONG_CONTENT.contains(&finding.code)
            || matches!(finding.code, Code::ChecksumMismatch | Code::ZeroRun | Code::NotFinite));
    let needs_download =
        is_damage && !finding.needs_no_download && finding.code != Code::DownloadUnfinished;
    let copy = fs.stored_copy(&file).filter(|_| is_damage);
    if let Some(copy) = &copy {
        finding = finding.detail(format!("it was read from {}", Escaped::path(copy)));
    }
    if advice::is_of_ollama(&file) {
        return advice::adapt(finding, &file, needs_download);
    }
    if finding.is_error()
        && finding.code == Code::ShardMissing
        && let Some(hint) = store_of(&file).advice_if_missing()
    {
        return finding.hint(hint);
    }
    if needs_download && let Some(address) = origin_of(&DirCache::new(fs), &file) {
        return with_advice(finding, &address, &file);
    }
    match copy {
        Some(copy) => with_advice(finding, &file, &copy),
        None => finding,
    }
}

/// `copy` is the damaged file on this machine that stands for `address`.
fn with_advice(damage: Finding, address: &Path, copy: &Path) -> Finding {
    if advice::is_of_ollama(copy) {
        return damage.hint(advice::how_to_replace(copy));
    }
    match store_of(address).advice_if_damaged(address) {
        Some(hint) => damage.hint(hint),
        None => damage,
    }
}
