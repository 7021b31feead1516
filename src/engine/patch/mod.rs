//! Gives a file another header, and leaves its data in its disk blocks. The order of the steps is:
//!
//! ```text
//! journal, sync -> hide the magic, sync -> shift the data by whole blocks, sync
//!   -> write the header, sync, read back -> check samples of the data -> write the magic, sync
//!   -> rename the journal, which becomes the undo file
//! ```
//!
//! The journal is never changed, so it does not say how far a patch got. The file shows that. The
//! same steps lead from any state to the new header, and also back to the old one.
//!
//! In a set, the first shard gets its magic back only when all the later ones have their new headers.

mod journal;
mod locate;
mod method;
mod replace;
mod write;

pub(crate) use journal::EditJournal;
pub(crate) use method::FileLayout;
pub(crate) use replace::Magic;
pub(crate) use write::Patch;
