//! `--take` from a donor on a server.

use super::*;

fn with_two_taken() -> Model {
    let (mut model, donor) = (random_model(1), random_model(2));
    for index in [1, 4] {
        model.tensors[index] = donor.tensors[index].clone();
    }
    model
}

fn serving_donor() -> (Sandbox, Hub) {
    let shards = files(&random_model(2).split(&[2, 2, 2]));
    let (sandbox, hub) = serving(|sandbox| put(sandbox, "hub", &shards));
    sandbox.write("m.gguf", random_model(1).bytes());
    (sandbox, hub)
}

/// Of the two tensors, only the last starts near the start of its shard.
fn is_for_last_tensor(request: &Request) -> bool {
    is_for_data(request) && request.range().is_some_and(|range| range.start < MIB)
}

const TAKE: &str = "edit m.gguf --take blk.[14].w --from hf://user/repo";

#[test]
fn only_the_headers_and_the_tensors_are_fetched() {
    let (sandbox, hub) = serving_donor();
    for (how, result, most) in [
        ("-o out.gguf -n", None, 0),
        ("-o out.gguf", Some("out.gguf"), 2 * MIB),
        ("--in-place", Some("m.gguf"), 2 * MIB),
    ] {
        hub.play(|_| None);
        sandbox.gguf(&format!("{TAKE} {how}")).ok();
        let sent = hub.state().bytes_sent;
        assert!(sent <= HEADERS + most, "{how} fetched {sent} bytes");
        assert!(result.is_none_or(|name| sandbox.read(name) == with_two_taken().bytes()), "{how}");
    }
}

#[test]
fn a_tensor_that_has_arrived_is_not_fetched_again() {
    for (how, result) in [("-o out.gguf", "out.gguf"), ("--in-place", "m.gguf")] {
        let (sandbox, hub) = serving_donor();
        hub.play(|request| is_for_last_tensor(request).then(|| Fault::Status(400, String::new())));
        sandbox.gguf(&format!("{TAKE} {how} --threads 1")).exits(3).says("--resume");
        assert!(sandbox.read("m.gguf") == random_model(1).bytes());

        hub.play(|_| None);
        sandbox.gguf(&format!("edit m.gguf --resume {how}")).ok();
        let sent = hub.state().bytes_sent;
        assert!(sent <= HEADERS + MIB, "{how} fetched {sent} bytes");
        assert!(sandbox.read(result) == with_two_taken().bytes());
    }
}

#[test]
fn a_job_does_not_go_on_with_a_donor_that_has_other_tensors_now() {
    let (sandbox, hub) = serving_donor();
    hub.play(|request| is_for_last_tensor(request).then(|| Fault::Status(400, String::new())));
    sandbox.gguf(&format!("{TAKE} --in-place")).exits(3);
    let mut other = random_model(2);
    other.tensors[4].dims = vec![4, MIB / 16];
    put(&sandbox, "hub", &files(&other.split(&[2, 2, 2])));
    hub.publish(&sandbox.path("hub"));
    hub.play(|_| None);
    sandbox.refuses(&format!("{TAKE} --in-place"), 3, "input-changed");
    sandbox.write("repo", other.bytes());
    sandbox.refuses("edit m.gguf --take blk.[14].w --from repo --in-place", 3, "job-conflict");
}
