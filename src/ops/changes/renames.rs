//! `OLD=NEW`: other names for tensors and keys. All renames are made at once, so two can swap names.

use std::collections::{HashMap, HashSet};

use globset::Glob;

use super::change::Change;
use super::keys::check_may_change;
use super::table::Table;
use crate::check::{missing_tensor, near_keys};
use crate::display::Escaped;
use crate::error::Result;
use crate::format::{Header, Key, OwnedKey, OwnedValue};
use crate::model::Model;
use crate::model::edits::{KeyChange, TensorChange, TensorChangeKind};
use crate::remedy::{Flag, phrase, verb};
use crate::{Code, Error, Finding};

/// Each `*` of `old` stands for any text, which takes the place of the same `*` in `new`.
#[derive(Clone, Copy)]
pub(crate) struct Rename<'a> {
    pub old: &'a str,
    pub new: &'a str,
}

impl<'a> Rename<'a> {
    pub fn among(changes: &'a [Change]) -> Vec<Self> {
        let rename = |change: &'a Change| match change {
            Change::Rename { old, new } => Some(Self { old, new }),
            _ => None,
        };
        changes.iter().filter_map(rename).collect()
    }

    pub fn check(self) -> Result<(), Finding> {
        let stars = |text: &str| text.matches('*').count();
        let (fault, hint) = if self.old.is_empty() || self.new.is_empty() {
            ("lacks a name", "write OLD=NEW")
        } else if [self.old, self.new].iter().any(|name| name.trim() != *name) {
            ("has a space at the start or the end of a name", "write OLD=NEW without spaces")
        } else if stars(self.old) != stars(self.new) {
            ("must have as many * after the = as before it", "for example: 'gptoss.*=gpt-oss.*'")
        } else {
            return Ok(());
        };
        let (old, new) = (Escaped::name(self.old.as_bytes()), Escaped::name(self.new.as_bytes()));
        Err(Finding::error(Code::Usage, format!("the rename '{old}={new}' {fault}")).hint(hint))
    }

    /// The new name, if `name` is meant. Each `*` but the last takes as little as it can.
    pub fn apply(self, name: &[u8]) -> Option<Vec<u8>> {
        let old_parts: Vec<_> = self.old.split('*').map(str::as_bytes).collect();
        let mut new_parts = self.new.split('*').map(str::as_bytes);
        let mut rest = name.strip_prefix(old_parts[0])?;
        let mut renamed = new_parts.next()?.to_vec();
        for ((index, old), new) in old_parts.iter().enumerate().skip(1).zip(new_parts) {
            let is_last = index + 1 == old_parts.len();
            let len = if is_last {
                rest.strip_suffix(*old)?.len()
            } else {
                memchr::memmem::find(rest, old)?
            };
            renamed.extend([&rest[..len], new].concat());
            rest = &rest[len + old.len()..];
        }
        rest.is_empty().then_some(renamed)
    }

    /// Whether the model has such a name, or has been renamed in this way.
    pub fn fits(self, model: &Model) -> bool {
        model.shards.iter().any(|shard| self.fits_header(&shard.header)) || self.was_made(model)
    }

    fn fits_header(self, header: &Header) -> bool {
        header.keys().any(|key| self.apply(key.name()).is_some())
            || header.tensors().any(|tensor| self.apply(tensor.name()).is_some())
    }

    /// Whether an earlier edit has made this very rename. The same command must succeed a second
    /// time, because that is how an edit is resumed.
    fn was_made(self, model: &Model) -> bool {
        model.edits.values().any(|record| {
            let Some(now) = record.header_of(&record.after) else { return false };
            let keys: HashSet<_> = now.keys().map(|key| key.name()).collect();
            let earlier = [record.original_header(), record.header_of(&record.before)];
            earlier.iter().flatten().any(|old| {
                let mut new_keys = old.keys().filter_map(|key| self.apply(key.name()));
                let mut tensors = old.tensors().zip(now.tensors());
                new_keys.any(|name| keys.contains(&name[..]))
                    || tensors
                        .any(|(old, now)| self.apply(old.name()).as_deref() == Some(now.name()))
            })
        })
    }

    fn matches_nothing(self, model: &Model) -> Finding {
        let (path, old) = (Escaped::path(&model.label), Escaped::name(self.old.as_bytes()));
        let mut message = format!("no tensor or key in {path} matches '{old}'");
        if !self.old.contains('*') {
            let is_like_a_tensor = self.old.ends_with(".weight") || self.old.ends_with(".bias");
            if is_like_a_tensor {
                message = missing_tensor(model, self.old.as_bytes()).message;
            } else if let Some(near) = near_keys(model, self.old.as_bytes()).first() {
                message += &format!("; did you mean {near}?");
            }
        }
        let lists = phrase![" lists the names with ", Flag::Tensors, " or ", Flag::Metadata];
        Finding::error(Code::Usage, message).in_file(&model.label).hint(phrase![
            "OLD must fit the whole name; ",
            verb("inspect"),
            lists
        ])
    }
}

