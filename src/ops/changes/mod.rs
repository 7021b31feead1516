//! From what the user asked for to the exact keys and tensors that change. `edit`, `merge` and `split` share this.

mod change;
mod given;
mod keys;
mod kinship;
mod name_lists;
mod pasted;
mod quoting;
mod renames;
mod resolve;
mod review;
mod selection;
mod sources;
mod surgery;
mod table;
mod template_files;
mod templates;
mod text;
mod tokens;

pub use change::Change;
pub(super) use change::spell;
pub(super) use keys::can_remove;
pub(crate) use quoting::text_for_a_shell;
pub(super) use renames::{Rename, would_rename_again};
pub(super) use resolve::{Resolved, Resolver};
pub(super) use review::brings_chat_finding;
pub(super) use sources::Sources;
pub(super) use text::read_expected_value;
pub(super) use tokens::with_token_texts;
