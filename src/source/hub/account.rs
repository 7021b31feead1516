//! The user's settings and token for the Hub, and what a server's refusal means under those.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::display::Escaped;
use crate::storage::remote::{Account, Reply, Url};
use crate::storage::{FileSystem, env_path, env_var};
use crate::threads::lock;
use crate::{Code, Finding};

/// `None` if `HF_ENDPOINT` is no address.
pub(crate) fn hub_endpoint() -> Option<Url> {
    Url::parse(env_var("HF_ENDPOINT").as_deref().unwrap_or("https://huggingface.co").trim())
}

fn is_on(name: &str) -> bool {
    env_var(name).is_some_and(|value| ["1", "ON", "YES", "TRUE"].contains(&&*value.to_uppercase()))
}

/// The folder in which Hugging Face's client keeps its token and its cache.
pub(super) fn hub_home() -> Option<PathBuf> {
    env_path("HF_HOME")
        .or_else(|| Some(env_path("XDG_CACHE_HOME")?.join("huggingface")))
        .or_else(|| Some(std::env::home_dir()?.join(".cache/huggingface")))
}

pub(crate) fn is_offline() -> bool {
    is_on("HF_HUB_OFFLINE")
}

pub(crate) const PUBLIC_HUBS: [&str; 3] = ["huggingface.co", "www.huggingface.co", "hf.co"];

/// Hugging Face's own client fetches a larger file only by its Xet protocol.
const LARGEST_WITHOUT_XET: u64 = 50_000_000_000;

pub(crate) struct HubAccount {
    endpoint: Option<Url>,
    /// The Hubs that the endpoint, as a mirror, has handed a request on to.
    hubs_behind_mirror: Mutex<Vec<Url>>,
    /// `Bearer` and the token.
    authorization: Option<String>,
    /// Advice for an expired token, which depends on where the token is from.
    how_to_renew: String,
}

impl HubAccount {
    pub fn from_environment(fs: &dyn FileSystem) -> Self {
        let in_variable =
            |name: &str| Some((env_var(name)?, format!("replace the token in {name}")));
        let in_file = || {
            let path = env_path("HF_TOKEN_PATH").or_else(|| Some(hub_home()?.join("token")))?;
            let token = String::from_utf8(fs.read_start(&path, 16 << 10).ok()?).ok()?;
            let path = Escaped::path(&path);
            Some((token, format!("run `hf auth login`, which replaces the token in {path}")))
        };
        let (token, how_to_renew) = in_variable("HF_TOKEN")
            .or_else(|| in_variable("HUGGING_FACE_HUB_TOKEN"))
            .or_else(in_file)
            .filter(|_| !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
            .unwrap_or_default();
        let token: String = token.chars().filter(char::is_ascii_graphic).collect();
        let authorization = (!token.is_empty()).then(|| format!("Bearer {token}"));
        let hubs_behind_mirror = Mutex::default();
        Self { endpoint: hub_endpoint(), hubs_behind_mirror, authorization, how_to_renew }
    }

    fn is_hub(&self, url: &Url) -> bool {
        let further = lock(&self.hubs_behind_mirror);
        self.endpoint.iter().chain(&*further).any(|hub| hub.has_origin_of(url))
    }

    /// Whether a redirect hands the same request to another server, as a mirror does. Any other
    /// redirect to another origin leads to a file's bytes.
    fn is_handed_on(&self, from: &Url, to: &Url) -> bool {
        let endpoint = self.endpoint.as_ref().filter(|hub| hub.has_origin_of(from));
        let prefix = endpoint.map_or("", |hub| hub.path().trim_end_matches('/'));
        let without_prefix = from.path().strip_prefix(prefix).unwrap_or(from.path());
        // A signed address may have the same path too, but it adds its signature to the query.
        [from.path(), without_prefix].contains(&to.path()) && to.has_query_of(from)
    }

    /// Lets the server that a Hub has handed a request on to have the token too. A file server may
    /// use the Hub's paths as well, so the move must be permanent, or lead to the public Hub.
    fn follow_mirror(&self, redirect: &Reply, to: &Url) {
        let is_public_hub = to.is_secure() && PUBLIC_HUBS.contains(&to.host());
        let may_have_token = redirect.status == 308 || is_public_hub;
        if may_have_token && self.is_hub(&redirect.url) && !self.is_hub(to) {
            lock(&self.hubs_behind_mirror).push(to.clone());
        }
    }

    /// The Hub refuses a token that it does not know, even where it would answer without one.
    fn has_refused_token(&self, reply: &Reply) -> bool {
        let said = reply.header("x-error-message").unwrap_or_default().to_lowercase();
        let blames_token = said.contains("invalid credentials") || said.contains("expired");
        reply.status == 401
            && self.authorization_for(&reply.url).is_some()
            && (blames_token || reply.header("x-error-code").is_none())
    }
}

impl Account for HubAccount {
    fn authorization_for(&self, url: &Url) -> Option<&str> {
        self.authorization.as_deref().filter(|_| self.is_hub(url))
    }

    fn follow(&self, redirect: &Reply, to: &Url, uses_token: bool) -> bool {
        let is_signed = redirect.header("x-linked-etag").is_some();
        let is_handed_on = !is_signed && self.is_handed_on(&redirect.url, to);
        if is_handed_on && uses_token {
            self.follow_mirror(redirect, to);
        }
        is_signed || !(is_handed_on || to.has_origin_of(&redirect.url))
    }

    fn without_token(&self, text: &str) -> String {
        let token = self.authorization.as_ref().and_then(|login| login.strip_prefix("Bearer "));
        token.map_or(text.into(), |token| text.replace(token, "***"))
    }

    fn refusal(&self, subject: &Path, reply: &Reply) -> Finding {
        let is_hub = subject.as_os_str().as_encoded_bytes().starts_with(b"hf:");
        let log_in = match self.authorization {
            Some(_) => "check that your token is valid and may read it",
            None => "set HF_TOKEN, or run `hf auth login`",
        };
        let (code, predicate, hint) = match (reply.header("x-error-code"), reply.status) {
            _ if is_hub && self.has_refused_token(reply) => {
                let hint = format!(
                    "{}. For a public repository, you can also set HF_HUB_DISABLE_IMPLICIT_TOKEN=1",
                    self.how_to_renew
                );
                let predicate = "cannot be read, because your token has expired or is not valid";
                (Code::PermissionDenied, predicate, hint)
            }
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
        Finding::about(subject, code, predicate).detail(reply.summary() + &said).hint(hint)
    }

    fn lasting_refusal(&self, file: &Path, len: u64, reply: &Reply) -> Option<Finding> {
        (reply.status == 400 && len > LARGEST_WITHOUT_XET).then(|| {
            Finding::about(file, Code::Network, "was refused by the server")
                .detail(reply.summary())
                .detail("the Hub allows files of over 50 GB, but some of its servers may not send them")
                .hint("try again; if it fails again, get it with `hf download`, and gguf will read it from the cache")
        })
    }
}
