//! Works out which keys of a model the changes add, replace and remove.

use std::collections::HashSet;
use std::path::Path;

use globset::GlobBuilder;

use super::change::Change;
use super::given::{EditedArray, Given, split_indices, two_values};
use super::sources::Sources;
use super::templates::{NAMES_KEY, Templates};
use super::text::FILE_OR_TEXT;
use super::tokens::{id_of_token, key_of_token};
use crate::check::tokenizer::{TOKEN_TYPES, TOKENS};
use crate::check::{
    TEMPLATE_KEY, chat, is_template_key, missing_key, near_keys, standard_types, template_name,
};
use crate::display::Escaped;
use crate::error::Result;
use crate::format::{
    ALIGNMENT_KEY, Key, KeyType, OwnedKey, OwnedValue, Value, ValueType, may_have_decimal_comma,
};
use crate::model::Model;
use crate::model::edits::KeyChange;
use crate::model::edits::padding::is_padding;
use crate::progress::Observer;
use crate::remedy::{Flag, Term, phrase, verb};
use crate::source::Overlay;
use crate::storage::{Capabilities, FileSystem};
use crate::{Code, Error, Finding};

/// The keys of the sound `model` that differ afterwards, and warnings. An error has every problem.
/// The changes must be only about values.
pub(super) fn resolve_keys(
    fs: &dyn FileSystem,
    observer: &dyn Observer,
    model: &Model,
    changes: &[Change],
    sources: &Sources,
) -> Result<(Vec<KeyChange>, Vec<Finding>)> {
    let mut resolver = KeyResolver {
        fs: Overlay::new(fs, observer),
        sources,
        model,
        keys: model.keys(),
        removed: Vec::new(),
        set: Vec::new(),
        edited: Vec::new(),
        warnings: Vec::new(),
    };
    let mut errors = Vec::new();
    let mut in_order: Vec<_> =
        changes.iter().map(|change| (resolver.step_of(change), change)).collect();
    in_order.sort_by_key(|(step, _)| *step);
    for step in in_order.chunk_by(|a, b| a.0 == b.0) {
        errors.extend(step.iter().filter_map(|(_, change)| resolver.add(change).err()));
        errors.extend(resolver.set_edited_arrays().err());
    }
    Error::unless_empty(errors.into_iter().flat_map(Error::into_problems).collect())?;

    let KeyResolver { keys, removed, set, warnings, .. } = resolver;
    let mut seen: HashSet<_> = set.iter().map(|key| key.key().name().to_vec()).collect();
    let mut resolved = Vec::new();
    for new in set {
        let old = keys.iter().copied().find(|key| key.name() == new.key().name());
        // A file may store `true` as any byte but 0, so the same value can have other bytes.
        if !old.is_some_and(|old| old.value().is_same_as(&new.key().value())) {
            resolved.extend(KeyChange::between(old, Some(new)));
        }
    }
    let removed = removed.into_iter().filter(|key| seen.insert(key.name().to_vec()));
    resolved.extend(removed.filter_map(|key| KeyChange::between(Some(key), None)));
    Ok((resolved, warnings))
}

/// The steps are in their order. Each sees the keys as the steps before it have left them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ResolveStep {
    Removals,
    WholeKeys,
    Templates,
    Items,
    Tokens,
}

struct KeyResolver<'a> {
    /// The source of a template has an overlay of its own, as it may be in another repository.
    fs: Overlay<'a>,
    sources: &'a Sources,
    model: &'a Model,
    keys: Vec<Key<'a>>,
    removed: Vec<Key<'a>>,
    set: Vec<OwnedKey>,
    /// These are encoded only once, after all their items have been set.
    edited: Vec<EditedArray>,
    warnings: Vec<Finding>,
}

