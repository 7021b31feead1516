//! The entry to `edit`.

use std::num::NonZeroUsize;

use super::copy::edit_copy;
use super::in_place::edit_in_place;
use super::job::Editor;
use super::options::{EditOptions, EditReport};
use crate::Failure;
use crate::engine::{Engine, Tuning};
use crate::ops::write::Reporter;
use crate::progress::Observer;
use crate::storage::{FileSystem, LocalFileSystem};

/// Changes the keys of a model. Wherever the file system allows it, no tensor data is moved or read.
///
/// In a set, only the first shard changes. Its original header is kept in a file beside it.
///
/// ```
/// use gguf_toolkit::ops::{Change, EditOptions, edit};
///
/// let folder = tempfile::tempdir()?;
/// let path = folder.path().join("tiny.gguf");
/// std::fs::copy("fixtures/whole/tiny.gguf", &path)?;
///
/// let mut options = EditOptions::new([&path]);
/// options.write.changes.push(Change::parse_set("general.name=mine").unwrap());
/// assert_eq!(edit(&options, &())?.changed, [path.clone()]);
/// assert_eq!(gguf_toolkit::Model::open(&path)?.get("general.name")?.as_str(), Some("mine"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn edit(
    options: &EditOptions,
    observer: &dyn Observer,
) -> Result<EditReport, Failure<EditReport>> {
    edit_on(&LocalFileSystem, Tuning::default(), options, observer)
}

pub(crate) fn edit_on(
    fs: &dyn FileSystem,
    tuning: Tuning,
    options: &EditOptions,
    observer: &dyn Observer,
) -> Result<EditReport, Failure<EditReport>> {
    options.check_usage().map_err(|error| Failure { error, report: Box::default() })?;
    let threads = options.write.threads.map_or(tuning.threads, NonZeroUsize::get);
    let engine = Engine { fs, observer, tuning: Tuning { threads, ..tuning } };
    if let Some(output) = &options.output {
        return edit_copy(engine, options, output);
    }
    let mut editor = Editor {
        engine,
        options,
        reporter: Reporter::new(observer),
        report: EditReport::default(),
    };
    let outcome = edit_in_place(&mut editor);
    let report = EditReport { write: editor.reporter.report, ..editor.report };
    match outcome {
        Ok(()) => Ok(report),
        Err(error) => Err(Failure { error, report: Box::new(report) }),
    }
}
