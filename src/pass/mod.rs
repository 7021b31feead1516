//! The one way in which any command reads tensor data.
//!
//! A pass reads lanes. A lane is a run of chunks, usually one shard from its start to its end, and
//! each of its stages sees those chunks in order. Several threads load chunks at once, so one can
//! wait for the disk while another hashes. Commands differ only in their stages.

mod chunk;
mod hashes;
mod schedule;
mod stage;

pub(crate) use chunk::{Chunk, TensorPart, tensors_in, with_bytes};
pub(crate) use hashes::{ChecksumCheck, DigestTable, FileDigest, ModelDigest, TensorDigests};
pub(crate) use schedule::{DOWNLOAD_CHUNK_LEN, DOWNLOAD_THREADS, Pass, cores};
pub(crate) use stage::{Alarm, Lane, OnAlarm, SharedStage, Stage, Substitute};
