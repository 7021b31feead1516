//! Reads the keys that decide the size of a cache, as llama.cpp reads them.

use crate::check::metadata::natural;
use crate::format::{Header, Value};
use crate::remedy::Phrase;

/// llama.cpp refuses a model with more.
const MOST_LAYERS: u64 = 512;

/// An error is the reason why a size is not known.
pub(super) type OrUnknown<T> = Result<T, Phrase>;

/// The keys of a model's architecture.
pub(super) struct Hyperparameters<'m> {
    headers: &'m [&'m Header],
    pub architecture: &'m str,
    /// This counts the layers for predicting several tokens too.
    pub all_layers: usize,
}

impl<'m> Hyperparameters<'m> {
    pub fn of(headers: &'m [&'m Header]) -> OrUnknown<Self> {
        let architecture = headers.iter().find_map(|header| header.get("general.architecture"));
        let architecture = architecture.and_then(|value| value.as_str());
        let architecture = architecture.ok_or("the model names no architecture")?;
        let mut keys = Self { headers, architecture, all_layers: 0 };
        let layers = keys.number("block_count")?;
        if !(1..=MOST_LAYERS).contains(&layers) {
            return Err(keys.unusable("block_count"));
        }
        keys.all_layers = layers as usize;
        Ok(keys)
    }

    pub fn get(&self, name: &str) -> Option<Value<'m>> {
        let key = format!("{}.{name}", self.architecture);
        self.headers.iter().find_map(|header| header.get(&key))
    }

    pub fn unusable(&self, name: &str) -> Phrase {
        let key = format!("{}.{name}", self.architecture);
        let key = Value::String(key.as_bytes());
        format!("the key {key} is missing, or has a value that cannot be used").into()
    }

    pub fn number(&self, name: &str) -> OrUnknown<u64> {
        self.get(name).and_then(as_number).ok_or_else(|| self.unusable(name))
    }

    pub fn number_or(&self, name: &str, default: u64) -> OrUnknown<u64> {
        if self.get(name).is_some() { self.number(name) } else { Ok(default) }
    }

    /// One number for each layer, from an array or from one number for all. An array that is too
    /// short is filled with zeros. It is `None` if the model lacks the key.
    pub fn per_layer(&self, name: &str) -> OrUnknown<Option<Vec<u64>>> {
        let Some(value) = self.get(name) else { return Ok(None) };
        let numbers = match value.as_array() {
            Some(array) => array.iter().take(self.all_layers).map(as_number).collect(),
            None => as_number(value).map(|number| vec![number; self.all_layers]),
        };
        let mut numbers: Vec<_> = numbers.ok_or_else(|| self.unusable(name))?;
        numbers.resize(self.all_layers, 0);
        Ok(Some(numbers))
    }

    pub fn flags(&self, name: &str) -> OrUnknown<Option<Vec<bool>>> {
        Ok(self.per_layer(name)?.map(|numbers| numbers.iter().map(|&number| number != 0).collect()))
    }
}

/// llama.cpp keeps these in 32 bits, so a product of three cannot overflow 128.
fn as_number(value: Value<'_>) -> Option<u64> {
    natural(value).filter(|&number| number <= u32::MAX.into())
}
