//! Keeps a template within its budget of time and memory.
//!
//! minijinja charges for steps, and for the data that a template makes. It does not charge for all
//! work on data that exists, such as comparing two lists that hold another list many times. So a
//! template also pays for the whole size of a value each time that it takes the value in hand.

use minijinja::value::ValueKind;
use minijinja::{Error, ErrorKind, State, Value};

use super::watched::Watched;

/// The budget for one prompt: this many steps, or 64 bytes of data for each. Real templates need
/// up to a fiftieth of it.
pub(super) const FUEL: u64 = 500_000;
/// The limit for a prompt, and for each string on the way to it. The conversations are a few lines
/// long, and the longest built-in system prompts have some kB.
pub(super) const LONGEST_TEXT: usize = 256 << 10;
/// llama.cpp cannot print a value that is nested more deeply than this.
const DEEPEST: usize = 128;

/// The names of the two filters below. No template can write them.
pub(super) const PAY: &str = "(pay)";
pub(super) const STORE: &str = "(store)";

/// Pays for a value, and gives it back.
pub(super) fn pay(state: &State<'_, '_>, value: Value) -> Result<Value, Error> {
    walk(state, &value, 0, true)?;
    // A lazy list would do all the work of the lists that it is made from, at each use.
    if value.kind() == ValueKind::Iterable {
        return Ok(value.try_iter()?.collect());
    }
    Ok(value)
}

/// The same for a value that goes into a namespace. A namespace is the only value that can change, so
/// no value can hold itself unless a namespace holds a namespace.
pub(super) fn store(state: &State<'_, '_>, value: Value) -> Result<Value, Error> {
    walk(state, &value, 0, false)?;
    Ok(value)
}

fn walk(
    state: &State<'_, '_>,
    value: &Value,
    depth: usize,
    may_be_namespace: bool,
) -> Result<(), Error> {
    let len = value.as_str().map_or(0, str::len);
    if depth > DEEPEST || len > LONGEST_TEXT {
        return Err(ErrorKind::OutOfFuel.into());
    }
    state.consume_fuel(1 + len as u64 / 64)?;
    let Some(object) = value.as_object().filter(|object| !object.is::<Watched>()) else {
        return Ok(());
    };
    if !may_be_namespace && object.type_name().ends_with("::Namespace") {
        return Err(Error::new(ErrorKind::InvalidOperation, "a namespace holds a namespace"));
    }
    let mut walk_inner = |inner: Value| walk(state, &inner, depth + 1, may_be_namespace);
    match value.kind() {
        ValueKind::Map => {
            let pairs = object.try_iter_pairs().into_iter().flatten();
            pairs.flat_map(|(key, item)| [key, item]).try_for_each(walk_inner)
        }
        ValueKind::Seq | ValueKind::Iterable => value.try_iter()?.try_for_each(&mut walk_inner),
        _ => Ok(()),
    }
}
