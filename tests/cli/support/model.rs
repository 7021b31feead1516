//! A second GGUF writer that shares no code with the product, so the two can check each other.

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// A type id, and the value's bits.
    Number(u32, u64),
    String(Vec<u8>),
    Array(u32, Vec<Value>),
}

pub const U16: u32 = 2;
pub const U32: u32 = 4;
pub const I32: u32 = 5;

/// By type id; 0 for strings and arrays.
pub const WIDTHS: [usize; 13] = [1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8];

impl Value {
    pub fn type_id(&self) -> u32 {
        match self {
            Self::Number(id, _) => *id,
            Self::String(_) => 8,
            Self::Array(..) => 9,
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl From<u32> for Value {
    fn from(number: u32) -> Self {
        Self::Number(U32, number.into())
    }
}

#[derive(Clone, Debug)]
pub struct Tensor {
    pub name: Vec<u8>,
    pub dims: Vec<u64>,
    pub type_id: u32,
    pub data: Vec<u8>,
    /// Stored instead of the true offset.
    pub false_offset: Option<u64>,
}

impl Tensor {
    /// The data has no zero byte, and differs from name to name.
    pub fn new(name: &str, dims: &[u64], type_id: u32, len: usize) -> Self {
        let seed = name.bytes().fold(7, |seed: usize, byte| (seed * 31 + usize::from(byte)) % 9973);
        let data = (0..len).map(|at| 1 + ((seed + at * 13 + at / 61) % 63) as u8).collect();
        Self { name: name.into(), dims: dims.into(), type_id, data, false_offset: None }
    }

    /// An F32 tensor with these values.
    pub fn of_values(name: &str, values: &[f32]) -> Self {
        let data = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        Self { data, ..Self::new(name, &[values.len() as u64], 0, 0) }
    }

    pub fn floats(name: &str, count: usize) -> Self {
        Self::new(name, &[count as u64], 0, 4 * count)
    }

    /// Like real weights, these floats have no repeats that a file system could compress.
    pub fn noise(name: &str, count: usize) -> Self {
        let mut tensor = Self::floats(name, count);
        let mut state = 1u64;
        for byte in &mut tensor.data {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(u64::from(*byte));
            *byte = 1 + ((state >> 40) % 63) as u8;
        }
        tensor
    }
}

#[derive(Clone, Debug)]
pub struct Model {
    pub version: u32,
    pub big_endian: bool,
    /// What the data is laid out at, whatever the keys say.
    pub alignment: usize,
    pub keys: Vec<(Vec<u8>, Value)>,
    pub tensors: Vec<Tensor>,
}

impl Model {
    pub fn new(tensors: Vec<Tensor>) -> Self {
        let model = Self { version: 3, big_endian: false, alignment: 32, keys: vec![], tensors };
        // The `loader` check has no rules for this architecture, so any tensors will do.
        model.with_key("general.architecture", "made-up")
    }

    /// `count` float tensors, of which none fills its slot.
    pub fn of(count: usize) -> Self {
        Self::new((0..count).map(|n| Tensor::floats(&format!("t{n}"), 33 + 8 * (n % 5))).collect())
    }

    pub fn with_key(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.set(name, value);
        self
    }

    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        match self.keys.iter_mut().find(|key| key.0 == name.as_bytes()) {
            Some(key) => key.1 = value.into(),
            None => self.keys.push((name.into(), value.into())),
        }
    }

    pub fn unset(&mut self, name: &str) {
        self.keys.retain(|key| key.0 != name.as_bytes());
    }

    pub fn aligned(self, alignment: usize) -> Self {
        Self { alignment, ..self.with_key("general.alignment", alignment as u32) }
    }

    /// Shards with these numbers of tensors, keyed as llama-gguf-split does it, except that each
    /// repeats `general.alignment`.
    pub fn split(&self, counts: &[usize]) -> Vec<Model> {
        let mut rest = &self.tensors[..];
        let shard = |(number, &count): (usize, &usize)| {
            let keys = self.keys.iter().filter(|key| number == 0 || key.0 == b"general.alignment");
            let tensors = rest.split_off(..count).unwrap().to_vec();
            Model { keys: keys.cloned().collect(), tensors, ..*self }
                .with_key("split.no", Value::Number(U16, number as u64))
                .with_key("split.tensors.count", Value::Number(I32, self.tensors.len() as u64))
                .with_key("split.count", Value::Number(U16, counts.len() as u64))
        };
        counts.iter().enumerate().map(shard).collect()
    }

    pub fn header(&self) -> Vec<u8> {
        let mut out = b"GGUF".to_vec();
        self.number(&mut out, self.version.into(), 4);
        self.count(&mut out, self.tensors.len() as u64);
        self.count(&mut out, self.keys.len() as u64);
        for (name, value) in &self.keys {
            self.string(&mut out, name);
            self.number(&mut out, value.type_id().into(), 4);
            self.value(&mut out, value);
        }
        let mut offset = 0;
        for tensor in &self.tensors {
            self.string(&mut out, &tensor.name);
            self.number(&mut out, tensor.dims.len() as u64, 4);
            tensor.dims.iter().for_each(|&dim| self.count(&mut out, dim));
            self.number(&mut out, tensor.type_id.into(), 4);
            self.number(&mut out, tensor.false_offset.unwrap_or(offset), 8);
            offset += tensor.data.len().next_multiple_of(self.alignment) as u64;
        }
        out
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut out = self.unpadded();
        out.resize(out.len().next_multiple_of(self.alignment), 0);
        out
    }

    /// Without the padding at the very end.
    pub fn unpadded(&self) -> Vec<u8> {
        let mut out = self.header();
        for tensor in self.tensors.iter().filter(|tensor| !tensor.data.is_empty()) {
            out.resize(out.len().next_multiple_of(self.alignment), 0);
            out.extend(&tensor.data);
        }
        out
    }

    fn value(&self, out: &mut Vec<u8>, value: &Value) {
        match value {
            Value::Number(id, bits) => self.number(out, *bits, WIDTHS[*id as usize]),
            Value::String(bytes) => self.string(out, bytes),
            Value::Array(id, items) => {
                self.number(out, (*id).into(), 4);
                self.count(out, items.len() as u64);
                items.iter().for_each(|item| self.value(out, item));
            }
        }
    }

    fn string(&self, out: &mut Vec<u8>, bytes: &[u8]) {
        self.count(out, bytes.len() as u64);
        out.extend(bytes);
    }

    fn count(&self, out: &mut Vec<u8>, count: u64) {
        self.number(out, count, if self.version == 1 { 4 } else { 8 });
    }

    fn number(&self, out: &mut Vec<u8>, bits: u64, width: usize) {
        match self.big_endian {
            true => out.extend(&bits.to_be_bytes()[8 - width..]),
            false => out.extend(&bits.to_le_bytes()[..width]),
        }
    }
}

pub fn files(shards: &[Model]) -> Vec<Vec<u8>> {
    shards.iter().map(Model::bytes).collect()
}
