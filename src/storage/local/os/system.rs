//! Any Unix, with nothing but POSIX.

pub(crate) use super::fallback::{
    Mapping, allocate, attributes, clone_range, collapse_range, complete_rename, evict, false_sync,
    insert_range, is_immutable, is_in_lower_layer, prepare_to_grow, remove_access_list, rename_new,
    reopen_direct, set_attributes, shares_blocks, stored_ranges, sync, sync_volume, traits, usage,
    watch, write_back,
};
pub(crate) use super::unix::{posix_volume as volume, *};
