//! What follows the commit: the inputs are deleted, here and nowhere else, and the job ends.

use std::collections::HashSet;
use std::path::PathBuf;

use super::space::bytes_freed_by_deleting;
use super::{Engine, Passed, Workspace, identity};
use crate::error::{IoContext, Result};
use crate::job::{Job, JobFile, Side};
use crate::model::InputFile;
use crate::plan::Plan;
use crate::storage::{FileKind, Stat, if_exists};
use crate::{Code, Error, Finding};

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
        let mut inputs = workspace.seen.input.clone();
        // This run has cut them, and some file systems settle a file's times only later.
        for input in workspace.files(Side::Input).filter(|_| workspace.job.is_in_place()) {
            let now = inputs[input].map(|_| workspace.check(Side::Input, input));
            inputs[input] = now.transpose().map_err(|error| workspace.leave(error))?;
        }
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
        let fs = self.engine.fs;
        let inputs = self.job.files.input.iter().zip(&self.inputs);
        let inputs: Vec<_> = inputs.filter_map(|(file, stat)| Some((file, (*stat)?))).collect();
        identity::check_all(fs, inputs.iter().map(|(file, stat)| (&*file.path, stat)))?;
        self.check_outputs(usize::MAX)?;
        let outputs: HashSet<_> =
            self.outputs.iter().map(|stat| (stat.device, stat.inode)).collect();
        if let Some((file, _)) = inputs.iter().find(|(_, s)| outputs.contains(&(s.device, s.inode)))
        {
            let problem =
                Finding::about(&file.path, Code::OutputIsInput, "is now an output itself");
            return Err(problem
                .hint("put the file at the output's path, and not a link to it")
                .into());
        }

        let mut problems = Vec::new();
        for (file, stat) in inputs {
            // Deleting a large file takes seconds, in which anything can happen to the rest.
            let still_safe = self
                .check_outputs(1)
                .and_then(|()| identity::check_unchanged(fs, &file.path, &stat));
            if let Err(error) = still_safe {
                return Err(error.and(problems));
            }
            match self.delete(file, stat) {
                Ok(deletion) => deleted.push(deletion),
                Err(error) => problems.extend(error.into_problems().into_iter().map(|problem| {
                    problem
                        .hint("the output is complete and verified, so you can delete it by hand")
                })),
            }
        }
        Error::unless_empty(problems)?;
        // An input that came back after a power cut would have no journal to explain it.
        self.job.first_in_each_folder().into_iter().try_for_each(|path| {
            let synced = fs.sync_folder(crate::storage::folder_of(path));
            if_exists(synced).or_cannot("sync the folder of", path).map(drop)
        })
    }

    fn check_outputs(&self, how_many: usize) -> Result<()> {
        for (output, verified) in self.job.files.output.iter().zip(&self.outputs).take(how_many) {
            if let Some(change) = identity::change_in(self.engine.fs, &output.path, verified)? {
                let predicate = format!("{change} since it was verified, so deleting has stopped");
                let problem = Finding::about(&output.path, Code::OutputChanged, predicate);
                return Err(problem
                    .hint("find out what changed it before you delete anything")
                    .into());
            }
        }
        Ok(())
    }

    /// Removes the name only. What a link points to belongs to a cache, or to someone else.
    fn delete(&self, file: &JobFile, stat: Stat) -> Result<Deletion> {
        let (fs, path) = (self.engine.fs, &file.path);
        let is_link = fs.stat_link(path).or_cannot("delete", path)?.kind == FileKind::Symlink;
        let link_target =
            is_link.then(|| fs.canonical(path)).transpose().or_cannot("delete", path)?;
        fs.remove(path).or_cannot("delete", path)?;
        Ok(Deletion {
            path: path.clone(),
            bytes: file.len,
            freed: bytes_freed_by_deleting(&InputFile { path: path.clone(), stat, is_link }),
            link_target,
            has_other_names: stat.links > 1,
        })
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
