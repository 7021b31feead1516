//! The repository that a published file is in, and the names that programs give to their copies of it.

use std::path::{Path, PathBuf};

use super::folders::Location;
use crate::source::hub::account::hub_endpoint;
use crate::source::hub::address::HubAddress;
use crate::source::ollama::folder::OllamaFolder;
use crate::source::store::text_of;
use crate::storage::FileSystem;

fn on_hub(address: &Path) -> Option<HubAddress> {
    HubAddress::parse(&text_of(address)?, hub_endpoint().as_ref())
}

/// The address of the whole repository, if this address is on the Hub.
pub(crate) fn repository_of(address: &Path) -> Option<PathBuf> {
    Some(on_hub(address)?.repo.root())
}

/// Whether the address has `:QUANT`.
pub(crate) fn has_tag(address: &Path) -> bool {
    on_hub(address).is_some_and(|address| address.quant.is_some())
}

/// The paths at which these `folders` would have a mounted file. None of them need exist. The Hub's
/// cache is left out, because mounting has looked there.
pub(crate) fn possible_copies(
    fs: &dyn FileSystem,
    folders: &[(Location, PathBuf)],
    mounted: &Path,
) -> Vec<(Location, PathBuf)> {
    let Some(HubAddress { repo, .. }) = on_hub(mounted) else { return Vec::new() };
    let in_repo = mounted.strip_prefix(repo.root()).unwrap_or(mounted);
    let path_in = |location, folder: &Path| match location {
        Location::Ollama => {
            Some(OllamaFolder::at(fs, folder).blob(fs.published_sha256(mounted)?).path)
        }
        Location::LlamaCpp => {
            let whole = Path::new(&repo.id).join(in_repo);
            Some(folder.join(whole.to_str()?.replace(['/', '\\'], "_")))
        }
        // LM Studio leaves out the folders of a repository.
        Location::LmStudio => Some(folder.join(&repo.id).join(in_repo.file_name()?)),
        Location::HubCache | Location::CurrentFolder => None,
    };
    let paths =
        folders.iter().map(|(location, folder)| Some((*location, path_in(*location, folder)?)));
    paths.flatten().collect()
}
