//! Would llama.cpp load this multimodal projector, alone and with its model?

mod neighbours;
mod rules;
mod width;

use super::findings::{folded_name, refusal, with_edit};
use super::keys::wrong_type;
use super::one_file::refuse_shards;
use super::rules::{RuleText, llama_cpp};
use crate::check::metadata::ModelFacts;
use crate::display::Count;
use crate::format::Value;
use crate::model::Model;
use crate::{Code, Finding};
use rules::{AUDIO, ENCODERS, Encoder, SPEECH, TYPE_KEY, VISION, applies, has_tensor};

pub(crate) use neighbours::LanguageModels;
pub(crate) use width::LanguageModel;
pub(in crate::check) use width::{Fit, compare};

/// The findings, and what to say of the fit if there are none.
pub(super) fn check(projector: &Model, models: &[&LanguageModel]) -> (Vec<Finding>, String) {
    let mut findings = faults(projector);
    let outcome = match compare(projector, models) {
        Fit::Fits(model) => format!("its output has the width of {model}"),
        Fit::FitsNone(finding) => {
            findings.push(*finding);
            String::new()
        }
        Fit::Unknown if models.is_empty() => "verify it together with its model".into(),
        Fit::Unknown => "the width of its output is not known".into(),
    };
    (findings, outcome)
}

/// The reasons for which llama.cpp would refuse the projector with any model.
pub(in crate::check) fn faults(model: &Model) -> Vec<Finding> {
    let projector = &ModelFacts::of(model);
    let mut findings = Vec::from_iter(refuse_shards(model));
    if model.tensor_count() == 0 {
        findings.push(refusal(model, Code::TensorMissing, "is a projector with no tensors"));
    }
    let encoders = Encoder::all_of(projector);
    let misread = ENCODERS.iter().filter_map(|it| single_of_wrong_type(model, it.flag, "bool"));
    let misread = Vec::from_iter(misread);
    if encoders.is_empty() && misread.is_empty() {
        findings.push(no_encoder(projector));
    }
    findings.extend(misread);
    for &encoder in &encoders {
        let rules = encoder.rules(projector);
        if rules.is_empty() {
            findings.extend(bad_type(projector, encoder));
            continue;
        }
        findings.extend(check_keys(projector, encoder, &rules));
        if model.tensor_count() > 0 {
            findings.extend(missing_tensors(projector, encoder, &rules));
        }
    }
    if encoders.contains(&VISION) && encoders.contains(&AUDIO) {
        findings.extend(unequal_widths(projector));
    }
    // The encoders share some keys, and so some faults.
    findings.dedup();
    findings
}

fn single_of_wrong_type(model: &Model, key: &str, needed: &str) -> Option<Finding> {
    let value = model.get(key).filter(|value| value.value_type().name() != needed)?;
    Some(wrong_type(model, key, value, &[needed], &[]))
}

fn no_encoder(projector: &ModelFacts<'_>) -> Finding {
    let predicate = format!("has no encoder: neither {} nor {} is true", VISION.flag, AUDIO.flag);
    let is_described = |encoder: &&Encoder| {
        projector.value(encoder.flag).is_none()
            && projector.value(&format!("clip.{}.block_count", encoder.name)).is_some()
    };
    let described = ENCODERS.iter().filter(is_described);
    let settings = Vec::from_iter(described.map(|encoder| format!("{}:bool=true", encoder.flag)));
    with_edit(refusal(projector.model, Code::KeyMissing, predicate), projector.model, &settings)
}

/// For an encoder that has no rules.
fn bad_type(projector: &ModelFacts<'_>, encoder: Encoder) -> Option<Finding> {
    let (model, key) = (projector.model, encoder.type_key(projector));
    if let Some(finding) = single_of_wrong_type(model, &key, "string") {
        return Some(finding);
    }
    let Some(name) = model.get(&key).and_then(|it| it.as_bytes()).filter(|it| !it.is_empty())
    else {
        let predicate = format!("has no projector type: llama.cpp needs {TYPE_KEY} or {key}");
        // The first LLaVA projectors were written before there was a second type.
        let is_llava = encoder == VISION
            && projector.number("clip.has_llava_projector") == Some(1)
            && projector.tensor("mm.0.weight").is_some();
        let setting = is_llava.then(|| format!("{TYPE_KEY}:string=mlp"));
        let finding = refusal(model, Code::KeyMissing, predicate);
        return Some(with_edit(finding, model, setting.as_slice()));
    };
    let has = format!("has {key} = {}", Value::String(name));
    if ENCODERS.iter().any(|other| other.types().any(|known| known.as_bytes() == name)) {
        let predicate = format!("{has}, which is not a type for {}", encoder.purpose);
        let finding = refusal(model, Code::KeyValue, predicate);
        // llama.cpp has no list of the types that make sound, so any known one may do.
        return (encoder != SPEECH).then(|| finding.detail(format!("{} is true", encoder.flag)));
    }
    let finding = refusal(model, Code::KeyValue, format!("{has}, which llama.cpp does not know"))
        .hint(format!("a version newer than {} may know it", llama_cpp()));
    let letters = |text: &[u8]| -> Vec<u8> {
        text.iter()
            .filter(|byte| byte.is_ascii_alphanumeric())
            .map(u8::to_ascii_lowercase)
            .collect()
    };
    let respelled = encoder.types().find(|known| letters(known.as_bytes()) == letters(name));
    Some(with_edit(finding, model, respelled.map(|known| format!("{key}={known}")).as_slice()))
}

