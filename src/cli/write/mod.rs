//! The verbs that write a model, and the flags, the screen and the JSON that they share.

mod args;
mod checks;
pub mod edit;
mod edit_all;
mod json;
pub mod merge;
mod outdated_lists;
mod screen;
pub mod split;
mod surgery;
