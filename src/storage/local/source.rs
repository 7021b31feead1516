//! A local input file.

use std::fs::File;
use std::io;
use std::path::Path;

use super::os::{self, Mapping, OpenFor};
use super::positioned;
use crate::storage::{Buffer, IoMode, Source, Window};

pub(super) struct FileSource {
    file: File,
    len: u64,
    mapped: bool,
    direct: Option<File>,
}

impl FileSource {
    pub fn open(path: &Path, mode: IoMode) -> io::Result<Self> {
        let file = os::open(path, OpenFor::Read)?;
        let len = file.metadata()?.len();
        let mapped = match mode {
            IoMode::Auto => os::traits(&file)?.maps_well,
            other => other == IoMode::Mmap,
        };
        let direct =
            (mode == IoMode::Direct).then(|| positioned::reopen_direct(&file, path, false));
        Ok(Self { file, len, mapped, direct: direct.flatten() })
    }
}

impl Source for FileSource {
    fn len(&self) -> u64 {
        self.len
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        positioned::read_exact(&self.file, offset, into)
    }

    fn window<'a>(&self, offset: u64, len: usize, spare: &'a mut Buffer) -> io::Result<Window<'a>> {
        if self.mapped
            && let Some(mapping) = Mapping::new(&self.file, offset, len)
        {
            return Ok(Window::Mapped(mapping));
        }
        let filled = match &self.direct {
            Some(direct) => positioned::read_direct(direct, offset, len, spare)?,
            None => false,
        };
        let bytes = spare.first(len)?;
        if !filled {
            self.read_at(offset, bytes)?;
        }
        Ok(Window::from(&*bytes))
    }

    fn forget(&self, offset: u64, len: u64) {
        if self.direct.is_some() {
            return;
        }
        // A folio that straddles two windows can only go once both are unmapped, so look back too.
        let start = offset.saturating_sub(64 << 20);
        os::evict(&self.file, start, offset + len - start);
    }
}
