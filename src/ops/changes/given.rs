//! The value that a user gives to a key, or to single items of an array.

use std::path::Path;

use super::pasted::{self, Pasted};
use super::templates::how_to_store_as_it_is;
use super::text::as_text;
use crate::check::{TEMPLATE_KEY, is_template_key};
use crate::display::{Count, Escaped};
use crate::format::{
    KeyType, Literal, OwnedValue, Value, ValueType, from_literal, is_list, may_have_decimal_comma,
    parse_value,
};
use crate::remedy::{Flag, Phrase, Term, phrase, verb};
use crate::storage::{FileKind, FileSystem};
use crate::{Code, Finding};

pub(super) struct Given<'a> {
    pub bytes: &'a [u8],
    /// `None` if the value was on the command line.
    pub file: Option<&'a Path>,
}

impl Given<'_> {
    /// Empty if the bytes are not UTF-8.
    pub fn text(&self) -> &str {
        str::from_utf8(self.bytes).unwrap_or_default()
    }

    pub fn is_list(&self) -> bool {
        is_list(self.text())
    }

    /// Only a string can be made of any bytes, or of none.
    pub fn check_is_text(&self) -> Result<(), Finding> {
        let Some(path) = self.file else { return Ok(()) };
        // An empty file is usually what a failed command has left.
        if as_text(self.bytes, path)?.trim().is_empty() {
            let problem = Finding::about(path, Code::Usage, "is empty");
            return Err(
                problem.hint("check the file; to set an empty value, write nothing after the =")
            );
        }
        Ok(())
    }

    /// An error says why the value does not fit the type.
    pub fn parse(&self, kind: KeyType, old: Option<Value<'_>>) -> Result<OwnedValue, Phrase> {
        let is_string = kind.value_type() == ValueType::String;
        let is_old_string = old == Some(Value::String(self.bytes));
        if !is_old_string && let Some(value) = self.report().as_ref().and_then(|r| r.get("value")) {
            if self.text().contains(char::REPLACEMENT_CHARACTER) {
                let cause = "the JSON has U+FFFD, which may stand for bytes that are not UTF-8";
                let get = verb("inspect").flag(Flag::Get);
                return Err(phrase![cause, ". Use ", get, " without ", Flag::Json]);
            }
            return Ok(from_literal(value, kind)?);
        }
        if is_string {
            return Ok(OwnedValue::String(self.bytes.into()));
        }
        if self.file.is_some() && kind.is_float() && may_have_decimal_comma(self.text()) {
            return Err(format!(
                "the comma in '{}' could be a decimal comma. Write one number as 1.5, and two \
                 numbers as [1, 5]",
                self.text().trim()
            )
            .into());
        }
        Ok(parse_value(self.text(), kind)?)
    }

    /// What `inspect --get KEY --json` has written, if the file is that.
    fn report(&self) -> Option<Literal<'_>> {
        let text = self.text();
        if self.file.is_none() || !text.starts_with('{') || !text.contains("\"tensor_count\"") {
            return None;
        }
        let report = Literal::parse(text).ok()?;
        ["ok", "value", "metadata"].iter().all(|name| report.get(name).is_some()).then_some(report)
    }

    /// A user who forgets the `@` would get the name of a file as the value.
    pub fn check_is_no_file_name(
        &self,
        fs: &dyn FileSystem,
        key: &str,
        kind: KeyType,
    ) -> Result<(), Finding> {
        if self.file.is_some() || self.bytes.is_empty() {
            return Ok(());
        }
        let (text, path) = (self.text(), Path::new(self.text()));
        let is_a_file = || {
            let is_like_a_file = path.extension().is_some() && !text.contains("://");
            is_like_a_file && fs.stat(path).is_ok_and(|stat| stat.kind == FileKind::File)
        };
        let is_template = is_template_key(key.as_bytes());
        let holds_a_file = is_template || kind.nesting > 0 || key == "tokenizer.huggingface.json";
        let what = if holds_a_file && is_a_file() {
            "which is the name of a file"
        } else if is_template && !text.contains('{') && text.contains(['.', '/', '\\']) {
            // A plain word may name one of the templates that llama.cpp has built in.
            "which is not a Jinja template"
        } else {
            return Ok(());
        };
        let (name, shown) = (Escaped::name(key.as_bytes()), Escaped::name(self.bytes));
        let flag = if key == TEMPLATE_KEY {
            Flag::ChatTemplate.with(Term::Path(path.into()))
        } else {
            Flag::Set.with(Term::Argument(format!("{key}=@{text}")))
        };
        let message = format!("{name} would become the text '{shown}', {what}");
        let hint =
            phrase!["to use the content of a file, replace this ", Flag::Set, " with: ", flag];
        Err(Finding::error(Code::Usage, message).hint(hint))
    }

    /// A string may have any bytes. But for a key whose meaning is known, some are almost always a
    /// mistake. The user can insist on them by naming the type.
    pub fn check_suits_standard_key(&self, key: &str) -> Result<(), Finding> {
        let Some(path) = self.file else { return self.check_is_bare_template(key) };
        let with_way_out = |problem: Finding| problem.detail(how_to_store_as_it_is(key, path));
        if self.bytes.is_empty() {
            return self.check_is_text().map_err(with_way_out);
        }
        as_text(self.bytes, path).map_err(with_way_out)?;
        if self.report().is_some() {
            return Ok(());
        }
        self.check_is_bare_template(key).map_err(with_way_out)
    }

    fn check_is_bare_template(&self, key: &str) -> Result<(), Finding> {
        if !is_template_key(key.as_bytes()) {
            return Ok(());
        }
        let (predicate, hint) = match pasted::unwrap(self.text()) {
            Ok(Pasted::Template(template)) if template == self.text() => return Ok(()),
            Ok(_) => {
                let hint = match self.file.filter(|_| key == TEMPLATE_KEY) {
                    Some(path) => {
                        let flag = Flag::ChatTemplate.with(Term::Path(path.into()));
                        phrase!["replace this ", Flag::Set, " with: ", flag]
                    }
                    None => "give only the template".into(),
                };
                ("has JSON, quotes or a Markdown code block around the template", hint)
            }
            Err(doubt) => (doubt.predicate, doubt.hint.into()),
        };
        Err(self.refusal(predicate).hint(hint))
    }

    /// An error whose subject is the file, or else "the value".
    pub fn refusal(&self, predicate: impl Into<Phrase>) -> Finding {
        match self.file {
            Some(path) => Finding::about(path, Code::Usage, predicate),
            None => Finding::error(Code::Usage, phrase!["the value ", predicate.into()]),
        }
    }
}

