//! Files on servers, shown as read-only paths beside the local ones.
//!
//! A path is remote if it starts with `hf://`, `https://` or `http://`, and exists once it has been
//! mounted. Only mounting and reading cause a request.

mod client;
mod file;
mod hub;
mod listing;
mod overlay;
mod reply;
mod settings;
#[cfg_attr(not(feature = "network"), path = "no_transport.rs")]
mod transport;
mod url;

pub(crate) use hub::Repo;
pub(crate) use overlay::Overlay;
pub(crate) use settings::hub_endpoint;
pub(crate) use url::{Url, decode};
