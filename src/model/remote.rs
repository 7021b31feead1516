//! From an address to a mounted path that can be opened like any local one.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::address::Address;
use super::hints::replace_cached_copy;
use super::names::{Family, has_gguf_extension};
use super::probe::Probe;
use super::side_files::Role;
use super::split_keys::SplitKeys;
use super::{MAX_SHARDS, MemberName};
use crate::display::{Count, Escaped, Size};
use crate::error::{IoContext, Result};
use crate::format::{Header, HeaderBudget, ReadError};
use crate::storage::{FileSystem, Overlay, Repo, SourceReader, Url};
use crate::storage::{folder_of, hub_endpoint, is_address, is_in_ollama, is_offline};
use crate::threads::try_each;
use crate::{Code, Error, Finding};

pub(super) const HEADERS_AT_ONCE: usize = 16;
/// Bounds the memory of fetching ahead. A longer header is still read, on its own.
const LONGEST_FETCHED_AHEAD: u64 = 64 << 20;
/// Of parts whose number and total length are both unknown.
const MOST_GUESSED_PARTS: u64 = 64;
/// The most models that an error lists by name.
const MOST_MODELS_SHOWN: usize = 200;

/// A model that an unfinished job is fetching, and the commit that it is fetching it at.
pub(crate) struct Pin {
    pub first_file: PathBuf,
    pub commit: String,
}

/// The arguments, with each address replaced by a path.
#[derive(Default)]
pub(crate) struct Mounted {
    pub paths: Vec<PathBuf>,
    /// Of the last Hub address.
    pub commit: Option<String>,
}

pub(crate) fn mount_all(fs: &Overlay<'_>, arguments: &[PathBuf], pins: &[Pin]) -> Result<Mounted> {
    let mut mounted = Mounted::default();
    for argument in arguments {
        if !is_address(argument) {
            mounted.paths.push(argument.clone());
            continue;
        }
        let files = match address_of(argument).ok_or_else(|| malformed(argument))? {
            Address::Anywhere(url) => mount_with_siblings(fs, &url)?,
            Address::Ollama(name) => vec![fs.mount_ollama(&name)?],
            Address::Bucket => return Err(in_bucket(argument).into()),
            Address::Hub { repo, path, quant } => {
                let (commit, files) = mount_on_hub(fs, &repo, &path, quant.as_deref(), pins)?;
                mounted.commit = Some(commit);
                files
            }
        };
        // The others are found beside the first, so that any that are missing get their names.
        if !mounted.paths.contains(&files[0]) {
            try_each(HEADERS_AT_ONCE, &files, |path, (): &mut ()| fetch_header(fs, path))?;
            mounted.paths.push(files[0].clone());
        }
    }
    Ok(mounted)
}

pub(super) fn address_of(argument: &Path) -> Option<Address> {
    // Joining a path puts the system's own separator into an address.
    let text = argument.to_str()?.replace(std::path::MAIN_SEPARATOR, "/");
    Address::parse(&text, hub_endpoint().as_ref())
}

/// Whether the address can mean the model that has this file. No server is asked.
pub(crate) fn can_mean(argument: &Path, file: &Path) -> bool {
    let (named, quant) = match address_of(argument) {
        None | Some(Address::Bucket) => return false,
        Some(Address::Ollama(name)) => {
            return name.address().as_os_str().eq_ignore_ascii_case(file);
        }
        Some(Address::Anywhere(url)) => (url.public(), None),
        Some(Address::Hub { repo, path, quant }) => (repo.root().join(path), quant),
    };
    let inside = file.strip_prefix(&named).map(|way| way.to_string_lossy().to_lowercase());
    inside.is_ok_and(|way| quant.is_none_or(|quant| holds_word(&way, &quant.to_lowercase())))
        || Grouping::of(&named) == Grouping::of(file)
}