/// Renames the rows, and returns the changes to `keys`. Of several renames that fit a name, the first
/// is used.
pub(super) fn rename(
    model: &Model,
    renames: &[Rename<'_>],
    keys: &[Key<'_>],
    table: &mut Table<'_>,
) -> Result<Vec<KeyChange>> {
    Error::unless_empty(renames.iter().filter_map(|rename| rename.check().err()).collect())?;
    let (mut problems, mut of_keys) = (Vec::new(), Vec::new());
    for &rename in renames {
        let fits_a_tensor = table.kept().any(|row| rename.apply(&row.name).is_some());
        let fits_a_key = keys.iter().any(|key| rename.apply(key.name()).is_some());
        // A prefix for every tensor is written as `*=model.*`, and is not meant for the keys.
        if !(fits_a_tensor && rename.old.starts_with('*')) {
            of_keys.push(rename);
        }
        if !fits_a_tensor && !fits_a_key && !rename.was_made(model) {
            problems.push(rename.matches_nothing(model));
        }
    }
    problems.extend(rename_tensors(model, renames, table).err());
    let changes = rename_keys(model, &of_keys, keys).map_err(|problem| problems.push(problem));
    Error::unless_empty(problems).map(|()| changes.unwrap_or_default())
}

/// Whether the same `changes` would rename or remove a name that their renames have given.
pub(crate) fn would_rename_again(
    changes: &[Change],
    keys: &[KeyChange],
    tensors: &[TensorChange],
) -> bool {
    let renames = Rename::among(changes);
    let new_keys = keys.iter().filter(|key| key.new_value().is_some()).map(KeyChange::name);
    let is_removed = |name: &[u8]| {
        let name = String::from_utf8_lossy(name);
        changes.iter().any(|change| match change {
            Change::Remove(pattern) => {
                *pattern == name
                    || Glob::new(pattern).is_ok_and(|it| it.compile_matcher().is_match(&*name))
            }
            _ => false,
        })
    };
    let mut new_names = tensors.iter().filter_map(TensorChange::new_name).chain(new_keys.clone());
    !renames.is_empty()
        && (new_names.any(|name| new_name(&renames, name).is_some())
            || new_keys.clone().any(is_removed))
}

fn new_name(renames: &[Rename<'_>], name: &[u8]) -> Option<Vec<u8>> {
    renames.iter().find_map(|rename| rename.apply(name)).filter(|new| new != name)
}

fn rename_tensors(
    model: &Model,
    renames: &[Rename<'_>],
    table: &mut Table<'_>,
) -> Result<(), Finding> {
    for row in table.kept_mut() {
        if let Some(new) = new_name(renames, &row.name) {
            check_is_not_empty(&row.name, &new)?;
            (row.name, row.kind) = (new.into(), Some(TensorChangeKind::Renamed));
        }
    }
    match first_repeat(table.kept().map(|row| &*row.name)) {
        Some(name) => Err(name_exists(model, "tensors", name, Flag::Drop)),
        None => Ok(()),
    }
}

/// Each key that goes is followed by the one that takes its place.
fn rename_keys(
    model: &Model,
    renames: &[Rename<'_>],
    keys: &[Key<'_>],
) -> Result<Vec<KeyChange>, Finding> {
    let (mut renamed, mut staying) = (Vec::new(), HashSet::new());
    let mut by_name = HashMap::new();
    for &key in keys {
        // Of a key that the file has twice, the first is the one that counts.
        if by_name.contains_key(key.name()) {
            continue;
        }
        by_name.insert(key.name(), key);
        let Some(name) = new_name(renames, key.name()) else {
            staying.insert(key.name());
            continue;
        };
        check_is_not_empty(key.name(), &name)?;
        check_may_change(key.name())?;
        check_may_change(&name)?;
        let value = OwnedValue::copy_of(key.value());
        let new =
            OwnedKey::new(model.shards[0].header.encoding(), &name, &value).map_err(|error| {
                let message = format!("{} cannot be renamed: {error}", Escaped::name(key.name()));
                Finding::error(Code::Usage, message).hint("use a shorter name")
            })?;
        renamed.push((key, new));
    }
    let new_names = renamed.iter().map(|(_, new)| new.key().name());
    if let Some(name) = first_repeat(staying.into_iter().chain(new_names.clone())) {
        return Err(name_exists(model, "keys", name, Flag::Remove));
    }

    let new_names: HashSet<_> = new_names.collect();
    let mut changes = Vec::new();
    for (old, new) in &renamed {
        if !new_names.contains(old.name()) {
            changes.extend(KeyChange::between(Some(*old), None));
        }
        changes
            .extend(KeyChange::between(by_name.get(new.key().name()).copied(), Some(new.clone())));
    }
    Ok(changes)
}

fn check_is_not_empty(old: &[u8], new: &[u8]) -> Result<(), Finding> {
    if !new.is_empty() {
        return Ok(());
    }
    let message = format!("'{}' would get an empty name", Escaped::name(old));
    Err(Finding::error(Code::Usage, message).hint("put some text beside the * after the ="))
}

fn first_repeat<'n>(mut names: impl Iterator<Item = &'n [u8]>) -> Option<&'n [u8]> {
    let mut seen = HashSet::new();
    names.find(|name| !seen.insert(*name))
}

fn name_exists(model: &Model, things: &str, name: &[u8], to_remove: Flag) -> Finding {
    let predicate = format!("would have two {things} with the name '{}'", Escaped::name(name));
    Finding::about(&model.label, Code::Usage, predicate)
        .hint(phrase!["choose another name, or remove the one that has it now with ", to_remove])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_star_carries_its_text_over() {
        for (old, new, name, expected) in [
            ("a", "b", "a", Some("b")),
            ("a", "b", "ab", None),
            ("gptoss.*", "gpt-oss.*", "gptoss.rope.base", Some("gpt-oss.rope.base")),
            ("*.out.*", "*.output.*", "blk.1.out.bias", Some("blk.1.output.bias")),
            ("*.w", "*.weight", "a.w.w", Some("a.w.weight")),
            ("a*a", "b*b", "a", None),
            ("*", "model.*", "x", Some("model.x")),
        ] {
            let found = Rename { old, new }.apply(name.as_bytes());
            assert_eq!(found.as_deref(), expected.map(str::as_bytes), "{old}={new} on {name}");
        }
    }
}
