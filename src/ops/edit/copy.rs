//! `edit -o`: an ordinary job, which keeps its inputs and clones where it can.

use std::ffi::OsStr;
use std::path::Path;

use super::form::{check_form, check_set_stays_one};
use super::options::{EditOptions, EditReport};
use crate::engine::Engine;
use crate::error::Result;
use crate::job::journal::{Layout, Verb};
use crate::model::{Model, ModelKind};
use crate::ops::report::{Outcome, WriteReport};
use crate::ops::write::{self, Destination, OutputRequest, Planned, clone_block, is_folder};
use crate::plan::{self, PlanOptions};
use crate::{Code, Failure, Finding};

pub(super) fn edit_copy(
    Engine { fs, observer, tuning }: Engine<'_>,
    options: &EditOptions,
    output: &Path,
) -> std::result::Result<EditReport, Failure<EditReport>> {
    let may_create_folder = is_folder(fs, output);
    let destination = |merged_name: &OsStr| {
        let name = if may_create_folder { output.join(merged_name) } else { output.to_owned() };
        Destination { name, may_create_folder }
    };
    let request = OutputRequest {
        verb: Verb::Edit,
        layout: Layout::default(),
        change_flags: &options.flags(),
        destination: Some(&destination),
        names_output: true,
        expect_tensors: None,
    };
    let plan_copy = |model: &Model,
                     plan_options: PlanOptions<'_>,
                     may_clone: bool|
     -> Result<Planned> {
        let destination = destination(&model.merged_name);
        if !model.is_sound() {
            return Ok(Planned { plan: None, destination: Some(destination) });
        }
        check_form(model)?;
        check_set_stays_one(model, plan_options.changes)?;
        let paths = if model.kind == ModelKind::Single {
            vec![destination.name.clone()]
        } else if may_create_folder {
            model
                .files
                .iter()
                .map(|file| output.join(file.path.file_name().unwrap_or_default()))
                .collect()
        } else {
            let problem = Finding::about(
                &model.label,
                Code::Usage,
                "is a set of shards, so -o must be a folder",
            );
            return Err(problem.hint("end the path with a /; or, to get one file, give the same changes to `gguf merge`").into());
        };
        let clone_block =
            if may_clone { clone_block(fs, &model.files, &destination.name).ok() } else { None };
        let plan = plan::edited_copy(
            model,
            paths,
            !options.no_padding,
            PlanOptions { clone_block, ..plan_options },
        )?;
        Ok(Planned { plan: Some(plan), destination: Some(destination) })
    };
    let run = |may_clone: bool| {
        let planner: write::Planner<'_> =
            &|_, _, model, plan_options| plan_copy(model, plan_options, may_clone);
        write::run((fs, observer, tuning), &options.model, &options.write, request, planner)
    };
    let outcome = match run(true) {
        // The real clone can be refused although the trial has passed.
        Err(failure) if failure.error.code() == Code::CannotClone => run(false),
        outcome => outcome,
    };
    match outcome {
        Ok(report) => Ok(report_of_copy(report)),
        Err(Failure { error, report }) => {
            Err(Failure { error, report: Box::new(report_of_copy(*report)) })
        }
    }
}

fn report_of_copy(write: WriteReport) -> EditReport {
    let mut report = EditReport::default();
    if write.outcome == Outcome::Written {
        report.changed = write.outputs.iter().map(|output| output.path.clone()).collect();
        let all = write.outputs.iter().map(|output| output.bytes).sum();
        report.written_bytes = write.cloning.map_or(all, |cloning| cloning.copied);
    }
    EditReport { undo_file: write.undo_file.clone(), write, ..report }
}
