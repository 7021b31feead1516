//! A command that deletes its inputs finds no model when it is run again. This says why.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::command::Command;
use crate::display::{Count, Escaped};
use crate::job::journal::{Mode, Verb};
use crate::model::{Candidate, DirCache, Discovery, MemberName, Model, without_gguf_extension};
use crate::storage::Capabilities;
use crate::{Code, Error, Finding};

/// Adds to an error about absent inputs that their output seems to be there.
pub(super) fn mention_finished_output(
    command: &Command<'_>,
    arguments: &[PathBuf],
    error: Error,
) -> Error {
    let is_about_absence =
        |problem: &Finding| matches!(problem.code, Code::NoModel | Code::NoSuchPath);
    let has_no_model = error.problems().iter().all(is_about_absence);
    if command.options.mode() == Mode::Keep || !has_no_model {
        return error;
    }
    let Some(candidate) = arguments.first().and_then(|first| likely_output(command, first)) else {
        return error;
    };
    let model = Model::open(&DirCache::new(command.engine.fs), &candidate);
    if !model.is_sound() {
        return error;
    }
    let first = &candidate.paths[0];
    let first = Escaped::path(first.strip_prefix(".").unwrap_or(first));
    let tensors = Count(model.tensor_count()).of("tensor");
    let mut remark = Some(format!(
        "{first} is there, with {tensors}: an earlier run may have finished this job"
    ));
    let hint = "if so, there is nothing left to do; `gguf verify` checks the output";
    error.map(|problem| match remark.take() {
        Some(remark) => problem.detail(remark).hint(hint),
        None => problem.hint(hint),
    })
}

fn likely_output(command: &Command<'_>, argument: &Path) -> Option<Candidate> {
    let (fs, destination) = (
        command.engine.fs,
        command.output.destination.filter(|_| Capabilities::of(argument).can_change)?,
    );
    let name_for = |model: &OsStr| destination(model).name;
    // The output's name is known if -o gives it, or if the argument gives the model's.
    let given =
        Some(name_for("a.gguf".as_ref())).filter(|name| *name == name_for("b.gguf".as_ref()));
    let name = given.or_else(|| merged_name(argument).map(|model| name_for(&model)));
    if let (Verb::Merge, Some(name)) = (command.output.verb, &name) {
        return Discovery::of(fs, std::slice::from_ref(name)).candidates.pop();
    }
    let fits = |candidate: &Candidate| {
        let prefix = merged_name(&candidate.paths[0]).map(|n| without_gguf_extension(n.as_ref()));
        candidate.is_set == (command.output.verb == Verb::Split)
            && name
                .as_ref()
                .is_none_or(|name| name.file_name() == prefix.as_deref().map(Path::as_os_str))
    };
    let candidates =
        Discovery::of(fs, &[command.output.folder()]).candidates.into_iter().filter(fits);
    candidates.max_by_key(|candidate| fs.stat(&candidate.paths[0]).ok().map(|stat| stat.modified))
}

/// The name of the model that this file is part of. A folder or a pattern does not give one.
fn merged_name(path: &Path) -> Option<OsString> {
    let name = path.file_name().filter(|name| !name.to_string_lossy().contains(['*', '?']))?;
    match MemberName::of(path) {
        Some(member) => Some(member.family.merged_name()),
        None => (without_gguf_extension(path) != path).then(|| name.to_owned()),
    }
}
