//! Deletes the inputs after the commit. No other code deletes an input.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::space::bytes_freed_by_deleting;
use crate::discover::InputFile;
use crate::display::Escaped;
use crate::engine::context::Engine;
use crate::error::{IoContext, Result};
use crate::job::{Access, Job, Verified, Writable, claim, own_file, release};
use crate::plan::PlanFile;
use crate::record::is_text;
use crate::remedy::{Flag, phrase};
use crate::storage::{FileKind, FileSystem, LockKind, Stat, folder_of, identity, if_exists};
use crate::{Code, Error, Finding};

const MOST_OUTPUT_CHECKS: usize = 100_000;

enum NotDeleted {
    /// Something has changed or could not be checked, so no other input may be deleted either.
    Unsafe(Error),
    /// Only this input could not be removed.
    Failed(Error),
}

/// One input that was deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Deletion {
    /// The path that is gone.
    pub path: PathBuf,
    /// The length of the file, before any of it was moved.
    pub bytes: u64,
    /// The space that comes back: none if the path was a link, symbolic or hard.
    pub freed: u64,
    /// Where the data still is, if the path was a symbolic link.
    pub link_target: Option<PathBuf>,
    /// Whether the data has other hard links.
    pub has_other_names: bool,
}

pub(super) struct Release<'a> {
    pub engine: Engine<'a>,
    pub job: &'a Job,
    /// Each input as it was when the outputs were verified, if it was still there.
    pub inputs: &'a [Option<Stat>],
    /// Each output as it was then.
    pub outputs: Vec<Stat>,
    /// Whether this job found the outputs, and did not write them.
    pub were_present: bool,
}

