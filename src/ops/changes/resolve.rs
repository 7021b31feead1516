//! Works out which keys of a model the changes add, replace and remove.

use std::collections::HashSet;
use std::path::Path;

use globset::GlobBuilder;

use super::change::Change;
use super::key_type::{KeyType, TYPE_NAMES};
use super::review::review;
use super::templates::{DEFAULT_KEY, NAMES_KEY, read_templates, template_name};
use super::text_file::read_text;
use super::tokens::{id_of_token, key_of_token, with_token_texts};
use super::values::{is_list, parse_value};
use crate::check::{missing_key, near_keys, standard_types};
use crate::display::Escaped;
use crate::error::Result;
use crate::format::{ALIGNMENT_KEY, Key, OwnedKey, OwnedValue, Value, ValueType};
use crate::model::Model;
use crate::model::edits::KeyChange;
use crate::model::edits::padding::is_padding;
use crate::progress::Observer;
use crate::storage::{FileSystem, Overlay, for_a_shell};
use crate::{Code, Error, Finding};

/// The keys of the sound `model` that differ afterwards, and warnings. An error has every problem.
pub(crate) fn resolve(
    fs: &dyn FileSystem,
    observer: &dyn Observer,
    model: &Model,
    changes: &[Change],
) -> Result<(Vec<KeyChange>, Vec<Finding>)> {
    let mut resolver = Resolver {
        fs: Overlay::new(fs, observer),
        model,
        keys: model.keys(),
        removed: Vec::new(),
        set: Vec::new(),
        warnings: Vec::new(),
    };
    let (removals, others): (Vec<_>, Vec<_>) =
        changes.iter().partition(|change| matches!(change, Change::Remove(_)));
    let errors = removals.into_iter().chain(others).filter_map(|change| resolver.add(change).err());
    Error::unless_empty(errors.flat_map(Error::into_problems).collect())?;

    let Resolver { keys, removed, set, mut warnings, .. } = resolver;
    let mut seen: HashSet<_> = set.iter().map(|key| key.key().name().to_vec()).collect();
    let mut resolved = Vec::new();
    for new in set {
        let old = keys.iter().copied().find(|key| key.name() == new.key().name());
        resolved.extend(KeyChange::between(old, Some(new)));
    }
    let removed = removed.into_iter().filter(|key| seen.insert(key.name().to_vec()));
    resolved.extend(removed.filter_map(|key| KeyChange::between(Some(key), None)));
    warnings.extend(review(model, &resolved)?);
    Ok((with_token_texts(model, resolved), warnings))
}

struct Resolver<'a> {
    /// The source of a template has an overlay of its own, as it may be in another repository.
    fs: Overlay<'a>,
    model: &'a Model,
    keys: Vec<Key<'a>>,
    removed: Vec<Key<'a>>,
    set: Vec<OwnedKey>,
    warnings: Vec<Finding>,
}

