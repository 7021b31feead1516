//! Requests to servers, and files that are read by them.

mod account;
mod body;
mod client;
mod file;
mod outage;
mod rate_limit;
mod reply;
mod retry;
mod server;
#[cfg_attr(not(feature = "network"), path = "no_transport.rs")]
mod transport;
mod tuner;
mod url;
mod validators;
mod web_page;

pub(crate) use account::Account;
pub(crate) use client::{Client, RequestOptions};
pub(crate) use file::{RemoteFile, RemoteSource, ServedFolder};
pub(crate) use reply::{Reply, RequestError};
pub(crate) use url::{Url, decode, encode};
pub(crate) use web_page::starts_like_web_page;
