//! What the client needs to know of the user's account with a service.

use std::path::Path;

use super::reply::Reply;
use super::url::Url;
use crate::Finding;

/// The user's account with a service: who may have its token, and what a refusal means for it.
pub(crate) trait Account: Send + Sync {
    /// The value of the `Authorization` header, if this server may have the token.
    fn authorization_for(&self, url: &Url) -> Option<&str>;
    /// Whether a redirect leads to a file's bytes. Any other only hands the same request on, and
    /// then the next server may get the token too, if the request `uses_token`.
    fn follow(&self, redirect: &Reply, to: &Url, uses_token: bool) -> bool;
    /// Hides the token in text from a server, which may repeat what it was sent.
    fn without_token(&self, text: &str) -> String;
    fn refusal(&self, subject: &Path, reply: &Reply) -> Finding;
    /// The reason why a second signed address was refused, if a third would be refused too.
    fn lasting_refusal(&self, file: &Path, len: u64, reply: &Reply) -> Option<Finding>;
}
