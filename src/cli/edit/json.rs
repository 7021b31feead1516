//! `edit --json`.

use std::borrow::Cow;
use std::path::PathBuf;

use crate::Error;
use crate::display::path_text;
use crate::ops::{EditMethod, EditOptions, EditReport};
use serde::Serialize;

use crate::cli::write_json;

#[derive(Serialize)]
struct EditJson<'a> {
    changed: Vec<Cow<'a, str>>,
    written_bytes: u64,
    method: Option<&'static str>,
    undo_file: Option<Cow<'a, str>>,
    renewed_lists: Vec<Cow<'a, str>>,
    outdated_lists: Vec<Cow<'a, str>>,
}

pub fn report<'a>(
    report: &'a EditReport,
    error: Option<&'a Error>,
    options: &EditOptions,
) -> impl Serialize + use<'a> {
    let names = |paths: &'a [PathBuf]| paths.iter().map(|path| path_text(path)).collect();
    let own = EditJson {
        changed: names(&report.changed),
        written_bytes: report.written_bytes,
        method: report.method.map(EditMethod::name),
        undo_file: report.undo_file.as_deref().map(path_text),
        renewed_lists: names(&report.renewed_lists),
        outdated_lists: names(&report.outdated_lists),
    };
    let mut write = options.write.clone();
    write.in_place = options.output.is_none();
    write_json::report(&report.write, error, &write, own)
}
