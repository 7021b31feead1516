//! The JSON of a verb that writes: `merge`, `split` or `edit`.

use std::borrow::Cow;

use crate::Error;
use crate::display::path_text;
use crate::ops::{Outcome, OutputFile, ReadBack, Space, WriteOptions, WriteReport};
use serde::Serialize;

use super::json::{self, FileJson, Findings};
use super::key_changes::{self, ChangeJson};

#[derive(Serialize)]
struct ReportJson<'a, Own> {
    #[serde(flatten)]
    own: Own,
    changes: Vec<ChangeJson<'a>>,
    dry_run: bool,
    in_place: bool,
    resumed: bool,
    resumed_bytes: u64,
    commit: Option<&'a str>,
    aborted: bool,
    restored: Vec<Cow<'a, str>>,
    inputs: Vec<FileJson<'a>>,
    outputs: Vec<OutputFileJson<'a>>,
    already_present: bool,
    verified: bool,
    read_back_past_cache: bool,
    checksums: ChecksumsJson,
    scanned: bool,
    cloning: Option<CloningJson>,
    checksum_file: Option<Cow<'a, str>>,
    deleted: Vec<Cow<'a, str>>,
    freed_bytes: u64,
    space: SpaceJson,
    leftovers: Vec<FileJson<'a>>,
    findings: Findings<'a>,
}

#[derive(Serialize)]
struct OutputFileJson<'a> {
    path: Cow<'a, str>,
    bytes: u64,
    tensor_count: u64,
    sha256: Option<String>,
}

#[derive(Serialize)]
struct ChecksumsJson {
    known: usize,
    matched: usize,
}

#[derive(Serialize)]
struct CloningJson {
    cloned_bytes: u64,
    copied_bytes: u64,
    cloned_bytes_read: bool,
}

#[derive(Default, Serialize)]
struct SpaceJson {
    needed: u64,
    needed_in_place: Option<u64>,
    available: Option<u64>,
    at_peak: Option<u64>,
    afterwards: Option<u64>,
}

/// `own` has the fields that only one verb has.
pub fn report<'a, Own: Serialize>(
    report: &'a WriteReport,
    error: Option<&'a Error>,
    options: &WriteOptions,
    own: Own,
) -> impl Serialize + use<'a, Own> {
    let inputs = report.model.iter().flat_map(|model| &model.files);
    let leftovers = report.leftovers.iter();
    let fields = ReportJson {
        own,
        changes: key_changes::to_json(&report.changes),
        dry_run: options.dry_run,
        in_place: options.in_place,
        resumed: report.resumed.is_some(),
        resumed_bytes: report.resumed.unwrap_or(0),
        commit: report.commit.as_deref(),
        aborted: report.outcome == Outcome::Undone,
        restored: report.restored.iter().map(|path| path_text(path)).collect(),
        inputs: inputs.map(|(path, bytes)| FileJson::new(path, *bytes)).collect(),
        outputs: report.outputs.iter().map(output_file).collect(),
        already_present: report.outcome == Outcome::AlreadyThere,
        verified: report.read_back.is_some(),
        read_back_past_cache: report.read_back == Some(ReadBack::PastCache),
        checksums: ChecksumsJson {
            known: report.checksums.known,
            matched: report.checksums.matched,
        },
        scanned: report.scanned,
        cloning: report.cloning.map(|cloning| CloningJson {
            cloned_bytes: cloning.cloned,
            copied_bytes: cloning.copied,
            cloned_bytes_read: cloning.cloned_bytes_were_read,
        }),
        checksum_file: report.checksum_file.as_deref().map(path_text),
        deleted: report.deleted.iter().map(|deletion| path_text(&deletion.path)).collect(),
        freed_bytes: report.deleted.iter().map(|deletion| deletion.freed).sum(),
        space: report.space.as_ref().map(space).unwrap_or_default(),
        leftovers: leftovers.map(|folder| FileJson::new(&folder.path, folder.bytes)).collect(),
        findings: Findings::of(error, &report.warnings),
    };
    json::output(error.map(Error::principal), fields)
}

fn output_file(output: &OutputFile) -> OutputFileJson<'_> {
    OutputFileJson {
        path: path_text(&output.path),
        bytes: output.bytes,
        tensor_count: output.tensor_count,
        sha256: output.sha256.map(hex::encode),
    }
}

fn space(space: &Space) -> SpaceJson {
    SpaceJson {
        needed: space.needed,
        needed_in_place: space.needed_in_place,
        available: space.available,
        at_peak: space.free_at_peak(),
        afterwards: space.free_afterwards(),
    }
}
