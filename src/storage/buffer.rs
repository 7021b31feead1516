//! The memory that bytes pass through: a thread's own buffer, or a window of a mapped file.

use std::io;

use memmap2::MmapMut;

use super::local::Mapping;

const PAGE: usize = 4096;
const LONGEST_SMALL: usize = 128 << 10;
const HUGE_PAGE: usize = 2 << 20;

/// Reusable memory, aligned for direct I/O. It is allocated on first use.
#[derive(Default)]
pub(crate) struct Buffer {
    memory: Option<MmapMut>,
    /// Serves until a request is large enough to be worth a mapping.
    small: Vec<u8>,
}

impl Buffer {
    /// The first `len` bytes. They keep their content unless the buffer has to grow.
    pub fn first(&mut self, len: usize) -> io::Result<&mut [u8]> {
        if self.memory.is_none() && len <= LONGEST_SMALL {
            if self.small.len() < len + PAGE {
                self.small = vec![0; len + PAGE];
            }
            let start = self.small.as_ptr().align_offset(PAGE);
            return Ok(&mut self.small[start..start + len]);
        }
        let memory = match self.memory.take() {
            Some(memory) if memory.len() >= len + HUGE_PAGE => memory,
            _ => {
                let memory = MmapMut::map_anon(len.next_multiple_of(PAGE) + HUGE_PAGE)?;
                // Direct I/O is several times slower from scattered 4 KiB pages. Only advice.
                #[cfg(target_os = "linux")]
                let _ = memory.advise_range(
                    memmap2::Advice::HugePage,
                    memory.as_ptr().align_offset(HUGE_PAGE),
                    len,
                );
                memory
            }
        };
        let start = memory.as_ptr().align_offset(HUGE_PAGE);
        Ok(&mut self.memory.insert(memory)[start..start + len])
    }
}

/// Bytes lent by a source.
pub(crate) enum Window<'a> {
    Copied(&'a [u8]),
    Mapped(Mapping),
}

impl Window<'_> {
    /// Fails if the file shrank or could not be read under its mapping. The window then holds
    /// zeros, so nothing computed from it counts until this has passed.
    pub fn check(&self) -> io::Result<()> {
        match self {
            Self::Copied(_) => Ok(()),
            Self::Mapped(mapping) => mapping.check(),
        }
    }
}

impl<'a> From<&'a [u8]> for Window<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Copied(bytes)
    }
}

impl std::ops::Deref for Window<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Copied(bytes) => bytes,
            Self::Mapped(mapping) => mapping.bytes(),
        }
    }
}
