//! Local files, held against the Hub's checksums.

use super::*;

#[test]
fn local_files_are_proved_to_be_the_published_ones_without_a_download() {
    let (sandbox, hub, expected) = serving_large(500_001);
    sandbox.write("m.gguf", &expected);
    sandbox.shell("cp -r hub set && $GGUF split m.gguf --shards 2 -o two/").ok();
    for (model, file) in [
        ("m.gguf", "m.gguf"),
        ("set", "set/m-00003-of-00003.gguf"),
        ("two", "two/m-00002-of-00002.gguf"),
    ] {
        hub.play(|_| None);
        let command = format!("verify {model} --against hf://user/repo -v");
        sandbox.gguf(&command).ok().says("published headers match the SHA-256");
        assert!(hub.state().bytes_sent < MIB / 4);
        sandbox.corrupt(file);
        let run = sandbox.gguf(&format!("{command} --json")).exits(1).says("m-00003-of-00003.gguf");
        assert_eq!(run.json()["models"][0]["download_again"], serde_json::json!([file]));
    }
    sandbox.write("other.gguf", whole());
    assert!(
        verdict(&sandbox, "other.gguf --against hf://user/repo").contains(&"models-differ".into())
    );
}

#[test]
fn parts_and_odd_alignments_are_rebuilt_too() {
    let (sandbox, _) = serving(|sandbox| {
        let folders = ["aligned-64-by-gguf-py", "aligned-64-by-llama"]
            .map(|name| fixture(name).display().to_string());
        sandbox.shell(&format!("mkdir hub && cp -r {} hub", folders.join(" "))).ok();
        for (part, bytes) in (1..).zip(whole().chunks(10_000)) {
            sandbox.write(format!("hub/parts/tiny.gguf.part{part}of3"), bytes);
        }
    });
    for folder in ["aligned-64-by-gguf-py", "aligned-64-by-llama", "parts"] {
        sandbox.gguf(&format!("merge hf://user/repo/{folder} -o m.gguf -f")).ok();
        sandbox
            .gguf(&format!("verify m.gguf --against hf://user/repo/{folder} -v"))
            .ok()
            .says("with the published headers");
    }
}

#[test]
#[ignore = "needs the hf command"]
fn the_real_client_accepts_the_mock_and_leaves_checksums_that_verify_finds() {
    let (sandbox, hub) = serving(|sandbox| {
        sandbox.add_set("hub/Q8_0");
        sandbox.add_set("hub/Q4_0");
    });
    hub.state().token = Some(TOKEN.into());
    let download =
        format!("HF_TOKEN={TOKEN} HF_HOME=home hf download user/repo --include 'Q8_0/*'");
    sandbox.shell(&format!("{download} --local-dir here && {download}")).ok();
    hub.play(|_| None);
    for folder in ["here/Q8_0", "home/hub/*/snapshots/*/Q8_0"] {
        sandbox
            .shell(&format!("$GGUF verify {folder} --require-checksums -v"))
            .ok()
            .says("3 of 3 match");
    }
    assert_eq!(hub.state().requests.len(), 0);
}

#[test]
fn looking_inside_an_address_fetches_only_what_is_asked_for() {
    let model = random_model(1);
    let (sandbox, hub, _) = serving_with_copy(&model);
    for (arguments, most) in [
        ("diff set hf://user/repo", 0),
        ("inspect hf://user/repo --memory", 0),
        ("inspect hf://user/repo --stats --match blk.3.", MIB),
        ("extract hf://user/repo blk.3.w --raw -o t.bin", MIB),
        ("diff hf://user/repo set --data", 6 * MIB),
    ] {
        hub.play(|_| None);
        sandbox.gguf(arguments).ok();
        assert!(hub.state().bytes_sent <= HEADERS + most, "{arguments}");
    }
    assert!(sandbox.read("t.bin") == model.tensors[3].data);
}
