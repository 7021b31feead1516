//! A copy of a shard's own header inside its data, as a download leaves that was resumed from the
//! start. Opening a model finds that only if the second download was completed.

use memchr::memmem;

use crate::display::Count;
use crate::model::Model;
use crate::pass::Chunk;
use crate::{Code, Finding};

/// This much of a header has the magic, the version and both counts. Weights never have it by chance.
const SIGNATURE_LEN: usize = 24;

pub(super) struct SecondHeaderScan<'m> {
    model: &'m Model,
    /// The last bytes that were searched, since a header may start in one chunk and go on in the next.
    tail: Vec<u8>,
    found: Option<Finding>,
}

impl<'m> SecondHeaderScan<'m> {
    pub fn new(model: &'m Model) -> Self {
        Self { model, tail: Vec::new(), found: None }
    }

    pub fn feed(&mut self, chunk: &Chunk<'m>, bytes: &[u8]) {
        let Some(shard) = chunk.shard.filter(|_| self.found.is_none()) else { return };
        // The header of a version 1 file without keys or tensors is shorter, and has no data after it.
        let Some(signature) = shard.header.as_bytes().get(..SIGNATURE_LEN) else { return };
        let in_header = shard.header_len().saturating_sub(chunk.shard_offset);
        let Some(data) = bytes.get(in_header as usize..) else { return };
        let data_start = chunk.shard_offset + in_header;

        let seam = [&self.tail, &data[..data.len().min(SIGNATURE_LEN)]].concat();
        let seam_start = data_start - self.tail.len() as u64;
        let in_seam = memmem::find(&seam, signature).map(|at| seam_start + at as u64);
        let found = in_seam.or_else(|| Some(data_start + memmem::find(data, signature)? as u64));
        let searched = if data.len() > SIGNATURE_LEN { data } else { &seam };
        self.tail = searched[searched.len().saturating_sub(SIGNATURE_LEN)..].into();

        // What follows the last tensor is no part of the model, and has a finding of its own.
        if let Some(at) = found.filter(|&at| at < shard.least_len) {
            let (file, at) = self.model.locate(shard, at);
            let predicate =
                "is damaged: its download started again, and was appended to the incomplete file";
            let detail = format!(
                "a second header starts at byte {}, where tensor data should be",
                Count(at)
            );
            let problem =
                Finding::about(&self.model.files[file].path, Code::DownloadRestarted, predicate);
            self.found =
                Some(problem.detail(detail).hint("delete it and download it again").at(at));
        }
    }

    /// Ends a shard.
    pub fn take(&mut self) -> Option<Finding> {
        self.tail.clear();
        self.found.take()
    }
}
