//! Models on a server, played by the mock Hub.

mod addresses;
mod against;
mod cache;
mod changed_tensors;
mod changes;
mod downloading;
mod faults;
mod kept_bytes;
mod listing;
mod listings;
mod loader;
mod new_names;
mod origins;
mod poor_line;
mod recorded_sources;
mod repairing;
mod resuming;
mod runtimes;
mod servers;
mod taking;
mod templates;
mod trees;
mod undoing;
mod updating;
mod updating_in_place;

use crate::support::hub::{Fault, Hub, Request, commit_id};
use crate::support::model::{Model, Tensor, files};
use crate::support::{SHARDS, Sandbox, assert_mentions, findings, fixture, verdict, whole};

const TOKEN: &str = "hf_secret";
const MIB: u64 = 1 << 20;

/// A sandbox whose commands go to a mock, which serves what has been put in `hub/`.
fn serving(fill: impl FnOnce(&Sandbox)) -> (Sandbox, Hub) {
    let (mut sandbox, hub) = (Sandbox::new(), Hub::start());
    fill(&sandbox);
    hub.publish(&sandbox.path("hub"));
    sandbox.set_env("HF_ENDPOINT", &format!("{}/", hub.url));
    sandbox.set_env("HF_HUB_DOWNLOAD_TIMEOUT", "2");
    (sandbox, hub)
}

fn serving_tiny() -> (Sandbox, Hub) {
    serving(|sandbox| drop(sandbox.add_set("hub/Q8_0")))
}

/// Three shards of one tensor each, and the model that they merge to.
fn large_set(floats: usize, seed: u8) -> (Vec<Vec<u8>>, Vec<u8>) {
    let tensor = |name: &str| {
        let mut tensor = Tensor::new(name, &[floats as u64], 0, 4 * 1021);
        tensor.data[0] = seed;
        tensor.data = tensor.data.repeat(floats / 1021 + 1)[..4 * floats].into();
        tensor
    };
    let model = Model::new(["a", "b", "c"].map(tensor).into());
    (files(&model.split(&[1, 1, 1])), model.bytes())
}

fn put(sandbox: &Sandbox, folder: &str, shards: &[Vec<u8>]) {
    for (number, shard) in (1..).zip(shards) {
        sandbox.write(format!("{folder}/m-0000{number}-of-00003.gguf"), shard);
    }
}

fn serving_large(floats: usize) -> (Sandbox, Hub, Vec<u8>) {
    let (shards, whole) = large_set(floats, 1);
    let (sandbox, hub) = serving(|sandbox| put(sandbox, "hub", &shards));
    (sandbox, hub, whole)
}

/// Six tensors of 1 MiB with weights that depend on the seed, and a chat template.
fn random_model(seed: u64) -> Model {
    let tensors = (0..6).map(|n| random_tensor(&format!("blk.{n}.w"), seed * 100 + n));
    Model::new(tensors.collect()).with_key("general.name", "a model for the tests").with_key(
        "tokenizer.chat_template",
        "{{ first_line }}\n{{ a_second_line_that_is_long_enough_to_be_shown_alone }}",
    )
}

fn random_tensor(name: &str, seed: u64) -> Tensor {
    let mut state = seed.wrapping_mul(0x9E37_79B9_7F4A_7C15) | 1;
    let weights = (0..MIB / 4).flat_map(|_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        ((state >> 40) as f32 / 8e6 - 1.0).to_le_bytes()
    });
    Tensor { data: weights.collect(), ..Tensor::new(name, &[MIB / 4], 0, 0) }
}

/// The model is on the mock in three shards, and `set/` has a copy of them.
fn serving_with_copy(model: &Model) -> (Sandbox, Hub, Vec<Vec<u8>>) {
    let shards = files(&model.split(&[2, 2, 2]));
    let (sandbox, hub) = serving(|sandbox| put(sandbox, "hub", &shards));
    put(&sandbox, "set", &shards);
    (sandbox, hub, shards)
}

fn shard(number: usize) -> String {
    format!("set/m-0000{number}-of-00003.gguf")
}

/// The first request for each of three headers takes this much.
const HEADERS: u64 = 3 * (64 << 10);

/// Runs a command that must succeed, and must fetch the headers and at most this much more.
#[track_caller]
fn fetching(sandbox: &Sandbox, hub: &Hub, arguments: &str, most: u64) -> serde_json::Value {
    hub.play(|_| None);
    let json = sandbox.gguf(&format!("{arguments} --json")).ok().json();
    let sent = hub.state().bytes_sent;
    assert!(sent <= HEADERS + most, "{sent} bytes were fetched: {json:#}");
    assert_eq!(json["fetched_bytes"], sent);
    json
}

#[track_caller]
fn assert_set_is(sandbox: &Sandbox, shards: &[Vec<u8>]) {
    assert_eq!(
        sandbox.shell("ls set | wc -l").stdout().trim(),
        shards.len().to_string(),
        "{}",
        sandbox.files()
    );
    for (number, expected) in (1..).zip(shards) {
        let name = format!("set/m-0000{number}-of-0000{}.gguf", shards.len());
        assert!(sandbox.read(&name) == *expected, "{name} is wrong");
    }
}

fn is_for_data(request: &Request) -> bool {
    request.is_for_files && request.range().is_some_and(|range| range.start > 0)
}

#[track_caller]
fn assert_only(sandbox: &Sandbox, names: &str) {
    assert_eq!(sandbox.shell("ls -A | grep -v hub | xargs").stdout().trim(), names);
}
