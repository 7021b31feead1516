//! The JSON that scripts depend on. Fields are only ever added.

use std::path::Path;

use gguf_toolkit::ops::{ModelSummary, Outcome, ReadBack, WriteOptions, WriteReport};
use gguf_toolkit::{Error, Finding};
use serde_json::{Value, json};

/// JSON leaves C1 controls and bidi marks as they are, and a terminal would act on them.
pub fn to_text(object: &Value) -> String {
    let mut text = String::new();
    for c in format!("{object:#}\n").chars() {
        match c > '~' && gguf_toolkit::display::needs_escape(c) {
            true => text += &format!("\\u{:04x}", c as u32),
            false => text.push(c),
        }
    }
    text
}

pub fn path(path: &Path) -> Value {
    path.to_string_lossy().into()
}

pub fn finding(finding: &Finding) -> Value {
    json!({
        "severity": finding.severity.name(),
        "code": finding.code.name(),
        "message": finding.message,
        "details": finding.details,
        "hint": finding.hint,
        "file": finding.file.as_deref().map(path),
        "tensor": finding.tensor.as_deref().map(String::from_utf8_lossy),
        "offset": finding.offset,
    })
}

/// `ok` and `error`, then a verb's own fields.
pub fn outcome(failure: Option<&Finding>, fields: Value) -> Value {
    let mut object = json!({ "ok": failure.is_none() });
    if let Some(failure) = failure {
        let lines = std::iter::once(&failure.message).chain(&failure.details);
        let message = lines.map(String::as_str).collect::<Vec<_>>().join("; ");
        object["error"] = json!({ "code": failure.code.name(), "message": message });
    }
    if let (Value::Object(object), Value::Object(fields)) = (&mut object, fields) {
        object.extend(fields);
    }
    object
}

/// The outcome of a verb that works on one model, with all its `findings`.
pub fn envelope(error: Option<&Error>, warnings: &[Finding], fields: Value) -> Value {
    let mut object = outcome(error.map(Error::principal), fields);
    let problems = error.map_or(&[][..], Error::problems);
    object["findings"] = problems.iter().chain(warnings).map(finding).collect();
    object
}

pub fn failure(error: &Error) -> Value {
    envelope(Some(error), &[], json!({}))
}

pub fn files(model: &ModelSummary) -> Value {
    model.files.iter().map(|(file, bytes)| json!({ "path": path(file), "bytes": bytes })).collect()
}

pub fn write_report(report: &WriteReport, error: Option<&Error>, options: &WriteOptions) -> Value {
    let outputs = report.outputs.iter().map(|output| {
        json!({
            "path": path(&output.path),
            "bytes": output.bytes,
            "tensor_count": output.tensor_count,
            "sha256": output.sha256.map(hex::encode),
        })
    });
    let space = report.space.as_ref();
    let fields = json!({
        "dry_run": options.dry_run,
        "in_place": options.in_place,
        "resumed": report.resumed.is_some(),
        "resumed_bytes": report.resumed.unwrap_or(0),
        "commit": report.commit,
        "aborted": report.outcome == Outcome::Undone,
        "restored": report.restored.iter().map(|input| path(input)).collect::<Value>(),
        "inputs": report.model.as_ref().map_or(json!([]), files),
        "outputs": outputs.collect::<Value>(),
        "already_present": report.outcome == Outcome::AlreadyThere,
        "verified": report.read_back.is_some(),
        "read_back_past_cache": report.read_back == Some(ReadBack::PastCache),
        "checksums": { "known": report.checksums.known, "matched": report.checksums.matched },
        "checksum_file": report.checksum_file.as_deref().map(path),
        "deleted": report.deleted.iter().map(|deletion| path(&deletion.path)).collect::<Value>(),
        "freed_bytes": report.deleted.iter().map(|deletion| deletion.freed).sum::<u64>(),
        "space": {
            "needed": space.map_or(0, |space| space.needed),
            "needed_in_place": space.and_then(|space| space.needed_in_place),
            "available": space.and_then(|space| space.available),
            "at_peak": space.and_then(|space| space.free_at_peak()),
            "afterwards": space.and_then(|space| space.free_afterwards()),
        },
        "leftovers": (report.leftovers.iter())
            .map(|leftover| json!({ "path": path(&leftover.path), "bytes": leftover.bytes }))
            .collect::<Value>(),
    });
    envelope(error, &report.warnings, fields)
}
