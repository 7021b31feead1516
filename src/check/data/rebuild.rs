//! Proves that a model is a published one, without fetching that: each published file is put
//! together again from its header and our tensors, and held against its checksum.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Mutex;

use super::Reader;
use super::pass::with_bytes;
use crate::display::Escaped;
use crate::error::Result;
use crate::model::checksums::{Checker, Checksums};
use crate::model::{InputFile, Model, Shard, TensorRef};
use crate::progress::{Event, Phase, in_phase, stop_if_cancelled};
use crate::storage::Buffer;
use crate::threads::{lock, try_each};
use crate::transfer::check_unchanged;
use crate::{Code, Finding};

const CHUNK: u64 = 4 << 20;

impl<'m> Reader<'m> {
    /// Every tensor of `published` must have a namesake here, of the same type and size.
    pub fn rebuild(self, published: &Model, checksums: &Checksums) -> Result<Vec<Finding>> {
        let ours: HashMap<_, _> =
            self.model.placed_tensors().map(|t| (t.entry.name(), t)).collect();
        let bytes = published.shards.iter().map(|shard| shard.len).sum();
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(11) + 1;
        let found = Mutex::new(Vec::new());
        in_phase(self.observer, Phase::Comparing, bytes, || {
            try_each(threads, &published.shards, |shard, buffer: &mut Buffer| {
                let mut checker = Checker::new(published, checksums);
                checker.start_at(shard.files.start);
                self.feed_shard(published, shard, &ours, &mut checker, buffer)?;
                let first = shard.slots.first().map(|slot| shard.header.tensor(slot.tensor).name());
                let local = first.map_or(&self.model.shards[0], |name| ours[name].shard);
                let blame = |mismatch| (shard.number, self.blame(local, mismatch));
                lock(&found).extend(checker.mismatches.into_iter().map(blame));
                Result::Ok(())
            })
        })?;
        self.model.files.iter().try_for_each(|f| check_unchanged(self.fs, &f.path, &f.stat))?;
        let mut found = std::mem::take(&mut *lock(&found));
        found.sort_by_key(|(number, _)| *number);
        Ok(found.into_iter().map(|(_, finding)| finding).collect())
    }

    fn feed_shard(
        self,
        published: &Model,
        shard: &Shard,
        ours: &HashMap<&[u8], TensorRef<'_>>,
        checker: &mut Checker<'_>,
        buffer: &mut Buffer,
    ) -> Result<()> {
        let mut feed = |files: &[InputFile], range: Range<u64>, checker: &mut Checker<'_>| {
            range.clone().step_by(CHUNK as usize).try_for_each(|at| {
                stop_if_cancelled(self.observer)?;
                with_bytes(self.fs, files, at..range.end.min(at + CHUNK), buffer, |bytes| {
                    checker.update(bytes);
                    self.observer.on_event(Event::Advanced(bytes.len() as u64));
                    Ok(())
                })
            })
        };
        // What lies before the first tensor and after the last is no weights, and mostly nothing.
        let (theirs, mut at) = (&published.files[shard.files.clone()], shard.header_len());
        checker.update(shard.header.as_bytes());
        for slot in shard.slots.iter().filter(|slot| slot.len > 0) {
            feed(theirs, at..slot.start, checker)?;
            let twin = ours[shard.header.tensor(slot.tensor).name()];
            let len = slot.len.min(twin.slot.len);
            let files = &self.model.files[twin.shard.files.clone()];
            feed(files, twin.slot.start..twin.slot.start + len, checker)?;
            for padded in (len..slot.len).step_by(4096) {
                checker.update(&[0; 4096][..(slot.len - padded).min(4096) as usize]);
            }
            at = slot.start + slot.len;
        }
        feed(theirs, at..shard.len, checker)
    }

    fn blame(self, local: &Shard, mismatch: Finding) -> Finding {
        let theirs = Escaped::path(mismatch.file.as_deref().unwrap_or(&self.model.label));
        let predicate = format!("has other data than was published in {theirs}");
        let problem = Finding::about(self.model.path_of(local), Code::ChecksumMismatch, predicate);
        Finding { details: mismatch.details, ..problem.hint("download it again") }
    }
}
