//! Random models, from a fixed seed.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::model::{Model, Tensor, Value, WIDTHS};

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1809),
        failure_persistence: None,
        max_shrink_iters: 20,
        ..ProptestConfig::default()
    }
}

/// Id, elements in a block, bytes in a block: some of each kind, a fork's and an unknown one.
const TYPES: [(u32, u64, usize); 10] = [
    (0, 1, 4),
    (1, 1, 2),
    (2, 32, 18),
    (9, 32, 36),
    (14, 256, 210),
    (24, 1, 1),
    (39, 32, 17),
    (42, 64, 18),
    (139, 256, 144),
    (7777, 8, 5),
];

fn value_of_type(id: u32, depth: u32) -> BoxedStrategy<Value> {
    match id {
        8 => vec(any::<u8>(), 0..20).prop_map(Value::String).boxed(),
        9 => (0..13u32)
            .prop_filter("nesting ends", move |&item| item != 9 || depth < 3)
            .prop_flat_map(move |item| {
                vec(value_of_type(item, depth + 1), 0..4)
                    .prop_map(move |items| Value::Array(item, items))
            })
            .boxed(),
        _ => {
            let mask = u64::MAX >> (64 - 8 * WIDTHS[id as usize]);
            any::<u64>().prop_map(move |bits| Value::Number(id, bits & mask)).boxed()
        }
    }
}

fn tensor() -> impl Strategy<Value = Tensor> {
    let dim = prop_oneof![1 => Just(0u64), 15 => 1..3u64];
    (select(&TYPES[..]), vec(dim, 0..6), vec(any::<u8>(), 0..140)).prop_map(
        |((id, block, size), mut dims, name)| {
            if dims.is_empty() && block > 1 {
                dims.push(1);
            }
            let len = dims.iter().product::<u64>() as usize * size;
            dims.iter_mut().take(1).for_each(|row| *row *= block);
            Tensor { name: name.clone(), ..Tensor::new(&hex::encode(name), &dims, id, len) }
        },
    )
}

/// Canonically laid out, with unique names and no split keys.
pub fn model() -> impl Strategy<Value = Model> {
    let key = (
        vec(any::<u8>(), 0..12),
        select(&[0, 1, 2, 3, 4, 5, 6, 7, 8, 8, 9, 9, 9, 10, 11, 12][..])
            .prop_flat_map(|id| value_of_type(id, 0)),
    );
    let alignment = select(&[None, None, Some(1), Some(8), Some(32), Some(64), Some(4096)][..]);
    (1..=3u32, any::<bool>(), alignment, vec(key, 0..6), vec(tensor(), 0..9)).prop_map(
        |(version, big_endian, alignment, mut keys, mut tensors)| {
            (0..).zip(&mut keys).for_each(|(n, key)| key.0.push(n));
            (0..).zip(&mut tensors).for_each(|(n, tensor)| tensor.name.push(n));
            let model = Model { version, big_endian, alignment: 32, keys, tensors };
            alignment.into_iter().fold(model, Model::aligned)
        },
    )
}

/// A model, and how many tensors go in each of its shards. Some shards get none.
pub fn model_and_cuts() -> impl Strategy<Value = (Model, Vec<usize>)> {
    (model(), vec(0..4usize, 0..4)).prop_map(|(model, mut counts)| {
        let mut left = model.tensors.len();
        for count in &mut counts {
            *count = left.min(*count);
            left -= *count;
        }
        counts.push(left);
        (model, counts)
    })
}
