//! Opens the model that is to be repaired or updated, however damaged it is.

use std::path::{Path, PathBuf};

use super::recorded_source::places_of_lost_model;
use crate::checksums::Checksums;
use crate::error::{IoContext, Result};
use crate::model::edits::EditPaths;
use crate::model::{Model, ModelKind, is_about_bad_merge};
use crate::ops::choose;
use crate::ops::edit::{check_form, check_undo_file};
use crate::remedy::{Flag, phrase};
use crate::source::{Attempt, DirCache, MemberName, store_of};
use crate::storage::{FileSystem, folder_of, if_exists};
use crate::{Code, Error, Finding, job};

pub(super) struct LocalModel {
    pub model: Model,
    /// Where each of its files is or should be, in order.
    pub places: Vec<PathBuf>,
}

pub(super) fn check_is_local(arguments: &[PathBuf]) -> Result<()> {
    match arguments.iter().find_map(|path| store_of(path).refusal(path, Attempt::Repair)) {
        Some(refusal) => Err(refusal.into()),
        None => Ok(()),
    }
}

impl LocalModel {
    pub fn open(fs: &dyn FileSystem, arguments: &[PathBuf]) -> Result<Self> {
        if let [only] = arguments
            && let Some(places) = places_of_lost_model(fs, only)
        {
            let first = &places[0];
            let name = first.file_name().unwrap_or_default().to_owned();
            let model = Model::of_files(ModelKind::Single, first.clone(), name, Vec::new());
            return Ok(Self { model, places });
        }
        let mut arguments = arguments.to_vec();
        if let [only] = &mut arguments[..]
            && let Some(sibling) = sibling_of_missing(fs, only)?
        {
            *only = sibling;
        }
        let nearby = job::find(fs, &arguments, ".".as_ref())?;
        let candidate = match choose::one_model(fs, &arguments, false, &nearby) {
            // A folder often has a projector beside its set.
            Err(error) if error.code() == Code::AmbiguousModel => {
                let hint =
                    phrase!["give only the model to change; its source comes after ", Flag::From];
                let with_hint = |_| error.map(|problem| problem.hint(hint.clone()));
                choose::one_model(fs, &arguments, true, &nearby).map_err(with_hint)?.0
            }
            other => other?.0,
        };
        let model = Model::open(&DirCache::new(fs), &candidate);
        Ok(Self { places: model.places(&candidate), model })
    }

    /// Fails if the model has a fault that fetching bytes cannot cure.
    pub fn check_is_curable(&self, fs: &dyn FileSystem) -> Result<()> {
        let obstacles = self.model.findings.iter().filter(|finding| self.is_obstacle(fs, finding));
        let mut problems: Vec<_> = obstacles.cloned().map(Finding::into_error).collect();
        // A file with another name may be the only shard of another model.
        if !self.model.guessed.is_empty() {
            let checksums = Checksums::find(&DirCache::new(fs), &self.model, None);
            problems.extend(
                self.model.check_guessed_files(&checksums).into_iter().filter(Finding::is_error),
            );
        }
        Error::unless_empty(problems)
    }

    /// Fails unless the first file can be given another header.
    pub fn check_can_be_edited(&self, fs: &dyn FileSystem) -> Result<()> {
        Error::unless_empty(
            self.model.findings.iter().filter(|f| f.is_error()).cloned().collect(),
        )?;
        check_form(&self.model)?;
        check_undo_file(fs, &self.model).map(drop)
    }

    fn is_obstacle(&self, fs: &dyn FileSystem, finding: &Finding) -> bool {
        let file = finding.file.as_deref().unwrap_or(Path::new(""));
        match finding.code {
            Code::UnfinishedJob => EditPaths::of_journal(file).is_some(),
            Code::MixedNames => true,
            Code::ShardSwapped => finding.is_error() && self.has_swapped_pair(),
            // A shard that exists, but was left out of the arguments, must not be taken for missing.
            Code::ShardMissing => finding.is_error() && fs.stat(file).is_ok(),
            _ if is_about_bad_merge(finding) => true,
            code => finding.is_error() && code.exit_status() != 1,
        }
    }

    /// One file with a wrong number may only have a damaged key, but two have been renamed.
    fn has_swapped_pair(&self) -> bool {
        self.model.findings.iter().filter(|f| f.code == Code::ShardSwapped).count() > 1
    }
}

/// The user may name the very shard that is missing.
fn sibling_of_missing(fs: &dyn FileSystem, path: &Path) -> Result<Option<PathBuf>> {
    let (Err(_), Some(name)) = (fs.stat(path), MemberName::of(path)) else { return Ok(None) };
    let folder = folder_of(path);
    let names = if_exists(fs.list(folder)).or_cannot("list", folder)?;
    let mut paths = names.into_iter().flatten().map(|name| path.with_file_name(name));
    Ok(paths.find(|other| {
        MemberName::of(other).is_some_and(|of| of.family == name.family) && fs.stat(other).is_ok()
    }))
}