/// An argument as it may be shown: a login or a query may be a secret.
pub(crate) fn without_secrets(argument: &Path) -> PathBuf {
    match argument.to_str().filter(|_| is_address(argument)) {
        Some(text) if !text.starts_with("hf:") && !is_in_ollama(argument) => {
            Url::parse(text).map_or("the address".into(), |u| u.public())
        }
        _ => argument.into(),
    }
}

fn malformed(argument: &Path) -> Finding {
    let hint = if is_in_ollama(argument) {
        "write ollama://NAME[:TAG], with a name that `ollama list` shows; \
         `gguf verify -r ollama://` checks every model"
    } else {
        "write hf://USER/REPO[@REVISION][/PATH], hf://USER/REPO:QUANT, or a file's URL"
    };
    Finding::about(&without_secrets(argument), Code::Usage, "is not the address of a model")
        .hint(hint)
}

fn in_bucket(argument: &Path) -> Finding {
    Finding::about(
        argument,
        Code::Usage,
        "is in a storage bucket, and gguf reads only repositories",
    )
    .hint("copy the model's files with `hf buckets cp`, and give the local path")
}

/// What is wrong with the header itself is for opening the model to say.
pub(super) fn fetch_header(fs: &Overlay<'_>, path: &Path) -> Result<()> {
    let source = fs.open_for_header(path).or_cannot("read", path)?;
    match Header::read(SourceReader::new(&*source).take(LONGEST_FETCHED_AHEAD), source.len()) {
        // The copy in the cache may be damaged where the published file is not.
        Err(_) if skip_damaged_copy(fs, path) => fetch_header(fs, path),
        Err(ReadError::Io(error)) if error.kind() != io::ErrorKind::UnexpectedEof => {
            Err(error).or_cannot("read", path)
        }
        _ => Ok(()),
    }
}

/// Returns whether the file was read from the cache, and is read from its server from now on.
fn skip_damaged_copy(fs: &Overlay<'_>, path: &Path) -> bool {
    let Some(copy) = fs.stored_copy(path) else { return false };
    if !fs.turn_to_server(path) {
        return false;
    }
    let predicate = "was read from the server, because its copy in the cache is damaged";
    let warning = Finding::about(path, Code::StoredCopy, predicate)
        .detail(format!("that copy is {}", Escaped::path(&copy)));
    fs.warn(warning.hint(replace_cached_copy(path)));
    true
}

/// The commit, and the files of the one model that the address means.
fn mount_on_hub(
    fs: &Overlay<'_>,
    repo: &Repo,
    path: &str,
    quant: Option<&str>,
    pins: &[Pin],
) -> Result<(String, Vec<PathBuf>)> {
    // The path may be a shard, whose siblings are needed too.
    let (root, folder) = (repo.root(), path.rsplit_once('/').map_or("", |(folder, _)| folder));
    let named = if path.is_empty() { root.clone() } else { root.join(path) };
    let at = |commit: Option<&str>| {
        let (commit, listed) = fs.mount_repo(repo, folder, commit).or_cannot("list", &named)?;
        Result::Ok((commit, choose(fs, &root, &named, quant, &listed)?))
    };
    for pin in pins.iter().filter(|pin| pin.first_file.starts_with(&root)) {
        match at(Some(&pin.commit)) {
            Ok((commit, files)) if files[0] == pin.first_file => return Ok((commit, files)),
            Err(error) if matches!(error.code(), Code::Network | Code::Interrupted) => {
                return Err(error);
            }
            _ => {}
        }
    }
    if !is_offline() {
        return at(None);
    }
    let commits = fs.cached_commits(repo);
    for commit in &commits {
        match at(Some(commit)) {
            Err(error) if matches!(error.code(), Code::NoSuchPath | Code::NoModel) => {}
            Ok((commit, files)) if commit != commits[0] => {
                let predicate = format!("is taken from the older commit {commit} in the cache");
                let warning = Finding::about(&files[0], Code::StoredCopy, predicate);
                fs.warn(warning.hint("unset HF_HUB_OFFLINE to get the newest version"));
                return Ok((commit, files));
            }
            outcome => return outcome,
        }
    }
    // With no commit, the listing says that the model is not in the cache.
    let mut outcome = at(None);
    if !commits.is_empty() {
        let others =
            "the cache has files of this repository, but not the model that the address names";
        outcome = outcome.map_err(|error| error.map(|problem| problem.detail(others)));
    }
    outcome
}

