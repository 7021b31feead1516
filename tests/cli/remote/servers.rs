//! Servers and settings that differ from the Hub and its defaults, as real ones do.

use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::*;
use crate::support::GGUF;
use crate::support::hub::EXPIRED_TOKEN;

#[test]
fn a_range_with_status_200_is_a_range() {
    let (mut sandbox, hub, expected) = serving_large(100_000);
    sandbox.set_env("HF_HUB_DOWNLOAD_TIMEOUT", "1");
    for model in ["hf://user/repo".into(), format!("{}/plain/m-00001-of-00003.gguf", hub.files_url)]
    {
        hub.play(|_| Some(Fault::RangeAs200));
        sandbox.gguf(&format!("merge {model}")).ok();
        assert!(sandbox.read("m.gguf") == expected);
        sandbox.remove("m.gguf");

        for has_length in [true, false] {
            let fault = Fault::WholeFileAsRange { has_length };
            hub.play(move |request| is_for_data(request).then(|| fault.clone()));
            let json = sandbox.refuses(&format!("merge {model}"), 3, "network-error");
            assert_mentions(&json, "the wrong range");
        }
    }
}

/// A mirror that hands every request on to `hub` with this status.
fn mirror_of(hub: &Hub, status: u16) -> Hub {
    let (mirror, target) = (Hub::start(), hub.url.clone());
    mirror.play(move |request| {
        let location = format!("Location: {target}{}?{}\r\n", request.path, request.query);
        Some(Fault::Status(status, location))
    });
    mirror
}

#[test]
fn behind_a_mirror_each_file_is_resolved_once_and_with_the_token() {
    let (mut sandbox, hub, expected) = serving_large(5_000_000);
    hub.state().token = Some(TOKEN.into());
    sandbox.set_env("HF_TOKEN", TOKEN);
    sandbox.set_env("HF_ENDPOINT", &mirror_of(&hub, 308).url);
    sandbox.gguf("merge hf://user/repo --require-checksums").ok();
    assert!(sandbox.read("m.gguf") == expected);
    let requests = hub.state().requests.clone();
    assert_eq!(requests.iter().filter(|request| request.path.contains("/resolve/")).count(), 3);
    for request in requests {
        assert_eq!(request.headers.contains_key("authorization"), !request.is_for_files);
    }
}

#[test]
fn a_temporary_redirect_to_another_server_does_not_pass_the_token_on() {
    let (mut sandbox, hub, _) = serving_large(5_000_000);
    sandbox.set_env("HF_TOKEN", TOKEN);
    sandbox.set_env("HF_ENDPOINT", &mirror_of(&hub, 302).url);
    sandbox.gguf("merge hf://user/repo").ok();
    let requests = hub.state().requests.clone();
    assert_eq!(requests.iter().filter(|request| request.path.contains("/resolve/")).count(), 3);
    assert!(requests.iter().all(|request| !request.headers.contains_key("authorization")));
}

#[test]
fn a_signed_address_with_the_same_path_does_not_get_the_token() {
    let (mut sandbox, hub) = serving_tiny();
    sandbox.set_env("HF_TOKEN", TOKEN);
    let files_url = hub.files_url.clone();
    hub.play(move |request| {
        if request.is_for_files {
            return Some(Fault::Status(404, String::new()));
        }
        let location = format!("Location: {files_url}{}?signature=1\r\n", request.path);
        request.path.contains("/resolve/").then_some(Fault::Status(308, location))
    });
    sandbox.shell("HF_HUB_DOWNLOAD_TIMEOUT=1 $GGUF inspect hf://user/repo").exits(3);
    let state = hub.state();
    let for_files: Vec<_> = state.requests.iter().filter(|r| r.is_for_files).collect();
    assert!(!for_files.is_empty());
    assert!(for_files.iter().all(|request| !request.headers.contains_key("authorization")));
}

