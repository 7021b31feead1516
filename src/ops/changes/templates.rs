//! `--chat-template`: reads the templates of a Jinja file, a JSON file or a model.

use std::path::Path;

use serde_json::Value as Json;

use super::text_file::read_text;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::model::{MemberName, Model};
use crate::ops::choose;
use crate::storage::{Capabilities, FileKind, FileSystem, Overlay};
use crate::{Code, Error, Finding};

pub(super) const DEFAULT_KEY: &str = "tokenizer.chat_template";
/// The array with the names of the other templates.
pub(super) const NAMES_KEY: &str = "tokenizer.chat_templates";

/// The key of a template, and its text.
pub(super) type Template = (Vec<u8>, Vec<u8>);

/// The name in the key of a template that is not the default one.
pub(super) fn template_name(key: &[u8]) -> Option<&[u8]> {
    key.strip_prefix(DEFAULT_KEY.as_bytes())?.strip_prefix(b".")
}

/// There is at least one template in the result.
pub(super) fn read_templates(fs: &Overlay<'_>, source: &Path) -> Result<Vec<Template>> {
    if is_model(fs, source)? {
        return of_model(&choose::open_one(fs, &[source.to_owned()])?.0);
    }
    let text = read_text(fs, source)?;
    let starts_as_object =
        text.trim_start().strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'));
    if starts_as_object || source.extension().is_some_and(|end| end.eq_ignore_ascii_case("json")) {
        return Ok(of_json(source, &text)?);
    }
    check_is_template(source, &text)?;
    Ok(vec![(DEFAULT_KEY.into(), text.into_bytes())])
}

fn is_model(fs: &dyn FileSystem, source: &Path) -> Result<bool> {
    let is_named_as_model =
        source.extension().is_some_and(|end| end == "gguf") || MemberName::of(source).is_some();
    if is_named_as_model || !Capabilities::of(source).can_change {
        return Ok(true);
    }
    Ok(match fs.stat(source).or_cannot("read", source)?.kind {
        FileKind::Folder => true,
        FileKind::File => {
            fs.read_start(source, MAGIC.len() as u64).or_cannot("read", source)? == MAGIC
        }
        // A pipe can be read only once.
        _ => false,
    })
}

/// Only the header of the first shard is needed, so the rest of the model may be missing.
fn of_model(model: &Model) -> Result<Vec<Template>> {
    let keys = model.keys().into_iter();
    let templates: Vec<_> = keys
        .filter(|key| key.name() == DEFAULT_KEY.as_bytes() || template_name(key.name()).is_some())
        .filter_map(|key| Some((key.name().to_vec(), key.value().as_bytes()?.to_vec())))
        .collect();
    if templates.is_empty() {
        Error::unless_empty(model.findings.iter().filter(|f| f.is_error()).cloned().collect())?;
        let problem = Finding::about(&model.label, Code::Usage, "has no chat template");
        return Err(problem.hint("give another model, or a .jinja file").into());
    }
    Ok(templates)
}

/// `chat_template` is one text, a list of names with texts, or an object with a text for each name.
fn of_json(path: &Path, text: &str) -> std::result::Result<Vec<Template>, Finding> {
    let json: Json = serde_json::from_str(text).map_err(|error| {
        Finding::about(path, Code::Usage, format!("is not valid JSON: {error}"))
            .hint("correct the file, or download it again")
    })?;
    let named: Vec<_> = match &json["chat_template"] {
        Json::Null => Vec::new(),
        Json::Array(entries) => {
            entries.iter().map(|entry| (entry["name"].as_str(), &entry["template"])).collect()
        }
        Json::Object(entries) => entries.iter().map(|(name, text)| (Some(&**name), text)).collect(),
        only => vec![(Some("default"), only)],
    };
    if named.is_empty() {
        return Err(Finding::about(path, Code::Usage, "has no chat_template").hint(
            "many models have their template in the file chat_template.jinja; give that file",
        ));
    }
    let mut templates = Vec::new();
    for (name, text) in named {
        let (Some(name), Some(text)) = (name, text.as_str().filter(|text| !text.is_empty())) else {
            return Err(Finding::about(
                path,
                Code::Usage,
                "has a chat_template that is empty, or is not text",
            )
            .hint("it must be one text, or a list of objects with \"name\" and \"template\""));
        };
        // llama.cpp's converter names the keys in this way.
        let key = match &*name.replace(|c: char| !c.is_ascii_alphanumeric(), "_") {
            "default" => DEFAULT_KEY.to_owned(),
            name => format!("{DEFAULT_KEY}.{name}"),
        };
        templates.push((key.into_bytes(), text.into()));
    }
    Ok(templates)
}

/// A failed download must not become a model's template.
fn check_is_template(path: &Path, text: &str) -> std::result::Result<(), Finding> {
    let start = text.trim_start().chars().take(15).collect::<String>().to_ascii_lowercase();
    let (predicate, hint) = if start.is_empty() {
        ("is empty", "to remove a model's template, use --remove tokenizer.chat_template")
    } else if start.starts_with("<!doctype html") || start.starts_with("<html") {
        (
            "is a web page, not a template",
            "download the raw file: on the Hub, its address has /resolve/ and not /blob/",
        )
    } else if start.starts_with("{\\rtf") {
        ("is in Rich Text Format, not a template", "save it as plain text")
    } else if !text.contains("{{") && !text.contains("{%") {
        (
            "is not a Jinja template: it has no {{ and no {%",
            "to store it as it is, use --set tokenizer.chat_template=@FILE",
        )
    } else {
        return Ok(());
    };
    Err(Finding::about(path, Code::Usage, predicate).hint(hint))
}
