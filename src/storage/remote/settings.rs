//! The user's settings for the Hub, and what a server's refusal means under those settings.

use std::path::{Path, PathBuf};

use super::reply::Reply;
use super::url::Url;
use crate::display::Escaped;
use crate::storage::FileSystem;
use crate::{Code, Finding};

/// An environment variable. An empty one counts as unset.
pub(super) fn env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// `None` if `HF_ENDPOINT` is no address.
pub(crate) fn hub_endpoint() -> Option<Url> {
    Url::parse(env_var("HF_ENDPOINT").as_deref().unwrap_or("https://huggingface.co").trim())
}

pub(super) fn is_on(name: &str) -> bool {
    env_var(name).is_some_and(|value| ["1", "ON", "YES", "TRUE"].contains(&&*value.to_uppercase()))
}

pub(super) struct HubSettings {
    pub endpoint: Option<Url>,
    /// `Bearer` and the token.
    authorization: Option<String>,
}

impl HubSettings {
    pub fn from_environment(fs: &dyn FileSystem) -> Self {
        let in_file = || {
            let under = |name, more| Some(PathBuf::from(env_var(name)?).join(more));
            let path = (env_var("HF_TOKEN_PATH").map(PathBuf::from))
                .or_else(|| under("HF_HOME", "token"))
                .or_else(|| under("XDG_CACHE_HOME", "huggingface/token"))
                .or_else(|| Some(std::env::home_dir()?.join(".cache/huggingface/token")))?;
            String::from_utf8(fs.read_start(&path, 16 << 10).ok()?).ok()
        };
        let token =
            env_var("HF_TOKEN").or_else(|| env_var("HUGGING_FACE_HUB_TOKEN")).or_else(in_file);
        let token = token.filter(|_| !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")).unwrap_or_default();
        let token: String = token.chars().filter(char::is_ascii_graphic).collect();
        let authorization = (!token.is_empty()).then(|| format!("Bearer {token}"));
        Self { endpoint: hub_endpoint(), authorization }
    }

    pub fn authorization_for(&self, url: &Url) -> Option<&str> {
        self.endpoint
            .as_ref()
            .filter(|hub| hub.has_origin_of(url))
            .and(self.authorization.as_deref())
    }

    /// Hides the token in text from a server, which may repeat what it was sent.
    pub fn without_token(&self, text: &str) -> String {
        let token = self.authorization.as_ref().and_then(|login| login.strip_prefix("Bearer "));
        token.map_or(text.into(), |token| text.replace(token, "***"))
    }

    pub fn refusal(&self, subject: &Path, reply: &Reply) -> Finding {
        let is_hub = subject.as_os_str().as_encoded_bytes().starts_with(b"hf:");
        let log_in = match self.authorization {
            Some(_) => "check that your token is valid and may read it",
            None => "set HF_TOKEN, or run `hf auth login`",
        };
        let (code, predicate, hint) = match (reply.header("x-error-code"), reply.status) {
            (Some("GatedRepo"), _) => {
                let hint = format!("accept its terms on its page at the Hub, and {log_in}");
                (Code::PermissionDenied, "is in a gated repository", hint)
            }
            (Some("RevisionNotFound"), _) => {
                (Code::NoSuchPath, "has no such revision", "check the name after the @".into())
            }
            (Some("EgressLimitReached"), _) => {
                (Code::Network, "is over its owner's download limit", "try again later".into())
            }
            (Some("RepoNotFound"), _) | (None, 401) if is_hub => {
                let hint = format!("check the name; if it is private, {log_in}");
                (Code::NoSuchPath, "does not exist, or is private", hint)
            }
            (_, 404 | 410) => (Code::NoSuchPath, "does not exist", "check the address".into()),
            (_, 401 | 403) if is_hub => (Code::PermissionDenied, "may not be read", log_in.into()),
            (_, 401 | 403) => (
                Code::PermissionDenied,
                "may not be read",
                "check that the link is still valid".into(),
            ),
            _ => (Code::Network, "was refused", "check the address".into()),
        };
        let said = reply.header("x-error-message").map_or(String::new(), |text| {
            format!(": {}", Escaped::name(self.without_token(text).as_bytes()))
        });
        let answer = format!("{} answered {}{said}", reply.url.host(), reply.status);
        Finding::about(subject, code, predicate).detail(answer).hint(hint)
    }
}
