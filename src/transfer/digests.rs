//! SHA-256 of inputs and outputs, fed a chunk at a time and in order.

use std::collections::HashMap;

use sha2::Digest;

use super::load::Loader;
use crate::Finding;
use crate::error::Result;
use crate::format::MAGIC;
use crate::model::checksums::{FileCheck, Sha256};
use crate::plan::{Chunk, Plan, Step};

#[derive(Default)]
pub(super) struct InputDigests {
    under_way: HashMap<usize, FileCheck>,
    pub matched: usize,
    pub mismatches: Vec<Finding>,
}

impl InputDigests {
    /// Hashes the very bytes that were parsed and written, not a second reading of them.
    pub fn feed(
        &mut self,
        plan: &Plan<'_>,
        chunk: &Chunk<'_>,
        mut bytes: &[u8],
        loader: &mut Loader<'_>,
    ) -> Result<()> {
        for step in &chunk.steps {
            let copied;
            (copied, bytes) = bytes.split_at(step.output_len() as usize);
            let Some(extent) = step.extent() else { continue };
            let (file, Some(published)) =
                (plan.inputs[extent.input].file, plan.inputs[extent.input].published)
            else {
                continue;
            };
            let begun = self.under_way.remove(&extent.input);
            let mut check = begun.unwrap_or_else(|| FileCheck::new(published, file.stat.len));
            match step {
                Step::Saved(_, header) => check.update(header),
                Step::ExpectZeros(_) => loader.read_through(extent, |piece| check.update(piece))?,
                _ => check.update(copied),
            }
            if extent.end() < file.stat.len {
                self.under_way.insert(extent.input, check);
            } else if let Err(actual) = check.finish(published) {
                self.mismatches.push(published.mismatch(&file.path, &actual));
            } else {
                self.matched += 1;
            }
        }
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct OutputDigests {
    current: sha2::Sha256,
    pub finished: Vec<Sha256>,
}

impl OutputDigests {
    /// Hashes the output as it will be once it has its magic.
    pub fn feed(&mut self, plan: &Plan<'_>, chunk: &Chunk<'_>, mut bytes: &[u8]) -> Result<()> {
        if chunk.offset == 0 {
            self.current.update(MAGIC);
            bytes = &bytes[MAGIC.len()..];
        }
        self.current.update(bytes);
        if !chunk.ends_output {
            return Ok(());
        }
        let (output, actual) = (&plan.outputs[chunk.output], self.current.finalize_reset().into());
        self.finished.push(actual);
        match output.published.filter(|published| published.sha256 != actual) {
            None => Ok(()),
            Some(published) => {
                let hint = "one of the parts is damaged or out of order: download them again";
                Err(published.mismatch(&output.path, &actual).hint(hint).into())
            }
        }
    }
}
