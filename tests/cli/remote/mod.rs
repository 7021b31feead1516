//! Models on a server, played by the mock Hub.

mod addresses;
mod against;
mod cache;
mod changes;
mod faults;
mod listings;
mod loader;
mod resuming;
mod servers;
mod trees;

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

fn is_for_data(request: &Request) -> bool {
    request.is_for_files && request.range().is_some_and(|range| range.start > 0)
}

#[track_caller]
fn assert_only(sandbox: &Sandbox, names: &str) {
    assert_eq!(sandbox.shell("ls -A | grep -v hub | xargs").stdout().trim(), names);
}
