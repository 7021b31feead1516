//! What happens to one key: it is added, replaced or removed.

use std::collections::{BTreeMap, HashMap};

use super::padding::is_padding;
use crate::format::{Header, Key, OwnedKey, Value};
use crate::record::{Decoder, Encoder};

/// A key with its value before and after a change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyChange {
    /// At least one of the two is there.
    pub(crate) old: Option<OwnedKey>,
    pub(crate) new: Option<OwnedKey>,
    /// If the values are ids of tokens, these are the texts of the old and the new token.
    pub(crate) tokens: [Option<Vec<u8>>; 2],
}

impl KeyChange {
    /// `None` if the key stays as it is.
    pub(crate) fn between(old: Option<Key<'_>>, new: Option<OwnedKey>) -> Option<Self> {
        let is_same = old == new.as_ref().map(OwnedKey::key);
        (!is_same).then(|| Self { old: old.map(OwnedKey::copy_of), new, tokens: [None, None] })
    }

    /// The key's name, which need not be UTF-8.
    pub fn name(&self) -> &[u8] {
        self.new.as_ref().or(self.old.as_ref()).map_or(&[], |key| key.key().name())
    }

    /// `None` if the key is added.
    pub fn old_value(&self) -> Option<Value<'_>> {
        self.old.as_ref().map(|key| key.key().value())
    }

    /// `None` if the key is removed.
    pub fn new_value(&self) -> Option<Value<'_>> {
        self.new.as_ref().map(|key| key.key().value())
    }

    /// Whether this removes a key, and `next` adds its value under another name.
    pub(crate) fn is_renamed_by(&self, next: &Self) -> bool {
        let is_pair = self.new.is_none() && next.old.is_none();
        is_pair && self.old_value().zip(next.new_value()).is_some_and(|(a, b)| a.is_same_as(&b))
    }

    /// The text of the token whose id is the old value, if the key is of that kind.
    pub fn old_token(&self) -> Option<&[u8]> {
        self.tokens[0].as_deref()
    }

    /// The text of the token whose id is the new value, if the key is of that kind.
    pub fn new_token(&self) -> Option<&[u8]> {
        self.tokens[1].as_deref()
    }
}

/// The keys after the changes, without any padding key. A key that is replaced or renamed keeps its
/// place, and new keys come last.
pub(crate) fn with_changes<'k>(
    keys: impl IntoIterator<Item = Key<'k>>,
    changes: &'k [KeyChange],
) -> Vec<Key<'k>> {
    let mut to_place: HashMap<_, _> =
        changes.iter().map(|change| (change.name(), change.new.as_ref())).collect();
    for pair in changes.windows(2).filter(|pair| pair[0].is_renamed_by(&pair[1])) {
        let new = to_place.insert(pair[1].name(), None).flatten();
        to_place.insert(pair[0].name(), new);
    }
    let mut changed = Vec::new();
    for key in keys.into_iter().filter(|key| !is_padding(key.name())) {
        match to_place.get_mut(key.name()) {
            // Taking the new key out drops any repeat of the old one.
            Some(new) => changed.extend(new.take().map(OwnedKey::key)),
            None => changed.push(key),
        }
    }
    changed.extend(changes.iter().filter_map(|change| to_place[change.name()]).map(OwnedKey::key));
    changed
}

/// Whether a key gets another name.
pub(crate) fn renames_a_key(changes: &[KeyChange]) -> bool {
    changes.windows(2).any(|pair| pair[0].is_renamed_by(&pair[1]))
}

/// The changes to those keys of which a later shard has its own copy.
pub(crate) fn changes_for_later_shard(header: &Header, changes: &[KeyChange]) -> Vec<KeyChange> {
    let has_key = |change: &KeyChange| header.get(change.name()).is_some();
    let is_new_name = |at: usize| at > 0 && changes[at - 1].is_renamed_by(&changes[at]);
    let applies = |at: usize| has_key(&changes[at]) || is_new_name(at) && has_key(&changes[at - 1]);
    (0..changes.len()).filter(|&at| applies(at)).map(|at| changes[at].clone()).collect()
}

/// The keys that differ between two headers, sorted by name. The padding key does not count.
pub(crate) fn changes_between(old: &Header, new: &Header) -> Vec<KeyChange> {
    let mut pairs = BTreeMap::<_, [Option<Key<'_>>; 2]>::new();
    for (side, header) in [old, new].into_iter().enumerate() {
        for key in header.keys().filter(|key| !is_padding(key.name())) {
            pairs.entry(key.name()).or_default()[side].get_or_insert(key);
        }
    }
    let differing = pairs.into_values().filter(|[old, new]| old != new);
    differing.filter_map(|[old, new]| KeyChange::between(old, new.map(OwnedKey::copy_of))).collect()
}

pub(crate) fn encode_changes(changes: &[KeyChange]) -> Vec<u8> {
    let mut out = Encoder::default();
    out.list(changes, |out, change| {
        for key in [&change.old, &change.new] {
            out.bytes(key.as_ref().map_or(&[], OwnedKey::as_bytes));
        }
        for token in &change.tokens {
            out.bytes(token.as_deref().unwrap_or_default());
        }
    });
    out.0
}

pub(crate) fn decode_changes(bytes: &[u8]) -> Option<Vec<KeyChange>> {
    let key = |from: &mut Decoder<'_>| match from.bytes()? {
        [] => Some(None),
        bytes => OwnedKey::from_bytes(bytes).map(Some),
    };
    let token = |bytes: &[u8]| (!bytes.is_empty()).then(|| bytes.to_vec());
    Decoder(bytes).list(|from| {
        let (old, new) = (key(from)?, key(from)?);
        let tokens = [token(from.bytes()?), token(from.bytes()?)];
        (old.is_some() || new.is_some()).then_some(KeyChange { old, new, tokens })
    })
}