/// What tells one model's files from another's.
#[derive(PartialEq, Eq)]
enum Grouping {
    Set(PathBuf, Family),
    Single(PathBuf),
}

impl Grouping {
    fn of(path: &Path) -> Self {
        let set = |name: MemberName| Self::Set(folder_of(path).into(), name.family);
        MemberName::of(path).map_or_else(|| Self::Single(path.into()), set)
    }
}

/// The files of the one model that the address means, in order.
fn choose(
    fs: &Overlay<'_>,
    root: &Path,
    named: &Path,
    quant: Option<&str>,
    listed: &[Arc<Path>],
) -> Result<Vec<PathBuf>> {
    let owned = |files: &[&Path]| files.iter().map(|&path| path.to_owned()).collect();
    let paths = || listed.iter().map(|path| &**path);
    if paths().any(|path| path == named) {
        let grouping = Grouping::of(named);
        return Ok(owned(&group(paths().filter(|path| Grouping::of(path) == grouping)).concat()));
    }
    if named != root && !paths().any(|path| path.starts_with(named)) {
        let problem = Finding::about(named, Code::NoSuchPath, "does not exist");
        return Err(problem
            .hint(format!(
                "`gguf inspect {}` lists the models in the repository",
                Escaped::path(root)
            ))
            .into());
    }
    let is_model =
        |path: &Path| has_gguf_extension(path.as_os_str()) || MemberName::of(path).is_some();
    let models = group(paths().filter(|path| path.starts_with(named) && is_model(path)));
    if models.is_empty() {
        return Err(no_gguf_files(named, listed));
    }
    let text = |files: &[&Path]| {
        files[0].strip_prefix(root).unwrap_or(files[0]).to_string_lossy().to_lowercase()
    };
    let quant = quant.map(str::to_lowercase);
    let role = |files: &[&Path]| Role::of(files[0], quant.as_deref());
    let has_main_model = models.iter().any(|files| role(files) != Role::SideFile);
    let mut fitting: Vec<_> = (models.iter())
        .filter(|files| !(has_main_model && role(files) == Role::SideFile))
        .filter(|files| quant.as_ref().is_none_or(|quant| holds_word(&text(files), quant)))
        .collect();
    if fitting.iter().any(|files| role(files) == Role::Model) {
        fitting.retain(|files| role(files) == Role::Model);
    }
    let (code, predicate, shown) = match &fitting[..] {
        [only] => return Ok(owned(only)),
        [] => (Code::NoSuchPath, "has no model of that quantization", models.iter().collect()),
        _ => (Code::AmbiguousModel, "holds more than one model", fitting),
    };
    let mut problem = Finding::about(named, code, predicate);
    problem.details =
        shown.iter().take(MOST_MODELS_SHOWN).map(|files| describe(fs, files)).collect();
    if shown.len() > MOST_MODELS_SHOWN {
        let more = Count::from(shown.len() - MOST_MODELS_SHOWN);
        problem = problem.detail(format!("and {}", more.of("more model")));
    }
    Err(problem.hint("give one of them, its folder, or the repository with :QUANT").into())
}

/// Sorts files into models. The models are in order, and so are the files of each.
pub(super) fn group<'a>(paths: impl Iterator<Item = &'a Path>) -> Vec<Vec<&'a Path>> {
    let mut models = Vec::new();
    let mut sets = BTreeMap::<_, Vec<_>>::new();
    for path in paths {
        match MemberName::of(path) {
            Some(name) => sets.entry((folder_of(path), name.family)).or_default().push(path),
            None => models.push(vec![path]),
        }
    }
    for mut files in sets.into_values() {
        files.sort_by_cached_key(|path| MemberName::of(path).map(|name| name.index));
        models.push(files);
    }
    models.sort();
    models
}

