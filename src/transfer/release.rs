//! What follows the commit: the inputs are deleted, here and nowhere else, and the job ends.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::space::bytes_freed_by_deleting;
use super::workspace::lock;
use super::{Engine, Passed, Workspace, identity};
use crate::display::Escaped;
use crate::error::{IoContext, Result};
use crate::job::{Job, JobFile, Side};
use crate::model::InputFile;
use crate::plan::Plan;
use crate::storage::{FileKind, LockKind, Stat, if_exists};
use crate::{Code, Error, Finding};

const MOST_OUTPUT_CHECKS: usize = 100_000;

enum NotDeleted {
    /// Something has changed or could not be checked, so no other input may be deleted either.
    Unsafe(Error),
    /// Only this input could not be removed.
    Failed(Finding),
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

/// The warnings that forbid deleting any input, as errors.
pub(crate) fn reasons_to_keep_inputs(plan: &Plan<'_>, warnings: &[Finding]) -> Vec<Finding> {
    let all_vouched_for = plan.checksums.covered() == plan.inputs.len();
    let reason = |warning: &Finding| {
        let (predicate, hint) = match warning.code {
            Code::BytesOmitted => ("has bytes that the output lacks", "see the warning about it"),
            Code::LengthUnconfirmed if !all_vouched_for => (
                "may not be whole",
                "give the published checksums with --checksums, or keep the inputs",
            ),
            _ => return None,
        };
        let file = warning.file.as_deref().unwrap_or("an input".as_ref());
        Some(
            Finding::about(file, warning.code, format!("{predicate}, so no input may be deleted"))
                .hint(hint),
        )
    };
    warnings.iter().filter_map(reason).collect()
}

/// Outputs that are whole and durable under their final names.
pub(crate) struct Delivery<'a> {
    pub(super) engine: Engine<'a>,
    pub job: Job,
    pub passed: Passed,
    /// They were there already, and were compared instead of written.
    pub was_present: bool,
    /// Whether they were read back. Inputs are released on nothing less.
    pub verified: bool,
    /// Each output as it was when found to be right.
    pub(super) outputs: Vec<Stat>,
    /// Each input as it was then, if it was still there.
    pub(super) inputs: Vec<Option<Stat>>,
    /// `None` if the outputs were there already, and no journal was needed or could be written.
    pub(super) workspace: Option<Workspace<'a>>,
}

impl<'a> Delivery<'a> {
    /// Of a job that has been committed.
    pub(super) fn of_workspace(
        workspace: Workspace<'a>,
        passed: Passed,
        verified: bool,
    ) -> Result<Self> {
        let stat = |&stat: &Option<Stat>| stat.expect("an output that has been named was seen");
        let inputs = workspace.check_after_commit().map_err(|error| workspace.leave(error))?;
        Ok(Self {
            engine: workspace.engine,
            job: workspace.job.clone(),
            passed,
            was_present: false,
            verified,
            outputs: workspace.seen.output.iter().map(stat).collect(),
            inputs,
            workspace: Some(workspace),
        })
    }