fn check_keys(projector: &ModelFacts<'_>, encoder: Encoder, rules: &[RuleText]) -> Vec<Finding> {
    let model = projector.model;
    let (mut findings, mut missing) = (Vec::new(), Vec::new());
    for rule in rules.iter().filter(|rule| rule.kind == "key") {
        let key = rule.subject;
        // These are read as optional, but then each needs a value for each of the three colours.
        let is_per_colour =
            encoder == VISION && [".image_mean", ".image_std"].iter().any(|end| key.ends_with(end));
        let Some(value) = model.get(key) else {
            if is_per_colour || rule.field("required").is_some() {
                missing.push(key.to_owned());
            }
            continue;
        };
        if let Some(needed) = rule.field("scalar") {
            findings.extend(single_of_wrong_type(model, key, needed));
            continue;
        }
        let item_types = Vec::from_iter(rule.words("items"));
        match value.as_array().filter(|array| item_types.contains(&array.item_type().name())) {
            None => findings.push(wrong_type(model, key, value, &[], &item_types)),
            Some(array) if is_per_colour && array.len() < 3 => {
                let items = Count::from(array.len()).of("item");
                let predicate = format!("has {items} in {key}, but llama.cpp needs 3");
                findings.push(refusal(model, Code::KeyType, predicate));
            }
            Some(_) => {}
        }
    }
    if ["clip.use_gelu", "clip.use_silu"].iter().all(|key| projector.number(key) == Some(1)) {
        let predicate = "has both clip.use_gelu and clip.use_silu, which llama.cpp does not accept";
        findings.push(refusal(model, Code::KeyValue, predicate));
    }
    findings.extend(lacks(projector, encoder, Code::KeyMissing, &missing));
    findings
}

fn missing_tensors(
    projector: &ModelFacts<'_>,
    encoder: Encoder,
    rules: &[RuleText],
) -> Option<Finding> {
    let (mut names, mut first) = (Vec::new(), None);
    // llama.cpp crashes without the tensor that gives the width, even where that is optional.
    for rule in rules.iter().filter(|rule| rule.kind == "tensor" || rule.field("dim").is_some()) {
        let pattern = rule.subject;
        let mut blocks =
            if pattern.contains('#') { encoder.blocks(projector).collect() } else { vec![0] };
        blocks.retain(|&n| applies(*rule, projector, n) && !has_tensor(projector, pattern, n));
        let name = folded_name(pattern, &blocks);
        if let Some(block) = blocks.first().filter(|_| !names.contains(&name)) {
            first.get_or_insert_with(|| pattern.replacen('#', &block.to_string(), 1));
            names.push(name);
        }
    }
    Some(lacks(projector, encoder, Code::TensorMissing, &names)?.in_tensor(first?.as_bytes()))
}

fn lacks(
    projector: &ModelFacts<'_>,
    encoder: Encoder,
    code: Code,
    names: &[String],
) -> Option<Finding> {
    let (first, others) = names.split_first()?;
    let noun = if code == Code::KeyMissing { "the key " } else { "" };
    let kind = encoder.type_in(projector);
    let predicate = format!("lacks {noun}{first}, which llama.cpp needs for the type {kind}");
    let lines = others.iter().map(|name| format!("it also lacks {name}"));
    Some(refusal(projector.model, code, predicate).with_more_cases(lines))
}

fn unequal_widths(projector: &ModelFacts<'_>) -> Option<Finding> {
    let images = Count(width::of_encoder(projector, VISION)?);
    let sound = Count(width::of_encoder(projector, AUDIO)?);
    let predicate = format!(
        "produces embeddings of length {images} for images and {sound} for sound, \
         but llama.cpp needs one length"
    );
    (images.0 != sound.0).then(|| refusal(projector.model, Code::ShapeMismatch, predicate))
}
