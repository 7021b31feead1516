//! Stands in for `transport.rs` in a build without the `network` feature.

use std::time::Duration;

use super::reply::{PendingReply, RequestError};
use super::url::Url;

pub(super) struct Transport;

impl Transport {
    pub fn new(_timeout: Duration) -> Self {
        Self
    }

    pub fn send(&self, _: bool, _: &Url, _: &[(&str, &str)]) -> Result<PendingReply, RequestError> {
        Err(RequestError::Permanent("this gguf was built without its network feature".into()))
    }
}
