//! Reads the chat templates of a Jinja file, a JSON file or a model, and the text of any other value.

use std::io::Read;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::pasted::{self, Pasted, has_tags};
use crate::check::{TEMPLATE_KEY, is_template_key, template_name};
use crate::error::{IoContext, Result};
use crate::format::{Literal, MAGIC, MAX_VALUE_BYTES, Value};
use crate::model::Model;
use crate::ops::choose;
use crate::remedy::{Flag, Phrase, Term, phrase};
use crate::source::{MemberName, Overlay};
use crate::storage::{Capabilities, FileKind, FileSystem, if_exists};
use crate::{Code, Error, Finding};

/// The array with the names of the other templates.
pub(super) const NAMES_KEY: &str = "tokenizer.chat_templates";

/// The key of a template, and its text.
type Template = (Vec<u8>, Vec<u8>);

pub(super) struct Templates {
    /// There is at least one.
    pub templates: Vec<Template>,
    /// Whether the source says that there are no others. A single Jinja file does not say that.
    pub is_whole_set: bool,
}

/// llama.cpp's converter names the keys in this way.
fn key_of_template(name: &str) -> Vec<u8> {
    match &*name.replace(|c: char| !c.is_ascii_alphanumeric(), "_") {
        "default" => TEMPLATE_KEY.into(),
        name => format!("{TEMPLATE_KEY}.{name}").into(),
    }
}

pub(super) fn read_templates(fs: &Overlay<'_>, source: &Path) -> Result<Templates> {
    if is_model(fs, source)? {
        let templates = of_model(&choose::open_one(fs, &[source.to_owned()])?.0)?;
        return Ok(Templates { templates, is_whole_set: true });
    }
    let text = read_text(fs, source)?;
    check_is_no_document(source, &text)?;
    let is_named_json = source.extension().is_some_and(|end| end.eq_ignore_ascii_case("json"));
    let template = match pasted::unwrap(&text) {
        Ok(Pasted::Template(template)) if is_named_json && template == text => {
            return Ok(of_json(source, &text)?);
        }
        Ok(Pasted::Template(template)) => template,
        Ok(Pasted::Config(json)) => return Ok(of_json(source, &json)?),
        Err(doubt) => {
            let problem = Finding::about(source, Code::Usage, doubt.predicate).hint(doubt.hint);
            return Err(problem.detail(how_to_store_as_it_is(TEMPLATE_KEY, source)).into());
        }
    };
    if !has_tags(&template) {
        let predicate = "is not a Jinja template: it has no {{ and no {%";
        let problem = Finding::about(source, Code::Usage, predicate);
        return Err(problem.hint(how_to_store_as_it_is(TEMPLATE_KEY, source)).into());
    }
    let mut templates = vec![(TEMPLATE_KEY.into(), template.into_bytes())];
    templates.extend(additional_templates(fs, source)?);
    Ok(Templates { is_whole_set: templates.len() > 1, templates })
}

pub(super) fn how_to_store_as_it_is(key: &str, source: &Path) -> Phrase {
    let setting = Term::Argument(format!("{key}:string=@{}", source.display()));
    phrase!["only if the file is right as it is: ", Flag::Set.with(setting)]
}

/// A repository on the Hub has its named templates in a folder beside `chat_template.jinja`.
fn additional_templates(fs: &dyn FileSystem, source: &Path) -> Result<Vec<Template>> {
    if !source.ends_with("chat_template.jinja") {
        return Ok(Vec::new());
    }
    let folder = source.with_file_name("additional_chat_templates");
    let mut files = if_exists(fs.list(&folder)).or_cannot("read", &folder)?.unwrap_or_default();
    files.sort();
    let mut templates = Vec::new();
    for file in files {
        // macOS leaves a hidden `._NAME` beside each file on some disks.
        let name = file.to_str().and_then(|file| file.strip_suffix(".jinja"));
        if let Some(name) = name.filter(|name| !name.starts_with('.')) {
            templates.push((key_of_template(name), read_text(fs, &folder.join(&file))?.into()));
        }
    }
    Ok(templates)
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
    let mut templates: Vec<_> = keys
        .filter(|key| is_template_key(key.name()))
        .filter_map(|key| Some((key.name().to_vec(), key.value().as_bytes()?.to_vec())))
        .collect();
    if templates.is_empty() {
        Error::unless_harmless(&model.findings)?;
        let problem = Finding::about(&model.label, Code::Usage, "has no chat template");
        return Err(problem.hint("give another model, or a .jinja file").into());
    }
    // The list of names is made from this order, and should be the same as the source's.
    let names = model.get(NAMES_KEY).and_then(|names| names.as_array());
    templates.sort_by_cached_key(|(key, _)| {
        let name = Value::String(template_name(key)?);
        names?.iter().position(|listed| listed == name)
    });
    Ok(templates)
}

