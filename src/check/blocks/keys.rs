//! The keys that follow the blocks.

use super::numbers::{BLOCK_COUNT, BlockOrigin, Layout, MTP_COUNT, Stack};
use super::rules::BlockKey;
use crate::format::{OwnedValue, Value, ValueType};
use crate::model::Model;

/// A key's name and its new value, or `None` if it goes.
pub(super) type KeyChange = (Vec<u8>, Option<OwnedValue>);

/// Why a key has no right value in the result.
pub(super) enum Obstacle {
    NamesDroppedBlock(u32),
    /// The key says nothing, or nothing that fits, about this block of the donor.
    LacksDonorsBlock(u32),
}

/// The keys that must change for the result to have these blocks. Each keeps its type. A key that
/// cannot follow is left as it is, and is one of the `objections`.
pub(crate) fn keys_for(
    model: &Model,
    donor: Option<&Model>,
    blocks: &[BlockOrigin],
) -> Vec<KeyChange> {
    follow(Layout::new(model, donor, blocks)).0
}

/// The changes, and the keys that cannot follow.
pub(super) fn follow(layout: Layout<'_>) -> (Vec<KeyChange>, Vec<(BlockKey, Obstacle)>) {
    let (mut changes, mut obstacles) = (Vec::new(), Vec::new());
    if layout.is_unchanged() {
        return (changes, obstacles);
    }
    let facts = layout.own.facts();
    let mut change = |key: &str, new: Option<OwnedValue>| {
        if facts.value(key).map(OwnedValue::copy_of) != new {
            changes.push((facts.key(key).into_bytes(), new));
        }
    };
    if let Some(count) = facts.value(BLOCK_COUNT) {
        change(BLOCK_COUNT, Some(number_like(count, layout.blocks.len() as u64)));
    }
    let heads = (layout.blocks.len() - layout.trunk().count()) as u64;
    if heads > 0 {
        let of_donor = layout.donor.and_then(|donor| donor.facts().value(MTP_COUNT));
        let like = facts.value(MTP_COUNT).or(of_donor).unwrap_or(Value::U32(0));
        change(MTP_COUNT, Some(number_like(like, heads)));
    } else if layout.own.trunk < layout.own.count {
        change(MTP_COUNT, None);
    }
    for key in BlockKey::all() {
        let Some(old) = facts.value(key.name()) else { continue };
        match new_value(key, old, layout) {
            Ok(new) => change(key.name(), Some(new)),
            Err(obstacle) => obstacles.push((key, obstacle)),
        }
    }
    (changes, obstacles)
}

fn new_value(key: BlockKey, old: Value<'_>, layout: Layout<'_>) -> Result<OwnedValue, Obstacle> {
    if key.is("for-each-block") {
        return for_each_block(key, old, layout);
    }
    if key.is("names-blocks") {
        let own = |item| renumbered(item, BlockOrigin::Own, layout);
        let Value::Array(array) = old else { return own(old) };
        let items = array.iter().map(own).filter(|item| item.is_ok() || !key.is("may-shrink"));
        return Ok(OwnedValue::Array(array.item_type(), items.collect::<Result<_, _>>()?));
    }
    let Some(count) = old.as_u64() else { return Ok(OwnedValue::copy_of(old)) };
    let counted = if key.is("counts-first") {
        0..count
    } else {
        let end = u64::from(layout.own.trunk);
        end.saturating_sub(count)..end
    };
    let dropped = layout.dropped().into_iter().filter(|&block| counted.contains(&block.into()));
    Ok(number_like(old, count - dropped.count() as u64))
}

/// What a key says about each block of one model.
struct Items<'m> {
    value: Value<'m>,
    /// The items of an array. A single value has none.
    all: Vec<Value<'m>>,
    stride: usize,
}

impl<'m> Items<'m> {
    fn of(key: BlockKey, stack: Stack<'m>) -> Option<Self> {
        let value = stack.facts().value(key.name())?;
        let stride = key.stride().and_then(|stride| stack.facts().number(stride));
        let all = Vec::from_iter(value.as_array().into_iter().flatten());
        Some(Self { value, stride: stride.unwrap_or(1).clamp(1, u16::MAX.into()) as usize, all })
    }

    fn of_block(&self, key: BlockKey, block: u32) -> &[Value<'m>] {
        match self.value {
            Value::Array(_) => self.all.chunks(self.stride).nth(block as usize).unwrap_or_default(),
            _ if key.is("or-one-for-all") => std::slice::from_ref(&self.value),
            _ => &[],
        }
    }

    /// llama.cpp lets some arrays be longer than the model.
    fn beyond(&self, blocks: u32) -> &[Value<'m>] {
        self.all.get((blocks as usize).saturating_mul(self.stride)..).unwrap_or_default()
    }
}