impl Release<'_> {
    /// Adds each input to `deleted` as it goes.
    pub fn delete_inputs(&self, verified: &Verified, deleted: &mut Vec<Deletion>) -> Result<()> {
        // A failure to delete invites the user to do it, so a lack of proof must not look like one.
        verified.check_allows_release()?;
        let fs = self.engine.fs;
        let consumed = 0..self.job.inputs().len();
        let inputs =
            Vec::from_iter(consumed.filter_map(|index| Some((index, self.inputs[index]?))));
        identity::check_all(
            fs,
            inputs.iter().map(|(index, stat)| (&*self.job.inputs()[*index].path, stat)),
        )?;
        self.check_outputs(0..self.outputs.len())?;
        self.check_none_is_an_output(&inputs)?;
        // A run that is to delete or replace these outputs needs this lock exclusively.
        let _lock = self.engine.lock(&self.job.new_files()[0].path, LockKind::Shared)?;

        let (to_check, mut problems) = (self.outputs_to_check(), Vec::new());
        for (index, stat) in inputs {
            match self.delete(verified, index, stat, &to_check[index]) {
                Ok(deletion) => deleted.push(deletion),
                Err(NotDeleted::Unsafe(error)) => return Err(error.and(problems)),
                Err(NotDeleted::Failed(error)) => {
                    let hint = "the output is complete and verified, so you can delete this input yourself";
                    problems.extend(error.map(|problem| problem.hint(hint)).into_problems());
                }
            }
        }
        Error::unless_empty(problems)?;
        // An input that came back after a power cut would have no journal to explain it.
        for path in self.job.first_in_each_folder() {
            if_exists(fs.sync_folder(folder_of(path))).or_cannot("sync the folder of", path)?;
        }
        Ok(())
    }

    fn check_none_is_an_output(&self, inputs: &[(usize, Stat)]) -> Result<()> {
        let identities: HashSet<_> =
            self.outputs.iter().map(|stat| (stat.device, stat.inode)).collect();
        let by_len: HashMap<_, _> =
            self.outputs.iter().map(|stat| stat.len).zip(self.job.new_files()).collect();
        for (index, stat) in inputs {
            let path = &self.job.inputs()[*index].path;
            if identities.contains(&(stat.device, stat.inode)) {
                let problem = Finding::about(path, Code::OutputIsInput, "is now an output itself");
                return Err(problem
                    .hint("put the file at the output's path, and not a link to it")
                    .into());
            }
            if let Some(output) = by_len.get(&stat.len).filter(|_| self.were_present)
                && self.may_be_a_layer_of(path, &output.path)?
            {
                let predicate =
                    format!("may be stored in {}, so that was not deleted", Escaped::path(path));
                let problem = Finding::about(&output.path, Code::OutputIsInput, predicate).detail(
                    "it is on an overlay file system, which shows the files of other folders",
                );
                return Err(problem
                    .hint(phrase!["choose an output that does not exist yet with ", Flag::Output])
                    .into());
            }
        }
        Ok(())
    }

    /// An overlay keeps hold of a file in one of its layers. It goes on showing that file while it
    /// is renamed aside, and even after it has been deleted, until the next mount.
    fn may_be_a_layer_of(&self, input: &Path, output: &Path) -> Result<bool> {
        let volume = |path: &Path| self.engine.fs.volume_at(folder_of(path));
        let real_output = self.engine.fs.canonical(output).or_cannot("check", output)?;
        let of_output = volume(&real_output)?;
        Ok(of_output.traits.is_layered && volume(input)?.device != of_output.device)
    }

    /// For each input, the outputs to check again just before it is deleted. That is all of them,
    /// unless it would take too long. Then it is the first, and those that hold the input's data.
    fn outputs_to_check(&self) -> Vec<BTreeSet<usize>> {
        let (inputs, outputs) = (self.inputs.len(), self.outputs.len());
        if inputs * outputs <= MOST_OUTPUT_CHECKS {
            return vec![(0..outputs).collect(); inputs];
        }
        let mut to_check = vec![BTreeSet::from([0]); inputs];
        for span in &self.job.plan.spans {
            to_check[span.at.input.file].insert(span.at.output.file);
        }
        to_check
    }

    fn check_outputs(&self, outputs: impl IntoIterator<Item = usize>) -> Result<()> {
        let fs = self.engine.fs;
        for index in outputs {
            let path = &self.job.new_files()[index].path;
            // A network file system may answer `stat` from its cache, but it asks the server to open.
            let change = match if_exists(fs.read_start(path, 1)).or_cannot("read", path)? {
                None => Some("was removed"),
                Some(_) => identity::change_in(fs, path, &self.outputs[index])?,
            };
            if let Some(change) = change {
                let predicate = format!("{change} since it was verified, so deleting has stopped");
                let problem = Finding::about(path, Code::OutputChanged, predicate);
                return Err(problem
                    .hint("find out what changed it before you delete anything")
                    .into());
            }
        }
        Ok(())
    }

    /// Renames the input aside, and deletes it only if the outputs are still there. That shows that
    /// no output is the input by another path. It also keeps two runs from deleting each other's
    /// copy where locks do not work: at least one of them finds the other's input gone.
    fn delete(
        &self,
        verified: &Verified,
        index: usize,
        stat: Stat,
        outputs: &BTreeSet<usize>,
    ) -> Result<Deletion, NotDeleted> {
        let (fs, PlanFile { path, len, .. }) = (self.engine.fs, &self.job.inputs()[index]);
        let failed = |error| NotDeleted::Failed(Finding::io("delete", path, &error).into());
        identity::check_unchanged(fs, path, &stat).map_err(NotDeleted::Unsafe)?;
        let is_link = fs.stat_link(path).map_err(failed)?.kind == FileKind::Symlink;
        let link_target = if is_link { Some(fs.canonical(path).map_err(failed)?) } else { None };
        let plan = &self.job.plan;
        let cloned =
            plan.spans.iter().filter(|span| span.at.input.file == index && plan.is_cloned(span));
        let freed = bytes_freed_by_deleting(fs, &InputFile { path: path.clone(), stat, is_link })
            .saturating_sub(cloned.map(|span| span.len).sum());

        let mut input = claim(fs, path, Access::Delete).map_err(NotDeleted::Failed)?;
        let is_aside = self.set_aside(&mut input, index, &stat).map_err(NotDeleted::Unsafe)?;
        let restore_name = || match is_aside {
            true => put_back(fs, input.path(), path).map_err(NotDeleted::Unsafe),
            false => Ok(()),
        };
        let checked = identity::check_after_rename(fs, path, input.path(), &stat)
            .and_then(|()| self.check_outputs(outputs.iter().copied()));
        if let Err(mut error) = checked {
            restore_name()?;
            if is_aside {
                error = self.blame_second_path(error, path, outputs);
            }
            return Err(NotDeleted::Unsafe(error));
        }
        if let Err(error) = release(verified, &input, path) {
            restore_name()?;
            return Err(NotDeleted::Failed(error));
        }
        let has_other_names = stat.links > 1;
        Ok(Deletion { path: path.clone(), bytes: *len, freed, link_target, has_other_names })
    }

    /// Returns `false` if the input cannot be renamed here, and its length shows it to be another file
    /// than any output.
    fn set_aside(&self, input: &mut Writable<'_>, index: usize, stat: &Stat) -> Result<bool> {
        use std::io::ErrorKind::{CrossesDevices, QuotaExceeded, StorageFull, Unsupported};
        let (fs, path) = (self.engine.fs, &self.job.inputs()[index].path);
        let has_own_length = || self.outputs.iter().all(|output| output.len != stat.len);
        if fs.is_in_lower_layer(path) && has_own_length() {
            return Ok(false);
        }
        let Err(error) = input.move_to(&self.job.aside_path(index)) else { return Ok(true) };
        // Deleting is how the user gets off a full disk, and some cloud drives cannot rename.
        let cannot_rename_here =
            matches!(error.kind(), StorageFull | QuotaExceeded | Unsupported | CrossesDevices);
        if cannot_rename_here && has_own_length() {
            return Ok(false);
        }
        Err(Finding::io("delete", path, &error).into())
    }

    /// If an output was gone only while the input was, the two are one file.
    fn blame_second_path(&self, error: Error, input: &Path, outputs: &BTreeSet<usize>) -> Error {
        let Finding { code: Code::OutputChanged, file: Some(output), .. } = error.principal()
        else {
            return error;
        };
        let is_back = |&index: &usize| {
            let path = &self.job.new_files()[index].path;
            let now = self.engine.fs.stat(path);
            path == output && now.is_ok_and(|now| now.modified == self.outputs[index].modified)
        };
        if !outputs.iter().any(is_back) {
            return error;
        }
        let predicate = format!("is the input {}, by another path", Escaped::path(input));
        let problem = Finding::about(output, Code::OutputIsInput, predicate)
            .detail("it disappears when the input is renamed, so the input was not deleted");
        problem.hint(phrase!["choose another output with ", Flag::Output]).into()
    }
}

fn put_back(fs: &dyn FileSystem, aside: &Path, input: &Path) -> Result<()> {
    own_file(fs, aside).rename_to(input).map_err(|error| {
        let hint = format!("rename it to {} yourself", Escaped::path(input));
        Finding::io("restore the original name of", aside, &error).hint(hint)
    })?;
    fs.sync_folder_of(input)
}

/// Gives an input its name back if a run was interrupted while it was renamed aside.
pub(super) fn put_back_inputs(engine: Engine<'_>, job: &Job) -> Result<()> {
    let fs = engine.fs;
    for (index, input) in job.inputs().iter().enumerate() {
        let aside = &job.aside_path(index);
        if fs.exists(&input.path)? {
            continue;
        }
        let Some(stat) = fs.target(aside)? else { continue };
        let has_fitting_len = stat.len == input.len || job.is_in_place() && stat.len < input.len;
        if stat.kind != FileKind::File || !has_fitting_len {
            continue;
        }
        // A later raw part has no header, so it may start with any bytes.
        if input.header_len == 0 || !is_text(&fs.start_of(aside, 64)?) {
            put_back(fs, aside, &input.path)?;
        }
    }
    Ok(())
}
