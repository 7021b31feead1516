//! The Hugging Face Hub, with its cache and its clients' records on this machine.

pub(super) mod account;
pub(super) mod address;
pub(super) mod cache;
mod choice;
pub(super) mod listing;
pub(super) mod records;
mod tags;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::dir_cache::DirCache;
use super::held_copies::copies_by_checksum;
use super::member_names::{group_by_name, has_model_name, set_of_file};
use super::overlay::Overlay;
use super::plain_path::{is_plain_path, plain_path, unsafe_path};
use super::projector::choose_projector;
use super::store::{
    ADDRESS_FORMS, Listing, Mounted, Pin, Store, StoreChecksum, malformed, text_of,
};
use crate::error::{IoContext, Result};
use crate::remedy::{Phrase, ShellCommand, phrase};
use crate::storage::remote::{RemoteFile, ServedFolder};
use crate::storage::{FileSystem, Stat};
use crate::{Code, Finding};
use account::{hub_endpoint, is_offline};
use address::{HubAddress, is_in_bucket};
use cache::{InSnapshot, RepoCache};
use choice::{MountedFolder, choose_among, choose_model};
use listing::{CHECK_THE_ENDPOINT, list_on_server};
use records::checksums_of;
use tags::TagMatch;

pub(super) struct HubStore;

impl HubStore {
    pub fn has(address: &Path) -> bool {
        address.starts_with("hf:") || HubAddress::of(address).is_some()
    }
}

impl Store for HubStore {
    fn resolve(&self, fs: &Overlay<'_>, address: &Path, pins: &[Pin]) -> Result<Mounted> {
        if text_of(address).is_some_and(|text| is_in_bucket(&text)) {
            let predicate = "is in a storage bucket, and gguf reads only repositories";
            let hint = "copy the model's files with `hf buckets cp`, and give the local path";
            return Err(Finding::about(address, Code::Usage, predicate).hint(hint).into());
        }
        let address = HubAddress::of(address).ok_or_else(|| malformed(address, ADDRESS_FORMS))?;
        let (commit, paths) = mount_model(fs, &address, pins)?;
        Ok(Mounted { paths, commit: Some(commit) })
    }

    fn list(&self, fs: &Overlay<'_>, address: &Path) -> Result<Listing> {
        let Some(address) = HubAddress::of(address).filter(|address| address.quant.is_none())
        else {
            return Ok(Listing::OneAtMost);
        };
        let (repo, named) = (&address.repo, address.named());
        let MountedFolder { listed, unsafe_paths, .. } = mount_newest(fs, &address)?;
        // A check of every model must not pass while one of them cannot be read.
        if let Some(path) = unsafe_paths.iter().find(|path| has_model_name(Path::new(path))) {
            return Err(unsafe_path(&repo.root(), path).into());
        }
        let is_model_below =
            |file: &&Path| has_model_name(file) && file.starts_with(&named) && *file != named;
        let models = group_by_name(listed.iter().map(|file| &**file).filter(is_model_below));
        if models.is_empty() {
            return Ok(Listing::OneAtMost);
        }
        let owned = |files: Vec<&Path>| files.into_iter().map(PathBuf::from).collect();
        Ok(Listing::Files(models.into_iter().map(owned).collect()))
    }

    fn mount_place(&self, fs: &Overlay<'_>, address: &Path) -> Result<Option<PathBuf>> {
        let Some(address) = HubAddress::of(address).filter(|address| address.quant.is_none())
        else {
            return Ok(None);
        };
        mount_newest(fs, &address)?;
        Ok(Some(address.named()).filter(|named| fs.stat(named).is_ok()))
    }

    fn can_mean(&self, address: &Path, mounted: &Path) -> bool {
        let Some(address) = HubAddress::of(address) else { return false };
        let (named, quant) = (address.named(), address.quant);
        let in_repo = mounted.strip_prefix(address.repo.root()).unwrap_or(mounted);
        let has_tag = quant.is_none_or(|quant| TagMatch::of(in_repo, &quant).is_some());
        (mounted.starts_with(&named) && has_tag) || set_of_file(&named) == set_of_file(mounted)
    }

    fn choose(&self, fs: &Overlay<'_>, address: &Path, models: &[Arc<Path>]) -> Option<PathBuf> {
        choose_among(fs, &HubAddress::of(address)?, models).ok()?.into_iter().next()
    }

    /// Only `:QUANT` brings a projector, as it does in llama.cpp.
    fn companions(
        &self,
        fs: &Overlay<'_>,
        address: &Path,
        mounted: &[PathBuf],
    ) -> Result<Vec<Vec<PathBuf>>> {
        let address = HubAddress::of(address).filter(|address| address.quant.is_some());
        let (Some(address), Some(model)) = (address, mounted.first()) else {
            return Ok(Vec::new());
        };
        let (root, mut nearby) = (address.repo.root(), Vec::new());
        for folder in model.ancestors().skip(1).take_while(|folder| folder.starts_with(&root)) {
            let names = fs.list(folder).or_cannot("list", folder)?;
            let paths = names.iter().map(|name| folder.join(name));
            nearby.extend(paths.filter(|path| fs.file(path).is_ok()));
        }
        let nearby = || nearby.iter().map(PathBuf::as_path);
        let Some(projector) = choose_projector(model, nearby()) else { return Ok(Vec::new()) };
        let sets = group_by_name(nearby().filter(|p| set_of_file(p) == set_of_file(projector)));
        Ok(sets.into_iter().map(|files| files.into_iter().map(PathBuf::from).collect()).collect())
    }

