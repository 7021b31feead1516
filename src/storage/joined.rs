//! Raw parts, end to end, as one source.

use std::io;
use std::path::Path;

use super::{FileSystem, IoMode, Source};

/// Each read opens the parts that it touches, so any number of parts costs one descriptor.
pub(crate) struct Joined<'a> {
    fs: &'a dyn FileSystem,
    /// Each part's path and length.
    parts: Vec<(&'a Path, u64)>,
}

impl<'a> Joined<'a> {
    pub fn new(fs: &'a dyn FileSystem, parts: Vec<(&'a Path, u64)>) -> Self {
        Self { fs, parts }
    }
}

impl Source for Joined<'_> {
    fn len(&self) -> u64 {
        self.parts.iter().map(|part| part.1).sum()
    }

    fn read_at(&self, mut offset: u64, mut into: &mut [u8]) -> io::Result<()> {
        for &(path, len) in &self.parts {
            let here = len.saturating_sub(offset).min(into.len() as u64) as usize;
            if here > 0 {
                let (now, later) = into.split_at_mut(here);
                self.fs.open(path, IoMode::Buffered)?.read_at(offset, now)?;
                into = later;
            }
            offset = offset.saturating_sub(len);
        }
        if into.is_empty() { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}
