//! Finds the journals of unfinished downloads in a folder, with no help from a server.

use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::job::journal::unless_out_of_reach;
use crate::record::{OwnFile, RepairRequest, Stored, repair_journal};
use crate::source::{store_of, without_secrets};
use crate::storage::{FileKind, FileSystem};

/// The folder of a download may be a home folder with millions of files, so a search has limits.
const DEEPEST: usize = 8;
const MOST_ENTRIES: usize = 200_000;

/// The journals in this very folder whose downloads the address can mean. The folder lies `depth`
/// levels below the one that the user gave. A journal that has no request yet gets an empty one.
pub(super) fn journals_in(
    fs: &dyn FileSystem,
    (folder, depth): (&Path, usize),
    address: &Path,
) -> Result<Vec<(PathBuf, RepairRequest)>> {
    let is_meant = |request: &RepairRequest| {
        let has_address = request.source == without_secrets(address)
            || store_of(address).can_mean(address, &request.first_file);
        has_address && request.download.as_ref().is_some_and(|download| download.depth == depth)
    };
    let mut found = Vec::new();
    for path in entries_of(fs, folder)? {
        if OwnFile::named(&path) != Some(OwnFile::DownloadJournal) {
            continue;
        }
        match repair_journal::read(fs, &path, None)? {
            Stored::Job(job) if is_meant(&job.request) => found.push((path, job.request)),
            Stored::Remnant => found.push((path, RepairRequest::default())),
            _ => {}
        }
    }
    Ok(found)
}

/// The same for the folder and those below it, the nearest first. It ends at the first level that has any.
pub(super) fn journals_below(
    fs: &dyn FileSystem,
    folder: &Path,
    address: &Path,
) -> Result<Vec<(PathBuf, RepairRequest)>> {
    let (mut level, mut found, mut entries) = (vec![folder.to_owned()], Vec::new(), 0);
    for depth in 0..DEEPEST {
        for folder in &level {
            found.extend(journals_in(fs, (folder, depth), address)?);
        }
        if found.iter().any(|(_, request)| request.download.is_some()) || entries > MOST_ENTRIES {
            break;
        }
        let is_hidden = |path: &PathBuf| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
        };
        for folder in std::mem::take(&mut level) {
            for path in entries_of(fs, &folder)?.into_iter().filter(|path| !is_hidden(path)) {
                entries += 1;
                let stat = unless_out_of_reach(fs.stat(&path), &path)?;
                level
                    .extend(stat.is_some_and(|stat| stat.kind == FileKind::Folder).then_some(path));
            }
        }
    }
    Ok(found)
}

/// The empty path is the current folder.
fn entries_of(fs: &dyn FileSystem, folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = fs.list(if folder.as_os_str().is_empty() { ".".as_ref() } else { folder });
    let names = unless_out_of_reach(listed, folder)?.unwrap_or_default();
    Ok(names.into_iter().map(|name| folder.join(name)).collect())
}
