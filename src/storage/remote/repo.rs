//! The name of a repository on the Hugging Face Hub.

use std::path::PathBuf;

use super::url::encode;

/// A repository, at a revision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Repo {
    /// `models`, `datasets`, `spaces` or `kernels`.
    pub kind: &'static str,
    /// `user/name`.
    pub id: String,
    pub revision: Option<String>,
}

impl Repo {
    /// Its address, under which its files are mounted.
    pub fn root(&self) -> PathBuf {
        let revision = self.revision.as_ref().map_or(String::new(), |r| format!("@{}", encode(r)));
        format!("hf://{}{revision}", self.prefixed_id()).into()
    }

    pub(super) fn prefixed_id(&self) -> String {
        if self.kind == "models" { self.id.clone() } else { format!("{}/{}", self.kind, self.id) }
    }
}

pub(super) fn is_commit(text: &str) -> bool {
    [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
