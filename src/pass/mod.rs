//! The one way in which any command reads tensor data.
//!
//! A pass reads lanes. A lane is a run of chunks, usually one shard from its start to its end, and
//! each of its stages sees those chunks in order. Several threads load chunks at once, so one can
//! wait for the disk while another hashes. Commands differ only in their stages.

mod alarm;
mod chunk;
mod hashes;
mod load;
mod schedule;
mod stage;

pub(crate) use alarm::{Alarm, OnAlarm};
pub(crate) use chunk::{Chunk, TensorPart, tensors_in};
pub(crate) use hashes::{ChecksumCheck, FileDigest, ModelDigest, TensorDigests};
pub(crate) use load::with_bytes;
pub(crate) use schedule::{Pass, cores};
pub(crate) use stage::{Lane, SharedStage, Stage, Substitute};
