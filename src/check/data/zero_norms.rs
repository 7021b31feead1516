//! Norms whose weights are all zero. They are too small for the scan for gaps, and just as harmful.

use crate::check::shortlist::{MOST_FINDINGS, Shortlist};
use crate::model::{Model, TensorRef};
use crate::pass::{Chunk, tensors_in};
use crate::{Code, Finding};

pub(super) struct ZeroNormScan<'m> {
    model: &'m Model,
    /// Whether the norm that the last chunk ended in has had only zeros so far.
    is_zero_so_far: bool,
    found: Shortlist<MOST_FINDINGS>,
}

impl<'m> ZeroNormScan<'m> {
    pub fn new(model: &'m Model) -> Self {
        Self { model, is_zero_so_far: false, found: Shortlist::default() }
    }

    pub fn feed(&mut self, chunk: &Chunk<'m>, bytes: &[u8]) {
        let Some(shard) = chunk.shard else { return };
        let (start, end) = (chunk.shard_offset, chunk.shard_offset + bytes.len() as u64);
        for norm in tensors_in(shard, start..end).filter(is_norm) {
            let data = norm.slot.data();
            if data.start >= start {
                self.is_zero_so_far = true;
            }
            let in_chunk =
                (data.start.max(start) - start) as usize..(data.end.min(end) - start) as usize;
            self.is_zero_so_far &= bytes[in_chunk].iter().all(|&byte| byte == 0);
            if self.is_zero_so_far && data.end <= end {
                let finding = norm
                    .fault(self.model, data.start, Code::ZeroNorm, "has only zeros in ".into())
                    .naming_tensor(norm.entry.name(), "", ());
                let remark = "a norm of zeros usually lets nothing through, so the model's answers are nonsense";
                let hint = "check the file against its published checksum; if it matches, tell the publisher";
                self.found.add_in_shard(
                    finding.detail(remark).hint(hint).into_warning(),
                    self.model,
                    shard,
                );
            }
        }
    }

    /// Ends a shard.
    pub fn take(&mut self) -> Vec<Finding> {
        self.found.take("more norm")
    }
}

/// A norm's bias is often zero, and so is a matrix that only has "norm" in its name.
fn is_norm(tensor: &TensorRef<'_>) -> bool {
    let name = tensor.entry.name();
    let is_vector = tensor.entry.dims().skip(1).all(|dim| dim == 1);
    is_vector && name.ends_with(b".weight") && memchr::memmem::find(name, b"norm").is_some()
}
