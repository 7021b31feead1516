//! The command that other verbs suggest for a damaged model.

use std::path::Path;

use crate::Failure;
use crate::ops::report::WriteReport;
use crate::ops::verdict::bad_download;
use crate::source::{DirCache, origin_of};
use crate::storage::{FileSystem, for_a_shell};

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
        problem.command("to fetch only the bytes that are missing or wrong:", &command)
    });
    Failure { error, report }
}

/// Only the Hub's cache records where a model came from. Elsewhere the user has to fill that in.
pub(in crate::ops) fn repair_command(fs: &dyn FileSystem, model: &Path) -> String {
    let is_cached = origin_of(&DirCache::new(fs), model).is_some();
    let source = if is_cached { "" } else { " --from hf://USER/REPO" };
    format!("gguf repair {}{source}", for_a_shell(model))
}
