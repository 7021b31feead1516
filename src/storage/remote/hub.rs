//! Lists the files of a repository on the Hugging Face Hub.

use std::io;
use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::cache::RepoCache;
use super::client::{Client, RequestOptions};
use super::file::{HubCommit, RemoteFile};
use super::listing::{ListedFile, MOST_FILES, Page, Revision};
use super::reply::{Reply, RequestError};
use super::repo::{Repo, is_commit};
use super::settings::is_offline;
use super::url::{Url, encode};
use crate::display::Count;
use crate::json::{JsonError, LONGEST_STRING, read_json};
use crate::{Code, Finding};

// docs/hub.md states these limits. The Hub puts 1,000 entries on a page, in less than 1 MiB.
const LONGEST_PAGE: u64 = 32 << 20;
const MOST_PAGES: usize = 1000;
const MOST_PATH_BYTES: usize = 16 << 20;

const CHECK_THE_ENDPOINT: &str = "check HF_ENDPOINT and the proxy, or try again later";

/// The commit, and the files under `folder` in it.
pub(super) fn list(
    client: &Client<'_>,
    cache: &RepoCache<'_>,
    repo: &Repo,
    folder: &str,
    commit: Option<&str>,
) -> io::Result<(String, Vec<Arc<RemoteFile>>)> {
    let root = repo.root();
    let failure = |predicate: &str, hint: &str| {
        Finding::about(&root, Code::Network, predicate).hint(hint).into_io()
    };
    let Some(hub) = &client.hub.endpoint else {
        return Err(failure(
            "cannot be fetched: the address of the Hub is not valid",
            CHECK_THE_ENDPOINT,
        ));
    };
    let at_commit = |commit: &str| {
        let url = hub.below(&format!("{}/resolve/{commit}", repo.prefixed_id()));
        Arc::new(HubCommit { root: root.clone(), url })
    };
    if is_offline() {
        let Some(commit) = commit else {
            return Err(failure(
                "is not in the cache, and is not fetched while HF_HUB_OFFLINE is set",
                "unset it, or give a local path",
            ));
        };
        let hub_commit = at_commit(commit);
        let files = cache.list(commit, folder)?.into_iter().map(|(listed, copy)| {
            let file = RemoteFile::on_hub(&hub_commit, &listed);
            Arc::new(file.with_stored_copy(Some(copy)).without_server())
        });
        return Ok((commit.to_owned(), files.collect()));
    }
    let api = hub.below(&format!("api/{}/{}", repo.kind, repo.id));
    let commit = match commit {
        Some(commit) => commit.to_owned(),
        None => {
            let revision = encode(repo.revision.as_deref().unwrap_or("main"));
            let url = api.below(&format!("revision/{revision}"));
            fetch_json::<Revision>(client, &root, &url)?.0.sha.unwrap_or_default()
        }
    };
    if !is_commit(&commit) {
        return Err(failure(
            "cannot be fetched: the server's answer names no commit",
            CHECK_THE_ENDPOINT,
        ));
    }

    let (subject, tree) = match folder {
        "" => (root.clone(), format!("tree/{commit}")),
        _ => (root.join(folder), format!("tree/{commit}/{}", encode(folder))),
    };
    let first_page = api.below(&format!("{tree}?recursive=true"));
    let hub_commit = at_commit(&commit);
    let files = fetch_pages(client, &subject, first_page, &|listed| {
        RemoteFile::on_hub(&hub_commit, listed).with_stored_copy(cache.copy_of(&commit, listed))
    })?;
    Ok((commit, files))
}

fn fetch_pages(
    client: &Client<'_>,
    subject: &Path,
    mut url: Url,
    mount: &dyn Fn(&ListedFile) -> RemoteFile,
) -> io::Result<Vec<Arc<RemoteFile>>> {
    let too_large = |limit: String| {
        Finding::about(
            subject,
            Code::LimitExceeded,
            format!("is too large to list: it has over {limit}"),
        )
        .hint("give the address of one of the model's files, so that only its folder is listed")
        .into_io()
    };
    let (mut files, mut path_bytes) = (Vec::new(), 0);
    for _ in 0..MOST_PAGES {
        let (page, next) = fetch_json::<Page>(client, subject, &url)?;
        path_bytes += page.files.iter().map(|file| file.path.len()).sum::<usize>();
        if files.len() + page.files.len() > MOST_FILES {
            return Err(too_large(Count::from(MOST_FILES).of("file")));
        }
        if path_bytes > MOST_PATH_BYTES {
            return Err(too_large(format!("{} MiB of file names", MOST_PATH_BYTES >> 20)));
        }
        files.extend(page.files.iter().map(|file| Arc::new(mount(file))));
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
) -> io::Result<(T, Option<Url>)> {
    let over_limit = |what: &str, limit: u64| {
        let predicate =
            format!("cannot be listed: the server sent {what} of over {} MiB", limit >> 20);
        let problem = Finding::about(subject, Code::LimitExceeded, predicate);
        RequestError::Diagnosed(problem.hint(CHECK_THE_ENDPOINT).into())
    };
    client.with_retries(subject, || {
        let request = RequestOptions { is_for_hub: true, ..Default::default() };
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
