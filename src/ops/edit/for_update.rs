//! The edit by which `update` gives a file the header of a new upload.

use std::path::PathBuf;
use std::sync::Arc;

use super::editor::Editor;
use super::new_prefix::replace_prefixes;
use super::new_record::NewPrefixes;
use super::options::{EditOptions, EditReport, NewOriginal};
use super::unfinished::{Earlier, take_up_edit};
use crate::engine::{Engine, FileLayout};
use crate::error::Result;
use crate::format::Header;
use crate::model::Model;
use crate::model::edits::{EditMethod, KeyChange, with_changes};
use crate::plan::header_with_keys;
use crate::remedy::{Flag, phrase};
use crate::{Code, Error, Finding};

/// When a new header gets the padding key, which lets the data stay where it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Padding {
    /// Whenever the data would have to be written again without it.
    IfItSavesWork,
    /// Only if there is no room to write the data again. Otherwise the file is as published.
    IfThereIsNoRoom,
}

#[derive(Clone, Copy)]
pub(crate) struct HeaderUpdate<'a> {
    pub engine: Engine<'a>,
    pub dry_run: bool,
}

impl HeaderUpdate<'_> {
    fn run<T>(
        &self,
        mut options: EditOptions,
        prefix: Arc<Vec<u8>>,
        may_move: bool,
        work: impl FnOnce(&mut Editor<'_>) -> Result<T>,
    ) -> Result<(T, EditReport)> {
        options.new_original = Some(NewOriginal { prefix, may_move });
        options.write.dry_run = self.dry_run;
        // The data has just been compared with the source, which says more than the scan can.
        options.write.no_scan = true;
        let (outcome, report) = Editor::run(self.engine, &options, work);
        Ok((outcome?, report))
    }

    /// Finishes or undoes the edit of an interrupted update. Returns its file, if there was one.
    pub fn settle(&self, model: &[PathBuf], abort: bool) -> Result<Option<PathBuf>> {
        let mut options = EditOptions::new(model);
        options.write.abort = abort;
        match self.run(options, Arc::default(), true, take_up_edit)?.0 {
            (Earlier::FinishedInstead(_), Some(file)) => {
                let predicate = "has its new header already, so the update cannot be undone";
                let problem = Finding::about(&file, Code::JobConflict, predicate);
                Err(problem.hint(phrase!["run the command without ", Flag::Abort]).into())
            }
            (_, file) => Ok(file),
        }
    }

    /// `header` was parsed from the new prefix as it was published, and shares all of that. The file
    /// gets it with the user's `edits`.
    pub fn replace(
        &self,
        model: &Model,
        header: &Header,
        edits: &[KeyChange],
        padding: Padding,
    ) -> Result<EditReport> {
        let original = &header.raw;
        let replace_with = |new_prefix: &dyn Fn(&FileLayout<'_>) -> Arc<Vec<u8>>,
                            may_move: bool| {
            let options = EditOptions::new([&model.files[0].path]);
            let new = NewPrefixes { files: &[0], of: &|_, layout| new_prefix(layout) };
            let work = |editor: &mut Editor<'_>| replace_prefixes(editor, model, new);
            self.run(options, original.clone(), may_move, work).map(|((), report)| report)
        };
        if padding == Padding::IfThereIsNoRoom && edits.is_empty() {
            match replace_with(&|_| original.clone(), false) {
                Err(error) if is_refusal_for_room(&error) => {}
                outcome => return outcome,
            }
        }
        let new_prefix = |layout: &FileLayout<'_>| {
            let keys = header_with_keys(header, &with_changes(header.keys(), edits));
            let padded = layout.padded_prefix(keys, self.engine.tuning.header_room);
            let method = |prefix: &[u8]| layout.method_for(prefix.len() as u64);
            // Padding would gain nothing in these cases, and without it the file is as published.
            let is_no_dearer =
                method(original) == EditMethod::Overwrite || method(&padded).moves_data();
            if edits.is_empty() && is_no_dearer { original.clone() } else { padded }
        };
        replace_with(&new_prefix, true)
    }
}

/// Whether the edit was refused for lack of space before it began.
fn is_refusal_for_room(error: &Error) -> bool {
    let mut problems = error.problems().iter();
    problems.all(|problem| problem.code == Code::NoSpace && problem.io_cause.is_none())
}
