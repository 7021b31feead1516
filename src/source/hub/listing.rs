//! Lists the files of a repository on the Hugging Face Hub.

use std::fmt::{self, Formatter};
use std::path::{Path, PathBuf};

use serde::de::{DeserializeOwned, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::address::Repo;
use crate::display::Count;
use crate::json::{JsonError, LONGEST_STRING, read_json};
use crate::source::store::{Sha256, is_hash, parse_sha256};
use crate::storage::remote::{Client, Reply, RequestError, RequestOptions, Url, encode};
use crate::{Code, Finding};

// docs/hub.md states these limits. The Hub puts 1,000 entries on a page, in less than 1 MiB.
const LONGEST_PAGE: u64 = 32 << 20;
/// The most files in a listing, over all its pages. A model has at most 65,535.
pub(super) const MOST_FILES: usize = 100_000;
const MOST_PAGES: usize = 1000;
const MOST_PATH_BYTES: usize = 16 << 20;

pub(super) const CHECK_THE_ENDPOINT: &str = "check HF_ENDPOINT and the proxy, or try again later";

/// The commit, and the files under `folder` in it. Without a `commit`, it is that of the revision.
pub(super) fn list_on_server(
    client: &Client<'_>,
    hub: &Url,
    repo: &Repo,
    folder: &str,
    commit: Option<&str>,
) -> Result<(String, Vec<HubFile>), Finding> {
    let (root, api) = (repo.root(), hub.below(&format!("api/{}/{}", repo.kind, repo.id)));
    let commit = match commit {
        Some(commit) => commit.to_owned(),
        None => {
            let revision = encode(repo.revision.as_deref().unwrap_or("main"));
            let url = api.below(&format!("revision/{revision}"));
            fetch_json::<Revision>(client, &root, &url)?.0.sha.unwrap_or_default()
        }
    };
    if !is_hash(&commit) {
        let predicate = "cannot be fetched: the server's answer names no commit";
        return Err(Finding::about(&root, Code::Network, predicate).hint(CHECK_THE_ENDPOINT));
    }
    let (subject, tree) = match folder {
        "" => (root, format!("tree/{commit}")),
        _ => (root.join(folder), format!("tree/{commit}/{}", encode(folder))),
    };
    Ok((commit, fetch_pages(client, &subject, api.below(&format!("{tree}?recursive=true")))?))
}

fn fetch_pages(client: &Client<'_>, subject: &Path, mut url: Url) -> Result<Vec<HubFile>, Finding> {
    let too_large = |limit: String| {
        let predicate = format!("is too large to list: it has over {limit}");
        Finding::about(subject, Code::LimitExceeded, predicate)
            .hint("give the address of one of the model's files, so that only its folder is listed")
    };
    let (mut files, mut path_bytes) = (Vec::new(), 0);
    for _ in 0..MOST_PAGES {
        let (page, next) = fetch_json::<ListingPage>(client, subject, &url)?;
        path_bytes += page.files.iter().map(|file| file.path.len()).sum::<usize>();
        if files.len() + page.files.len() > MOST_FILES {
            return Err(too_large(Count::from(MOST_FILES).of("file")));
        }
        if path_bytes > MOST_PATH_BYTES {
            return Err(too_large(format!("{} MiB of file names", MOST_PATH_BYTES >> 20)));
        }
        files.extend(page.files);
        url = match next {
            None => return Ok(files),
            Some(next) if next.has_origin_of(&url) => next,
            // A mirror may pass the real Hub's links on.
            Some(next) => url.with_query_of(&next),
        };
    }
    Err(too_large(Count::from(MOST_PAGES).of("page")))
}

/// The server's answer, and the address of the next page if there is one.
fn fetch_json<T: DeserializeOwned>(
    client: &Client<'_>,
    subject: &Path,
    url: &Url,
) -> Result<(T, Option<Url>), Finding> {
    let over_limit = |what: &str, limit: u64| {
        let predicate =
            format!("cannot be listed: the server sent {what} of over {} MiB", limit >> 20);
        let problem = Finding::about(subject, Code::LimitExceeded, predicate);
        RequestError::Diagnosed(problem.hint(CHECK_THE_ENDPOINT).into())
    };
    client.with_retries(subject, || {
        let request = RequestOptions { uses_token: true, ..Default::default() };
        let mut reply = client.send(url, &request)?;
        let next = next_page(&reply)?;
        match read_json(client.body(&mut reply), LONGEST_PAGE) {
            Ok(answer) => Ok((answer, next)),
            Err(JsonError::Io(error)) => Err(RequestError::temporary(error)),
            Err(JsonError::Incomplete) => Err(RequestError::temporary("the answer was incomplete")),
            Err(JsonError::Invalid) => {
                Err(RequestError::Permanent("the answer is not the Hub's JSON".into()))
            }
            Err(JsonError::TooLong) => Err(over_limit("a page", LONGEST_PAGE)),
            Err(JsonError::StringTooLong) => Err(over_limit("a string", LONGEST_STRING)),
        }
    })
}

fn next_page(reply: &Reply) -> Result<Option<Url>, RequestError> {
    let links = reply.header("link").unwrap_or_default().split('<');
    let next = links.filter_map(|link| link.split_once('>')).find(|(_, rel)| rel.contains("next"));
    let Some((link, _)) = next else { return Ok(None) };
    match reply.url.join(link) {
        Some(url) => Ok(Some(url)),
        None => Err(RequestError::temporary("the link to the next page is not valid")),
    }
}

#[derive(Deserialize)]
struct Revision {
    /// The commit that the revision stands for.
    sha: Option<String>,
}

/// One page of a listing.
#[derive(Default)]
struct ListingPage {
    /// At most one more than [`MOST_FILES`], which is enough to show that there are too many.
    files: Vec<HubFile>,
}

pub(super) struct HubFile {
    /// Its path in the repository, as the server gave it. So it may lead anywhere.
    pub path: String,
    pub len: u64,
    pub sha256: Option<Sha256>,
    /// Where it is, if it was listed in the cache and not by the server.
    pub cached: Option<PathBuf>,
}

#[derive(Deserialize)]
struct PageEntry {
    #[serde(rename = "type")]
    kind: Option<String>,
    path: Option<String>,
    size: Option<u64>,
    lfs: Option<LargeFile>,
}

#[derive(Default, Deserialize)]
struct LargeFile {
    /// The SHA-256. Without access to a gated repository, this is asterisks.
    oid: Option<String>,
    size: Option<u64>,
}

impl PageEntry {
    /// `None` for a folder, and for a file without a path or a size.
    fn into_file(self) -> Option<HubFile> {
        if self.kind.as_deref() != Some("file") {
            return None;
        }
        let lfs = self.lfs.unwrap_or_default();
        Some(HubFile {
            path: self.path?,
            len: lfs.size.or(self.size)?,
            sha256: lfs.oid.and_then(|oid| parse_sha256(oid.as_bytes())),
            cached: None,
        })
    }
}

// A derived `Vec<Entry>` would keep every entry, at forty times the size of a `{}` on the page.
impl<'de> Deserialize<'de> for ListingPage {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for ListingPage {
    type Value = ListingPage;

    fn expecting(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("a list of files and folders")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(entry) = entries.next_element::<PageEntry>()? {
            if self.files.len() <= MOST_FILES {
                self.files.extend(entry.into_file());
            }
        }
        Ok(self)
    }
}

/// The paths of a page that would be mounted, for the fuzzer.
#[cfg(any(test, fuzzing))]
pub(crate) fn paths_on_page(json: &[u8]) -> Vec<String> {
    let page = read_json::<ListingPage>(json, 1 << 20);
    let paths = page.into_iter().flat_map(|page| page.files).map(|file| file.path);
    paths.filter(|path| crate::source::plain_path::is_plain_path(path)).collect()
}
