//! A model's headers, judged by whether it will load rather than by whether it can be copied.

use std::collections::HashMap;

use super::metadata::WRITTEN_WRONGLY;
use super::{Check, CheckKind};
use crate::display::{Count, Escaped, Size};
use crate::format::{Endian, Header, Key, Tensor, Value, ValueType, is_split_key};
use crate::model::edits::{KeyChange, TensorChange};
use crate::model::{Model, ModelKind};
use crate::remedy::{Flag, Invocation, phrase, verb};
use crate::{Code, Finding};

/// Merging carries these over, but they break the format or load as garbage.
const STOPS_LOADERS: [Code; 5] = [
    Code::TensorGap,
    Code::TensorMisaligned,
    Code::DuplicateKey,
    Code::BadRowLength,
    Code::AlignmentMismatch,
];

/// Findings about what is inside a header, as opposed to which files there are.
const ABOUT_TABLES: [Code; 12] = [
    Code::DuplicateTensor,
    Code::DuplicateKey,
    Code::ExtraKey,
    Code::BytesOmitted,
    Code::TensorOverlap,
    Code::TensorGap,
    Code::TensorMisaligned,
    Code::BadRowLength,
    Code::UnknownType,
    Code::AlignmentMismatch,
    Code::StaleSplitKeys,
    Code::LlamaIncompatible,
];

/// Makes the checks `files` and `tensors`.
pub(crate) fn check(model: &Model) -> [Check; 2] {
    let (tables, files) = faults(model).into_iter().partition(|f| ABOUT_TABLES.contains(&f.code));
    let files = Check::made(CheckKind::Files, files, describe_files(model));
    if model.shards.is_empty() {
        return [files, Check::skipped(CheckKind::Tensors, "no header can be read")];
    }
    let count = match model.declared_tensors {
        Some(all) => format!("{} of {} declared", Count(model.tensor_count()), Count(all)),
        None => Count(model.tensor_count()).to_string(),
    };
    let tensors = Check::made(CheckKind::Tensors, tables, count + "; no repeats, gaps or overlaps");
    [files, tensors.partial_unless(model.has_every_header())]
}

/// The check `files` for a run that asks only whether they are there, whatever they hold.
pub(crate) fn check_presence(model: &Model) -> Check {
    let errors = model.findings.iter().filter(|finding| finding.is_error());
    Check::made(CheckKind::Files, errors.cloned().collect(), describe_files(model))
}

/// Says which keys and names are the user's, because a checksum can vouch only for the rest.
pub(crate) fn note_edits(edits: &[KeyChange], renames: &[TensorChange]) -> Check {
    const MOST_NAMES: usize = 3;
    let shown = edits.iter().take(MOST_NAMES);
    let mut names: Vec<_> = shown.map(|change| Escaped::name(change.name()).to_string()).collect();
    if let more @ 1.. = edits.len() - names.len() {
        names.push(format!("and {}", Count::from(more).of("more key")));
    }
    let mut parts = Vec::new();
    if !names.is_empty() {
        parts.push(format!("changed keys: {}", names.join(", ")));
    }
    if let Some(first) = renames.first() {
        let [old, new] = [first.old_name(), first.new_name()]
            .map(|name| Escaped::name(name.unwrap_or_default()));
        let (count, more) = (
            Count::from(renames.len()).of("tensor"),
            if renames.len() > 1 { ", and more" } else { "" },
        );
        parts.push(format!("renamed {count}: {old} -> {new}{more}"));
    }
    let detail = if parts.is_empty() {
        "the file was edited, but all keys have their original values".into()
    } else {
        parts.join("; ")
    };
    Check::made(CheckKind::Edits, Vec::new(), detail)
}

fn describe_files(model: &Model) -> String {
    let size = Size(model.files.iter().map(|file| file.stat.len).fold(0, u64::saturating_add));
    let (found, expected) =
        (Count::from(model.files.len()), Count::from(model.expected_files).of(model.kind.noun()));
    let is_one_file = model.is_badly_merged() && model.files.len() == 1;
    match if is_one_file { ModelKind::Single } else { model.kind } {
        ModelKind::Single => format!("size matches the header: {size}"),
        ModelKind::Shards => format!("{found} of {expected}; sizes match the headers: {size}"),
        ModelKind::Parts => format!("{found} of {expected}; total size matches the header: {size}"),
    }
}

pub(super) fn why_headers_are_lacking(model: &Model) -> &'static str {
    if model.is_badly_merged() && model.files.len() == 1 {
        "the file must be repaired first"
    } else if model.kind == ModelKind::Shards && model.files.len() < model.expected_files {
        "a shard is missing"
    } else {
        "a header cannot be read"
    }
}

fn faults(model: &Model) -> Vec<Finding> {
    let promote = |finding: &Finding| match finding.code {
        Code::AlignmentMismatch => finding.clone().into_error().hint(phrase![
            "loaders misread it as it is; ",
            verb("merge"),
            " makes a correct file of it"
        ]),
        code if STOPS_LOADERS.contains(&code) => finding.clone().into_error().hint(WRITTEN_WRONGLY),
        // Raw parts that join to one shard of several.
        Code::ShardMissing => finding.clone().into_error(),
        // A damaged shard that has a whole copy beside it. Loaders would still open the damaged one.
        Code::Truncated | Code::NotGguf => finding.clone().into_error(),
        _ => finding.clone(),
    };
    let mut findings: Vec<_> = model.findings.iter().map(promote).collect();
    findings.extend(model.misnamed_shards());
    findings.extend(stale_split_keys(model));
    findings.extend(names_equal_up_to_a_nul(model));
    findings.extend(llama_cpp_refusals(model));
    findings
}

