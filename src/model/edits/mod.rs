//! Changes to a model's keys, and the record that an edit leaves beside the file that it changed.

mod key_change;
pub(crate) mod padding;
mod prefix;
mod record;
mod record_file;
mod samples;
mod set_record;
mod tensor_change;
mod unfinished;

pub use key_change::KeyChange;
pub(crate) use key_change::{
    changes_between, changes_for_later_shard, decode_changes, encode_changes, renames_a_key,
    with_changes,
};
pub(crate) use padding::{
    PADDING_KEY, can_start_at, is_padding, most_for_one_step, pad_to, start_in_step_with,
};
pub(crate) use prefix::{Prefix, VersionHasher};
pub use record::EditMethod;
pub(crate) use record::{ChangeFlags, EditPaths, EditRecord, renames_between};
pub(crate) use record_file::{DRAFT_START, StoredRecord, current_edits};
pub(crate) use samples::{samples_match, take_samples};
pub(crate) use set_record::{Edits, LaterShard, SetRecord};
pub use tensor_change::{TensorChange, TensorChangeKind};
pub(crate) use unfinished::{behind_link, explain_edit, explain_unfinished_edits, name_changes};
