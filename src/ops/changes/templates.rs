//! Reads the chat templates of a Jinja file, a JSON file, a repository or a model.

use std::path::Path;

use super::pasted::{self, Pasted, has_tags};
use super::template_files::{
    BY_PRECEDENCE, DEFAULT_TEMPLATE, NAMED_TEMPLATES, named_template_files, template_files,
};
use super::text::read_text;
use crate::check::{TEMPLATE_KEY, is_template_key, template_name};
use crate::error::{IoContext, Result};
use crate::format::{Literal, MAGIC, Value};
use crate::model::Model;
use crate::ops::choose;
use crate::remedy::{Flag, Phrase, Term, phrase};
use crate::source::{Overlay, has_model_name, store_of, without_secrets};
use crate::storage::{Capabilities, FileKind, FileSystem, folder_of};
use crate::{Code, Error, Finding};

/// The array with the names of the other templates.
pub(super) const NAMES_KEY: &str = "tokenizer.chat_templates";

/// The key of a template, and its text.
type Template = (Vec<u8>, Vec<u8>);

#[derive(Clone)]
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

/// `source` is a path or an address, as the user gave it.
pub(super) fn read_templates(
    fs: &Overlay<'_>,
    source: &Path,
    warnings: &mut Vec<Finding>,
) -> Result<Templates> {
    let of_the_model = || {
        let templates = of_model(&choose::open_one(fs, &[source.to_owned()])?.0)?;
        Ok(Templates { templates, is_whole_set: true })
    };
    if has_model_name(&without_secrets(source)) {
        return of_the_model();
    }
    let Some(place) = store_of(source).mount_place(fs, source)? else { return of_the_model() };
    if fs.stat(&place).or_cannot("read", &place)?.kind == FileKind::Folder {
        let found = of_folder(fs, &place)?;
        warnings.extend(warn_of_unused_templates(fs, &place)?);
        return found.map_or_else(|| of_the_model().map_err(|e| explain_folder(e, &place)), Ok);
    }
    if starts_like_a_model(fs, &place)? {
        return of_the_model();
    }
    of_file(fs, &place)?.ok_or_else(|| {
        let hint = "many models have their template in the file chat_template.jinja; give that \
                    file, or its folder";
        Finding::about(&place, Code::Usage, "has no chat_template").hint(hint).into()
    })
}

/// A file that cannot be used is an error, because the next one may have an older template.
fn of_folder(fs: &Overlay<'_>, folder: &Path) -> Result<Option<Templates>> {
    for file in template_files(fs, folder)? {
        if let Some(found) = of_file(fs, &file)? {
            // A repository has no other templates than these.
            return Ok(Some(Templates { is_whole_set: true, ..found }));
        }
    }
    Ok(None)
}

/// llama.cpp's converter reads the named templates only together with the default one.
fn warn_of_unused_templates(fs: &dyn FileSystem, folder: &Path) -> Result<Option<Finding>> {
    let has_default = fs.stat(&folder.join(DEFAULT_TEMPLATE)).is_ok();
    if has_default || named_template_files(fs, folder)?.is_empty() {
        return Ok(None);
    }
    let predicate = format!("is not used, because there is no {DEFAULT_TEMPLATE} beside it");
    let warning = Finding::about(&folder.join(NAMED_TEMPLATES), Code::ChangeOverridden, predicate);
    Ok(Some(warning.into_warning()))
}

/// Says where else gguf has looked, when the model in a folder gave no template either.
fn explain_folder(error: Error, folder: &Path) -> Error {
    let looked_in = format!("no template is in {}", BY_PRECEDENCE.join(", "));
    if error.code() != Code::NoModel {
        return error.map(|problem| problem.detail(&looked_in));
    }
    Finding::about(folder, Code::Usage, "has no chat template")
        .detail(looked_in)
        .detail("it has no GGUF model either")
        .hint("give the repository or the folder of the chat model, or a .jinja file")
        .into()
}

/// It is `None` for a JSON file that has no template.
fn of_file(fs: &Overlay<'_>, source: &Path) -> Result<Option<Templates>> {
    let text = read_text(fs, source)?;
    check_is_no_document(source, &text)?;
    let is_named_json = source.extension().is_some_and(|end| end.eq_ignore_ascii_case("json"));
    // Nobody has pasted the Jinja file of a server, so it is taken as its publisher wrote it.
    let is_published = !Capabilities::of(source).can_change
        && source.extension().is_some_and(|end| end == "jinja");
    let found =
        if is_published { Ok(Pasted::Template(text.clone())) } else { pasted::unwrap(&text) };
    let template = match found {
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
        return Err(not_jinja(source).hint(how_to_store_as_it_is(TEMPLATE_KEY, source)).into());
    }
    let mut templates = vec![(TEMPLATE_KEY.into(), template.into_bytes())];
    if source.ends_with(DEFAULT_TEMPLATE) {
        for (name, file) in named_template_files(fs, folder_of(source))? {
            let text = read_text(fs, &file)?;
            check_is_no_document(&file, &text)?;
            if !has_tags(&text) {
                return Err(not_jinja(&file).hint("correct the file, or download it again").into());
            }
            templates.push((key_of_template(&name), text.into()));
        }
    }
    Ok(Some(Templates { is_whole_set: templates.len() > 1, templates }))
}

fn not_jinja(file: &Path) -> Finding {
    Finding::about(file, Code::Usage, "is not a Jinja template: it has no {{ and no {%")
}

pub(super) fn how_to_store_as_it_is(key: &str, source: &Path) -> Phrase {
    if !Capabilities::of(source).can_change {
        let setting = Flag::Set.with(Term::Argument(format!("{key}:string=@FILE")));
        return phrase!["to use this text anyway, download it and use ", setting];
    }
    let setting = Term::Argument(format!("{key}:string=@{}", source.display()));
    phrase!["to use this text anyway: ", Flag::Set.with(setting)]
}

fn starts_like_a_model(fs: &dyn FileSystem, file: &Path) -> Result<bool> {
    let is_named_as_text = file.extension().is_some_and(|end| end == "jinja" || end == "json");
    // A pipe can be read only once, and a server need not be asked twice.
    if fs.stat(file).or_cannot("read", file)?.kind != FileKind::File
        || (is_named_as_text && Capabilities::of(file).has_costly_reads)
    {
        return Ok(false);
    }
    Ok(fs.read_start(file, MAGIC.len() as u64).or_cannot("read", file)? == MAGIC)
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
fn of_json(path: &Path, text: &str) -> Result<Option<Templates>, Finding> {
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
        return Ok(None);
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
    Ok(Some(Templates { templates, is_whole_set: from_inspect.is_none() }))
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
