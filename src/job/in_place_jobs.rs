//! The unfinished jobs that change a model where it is: an edit, a download, a repair, an update, or
//! the undoing of one. Each has its journal beside the model's first file.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::journal::{PathSet, absolute};
use crate::display::Escaped;
use crate::error::{IoContext, Result};
use crate::model::edits::{EditPaths, StoredRecord};
use crate::record::{
    Choices, KeptContents, OldFile, OwnFile, RepairRequest, Stored, repair_journal,
};
use crate::remedy::{Flag, Invocation, Remedy, phrase};
use crate::source::MemberName;
use crate::storage::{FileSystem, folder_of, if_exists};
use crate::{Code, Finding};

pub(crate) struct InPlaceJob {
    pub kind: OwnFile,
    /// This is as the user would write it.
    pub journal: PathBuf,
    /// It says what the job is, and how to end it.
    pub explanation: Finding,
    /// Whether the model may be half written, or a mix of two versions.
    may_have_changed_model: bool,
    /// Whether the arguments name one of its files, or their folder.
    pub is_pointed_at: bool,
    /// The absolute path of the file that the journal is named after.
    first: PathBuf,
    /// The absolute paths of that file, and of the others that the journal names.
    files: PathSet,
}

impl InPlaceJob {
    /// `None` unless the file is the journal of a job that has begun. `real` is its absolute path.
    pub(super) fn read(
        fs: &dyn FileSystem,
        kind: OwnFile,
        real: &Path,
        journal: &Path,
    ) -> Result<Option<Self>> {
        let mut names = Vec::new();
        let state = match kind {
            OwnFile::EditJournal => read_edit(fs, journal, &mut names),
            OwnFile::RepairJournal | OwnFile::DownloadJournal => {
                repair_journal::read(fs, journal, None).map(|stored| {
                    let Stored::Job(job) = stored else { return None };
                    if let Some(replacement) = &job.request.replacement {
                        names.extend(replacement.old_files.iter().map(|old| old.name.clone()));
                        names.extend(replacement.new_names.iter().cloned());
                    }
                    names.extend(job.request.download.iter().flat_map(|new| new.names.clone()));
                    let explanation = explain_repair(
                        fs,
                        journal,
                        (&job.first_request, &job.request),
                        job.is_committed,
                    );
                    Some((explanation, job.is_committed))
                })
            }
            OwnFile::UndoJournal => KeptContents::read(fs, journal).map(|kept| {
                let kept = kept.filter(|kept| kept.len > 0)?;
                names.extend(kept.renamed.keys().chain(&kept.added).cloned());
                Some((explain_undo(journal, kept.verb()), true))
            }),
            _ => return Ok(None),
        };
        let (explanation, may_have_changed_model) = match state {
            Ok(None) => return Ok(None),
            Ok(Some(state)) => state,
            // A run on another model in this folder has just ended.
            Err(error) if error.code() == Code::NoSuchPath => return Ok(None),
            // Nothing shows how far this job got, so the worst has to be assumed.
            Err(error) if matches!(error.code(), Code::BadJournal | Code::PermissionDenied) => {
                (error.principal().clone(), true)
            }
            Err(error) => return Err(error),
        };
        let first = real.with_extension("");
        let files = names.iter().map(|name| real.with_file_name(name)).chain([first.clone()]);
        let (journal, files, is_pointed_at) = (journal.into(), files.collect(), false);
        Ok(Some(Self {
            kind,
            journal,
            explanation,
            may_have_changed_model,
            is_pointed_at,
            first,
            files,
        }))
    }

    /// Whether this is a file of the model, in its old version or its new one.
    pub fn involves(&self, fs: &dyn FileSystem, path: &Path) -> bool {
        let family = |path: &Path| MemberName::of(path).map(|name| name.family);
        let is_of_same_set = family(path).is_some()
            && family(path) == family(&self.first)
            && absolute(fs, path).is_ok_and(|path| folder_of(&path) == folder_of(&self.first));
        is_of_same_set || self.files.contains(fs, path)
    }

    /// A job that has begun to change the model takes the place of what else is wrong with it. The
    /// usual advice to download a file again would then give a mix of two versions. A download
    /// takes the place of the files that it has not brought yet.
    pub(super) fn add_to(&self, findings: &mut Vec<Finding>) {
        // A model explains its own edit when it is opened, if the journal can be read.
        if self.kind == OwnFile::EditJournal && self.explanation.code == Code::UnfinishedJob {
            return;
        }
        // The edit inside an update has a journal of its own, beside the same file.
        let is_about_this_job = |finding: &Finding| {
            let name = finding.file.as_ref().and_then(|journal| journal.file_stem());
            finding.code == Code::UnfinishedJob && name == self.journal.file_stem()
        };
        let is_lack = |finding: &Finding| {
            use Code::{NoModel, NoSuchPath, ShardMissing, Truncated};
            matches!(finding.code, NoModel | NoSuchPath | ShardMissing | Truncated)
        };
        let mut errors = findings.iter().filter(|finding| finding.is_error()).peekable();
        let explains_all_errors =
            self.kind == OwnFile::DownloadJournal && errors.peek().is_some() && errors.all(is_lack);
        if self.may_have_changed_model || explains_all_errors {
            findings.retain(|finding| finding.is_error() && finding.code == Code::PermissionDenied);
            findings.push(self.explanation.clone());
        } else if !findings.iter().any(is_about_this_job) {
            findings.push(self.explanation.clone().into_warning());
        }
    }
}

