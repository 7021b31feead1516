//! What the findings of the `loader` check have in common, and the command that corrects a key
//! where the right value can be told.

use std::fmt::Display;
use std::path::Path;

use crate::check::metadata::blame_edits;
use crate::display::{Escaped, ranges};
use crate::format::{Array, Value};
use crate::model::{Model, ModelKind};
use crate::remedy::{Flag, Invocation, ShellCommand, Term};
use crate::source::without_secrets;
use crate::storage::Capabilities;
use crate::{Code, Finding};

const FAULT_OF_THE_ORIGINAL: &str = "the fault is probably in the original file, so the same download will \
    not help; look for a newer version, or convert the model again";

/// A warning about a model that llama.cpp loads, but would run wrongly.
pub(in crate::check) fn warning(model: &Model, code: Code, predicate: impl Display) -> Finding {
    let warning = Finding::about(&model.label, code, predicate).into_warning();
    warning.hint(blame_edits(model).unwrap_or(FAULT_OF_THE_ORIGINAL.into()))
}

/// A warning about a model that llama.cpp refuses.
pub(in crate::check) fn refusal(model: &Model, code: Code, predicate: impl Display) -> Finding {
    warning(model, code, predicate).refused_by_llama_cpp()
}

/// A pattern with its blocks: `blk.0-31.attn_q.weight`.
pub(super) fn folded_name(pattern: &str, blocks: &[u64]) -> String {
    Escaped::name(pattern.replacen('#', &ranges(blocks, ","), 1).as_bytes()).to_string()
}

/// Makes the command that corrects these keys the hint, if there are any. Each setting is an argument of `--set`.
pub(in crate::check) fn with_edit(finding: Finding, model: &Model, settings: &[String]) -> Finding {
    let set = |setting: &String| [Flag::Set.into(), Term::Argument(setting.clone())];
    with_cure(finding, model, settings.iter().flat_map(set).collect())
}

/// The same for any changes, which are given as the arguments of `edit`.
pub(in crate::check) fn with_cure(finding: Finding, model: &Model, changes: Vec<Term>) -> Finding {
    if changes.is_empty() {
        return finding;
    }
    let first = &*model.files[0].path;
    let is_on_a_server = !Capabilities::of(first).can_change;
    let argument = if is_on_a_server { without_secrets(&model.label) } else { first.into() };
    let verb = if model.kind == ModelKind::Parts { "merge" } else { "edit" };
    let mut edit = Invocation::new(verb, [&*argument]);
    edit.arguments.extend(changes);
    finding
        .hint(ShellCommand::Gguf(edit.path(Flag::Output, is_on_a_server.then_some(Path::new(".")))))
}

/// The setting that gives the key one of these types, if that leaves its value as it is.
pub(super) fn retyped(
    name: &str,
    value: Value<'_>,
    scalar_types: &[&str],
    item_types: &[&str],
) -> Option<String> {
    let Value::Array(array) = value else {
        let (kind, text) =
            scalar_types.iter().find_map(|&kind| Some((kind, as_text(value, kind)?)))?;
        return Some(format!("{name}:{kind}={text}"));
    };
    let as_array =
        |kind: &&str| Some(format!("{name}:[{kind}]={}", items_as_text(array, kind)?.join(",")));
    if let Some(setting) = item_types.iter().find_map(as_array) {
        return Some(setting);
    }
    retyped(name, the_only_item(array)?, scalar_types, &[])
}

/// The setting that gives an array the needed length, if that keeps its meaning.
pub(super) fn resized(
    name: &str,
    array: Array<'_>,
    needed: u64,
    scalar_types: &[&str],
) -> Option<String> {
    // Older converters wrote three sections. A section of 0 is one that is not used.
    if name.ends_with(".rope.dimension_sections") && (array.len(), needed) == (3, 4) {
        return Some(format!("{name}={},0", items_as_text(array, "i32")?.join(",")));
    }
    // A single value stands for all blocks.
    retyped(name, the_only_item(array)?, scalar_types, &[])
}

fn the_only_item(array: Array<'_>) -> Option<Value<'_>> {
    let first = array.iter().next().filter(|first| first.as_array().is_none())?;
    array.iter().all(|item| item == first).then_some(first)
}

fn items_as_text(array: Array<'_>, kind: &str) -> Option<Vec<String>> {
    /// A longer array, such as a vocabulary's, does not belong on a command line.
    const MOST_ITEMS: usize = 256;
    if !(1..=MOST_ITEMS).contains(&array.len()) {
        return None;
    }
    array.iter().map(|item| as_text(item, kind)).collect()
}

/// `None` unless the value is a number or a truth value that this type can hold.
fn as_text(value: Value<'_>, kind: &str) -> Option<String> {
    let text = match value {
        Value::String(text) => str::from_utf8(text).ok()?.to_owned(),
        Value::F32(x) => x.to_string(),
        Value::F64(x) => x.to_string(),
        Value::Bool(truth) => truth.to_string(),
        other => other.as_integer()?.to_string(),
    };
    let fits = match kind {
        "u32" => text.parse::<u32>().is_ok(),
        "i32" => text.parse::<i32>().is_ok(),
        "f32" => text.parse::<f32>().is_ok_and(|x| x.is_normal() || text == "0"),
        "bool" => ["true", "false", "1", "0"].contains(&&*text),
        _ => false,
    };
    fits.then_some(text)
}
