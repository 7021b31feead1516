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
    let is_cached = origin_of(&DirCache::new(fs), model).is_some();
    let source =
        (!is_cached && !has_recorded_source(fs, model)).then_some(Path::new("hf://USER/REPO"));
    Invocation::new("repair", [model]).path(Flag::From, source).into()
}

fn has_recorded_source(fs: &dyn FileSystem, model: &Path) -> bool {
    let has_address = |candidate| {
        let model = Model::open(&DirCache::new(fs), candidate);
        let recorded = RecordedSource::of(fs, &model, Version::Recorded);
        matches!(recorded, Ok(Some(recorded)) if recorded.address().is_some())
    };
    Discovery::of(fs, &[model.into()]).candidates.iter().any(has_address)
}
