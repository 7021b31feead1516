//! Small ways in which a fetch looks at local files.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::discover::InputFile;
use crate::engine::context::Engine;
use crate::error::{IoContext, Result};
use crate::job::Metadata;
use crate::storage::{FileSystem, IoMode, READ_BACK_LEN, Source, Stat, folder_of};
use crate::{Error, Finding};

pub(super) fn input_file(path: &Path, stat: Stat) -> InputFile {
    InputFile { path: path.to_owned(), stat, is_link: false }
}

pub(super) fn read_range(fs: &dyn FileSystem, path: &Path, range: Range<u64>) -> Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    let source = fs.open(path, IoMode::Buffered);
    source.and_then(|source| source.read_at(range.start, &mut bytes)).or_cannot("read", path)?;
    Ok(bytes)
}

/// Whether the file has the bytes of `prefix` from `from` on, as far as both go. A prefix can be long,
/// so it is compared a part at a time.
pub(super) fn agrees_with(file: &dyn Source, prefix: &[u8], from: usize) -> io::Result<bool> {
    agrees_by(file, prefix, from, |ours, theirs| ours == theirs)
}

/// The same, where `agree` compares a part of the file with as much of the prefix.
pub(super) fn agrees_by(
    file: &dyn Source,
    prefix: &[u8],
    from: usize,
    agree: impl Fn(&[u8], &[u8]) -> bool,
) -> io::Result<bool> {
    let end = file.len().min(prefix.len() as u64) as usize;
    for at in (from..end).step_by(READ_BACK_LEN) {
        let mut part = vec![0; READ_BACK_LEN.min(end - at)];
        file.read_at(at as u64, &mut part)?;
        if !agree(&part, &prefix[at..at + part.len()]) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Where the bytes of `path` are or should be. The last link may lead to a file that is missing.
pub(crate) fn behind_links(fs: &dyn FileSystem, path: &Path) -> PathBuf {
    const MOST_LINKS: usize = 40;
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        let Ok(target) = fs.read_link(&path) else { break };
        path = folder_of(&path).join(target);
    }
    path
}

/// For the journal and the undo file, which hold bytes of the model.
pub(super) fn metadata_for_records(fs: &dyn FileSystem, places: &[PathBuf]) -> Result<Metadata> {
    let mut sources = Vec::new();
    for place in places {
        sources.extend(fs.target(place)?.map(|stat| (&**place, stat.permissions)));
    }
    Metadata::of_sources(fs, sources)
}

pub(super) fn in_the_way(path: &Path) -> Error {
    Finding::in_the_way(path).hint("move it away").into()
}

/// On a full disk, about this much is moved from the journal to the files at a time.
pub(super) fn window_len(engine: Engine<'_>) -> u64 {
    engine.tuning.chunk as u64 / 2
}
