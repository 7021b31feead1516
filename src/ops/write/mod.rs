//! What every verb that writes has in common: the way from the arguments to a finished job.

mod command;
mod donor;
mod download;
mod earlier_outputs;
mod execute;
mod open;
mod origin;
mod resumed_checks;
mod run;
mod staying;
mod undo_files;
mod unfinished;

pub(super) use crate::engine::Destination;
pub(super) use command::{Command, OutputRequest, Reporter, is_folder};
pub(super) use execute::Planned;
pub(super) use run::{Planner, run};