impl KeyResolver<'_> {
    fn step_of(&self, change: &Change) -> ResolveStep {
        match change {
            Change::Remove(_) => ResolveStep::Removals,
            // A key may have brackets in its own name.
            Change::Set { key, .. } | Change::SetFromFile { key, .. } => {
                let is_item =
                    key.ends_with(']') && key.contains('[') && self.model.get(key).is_none();
                if is_item { ResolveStep::Items } else { ResolveStep::WholeKeys }
            }
            Change::ChatTemplate(_) | Change::FixTemplate => ResolveStep::Templates,
            _ => ResolveStep::Tokens,
        }
    }

    fn add(&mut self, change: &Change) -> Result<()> {
        let set =
            if self.step_of(change) == ResolveStep::Items { Self::set_item } else { Self::set_key };
        match change {
            Change::Remove(pattern) => self.remove(pattern),
            Change::Set { key, value_type, value } => set(
                self,
                key,
                value_type.as_deref(),
                &Given { bytes: value.as_bytes(), file: None },
            ),
            Change::SetFromFile { key, value_type, path } => {
                let bytes = self
                    .sources
                    .content(&self.fs, path)
                    .map_err(|e| with_hint_if_missing(e, FILE_OR_TEXT))?;
                set(self, key, value_type.as_deref(), &Given { bytes: &bytes, file: Some(path) })
            }
            Change::ChatTemplate(source) => self.set_templates(source),
            Change::FixTemplate => self.fix_templates(),
            Change::Token { name, text } => {
                let key = key_of_token(name)?;
                let array = |key: &str| self.current(key)?.as_array();
                let id = id_of_token(self.model, array(TOKENS), array(TOKEN_TYPES), text)?;
                self.set(key.as_bytes(), &OwnedValue::Fixed(Value::U32(id)))
            }
            Change::Rename { .. }
            | Change::Drop(_)
            | Change::DropBlocks(_)
            | Change::Take { .. } => {
                unreachable!("these changes are not about values")
            }
        }
    }

    /// The value that a key has after the changes so far.
    fn current(&self, name: &str) -> Option<Value<'_>> {
        let is_it = |key: &Key<'_>| key.name() == name.as_bytes();
        match self.set.iter().map(OwnedKey::key).find(is_it) {
            Some(key) => Some(key.value()),
            None if self.removed.iter().any(is_it) => None,
            None => self.model.get(name),
        }
    }

    fn remove(&mut self, pattern: &str) -> Result<()> {
        check_may_change(pattern.as_bytes())?;
        let found: Vec<_> =
            self.keys.iter().copied().filter(matcher(self.model, pattern)).collect();
        for key in &found {
            check_may_change(key.name()).map_err(|problem| {
                problem.hint(format!(
                    "'{}' matches it; use a narrower pattern",
                    Escaped::name(pattern.as_bytes())
                ))
            })?;
        }
        if !can_remove(self.model, pattern) {
            let mut problem = missing_key(self.model, pattern.as_bytes());
            problem.code = Code::Usage;
            if self.model.tensor(pattern.as_bytes()).is_some() {
                problem =
                    problem.hint(phrase!["that is a tensor, and not a key; use ", Flag::Drop]);
            }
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

    fn set_item(
        &mut self,
        argument: &str,
        type_name: Option<&str>,
        given: &Given<'_>,
    ) -> Result<()> {
        let (name, indices) = split_indices(argument, |name| self.current(name).is_some())?;
        check_may_change(name.as_bytes())?;
        let named_type = type_name.map(|type_name| parse_type(type_name, argument)).transpose()?;
        let mut edited = std::mem::take(&mut self.edited);
        let result = match self.current(name) {
            Some(value) => {
                let at = edited.iter().position(|array| array.name == name).unwrap_or_else(|| {
                    edited.push(EditedArray::new(name, value));
                    edited.len() - 1
                });
                edited[at].set(value, &indices, named_type, given)
            }
            None if self.model.get(name).is_some() => {
                let name = Escaped::name(name.as_bytes());
                let message = format!("{name} is removed, so no item of it can be set");
                Err(Finding::error(Code::Usage, message).hint("give only one of the two changes"))
            }
            None => {
                let problem =
                    Finding { code: Code::Usage, ..missing_key(self.model, name.as_bytes()) };
                Err(problem
                    .hint("only an item of an array that exists can be set; give its whole name"))
            }
        };
        self.edited = edited;
        Ok(result?)
    }

    fn set_edited_arrays(&mut self) -> Result<()> {
        for EditedArray { name, value, .. } in std::mem::take(&mut self.edited) {
            self.set.retain(|key| key.key().name() != name.as_bytes());
            self.set(name.as_bytes(), &value)?;
        }
        Ok(())
    }

    fn set_key(&mut self, key: &str, type_name: Option<&str>, given: &Given<'_>) -> Result<()> {
        check_may_change(key.as_bytes())?;
        let mut types = self.possible_types(key, type_name, given)?;
        // The first type's error is the one that is shown, so that should be the one that was meant.
        types.sort_by_key(|kind| {
            kind.scalar != ValueType::String && (kind.nesting > 0) != given.is_list()
        });
        let (kind, name, old) = (types[0], Escaped::name(key.as_bytes()), self.model.get(key));
        let is_standard = !standard_types(self.model, key).is_empty();
        if old != Some(Value::String(given.bytes)) {
            given.check_is_no_file_name(&self.fs, key, kind)?;
            if kind.value_type() != ValueType::String {
                given.check_is_text()?;
            } else if is_standard && type_name.is_none() {
                given.check_suits_standard_key(key)?;
            } else if str::from_utf8(given.bytes).is_err() {
                self.warn_of_encoding(key);
            }
        }
        let cause = match given.parse(kind, old) {
            Ok(value) => return self.set(key.as_bytes(), &value),
            Err(cause) => cause,
        };
        if let Some(value) = types[1..].iter().find_map(|&kind| given.parse(kind, old).ok()) {
            return self.set(key.as_bytes(), &value);
        }
        let hint = if kind.nesting == 0 && may_have_decimal_comma(given.text()) && kind.is_float() {
            "write a fraction with a point, as in 0.001".into()
        } else if kind.nesting == 0
            && given.is_list()
            && !types.iter().any(|it| it.nesting > 0)
            && is_standard
        {
            "write one number without commas, as in 32768".into()
        } else if kind.nesting == 0 && given.is_list() {
            let advice = "write a number without commas; or, to make the key an array, use ";
            phrase![
                advice,
                Flag::Set.with(Term::Argument(format!("{key}:{}=...", kind.in_array())))
            ]
        } else if is_standard {
            "correct the value; llama.cpp needs this type for the key".into()
        } else {
            let advice = "correct the value; or, to give the key another type, use ";
            phrase![advice, Flag::Set.with(name), ":TYPE=VALUE"]
        };
        let predicate = phrase!["does not fit ", name, ", which has the type ", kind, ": ", cause];
        Err(given.refusal(predicate).hint(hint).into())
    }

    /// Such bytes must be accepted, because `inspect --get` writes them for a string that has them.
    fn warn_of_encoding(&mut self, key: &str) {
        let message = format!("{} gets bytes that are not UTF-8", Escaped::name(key.as_bytes()));
        let warning = Finding::error(Code::Usage, message)
            .hint("if the file is text, save it as UTF-8, and run the command again");
        self.warnings.push(warning.into_warning());
    }

    /// There is at least one type in the result.
    fn possible_types(
        &mut self,
        key: &str,
        type_name: Option<&str>,
        given: &Given<'_>,
    ) -> Result<Vec<KeyType>> {
        let (old, name) = (self.model.get(key), Escaped::name(key.as_bytes()));
        let standard = standard_types(self.model, key);
        let Some(type_name) = type_name else {
            let types = old.map_or(standard, |value| vec![KeyType::of(value)]);
            if !types.is_empty() {
                return Ok(types);
            }
            let problem = Finding { code: Code::Usage, ..missing_key(self.model, key.as_bytes()) };
            let advice = "to add a key with this name, give its type: ";
            let mut hint = phrase![advice, Flag::Set.with(name), ":TYPE=VALUE"];
            // A name that is nearly that of another key is most often a typing slip.
            if near_keys(self.model, key.as_bytes()).is_empty() {
                hint = phrase![hint, ". The types are ", KeyType::NAMES];
            }
            return Err(problem.hint(hint).into());
        };
        let kind = parse_type(type_name, key)?;
        if old.is_none() && standard.is_empty() && !near_keys(self.model, key.as_bytes()).is_empty()
        {
            let warning = missing_key(self.model, key.as_bytes());
            self.warnings
                .push(warning.hint("the key is added with the name that you gave").into_warning());
        }
        // `KEY:i32=1,2,3` means an array, but `1,000` and `1,5` must not turn a number into one.
        let may_be_array = match old {
            Some(value) => value.as_array().is_some(),
            None if kind.is_float() => !may_have_decimal_comma(given.text()),
            None => kind.scalar != ValueType::String,
        };
        let is_array = kind.nesting == 0 && may_be_array && given.is_list();
        Ok(vec![if is_array { kind.in_array() } else { kind }])
    }

    fn set_templates(&mut self, source: &Path) -> Result<()> {
        let hint = "give a .jinja file, a JSON file, a folder, a model or hf://USER/REPO, without \
                    @. A name such as chatml, or the template's text, does not work here";
        let (Templates { templates, is_whole_set }, warnings) =
            self.sources.templates(&self.fs, source).map_err(|error| {
                if Capabilities::of(source).can_change {
                    with_hint_if_missing(error, hint)
                } else {
                    error
                }
            })?;
        self.warnings.extend(warnings);
        for (key, text) in templates {
            self.set(&key, &OwnedValue::String(text))?;
        }
        if !is_whole_set {
            self.warn_of_tool_use();
            return Ok(());
        }
        // A key that is both removed and set gets its new value.
        let is_replaced =
            |key: &&Key<'_>| is_template_key(key.name()) || key.name() == NAMES_KEY.as_bytes();
        self.removed.extend(self.keys.iter().filter(is_replaced));
        let names = self.set.iter().filter_map(|key| template_name(key.key().name()));
        let names: Vec<_> = names.map(|name| OwnedValue::String(name.into())).collect();
        if !names.is_empty() && self.current(NAMES_KEY).is_none() {
            self.set(NAMES_KEY.as_bytes(), &OwnedValue::Array(ValueType::String, names))?;
        }
        Ok(())
    }

    /// A template that another change removes or replaces needs no correction.
    fn fix_templates(&mut self) -> Result<()> {
        for (key, text) in chat::corrected_templates(self.model) {
            if self.current(&key) == self.model.get(&key) {
                self.set(key.as_bytes(), &OwnedValue::String(text.into()))?;
            }
        }
        Ok(())
    }

    fn warn_of_tool_use(&mut self) {
        let key = format!("{TEMPLATE_KEY}.tool_use");
        if self.current(&key).is_some_and(|value| Some(value) == self.model.get(&key)) {
            let predicate = "keeps its template tool_use, which llama.cpp uses instead of the new one when a chat has tools";
            let warning = Finding::about(&self.model.label, Code::ChangeOverridden, predicate);
            let hint =
                phrase!["to use the new template for every chat, add ", Flag::Remove.with(key)];
            self.warnings.push(warning.hint(hint).into_warning());
        }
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
            Some(_) => return Err(two_values(shown).into()),
        }
        Ok(())
    }
}

