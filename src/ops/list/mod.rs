//! `list`: the models at a place or on this machine, and what each of them needs.

mod copies;
mod duplicates;
mod facts;
mod headers;
mod local;
mod names;
mod remote;
mod report;
mod server;
mod unfinished;

use std::path::{Path, PathBuf};

use crate::progress::{Observer, stop_if_cancelled};
use crate::source::Overlay;
use crate::source::machine::{Location, model_folders};
use crate::storage::{LocalFileSystem, OLLAMA_SCHEME, has_scheme, is_address};
use crate::{Code, Error, Finding};
use facts::Lister;
use local::LocalModels;
pub use report::{Duplicate, ListReport, ListedKind, ListedModel, LocalCopy, UnfinishedFile};

/// What to list.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ListOptions {
    /// A folder, a file or an address. `None` stands for the stores of other programs on this machine.
    pub place: Option<PathBuf>,
    /// The number of tokens that each cache is for. `None` stands for each model's own context length.
    pub context: Option<u64>,
}

impl ListOptions {
    /// Lists the models at or below this place.
    pub fn new(place: impl Into<PathBuf>) -> Self {
        Self { place: Some(place.into()), context: None }
    }
}

/// Lists models by their headers. It reads no tensor data, and changes nothing.
///
/// A model that is incomplete or cannot be read is listed with its problem. It is an error if the
/// place itself cannot be read, or holds nothing.
///
/// ```
/// use gguf_toolkit::ops::{ListOptions, list};
///
/// let report = list(&ListOptions::new("fixtures/tiny"), &())?;
/// assert_eq!(report.models.len(), 1);
/// assert_eq!(report.models[0].files, 3);
/// # Ok::<(), gguf_toolkit::Error>(())
/// ```
pub fn list(options: &ListOptions, observer: &dyn Observer) -> Result<ListReport, Error> {
    let fs = &Overlay::new(&LocalFileSystem, observer);
    let lister = Lister { fs, observer, context: options.context };
    let mut report = match &options.place {
        None => on_this_machine(lister),
        Some(place) if has_scheme(place, OLLAMA_SCHEME) => {
            let mut found = LocalModels::new(lister);
            found.add_ollama(place)?;
            found.into_report()
        }
        Some(place) if is_address(place) => server::on_server(lister, place)?,
        Some(place) => {
            let mut found = LocalModels::new(lister);
            found.add_path(place)?;
            found.into_report()
        }
    };
    stop_if_cancelled(observer)?;
    let (models, companions) =
        std::mem::take(&mut report.models).into_iter().partition(|m| m.kind == ListedKind::Model);
    (report.models, report.companions) = (models, companions);
    report.models.sort_by(|a, b| (a.bytes, &a.name).cmp(&(b.bytes, &b.name)));
    report.companions.sort_by(|a, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)));
    let all = report.models.iter().chain(&report.companions);
    report.warnings.extend(all.filter_map(|model| model.problem.clone()));
    report.warnings.extend(fs.take_warnings(|_| true));
    report.warnings = report.warnings.into_iter().map(Finding::into_warning).collect();
    Ok(report)
}

fn on_this_machine(lister: Lister<'_>) -> ListReport {
    let (folders, mut warnings) = model_folders(lister.fs);
    let mut found = LocalModels::new(lister);
    for (location, folder) in &folders {
        found.add_store(*location, folder);
    }
    // Ollama's blobs have no names, so its models are found by their manifests.
    match found.add_address(Path::new(OLLAMA_SCHEME), Some(Location::Ollama)) {
        Err(error) if error.code() != Code::NoModel => warnings.extend(error.into_problems()),
        _ => {}
    }
    let mut report = ListReport { searched: folders, ..found.into_report() };
    for warning in warnings {
        if !report.warnings.iter().any(|known| known.file == warning.file) {
            report.warnings.push(warning);
        }
    }
    report
}