    /// Adds each input to `deleted` as it goes.
    pub fn release_inputs(&self, deleted: &mut Vec<Deletion>) -> Result<()> {
        assert!(self.verified, "inputs are released only after a read-back");
        assert_eq!(self.passed.inputs_matched, self.job.vouched_for, "a checksum went unchecked");
        assert!(self.passed.omissions.is_empty(), "an input has bytes that no output has");
        let (fs, files) = (self.engine.fs, &self.job.files);
        let inputs =
            self.inputs.iter().enumerate().filter_map(|(index, stat)| Some((index, (*stat)?)));
        let inputs: Vec<_> = inputs.collect();
        identity::check_all(
            fs,
            inputs.iter().map(|(index, stat)| (&*files.input[*index].path, stat)),
        )?;
        self.check_outputs(0..self.outputs.len())?;
        let outputs: HashSet<_> =
            self.outputs.iter().map(|stat| (stat.device, stat.inode)).collect();
        if let Some(&(index, _)) =
            inputs.iter().find(|(_, s)| outputs.contains(&(s.device, s.inode)))
        {
            let predicate = "is now an output itself";
            let problem = Finding::about(&files.input[index].path, Code::OutputIsInput, predicate);
            return Err(problem
                .hint("put the file at the output's path, and not a link to it")
                .into());
        }
        // A run that is to delete or replace these outputs needs this lock exclusively.
        let _lock = lock(fs, &files.output[0].path, LockKind::Shared)?;

        let (to_check, mut problems) = (self.outputs_to_check(), Vec::new());
        for (index, stat) in inputs {
            match self.delete(index, stat, &to_check[index]) {
                Ok(deletion) => deleted.push(deletion),
                Err(NotDeleted::Unsafe(error)) => return Err(error.and(problems)),
                Err(NotDeleted::Failed(problem)) => problems.push(
                    problem
                        .hint("the output is complete and verified, so you can delete it by hand"),
                ),
            }
        }
        Error::unless_empty(problems)?;
        // An input that came back after a power cut would have no journal to explain it.
        self.job.first_in_each_folder().into_iter().try_for_each(|path| {
            let synced = fs.sync_folder(crate::storage::folder_of(path));
            if_exists(synced).or_cannot("sync the folder of", path).map(drop)
        })
    }

    /// For each input, the outputs to check again just before it is deleted. That is all of them,
    /// unless it would take too long. Then it is the first, and those that hold the input's data.
    fn outputs_to_check(&self) -> Vec<BTreeSet<usize>> {
        let (inputs, outputs) = (self.inputs.len(), self.outputs.len());
        if inputs * outputs <= MOST_OUTPUT_CHECKS {
            return vec![(0..outputs).collect(); inputs];
        }
        let mut to_check = vec![BTreeSet::from([0]); inputs];
        for span in &self.job.spans {
            to_check[span.at.input.file].insert(span.at.output.file);
        }
        to_check
    }

