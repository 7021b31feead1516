//! The places that models come from: one [`Store`](store::Store) for each scheme.
//!
//! No room above this one asks which store a model is in. It asks [`store_of`] for what it needs.

mod dir_cache;
mod held_copies;
mod hub;
pub(crate) mod machine;
mod member_names;
mod ollama;
mod overlay;
mod plain_path;
mod projector;
mod store;
mod stores;
mod web;

pub(crate) use dir_cache::{DirCache, DirMemory};
pub(crate) use held_copies::unfinished_copies;
pub(crate) use hub::address::meant_address;
pub(crate) use hub::cache::origin_of;
pub(crate) use hub::records::{
    WITHDRAWN_RECORD, download_record_of, download_records_against, staging_folders, staging_places,
};
pub(crate) use member_names::{
    EXTENSION, Family, MemberName, NameStyle, has_gguf_extension, has_model_name, split_tail,
    strip_suffix, usual_shard_name, without_gguf_extension,
};
pub(crate) use ollama::blob::{is_named_as_blob, sha256_in_name};
pub(crate) use ollama::folder::{OllamaFolder, holds_blobs, holds_manifests};
pub(crate) use ollama::index::BlobIndex;
pub(crate) use ollama::manifest::model_blob;
pub(crate) use overlay::Overlay;
pub(crate) use projector::choose_projector;
pub(crate) use store::{
    Attempt, Listing, Mounted, Pin, Sha256, StoreChecksum, parse_sha256, without_secrets,
};
pub(crate) use stores::{
    adapt_to_server, adapt_to_stored_copy, display_name, fetch_headers, is_blob, is_in_store,
    list_models, mount_all, mount_companions, recorded_checksums, store_of, stored_repo,
};
pub(crate) use web::FailedDownload;
#[cfg(any(test, fuzzing))]
pub(crate) use {hub::address::HubAddress, hub::listing::paths_on_page, ollama::name::OllamaName};
