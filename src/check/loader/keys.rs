//! The keys that the loader reads: their presence, their types, and values that cannot work.

use super::expression::apart_from_brackets;
use super::findings::{refusal, resized, retyped, warning, with_edit};
use super::header::{Loader, Setting};
use super::rules::{KeyRule, Refusal};
use super::survey::value_of_missing;
use crate::display::{Count, listed};
use crate::format::Value;
use crate::model::Model;
use crate::{Code, Finding};

/// Marks each key at which the loader would stop as faulty, so that it causes no further findings.
pub(super) fn check(header: &mut Loader<'_>) -> Vec<Finding> {
    let (mut findings, mut missing_sizes) = (Vec::new(), Vec::new());
    // The length of an array is judged by other keys, so those go first.
    let (arrays, others): (Vec<_>, Vec<_>) = (header.rules.keys.iter())
        .partition(|rule| matches!(header.settings[rule.key], Setting::Array(..)));
    for rule in others.into_iter().chain(arrays) {
        if let Some(finding) = check_form(header, rule) {
            if finding.code == Code::KeyMissing && rule.scalar_types.contains(&"u32") {
                missing_sizes.push((findings.len(), rule.key));
            }
            header.settings[rule.key] = Setting::Faulty;
            findings.push(finding);
        } else {
            findings.extend(check_value(header, rule));
        }
    }
    if let [(index, key)] = missing_sizes[..]
        && let Some(value) = value_of_missing(header, key)
    {
        let name = header.key_name(key);
        let finding =
            findings[index].clone().detail(format!("the tensors would fit {name} = {value}"));
        findings[index] = with_edit(finding, header.metadata.model, &[format!("{name}={value}")]);
    }
    findings.extend(header.refusals().map(|rule| describe_refusal(header, rule)));
    findings
}

fn check_form(header: &Loader<'_>, rule: &KeyRule) -> Option<Finding> {
    let (model, name) = (header.metadata.model, header.key_name(rule.key));
    let is_required = rule.is_required.holds(header, 0);
    let Some(value) = model.get(&name) else {
        let predicate = format!("lacks the key {name}, which llama.cpp needs");
        return is_required.then(|| refusal(model, Code::KeyMissing, predicate));
    };
    if !is_required && !rule.is_read.holds(header, 0) {
        return None;
    }
    let has_right_type = match value {
        _ if rule.scalar_types.is_empty() && rule.item_types.is_empty() => true,
        Value::Array(array) => rule.item_types.contains(&array.item_type().name()),
        // Where the loader looks for an optional array, it passes over anything else.
        _ if rule.scalar_types.is_empty() => !is_required,
        single => rule.scalar_types.contains(&single.value_type().name()),
    };
    if !has_right_type {
        return Some(wrong_type(model, &name, value, &rule.scalar_types, &rule.item_types));
    }
    let (length, formula) = (value.as_array()?.len() as u64, rule.array_length.as_ref()?);
    let needed =
        u64::try_from(formula.value(header, 0)?).ok().filter(|&needed| needed != length)?;
    let predicate = format!(
        "has {} in {name}, but llama.cpp needs {}",
        Count(length).of("item"),
        Count(needed)
    );
    let mut finding = refusal(model, Code::KeyType, predicate);
    let keys = header.describe_keys(&header.keys_behind([formula], 0), 0);
    if !keys.is_empty() {
        finding = finding.detail(format!("that is one for each block: {}", listed(&keys, "and")));
    }
    let setting = resized(&name, value.as_array()?, needed, &rule.scalar_types);
    Some(with_edit(finding, model, setting.as_slice()))
}

pub(super) fn wrong_type(
    model: &Model,
    name: &str,
    value: Value<'_>,
    scalar_types: &[&str],
    item_types: &[&str],
) -> Finding {
    let actual = match value {
        Value::Array(array) => format!("an array of {}", array.item_type().name()),
        single => format!("a single {}", single.value_type().name()),
    };
    let mut needed = Vec::new();
    if !scalar_types.is_empty() {
        needed.push(format!("a single {}", listed(scalar_types, "or")));
    }
    if !item_types.is_empty() {
        needed.push(format!("an array of {}", listed(item_types, "or")));
    }
    let predicate = format!("has {name} as {actual}, but llama.cpp needs {}", needed.join(", or "));
    let finding = refusal(model, Code::KeyType, predicate).detail(format!("its value is {value}"));
    with_edit(finding, model, retyped(name, value, scalar_types, item_types).as_slice())
}

fn check_value(header: &Loader<'_>, rule: &KeyRule) -> Option<Finding> {
    let Setting::Single(value) = header.settings[rule.key] else { return None };
    if !rule.is_read.holds(header, 0) {
        return None;
    }
    let (model, name) = (header.metadata.model, header.key_name(rule.key));
    let cannot_work = format!("has {name} = {value}, which cannot work");
    let is_epsilon = name.ends_with("epsilon");
    match value {
        // ggml tests the epsilon of each norm when the model is first run.
        Value::F32(x) if is_epsilon && (x.is_nan() || x < 0.0) => Some(
            refusal(model, Code::KeyValue, cannot_work)
                .detail("it must be a small positive number"),
        ),
        Value::F32(x) if x.is_nan() => Some(warning(model, Code::KeyValue, cannot_work)),
        Value::F32(x) if x <= 0.0 || x.is_infinite() => {
            // An optional epsilon of 0 means that the model does not have that norm.
            let is_used_epsilon = is_epsilon && rule.is_required.holds(header, 0);
            let must_be_positive = is_used_epsilon || name.ends_with(".rope.freq_base");
            let finding = warning(model, Code::KeyValue, cannot_work);
            must_be_positive.then(|| finding.detail("it must be a positive number"))
        }
        Value::U32(0) if name.ends_with(".context_length") => {
            Some(warning(model, Code::KeyValue, cannot_work).detail("it must be a positive number"))
        }
        Value::String(text) if !rule.texts.is_empty() => {
            let is_known = rule.texts.iter().any(|known| known.as_bytes() == text);
            let predicate = format!("has {name} = {value}, which llama.cpp does not know");
            let known = format!("it knows {}", listed(&rule.texts, "and"));
            (!is_known).then(|| refusal(model, Code::KeyValue, predicate).detail(known))
        }
        _ => None,
    }
}

fn describe_refusal(header: &Loader<'_>, rule: &Refusal) -> Finding {
    let keys = header.keys_behind([&rule.condition], 0);
    let mut values = header.describe_keys(&keys, 0);
    let absent = keys.iter().filter(|&&key| matches!(header.settings[key], Setting::Absent));
    // Only the keys that the rule names itself are worth a mention. The others have defaults.
    let is_named = |key: &&usize| {
        let mut words = rule.text.split(' ').flat_map(apart_from_brackets);
        words.any(|word| word == header.rules.key_names[**key])
    };
    values.extend(absent.filter(is_named).map(|&key| format!("no {}", header.key_name(key))));
    let predicate = format!("has {}, which llama.cpp does not accept", listed(&values, "and"));
    let condition = format!(" {}", rule.text).replace(" .", " ").replace("(.", "(");
    refusal(header.metadata.model, Code::KeyValue, predicate)
        .detail(format!("it refuses this architecture when{condition}"))
}
