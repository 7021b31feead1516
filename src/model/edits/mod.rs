//! Changes to a model's keys, and the record that an edit leaves beside the file that it changed.

mod key_change;
pub(crate) mod padding;
mod paths;
mod prefix;
mod record;
mod record_file;
mod stored;
mod unfinished;

pub use key_change::KeyChange;
pub(crate) use key_change::{changes_between, decode_changes, encode_changes, with_changes};
pub(crate) use paths::{EDIT_JOURNAL_SUFFIX, EditPaths, is_file_of_edit};
pub(crate) use prefix::{Prefix, VersionHasher};
pub use record::EditMethod;
pub(crate) use record::{ChangeFlags, EditRecord, Sample};
pub(crate) use record_file::{RECORD_START, StoredRecord};
pub(crate) use stored::{Decoder, Encoder};
pub(crate) use unfinished::{explain_edit, explain_unfinished_edits};
