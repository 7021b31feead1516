//! A journal's records, and the progress that they add up to.

use std::collections::{BTreeMap, BTreeSet};

use super::job::Job;
use crate::plan::{Digest, Pieces, Position, Side, Span};
use crate::record::log::{FRAME_LEN, LogReader};
use crate::record::{Decoder, Encoder};

pub(super) const PLAN: u8 = b'P';

/// This stands for the digest of a piece that was cloned and never read. Only a job that keeps its
/// inputs records it.
pub(crate) const NOT_READ: Digest = 0;

/// Whatever follows the plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum JobRecord {
    /// What these pieces hash to. In a copy, they have also been written, synced and read back.
    Digests(Vec<(usize, Digest)>),
    /// This input has changed on its server or has failed a checksum, so its digests prove nothing.
    Doubted(usize),
    /// The outputs hold all of this input from `len` on, and it is about to be cut there.
    Moved {
        input: usize,
        len: u64,
    },
    Reached(JobStage),
    /// The inputs of a committed job are deleted. From here on, its outputs may have their names.
    Released,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum JobStage {
    #[default]
    Writing,
    /// The data is on its way back into the inputs.
    Undoing,
    /// The outputs are complete and verified. There is no way back.
    Committed,
}

impl JobRecord {
    pub const MOVED_LEN: u64 = FRAME_LEN + 16;
    pub const LEN_PER_DIGEST: u64 = 24;

    pub(super) fn encode(&self) -> (u8, Vec<u8>) {
        let mut out = Encoder::default();
        let kind = match self {
            Self::Digests(digests) => {
                for &(piece, digest) in digests {
                    out.number(piece as u64);
                    out.raw(&digest.to_le_bytes());
                }
                b'D'
            }
            Self::Doubted(input) => {
                out.number(*input as u64);
                b'T'
            }
            Self::Moved { input, len } => {
                out.number(*input as u64);
                out.number(*len);
                b'M'
            }
            Self::Released => b'R',
            Self::Reached(JobStage::Undoing) => b'A',
            Self::Reached(JobStage::Committed) => b'C',
            Self::Reached(JobStage::Writing) => unreachable!("no job returns to its start"),
        };
        (kind, out.0)
    }

    fn decode(kind: u8, from: &mut Decoder<'_>, pieces: u64, job: &Job) -> Option<Self> {
        let (inputs, with_donor) = (job.inputs().len() as u64, job.plan.files.input.len() as u64);
        let index =
            |from: &mut Decoder<'_>, count: u64| Some(from.up_to(count.checked_sub(1)?)? as usize);
        let record = match kind {
            b'D' => {
                let mut digests = Vec::new();
                while !from.0.is_empty() {
                    digests.push((index(from, pieces)?, u128::from_le_bytes(from.raw()?)));
                }
                Self::Digests(digests)
            }
            b'T' => Self::Doubted(index(from, with_donor)?),
            b'M' => Self::Moved { input: index(from, inputs)?, len: from.number()? },
            b'A' => Self::Reached(JobStage::Undoing),
            b'C' => Self::Reached(JobStage::Committed),
            b'R' if job.needs_settling() => Self::Released,
            _ => return None,
        };
        from.0.is_empty().then_some(record)
    }
}

/// What the records after the plan add up to.
#[derive(Clone, Debug, Default)]
pub(crate) struct JobProgress {
    pub stage: JobStage,
    /// How many records in a row give that stage.
    pub(super) stage_records: usize,
    pub(super) release_records: usize,
    pub digests: BTreeMap<usize, Digest>,
    pub doubted: BTreeSet<usize>,
    /// By input: from where on the outputs hold it.
    pub moved_from: BTreeMap<usize, u64>,
}

impl JobProgress {
    /// Whether the journal says that an output holds this piece of an in-place job.
    pub fn has_moved(&self, piece: &Span) -> bool {
        let Position { file, offset } = piece.at.input;
        self.moved_from.get(&file).is_some_and(|&from| from <= offset)
    }

    pub fn has_released(&self) -> bool {
        self.stage == JobStage::Committed && self.release_records > 0
    }

    /// Whether the outputs hold some of what the job takes from its donor.
    pub fn has_donor_pieces(&self, job: &Job) -> bool {
        let pieces = Pieces::of(&job.plan);
        self.digests.keys().any(|&piece| job.plan.is_from_donor(&pieces[piece]))
    }

    /// Whether the journal has a digest for every piece of the job.
    pub fn has_every_digest(&self, job: &Job) -> bool {
        self.digests.len() as u64 == job.plan.piece_count()
    }

    /// How much of the outputs the journal says is written and verified.
    pub fn bytes_done(&self, job: &Job) -> u64 {
        if self.stage == JobStage::Committed {
            return job.plan.bytes(Side::Output);
        }
        let pieces = Pieces::of(&job.plan);
        if job.is_in_place() {
            pieces.bytes(pieces.all().filter(|&piece| self.has_moved(&pieces[piece])))
        } else {
            pieces.output_bytes(self.digests.keys().copied())
        }
    }

    pub(super) fn add(&mut self, record: JobRecord) {
        match record {
            JobRecord::Digests(digests) => self.digests.extend(digests),
            JobRecord::Doubted(input) => drop(self.doubted.insert(input)),
            JobRecord::Moved { input, len } => {
                let from = self.moved_from.entry(input).or_insert(len);
                *from = len.min(*from);
            }
            JobRecord::Released => self.release_records += 1,
            JobRecord::Reached(stage) => {
                self.stage_records = if stage == self.stage { self.stage_records + 1 } else { 1 };
                self.stage = stage;
            }
        }
    }

    /// Adds up the records that `log` has not read yet. The error is where damage is.
    pub(super) fn replay(job: &Job, log: &mut LogReader<'_>, journal: &[u8]) -> Result<Self, u64> {
        let pieces = job.plan.piece_count();
        let (mut progress, mut at) = (Self::default(), log.end);
        while let Some((kind, content)) = next_record(log, journal)? {
            progress.add(JobRecord::decode(kind, &mut Decoder(content), pieces, job).ok_or(at)?);
            at = log.end;
        }
        let has_begun = progress.stage == JobStage::Committed || !progress.moved_from.is_empty();
        if has_begun && !progress.has_every_digest(job) {
            return Err(at);
        }
        Ok(progress)
    }
}

/// The kind and content of the next record of `journal`, which `log` reads. It is `None` at the end,
/// or at a torn last record. Each record is synced before the next is written, so a bad one with a
/// good one after it is damage. The error is where that is.
pub(super) fn next_record<'j>(
    log: &mut LogReader<'_>,
    journal: &'j [u8],
) -> Result<Option<(u8, &'j [u8])>, u64> {
    let frame = log.next_frame().expect("a log in memory can be read");
    if let Some(at) = log.damage {
        return Err(at);
    }
    Ok(frame.map(|frame| {
        (frame.kind, &journal[frame.content.start as usize..frame.content.end as usize])
    }))
}
