//! Reads `rules.txt`, which says what llama.cpp's loader asks of each architecture.
//!
//! `scripts/loader-rules` learns that file from the loader.
//! docs/contributing/loader-rules.md describes its format.

use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock, PoisonError};

use super::expression::{self, Expression, NameId, Vocabulary};

static RULES: RuleFile = RuleFile::new(include_str!("rules.txt"));

/// The llama.cpp that the rules describe, as messages name it: "llama.cpp" and its version.
pub(crate) fn llama_cpp() -> String {
    let version = RULES.paragraphs().find(|paragraph| paragraph.kind == "version");
    format!("llama.cpp {}", version.map_or("", |paragraph| paragraph.subject))
}

/// The architectures that llama.cpp knows, with or without rules. `clip`, a projector's, is one.
pub(crate) fn architectures() -> impl Iterator<Item = &'static str> {
    list("architectures")
}

/// The words of a list, such as `pre-tokenizers`.
pub(super) fn list(name: &str) -> impl Iterator<Item = &'static str> {
    let mut paragraphs = RULES.paragraphs();
    let found = paragraphs.find(|paragraph| paragraph.kind == "list" && paragraph.subject == name);
    found.into_iter().flat_map(|paragraph| paragraph.words("has"))
}

/// The types that the loader takes for a key: as a single value, and as the items of an array. A
/// leading dot stands for the architecture. Another architecture's rule is used if this one has none.
pub(in crate::check) fn types_of(key: &str, architecture: &str) -> Option<[Vec<&'static str>; 2]> {
    let paragraphs = RULES.paragraphs();
    let has_types =
        |rule: &RuleText| rule.words("scalar").chain(rule.words("items")).next().is_some();
    let rules =
        paragraphs.filter(|rule| rule.kind == "key" && rule.subject == key).filter(has_types);
    let rule = rules.min_by_key(|rule| !rule.is_for(architecture))?;
    Some(["scalar", "items"].map(|field| rule.words(field).collect()))
}

/// Whether the loader reads this key in a model of this architecture.
pub(super) fn reads_key(key: &str, architecture: &str) -> bool {
    RULES
        .paragraphs()
        .any(|rule| rule.kind == "key" && rule.subject == key && rule.is_for(architecture))
}

/// The rules of one architecture.
#[derive(Default)]
pub(in crate::check) struct Rules {
    pub(super) keys: Vec<KeyRule>,
    pub(super) tensors: Vec<TensorRule>,
    pub(super) refusals: Vec<Refusal>,
    /// By [`NameId`]. A leading dot stands for the architecture.
    pub key_names: Vec<&'static str>,
    /// The tensors' names by [`NameId`], with `#` in the place of each number.
    pub patterns: Vec<&'static str>,
    definitions: Vec<(&'static str, &'static str)>,
}

pub(super) struct KeyRule {
    pub key: NameId,
    /// The types that it may have as a single value. Without any, the loader reads only an array.
    pub scalar_types: Vec<&'static str>,
    pub item_types: Vec<&'static str>,
    pub array_length: Option<Expression>,
    /// The texts that it may have, if there are only a few.
    pub texts: Vec<&'static str>,
    pub is_read: Expression,
    pub is_required: Expression,
}

pub(super) struct TensorRule {
    pub pattern: &'static str,
    pub id: NameId,
    /// Empty if the shape is not known.
    pub dims: Vec<Expression>,
    /// The loader takes any shape with the right number of elements.
    pub may_be_reshaped: bool,
    /// The tensor is allowed in any shape and with any numbers in its name.
    pub is_unchecked: bool,
    pub is_required: Expression,
    pub is_unused: Expression,
}

/// A condition on the keys under which the loader stops.
pub(super) struct Refusal {
    pub text: &'static str,
    pub condition: Expression,
}

impl Rules {
    /// `None` for an architecture that has no rules.
    pub fn of(architecture: &str) -> Option<Self> {
        let mut rules = Self::default();
        for paragraph in RULES.paragraphs().filter(|paragraph| paragraph.kind == "define") {
            rules.definitions.push(paragraph.subject.split_once(' ')?);
        }
        for paragraph in RULES.paragraphs_for(architecture) {
            rules.add(paragraph)?;
        }
        (!rules.tensors.is_empty()).then_some(rules)
    }

    fn add(&mut self, paragraph: RuleText) -> Option<()> {
        let mut condition = |name: &'static str, default: &'static str| {
            expression::parse(paragraph.field(name).unwrap_or(default), self)
        };
        match paragraph.kind {
            "key" => {
                let rule = KeyRule {
                    is_read: condition("read", "always")?,
                    is_required: condition("required", "never")?,
                    array_length: self.expressions(paragraph, "length")?.pop(),
                    key: self.key(paragraph.subject),
                    scalar_types: paragraph.words("scalar").collect(),
                    item_types: paragraph.words("items").collect(),
                    texts: paragraph.words("texts").collect(),
                };
                self.keys.push(rule);
            }
            "tensor" => {
                let rule = TensorRule {
                    is_required: condition("required", "never")?,
                    is_unused: condition("unused", "never")?,
                    dims: self.expressions(paragraph, "dim")?,
                    pattern: paragraph.subject,
                    id: self.tensor(paragraph.subject),
                    may_be_reshaped: paragraph.field("may-be-reshaped").is_some(),
                    is_unchecked: paragraph.field("unchecked").is_some(),
                };
                self.tensors.push(rule);
            }
            "refuse" => {
                let condition = expression::parse(paragraph.subject, self)?;
                self.refusals.push(Refusal { text: paragraph.subject, condition });
            }
            _ => return None,
        }
        Some(())
    }