/// `f16` is not in `bf16`, nor `q4_k` in `q4_k_m`.
fn holds_word(text: &str, word: &str) -> bool {
    text.match_indices(word).any(|(at, _)| {
        !text[..at].ends_with(char::is_alphanumeric)
            && !text[at + word.len()..].starts_with(|c: char| c.is_alphanumeric() || c == '_')
    })
}

fn describe(fs: &Overlay<'_>, files: &[&Path]) -> String {
    let lens = files.iter().filter_map(|path| Some(fs.stat(path).ok()?.len));
    let (size, count) =
        (Size(lens.fold(0, u64::saturating_add)), Count::from(files.len()).of("file"));
    format!("{}: {size} in {count}", Escaped::path(files[0]))
}

fn no_gguf_files(named: &Path, listed: &[Arc<Path>]) -> Error {
    let mut problem = Finding::about(named, Code::NoModel, "has no GGUF files")
        .hint("look for a GGUF version of it: the names of such repositories usually end in -GGUF");
    if listed.iter().any(|path| path.extension().is_some_and(|e| e == "safetensors")) {
        problem = problem.detail("its weights are safetensors files");
    }
    problem.into()
}

/// A server has no listing, so the other members of a set are asked for by name.
fn mount_with_siblings(fs: &Overlay<'_>, url: &Url) -> Result<Vec<PathBuf>> {
    let given = fs.mount_url(url).or_cannot("read", &url.public())?;
    let Some(name) = MemberName::of(&given) else { return Ok(vec![given]) };
    let mount = |index: u64| {
        let sibling = url.sibling(&name.sibling(index).to_string_lossy());
        match (index != name.index)
            .then(|| fs.mount_url(&sibling).or_cannot("read", &sibling.public()))
        {
            // Some stores will not say that a file is not there.
            Some(Err(e)) if matches!(e.code(), Code::NoSuchPath | Code::PermissionDenied) => {
                Ok(false)
            }
            Some(Err(error)) => Err(error),
            _ => Ok(true),
        }
    };
    let last_known = name.family.total.unwrap_or(name.index).min(MAX_SHARDS);
    let known: Vec<_> = (u64::from(name.family.total.is_some())..=last_known).collect();
    try_each(HEADERS_AT_ONCE, &known, |&index, (): &mut ()| mount(index).map(drop))?;
    let mounted = || {
        let names = fs.list(folder_of(&given)).unwrap_or_default();
        let mut files: Vec<_> = names.iter().map(|name| given.with_file_name(name)).collect();
        files.retain(|path| Grouping::of(path) == Grouping::of(&given));
        files.sort_by_key(|path| MemberName::of(path).map(|name| name.index));
        files
    };
    if name.family.total.is_none() {
        // Some servers answer every name with a page, so the header says when there are enough.
        let len_of = |path: &Path| fs.stat(path).map_or(0, |stat| stat.len);
        let mut found = mounted().iter().map(|path| len_of(path)).fold(0, u64::saturating_add);
        let wanted = declared_len(fs, &mounted()[0]);
        let last = if wanted.is_some() { MAX_SHARDS } else { last_known + MOST_GUESSED_PARTS };
        for index in last_known + 1..=last {
            let path = given.with_file_name(name.sibling(index));
            // Letters come round again.
            if wanted.is_some_and(|wanted| found >= wanted)
                || name.sibling(index) == name.sibling(0)
                || !mount(index)?
                || !Probe::new(fs, &path, &mut HeaderBudget::default()).could_be_raw_part()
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
    let last = header.tensors().max_by_key(|tensor| tensor.offset())?;
    let end = header.data_start().checked_add(last.offset())?.checked_add(last.byte_size()?)?;
    end.checked_next_multiple_of(header.alignment()).filter(|_| !SplitKeys::mark_a_shard(&header))
}
