//! `repair` and `update`: make a local model match a source, and fetch only what it lacks.

mod advice;
mod job;
mod local;
mod new_header;
mod options;
mod run;
mod source;
mod undo;
mod update;
mod update_checks;

pub(super) use advice::{repair_command, suggest_repair};
pub use options::{RepairOptions, RepairReport, UpdateOptions};
pub use run::repair;
#[cfg(test)]
pub(super) use run::repair_on;
pub use update::update;
#[cfg(test)]
pub(super) use update::update_on;

pub use crate::engine::fetch::FileRepair;
