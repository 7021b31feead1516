//! Reads `blocks.txt`, which says how each architecture depends on the numbers of its blocks.
//!
//! `scripts/block-rules` learns that file from llama.cpp.
//! docs/contributing/block-rules.md describes its format.

use crate::check::loader::expression::{self, Expression, NameId, Vocabulary};
use crate::check::loader::{RuleFile, RuleText};

static RULES: RuleFile = RuleFile::new(include_str!("blocks.txt"));

fn paragraphs(kind: &'static str) -> impl Iterator<Item = RuleText> {
    RULES.paragraphs().filter(move |paragraph| paragraph.kind == kind)
}

/// Whether the list with this name has the word.
pub(super) fn is_listed(list: &str, word: &str) -> bool {
    let mut lists = paragraphs("list").filter(|paragraph| paragraph.subject == list);
    lists.any(|paragraph| paragraph.words("has").any(|listed| listed == word))
}

/// A key whose value depends on which blocks there are.
#[derive(Clone, Copy)]
pub(super) struct BlockKey(RuleText);

impl BlockKey {
    pub fn all() -> impl Iterator<Item = Self> {
        paragraphs("key").map(Self)
    }

    /// A leading dot stands for the architecture.
    pub fn name(self) -> &'static str {
        self.0.subject
    }

    /// Whether the key has a line with this field.
    pub fn is(self, field: &'static str) -> bool {
        self.0.field(field).is_some()
    }

    /// The key that says how many items each block has, if it is not one.
    pub fn stride(self) -> Option<&'static str> {
        self.0.field("stride")
    }

    pub fn is_read_by(self, architecture: &str) -> bool {
        self.0.is_for(architecture)
    }
}

/// What must still be true of the trunk's blocks after a change.
pub(super) enum Test {
    /// Each block has the value that it had.
    Same(Expression),
    /// A block that `takes` uses the work of the last earlier block that `gives`, which must be
    /// the same block as before.
    Link { gives: Expression, takes: Expression },
    /// The blocks of which this is true are all there.
    Needed(Expression),
    /// Each value but 0 is a kind of block, and at least one block of each kind is there.
    Kinds(Expression),
}

pub(super) struct Rule {
    pub test: Test,
    /// The rule does not hold for a model with a block of which this is true.
    pub unless: Option<Expression>,
    pub period: Option<Expression>,
    /// The reason for the user, with names in braces in the place of numbers.
    pub says: &'static str,
    /// A further sentence, and the condition on the keys under which it is true.
    pub remark: Option<(&'static str, Expression)>,
    /// If the rule is broken, llama.cpp does not even load the model.
    pub stops_loader: bool,
}

/// The rules of one architecture.
#[derive(Default)]
pub(super) struct BlockRules {
    pub rules: Vec<Rule>,
    /// By [`NameId`]. A leading dot stands for the architecture.
    pub key_names: Vec<&'static str>,
}

impl BlockRules {
    /// `None` for an architecture of which it is not known what it does with a block's number.
    pub fn of(architecture: &str) -> Option<Self> {
        if !is_listed("architectures", architecture) {
            return None;
        }
        let mut all = Self::default();
        for paragraph in paragraphs("rule").filter(|rule| rule.is_for(architecture)) {
            let rule = all.parse(paragraph)?;
            all.rules.push(rule);
        }
        Some(all)
    }

    fn parse(&mut self, paragraph: RuleText) -> Option<Rule> {
        let has = |field| paragraph.field(field).is_some();
        let mut formula = |field| expression::parse(paragraph.field(field)?, self);
        let test = if has("same") {
            Test::Same(formula("same")?)
        } else if has("needed") {
            Test::Needed(formula("needed")?)
        } else if has("kinds") {
            Test::Kinds(formula("kinds")?)
        } else {
            Test::Link { gives: formula("gives")?, takes: formula("takes")? }
        };
        Some(Rule {
            test,
            unless: if has("unless") { Some(formula("unless")?) } else { None },
            period: if has("period") { Some(formula("period")?) } else { None },
            says: paragraph.field("says")?,
            remark: match paragraph.field("remark") {
                Some(text) => Some((text, formula("remark-if")?)),
                None => None,
            },
            stops_loader: has("stops-loader"),
        })
    }
}

impl Vocabulary for BlockRules {
    fn key(&mut self, name: &'static str) -> NameId {
        self.key_names.iter().position(|known| *known == name).unwrap_or_else(|| {
            self.key_names.push(name);
            self.key_names.len() - 1
        })
    }

    /// These rules ask only about keys.
    fn tensor(&mut self, _: &'static str) -> NameId {
        0
    }

    fn definition(&self, name: &str) -> Option<&'static str> {
        let mut all = paragraphs("define").filter_map(|define| define.subject.split_once(' '));
        all.find(|(defined, _)| *defined == name).map(|(_, text)| text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::loader::{architectures, llama_cpp};

    #[test]
    fn every_rule_of_every_architecture_parses() {
        let known: Vec<_> = architectures().filter(|a| is_listed("architectures", a)).collect();
        assert!(known.len() > 140, "{known:?}");
        for architecture in known {
            assert!(BlockRules::of(architecture).is_some(), "{architecture}");
        }
    }

    #[test]
    fn these_rules_and_the_loaders_describe_the_same_llama_cpp() {
        let version = paragraphs("version").next().unwrap().subject;
        assert_eq!(format!("llama.cpp {version}"), llama_cpp());
    }
}
