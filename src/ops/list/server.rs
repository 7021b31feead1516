//! Finds the models that an address on a server means, and makes their rows.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::copies::CopyFinder;
use super::facts::Lister;
use super::names::{file_name, name_in_repository};
use super::remote::describe;
use super::report::ListReport;
use crate::Code;
use crate::error::Result;
use crate::source::machine::{has_tag, model_folders, repository_of};
use crate::source::{Listing, Overlay, store_of};

/// The mounted files of each model.
type Sets = Vec<Vec<PathBuf>>;

pub(super) fn on_server(lister: Lister<'_>, place: &Path) -> Result<ListReport> {
    let fs = lister.fs;
    // A tag must mean one model among all those of the repository, so all of that is listed.
    let mut repository = repository_of(place);
    let all = match sets_at(fs, repository.as_deref().unwrap_or(place)) {
        Err(error)
            if error.code() == Code::LimitExceeded && repository.as_deref() != Some(place) =>
        {
            repository = None;
            sets_at(fs, place)?
        }
        sets => sets?,
    };
    let first_files: Vec<_> = all.iter().map(|files| files[0].as_path().into()).collect();
    let wanted = meant_by(fs, place, all, &first_files)?;

    let mut models = describe(lister, &wanted);
    let (folders, warnings) = model_folders(fs);
    let finder = CopyFinder::new(fs, &folders);
    for (model, files) in models.iter_mut().zip(&wanted) {
        model.copies = finder.copies_of(files);
        match &repository {
            Some(repository) => name_in_repository(fs, model, repository, &first_files),
            None => model.name = file_name(&files[0]),
        }
    }
    let total_bytes = models.iter().map(|model| model.bytes).fold(0, u64::saturating_add);
    Ok(ListReport { models, total_bytes, warnings, ..ListReport::default() })
}

fn sets_at(fs: &Overlay<'_>, address: &Path) -> Result<Sets> {
    match store_of(address).list(fs, address)? {
        Listing::Files(sets) => Ok(sets),
        Listing::OneAtMost | Listing::Addresses(..) => Ok(Vec::new()),
    }
}

fn meant_by(
    fs: &Overlay<'_>,
    place: &Path,
    mut sets: Sets,
    first_files: &[Arc<Path>],
) -> Result<Sets> {
    let store = store_of(place);
    // A quantization is listed with the projector that a download of it would bring.
    if has_tag(place)
        && let Some(chosen) = store.choose(fs, place, first_files)
    {
        sets.retain(|files| files[0] == chosen);
        sets.extend(store.companions(fs, place, &[chosen])?);
        return Ok(sets);
    }
    sets.retain(|files| store.can_mean(place, &files[0]));
    if sets.is_empty() {
        // This finds a file that no listing has, or else says why there is none.
        sets.push(store.resolve(fs, place, &[])?.paths);
    }
    Ok(sets)
}
