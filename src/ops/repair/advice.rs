//! The command that other verbs suggest for a damaged model.

use std::path::Path;

use super::recorded_source::{RecordedSource, Version};
use crate::Failure;
use crate::discover::Discovery;
use crate::model::Model;
use crate::ops::report::WriteReport;
use crate::ops::verify::bad_download;
use crate::remedy::{Flag, Invocation, ShellCommand};
use crate::source::{DirCache, origin_of};
use crate::storage::FileSystem;

/// Adds the command to the last problem that a repair can cure.
pub(crate) fn suggest_repair(
    fs: &dyn FileSystem,
    Failure { error, report }: Failure<WriteReport>,
) -> Failure<WriteReport> {
    let last = error.problems().iter().rposition(|problem| bad_download(problem).is_some());
    let (Some(model), Some(last)) = (&report.model, last) else { return Failure { error, report } };
    let (command, mut indexes) = (repair_command(fs, &model.path), 0..);
    let error = error.map(|problem| {
        if indexes.next() != Some(last) {
            return problem;
        }
        problem.command("to fetch only the bytes that are missing or wrong:", command.clone())
    });
    Failure { error, report }
}

/// The Hub's cache and an origin record say where a model came from. Elsewhere the user has to fill that in.
pub(in crate::ops) fn repair_command(fs: &dyn FileSystem, model: &Path) -> ShellCommand {
    let recorded = recorded_source(fs, model);
    let source = match recorded {
        Some(recorded) if recorded.changed_tensors().is_some() => Some("COPY"),
        Some(recorded) if recorded.address().is_some() => None,
        _ if origin_of(&DirCache::new(fs), model).is_some() => None,
        _ => Some("hf://USER/REPO"),
    };
    Invocation::new("repair", [model]).path(Flag::From, source.map(Path::new)).into()
}

fn recorded_source(fs: &dyn FileSystem, model: &Path) -> Option<RecordedSource> {
    Discovery::of(fs, &[model.into()]).candidates.iter().find_map(|candidate| {
        let model = Model::open(&DirCache::new(fs), candidate);
        RecordedSource::of(fs, &model, Version::Recorded).ok()?
    })
}
