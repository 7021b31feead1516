//! Writes that have not been synced and read back yet.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use crate::Finding;
use crate::error::{IoContext, Result};
use crate::plan::{Digest, Span, digest};
use crate::storage::{Buffer, Sink};

const MOST_OPEN_FILES: usize = 16;

#[derive(Default)]
pub(super) struct Unsynced<'p> {
    /// The files that have been written to, by their indexes.
    files: BTreeMap<usize, (Arc<dyn Sink>, &'p Path)>,
    written: Vec<(Span, Digest)>,
}

impl<'p> Unsynced<'p> {
    pub fn sink_of(&self, index: usize) -> Option<Arc<dyn Sink>> {
        self.files.get(&index).map(|(sink, _)| sink.clone())
    }

    /// Notes that the output of `place` has got bytes with this digest.
    pub fn add(&mut self, (sink, path): (&Arc<dyn Sink>, &'p Path), place: Span, digest: Digest) {
        self.files.entry(place.at.output.file).or_insert_with(|| (sink.clone(), path));
        self.written.push((place, digest));
    }

    pub fn has_too_many_files(&self) -> bool {
        self.files.len() >= MOST_OPEN_FILES
    }

    pub fn sync_and_read_back(&self, buffer: &mut Buffer) -> Result<()> {
        for (sink, path) in self.files.values() {
            sink.sync().or_cannot("sync", path)?;
        }
        for (place, expected) in &self.written {
            let (sink, path) = &self.files[&place.at.output.file];
            let found = sink.read_back(place.at.output.offset, place.len as usize, buffer);
            if digest(found.or_cannot("read back", path)?) != *expected {
                let hint = "suspect the disk, its cable or the memory; then run the command again";
                return Err(Finding::read_back_mismatch(path).hint(hint).into());
            }
        }
        Ok(())
    }
}
