//! Moves the data instead of copying it. Every piece is, at every moment, whole and durable in an
//! input or in an output, and the journal has its digest:
//!
//! ```text
//! check and hash the inputs -> journal -> output headers, a donor's pieces, reserve
//!   -> for each input, from its tail: copy a window -> sync -> read back -> journal, sync -> truncate the input, sync
//! ```

mod budget;
mod drain;
mod forward;
mod movable;
mod undo;

pub(crate) use budget::SpaceBudget;
pub(super) use drain::reclaim_space;
pub(super) use forward::{first_pass, move_all, move_forward, renew_reserve};
pub(crate) use movable::{check_movable, check_none_in_use};
pub(crate) use undo::Undone;
pub(super) use undo::move_back;
