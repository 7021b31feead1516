//! The JSON of `merge`, `split` and `edit`.

use serde::Serialize;

use crate::Error;
use crate::cli::json::{self, object};
use crate::cli::{key_changes, tensor_changes};
use crate::display::path_text;
use crate::ops::{Outcome, ReadBack, Space, WriteOptions, WriteReport};

/// `own` has the fields that only one verb has.
pub fn report<'a, Own: Serialize>(
    report: &'a WriteReport,
    error: Option<&'a Error>,
    options: &WriteOptions,
    own: Own,
) -> impl Serialize + use<'a, Own> {
    let inputs = report.model.as_ref().map_or(&[][..], |model| &model.files);
    let space = report.space.as_ref();
    let fields = object! {
        #[serde(flatten)]
        own,
        changes: key_changes::to_json(&report.changes),
        tensors: tensor_changes::to_json(&report.tensors),
        dry_run: options.dry_run,
        in_place: options.in_place,
        resumed: report.resumed.is_some(),
        resumed_bytes: report.resumed.unwrap_or(0),
        commit: &report.commit,
        aborted: report.outcome == Outcome::Undone,
        restored: json::paths(&report.restored),
        inputs: json::list(inputs, |(path, bytes)| json::file(path, *bytes)),
        outputs: json::list(&report.outputs, |output| object! {
            path: path_text(&output.path),
            bytes: output.bytes,
            tensor_count: output.tensor_count,
            sha256: output.sha256.map(hex::encode),
        }),
        already_present: report.outcome == Outcome::AlreadyThere,
        verified: report.read_back.is_some(),
        read_back_past_cache: report.read_back == Some(ReadBack::PastCache),
        checksums: object! { known: report.checksums.known, matched: report.checksums.matched },
        scanned: report.scanned,
        cloning: report.cloning.map(|cloning| object! {
            cloned_bytes: cloning.cloned,
            copied_bytes: cloning.copied,
            cloned_bytes_read: cloning.cloned_bytes_were_read,
        }),
        checksum_file: report.checksum_file.as_deref().map(path_text),
        deleted: json::list(&report.deleted, |deletion| path_text(&deletion.path)),
        freed_bytes: report.deleted.iter().map(|deletion| deletion.freed).sum::<u64>(),
        space: object! {
            needed: space.map_or(0, |space| space.needed),
            needed_in_place: space.and_then(|space| space.needed_in_place),
            available: space.and_then(|space| space.available),
            at_peak: space.and_then(Space::free_at_peak),
            afterwards: space.and_then(Space::free_afterwards),
        },
        leftovers: json::list(&report.leftovers, |folder| json::file(&folder.path, folder.bytes)),
        findings: json::findings(error, &report.warnings),
    };
    json::output(error.map(Error::principal), fields)
}
