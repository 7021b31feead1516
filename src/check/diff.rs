//! What differs between the headers of two models, however each is sharded.

use std::collections::HashMap;

use super::values::Distance;
use crate::format::difference::is_same;
use crate::format::{Key, OwnedKey, TensorType, is_split_key};
use crate::model::edits::KeyChange;
use crate::model::edits::padding::is_padding;
use crate::model::{Model, TensorRef};

/// The keys and tensors in which two models differ. The first model is `a`, and has the old values.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Differences {
    /// In the order of `a`, and then the keys that only `b` has.
    pub keys: Vec<KeyChange>,
    /// In the order of `a`, and then the tensors that only `b` has.
    pub tensors: Vec<TensorDifference>,
}

/// A tensor that is not the same in two models.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TensorDifference {
    /// The name as stored, which need not be UTF-8.
    pub name: Vec<u8>,
    /// `None` if the first model lacks it.
    pub a: Option<TensorForm>,
    /// `None` if the second model lacks it.
    pub b: Option<TensorForm>,
    /// How far the values are apart, if the data was compared and both sides can be decoded.
    pub distance: Option<Distance>,
}

impl TensorDifference {
    /// A number by which the worst tensors can be put first. It is the relative error, if there is one.
    pub fn badness(&self) -> f64 {
        match self.distance {
            Some(distance) if distance.not_finite() > 0 => f64::INFINITY,
            Some(distance) if distance.max_error() == Some(0.0) => 0.0,
            Some(distance) => distance.relative_error().unwrap_or(f64::MAX),
            None => -1.0,
        }
    }

    pub(crate) fn between(name: &[u8], a: Option<TensorRef<'_>>, b: Option<TensorRef<'_>>) -> Self {
        Self {
            name: name.to_vec(),
            a: a.map(TensorForm::of),
            b: b.map(TensorForm::of),
            distance: None,
        }
    }
}

/// The type and the shape of a tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TensorForm {
    /// How its elements are stored.
    pub tensor_type: TensorType,
    /// The shape in file order: the row length first.
    pub dims: Vec<u64>,
    /// The size of its data.
    pub bytes: u64,
}

impl TensorForm {
    pub(crate) fn of(TensorRef { entry, slot, .. }: TensorRef<'_>) -> Self {
        Self { tensor_type: entry.tensor_type(), dims: entry.dims().collect(), bytes: slot.bytes() }
    }
}

impl Differences {
    /// Whether nothing differs.
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.tensors.is_empty()
    }

    pub(crate) fn between(a: &Model, b: &Model) -> Self {
        let mut tensors = Vec::new();
        let mut add = |name, a, b| tensors.push(TensorDifference::between(name, a, b));
        for ours in a.placed_tensors() {
            let theirs = b.tensor(ours.entry.name());
            if !theirs.is_some_and(|theirs| theirs.entry.describes_same(&ours.entry)) {
                add(ours.entry.name(), Some(ours), theirs);
            }
        }
        for theirs in b.placed_tensors().filter(|t| a.tensor(t.entry.name()).is_none()) {
            add(theirs.entry.name(), None, Some(theirs));
        }
        Self { keys: key_differences(a.keys(), b.keys()), tensors }
    }
}

pub(crate) fn key_differences<'k>(
    a: impl IntoIterator<Item = Key<'k>>,
    b: impl IntoIterator<Item = Key<'k>>,
) -> Vec<KeyChange> {
    let pairs = differing_keys(a, b).into_iter();
    pairs.filter_map(|(old, new)| KeyChange::between(old, new.map(OwnedKey::copy_of))).collect()
}

/// The pairs of keys that differ. Keys about the sharding and the padding key do not count.
pub(super) fn differing_keys<'k>(
    a: impl IntoIterator<Item = Key<'k>>,
    b: impl IntoIterator<Item = Key<'k>>,
) -> Vec<(Option<Key<'k>>, Option<Key<'k>>)> {
    let b: Vec<_> = b.into_iter().filter(is_about_model).collect();
    let mut unmatched = HashMap::<_, Vec<usize>>::new();
    for (index, key) in b.iter().enumerate().rev() {
        unmatched.entry(key.name()).or_default().push(index);
    }
    let mut pairs = Vec::new();
    for key in a.into_iter().filter(is_about_model) {
        let twin = unmatched.get_mut(key.name()).and_then(Vec::pop).map(|index| b[index]);
        // Between versions and byte orders, the bytes of a key differ where its value does not.
        if !twin.is_some_and(|twin| twin == key || is_same(twin.value(), key.value())) {
            pairs.push((Some(key), twin));
        }
    }
    let mut only_in_b: Vec<_> = unmatched.into_values().flatten().collect();
    only_in_b.sort_unstable();
    pairs.extend(only_in_b.into_iter().map(|index| (None, Some(b[index]))));
    pairs
}

pub(crate) fn is_about_model(key: &Key<'_>) -> bool {
    !is_split_key(key.name()) && !is_padding(key.name())
}

/// To ggml, a dim that is absent is 1.
pub(crate) fn same_to_ggml(a: &[u64], b: &[u64]) -> bool {
    (0..a.len().max(b.len())).all(|at| a.get(at).unwrap_or(&1) == b.get(at).unwrap_or(&1))
}
