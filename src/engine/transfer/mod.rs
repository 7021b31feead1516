//! Runs the plan of a merge or a split, by a copy or in place. The order of the steps is what keeps the inputs safe:
//!
//! ```text
//! pre-flight, lock -> journal -> read, check and write all but the magic -> sync -> read back
//!   -> commit record -> write the magic, sync, rename, sync the folder
//!   -> for each input: rename it aside, check the outputs again, delete it -> delete the journal
//! ```

mod commit;
mod destination;
mod earlier_job;
mod finished_job;
mod late_checksums;
mod new_job;
mod next_step;
mod preflight;
mod recovery;
mod release;
mod settle;
mod space;

pub(crate) use destination::check_namesakes;
pub(crate) use earlier_job::undo_copy_of;
pub(crate) use finished_job::FinishedJob;
pub(crate) use late_checksums::LateChecksums;
pub(crate) use new_job::Transfer;
pub(crate) use next_step::Goal;
pub(crate) use preflight::preflight;
pub(crate) use recovery::{Recovered, Recovery};
pub use release::Deletion;
pub use space::Space;
pub(crate) use space::{Destination, Intent};
