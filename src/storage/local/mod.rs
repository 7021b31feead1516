//! The real file system.

mod lock;
mod lock_file;
mod os;
mod positioned;
mod sink;
mod source;
mod trial;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use os::OpenFor;

use super::{
    Attributes, FileSystem, IoMode, Lock, LockKind, Open, Sink, Source, Stat, Usage, Volume,
    WriteWatch, Writer, WriterKey,
};

pub(crate) use os::{Mapping, name_from_bytes};

pub(crate) struct LocalFileSystem;

impl Writer for LocalFileSystem {
    fn open_sink(&self, path: &Path, how: Open, mode: IoMode) -> io::Result<Box<dyn Sink>> {
        Ok(Box::new(sink::FileSink::open(path, how, mode)?))
    }

    fn rename(&self, from: &Path, to: &Path, replace: bool) -> io::Result<()> {
        if replace { fs::rename(from, to) } else { os::rename_new(from, to) }?;
        os::complete_rename(to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir(path)
    }
}

impl FileSystem for LocalFileSystem {
    fn stat(&self, path: &Path) -> io::Result<Stat> {
        os::stat(path, true)
    }

    fn stat_link(&self, path: &Path) -> io::Result<Stat> {
        os::stat(path, false)
    }

    fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        fs::read_link(path)
    }

    fn canonical(&self, path: &Path) -> io::Result<PathBuf> {
        os::canonical(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name()));
        let mut names = entries.collect::<io::Result<Vec<_>>>()?;
        names.sort();
        Ok(names)
    }

    fn read_start(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        File::open(path)?.take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn open_stream(&self, path: &Path) -> io::Result<Box<dyn Read + '_>> {
        if path == Path::new(super::STANDARD_INPUT) {
            return Ok(Box::new(io::stdin()));
        }
        Ok(Box::new(File::open(path)?))
    }

    fn volume(&self, path: &Path) -> io::Result<Volume> {
        os::volume(path)
    }

    fn check_writable(&self, path: &Path) -> io::Result<()> {
        os::check_writable(path)
    }

    fn usage(&self, path: &Path) -> io::Result<Usage> {
        os::usage(path)
    }

    fn is_immutable(&self, path: &Path) -> bool {
        os::is_immutable(path)
    }

    fn is_in_lower_layer(&self, path: &Path) -> bool {
        os::is_in_lower_layer(path)
    }

    fn watch(&self, paths: &[PathBuf]) -> Option<Box<dyn WriteWatch>> {
        os::watch(paths)
    }

    fn shares_blocks(&self, path: &Path) -> io::Result<bool> {
        os::shares_blocks(path)
    }

    fn can_shift(&self, folder: &Path, block: u64) -> bool {
        trial::shift(folder, block).is_ok()
    }

    fn can_clone(&self, source: &Path, folder: &Path, block: u64) -> bool {
        trial::clone(source, folder, block).is_ok()
    }

    fn stored_ranges(&self, path: &Path) -> io::Result<Vec<Range<u64>>> {
        os::stored_ranges(&os::open(path, OpenFor::Read)?)
    }

    fn attributes(&self, path: &Path) -> io::Result<Attributes> {
        os::attributes(path)
    }

    fn open(&self, path: &Path, mode: IoMode) -> io::Result<Box<dyn Source + '_>> {
        Ok(Box::new(source::FileSource::open(path, mode)?))
    }

    fn open_read_only(&self, path: &Path, mode: IoMode) -> io::Result<Box<dyn Sink>> {
        self.open_sink(path, Open::ReadOnly, mode)
    }

    fn writer(&self, _: &Path, _: WriterKey) -> io::Result<&dyn Writer> {
        Ok(self)
    }

    fn stdout(&self) -> io::Result<(Box<dyn Write + Send>, Stat)> {
        let file = os::stdout()?;
        let stat = os::stat_of(&file)?;
        Ok((Box::new(file), stat))
    }

    fn lock(&self, path: &Path, kind: LockKind) -> io::Result<Lock> {
        lock::take(path, kind)
    }

    fn reclaim_space(&self, folder: &Path, wait: Duration) -> io::Result<()> {
        std::thread::sleep(wait);
        os::sync_volume(folder)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        os::sync_folder(folder)
    }
}
