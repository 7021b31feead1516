//! `list --json`.

use serde::Serialize;

use crate::cli::json::{self, object};
use crate::cli::wording;
use crate::display::path_text;
use crate::ops::{Duplicate, ListReport, ListedModel, LocalCopy, Location};

pub fn listing(report: &ListReport) -> impl Serialize {
    let fields = object! {
        models: json::list(&report.models, model),
        companions: json::list(&report.companions, model),
        unfinished: json::list(&report.unfinished, |file| json::file(&file.path, file.bytes)),
        duplicates: json::list(&report.duplicates, duplicate),
        total_bytes: report.total_bytes,
        searched: json::list(&report.searched, |(location, folder)| {
            object! { location: location.name(), path: path_text(folder) }
        }),
        findings: json::findings(None, &report.warnings),
    };
    json::output(None, fields)
}

fn model(model: &ListedModel) -> impl Serialize {
    object! {
        name: &model.name,
        bytes: model.bytes,
        files: model.files,
        cache: model.cache,
        address: path_text(&model.address),
        kind: model.kind.name(),
        location: model.location.map(Location::name),
        expected_files: model.expected_files,
        architecture: &model.architecture,
        parameter_count: model.parameters,
        derived: model.is_derived,
        bits_per_weight: model.bits_per_weight,
        context: model.context,
        why_no_cache: model.why_no_cache.as_ref().map(wording::text),
        copies: json::list(&model.copies, copy),
        same_files_as: &model.same_files_as,
        problem: model.problem.as_ref().map(|problem| {
            object! { code: problem.code.name(), message: wording::message(problem) }
        }),
    }
}

fn copy(copy: &LocalCopy) -> impl Serialize {
    object! { location: copy.location.name(), files: copy.files, unfinished_bytes: copy.unfinished_bytes }
}

fn duplicate(duplicate: &Duplicate) -> impl Serialize {
    object! {
        models: json::paths(&duplicate.models),
        files: duplicate.files,
        spare_bytes: duplicate.spare_bytes,
        same_sha256: duplicate.has_same_sha256,
    }
}
