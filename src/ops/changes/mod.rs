//! From what the user asked for to the exact keys that change. `edit`, `merge` and `split` share this.

mod change;
mod given;
mod pasted;
mod resolve;
mod review;
mod templates;
mod tokens;

pub use change::Change;
pub(super) use change::spell;
pub(super) use resolve::resolve;
pub(super) use tokens::with_token_texts;
