//! How a plain web server shows that a file is still the same.

use super::reply::Reply;

/// The headers by which a server tells one version of a file from another.
pub(super) struct Validators {
    etag: Option<String>,
    last_modified: Option<String>,
}

impl Validators {
    pub fn of(reply: &Reply) -> Self {
        let header = |name| reply.header(name).map(String::from);
        Self { etag: header("etag"), last_modified: header("last-modified") }
    }

    pub fn are_absent(&self) -> bool {
        self.etag.is_none() && self.last_modified.is_none()
    }

    /// Whether a later reply is of the same version: one of our validators is there again, and
    /// none has changed. A proxy may make an `ETag` weak, which is no change.
    pub fn are_confirmed_by(&self, later: &Self) -> bool {
        let tag = |of: &Self| Some(of.etag.as_ref()?.trim_start_matches("W/").to_owned());
        let pairs = [
            tag(self).zip(tag(later)),
            self.last_modified.clone().zip(later.last_modified.clone()),
        ];
        let shared: Vec<_> = pairs.into_iter().flatten().collect();
        self.are_absent() || !shared.is_empty() && shared.iter().all(|(then, now)| then == now)
    }

    /// Text that is equal in two runs only if the content is. A weak `ETag` alone does not
    /// promise that.
    pub fn identity(&self) -> Option<String> {
        match (&self.etag, &self.last_modified) {
            (Some(etag), _) if !etag.starts_with("W/") => Some(etag.clone()),
            (Some(weak), Some(time)) => Some(format!("{weak} {time}")),
            (_, time) => time.clone(),
        }
    }
}