#[test]
fn an_expired_token_is_named_with_its_place() {
    let (sandbox, _) = serving_tiny();
    sandbox.write("no-home/token", EXPIRED_TOKEN);
    let json = sandbox.refuses("inspect hf://user/repo", 3, "permission-denied");
    assert_mentions(&json, "your token has expired");
    assert_mentions(&json, "no-home/token");
    sandbox
        .shell(&format!("HF_TOKEN={EXPIRED_TOKEN} $GGUF inspect hf://user/repo"))
        .exits(3)
        .says("the token in HF_TOKEN")
        .never_says("does not exist");
    sandbox.shell("HF_HUB_DISABLE_IMPLICIT_TOKEN=1 $GGUF inspect hf://user/repo").ok();
    sandbox.shell("HF_TOKEN=good $GGUF inspect hf://user/other").exits(3).says("does not exist");
}

#[test]
fn paths_in_settings_are_expanded() {
    let (sandbox, hub) = serving_tiny();
    hub.state().token = Some(TOKEN.into());
    sandbox.write("home/hf/token", TOKEN);
    for setting in ["HF_HOME='~/hf'", "HF_HOME='$HOME/hf'", "HF_TOKEN_PATH='${HOME}/hf/token'"] {
        sandbox.shell(&format!("HOME=$PWD/home {setting} $GGUF inspect hf://user/repo")).ok();
    }
}

#[test]
fn a_refused_file_of_over_50_gb_points_to_the_other_client() {
    let (sandbox, hub) = serving_tiny();
    let entry = json!({ "type": "file", "path": "big.gguf", "size": 60_000_000_000u64 });
    hub.state().extra_entries.push(entry);
    let signed = format!("Location: {}/big\r\nX-Linked-Etag: \"x\"\r\n", hub.files_url);
    hub.play(move |request| {
        if request.is_for_files {
            return Some(Fault::Status(400, String::new()));
        }
        request.path.contains("/resolve/").then(|| Fault::Status(302, signed.clone()))
    });
    let json = sandbox.refuses("inspect hf://user/repo/big.gguf", 3, "network-error");
    assert_mentions(&json, "`hf download`");
}

#[test]
fn side_files_are_known_by_a_word_anywhere_in_their_names() {
    let (sandbox, _) = serving(|sandbox| {
        for name in ["m-Q8_0", "m-mtp-Q8_0", "m-mmproj-Q8_0", "m.imatrix", "m-MTP-Q4_0"] {
            sandbox.write(format!("hub/{name}.gguf"), whole());
        }
    });
    for (quant, name) in [("", "m-Q8_0"), (":Q8_0", "m-Q8_0"), (":Q4_0", "m-MTP-Q4_0")] {
        let json =
            sandbox.gguf(&format!("verify --quick hf://user/repo{quant} --json")).ok().json();
        assert_eq!(json["models"][0]["path"], format!("hf://user/repo/{name}.gguf"));
    }
}

#[test]
fn a_bucket_is_not_taken_for_a_repository() {
    let (sandbox, hub) = serving_tiny();
    assert_mentions(&sandbox.refuses("inspect hf://buckets/user/b/m.gguf", 2, "usage"), "bucket");
    assert_eq!(hub.state().requests.len(), 0);
}

#[test]
fn a_certificate_file_that_cannot_be_used_is_named() {
    let (sandbox, hub) = serving_tiny();
    sandbox.write("empty.pem", "");
    let url = hub.files_url.replace("http:", "https:");
    for (file, cause) in [("absent.pem", "does not exist"), ("empty.pem", "has no certificate")] {
        sandbox
            .shell(&format!("unset SSL_CERT_DIR; SSL_CERT_FILE={file} $GGUF inspect {url}/m.gguf"))
            .exits(3)
            .says("SSL_CERT_FILE")
            .says(cause)
            .says(file);
    }
}

