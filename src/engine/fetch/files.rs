//! Every way in which a fetch reaches a file. Apart from `swap.rs`, nothing else in this folder opens
//! a file for writing, renames it or removes it.

use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::engine::context::Engine;
use crate::error::{IoContext, Result};
use crate::job::{Metadata, replace_small_file};
use crate::model::InputFile;
use crate::storage::{FileSystem, IoMode, Open, Sink, Stat, folder_of, if_exists};
use crate::{Error, Finding};

/// Whether anything has this name, even a link that leads nowhere.
pub(super) fn is_taken(fs: &dyn FileSystem, path: &Path) -> Result<bool> {
    Ok(if_exists(fs.stat_link(path)).or_cannot("check", path)?.is_some())
}

pub(crate) fn stat_if_there(fs: &dyn FileSystem, path: &Path) -> Result<Option<Stat>> {
    if_exists(fs.stat(path)).or_cannot("check", path)
}

pub(super) fn input_file(path: &Path, stat: Stat) -> InputFile {
    InputFile { path: path.to_owned(), stat, is_link: false }
}

pub(super) fn read_range(fs: &dyn FileSystem, path: &Path, range: Range<u64>) -> Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    let source = fs.open(path, IoMode::Buffered);
    source.and_then(|source| source.read_at(range.start, &mut bytes)).or_cannot("read", path)?;
    Ok(bytes)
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
        sources.extend(stat_if_there(fs, place)?.map(|stat| (&**place, stat.permissions)));
    }
    Metadata::of_sources(fs, sources)
}

pub(super) fn in_the_way(path: &Path) -> Error {
    Finding::in_the_way(path).hint("move it away").into()
}

/// Opens a file only to read it back. An interrupted run may have left some of it in the cache.
pub(super) fn open_synced(fs: &dyn FileSystem, path: &Path) -> Result<Box<dyn Sink>> {
    let sink = fs.open_sink(path, Open::ReadOnly, IoMode::Buffered).or_cannot("open", path)?;
    sink.sync().or_cannot("sync", path)?;
    Ok(sink)
}

/// Why a file is opened for writing.
pub(super) enum WritePurpose<'m> {
    /// The file must not exist yet.
    Create(&'m Metadata),
    /// To write over bytes of a model's file.
    Overwrite,
    /// To add records to a log. All that follows this length is cut off.
    AppendAfter(u64),
}

pub(super) fn open_to_write(
    fs: &dyn FileSystem,
    path: &Path,
    purpose: WritePurpose<'_>,
) -> Result<Box<dyn Sink>> {
    match purpose {
        WritePurpose::Create(metadata) => metadata.create(fs, path),
        WritePurpose::Overwrite => {
            fs.open_sink(path, Open::UpdateReadOnly, IoMode::Buffered).or_cannot("open", path)
        }
        WritePurpose::AppendAfter(len) => {
            let sink = fs.open_sink(path, Open::Update, IoMode::Buffered);
            sink.and_then(|sink| sink.set_len(len).map(|()| sink)).or_cannot("write", path)
        }
    }
}

/// Gives a small file new bytes, or makes it. It takes its metadata from `like`.
pub(super) fn replace(fs: &dyn FileSystem, path: &Path, bytes: &[u8], like: &Path) -> Result<()> {
    replace_small_file(fs, path, bytes, &Metadata::of_replaced(fs, like)?)
}

/// The new name must be free.
pub(super) fn rename(fs: &dyn FileSystem, from: &Path, to: &Path) -> Result<()> {
    fs.rename(from, to, false).or_cannot("rename", from)
}

/// Returns whether the file was there. `verb` is for the message.
pub(super) fn remove(fs: &dyn FileSystem, path: &Path, verb: &str) -> Result<bool> {
    Ok(if_exists(fs.remove(path)).or_cannot(verb, path)?.is_some())
}

pub(super) fn remove_durably(engine: Engine<'_>, path: &Path) -> Result<()> {
    remove(engine.fs, path, "remove")?;
    engine.sync_folder_of(path)
}