/// `chat_template` is one text, a list of names with texts, or an object with a text for each name.
fn of_json(path: &Path, text: &str) -> Result<Templates, Finding> {
    let json = Literal::parse(text).map_err(|cause| {
        Finding::about(path, Code::Usage, format!("is not valid JSON: {cause}"))
            .hint("correct the file, or download it again")
    })?;
    // `inspect --get --json` writes one template, and says nothing about the others.
    let from_inspect = json.get("metadata").and_then(|keys| keys.get(TEMPLATE_KEY)?.get("value"));
    let named: Vec<_> = match json.get("chat_template").or(from_inspect) {
        None | Some(Literal::Word("null" | "None")) => Vec::new(),
        Some(Literal::Array(_, entries)) => entries
            .iter()
            .map(|entry| (entry.get("name").and_then(Literal::as_bytes), entry.get("template")))
            .collect(),
        Some(Literal::Object(entries)) => {
            entries.iter().map(|(name, text)| (Some(&name[..]), Some(text))).collect()
        }
        only => vec![(Some(&b"default"[..]), only)],
    };
    if named.is_empty() {
        return Err(Finding::about(path, Code::Usage, "has no chat_template").hint(
            "many models have their template in the file chat_template.jinja; give that file",
        ));
    }
    let mut templates = Vec::new();
    for (name, text) in named {
        let text = text.and_then(Literal::as_bytes).filter(|text| !text.is_empty());
        let (Some(name), Some(text)) = (name, text) else {
            let predicate = "has a chat_template that is empty, or is not text";
            return Err(Finding::about(path, Code::Usage, predicate)
                .hint("it must be one text, or a list of objects with \"name\" and \"template\""));
        };
        templates.push((key_of_template(&String::from_utf8_lossy(name)), text.into()));
    }
    Ok(Templates { templates, is_whole_set: from_inspect.is_none() })
}

/// A failed download must not become a model's template.
fn check_is_no_document(path: &Path, text: &str) -> Result<(), Finding> {
    let start = text.trim_start().chars().take(15).collect::<String>().to_ascii_lowercase();
    let (predicate, hint) = if start.is_empty() {
        ("is empty", phrase!["to remove a model's template, use ", Flag::Remove.with(TEMPLATE_KEY)])
    } else if start.starts_with("<!doctype html") || start.starts_with("<html") {
        (
            "is a web page, not a template",
            "download the raw file: on the Hub, its address has /resolve/ and not /blob/".into(),
        )
    } else if start.starts_with("{\\rtf") {
        ("is in Rich Text Format, not a template", "save it as plain text".into())
    } else {
        return Ok(());
    };
    Err(Finding::about(path, Code::Usage, predicate).hint(hint))
}

/// The bytes of the file. A byte order mark is not part of them, and UTF-16 becomes UTF-8.
pub(super) fn read_content(fs: &dyn FileSystem, path: &Path) -> Result<Vec<u8>> {
    let source = fs.open_stream(path).or_cannot("read", path)?;
    let decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
    let mut bytes = Vec::new();
    decoder.take(MAX_VALUE_BYTES + 1).read_to_end(&mut bytes).or_cannot("read", path)?;
    if bytes.len() as u64 > MAX_VALUE_BYTES {
        let problem =
            Finding::about(path, Code::Usage, "is too large for a value: the limit is 128 MiB");
        return Err(problem.hint("check that it is the right file").into());
    }
    Ok(bytes)
}

pub(super) fn as_text<'b>(bytes: &'b [u8], path: &Path) -> Result<&'b str, Finding> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or_else(|| {
        Finding::about(path, Code::Usage, "is not text in the encoding UTF-8")
            .hint("save it as UTF-8, and run the command again")
    })
}

/// The text as it would be if it had been saved on Unix, in UTF-8.
pub(super) fn read_text(fs: &dyn FileSystem, path: &Path) -> Result<String> {
    let bytes = read_content(fs, path)?;
    // Jinja takes CRLF and CR for LF, so this does not change what a template means.
    Ok(as_text(&bytes, path)?.replace("\r\n", "\n").replace('\r', "\n"))
}
