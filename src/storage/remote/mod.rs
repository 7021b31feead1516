//! Requests to servers, and files that are read by them.

mod client;
mod file;
mod reply;
#[cfg_attr(not(feature = "network"), path = "no_transport.rs")]
mod transport;
mod url;

pub(crate) use client::{Account, Client, RequestOptions};
pub(crate) use file::{RemoteFile, RemoteSource, ServedFolder};
pub(crate) use reply::{Reply, RequestError};
pub(crate) use url::{Url, decode, encode};
