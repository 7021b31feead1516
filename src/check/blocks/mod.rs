//! What llama.cpp does with a block's number, for changes that drop, move or add blocks.
//!
//! It needs only the headers. docs/contributing/block-rules.md says where the rules come from.

mod comparison;
mod groups;
mod keys;
mod losses;
mod numbers;
mod objections;
mod reasons;
mod rules;
mod settings;

pub(crate) use groups::{Group, keys_of_group};
pub(crate) use keys::keys_for;
pub(crate) use losses::objections_to_losing;
pub(crate) use numbers::{BlockOrigin, block_count, block_of, in_block, mtp_blocks};
pub(crate) use objections::objections;