/// What the format allows in a header, and llama.cpp does not.
pub(crate) fn llama_cpp_refusals(model: &Model) -> Vec<Finding> {
    let mut findings = Vec::new();
    for rule in LLAMA_RULES {
        let mut breaches =
            model.shards.iter().filter_map(|shard| Some((shard, rule(&shard.header)?)));
        if let Some((shard, (what, tensor))) = breaches.next() {
            let predicate = format!("{what}; llama.cpp refuses that, though other readers may not");
            let warning = Finding::about(model.path_of(shard), Code::LlamaIncompatible, predicate);
            findings.push(Finding { tensor, ..warning.into_warning().refused_by_llama_cpp() });
        }
    }
    findings
}

/// What is wrong with a header, and the tensor concerned.
type Breach = (String, Option<Vec<u8>>);

/// Where llama.cpp is stricter than the format. Unknown types are found when a model is opened.
const LLAMA_RULES: [fn(&Header) -> Option<Breach>; 8] = [
    |header| (header.encoding().version() == 1).then(|| ("is GGUF version 1".into(), None)),
    |header| (header.encoding().endian() == Endian::Big).then(|| ("is big-endian".into(), None)),
    |header| first_tensor(header, "a name of over 63 bytes", |tensor| tensor.name().len() > 63),
    |header| first_tensor(header, "over 4 dims", |tensor| tensor.dims().len() > 4),
    |header| {
        let is_too_large = |tensor: &Tensor| tensor.dims().any(|dim| i64::try_from(dim).is_err());
        first_tensor(header, "a dim of 2^63 or more", is_too_large)
    },
    |header| first_key(header, "with no name", |key| key.name().is_empty()),
    |header| {
        let is_nested =
            |key: &Key| matches!(key.value(), Value::Array(a) if a.item_type() == ValueType::Array);
        first_key(header, "as a nested array", is_nested)
    },
    |header| {
        first_key(header, "in an unusual integer type", |key| {
            let usual = if key.name().ends_with(b"tensors.count") {
                ValueType::I32
            } else {
                ValueType::U16
            };
            is_split_key(key.name()) && key.value().value_type() != usual
        })
    },
];

fn first_tensor(header: &Header, what: &str, test: fn(&Tensor) -> bool) -> Option<Breach> {
    let name = header.tensors().find(test)?.name();
    Some((format!("has tensor '{}' with {what}", Escaped::name(name)), Some(name.to_vec())))
}

fn first_key(header: &Header, how: &str, test: fn(&Key) -> bool) -> Option<Breach> {
    Some((format!("has the key '{}' {how}", Escaped::name(header.keys().find(test)?.name())), None))
}

/// llama.cpp keeps tensor names as C strings, which end at the first NUL byte.
fn names_equal_up_to_a_nul(model: &Model) -> Option<Finding> {
    let mut by_visible_name = HashMap::new();
    for shard in &model.shards {
        for name in shard.header.tensors().map(|tensor| tensor.name()) {
            let Some(nul) = name.iter().position(|&byte| byte == 0) else { continue };
            let visible = &name[..nul];
            let earlier = by_visible_name.insert(visible, name).filter(|&other| other != name);
            let Some(other) = earlier.or_else(|| Some(model.tensor(visible)?.entry.name())) else {
                continue;
            };
            let predicate = format!(
                "has tensors '{}' and '{}', whose names are equal up to a NUL byte; \
                 llama.cpp sees one name twice, and refuses that",
                Escaped::name(other),
                Escaped::name(name),
            );
            let warning = Finding::about(model.path_of(shard), Code::LlamaIncompatible, predicate);
            return Some(warning.in_tensor(name).into_warning().refused_by_llama_cpp());
        }
    }
    None
}

/// A count that still calls for shards is an error, and is found when the model is opened.
fn stale_split_keys(model: &Model) -> Option<Finding> {
    let [only] = &model.shards[..] else { return None };
    let held = model.tensor_count();
    let is_merged =
        model.kind == ModelKind::Single || only.header.get("split.count") == Some(Value::U16(0));
    only.header.keys().find(|key| is_merged && is_split_key(key.name()))?;
    let merge =
        Invocation::new("merge", ["FILE".as_ref()]).path(Flag::Output, Some("NEW".as_ref()));
    let predicate = "has stale split.* keys, left by a merge";
    let mut warning = Finding::about(&model.label, Code::StaleSplitKeys, predicate).hint(phrase![
        "llama.cpp ignores them; ",
        merge,
        " makes a copy without them"
    ]);
    let declared = only.header.get("split.tensors.count").and_then(|value| value.as_integer());
    if let Some(declared) = declared.filter(|&declared| declared != held.into()) {
        warning =
            warning.detail(format!("they declare {declared} tensors, and it has {}", Count(held)));
    }
    Some(warning.into_warning())
}
