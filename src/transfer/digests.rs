//! SHA-256 of inputs and outputs, fed a chunk at a time and in order.

use sha2::Digest;

use super::ledger::{Ledger, digests_of};
use super::load::Loader;
use crate::error::Result;
use crate::format::MAGIC;
use crate::job::{self, digest};
use crate::model::checksums::{Checker, Sha256};
use crate::plan::{Chunk, Chunks, Plan, Step};
use crate::{Code, Finding};

/// Holds the very bytes that were parsed and written against the inputs' checksums.
pub(super) struct InputDigests<'p> {
    pub checker: Checker<'p>,
    plan: &'p Plan<'p>,
    chunk_len: usize,
    /// For a plan that takes the inputs out of order: what each piece was when it was hashed.
    hashed_pieces: Option<Vec<job::Digest>>,
}

impl<'p> InputDigests<'p> {
    pub fn new(plan: &'p Plan<'p>, chunk_len: usize) -> Self {
        Self {
            checker: Checker::new(plan.model, plan.checksums),
            plan,
            chunk_len,
            hashed_pieces: None,
        }
    }

    pub fn feed(
        &mut self,
        chunk: &Chunk<'_>,
        bytes: &[u8],
        loader: &mut Loader<'_>,
        ledger: &Ledger<'_>,
    ) -> Result<()> {
        if self.plan.reads_in_order {
            return chunk.zip(bytes).try_for_each(|(step, share)| self.hash(step, share, loader));
        }
        // SHA-256 needs a read of its own, in order. The two reads must give the same bytes.
        let hashed = match self.hashed_pieces.take() {
            Some(hashed) => hashed,
            None => self.hash_in_order(loader)?,
        };
        let hashed = self.hashed_pieces.insert(hashed);
        let copies = chunk.steps.iter().filter(|step| matches!(step, Step::Copy(_)));
        for (extent, (piece, copied)) in
            copies.filter_map(Step::extent).zip(digests_of(chunk, bytes))
        {
            if copied != hashed[piece] {
                ledger.doubt(extent.input)?;
                let predicate = "gave different bytes when it was read a second time";
                let problem = Finding::about(
                    &self.plan.inputs[extent.input].path,
                    Code::InputChanged,
                    predicate,
                );
                let hint = "suspect the disk, its cable or the memory, then run the command again";
                return Err(problem.at(extent.offset).hint(hint).into());
            }
        }
        Ok(())
    }

    fn hash(&mut self, step: Step<'_>, copied: &[u8], loader: &mut Loader<'_>) -> Result<()> {
        match step {
            Step::Literal(_) | Step::Zeros(_) => {}
            Step::Copy(_) => self.checker.update(copied),
            Step::Saved(_, header) => self.checker.update(header),
            Step::ExpectZeros(extent) => {
                loader.read_through(extent, |part| self.checker.update(part))?
            }
        }
        Ok(())
    }

    /// Hashes every input from its start to its end, and returns the digest of each piece.
    fn hash_in_order(&mut self, loader: &mut Loader<'_>) -> Result<Vec<job::Digest>> {
        let (mut steps, mut pieces) = (Vec::new(), 0);
        for step in Chunks::new(self.plan, self.chunk_len).flat_map(|chunk| chunk.steps) {
            steps.push((step, pieces));
            pieces += usize::from(matches!(step, Step::Copy(_)));
        }
        steps.sort_by_key(|(step, _)| step.extent());
        let (mut digests, mut bytes) = (vec![0; pieces], Vec::new());
        for (step, piece) in steps {
            if let Step::Copy(extent) = step {
                bytes.clear();
                loader.read_through(extent, |part| bytes.extend_from_slice(part))?;
                digests[piece] = digest(&bytes);
            }
            self.hash(step, &bytes, loader)?;
        }
        Ok(digests)
    }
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
