//! From what the user pointed at to a [`Model`]: one header, and where each tensor's bytes lie.
//!
//! Opening never fails. A damaged set opens as far as it exists and carries its findings; the
//! command decides what to refuse.

mod address;
mod alignment;
pub(crate) mod checksums;
mod concatenation;
mod dir_cache;
mod discover;
mod downloads;
mod hints;
mod hub_files;
mod hub_tree;
mod keys;
mod layout;
mod names;
mod open;
mod parts;
mod probe;
pub(crate) mod remote;
pub(crate) mod remote_tree;
mod repeats;
mod shards;
mod split_keys;
mod tensor_names;
mod types;
pub(crate) mod walk;

#[cfg(any(test, fuzzing))]
pub(crate) use address::Address;
pub(crate) use dir_cache::{DirCache, DirMemory};
pub(crate) use discover::{Candidate, Discovery};
pub use downloads::Leftover;
pub(crate) use downloads::leftovers;
pub(crate) use hub_files::cached_repo;
pub(crate) use names::{MemberName, without_gguf_extension};
pub(crate) use split_keys::{MAX_SHARDS, SPLIT_COUNT, SPLIT_NO, SPLIT_TENSORS, is_split_key};
pub use types::ModelKind;
pub(crate) use types::{InputFile, Model, Shard, Slot, TensorRef, check_unchanged, joined};
