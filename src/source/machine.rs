//! The folders in which other programs keep their models on this machine.

mod copies;
mod folders;

pub(crate) use copies::{has_tag, possible_copies, repository_of};
pub use folders::Location;
pub(crate) use folders::model_folders;