#[test]
fn a_signal_does_not_wait_for_a_stalled_server() {
    let (mut sandbox, hub, expected) = serving_large(100_000);
    sandbox.set_env("HF_HUB_DOWNLOAD_TIMEOUT", "86400");
    for fault in [Fault::Stall, Fault::StallAfter(10)] {
        hub.play(move |request| is_for_data(request).then(|| fault.clone()));
        let mut command = sandbox.command(GGUF);
        let mut run =
            command.args(["merge", "hf://user/repo"]).stderr(Stdio::null()).spawn().unwrap();
        while !hub.state().requests.iter().any(is_for_data) {
            std::thread::sleep(Duration::from_millis(10));
        }
        kill_process(Pid::from_child(&run), Signal::TERM).unwrap();
        let has_ended = (0..6000).any(|_| {
            std::thread::sleep(Duration::from_millis(10));
            run.try_wait().unwrap().is_some()
        });
        run.kill().unwrap();
        assert!(!run.wait().unwrap().success() && has_ended);
    }
    hub.play(|_| None);
    sandbox.gguf("merge hf://user/repo").ok();
    assert!(sandbox.read("m.gguf") == expected);
}

#[test]
fn values_are_fetched_in_long_ranges_and_come_out_as_from_a_local_file() {
    let model = |changed: u64| {
        let small = |n| Tensor::new(&format!("t{n}"), &[5001], 0, 4 * 5001);
        let mut large = random_tensor("large", 1);
        large.data = [large.data.repeat(9), random_tensor("end", changed).data].concat();
        let large = Tensor { data: large.data, ..Tensor::new("large", &[10 * MIB / 4], 0, 0) };
        Model::new((0..100).map(small).chain([large, random_tensor("last", changed)]).collect())
    };
    let (sandbox, hub) = serving(|sandbox| sandbox.write("hub/m.gguf", model(1).bytes()));
    sandbox.write("other.gguf", model(2).bytes());
    let address = "hf://user/repo/m.gguf";
    for command in [
        "inspect MODEL --stats --json",
        "diff --data MODEL other.gguf --json",
        "diff --data other.gguf MODEL --json",
        "extract MODEL large -o -",
    ] {
        hub.play(|_| None);
        let [local, remote] =
            ["hub/m.gguf", address].map(|model| sandbox.gguf(&command.replace("MODEL", model)));
        assert_eq!(local.0.status, remote.0.status, "{}", remote.stderr());
        if command.ends_with("--json") {
            let [local, remote] = [local, remote].map(|run| run.json()["tensors"].to_string());
            assert!(local.contains("large"), "{local}");
            assert_eq!(local, remote.replace(address, "hub/m.gguf"), "{command}");
        } else {
            assert!(local.ok().0.stdout == remote.0.stdout);
        }
        let state = hub.state();
        let requests = state.requests.iter().filter(|request| is_for_data(request)).count();
        assert!((3..=4).contains(&requests), "{command}: {requests} requests");
        assert!(state.bytes_sent < model(1).bytes().len() as u64 + HEADERS, "{command}");
    }
}

#[test]
fn a_comparison_fetches_long_ranges_and_each_byte_once() {
    let tensor = |number| Tensor::new(&format!("t{number}"), &[25_001], 0, 4 * 25_001);
    let bytes = Model::new((0..200).map(tensor).collect()).bytes();
    let (sandbox, hub) = serving(|sandbox| sandbox.write("hub/m.gguf", &bytes));
    sandbox.write("m.gguf", &bytes);
    sandbox.write("reversed.gguf", Model::new((0..200).rev().map(tensor).collect()).bytes());
    let against = format!("--against {}/plain/m.gguf", hub.files_url);
    for (model, most_requests) in [("m.gguf", 8), ("reversed.gguf", 201)] {
        hub.play(|_| None);
        sandbox.gguf(&format!("verify {model} {against} -v")).ok().says("byte for byte");
        assert!(hub.state().requests.len() <= most_requests, "{model}");
        assert!(hub.state().bytes_sent <= bytes.len() as u64, "{model}");
    }
    // These lie before and after the end of the first range that is read ahead.
    for at in [16 * MIB, 17 * MIB] {
        sandbox.edit("m.gguf", |bytes| bytes[at as usize] ^= 1);
    }
    let json = sandbox.gguf(&format!("verify m.gguf {against} --json")).exits(1).json();
    let found = findings(&json["models"][0]);
    assert_eq!(found.iter().filter(|(code, _)| *code == "models-differ").count(), 2);
}
