//! Opens the model that is to be repaired or updated, however damaged it is.

use std::path::{Path, PathBuf};

use crate::error::{IoContext, Result};
use crate::journal;
use crate::model::edits::EditPaths;
use crate::model::{Candidate, DirCache, MemberName, Model, is_about_bad_merge, remote};
use crate::ops::choose;
use crate::ops::write::check_no_job_needs;
use crate::storage::{Capabilities, FileSystem, folder_of, if_exists, is_in_ollama};
use crate::{Code, Error, Finding};

pub(super) struct LocalModel {
    pub model: Model,
    /// Where each of its files is or should be, in order.
    pub places: Vec<PathBuf>,
}

pub(super) fn check_is_local(arguments: &[PathBuf]) -> Result<()> {
    let Some(address) = arguments.iter().find(|path| !Capabilities::of(path).can_change) else {
        return Ok(());
    };
    let problem = if is_in_ollama(address) {
        Finding::about(address, Code::NotEditable, "is in Ollama's store, which gguf only reads")
            .hint("run `ollama pull` for the model")
    } else {
        Finding::about(&remote::without_secrets(address), Code::Usage, "is on a server")
            .hint("give the local model first, and the address after --from")
    };
    Err(problem.into())
}

impl LocalModel {
    pub fn open(fs: &dyn FileSystem, arguments: &[PathBuf]) -> Result<Self> {
        let mut arguments = arguments.to_vec();
        if let [only] = &mut arguments[..]
            && let Some(sibling) = sibling_of_missing(fs, only)?
        {
            *only = sibling;
        }
        let nearby = journal::search(fs, &arguments, ".".as_ref())?;
        let candidate = match choose::one_model(fs, &arguments, false, &nearby) {
            // A folder often has a projector beside its set.
            Err(error) if error.code() == Code::AmbiguousModel => {
                let hint = "give only the model to change; its source comes after --from";
                let with_hint = |_| error.map(|problem| problem.hint(hint));
                choose::one_model(fs, &arguments, true, &nearby).map_err(with_hint)?.0
            }
            other => other?.0,
        };
        check_no_job_needs(fs, &nearby, candidate.paths.iter().map(|path| &**path))?;
        let local = Self::of(fs, &candidate);
        let obstacles =
            local.model.findings.iter().filter(|finding| local.is_obstacle(fs, finding));
        Error::unless_empty(obstacles.cloned().map(Finding::into_error).collect())?;
        Ok(local)
    }

    pub fn of(fs: &dyn FileSystem, candidate: &Candidate) -> Self {
        let model = Model::open(&DirCache::new(fs), candidate);
        Self { places: model.places(candidate), model }
    }

    /// Whether the finding is about something that fetching bytes cannot cure.
    fn is_obstacle(&self, fs: &dyn FileSystem, finding: &Finding) -> bool {
        let file = finding.file.as_deref().unwrap_or(Path::new(""));
        match finding.code {
            Code::UnfinishedJob => EditPaths::of_journal(file).is_some(),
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
