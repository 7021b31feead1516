//! Tells the user of what earlier runs have left: a finished output, or an older set of shards.

use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use super::command::Command;
use crate::discover::{Candidate, Discovery};
use crate::display::{Count, Escaped, Size};
use crate::error::Result;
use crate::job::{Mode, Verb};
use crate::model::{Model, ModelKind};
use crate::ops::report::{Outcome, WriteReport};
use crate::remedy::{Flag, phrase, verb};
use crate::source::{DirCache, MemberName, without_gguf_extension};
use crate::storage::{Capabilities, FileSystem, folder_of, leads_to};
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
    let hint =
        phrase!["if so, there is nothing left to do; ", verb("verify"), " checks the output"];
    error.map(|problem| match remark.take() {
        Some(remark) => problem.detail(remark).hint(hint.clone()),
        None => problem.hint(hint.clone()),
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
    let mut candidates = Discovery::of(fs, &[command.output.folder()]).candidates;
    candidates.retain(fits);
    if name.is_none() && candidates.len() > 1 {
        // To name the wrong model would make the user believe that the job is done.
        return None;
    }
    let modified = |candidate: &Candidate| fs.stat(&candidate.paths[0]).ok().map(|it| it.modified);
    candidates.into_iter().max_by_key(modified)
}

/// The name of the model that this file is part of. A folder or a pattern does not give one.
fn merged_name(path: &Path) -> Option<OsString> {
    let name = path.file_name().filter(|name| !name.to_string_lossy().contains(['*', '?']))?;
    match MemberName::of(path) {
        Some(member) => Some(member.family.merged_name()),
        None => (without_gguf_extension(path) != path).then(|| name.to_owned()),
    }
}

/// A warning for the inputs, if they are a set in that folder, and one for each other set there
/// that has the outputs' name.
pub(super) fn find_old_sets(fs: &dyn FileSystem, report: &WriteReport) -> Result<Vec<Finding>> {
    let (Some(model), Some(first_output)) = (&report.model, report.outputs.first()) else {
        return Ok(Vec::new());
    };
    let folder = folder_of(&first_output.path);
    let (Outcome::Written | Outcome::AlreadyThere, Ok(folder_stat)) =
        (report.outcome, fs.stat(folder))
    else {
        return Ok(Vec::new());
    };
    let is_in_folder = |path: &&Path| leads_to(fs, folder_of(path), &folder_stat);
    let inputs: Vec<_> = model.files.iter().map(|(path, _)| &**path).filter(is_in_folder).collect();

    let mut warnings = Vec::new();
    if model.kind != ModelKind::Single {
        let hint =
            phrase!["if you need only the new set, run the same command with ", Flag::DeleteInput];
        warnings.extend(warn_of(fs, inputs.iter().copied()).map(|warning| warning.hint(hint)));
    }
    // An address may have been read from the Hub's cache, and that may be this folder.
    let identity = |path: &Path| fs.stat(path).ok().map(|stat| (stat.device, stat.inode));
    let copies = model.files.iter().filter_map(|(path, _)| identity(&fs.stored_copy(path)?));
    let copies: HashSet<_> = copies.collect();
    for set in namesakes(fs, &first_output.path, &inputs)? {
        if set.iter().filter_map(|path| identity(path)).any(|file| copies.contains(&file)) {
            continue;
        }
        let hint = "this run did not read it; delete it yourself if you no longer need it";
        warnings.extend(warn_of(fs, set.iter().map(|path| &**path)).map(|w| w.hint(hint)));
    }
    Ok(warnings)
}

/// The sets beside `output` that have its name and another number of shards, without `inputs`.
fn namesakes(fs: &dyn FileSystem, output: &Path, inputs: &[&Path]) -> Result<Vec<Vec<PathBuf>>> {
    let Some(new) = MemberName::of(output) else { return Ok(Vec::new()) };
    let input_names: HashSet<_> = inputs.iter().filter_map(|path| path.file_name()).collect();
    let mut sets = BTreeMap::<_, Vec<_>>::new();
    let names = match fs.list(folder_of(output)) {
        Ok(names) => names,
        // A folder for uploads may allow writing but not listing.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Vec::new(),
        Err(error) => {
            let problem = Finding::io("list", folder_of(output), &error);
            return Err(problem.detail("the new shards are complete").into());
        }
    };
    for name in names {
        if let Some(old) = MemberName::of(Path::new(&name))
            && old.family != new.family
            && old.family.merged_name() == new.family.merged_name()
            && !input_names.contains(&*name)
        {
            sets.entry(old.family).or_default().push(output.with_file_name(name));
        }
    }
    Ok(sets.into_values().collect())
}

/// It is `None` if none of these files exists any more.
fn warn_of<'p>(fs: &dyn FileSystem, paths: impl Iterator<Item = &'p Path>) -> Option<Finding> {
    let files: Vec<_> = paths.filter_map(|path| Some((path, fs.stat(path).ok()?.len))).collect();
    let (first, _) = *files.first()?;
    let size = Size(files.iter().map(|(_, len)| *len).fold(0, u64::saturating_add));
    let message = format!(
        "the old set is still there: {}, {size}, starting with {}",
        Count::from(files.len()).of("file"),
        Escaped::path(first)
    );
    let warning = Finding::error(Code::OldSetRemains, message)
        .detail("the folder now holds more than one set, so name a shard to choose one");
    Some(warning.in_file(first).into_warning())
}
