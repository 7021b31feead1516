//! Reads the keys of a model's architecture. An error is the reason why a size is not known.

use crate::format::Value;
use crate::model::Model;
use crate::remedy::Phrase;

/// llama.cpp refuses a model with more.
const MOST_LAYERS: u64 = 512;

pub(super) type OrUnknown<T> = Result<T, Phrase>;

pub(super) struct Hyperparameters<'m> {
    model: &'m Model,
    pub architecture: &'m str,
    /// This counts the layers for predicting several tokens too.
    pub all_layers: usize,
}

impl<'m> Hyperparameters<'m> {
    pub fn of(model: &'m Model) -> OrUnknown<Self> {
        let architecture = model.get("general.architecture").and_then(|value| value.as_str());
        let architecture = architecture.ok_or("the model names no architecture")?;
        let mut keys = Self { model, architecture, all_layers: 0 };
        let layers = keys.number("block_count")?;
        if !(1..=MOST_LAYERS).contains(&layers) {
            return Err(keys.unusable("block_count"));
        }
        keys.all_layers = layers as usize;
        Ok(keys)
    }

    pub fn get(&self, name: &str) -> Option<Value<'m>> {
        self.model.get(format!("{}.{name}", self.architecture))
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
    value.as_bool().map(u64::from).or(value.as_u64()).filter(|&number| number <= u32::MAX.into())
}
