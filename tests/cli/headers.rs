//! The library's reader and writer, against the tests' own writer.

use gguf_toolkit::format::{
    self, Array, Header, HeaderWriter, ReadError, TensorType, ValueType, WriteError,
};
use proptest::prelude::*;

use crate::support::model::{Model, Tensor, Value};
use crate::support::strategies::{model, seeded};
use crate::support::{Sandbox, sha256};

fn decoded(value: format::Value<'_>) -> Value {
    use format::Value::*;
    let id = value.value_type() as u32;
    match value {
        String(bytes) => Value::String(bytes.into()),
        Array(array) => Value::Array(array.item_type() as u32, array.iter().map(decoded).collect()),
        Bool(truth) => Value::Number(id, truth.into()),
        F32(x) => Value::Number(id, x.to_bits().into()),
        F64(x) => Value::Number(id, x.to_bits()),
        integer => {
            let unused = 64 - 8 * crate::support::model::WIDTHS[id as usize];
            Value::Number(id, (integer.as_integer().unwrap() as u64) << unused >> unused)
        }
    }
}

/// Any byte but 0 reads as true, and true is written as 1.
fn with_plain_bools(value: &Value) -> Value {
    match value {
        Value::Number(7, byte) => Value::Number(7, (*byte).min(1)),
        Value::Array(id, items) => Value::Array(*id, items.iter().map(with_plain_bools).collect()),
        other => other.clone(),
    }
}

/// Touches everything that the reader has let through.
fn walk(header: &Header) -> usize {
    let keys = header.keys().map(|key| format!("{:?}{:?}", key.name(), key.value()).len());
    let tensors = header
        .tensors()
        .map(|t| format!("{:?}{}{}", t.byte_size(), t.tensor_type(), t.offset()).len());
    keys.chain(tensors).sum()
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn what_is_written_is_read_and_written_again(mut model in model()) {
        let header = Header::parse(&model.bytes()).unwrap();
        prop_assert_eq!(header.as_bytes(), model.header());
        prop_assert_eq!(header.alignment(), model.alignment as u64);

        let (mut spliced, mut encoded) = (HeaderWriter::new(header.encoding()), HeaderWriter::new(header.encoding()));
        model.keys.iter_mut().for_each(|key| key.1 = with_plain_bools(&key.1));
        for (key, (name, value)) in header.keys().zip(&model.keys) {
            prop_assert_eq!((key.name(), &decoded(key.value())), (&name[..], value));
            spliced.copy_key(key).unwrap();
            encoded.add_key(key.name(), key.value()).unwrap();
        }
        for (tensor, original) in header.tensors().zip(&model.tensors) {
            let dims: Vec<_> = tensor.dims().collect();
            prop_assert_eq!(&dims, &original.dims);
            let known = original.type_id != 7777 || original.data.is_empty();
            prop_assert_eq!(tensor.byte_size(), known.then_some(original.data.len() as u64));
            spliced.copy_tensor(tensor, tensor.offset()).unwrap();
            encoded.add_tensor(tensor.name(), &dims, tensor.tensor_type(), tensor.offset()).unwrap();
        }
        prop_assert_eq!(spliced.finish(), header.as_bytes());
        prop_assert_eq!(encoded.finish(), model.header());
    }

    #[test]
    fn a_header_cut_anywhere_is_truncated(model in model(), at in any::<prop::sample::Index>()) {
        let header = model.header();
        let result = Header::parse(&header[..1 + at.index(header.len() - 1)]);
        prop_assert!(matches!(result, Err(ReadError::Truncated { .. })), "{result:?}");
    }

    #[test]
    fn a_damaged_header_is_an_error_or_a_header(model in model(), seed in any::<u8>()) {
        let (mut bytes, len) = (model.bytes(), model.header().len());
        for at in 0..len.min(400) {
            let original = bytes[at];
            bytes[at] = [0xFF, 0, 9, original ^ 0x80, seed][(at + usize::from(seed)) % 5];
            match Header::parse(&bytes) {
                Ok(header) => prop_assert!(walk(&header) >= header.keys().len()),
                Err(error) => prop_assert!(!matches!(error, ReadError::Io(_)), "{error}"),
            }
            bytes[at] = original;
        }
    }
}