/// It adds the names of the later shards that the journal has to `names`.
fn read_edit(
    fs: &dyn FileSystem,
    journal: &Path,
    names: &mut Vec<OsString>,
) -> Result<Option<(Finding, bool)>> {
    let stored = StoredRecord::read(fs, journal).or_cannot("read", journal)?;
    if let Some(fault) = stored
        .as_ref()
        .and_then(|stored| stored.fault_of_journal(&EditPaths::of(&journal.with_extension(""))))
    {
        return Err(fault.into());
    }
    let Some(StoredRecord::Whole(record)) = stored else { return Ok(None) };
    names.extend(record.later.iter().map(|shard| shard.name.clone()));
    Ok(Some((record.explain(fs, &journal.with_extension("")), true)))
}

/// Says that a download, a repair or an update is unfinished, and gives the commands that end it.
pub(crate) fn explain_repair(
    fs: &dyn FileSystem,
    journal: &Path,
    (first_request, request): (&RepairRequest, &RepairRequest),
    is_committed: bool,
) -> Finding {
    let (verb, first) = (request.verb(), journal.with_extension(""));
    let message = format!("the {verb} of {} is unfinished", Escaped::path(&first));
    let (invocation, finish) = match &request.download {
        Some(download) => {
            let folder = folder_above(journal, download.depth + 1);
            let is_here = folder.as_os_str().is_empty();
            let invocation = Invocation::new(verb, [&*request.source])
                .path(Flag::Output, (!is_here).then_some(&folder));
            (invocation.clone(), invocation.flag_if(Flag::NoProjector, download.no_projector))
        }
        None => {
            let invocation = Invocation::new(verb, [&*first]);
            let Choices { keep_keys, no_undo, force, pad, in_place, .. } = request.choices;
            let finish = (invocation.clone().path(Flag::From, Some(&request.source)))
                .flag_if(Flag::KeepKeys, keep_keys)
                .flag_if(Flag::NoUndo, no_undo)
                .flag_if(Flag::Force, force)
                .flag_if(Flag::Pad, pad)
                .flag_if(Flag::InPlace, in_place);
            (invocation, finish)
        }
    };
    let finish = Remedy::Finish(finish);
    let finding = Finding::error(Code::UnfinishedJob, message).in_file(journal);
    if !is_committed && may_have_new_header(fs, &first, first_request) {
        return finding.detail("it may have changed the model's keys already").remedy(finish);
    }
    if !is_committed {
        return finding
            .detail("what it has fetched is kept")
            .remedy(finish)
            .remedy(Remedy::GiveUp(invocation));
    }
    let state = match request.replacement {
        Some(_) => {
            "it was replacing files, so do not load the model or download its shards until it has finished"
        }
        None => "it was writing to the model, so do not use the model yet",
    };
    finding.detail(state).remedy(finish)
}

/// Goes up from a path, which may be relative and have fewer parts than that.
fn folder_above(path: &Path, levels: usize) -> PathBuf {
    let mut folder = path.to_owned();
    for _ in 0..levels {
        if folder.file_name().is_some() {
            folder.pop();
        } else {
            folder.push("..");
        }
    }
    folder
}

/// An update of keys alone has no commit. Its edit has a journal of its own, and then a changed file.
pub(crate) fn may_have_new_header(
    fs: &dyn FileSystem,
    first: &Path,
    request: &RepairRequest,
) -> bool {
    let Some(replacement) = &request.replacement else { return false };
    let has_no_edit = matches!(if_exists(fs.stat_link(&OwnFile::EditJournal.of(first))), Ok(None));
    let is_untouched = |old: &OldFile| matches!(old.find_beside(fs, first), Ok(Some(_)));
    !has_no_edit || !replacement.old_files.first().is_none_or(is_untouched)
}

/// Like `explain_repair`, for the undoing of a repair or an update, which is named by `verb`.
pub(crate) fn explain_undo(journal: &Path, verb: &'static str) -> Finding {
    let first = journal.with_extension("");
    let message =
        phrase!["`", verb, " ", Flag::Undo, "` of ", Escaped::path(&first), " is unfinished"];
    Finding::error(Code::UnfinishedJob, message)
        .in_file(journal)
        .detail(format!("do not delete {}: it is needed to finish", Escaped::path(journal)))
        .remedy(Remedy::Finish(Invocation::new(verb, [&*first]).flag(Flag::Undo)))
}
