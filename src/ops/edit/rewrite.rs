//! An edit that needs a new file. An ordinary job makes that file, under the rules of any merge.

use std::ffi::OsStr;

use super::options::EditOptions;
use crate::engine::{Engine, Magic, Patch};
use crate::error::{IoContext, Result};
use crate::job::{Layout, Verb, journal_path, own_file};
use crate::model::edits::{EditMethod, EditPaths, EditRecord};
use crate::ops::report::WriteReport;
use crate::ops::write::{self, Destination, OutputRequest, Planned};
use crate::ops::write_options::WriteOptions;
use crate::plan;
use crate::{Code, Finding};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RewriteGoal {
    Rehearse,
    Finish,
    Abort,
}

/// Runs the job that writes the edit's output. It deletes the old file, unless it clones it.
pub(super) fn run_job(
    Engine { fs, observer, tuning }: Engine<'_>,
    options: &EditOptions,
    paths: &EditPaths,
    record: &EditRecord,
    goal: RewriteGoal,
) -> Result<WriteReport> {
    let given = &options.write;
    let job_options = WriteOptions {
        dry_run: goal == RewriteGoal::Rehearse,
        abort: goal == RewriteGoal::Abort,
        delete_inputs: goal != RewriteGoal::Abort && record.method == EditMethod::Copy,
        in_place: goal != RewriteGoal::Abort && record.method == EditMethod::Move,
        reflink: record.method == EditMethod::Clone,
        no_scan: given.no_scan,
        checksums: given.checksums.clone(),
        require_checksums: given.require_checksums,
        io: given.io,
        threads: given.threads,
        ..WriteOptions::default()
    };
    let destination =
        |_: &OsStr| Destination { name: paths.output.clone(), may_create_folder: false };
    let request = OutputRequest {
        verb: Verb::Rewrite,
        layout: Layout::default(),
        change_flags: &record.flags,
        destination: Some(&destination),
        names_output: true,
        expect_tensors: None,
        last_step: None,
    };
    let planner: write::Planner<'_> = &|_, _, model, plan_options| {
        let destination = Some(destination(&model.merged_name));
        if !model.is_sound() {
            return Ok(Planned { plan: None, destination });
        }
        let first = &model.files[0];
        let is_as_recorded = first.path.file_name() == paths.file.file_name()
            && record.is_on_disk(fs, &first.path, &record.before).or_cannot("read", &first.path)?;
        if !is_as_recorded {
            let predicate = "has changed since its edit began";
            let hint = "find out which program changed it, then run the command again";
            return Err(Finding::about(&paths.file, Code::InputChanged, predicate)
                .hint(hint)
                .into());
        }
        let plan = plan::rewrite(model, paths.output.clone(), record, plan_options)?;
        Ok(Planned { plan: Some(plan), destination })
    };

    let observer = if goal == RewriteGoal::Rehearse { &() } else { observer };
    let model = std::slice::from_ref(&paths.file);
    write::run((fs, observer, tuning), model, &job_options, request, planner)
        .map_err(|failure| failure.error)
}

/// Takes the file from any state of its edit to the new file under the old name. It returns the
/// report of the job, if that had to run.
pub(super) fn finish(
    patch: Patch<'_>,
    options: &EditOptions,
    magic: Magic,
) -> Result<Option<WriteReport>> {
    let (Patch { engine, file, record, .. }, paths) = (patch, &patch.paths());
    let has_job = has_job(patch)?;
    if !has_job && patch.is_version(file, &record.after)? {
        return patch.sync_names().map(|()| None);
    }
    let old_file = engine.fs.entry(file)?;
    if !has_job && magic == Magic::Hidden {
        if patch.has_output()? {
            // An earlier run may have hidden the output, and the job would then not know it.
            patch.set_magic(&own_file(engine.fs, &paths.output), Magic::Shown)?;
        } else if old_file.is_some() && !patch.has_magic(file)? {
            // This is the new file. The caller hides it again, which checks that.
            return patch.sync_names().map(|()| None);
        }
    }
    if !has_job && old_file.is_some() && !patch.is_version(file, &record.before)? {
        return Err(patch.not_our_file(file));
    }
    let mut report = None;
    if has_job || old_file.is_some() {
        report = Some(run_job(engine, options, paths, record, RewriteGoal::Finish)?);
    }
    patch.replace_file(old_file.as_ref().filter(|_| record.method == EditMethod::Clone), magic)?;
    Ok(report)
}

/// Puts the old file back. It returns `false`, and changes nothing, if the edit is too far on for that.
pub(super) fn roll_back(patch: Patch<'_>, options: &EditOptions) -> Result<bool> {
    if has_job(patch)? {
        match run_job(patch.engine, options, &patch.paths(), patch.record, RewriteGoal::Abort) {
            Err(error) if error.code() == Code::JobConflict => return Ok(false),
            other => other?,
        };
    }
    // A finished output is never removed. The file with the old name may be a new download, and
    // then the output is the only copy that is known to be good.
    if !is_untouched(patch)? {
        return Ok(false);
    }
    patch.sync_names().map(|()| true)
}

/// Whether the old file is there, and the job has left nothing behind.
pub(super) fn is_untouched(patch: Patch<'_>) -> Result<bool> {
    Ok(!patch.has_output()?
        && !has_job(patch)?
        && patch.is_version(patch.file, &patch.record.before)?)
}

pub(super) fn has_job(patch: Patch<'_>) -> Result<bool> {
    patch.engine.fs.exists(&journal_path(&patch.paths().output))
}