    fn check_outputs(&self, outputs: impl IntoIterator<Item = usize>) -> Result<()> {
        let fs = self.engine.fs;
        for index in outputs {
            let path = &self.job.files.output[index].path;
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
    ///
    /// Only the name is removed. What a link points to belongs to a cache, or to someone else.
    fn delete(
        &self,
        index: usize,
        stat: Stat,
        outputs: &BTreeSet<usize>,
    ) -> std::result::Result<Deletion, NotDeleted> {
        let (fs, JobFile { path, len, .. }) = (self.engine.fs, &self.job.files.input[index]);
        let failed = |error| NotDeleted::Failed(Finding::io("delete", path, &error));
        identity::check_unchanged(fs, path, &stat).map_err(NotDeleted::Unsafe)?;
        let is_link = fs.stat_link(path).map_err(failed)?.kind == FileKind::Symlink;
        let link_target = if is_link { Some(fs.canonical(path).map_err(failed)?) } else { None };
        let freed = bytes_freed_by_deleting(fs, &InputFile { path: path.clone(), stat, is_link });

        let aside = self.set_aside(index, &stat).map_err(NotDeleted::Unsafe)?;
        let current = aside.as_ref().unwrap_or(path);
        let checked = identity::check_after_rename(fs, path, current, &stat)
            .and_then(|()| self.check_outputs(outputs.iter().copied()));
        if let Err(error) = checked {
            if aside.is_none() {
                return Err(NotDeleted::Unsafe(error));
            }
            put_back(self.engine, current, path).map_err(NotDeleted::Unsafe)?;
            return Err(NotDeleted::Unsafe(self.blame_second_path(error, path, outputs)));
        }
        if let Err(error) = fs.remove(current) {
            if aside.is_some() {
                put_back(self.engine, current, path).map_err(NotDeleted::Unsafe)?;
            }
            return Err(failed(error));
        }
        let has_other_names = stat.links > 1;
        Ok(Deletion { path: path.clone(), bytes: *len, freed, link_target, has_other_names })
    }

    /// Returns the input's new path. `None` means that it cannot be renamed here, and that its
    /// length shows it to be another file than any output.
    fn set_aside(&self, index: usize, stat: &Stat) -> Result<Option<PathBuf>> {
        use std::io::ErrorKind::{CrossesDevices, QuotaExceeded, StorageFull, Unsupported};
        let (fs, path) = (self.engine.fs, &self.job.files.input[index].path);
        let has_own_length = || self.outputs.iter().all(|output| output.len != stat.len);
        if fs.is_in_lower_layer(path) && has_own_length() {
            return Ok(None);
        }
        let aside = self.job.aside_path(index);
        let Err(error) = fs.rename(path, &aside, false) else { return Ok(Some(aside)) };
        // Deleting is how the user gets off a full disk, and some cloud drives cannot rename.
        let cannot_rename_here =
            matches!(error.kind(), StorageFull | QuotaExceeded | Unsupported | CrossesDevices);
        if cannot_rename_here && has_own_length() {
            return Ok(None);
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
            let path = &self.job.files.output[index].path;
            let now = self.engine.fs.stat(path);
            path == output && now.is_ok_and(|now| now.modified == self.outputs[index].modified)
        };
        if !outputs.iter().any(is_back) {
            return error;
        }
        let predicate = format!("is the input {}, by another path", Escaped::path(input));
        let problem = Finding::about(output, Code::OutputIsInput, predicate)
            .detail("it disappears when the input is renamed, so the input was not deleted");
        problem.hint("choose another output with -o").into()
    }

    /// Removes the journal, unless a rerun would need it to get past `outcome`.
    pub fn end(self, outcome: Result<()>) -> Result<()> {
        let Some(workspace) = &self.workspace else { return outcome };
        let Err(error) = outcome else {
            return workspace.close().map_err(|error| workspace.leave(error));
        };
        let is_there = |file: &JobFile| self.engine.fs.stat(&file.path).is_ok();
        let is_dispensable = !self.job.is_in_place() && self.job.files.input.iter().all(is_there);
        Err(if is_dispensable && workspace.close().is_ok() {
            error
        } else {
            workspace.leave(error)
        })
    }
}

fn put_back(engine: Engine<'_>, aside: &Path, input: &Path) -> Result<()> {
    engine.fs.rename(aside, input, false).map_err(|error| {
        let hint = format!("rename it to {} yourself", Escaped::path(input));
        Finding::io("give the input its name back from", aside, &error).hint(hint)
    })?;
    engine.sync_folder_of(input)
}

impl Workspace<'_> {
    /// Gives an input its name back if a run was interrupted while it was renamed aside.
    pub(super) fn put_back_inputs(&mut self) -> Result<()> {
        for input in self.files(Side::Input).filter(|&input| self.seen.input[input].is_none()) {
            let aside = self.job.aside_path(input);
            if if_exists(self.engine.fs.stat_link(&aside)).or_cannot("check", &aside)?.is_some() {
                put_back(self.engine, &aside, &self.job.files.input[input].path)?;
            }
        }
        self.look()
    }

    /// Returns each input as it is now, if nothing else has written to the job's files.
    fn check_after_commit(&self) -> Result<Vec<Option<Stat>>> {
        if self.saw_another_writer() {
            self.read_outputs_again()?;
        }
        let mut inputs = self.seen.input.clone();
        for input in self.files(Side::Input) {
            if self.job.is_in_place() && inputs[input].is_some() {
                // This run has cut it, and some file systems settle a file's times only later.
                inputs[input] = Some(self.check(Side::Input, input)?);
                self.recheck_input(input)?;
            }
        }
        Ok(inputs)
    }
}
