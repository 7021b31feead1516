//! Files on any web server, which has no listing and no checksums.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::member_names::{MemberName, set_of_file};
use super::overlay::Overlay;
use super::store::{ADDRESS_FORMS, FILES_AT_ONCE, Mounted, Pin, Store, malformed, text_of};
use crate::error::Result;
use crate::format::{DataEnd, Header, MAX_SHARDS, SplitKeys};
use crate::storage::remote::{RemoteFile, Url, decode, starts_like_web_page};
use crate::storage::{FileSystem, SourceReader, folder_of};
use crate::threads::try_each;
use crate::{Code, Finding};

/// Of parts whose number and total length are both unknown.
const MOST_GUESSED_PARTS: u64 = 64;

pub(super) struct WebStore;

impl Store for WebStore {
    fn resolve(&self, fs: &Overlay<'_>, address: &Path, _: &[Pin]) -> Result<Mounted> {
        let url = url_of(address).ok_or_else(|| malformed(address, ADDRESS_FORMS))?;
        Ok(Mounted { paths: mount_with_siblings(fs, &url)?, commit: None })
    }

    fn can_mean(&self, address: &Path, mounted: &Path) -> bool {
        let Some(named) = url_of(address).map(|url| url.public()) else { return false };
        mounted.starts_with(&named) || set_of_file(&named) == set_of_file(mounted)
    }

    fn name_of_copy(&self, name: OsString) -> OsString {
        let is_a_name = |name: &String| {
            Path::new(name).file_name() == Some(name.as_ref()) && !name.contains('\0')
        };
        name.to_str().map(decode).filter(is_a_name).map_or(name, OsString::from)
    }
}

fn url_of(address: &Path) -> Option<Url> {
    Url::parse(&text_of(address)?)
}

/// Mounts one file, at its address without login and query.
fn mount_url(fs: &Overlay<'_>, url: &Url) -> Result<PathBuf> {
    let path = url.public();
    match fs.file(&path) {
        Ok(mounted) if mounted.url().as_ref() == Some(url) => {}
        Ok(_) => {
            let predicate = "stands for two addresses, which differ only in their login or query";
            let problem = Finding::about(&path, Code::Usage, predicate);
            return Err(problem.hint("download one of them first").into());
        }
        Err(_) => fs.mount(RemoteFile::at(fs.client(), url)?),
    }
    Ok(path)
}

/// A server has no listing, so the other members of a set are asked for by name.
fn mount_with_siblings(fs: &Overlay<'_>, url: &Url) -> Result<Vec<PathBuf>> {
    let given = mount_url(fs, url)?;
    let Some(name) = MemberName::of(&given) else { return Ok(vec![given]) };
    let mount = |index: u64| {
        if index == name.index {
            return Ok(true);
        }
        match mount_url(fs, &url.sibling(&name.sibling(index).to_string_lossy())) {
            // Some servers will not say that a file is not there.
            Err(e) if matches!(e.code(), Code::NoSuchPath | Code::PermissionDenied) => Ok(false),
            // Others answer every name with a page, and this name was only a guess.
            Err(e) if e.code() == Code::NotGguf && name.family.total.is_none() => Ok(false),
            outcome => outcome.map(|_| true),
        }
    };
    let last_known = name.family.total.unwrap_or(name.index).min(MAX_SHARDS);
    let known: Vec<_> = (u64::from(name.family.total.is_some())..=last_known).collect();
    try_each(FILES_AT_ONCE, &known, |&index, (): &mut ()| mount(index).map(drop))?;
    let mounted = || {
        let names = fs.list(folder_of(&given)).unwrap_or_default();
        let mut files: Vec<_> = names.iter().map(|name| given.with_file_name(name)).collect();
        files.retain(|path| set_of_file(path) == set_of_file(&given));
        files.sort_by_key(|path| MemberName::of(path).map(|name| name.index));
        files
    };
    if name.family.total.is_none() {
        // Some servers have an answer for every name, so the header says when there are enough.
        let len_of = |path: &Path| fs.stat(path).map_or(0, |stat| stat.len);
        let holds_data = |path: &Path| {
            fs.read_start(path, 1024).is_ok_and(|start| FailedDownload::of(&start).is_none())
        };
        let mut found = mounted().iter().map(|path| len_of(path)).fold(0, u64::saturating_add);
        let wanted = declared_len(fs, &mounted()[0]);
        let last = if wanted.is_some() { MAX_SHARDS } else { last_known + MOST_GUESSED_PARTS };
        for index in last_known + 1..=last {
            let path = given.with_file_name(name.sibling(index));
            // Letters come round again.
            if wanted.is_some_and(|wanted| found >= wanted)
                || name.sibling(index) == name.sibling(0)
                || !mount(index)?
                || !holds_data(&path)
            {
                break;
            }
            found = found.saturating_add(len_of(&path));
        }
    }
    Ok(mounted())
}

/// The length of the model that starts with this file, if its header is there and tells.
fn declared_len(fs: &Overlay<'_>, first: &Path) -> Option<u64> {
    let source = fs.open_for_header(first).ok()?;
    let header = Header::read(SourceReader::new(&*source), source.len()).ok()?;
    let end = DataEnd::of(&header, header.alignment());
    let tells = end.is_certain && header.tensors().len() > 0 && !SplitKeys::mark_a_shard(&header);
    tells.then_some(end.full_len)
}

/// What a failed download is known to leave in the place of a file.
pub(crate) enum FailedDownload {
    Empty,
    /// It has the length of the real file, if that can be read.
    LfsPointer(Option<u64>),
    Page,
}

impl FailedDownload {
    /// `start` is the start of the file.
    pub fn of(start: &[u8]) -> Option<Self> {
        let text = start.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(start).trim_ascii_start();
        let text = String::from_utf8_lossy(text).to_lowercase();
        if start.is_empty() {
            Some(Self::Empty)
        } else if text.starts_with("version https://git-lfs.") {
            let size =
                text.lines().find_map(|line| line.strip_prefix("size ")?.trim().parse().ok());
            Some(Self::LfsPointer(size))
        } else if starts_like_web_page(start) {
            Some(Self::Page)
        } else {
            None
        }
    }
}
