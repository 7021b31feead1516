//! Finds the known architecture of which an unknown one is only another spelling, and the edit that
//! gives the model that name.

use std::collections::HashSet;

use super::lists::usual_name_of_ollamas;
use super::reasons::Reasons;
use crate::Finding;
use crate::check::load_faults::load_faults;
use crate::check::loader::findings::with_cure;
use crate::check::loader::{self, Rules};
use crate::format::{Header, HeaderWriter, Value};
use crate::model::Model;
use crate::remedy::{Flag, Term};

const KEY: &str = "general.architecture";

/// Adds a command only if the `loader` check accepts the model that the command would make.
pub(super) fn refuse_unknown_architecture(reasons: &mut Reasons<'_>) {
    let (model, architecture) = (reasons.model, reasons.architecture);
    let refusal = reasons.refusal_of_architecture("does not know");
    let meant = named_by_keys(model).or_else(|| spelled_alike(architecture));
    let changes = meant.and_then(|meant| cure(model, architecture, meant));
    let refusal = match (meant, changes, usual_name_of_ollamas(architecture)) {
        (Some(meant), Some(changes), _) => {
            with_cure(refusal.detail(format!("the usual name is {meant}")), model, changes)
        }
        (_, _, Some(usual)) => refusal
            .detail(format!("this is Ollama's own form of {usual}; more than the name differs"))
            .hint("run it with Ollama, or download a file that was made for llama.cpp"),
        (Some(meant), _, None) => refusal
            .detail(format!("it may be {meant}, but that name alone may not make it load"))
            .hint("look for another file of this model, or convert the model again"),
        (None, _, None) => {
            refusal.hint("it may need a newer version or another program; see the publisher's page")
        }
    };
    reasons.lasting.push(refusal);
}

/// The one known architecture that the model has the keys of.
fn named_by_keys(model: &Model) -> Option<&'static str> {
    only(loader::architectures().filter(|name| model.get(format!("{name}.block_count")).is_some()))
}

/// A name that is merely similar is not enough: qwen4 is no spelling of qwen3, and might load as
/// one and then write nonsense.
fn spelled_alike(architecture: &str) -> Option<&'static str> {
    let letters = bare_letters(architecture);
    only(loader::architectures().filter(|known| bare_letters(known) == letters))
}

/// The name without what differs between spellings: case, separators and doubled letters.
fn bare_letters(name: &str) -> Vec<char> {
    let name = name.to_ascii_lowercase();
    // transformers has this ending for the text part of a model that also sees images.
    let name = name.strip_suffix("_text").unwrap_or(&name);
    let mut letters: Vec<_> =
        name.chars().filter(|&c| !"-_.".contains(c) && !c.is_whitespace()).collect();
    letters.dedup_by(|a, b| a == b && a.is_alphabetic());
    letters
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

/// The arguments of `edit` that make the model one that loads as `meant`.
fn cure(model: &Model, architecture: &str, meant: &str) -> Option<Vec<Term>> {
    // Without every tensor, or without rules, nothing shows that the new name fits.
    Rules::of(meant).filter(|_| model.has_every_header())?;
    let old = &model.shards.first()?.header;
    let mut writer = HeaderWriter::new(old.encoding());
    writer.add_key(KEY.as_bytes(), Value::String(meant.as_bytes())).ok()?;
    let (mut renames, mut has_both_names) = (Vec::new(), false);
    for key in old.keys().filter(|key| key.name() != KEY.as_bytes()) {
        let name = str::from_utf8(key.name()).unwrap_or_default();
        let ending = name.strip_prefix(architecture).filter(|rest| rest.starts_with('.'));
        match ending.map(|ending| format!("{meant}{ending}")) {
            Some(new_name) if model.get(&new_name).is_none() => {
                writer.add_key(new_name.as_bytes(), key.value()).ok()?;
                renames.push(is_plain(name).then(|| format!("{name}={new_name}"))?);
            }
            new_name => {
                has_both_names |= new_name.is_some();
                writer.copy_key(key).ok()?;
            }
        }
    }
    if !renames.is_empty() && !has_both_names {
        renames = vec![format!("{architecture}.*={meant}.*")];
    }
    let mut changes = vec![Flag::Set.into(), Term::Argument(format!("{KEY}={meant}"))];
    changes.extend(renames.into_iter().flat_map(|r| [Flag::Rename.into(), Term::Argument(r)]));
    old.tensors().try_for_each(|tensor| writer.copy_tensor(tensor, tensor.offset())).ok()?;
    let renamed = model.with_first_header(Header::parse_shared(writer.finish().into()).ok()?);

    // A fault that does not depend on the name is reported already, with its own cure.
    let known: HashSet<_> = load_faults(model).into_iter().map(|fault| fault.message).collect();
    let is_new_refusal =
        |fault: &Finding| fault.prevents_loading() && !known.contains(&fault.message);
    (!load_faults(&renamed).iter().any(is_new_refusal)).then_some(changes)
}

/// Other characters may have a meaning in a rename, as `*` has.
fn is_plain(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}