    fn expressions(&mut self, paragraph: RuleText, field: &'static str) -> Option<Vec<Expression>> {
        paragraph.fields(field).map(|text| expression::parse(text, self)).collect()
    }

    pub fn key_id(&self, name: &str) -> Option<NameId> {
        self.key_names.iter().position(|known| *known == name)
    }
}

impl Vocabulary for Rules {
    fn key(&mut self, name: &'static str) -> NameId {
        id_in(&mut self.key_names, name)
    }

    fn tensor(&mut self, pattern: &'static str) -> NameId {
        id_in(&mut self.patterns, pattern)
    }

    fn definition(&self, name: &str) -> Option<&'static str> {
        self.definitions.iter().find(|(defined, _)| *defined == name).map(|(_, text)| *text)
    }
}

/// Adds the name if it is new.
fn id_in(names: &mut Vec<&'static str>, name: &'static str) -> NameId {
    names.iter().position(|known| *known == name).unwrap_or_else(|| {
        names.push(name);
        names.len() - 1
    })
}

/// A file of rules. It is divided into its paragraphs only once, because every check asks it many times.
pub(in crate::check) struct RuleFile {
    text: &'static str,
    paragraphs: OnceLock<Vec<RuleText>>,
    /// The answers of `paragraphs_for`. It has only names that are in the file, so it stays small.
    by_name: Mutex<BTreeMap<String, Vec<RuleText>>>,
}

impl RuleFile {
    pub const fn new(text: &'static str) -> Self {
        Self { text, paragraphs: OnceLock::new(), by_name: Mutex::new(BTreeMap::new()) }
    }

    pub fn paragraphs(&'static self) -> impl Iterator<Item = RuleText> {
        let divide = || self.text.split("\n\n").map(RuleText::of).collect();
        self.paragraphs.get_or_init(divide).iter().copied()
    }

    /// The paragraphs that are for this architecture, or for this kind of tokenizer.
    pub fn paragraphs_for(&'static self, name: &str) -> Vec<RuleText> {
        let mut known = self.by_name.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(found) = known.get(name) {
            return found.clone();
        }
        let found: Vec<_> = self.paragraphs().filter(|paragraph| paragraph.is_for(name)).collect();
        if !found.is_empty() {
            known.insert(name.into(), found.clone());
        }
        found
    }
}

/// A line `KIND SUBJECT`, and then indented lines `FIELD TEXT`.
#[derive(Clone, Copy)]
pub(in crate::check) struct RuleText {
    pub kind: &'static str,
    pub subject: &'static str,
    body: &'static str,
}

impl RuleText {
    fn of(text: &'static str) -> Self {
        let (head, body) = text.split_once('\n').unwrap_or((text, ""));
        let (kind, subject) = head.split_once(' ').unwrap_or((head, ""));
        Self { kind, subject, body }
    }

    pub fn is_for(self, architecture: &str) -> bool {
        // Most paragraphs are for other architectures, and one search rules those out quickly.
        self.body.contains(architecture) && self.words("in").any(|name| name == architecture)
    }

    /// The text of the first line with this field. It is empty for a field that stands alone.
    pub fn field(self, name: &'static str) -> Option<&'static str> {
        self.fields(name).next()
    }

    fn fields(self, name: &'static str) -> impl Iterator<Item = &'static str> {
        self.body.lines().map(str::trim_start).filter_map(move |line| {
            let (field, text) = line.split_once(' ').unwrap_or((line, ""));
            (field == name).then_some(text)
        })
    }

    pub fn words(self, field: &'static str) -> impl Iterator<Item = &'static str> {
        self.fields(field).flat_map(|text| text.split(' '))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_rule_of_every_architecture_parses() {
        let paragraphs = RULES.paragraphs();
        let with_rules: BTreeSet<_> = paragraphs.flat_map(|rule| rule.words("in")).collect();
        assert!(with_rules.len() > 140, "{with_rules:?}");
        for architecture in with_rules {
            assert!(Rules::of(architecture).is_some(), "{architecture}");
        }
    }

    #[test]
    fn the_manual_names_the_llama_cpp_that_the_rules_describe() {
        assert!(llama_cpp().ends_with(|last: char| last.is_ascii_digit()));
        assert!(include_str!("../../../docs/loader.md").contains(&llama_cpp()));
    }
}
