//! Takes up a job that may have cut or deleted its inputs, from its journal alone.
//!
//! One survey says what is on the disk, and one table says what to do about it.

mod late_checksums;
mod loss;
mod next_step;
mod recovery;

pub(crate) use late_checksums::LateChecksums;
pub(crate) use next_step::Goal;
pub(crate) use recovery::{Recovered, Recovery};
