//! What every step of a transfer works with.

use std::path::Path;

use crate::error::Result;
use crate::job::{self, SpaceNeeds};
use crate::pass::{DOWNLOAD_CHUNK_LEN, DOWNLOAD_THREADS, cores};
use crate::progress::Observer;
use crate::storage::{FileSystem, IoMode, Lock, LockKind};

/// How the work is divided. Each thread holds one chunk at a time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    pub io: IoMode,
    pub threads: usize,
    /// The length of a chunk and of a piece. It is a power of two, and a multiple of the page size.
    pub chunk: usize,
    /// How many chunks are written between one sync and the next, and at most moved at once.
    pub chunks_per_batch: usize,
    /// What a piece may shrink to, for an in-place job that is short of space.
    pub shortest_piece: u64,
    /// The free space that an in-place job leaves to the file system's own bookkeeping.
    pub slack: u64,
    /// The padding that an edit adds when it has to write a new file, so that later edits fit.
    pub header_room: u64,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            io: IoMode::Auto,
            // One thread can wait for the disk while the others hash. More would only cost memory.
            threads: (cores() + 1).clamp(3, 5),
            chunk: 8 << 20,
            chunks_per_batch: 32,
            shortest_piece: 1 << 20,
            slack: 1 << 20,
            header_room: 256 << 10,
        }
    }
}

impl Tuning {
    /// Each thread can use a connection, and a smaller batch leaves less to fetch again after a kill.
    pub fn for_download(self) -> Self {
        let chunk = self.chunk.min(DOWNLOAD_CHUNK_LEN);
        Self {
            threads: DOWNLOAD_THREADS,
            chunk,
            chunks_per_batch: self.chunks_per_batch.min(16),
            ..self
        }
    }

    /// The same for a download that may have begun. Earlier releases cut one into pieces of the usual
    /// length, and only a plan with the same pieces can keep what they have fetched.
    pub fn for_download_in_pieces_of(self, piece_len: Option<u64>) -> Self {
        let tuning = self.for_download();
        if piece_len != Some(self.chunk as u64) {
            return tuning;
        }
        Self { chunk: self.chunk, threads: tuning.threads * tuning.chunk / self.chunk, ..tuning }
    }

    pub(super) fn batch_len(&self) -> u64 {
        (self.chunk * self.chunks_per_batch) as u64
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Engine<'a> {
    pub fs: &'a dyn FileSystem,
    pub observer: &'a dyn Observer,
    pub tuning: Tuning,
}

impl<'a> Engine<'a> {
    pub(super) fn space_needs(&self) -> SpaceNeeds<'a> {
        SpaceNeeds::new(self.fs, self.tuning.slack)
    }

    /// Fails with `locked` if another run has the file.
    pub(super) fn lock(&self, path: &Path, kind: LockKind) -> Result<Option<Lock>> {
        job::lock(self.fs, path, kind)
    }
}
