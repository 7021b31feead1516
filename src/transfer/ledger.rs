//! The digests of a pass: those that an earlier run recorded, and the new ones on their way there.

use std::sync::Mutex;

use crate::error::Result;
use crate::format::MAGIC;
use crate::job::{Digest, Journal, Progress, Record, digest};
use crate::plan::{Chunk, Step};
use crate::threads::lock;

/// Pieces, by number, with what they hash to.
pub(super) type Digests = Vec<(usize, Digest)>;

/// Without a journal, it only collects.
#[derive(Default)]
pub(super) struct Ledger<'a> {
    journal: Option<Mutex<&'a mut Journal>>,
    earlier: Progress,
    /// How long each `.partial` was when this run found it.
    old_lens: Vec<u64>,
    /// What has not been recorded, and how many chunks that is.
    pending: Mutex<(Digests, usize)>,
}

impl<'a> Ledger<'a> {
    pub fn new(journal: &'a mut Journal, old_lens: Vec<u64>) -> Self {
        let earlier = journal.progress.clone();
        Self { journal: Some(Mutex::new(journal)), earlier, old_lens, pending: Mutex::default() }
    }

    /// Whether an earlier run wrote and verified this chunk.
    pub fn was_written(&self, chunk: &Chunk<'_>) -> bool {
        let end = chunk.offset + chunk.len as u64;
        self.old_lens.get(chunk.output).is_some_and(|&len| end <= len)
            && !chunk.pieces().is_empty()
            && chunk.pieces().all(|piece| self.earlier.digests.contains_key(&piece))
    }

    /// Whether `bytes` are what that run wrote, and what this plan asks for.
    pub fn is_intact(&self, chunk: &Chunk<'_>, bytes: &[u8]) -> bool {
        let is_recorded =
            |(piece, digest): &(usize, Digest)| self.earlier.digests[piece] == *digest;
        is_as_planned(chunk, bytes, &[0; MAGIC.len()])
            && digests_of(chunk, bytes).iter().all(is_recorded)
    }

    /// Whether any of the chunk is from an input that may have changed since.
    pub fn doubts(&self, chunk: &Chunk<'_>) -> bool {
        let mut extents = chunk.steps.iter().filter_map(Step::extent);
        extents.any(|extent| self.earlier.doubted.contains(&extent.input))
    }

    /// Takes one verified chunk. A record is written once there are `batch` of them.
    pub fn add(&self, digests: Digests, batch: usize) -> Result<()> {
        let mut pending = lock(&self.pending);
        pending.0.extend(digests);
        pending.1 += 1;
        let is_due = pending.1 >= batch;
        drop(pending);
        if is_due { self.flush() } else { Ok(()) }
    }

    pub fn flush(&self) -> Result<()> {
        let Some(journal) = &self.journal else { return Ok(()) };
        let (digests, _) = std::mem::take(&mut *lock(&self.pending));
        if digests.is_empty() { Ok(()) } else { lock(journal).append(Record::Digests(digests)) }
    }

    /// Has the next run read this input again, whatever its times say.
    pub fn doubt(&self, input: usize) -> Result<()> {
        self.journal.iter().try_for_each(|journal| lock(journal).append(Record::Doubted(input)))
    }

    pub fn into_unrecorded(self) -> Digests {
        std::mem::take(&mut lock(&self.pending).0)
    }
}

pub(super) fn digests_of(chunk: &Chunk<'_>, bytes: &[u8]) -> Digests {
    let copies = chunk.zip(bytes).filter(|(step, _)| matches!(step, Step::Copy(_)));
    chunk.pieces().zip(copies.map(|(_, share)| digest(share))).collect()
}

/// Whether all of the chunk that is from no input is right, with `magic` in the magic's place.
pub(super) fn is_as_planned(chunk: &Chunk<'_>, bytes: &[u8], magic: &[u8]) -> bool {
    let magic = if chunk.offset == 0 { magic } else { &[] };
    chunk.zip(bytes).all(|(step, share)| match step {
        Step::Literal(head) => share.strip_prefix(magic) == Some(&head[magic.len()..]),
        Step::Zeros(_) => share.iter().all(|&byte| byte == 0),
        _ => true,
    })
}
