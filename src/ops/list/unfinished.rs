//! Finds the files that a downloader or a job has begun in a folder.

use std::path::Path;

use super::report::UnfinishedFile;
use crate::discover::{Folder, aria2_control_of, finished_path, is_named_as_gguf};
use crate::record::OwnFile;
use crate::source::is_named_as_blob;
use crate::storage::{FileKind, FileSystem, Stat};

pub(super) fn unfinished_in(fs: &dyn FileSystem, folder: &Folder) -> Vec<UnfinishedFile> {
    let unfinished = folder.files.iter().filter_map(|name| {
        let path = folder.path.join(name);
        let measure = measure_of(fs, folder, &path)?;
        let stat = fs.stat(&path).ok().filter(|stat| stat.kind == FileKind::File)?;
        Some(UnfinishedFile { bytes: measure(&stat), path })
    });
    unfinished.collect()
}

/// Some programs give a file its full length at once, and fill it in any order.
pub(super) fn written_bytes(stat: &Stat) -> u64 {
    stat.len.min(stat.allocated)
}

/// How to tell the size of this file, if it is an unfinished model.
fn measure_of(fs: &dyn FileSystem, folder: &Folder, path: &Path) -> Option<fn(&Stat) -> u64> {
    if is_named_as_blob(path) {
        // Ollama's other files with `-partial` in their names only record its progress.
        return path.as_os_str().as_encoded_bytes().ends_with(b"-partial").then_some(written_bytes);
    }
    if finished_path(path).is_some() {
        // The Hub's clients name a download by a hash, whatever it holds.
        let is_of_hub = folder.path.ends_with("blobs") || path.extension()? == "incomplete";
        let may_be_gguf = is_named_as_gguf(path) || is_of_hub && !has_other_format(fs, path);
        return may_be_gguf.then_some(|stat| stat.len);
    }
    if matches!(
        OwnFile::named(path),
        Some(
            OwnFile::Partial
                | OwnFile::DownloadOutput
                | OwnFile::RepairOutput
                | OwnFile::EditOutput
        )
    ) {
        return is_named_as_gguf(&path.with_extension("")).then_some(written_bytes);
    }
    let control = aria2_control_of(path).file_name()?.to_owned();
    (is_named_as_gguf(path) && folder.files.binary_search(&control).is_ok())
        .then_some(written_bytes)
}

/// Whether the file starts as safetensors, a PyTorch archive or Parquet does.
fn has_other_format(fs: &dyn FileSystem, path: &Path) -> bool {
    let is_file = fs.stat(path).is_ok_and(|stat| stat.kind == FileKind::File);
    let start = if is_file { fs.read_start(path, 10).unwrap_or_default() } else { Vec::new() };
    start.get(8..) == Some(b"{\"") || start.starts_with(b"PK\x03\x04") || start.starts_with(b"PAR1")
}
