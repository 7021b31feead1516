//! Everything that can be known about the destination before a byte is written.

mod budget;
mod cautions;
mod checks;
mod intent;
mod second_path;
mod space;

pub(super) use budget::{SpaceBudget, longest_window};
pub(super) use cautions::caution_about_destination;
pub(crate) use checks::{PreflightReport, preflight};
pub(crate) use intent::{IntendedOutput, Intent};
pub(crate) use second_path::check_namesakes;
pub use space::Space;
pub(super) use space::bytes_freed_by_deleting;
