//! Files on servers, shown as read-only paths beside the local ones.
//!
//! A path is remote if it starts with `hf://`, `ollama://`, `https://` or `http://`, and exists once
//! it has been mounted. Only mounting and reading cause a request. A file that a local store has is
//! read from there.

mod body;
mod cache;
mod client;
mod file;
mod hub;
mod listing;
mod ollama;
mod overlay;
mod reply;
mod repo;
mod settings;
#[cfg_attr(not(feature = "network"), path = "no_transport.rs")]
mod transport;
mod url;

#[cfg(any(test, fuzzing))]
pub(crate) use listing::paths_on_page;
pub(crate) use ollama::{OllamaName, OllamaStore, ollama_names, ollama_side_files};
pub(crate) use overlay::Overlay;
pub(crate) use repo::Repo;
pub(crate) use settings::{PUBLIC_HUBS, hub_endpoint, is_offline};
pub(crate) use url::{Url, decode};
