//! The pass over the tensors that are taken from a donor. No other byte of its data is read, so its
//! checksums cannot be checked, and the scan for damage is the only judge of it.

use crate::check::data::DamageScan;
use crate::discover::check_unchanged;
use crate::error::Result;
use crate::model::Model;
use crate::pass::{Chunk, DOWNLOAD_CHUNK_LEN, DOWNLOAD_THREADS, Lane, Pass, Stage};
use crate::plan::{Pieces, Side};
use crate::remedy::{Flag, phrase};
use crate::{Error, Finding};

pub(super) struct DonorPass<'a, 'p> {
    /// Its files are the model's and then the donor's.
    pub pass: Pass<'p>,
    pub donor: &'a Model,
    pub pieces: &'p Pieces,
    pub piece_len: u64,
    pub scan: bool,
}

impl<'a> DonorPass<'a, '_> {
    /// Returns the warnings of the scan.
    pub fn run(self, last_stage: Option<&mut dyn Stage<'a>>) -> Result<Vec<Finding>> {
        let (donor, mut pass) = (self.donor, self.pass);
        let (first, mut chunks) = (pass.files.len() - donor.files.len(), Vec::new());
        for shard in &donor.shards {
            // This gives the whole of the shard's share of each of its files.
            for whole in Chunk::cut_shard(donor, shard, 0..shard.len, |_, _| u64::MAX) {
                let file = first + whole.file;
                for &piece in self.pieces.in_range(Side::Input, file, whole.range()) {
                    let (offset, len) =
                        (self.pieces[piece].at.input.offset, self.pieces[piece].len);
                    let shard_offset = whole.shard_offset + (offset - whole.offset);
                    chunks.push(Chunk { file, offset, len: len as usize, shard_offset, ..whole });
                }
            }
        }

        let mut scan = self.scan.then(|| DamageScan::new(donor).only_for_damage());
        let mut stages: Vec<&mut dyn Stage<'a>> = vec![&mut scan];
        if let Some(last) = last_stage {
            stages.push(last);
        }
        let bytes = chunks.iter().map(|chunk| chunk.len as u64).sum();
        let lane = Lane { bytes, chunks: Box::new(chunks.into_iter()), stages };
        if donor.has_costly_reads() {
            // Each thread holds a piece, so longer pieces leave room for fewer connections.
            let room = DOWNLOAD_THREADS * DOWNLOAD_CHUNK_LEN;
            pass.threads = (room / self.piece_len as usize).clamp(1, DOWNLOAD_THREADS);
        }
        let outcome = pass.run(vec![lane]);
        check_unchanged(pass.fs, &donor.files)?;
        outcome?;

        let findings = scan.map_or(Vec::new(), DamageScan::finish);
        let (damage, warnings): (Vec<_>, _) = findings.into_iter().partition(Finding::is_error);
        let hint = phrase![
            "take the tensor from another model; if you are sure that it is not damaged, add ",
            Flag::NoScan
        ];
        Error::unless_empty(damage.into_iter().map(|found| found.hint(hint.clone())).collect())?;
        Ok(warnings)
    }
}
