//! Makes local files match a source. The order of the steps is:
//!
//! ```text
//! fetch into the journal or into a new file -> lay that over the local bytes, and check the SHA-256
//!   -> keep the bytes that will be overwritten, sync -> hide the magic, sync
//!   -> write, sync, read back -> write the magic, sync -> rename new files
//! ```
//!
//! The journal only keeps what has been fetched, and never says how far the writing got. A run that
//! resumes takes all the same steps, and sees a half-written file as one more kind of damage.

mod apply;
mod compare;
mod context;
mod examine;
mod fill;
mod holdings;
mod journal;
mod keeper;
mod losses;
mod other_weights;
mod recognise;
mod restore;
mod reuse;
mod suspects;
mod undo;

mod space;
mod swap;
mod work_file;

pub(crate) use apply::Writes;
pub(crate) use context::{Context, PublishedFile};
pub(crate) use holdings::Holdings;
pub(crate) use journal::RepairJournal;
pub(crate) use keeper::Keeper;
pub(crate) use recognise::not_a_copy;
pub(crate) use restore::{Evidence, Restoration};
pub(crate) use reuse::{Reusable, find_reusable};
pub(crate) use undo::Undo;

pub(crate) use swap::Swap;
pub(crate) use work_file::{WorkFile, behind_links, is_foreign_output};
