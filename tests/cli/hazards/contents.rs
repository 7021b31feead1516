//! The keys and tensors of a model, and a loader for them that shares no code with the product.

use std::collections::BTreeMap;
use std::fmt;
use std::fs;
use std::path::Path;

use crate::support::model::{Model, Tensor, WIDTHS, files};
use crate::support::sha256;

/// All weights and the description have this text, so it shows which files hold a part of a model.
pub const SECRET: &str = "secret";
/// In a set of three shards, the middle block is a part of the middle shard.
pub const NAMES: [&str; 6] =
    ["blk.0.t0", "blk.0.t1", "blk.0.t2", "blk.1.t3", "blk.2.t4", "blk.2.t5"];
pub const TENSORS: usize = NAMES.len();
/// This is the only key whose value is a number in the file.
pub const BLOCK_COUNT: &str = "made-up.block_count";
/// The length of a tensor. It is more than one disk block, and it does not fill its slot.
pub const TENSOR_LEN: usize = 9_004;

/// What a user has in a model, however it is divided into files and padded.
#[derive(Clone, Default, PartialEq)]
pub struct Contents {
    pub keys: BTreeMap<String, String>,
    pub tensors: BTreeMap<String, Vec<u8>>,
}

impl Contents {
    pub fn first_version(tensor_len: usize) -> Self {
        let mut contents = Self::default();
        contents.set("general.architecture", "made-up");
        contents.set("general.name", "first");
        contents.set("general.description", &format!("a {SECRET} model"));
        contents.set(BLOCK_COUNT, "3");
        for (tensor, name) in NAMES.into_iter().enumerate() {
            contents.tensors.insert(name.into(), weights(tensor, 1, tensor_len));
        }
        contents
    }

    pub fn set(&mut self, key: &str, value: &str) {
        self.keys.insert(key.into(), value.into());
    }

    /// Gives a tensor the weights of another version.
    pub fn train(&mut self, tensor: usize, version: usize) {
        let data = self.tensors.get_mut(NAMES[tensor]).unwrap();
        *data = weights(tensor, version, data.len());
    }

    pub fn rename(&mut self, old: &str, new: &str) {
        let data = self.tensors.remove(old).unwrap();
        self.tensors.insert(new.into(), data);
    }

    /// Writes `STEM.gguf` or that many shards of `STEM`, and returns the names.
    pub fn write(&self, folder: &Path, stem: &str, shards: usize) -> Vec<String> {
        let tensor = |(name, data): (&String, &Vec<u8>)| Tensor {
            dims: vec![data.len() as u64 / 4],
            data: data.clone(),
            ..Tensor::floats(name, 0)
        };
        let mut model = Model::new(self.tensors.iter().map(tensor).collect());
        for (key, value) in &self.keys {
            if key == BLOCK_COUNT {
                model.set(key, value.parse::<u32>().unwrap());
            } else {
                model.set(key, value.as_str());
            }
        }
        let bytes = match shards {
            1 => vec![model.bytes()],
            _ => files(&model.split(&vec![TENSORS / shards; shards])),
        };
        let names = file_names(stem, shards);
        fs::create_dir_all(folder).unwrap();
        for (name, bytes) in names.iter().zip(bytes) {
            fs::write(folder.join(name), bytes).unwrap();
        }
        names
    }

    /// Writes the model as `m`, with a `SHA256SUMS`.
    pub fn write_with_list(&self, folder: &Path, shards: usize) {
        let line = |name| format!("{}  {name}\n", sha256(&fs::read(folder.join(name)).unwrap()));
        let list: String = self.write(folder, "m", shards).iter().map(line).collect();
        fs::write(folder.join("SHA256SUMS"), list).unwrap();
    }

    /// Loads a model from its first file. Like any loader, it looks at no checksum and no journal.
    pub fn load(first: &Path) -> Option<Self> {
        let mut contents = Self::default();
        let numbers = contents.add_file(&fs::read(first).ok()?)?;
        if let Some(&shards) = numbers.get("split.count") {
            let stem = first.to_str()?.strip_suffix(&format!("-00001-of-{shards:05}.gguf"))?;
            for name in &file_names(stem, shards)[1..] {
                contents.add_file(&fs::read(name).ok()?)?;
            }
            if numbers.get("split.tensors.count") != Some(&contents.tensors.len()) {
                return None;
            }
        }
        contents.keys.remove("gguf_toolkit.padding");
        Some(contents)
    }

    /// Returns the `split.*` keys.
    fn add_file(&mut self, file: &[u8]) -> Option<BTreeMap<String, usize>> {
        let mut header = Header(file.strip_prefix(b"GGUF\x03\0\0\0")?);
        let (tensor_count, key_count) = (header.number(8)?, header.number(8)?);
        let mut numbers = BTreeMap::new();
        for _ in 0..key_count {
            let (key, type_id) = (header.text()?, header.number(4)?);
            if type_id == 8 {
                self.keys.insert(key, header.text()?);
            } else if key == BLOCK_COUNT {
                self.keys.insert(key, header.number(4)?.to_string());
            } else {
                numbers.insert(key, header.number(*WIDTHS.get(type_id)?)?);
            }
        }
        let mut places = Vec::new();
        for _ in 0..tensor_count {
            let (name, _dimensions, values) =
                (header.text()?, header.number(4)?, header.number(8)?);
            let (_type_id, offset) = (header.number(4)?, header.number(8)?);
            places.push((name, offset, values.checked_mul(4)?));
        }
        let data_start = (file.len() - header.0.len()).next_multiple_of(32);
        for (name, offset, len) in places {
            self.tensors.insert(name, file.get(data_start..)?.get(offset..)?.get(..len)?.to_vec());
        }
        Some(numbers)
    }

    /// Whether the keys are those of both models, and each tensor is that of one of them.
    pub fn is_between(&self, one: &Self, other: &Self) -> bool {
        let is_known =
            |(name, data)| [one, other].iter().any(|m| m.tensors.get(name) == Some(data));
        self.keys == one.keys && self.keys == other.keys && self.tensors.iter().all(is_known)
    }
}

impl fmt::Debug for Contents {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (key, value) in &self.keys {
            write!(out, "{key}={value:.20}({}) ", value.len())?;
        }
        for (name, data) in &self.tensors {
            write!(out, "{name}={:.4} ", sha256(data))?;
        }
        Ok(())
    }
}

pub fn file_names(stem: &str, shards: usize) -> Vec<String> {
    match shards {
        1 => vec![format!("{stem}.gguf")],
        _ => (1..=shards).map(|n| format!("{stem}-{n:05}-of-{shards:05}.gguf")).collect(),
    }
}

/// Text is finite when it is read as floats, and it has no zeros, so no scan takes it for damage.
fn weights(tensor: usize, version: usize, len: usize) -> Vec<u8> {
    let row = |row| format!("{SECRET} t{tensor} v{version} row {row}; ").into_bytes();
    (0..).flat_map(row).take(len).collect()
}

/// The part of a file that has not been parsed yet.
struct Header<'a>(&'a [u8]);

impl Header<'_> {
    fn number(&mut self, width: usize) -> Option<usize> {
        let bytes = self.0.split_off(..width)?;
        Some(bytes.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    fn text(&mut self) -> Option<String> {
        let len = self.number(8)?;
        Some(String::from_utf8_lossy(self.0.split_off(..len)?).into())
    }
}