/// Splits `KEY[2][-1]` into the longest name for which `is_key` holds and the indices. If there is
/// no such name, the name is all that comes before the indices.
pub(super) fn split_indices(
    argument: &str,
    is_key: impl Fn(&str) -> bool,
) -> Result<(&str, Vec<isize>), Finding> {
    let (mut name, mut indices) = (argument, Vec::new());
    while !is_key(name)
        && let Some((before, index)) = name.strip_suffix(']').and_then(|rest| rest.rsplit_once('['))
    {
        let Ok(index) = index.trim().parse() else {
            let shown = Escaped::name(argument.as_bytes());
            let message = format!("the index in '{shown}' is not a whole number");
            return Err(Finding::error(Code::Usage, message).hint(INDEX_HINT));
        };
        indices.push(index);
        name = before;
    }
    indices.reverse();
    Ok((name, indices))
}

const INDEX_HINT: &str = "the first item has the index 0, and the last has -1. To add an item, set \
                          the whole array";

/// An array of which items are being set.
pub(super) struct EditedArray {
    pub name: String,
    pub value: OwnedValue,
    /// The places of the items that have been set.
    changed: Vec<Vec<usize>>,
}

impl EditedArray {
    pub fn new(name: &str, value: Value<'_>) -> Self {
        Self { name: name.into(), value: OwnedValue::copy_of(value), changed: Vec::new() }
    }

    /// `original` is the value that this was made from, and `named_type` the type that the user gave.
    pub fn set(
        &mut self,
        original: Value<'_>,
        indices: &[isize],
        named_type: Option<KeyType>,
        given: &Given<'_>,
    ) -> Result<(), Finding> {
        let mut shown = Escaped::name(self.name.as_bytes()).to_string();
        let (mut old, mut place) = (original, Vec::new());
        for &index in indices {
            let (position, item) = item_at(old, index, &shown)?;
            place.push(position);
            old = item;
            shown += &format!("[{index}]");
        }
        let kind = named_type.unwrap_or(KeyType::of(old));
        if kind.value_type() != old.value_type() {
            let message = format!("{shown} has the type {}, and not {kind}", KeyType::of(old));
            return Err(Finding::error(Code::Usage, message)
                .hint("all items of an array have one type; to change that, set the whole array"));
        }
        if kind.value_type() != ValueType::String {
            given.check_is_text()?;
        }
        let new = given.parse(kind, Some(old)).map_err(|cause| {
            let predicate =
                phrase!["does not fit ", &shown, ", which has the type ", kind, ": ", cause];
            given.refusal(predicate).hint("correct the value")
        })?;

        let overlaps = |other: &Vec<usize>| other.starts_with(&place) || place.starts_with(other);
        let is_free = !self.changed.iter().any(overlaps);
        match self.value.item_mut(&place) {
            Some(item) if is_free || *item == new => *item = new,
            _ => return Err(two_values(&shown)),
        }
        self.changed.push(place);
        Ok(())
    }
}

fn item_at<'v>(value: Value<'v>, index: isize, shown: &str) -> Result<(usize, Value<'v>), Finding> {
    let no_item = |reason: String| {
        Finding::error(Code::Usage, format!("{shown} has no item {index}: {reason}"))
    };
    let Some(array) = value.as_array() else {
        let reason = format!("it is a {}, and not an array", value.value_type().name());
        return Err(no_item(reason).hint("leave the index out"));
    };
    array.item_at(index).ok_or_else(|| {
        no_item(format!("it has {}", Count::from(array.len()).of("item"))).hint(INDEX_HINT)
    })
}

pub(super) fn two_values(shown: impl std::fmt::Display) -> Finding {
    Finding::error(Code::Usage, format!("{shown} is given two different values"))
        .hint("give only one of them")
}
