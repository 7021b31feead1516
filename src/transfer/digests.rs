//! SHA-256 of inputs and outputs, fed a chunk at a time and in order.

use sha2::Digest;

use super::load::Loader;
use crate::error::Result;
use crate::format::MAGIC;
use crate::model::checksums::{Checker, Sha256};
use crate::plan::{Chunk, Extent, Plan, Step};

/// Hashes the very bytes that were parsed and written. If the plan takes the inputs out of order,
/// they are instead read a second time, in full, during its first chunk.
pub(super) fn check_inputs(
    checker: &mut Checker<'_>,
    plan: &Plan<'_>,
    chunk: &Chunk<'_>,
    bytes: &[u8],
    loader: &mut Loader<'_>,
) -> Result<()> {
    if !plan.reads_in_order {
        let files =
            plan.inputs.iter().enumerate().filter(|_| (chunk.output, chunk.offset) == (0, 0));
        let mut wholes = files.map(|(input, file)| Extent { input, offset: 0, len: file.stat.len });
        return wholes
            .try_for_each(|whole| loader.read_through(whole, |piece| checker.update(piece)));
    }
    for (step, copied) in chunk.zip(bytes) {
        match step {
            Step::Literal(_) | Step::Zeros(_) => {}
            Step::Copy(_) => checker.update(copied),
            Step::Saved(_, header) => checker.update(header),
            Step::ExpectZeros(extent) => {
                loader.read_through(extent, |piece| checker.update(piece))?
            }
        }
    }
    Ok(())
}

#[derive(Default)]
pub(super) struct OutputDigests {
    current: sha2::Sha256,
    pub finished: Vec<Sha256>,
}

impl OutputDigests {
    /// Hashes the output as it will be once it has its magic.
    pub fn feed(&mut self, chunk: &Chunk<'_>, mut bytes: &[u8]) {
        if chunk.offset == 0 {
            self.current.update(MAGIC);
            bytes = &bytes[MAGIC.len()..];
        }
        self.current.update(bytes);
        if chunk.ends_output {
            self.finished.push(self.current.finalize_reset().into());
        }
    }
}
