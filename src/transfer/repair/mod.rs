//! Makes local files match a source. The order of the steps is:
//!
//! ```text
//! fetch into the journal or into a new file -> lay that over the local bytes, and check the SHA-256
//!   -> hide the magic, sync -> write, sync, read back -> write the magic, sync -> rename new files
//! ```
//!
//! The journal only keeps what has been fetched, and never says how far the writing got. A run that
//! resumes takes all the same steps, and sees a half-written file as one more kind of damage.

mod apply;
mod compare;
mod context;
mod examine;
mod fetch;
mod fill;
mod holdings;
mod journal;
mod other_weights;
mod recognise;
mod record;
mod restore;
mod reuse;
mod side_file;
mod space;
mod swap;
mod work_file;

pub(crate) use context::{Context, PublishedFile};
pub(crate) use holdings::Holdings;
pub(crate) use journal::RepairJournal;
pub(crate) use recognise::not_a_copy;
#[cfg(any(test, fuzzing))]
pub(crate) use record::read_records;
pub(crate) use record::{OldFile, RepairRequest, Replacement};
pub(crate) use restore::{Evidence, Restoration};
pub(crate) use reuse::{Reusable, find_reusable};
pub(crate) use side_file::replace_record;
pub(crate) use swap::Swap;
pub(crate) use work_file::{WorkFile, behind_links};