    fn path_in_download(&self, address: &Path, mounted: &Path) -> Result<PathBuf> {
        let address = HubAddress::of(address).ok_or_else(|| malformed(address, ADDRESS_FORMS))?;
        let in_repo = mounted.strip_prefix(address.repo.root()).unwrap_or(mounted);
        plain_path(mounted, &text_of(in_repo).unwrap_or_default())
    }

    fn advice_if_missing(&self) -> Option<&'static str> {
        is_offline()
            .then_some("it is not in the cache; unset HF_HUB_OFFLINE to read it from the Hub")
    }

    /// Deleting a file in the cache removes only a link, and `hf download` then links to the same
    /// damaged bytes again.
    fn advice_if_damaged(&self, address: &Path) -> Option<Phrase> {
        Some(phrase!["to replace that copy: ", ShellCommand::DownloadAgain(address.into())])
    }

    fn checksums(&self, dirs: &DirCache<'_>, file: &Path, stat: &Stat) -> Vec<StoreChecksum> {
        checksums_of(dirs, file, stat)
    }

    /// This is the form that `hf cache rm` takes, such as `model/user/name`.
    fn repo_of(&self, file: &Path) -> Option<String> {
        let (kind, id) = InSnapshot::of(file)?.repo.file_name()?.to_str()?.split_once("s--")?;
        Some(format!("{kind}/{}", id.replace("--", "/")))
    }

    fn display_name(&self, dirs: &DirCache<'_>, file: &Path) -> Option<String> {
        let place = InSnapshot::of(file)?;
        // Without its commit, an older version would have the same name as the current one.
        let main = dirs.fs.read_start(&place.repo.join("refs/main"), 128);
        place.address(main.is_ok_and(|main| main.trim_ascii() != place.commit.as_bytes()))
    }
}

/// The commit, and the files of the one model that the address means.
fn mount_model(
    fs: &Overlay<'_>,
    address: &HubAddress,
    pins: &[Pin],
) -> Result<(String, Vec<PathBuf>)> {
    let (repo, root) = (&address.repo, address.repo.root());
    let at = |commit: Option<&str>| {
        let folder = mount_around(fs, address, commit)?;
        let files = choose_model(fs, address, &folder)?;
        Result::<_>::Ok((folder.commit, files))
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
    let commits = RepoCache::of(fs, repo).commits(repo.revision.as_deref());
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

/// Mounts the address's revision as it is on the Hub, or offline as it was last cached.
fn mount_newest(fs: &Overlay<'_>, address: &HubAddress) -> Result<MountedFolder> {
    let repo = &address.repo;
    let cached = is_offline().then(|| RepoCache::of(fs, repo).commits(repo.revision.as_deref()));
    mount_around(fs, address, cached.unwrap_or_default().first().map(String::as_str))
}

/// Mounts the folder above the address's path, as of `commit` or else of the address's revision.
/// The path may be a shard, whose siblings are needed too, and the Hub cannot list a file.
fn mount_around(
    fs: &Overlay<'_>,
    address: &HubAddress,
    commit: Option<&str>,
) -> Result<MountedFolder> {
    let (repo, root, named) = (&address.repo, address.repo.root(), address.named());
    let folder = match address.path.rsplit_once('/') {
        // The projector of a quantization may be in any folder above it.
        Some((folder, _)) if address.quant.is_none() => folder,
        _ => "",
    };
    let failure = |predicate, hint| Finding::about(&root, Code::Network, predicate).hint(hint);
    let hub = hub_endpoint().ok_or_else(|| {
        failure("cannot be fetched: the address of the Hub is not valid", CHECK_THE_ENDPOINT)
    })?;
    let cache = RepoCache::of(fs, repo);
    let (commit, listed) = if is_offline() {
        let commit = commit.ok_or_else(|| {
            let predicate = "is not in the cache, and is not fetched while HF_HUB_OFFLINE is set";
            failure(predicate, "unset it, or give a local path")
        })?;
        (commit.to_owned(), cache.list(commit, folder).or_cannot("list", &named)?)
    } else {
        list_on_server(fs.client(), &hub, repo, folder, commit)?
    };

    let url = hub.below(&format!("{}/resolve/{commit}", repo.prefixed_id()));
    let (served, is_offline) = (Arc::new(ServedFolder { root, url }), is_offline());
    let (listed, left_out): (Vec<_>, Vec<_>) =
        listed.into_iter().partition(|file| is_plain_path(&file.path));
    let uses_copies = !is_offline && !fs.ignores_cache();
    let of_models = listed.iter().filter(|file| uses_copies && has_model_name(file.path.as_ref()));
    let held = copies_by_checksum(fs, of_models.filter_map(|file| Some((file.sha256?, file.len))));
    let files = listed.into_iter().map(|listed| {
        let file = RemoteFile::in_folder(&served, &listed.path, listed.len, listed.sha256);
        Arc::new(if is_offline {
            file.with_stored_copy(listed.cached).without_server()
        } else if uses_copies {
            let elsewhere = || held.get(&(listed.sha256?, listed.len)).cloned();
            file.with_stored_copy(cache.copy_of(&commit, &listed).or_else(elsewhere))
        } else {
            file
        })
    });
    let listed = fs.mount_folder(&served.root.join(folder), files.collect());
    let unsafe_paths = left_out.into_iter().map(|file| file.path).collect();
    Ok(MountedFolder { commit, listed, unsafe_paths })
}