#[test]
fn limits_are_refused_by_name_and_their_edges_accepted() {
    let nested =
        |depth| (1..depth).fold(Value::Array(0, vec![]), |inner, _| Value::Array(9, vec![inner]));
    let with_dims = |count| Model::new(vec![Tensor::new("t", &vec![1; count], 0, 4)]).bytes();
    assert!(Header::parse(&with_dims(16)).is_ok());
    assert!(Header::parse(&Model::of(0).with_key("k", nested(8)).bytes()).is_ok());

    let longest = "n".repeat(65_535);
    let model = Model::new(vec![Tensor::floats(&longest, 1)]).with_key(&longest, 1);
    assert!(Header::parse(&model.bytes()).is_ok());

    // The length of the first key's name is at byte 24, and that of its value is at byte 56.
    let patched = |at: usize, number: u64| {
        let mut bytes = Model::of(1).bytes();
        bytes[at..at + 8].copy_from_slice(&number.to_le_bytes());
        bytes
    };
    for (bytes, limit) in [
        (with_dims(17), "16 dims"),
        (Model::of(0).with_key("k", nested(9)).bytes(), "nested 8 deep"),
        (patched(8, (1 << 20) + 1), "1,048,576 tensors"),
        (patched(16, (1 << 20) + 1), "1,048,576 keys"),
        (patched(24, 65_536), "65,535 bytes in a name"),
        (patched(56, (128 << 20) - 7), "128 MiB in one value"),
        (patched(56, 1 << 30), "1 GiB"),
    ] {
        // The file claims to be huge, so only the limit can stop the reader.
        let error = Header::read(std::io::Read::chain(&bytes[..], std::io::repeat(0)), 1 << 40)
            .unwrap_err();
        assert!(
            matches!(error, ReadError::LimitExceeded { .. }) && error.to_string().contains(limit),
            "{error}"
        );
    }
}

#[test]
fn an_unusable_alignment_is_an_error() {
    for value in [Value::from(0), Value::from(24), Value::Number(10, 32), Value::from("32")] {
        let error =
            Header::parse(&Model::of(1).with_key("general.alignment", value).bytes()).unwrap_err();
        assert!(
            matches!(error, ReadError::Invalid { .. }) && error.to_string().contains("alignment")
        );
    }
}

#[test]
fn the_writer_refuses_what_it_cannot_store() {
    let mut writer = HeaderWriter::new(format::Encoding::new(1, format::Endian::Little).unwrap());
    let mixed = Array::new(ValueType::U8, &[format::Value::U8(1), format::Value::I8(1)]);
    assert_eq!(writer.add_key(b"k", format::Value::Array(mixed)), Err(WriteError::MixedArray));
    assert_eq!(
        writer.add_tensor(b"t", &[1 << 32], TensorType::F16, 0),
        Err(WriteError::TooLargeForVersion1(1 << 32))
    );
    let long_name = vec![b'n'; 65_536];
    let refusal = Err(WriteError::LimitExceeded("65,535 bytes in a name"));
    assert_eq!(writer.add_key(&long_name, format::Value::U8(1)), refusal);
    assert_eq!(writer.add_tensor(&long_name, &[1], TensorType::F16, 0), refusal);
    assert_eq!(
        writer.add_key(b"k", format::Value::String(&vec![0; 128 << 20])),
        Err(WriteError::LimitExceeded("128 MiB in one value"))
    );
    let other = Header::parse(&Model::of(1).bytes()).unwrap();
    assert!(matches!(
        writer.copy_key(other.keys().next().unwrap()),
        Err(WriteError::EncodingMismatch { .. })
    ));
    assert_eq!(writer.finish(), b"GGUF\x01\0\0\0\0\0\0\0\0\0\0\0");
}

/// The hashes are those of llama-gguf-split's own files for this model.
#[test]
fn the_reference_vector_matches_llama_cpp() {
    let floats = |name, values: &[f32]| Tensor {
        data: values.iter().flat_map(|x| x.to_le_bytes()).collect(),
        ..Tensor::floats(name, values.len())
    };
    let shards = crate::support::model::files(
        &Model::new(vec![floats("a", &[1.0, 2.0]), floats("b", &[3.0])])
            .with_architecture("llama")
            .split(&[1, 1]),
    );
    assert_eq!(
        sha256(&shards[0]),
        "37bc2eaf181341e5b5cfd6e6fe3ae156313dd517fa4875baa17b414a88115356"
    );
    assert_eq!(
        sha256(&shards[1]),
        "c01d04db2ca94ddc504e46bb27d1f51e2177b081221b9442127985314afbd351"
    );
    let sandbox = Sandbox::new();
    sandbox.add_shards(&shards);
    let merged = |flags| sha256(&sandbox.gguf(flags).ok().0.stdout);
    assert_eq!(
        merged("merge set -o -"),
        "bb97e1687e57e333cd955bb7ab282ae785068bf37d240b89bf7b460c22edb7b3"
    );
    assert_eq!(
        merged("merge set -o - --keep-split-keys"),
        "64053077a04eb06c5b69adbacdf9ee7539a334e059504eaf3274693539ddc6f9"
    );
}
