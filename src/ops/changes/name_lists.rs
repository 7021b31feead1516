//! The keys that list names of tensors, which follow when a tensor is renamed, dropped or taken.

use std::collections::{BTreeSet, HashMap};

use crate::display::Escaped;
use crate::format::{OwnedValue, Value, ValueType};
use crate::model::Model;
use crate::model::edits::TensorChange;
use crate::{Code, Finding};

/// Each other array whose name starts like this has one item for each name of the list.
const EXTRAS: &str = "general.tensor_extra.";
/// The tensors in these lists are stored rotated, in the way that the other keys with this start say.
const ROTATION: &str = "prism.hadamard.";
const LISTS: [&str; 3] = [
    "general.tensor_extra.name",
    "prism.hadamard.weight_names",
    "prism.hadamard.inverse_weight_names",
];

pub(super) type NewValue = (Vec<u8>, Option<OwnedValue>);

/// An item of a list after the changes, with the model and the place that it comes from.
struct Item<'m> {
    name: &'m [u8],
    source: &'m Model,
    index: usize,
}

/// The new values, and the reasons why the model would be wrong with them.
pub(super) fn follow<'m>(
    model: &'m Model,
    donor: Option<&'m Model>,
    changes: &'m [TensorChange],
) -> (Vec<NewValue>, Vec<Finding>) {
    let (mut values, mut objections) = (Vec::new(), Vec::new());
    for list in LISTS {
        let (own, items) = (names_in(model, list), items_after(model, donor, list, changes));
        let taken = items.iter().find(|item| !std::ptr::eq(item.source, model));
        if taken.is_none() && items.iter().map(|item| item.name).eq(own) {
            continue;
        }
        let names = items.iter().map(|item| OwnedValue::String(item.name.into())).collect();
        let names = (!items.is_empty()).then_some(OwnedValue::Array(ValueType::String, names));
        values.push((list.into(), names));

        let mut can_follow = true;
        if list.starts_with(EXTRAS) {
            let sources = [model].into_iter().chain(taken.map(|item| item.source));
            for key in BTreeSet::from_iter(sources.flat_map(|source| keys_under(source, EXTRAS))) {
                let is_column = |source: &Model| {
                    let array = source.get(key).and_then(|value| value.as_array());
                    array.is_some_and(|array| array.len() == names_in(source, list).len())
                };
                if model.get(key).is_some() && !is_column(model) {
                    continue;
                }
                match column(key, &items) {
                    _ if items.is_empty() => values.push((key.into(), None)),
                    Some(column) => values.push((key.into(), Some(column))),
                    None => can_follow &= taken.is_none(),
                }
            }
        } else if let Some(taken) = taken {
            let mut keys = keys_under(model, ROTATION).chain(keys_under(taken.source, ROTATION));
            can_follow = keys.all(|key| model.get(key) == taken.source.get(key));
        }
        objections.extend(taken.filter(|_| !can_follow).map(|item| other_settings(item, list)));
    }
    (values, objections)
}

fn names_in<'m>(model: &'m Model, list: &str) -> Vec<&'m [u8]> {
    let array = model.get(list).and_then(|value| value.as_array());
    let names = array.and_then(|array| array.iter().map(|name| name.as_bytes()).collect());
    names.unwrap_or_default()
}

/// The keys with this start, other than the lists themselves.
fn keys_under<'m>(model: &'m Model, start: &'m str) -> impl Iterator<Item = &'m [u8]> {
    model.keys().into_iter().map(|key| key.name()).filter(|name| {
        name.starts_with(start.as_bytes()) && !LISTS.iter().any(|list| list.as_bytes() == *name)
    })
}

fn items_after<'m>(
    model: &'m Model,
    donor: Option<&'m Model>,
    list: &str,
    changes: &'m [TensorChange],
) -> Vec<Item<'m>> {
    let own = names_in(model, list);
    let by_old_name: HashMap<_, _> =
        changes.iter().filter_map(|change| Some((change.old_name()?, change))).collect();
    let in_donor: HashMap<_, _> =
        donor.map_or(Vec::new(), |donor| names_in(donor, list)).into_iter().zip(0..).collect();
    let from_donor = |change: &'m TensorChange| {
        let index = *in_donor.get(change.donor_name.as_deref()?)?;
        Some(Item { name: change.new_name()?, source: donor?, index })
    };

    let mut items = Vec::new();
    for (index, &name) in own.iter().enumerate() {
        items.extend(match by_old_name.get(name) {
            None => Some(Item { name, source: model, index }),
            Some(change) if change.moves_data() => from_donor(change),
            Some(change) => change.new_name().map(|name| Item { name, source: model, index }),
        });
    }
    let own = BTreeSet::from_iter(own);
    let was_listed = |change: &&TensorChange| change.old_name().is_some_and(|n| own.contains(n));
    items.extend(changes.iter().filter(|change| !was_listed(change)).filter_map(from_donor));
    items
}

/// The array `key` with one value for each item. It is `None` if some item has no such value.
fn column<'m>(key: &[u8], items: &[Item<'m>]) -> Option<OwnedValue> {
    let mut arrays = HashMap::new();
    let value_of = |item: &Item<'m>| {
        let read = || Some(Vec::from_iter(item.source.get(key)?.as_array()?.iter()));
        let array = arrays.entry(std::ptr::from_ref(item.source)).or_insert_with(read);
        let value: Value<'m> = *array.as_ref()?.get(item.index)?;
        Some((value.value_type(), OwnedValue::copy_of(value)))
    };
    let (types, values): (Vec<_>, Vec<_>) = items.iter().map(value_of).collect::<Option<_>>()?;
    let first = *types.first()?;
    types.iter().all(|&kind| kind == first).then_some(OwnedValue::Array(first, values))
}

fn other_settings(taken: &Item<'_>, list: &str) -> Finding {
    let start = if list.starts_with(EXTRAS) { EXTRAS } else { ROTATION };
    let predicate = format!("stores {} in another way than the model", Escaped::name(taken.name));
    Finding::about(&taken.source.label, Code::WouldNotLoad, predicate)
        .detail(format!("That tensor is in {list}, and the two have different {start}* keys."))
        .hint("take the tensor from a model that was converted in the same way")
}
