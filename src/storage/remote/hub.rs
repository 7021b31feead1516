//! Hugging Face: its settings, its listings, and what its refusals mean.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::client::{Client, Reply, Request, Trouble, setting};
use super::file::RemoteFile;
use super::url::{Url, encode};
use crate::display::Escaped;
use crate::storage::FileSystem;
use crate::{Code, Finding};

const LONGEST_PAGE: u64 = 32 << 20;
const MOST_PAGES: usize = 1000;
const MOST_FILES: usize = 200_000;

/// A repository, at a revision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Repo {
    /// `models`, `datasets` or `spaces`.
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

    fn prefixed_id(&self) -> String {
        if self.kind == "models" { self.id.clone() } else { format!("{}/{}", self.kind, self.id) }
    }
}

/// `None` if `HF_ENDPOINT` is no address.
pub(crate) fn hub_endpoint() -> Option<Url> {
    Url::parse(setting("HF_ENDPOINT").as_deref().unwrap_or("https://huggingface.co").trim())
}

fn is_on(name: &str) -> bool {
    setting(name).is_some_and(|value| ["1", "ON", "YES", "TRUE"].contains(&&*value.to_uppercase()))
}

pub(super) struct Settings {
    endpoint: Option<Url>,
    /// `Bearer` and the token.
    authorization: Option<String>,
}

impl Settings {
    pub fn from_environment(fs: &dyn FileSystem) -> Self {
        let in_file = || {
            let under = |name, more| Some(PathBuf::from(setting(name)?).join(more));
            let path = (setting("HF_TOKEN_PATH").map(PathBuf::from))
                .or_else(|| under("HF_HOME", "token"))
                .or_else(|| under("XDG_CACHE_HOME", "huggingface/token"))
                .or_else(|| Some(std::env::home_dir()?.join(".cache/huggingface/token")))?;
            String::from_utf8(fs.read_start(&path, 16 << 10).ok()?).ok()
        };
        let token =
            setting("HF_TOKEN").or_else(|| setting("HUGGING_FACE_HUB_TOKEN")).or_else(in_file);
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

    /// For text that a server has had a hand in.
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
        let answer = format!("{} answered {}{said}", reply.url.host, reply.status);
        Finding::about(subject, code, predicate).detail(answer).hint(hint)
    }
}

/// The commit, and the files under `folder` in it.
pub(super) fn list(
    client: &Client<'_>,
    repo: &Repo,
    folder: &str,
    commit: Option<&str>,
) -> io::Result<(String, Vec<RemoteFile>)> {
    let root = repo.root();
    let failure = |predicate: &str, hint: &str| {
        Finding::about(&root, Code::Network, predicate).hint(hint).into_io()
    };
    let not_the_hub = |what| failure(what, "check HF_ENDPOINT and the proxy, or try again later");
    if is_on("HF_HUB_OFFLINE") {
        return Err(failure(
            "is not fetched while HF_HUB_OFFLINE is set",
            "unset it, or give a local path",
        ));
    }
    let hub = client.hub.endpoint.as_ref().ok_or_else(|| not_the_hub("has no Hub to ask"))?;
    let api = |more: String| hub.below(&format!("api/{}/{}/{more}", repo.kind, repo.id));
    let commit = match commit {
        Some(commit) => commit.to_owned(),
        None => {
            let revision = encode(repo.revision.as_deref().unwrap_or("main"));
            let (about, _) = fetch_json(client, &root, &api(format!("revision/{revision}")))?;
            about["sha"].as_str().unwrap_or_default().to_owned()
        }
    };
    if ![40, 64].contains(&commit.len()) || !commit.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(not_the_hub("has no commit, by the server's answer"));
    }

    let slash = if folder.is_empty() { "" } else { "/" };
    let mut page = api(format!("tree/{commit}{slash}{}?recursive=true", encode(folder)));
    let (mut files, subject) =
        (Vec::new(), if folder.is_empty() { root.clone() } else { root.join(folder) });
    for _ in 0..MOST_PAGES {
        let (entries, next) = fetch_json(client, &subject, &page)?;
        let entries =
            entries.as_array().ok_or_else(|| not_the_hub("has a listing that is no list"))?;
        files.extend(entries.iter().filter(|entry| entry["type"] == "file").filter_map(|entry| {
            let path = entry["path"].as_str().filter(|path| is_plain(path))?;
            let way = path.split('/').map(encode).collect::<Vec<_>>().join("/");
            let url = hub.below(&format!("{}/resolve/{commit}/{way}", repo.prefixed_id()));
            let len = entry["lfs"]["size"].as_u64().or(entry["size"].as_u64())?;
            // Without access to a gated repository, this is asterisks.
            let sha256 =
                entry["lfs"]["oid"].as_str().and_then(|oid| hex::FromHex::from_hex(oid).ok());
            Some(RemoteFile::on_hub(root.join(path), url, len, sha256))
        }));
        match next {
            None => return Ok((commit, files)),
            Some(next) if next.has_origin_of(hub) && files.len() < MOST_FILES => page = next,
            // A mirror may pass the real Hub's links on.
            Some(next) if files.len() < MOST_FILES => page = page.with_query_of(&next),
            Some(_) => break,
        }
    }
    Err(failure("has too many files to list", "give the model's own folder"))
}

/// Whether a listed path stays inside its repository, on any system.
fn is_plain(path: &str) -> bool {
    let is_name = |name: &str| !["", ".", ".."].contains(&name) && !name.contains(['\0', '\\']);
    // On Windows, a colon makes a drive or a stream of a name.
    path.split('/').all(is_name) && !path.contains(':')
}

/// With the address of the next page, if there is one.
fn fetch_json(client: &Client<'_>, subject: &Path, url: &Url) -> io::Result<(Value, Option<Url>)> {
    client.persist(subject, || {
        let reply = client.send(url, &Request { is_for_hub: true, ..Request::default() })?;
        let mut links = reply.header("link").into_iter().flat_map(|links| links.split('<'));
        let next =
            links.find_map(|link| link.split_once('>').filter(|(_, rel)| rel.contains("next")));
        let next = next.map(|(link, _)| reply.url.join(link).ok_or(Trouble::passing("a bad link")));
        let (next, mut text) = (next.transpose()?, Vec::new());
        reply.body.take(LONGEST_PAGE).read_to_end(&mut text).map_err(Trouble::passing)?;
        match serde_json::from_slice(&text) {
            Ok(json) => Ok((json, next)),
            Err(error) if error.is_eof() => Err(Trouble::passing("the answer was cut short")),
            Err(_) => Err(Trouble::Lasting("the answer is not the Hub's JSON".into())),
        }
    })
}