impl Resolver<'_> {
    fn add(&mut self, change: &Change) -> Result<()> {
        match change {
            Change::Remove(pattern) => self.remove(pattern),
            Change::Set { key, value_type, value } => {
                self.warn_of_file_name(key, value);
                self.set_from_text(key, value_type.as_deref(), value)
            }
            Change::SetFromFile { key, value_type, path } => {
                let hint = "a value that starts with @ names a file: check the path, or write @@ \
                            for a text that starts with @";
                let text = read_text(&self.fs, path).map_err(|e| with_hint_if_missing(e, hint))?;
                // An empty file is usually what a failed command has left, and not a value.
                if text.is_empty() {
                    let problem = Finding::about(path, Code::Usage, "is empty");
                    let hint = "check the file; to set an empty value, write nothing after the =";
                    return Err(problem.hint(hint).into());
                }
                self.set_from_text(key, value_type.as_deref(), &text)
            }
            Change::ChatTemplate(source) => self.set_templates(source),
            Change::Token { name, text } => {
                let (key, id) = (key_of_token(name)?, id_of_token(self.model, text)?);
                self.set(key.as_bytes(), &OwnedValue::Fixed(Value::U32(id)))
            }
        }
    }

    fn remove(&mut self, pattern: &str) -> Result<()> {
        check_may_change(pattern.as_bytes())?;
        let glob = GlobBuilder::new(pattern).build().ok().map(|glob| glob.compile_matcher());
        let is_exact = self.model.get(pattern).is_some();
        let matches = |key: &Key<'_>| {
            let name = String::from_utf8_lossy(key.name());
            key.name() == pattern.as_bytes()
                || (!is_exact && glob.as_ref().is_some_and(|glob| glob.is_match(&*name)))
        };
        let found: Vec<_> = self
            .keys
            .iter()
            .copied()
            .filter(|key| matches(key) && !is_padding(key.name()))
            .collect();
        for key in &found {
            check_may_change(key.name()).map_err(|problem| {
                problem.hint(format!(
                    "'{}' matches it; use a narrower pattern",
                    Escaped::name(pattern.as_bytes())
                ))
            })?;
        }
        // The same command must succeed a second time, because that is how an edit is resumed.
        let was_removed_before = || {
            let Some(record) = &self.model.edits else { return false };
            let versions = [record.original_prefix(), record.before.clone()];
            versions
                .iter()
                .filter_map(|prefix| record.header_of(prefix))
                .any(|old| old.keys().any(|key| matches(&key)))
        };
        if found.is_empty() && !was_removed_before() {
            let mut problem = missing_key(self.model, pattern.as_bytes());
            problem.code = Code::Usage;
            if pattern.contains(['*', '?', '[']) {
                let (model, pattern) =
                    (Escaped::path(&self.model.label), Escaped::name(pattern.as_bytes()));
                problem.message = format!("no key in {model} matches '{pattern}'");
            }
            return Err(problem.into());
        }
        self.removed.extend(found);
        Ok(())
    }

    /// A user who forgets the `@` would get the name of a file as the template, and that parses.
    fn warn_of_file_name(&mut self, key: &str, value: &str) {
        if key.starts_with(DEFAULT_KEY) && key != NAMES_KEY && !value.contains('{') {
            let (name, text) = (Escaped::name(key.as_bytes()), Escaped::name(value.as_bytes()));
            let message =
                format!("{name} becomes the text '{text}', which is not a Jinja template");
            let warning = Finding::error(Code::BadTemplate, message).hint(
                "to use the content of a file, write @ before its name, or use --chat-template",
            );
            self.warnings.push(warning.into_warning());
        }
    }

    fn set_from_text(&mut self, key: &str, type_name: Option<&str>, text: &str) -> Result<()> {
        check_may_change(key.as_bytes())?;
        let mut types = self.possible_types(key, type_name, text)?;
        // The first type's error is the one that is shown, so that should be the one that was meant.
        types.sort_by_key(|kind| {
            kind.scalar != ValueType::String && (kind.nesting > 0) != is_list(text)
        });
        if let Some(value) = types.iter().find_map(|&kind| parse_value(text, kind).ok()) {
            return self.set(key.as_bytes(), &value);
        }
        let (kind, name) = (types[0], Escaped::name(key.as_bytes()));
        let cause = parse_value(text, kind).err().unwrap_or_default();
        let hint = if kind.nesting == 0 && is_list(text) {
            let flag = for_a_shell(format!("{key}:{}=...", kind.in_array()).as_ref());
            format!("write a number without commas; or, to make the key an array, use --set {flag}")
        } else if !standard_types(self.model, key).is_empty() {
            "correct the value; llama.cpp needs this type for the key".into()
        } else {
            format!(
                "correct the value; or, to give the key another type, use --set {name}:TYPE=VALUE"
            )
        };
        let message = format!("the value does not fit {name}, which has the type {kind}: {cause}");
        Err(Finding::error(Code::Usage, message).hint(hint).into())
    }

    /// There is at least one type in the result.
    fn possible_types(
        &mut self,
        key: &str,
        type_name: Option<&str>,
        text: &str,
    ) -> Result<Vec<KeyType>> {
        let (old, name) = (self.model.get(key), Escaped::name(key.as_bytes()));
        let standard: Vec<_> = standard_types(self.model, key)
            .iter()
            .filter_map(|kind| KeyType::parse(kind))
            .collect();
        let Some(type_name) = type_name else {
            let types = match old {
                Some(value) => KeyType::of(value).into_iter().collect(),
                None => standard,
            };
            if !types.is_empty() {
                return Ok(types);
            }
            let problem = match old {
                Some(_) => Finding::error(
                    Code::Usage,
                    format!("{name} is an array of arrays with no one type"),
                ),
                None => Finding { code: Code::Usage, ..missing_key(self.model, key.as_bytes()) },
            };
            let hint = format!(
                "if you want a new key with this name, give its type: --set {name}:TYPE=VALUE. The types are {TYPE_NAMES}"
            );
            return Err(problem.hint(hint).into());
        };
        let Some(kind) = KeyType::parse(type_name) else {
            let message = format!(
                "'{}' is not a type, so {name} cannot be set",
                Escaped::name(type_name.as_bytes())
            );
            return Err(Finding::error(Code::Usage, message)
                .hint(format!("the types are {TYPE_NAMES}"))
                .into());
        };
        if old.is_none() && standard.is_empty() && !near_keys(self.model, key.as_bytes()).is_empty()
        {
            let warning = missing_key(self.model, key.as_bytes());
            self.warnings
                .push(warning.hint("the key is added with the name that you gave").into_warning());
        }
        // `KEY:i32=1,2,3` means an array, but `1,000` must not turn a number into one.
        let may_be_array = match old {
            Some(value) => value.as_array().is_some(),
            None => kind.scalar != ValueType::String,
        };
        Ok(vec![if kind.nesting == 0 && may_be_array && is_list(text) {
            kind.in_array()
        } else {
            kind
        }])
    }

    fn set_templates(&mut self, source: &Path) -> Result<()> {
        let hint = "give the path of a .jinja file, a JSON file or a model, without @. A name such \
                    as chatml, or the template's text, does not work here";
        let templates =
            read_templates(&self.fs, source).map_err(|error| with_hint_if_missing(error, hint))?;
        let is_new = |key: &[u8]| templates.iter().any(|(new, _)| new == key);
        let kept =
            self.keys.iter().filter(|key| !self.removed.contains(key) && !is_new(key.name()));
        let mut names: Vec<_> = kept.filter_map(|key| template_name(key.name())).collect();
        if is_new(DEFAULT_KEY.as_bytes()) && names.contains(&&b"tool_use"[..]) {
            let predicate = "keeps its template tool_use, which llama.cpp uses instead of the new one when a chat has tools";
            let warning = Finding::about(&self.model.label, Code::ChangeOverridden, predicate);
            let hint = format!(
                "to use the new template for every chat, add --remove {DEFAULT_KEY}.tool_use"
            );
            self.warnings.push(warning.hint(hint).into_warning());
        }
        let kept_names = names.len();
        names.extend(templates.iter().filter_map(|(key, _)| template_name(key)));
        let listed = self.model.get(NAMES_KEY).and_then(|value| value.as_array());
        let is_listed = |name: &&[u8]| {
            listed.is_some_and(|list| list.iter().any(|item| item == Value::String(name)))
        };
        let needs_new_list = !names[kept_names..].iter().all(is_listed);
        let names: Vec<_> = names.into_iter().map(|name| OwnedValue::String(name.into())).collect();
        for (key, text) in &templates {
            self.set(key, &OwnedValue::String(text.clone()))?;
        }
        if needs_new_list {
            self.set(NAMES_KEY.as_bytes(), &OwnedValue::Array(ValueType::String, names))?;
        }
        Ok(())
    }

    fn set(&mut self, name: &[u8], value: &OwnedValue) -> Result<()> {
        let shown = Escaped::name(name);
        let key = OwnedKey::new(self.model.shards[0].header.encoding(), name, value).map_err(
            |error| {
                Finding::error(Code::Usage, format!("{shown} cannot be set: {error}"))
                    .hint("use a smaller value")
            },
        )?;
        match self.set.iter().find(|earlier| earlier.key().name() == name) {
            None => self.set.push(key),
            Some(earlier) if *earlier == key => {}
            Some(_) => {
                let problem =
                    Finding::error(Code::Usage, format!("{shown} is given two different values"));
                return Err(problem.hint("give only one of them").into());
            }
        }
        Ok(())
    }
}

fn check_may_change(name: &[u8]) -> std::result::Result<(), Finding> {
    let (reason, hint) = if name.starts_with(b"split.") {
        (
            "it says how the model is divided into files",
            "use `gguf merge` or `gguf split` to divide it in another way",
        )
    } else if name == ALIGNMENT_KEY.as_bytes() {
        ("a loader would then look for the tensors in the wrong places", "leave this key as it is")
    } else if is_padding(name) {
        (
            "gguf sets it so that the tensors can stay where they are",
            "`gguf edit --no-padding` removes it",
        )
    } else if name.is_empty() || name.trim_ascii() != name {
        (
            "a name cannot be empty, or start or end with a space",
            "write KEY=VALUE without spaces around the =",
        )
    } else {
        return Ok(());
    };
    let message = format!("the key '{}' cannot be changed: {reason}", Escaped::name(name));
    Err(Finding::error(Code::Usage, message).hint(hint))
}

fn with_hint_if_missing(error: Error, hint: &str) -> Error {
    error.map(|problem| if problem.code == Code::NoSuchPath { problem.hint(hint) } else { problem })
}
