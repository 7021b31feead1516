//! From what the user asked for to the exact keys that change. `edit`, `merge` and `split` share this.

mod change;
mod given;
mod pasted;
mod quoting;
mod resolve;
mod review;
mod sources;
mod template_files;
mod templates;
mod text;
mod tokens;

pub use change::Change;
pub(super) use change::spell;
pub(crate) use quoting::text_for_a_shell;
pub(super) use resolve::{can_remove, resolve};
pub(super) use review::brings_chat_finding;
pub(super) use sources::Sources;
pub(super) use tokens::with_token_texts;