/// Says of a key whether a removal with this name or pattern means it.
fn matcher<'p>(model: &Model, pattern: &'p str) -> impl Fn(&Key<'_>) -> bool + use<'p> {
    let glob = GlobBuilder::new(pattern).build().ok().map(|glob| glob.compile_matcher());
    let glob = glob.filter(|_| model.get(pattern).is_none());
    move |key| {
        let name = String::from_utf8_lossy(key.name());
        let fits = glob.as_ref().is_some_and(|glob| glob.is_match(&*name));
        (key.name() == pattern.as_bytes() || fits) && !is_padding(key.name())
    }
}

/// Whether the model has such a key, or had one before an edit. The same command must succeed a
/// second time, because that is how an edit is resumed.
pub(crate) fn can_remove(model: &Model, pattern: &str) -> bool {
    let matches = matcher(model, pattern);
    if model.keys().iter().any(&matches) {
        return true;
    }
    let Some(record) = model.edits_of(0) else { return false };
    let versions = [record.original_prefix(), record.before.clone()];
    let mut headers = versions.iter().filter_map(|prefix| record.header_of(prefix));
    headers.any(|old| old.keys().any(|key| matches(&key)))
}

fn parse_type(type_name: &str, key: &str) -> Result<KeyType, Finding> {
    KeyType::parse(type_name).ok_or_else(|| {
        let (type_name, key) = (Escaped::name(type_name.as_bytes()), Escaped::name(key.as_bytes()));
        Finding::error(Code::Usage, format!("'{type_name}' is not a type, so {key} cannot be set"))
            .hint(format!("the types are {}", KeyType::NAMES))
    })
}

pub(super) fn check_may_change(name: &[u8]) -> Result<(), Finding> {
    let (reason, hint) = if name.starts_with(b"split.") {
        (
            "it says how the model is divided into files",
            phrase!["use ", verb("merge"), " or ", verb("split"), " to divide it in another way"],
        )
    } else if name == ALIGNMENT_KEY.as_bytes() {
        (
            "a loader would then look for the tensors in the wrong places",
            "leave this key as it is".into(),
        )
    } else if is_padding(name) {
        (
            "gguf sets it so that the tensors can stay where they are",
            phrase![verb("edit").flag(Flag::NoPadding), " removes it"],
        )
    } else if name.is_empty() || name.trim_ascii() != name {
        (
            "a name cannot be empty, or start or end with a space",
            "write KEY=VALUE without spaces around the =".into(),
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