fn for_each_block(
    key: BlockKey,
    old: Value<'_>,
    layout: Layout<'_>,
) -> Result<OwnedValue, Obstacle> {
    let is_array = old.as_array().is_some();
    let has_items = old.as_array().map_or(key.is("or-one-for-all"), |array| !array.is_empty());
    let Some(own) = Items::of(key, layout.own).filter(|_| has_items) else {
        return Ok(OwnedValue::copy_of(old));
    };
    let donors = layout.used_donor().and_then(|donor| Items::of(key, donor));
    let has_donors_array = is_array && donors.as_ref().is_some_and(|donors| !donors.all.is_empty());
    let item_type = old.as_array().map_or(old.value_type(), |array| array.item_type());
    let mut items = Vec::new();
    for &block in layout.blocks {
        let is_head = layout.head_number(block).is_some();
        let (of_block, origin): (_, fn(u32) -> BlockOrigin) = match block {
            BlockOrigin::Own(number) => (own.of_block(key, number), BlockOrigin::Own),
            BlockOrigin::Donor(_) if is_head && key.is("trunk-only") && !has_donors_array => {
                continue;
            }
            BlockOrigin::Donor(number) => {
                let found = donors.as_ref().map_or(&[][..], |donors| donors.of_block(key, number));
                // An array of this kind may end with the trunk.
                let may_be_absent = is_head && (key.is("trunk-only") || !key.is("or-one-for-all"));
                let fits = |item: &Value<'_>| converted(*item, item_type).is_some();
                if (found.is_empty() && !may_be_absent) || !found.iter().all(fits) {
                    return Err(Obstacle::LacksDonorsBlock(number));
                }
                (found, BlockOrigin::Donor)
            }
        };
        for &item in of_block {
            if is_array && key.is("names-blocks") {
                items.push(renumbered(item, origin, layout)?);
            } else {
                items.extend(converted(item, item_type));
            }
        }
    }
    let single = OwnedValue::copy_of(old);
    if !is_array && items.iter().all(|item| *item == single) {
        return Ok(single);
    }
    // Items beyond the model's last block were meant for the blocks that the donor now brings.
    let beyond = match (&donors, layout.donor) {
        (Some(donors), Some(donor)) => donors.beyond(donor.count),
        _ => own.beyond(layout.own.count),
    };
    items.extend(beyond.iter().filter_map(|&item| converted(item, item_type)));
    Ok(OwnedValue::Array(item_type, items))
}

/// The new number of the block that a value names. A value such as -1 names none, and stays.
fn renumbered(
    value: Value<'_>,
    origin: fn(u32) -> BlockOrigin,
    layout: Layout<'_>,
) -> Result<OwnedValue, Obstacle> {
    let number = value.as_u64().and_then(|number| u32::try_from(number).ok());
    let Some(block) = number else { return Ok(OwnedValue::copy_of(value)) };
    // A block of the donor may name one that both models have.
    match layout.place_of(origin(block)).or(layout.place_of(BlockOrigin::Own(block))) {
        Some(place) => Ok(number_like(value, place.into())),
        None if block >= layout.own.count => Ok(OwnedValue::copy_of(value)),
        None => Err(Obstacle::NamesDroppedBlock(block)),
    }
}

/// The same value in another type, if that can hold it.
fn converted(value: Value<'_>, to: ValueType) -> Option<OwnedValue> {
    if value.value_type() == to {
        return Some(OwnedValue::copy_of(value));
    }
    integer(to, value.as_bool().map(u64::from).or(value.as_u64())?)
}

/// The number in the type of another value, or in a type that is wide enough.
fn number_like(other: Value<'_>, number: u64) -> OwnedValue {
    let wider = || integer(ValueType::U32, number);
    integer(other.value_type(), number)
        .or_else(wider)
        .unwrap_or(OwnedValue::Fixed(Value::U64(number)))
}

fn integer(value_type: ValueType, number: u64) -> Option<OwnedValue> {
    Some(OwnedValue::Fixed(match value_type {
        ValueType::Bool if number < 2 => Value::Bool(number == 1),
        ValueType::U8 => Value::U8(number.try_into().ok()?),
        ValueType::I8 => Value::I8(number.try_into().ok()?),
        ValueType::U16 => Value::U16(number.try_into().ok()?),
        ValueType::I16 => Value::I16(number.try_into().ok()?),
        ValueType::U32 => Value::U32(number.try_into().ok()?),
        ValueType::I32 => Value::I32(number.try_into().ok()?),
        ValueType::U64 => Value::U64(number),
        ValueType::I64 => Value::I64(number.try_into().ok()?),
        _ => return None,
    }))
}
