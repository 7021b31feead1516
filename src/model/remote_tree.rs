//! Mounts every model in a folder of a Hub repository.

use std::path::{Path, PathBuf};

use super::MemberName;
use super::address::Address;
use super::names::has_gguf_extension;
use super::remote::{HEADERS_AT_ONCE, address_of, fetch_header, group};
use crate::error::{IoContext, Result};
use crate::storage::{Overlay, is_address, is_offline};
use crate::threads::try_each;

/// The first file of each model at or below the address, with all their headers fetched.
///
/// It is empty if the argument is not the address of a Hub folder with models. Such an argument
/// means one model at most.
pub(crate) fn mount_models_under(fs: &Overlay<'_>, argument: &Path) -> Result<Vec<PathBuf>> {
    let address = if is_address(argument) { address_of(argument) } else { None };
    let Some(Address::Hub { repo, path, quant: None }) = address else { return Ok(Vec::new()) };
    let named = if path.is_empty() { repo.root() } else { repo.root().join(&path) };
    // The path may be a file, which the Hub cannot list, so the folder above it is listed.
    let above = path.rsplit_once('/').map_or("", |(folder, _)| folder);
    let commit = if is_offline() { fs.cached_commits(&repo).into_iter().next() } else { None };
    let (_, listed) = fs.mount_repo(&repo, above, commit.as_deref()).or_cannot("list", &named)?;
    let is_model_below = |file: &&Path| {
        let is_model = has_gguf_extension(file.as_os_str()) || MemberName::of(file).is_some();
        is_model && file.starts_with(&named) && *file != named
    };
    let models = group(listed.iter().map(|file| &**file).filter(is_model_below));
    try_each(HEADERS_AT_ONCE, &models.concat(), |file, (): &mut ()| fetch_header(fs, file))?;
    Ok(models.iter().map(|files| files[0].to_owned()).collect())
}
