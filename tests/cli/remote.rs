//! Models on a server, played by the mock Hub.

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

#[test]
fn every_form_of_address_gives_the_model() {
    let (sandbox, hub) = serving(|sandbox| {
        sandbox.add_set("hub/Q8_0");
        sandbox.write("hub/tiny-BF16.gguf", Model::of(1).bytes());
        sandbox.write("hub/a b/tiny 1-F16.gguf", whole());
        sandbox.write("hub/mmproj-F16.gguf", Model::of(2).bytes());
        for (part, bytes) in (1..).zip(whole().chunks(10_000)) {
            sandbox.write(format!("hub/parts/tiny.gguf.part{part}of3"), bytes);
            sandbox.write(format!("hub/open/tiny.gguf.part{part}"), bytes);
        }
    });
    let (shard, Hub { url, files_url, .. }) = ("Q8_0/tiny-00002-of-00003.gguf", &hub);
    for (address, checksums) in [
        ("hf://user/repo/Q8_0/".into(), 3),
        ("hf://user/repo:q8_0".into(), 3),
        ("hf://old/name:Q8_0".into(), 3),
        (format!("hf://user/repo@{}/{shard}", commit_id(0)), 3),
        (format!("{url}/user/repo/tree/main/Q8_0"), 3),
        (format!("https://huggingface.co/user/repo/blob/main/{shard}"), 3),
        ("hf://user/repo/parts".into(), 3),
        (format!("{files_url}/plain/{shard}"), 0),
        (format!("{files_url}/plain/open/tiny.gguf.part2"), 0),
        ("hf://user/repo:F16".into(), 1),
        (format!("{url}/user/repo/resolve/main/a%20b/tiny%201-F16.gguf?download=true"), 1),
        (format!("{files_url}/plain/a%20b/tiny%201-F16.gguf"), 0),
    ] {
        let json = sandbox.gguf(&format!("merge {address} --json")).ok().json();
        let name = if address.contains("F16") { "tiny 1-F16.gguf" } else { "tiny.gguf" };
        assert!(
            sandbox.read(name) == whole() && json["checksums"]["matched"] == checksums,
            "{address}"
        );
        assert_only(&sandbox, name);
        sandbox.remove(name);
    }
    let json = sandbox.refuses("inspect hf://user/repo", 2, "ambiguous-model");
    assert_mentions(
        &json,
        "hf://user/repo/Q8_0/tiny-00001-of-00003.gguf: 27.3 kB (26.7 KiB) in 3 files",
    );
    sandbox.refuses("inspect hf://user/repo:Q8", 3, "no-such-path");
}

#[test]
fn every_verb_takes_an_address() {
    let (sandbox, _) = serving_tiny();
    sandbox.gguf("split hf://user/repo --max-tensors 8 -o set/").ok();
    assert!(
        SHARDS
            .iter()
            .all(|shard| sandbox.read(shard) == sandbox.read(shard.replace("set", "hub/Q8_0")))
    );
    assert!(sandbox.gguf("merge hf://user/repo -o -").ok().0.stdout == whole());
    sandbox.gguf("verify hf://user/repo --require-checksums").ok().says("3 of 3 match");
    let digest = |model| sandbox.gguf(&format!("hash {model}")).ok().stdout()[..64].to_owned();
    assert_eq!(digest("hf://user/repo"), digest("set"));
    for flags in ["--delete-splits", "--in-place", "-o hf://user/other/", "-o https://host"] {
        sandbox.refuses(&format!("merge hf://user/repo {flags}"), 2, "usage");
    }
}

#[test]
fn a_local_path_never_causes_a_request() {
    let (sandbox, hub) = serving_tiny();
    for path in ["user/repo", "hf:/user/repo", "huggingface.co/user/repo", "user/repo:Q8_0"] {
        sandbox.refuses(&format!("merge {path}"), 3, "no-such-path");
    }
    sandbox.gguf("verify hub/Q8_0").ok();
    sandbox
        .shell("HF_HUB_OFFLINE=yes $GGUF inspect hf://user/repo")
        .exits(3)
        .says("HF_HUB_OFFLINE");
    assert_eq!(hub.state().requests.len(), 0);
}

#[test]
fn looking_fetches_headers_only_in_a_few_ranges() {
    let (sandbox, hub) = serving(|sandbox| {
        let tensors = ["a", "b", "c"].map(|name| Tensor::floats(name, 1_000_000));
        let model = Model::new(tensors.into()).with_key("long", &*"x".repeat(300_000));
        put(sandbox, "hub", &files(&model.split(&[1, 1, 1])));
    });
    for command in ["inspect", "verify --quick", "merge --dry-run"] {
        hub.play(|_| None);
        sandbox.gguf(&format!("{command} hf://user/repo")).ok();
        let state = hub.state();
        let ranges = state.requests.iter().filter(|request| request.is_for_files).count();
        assert!(ranges <= 5 && state.bytes_sent < 3 * MIB / 2, "{ranges}, {}", state.bytes_sent);
    }
    assert_only(&sandbox, "");
}

#[test]
fn a_damaged_set_is_refused_from_its_headers() {
    let (sandbox, hub) = serving(|sandbox| {
        let shards = sandbox.add_set("hub");
        sandbox.remove(&shards[0]);
        sandbox.edit(&shards[2], |bytes| bytes.truncate(5000));
    });
    for address in ["hf://user/repo", &format!("{}/plain/tiny-00002-of-00003.gguf", hub.files_url)]
    {
        let json = sandbox.refuses_first(&format!("merge {address}"), 1, "shard-missing");
        assert_eq!(findings(&json)[1].0, "truncated");
    }
}

#[test]
fn what_is_not_there_or_not_gguf_is_named() {
    let (sandbox, _) =
        serving(|sandbox| sandbox.write("hub/model.safetensors", b"\x08\0\0\0\0\0\0\0{}      "));
    for (address, status, code, text) in [
        ("user/repo", 1, "no-model", "no GGUF files"),
        ("user/repo/model.safetensors", 1, "not-gguf", "a safetensors file"),
        ("user/repo/nothing", 3, "no-such-path", "does not exist"),
        ("user/repo/no/thing", 3, "no-such-path", "does not exist"),
        ("user/repo@v9", 3, "no-such-path", "no such revision"),
        ("user/other", 3, "no-such-path", "or is private"),
        ("user", 2, "usage", "hf://USER/REPO"),
    ] {
        assert_mentions(&sandbox.refuses(&format!("inspect hf://{address}"), status, code), text);
    }
}

#[test]
fn names_in_a_listing_cannot_lead_out_of_the_folder() {
    let (sandbox, hub) = serving_tiny();
    let names =
        ["../evil.gguf", "/tmp/evil.gguf", "Q8_0/../../evil.gguf", "..\\evil.gguf", "c:evil.gguf"];
    let entry = |path| serde_json::json!({ "type": "file", "path": path, "size": 100 });
    hub.state().extra_entries = names.map(entry).into();
    sandbox.gguf("merge hf://user/repo").ok();
    assert_only(&sandbox, "tiny.gguf");

    sandbox.write("hub/x/y/up.gguf", whole());
    hub.publish(&sandbox.path("hub"));
    let url = format!("{}/plain/x/y%2Fup.gguf", hub.files_url);
    sandbox.gguf(&format!("merge {url} -o out/")).ok();
    assert!(sandbox.exists("out/y%2Fup.gguf"));
}

#[test]
fn the_token_goes_to_the_hub_alone_and_is_never_shown() {
    let (mut sandbox, hub, _) = serving_large(6_000_000);
    hub.state().token = Some(TOKEN.into());
    assert_mentions(&sandbox.refuses("inspect hf://user/repo", 3, "permission-denied"), "HF_TOKEN");
    sandbox.write("hub/home/token", format!("{TOKEN}\n"));
    sandbox.shell("HF_HOME=hub/home $GGUF inspect hf://user/repo").ok();
    sandbox
        .shell("HF_HOME=hub/home HF_HUB_DISABLE_IMPLICIT_TOKEN=1 $GGUF inspect hf://user/repo")
        .exits(3);

    sandbox.set_env("HF_TOKEN", TOKEN);
    let echo = Fault::Status(400, format!("X-Error-Message: bad {TOKEN}\r\n"));
    hub.play(move |request| request.path.contains("resolve").then(|| echo.clone()));
    let run = sandbox.gguf("inspect hf://user/repo --json").exits(3).says("bad ***");
    assert!(!(run.stdout() + &run.stderr()).contains(TOKEN));

    // Far enough for a journal to be kept.
    let is_late =
        |request: &Request| is_for_data(request) && request.range().unwrap().end > 23_999_000;
    let mut ends = 0;
    hub.play(move |request| {
        ends += usize::from(is_late(request));
        (ends >= 3).then_some(Fault::Hangup)
    });
    let secret_url = hub.files_url.replace("//", &format!("//me:{TOKEN}@"));
    let run = sandbox.gguf("merge hf://user/repo --threads 1").exits(3);
    let on_files = |request: &&Request| request.is_for_files;
    assert!(
        hub.state()
            .requests
            .iter()
            .filter(on_files)
            .all(|r| !r.headers.contains_key("authorization"))
    );
    hub.play(|_| None);
    let plain = sandbox
        .gguf(&format!("inspect {secret_url}/plain/m-00001-of-00003.gguf?key={TOKEN} --json"))
        .ok();
    assert!(hub.state().requests.iter().all(|r| r.headers["authorization"].starts_with("Basic")));
    let journal = String::from_utf8_lossy(&sandbox.read("m.gguf.journal")).into_owned();
    for text in [run.stderr(), plain.stdout(), journal] {
        assert!(!text.contains(TOKEN) && !text.contains("signature"), "{text}");
    }
}

#[test]
fn passing_faults_are_ridden_out() {
    let (sandbox, hub, expected) = serving_large(3_000_000);
    let limit = "RateLimit: \"resolvers\";r=0;t=0\r\n";
    for fault in [
        Fault::Status(429, limit.into()),
        Fault::Status(503, "Retry-After: 0\r\n".into()),
        Fault::Status(500, String::new()),
        Fault::Hangup,
        Fault::DropAfter(30),
        Fault::IgnoreRange,
        Fault::WrongRange,
    ] {
        let mut count = 0;
        hub.play(move |_| {
            count += 1;
            (count % 3 == 1).then(|| fault.clone())
        });
        sandbox.gguf("merge hf://user/repo").ok();
        assert!(sandbox.read("m.gguf") == expected);
        sandbox.remove("m.gguf");
    }
}

#[test]
fn a_stall_costs_no_byte_twice_and_signatures_are_renewed() {
    let (sandbox, hub, expected) = serving_large(3_000_000);
    (hub.state().uses_per_signature, hub.state().binds_method) = (Some(2), true);
    let mut has_stalled = false;
    hub.play(move |request| {
        let is_long = request.range().is_some_and(|range| range.end - range.start > 4 * MIB);
        (is_long && !std::mem::replace(&mut has_stalled, true)).then_some(Fault::StallAfter(MIB))
    });
    sandbox.gguf("merge hf://user/repo").ok();
    assert!(sandbox.read("m.gguf") == expected);
    assert!(hub.state().bytes_sent < expected.len() as u64 + 1000);
}

#[test]
fn lasting_faults_end_in_a_message_and_no_output() {
    let (mut sandbox, hub, _) = serving_large(100_000);
    sandbox.set_env("HF_HUB_DOWNLOAD_TIMEOUT", "1");
    for (fault, text) in [
        (Fault::Status(502, String::new()), "answered 502"),
        (Fault::IgnoreRange, "ignores ranges"),
        (Fault::WrongRange, "the wrong range"),
        (Fault::Status(302, "Location: ?signature=0\r\n".into()), "in a loop"),
    ] {
        hub.play(move |request| is_for_data(request).then(|| fault.clone()));
        assert_mentions(&sandbox.refuses("merge hf://user/repo", 3, "network-error"), text);
    }
    hub.play(|_| Some(Fault::IgnoreRange));
    let url = format!("inspect {}/plain/m-00001-of-00003.gguf", hub.files_url);
    assert_mentions(&sandbox.refuses(&url, 3, "network-error"), "curl");
}

#[test]
fn a_shard_that_fails_its_checksum_is_fetched_once_more_and_then_named() {
    let (sandbox, hub, expected) = serving_large(6_000_000);
    let second = crate::support::sha256(&sandbox.read("hub/m-00002-of-00003.gguf"));
    let spoil = |mut times: usize| {
        let second = second.clone();
        hub.play(move |request| {
            let is_end = request.path.ends_with(&second) && request.range()?.end > 24_000_000;
            times = times.checked_sub(usize::from(is_end))?;
            is_end.then_some(Fault::FlipLastByte)
        });
    };
    let one_more_shard = 24_000_000 + 17 * MIB;
    spoil(1);
    sandbox.gguf("merge hf://user/repo").ok().says("fetched once more");
    assert!(sandbox.read("m.gguf") == expected);
    assert!(hub.state().bytes_sent < expected.len() as u64 + one_more_shard);
    sandbox.remove("m.gguf");

    spoil(2);
    let json = sandbox.gguf("merge hf://user/repo --json").exits(1).json();
    assert_eq!(findings(&json)[0], ("checksum-mismatch", "hf://user/repo/m-00002-of-00003.gguf"));
    assert!(!sandbox.exists("m.gguf"));
    spoil(0);
    sandbox.gguf("merge hf://user/repo").ok();
    assert!(sandbox.read("m.gguf") == expected && hub.state().bytes_sent < one_more_shard);

    spoil(1);
    let run = sandbox.gguf("merge hf://user/repo -o -").exits(1);
    assert!(run.0.stdout.len() < 50_000_000);
}

/// Leaves 64 MiB of a download verified.
fn interrupt(sandbox: &Sandbox, hub: &Hub, address: &str) {
    let mut asked = 0;
    hub.play(move |request| {
        asked += request.range().map_or(0, |range| range.end - range.start);
        (asked > 66 * MIB).then_some(Fault::Hangup)
    });
    sandbox.gguf(&format!("merge {address} --threads 1")).exits(3).says("to finish");
    hub.play(|_| None);
}

#[test]
fn a_download_resumes_at_its_own_commit_without_fetching_verified_data_again() {
    let (sandbox, hub, expected) = serving_large(6_000_000);
    interrupt(&sandbox, &hub, "hf://user/repo");
    let (newer, newer_whole) = large_set(6_000_000, 2);
    put(&sandbox, "hub2", &newer);
    hub.publish(&sandbox.path("hub2"));
    sandbox.gguf("inspect m.gguf.partial").exits(1).says("gguf merge hf://user/repo/m-00001-of");

    let json = sandbox.gguf("merge hf://user/repo --json").ok().json();
    assert_eq!(
        (&json["commit"], &json["resumed_bytes"]),
        (&commit_id(0).into(), &(64 * MIB).into())
    );
    assert!(sandbox.read("m.gguf") == expected);
    assert!(hub.state().bytes_sent < expected.len() as u64 - 63 * MIB);
    assert_only(&sandbox, "m.gguf");

    // The output is held against the checksums, and so is known to be of another commit.
    hub.play(|_| None);
    sandbox.refuses("merge hf://user/repo", 3, "output-exists");
    sandbox.gguf(&format!("merge hf://user/repo@{}", commit_id(0))).ok().says("there already");
    assert!(hub.state().bytes_sent < MIB);
    sandbox.gguf("merge hf://user/repo --force").ok();
    assert!(sandbox.read("m.gguf") == newer_whole);
}

#[test]
fn a_plain_download_resumes_only_while_the_server_has_the_same_file() {
    let (sandbox, hub, expected) = serving_large(6_000_000);
    let address = format!("{}/plain/m-00001-of-00003.gguf", hub.files_url);
    interrupt(&sandbox, &hub, &address);
    sandbox.gguf(&format!("merge {address}")).ok();
    assert!(sandbox.read("m.gguf") == expected && hub.state().bytes_sent < 8 * MIB);
    sandbox.remove("m.gguf");

    interrupt(&sandbox, &hub, &address);
    let (newer, newer_whole) = large_set(6_000_000, 2);
    put(&sandbox, "hub2", &newer);
    hub.publish(&sandbox.path("hub2"));
    sandbox.gguf(&format!("merge {address}")).ok().says("has changed");
    assert!(sandbox.read("m.gguf") == newer_whole);
    sandbox.remove("m.gguf");

    interrupt(&sandbox, &hub, "hf://user/repo");
    sandbox.gguf("merge hf://user/repo --abort").ok();
    assert_only(&sandbox, "");
}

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
        let command = format!("verify {model} --against hf://user/repo");
        sandbox.gguf(&command).ok().says("match the published SHA-256");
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
            .gguf(&format!("verify m.gguf --against hf://user/repo/{folder}"))
            .ok()
            .says("rebuilt");
    }
}

#[test]
fn proxy_variables_are_honoured_by_scheme() {
    let (sandbox, hub) = serving_tiny();
    for (variables, is_used) in [
        ("http_proxy=$P", true),
        ("ALL_PROXY=$P", true),
        ("https_proxy=$P", false),
        ("http_proxy=$P no_proxy=x,127.0.0.1", false),
    ] {
        hub.play(|_| None);
        sandbox
            .shell(&format!("P={}; {variables} $GGUF inspect hf://user/repo", hub.files_url))
            .ok();
        assert_eq!(hub.state().requests[0].method == "CONNECT", is_used, "{variables}");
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
            .shell(&format!("$GGUF verify {folder} --require-checksums"))
            .ok()
            .says("3 of 3 match");
    }
    assert_eq!(hub.state().requests.len(), 0);
}

#[test]
fn two_addresses_that_would_be_shown_alike_are_not_taken_for_one_file() {
    let (sandbox, hub) = serving(|sandbox| sandbox.write("hub/m.gguf", whole()));
    let url = format!("{}/plain/m.gguf", hub.files_url);
    sandbox.refuses(&format!("verify {url}?v=1 --against {url}?v=2"), 2, "usage");
    let shouted = url.replace("http://", &format!("HTTP://me:{TOKEN}@"));
    for arguments in [format!("{url} --checksums {url}?{TOKEN}"), format!("{shouted}x?{TOKEN}")] {
        let run = sandbox.gguf(&format!("verify {arguments}"));
        assert!(!run.0.status.success() && !(run.stdout() + &run.stderr()).contains(TOKEN));
    }
}

#[test]
fn a_download_is_undone_without_its_server() {
    let (sandbox, hub, _) = serving_large(6_000_000);
    interrupt(&sandbox, &hub, "hf://user/repo");
    hub.play(|request| request.path.contains("resolve").then(|| Fault::Status(404, String::new())));
    sandbox.gguf("merge hf://user/repo").exits(3).says(&commit_id(0)).says("--abort");
    sandbox.shell("HF_HUB_OFFLINE=1 $GGUF merge hf://user/repo:Q8_0 --abort").exits(3);
    sandbox.shell("HF_HUB_OFFLINE=1 $GGUF merge hf://user/repo --abort").ok();
    assert_only(&sandbox, "");
}

#[test]
fn a_model_that_was_made_with_an_imatrix_is_not_taken_for_one() {
    let (sandbox, _) = serving(|sandbox| {
        for name in ["m-F16", "m-IQ4_XS-imatrix", "imatrix_m", "m.mmproj-F16"] {
            sandbox.write(format!("hub/{name}.gguf"), whole());
        }
    });
    let json = sandbox.refuses("inspect hf://user/repo", 2, "ambiguous-model");
    assert_eq!(json["findings"][0]["details"].as_array().unwrap().len(), 2);
    sandbox.gguf("inspect hf://user/repo:IQ4_XS").ok();
}

#[test]
fn parts_are_asked_for_only_until_the_header_has_its_length() {
    let (sandbox, hub) = serving(|sandbox| {
        let page = b"<html>Not found</html>";
        for (part, bytes) in (1..).zip(whole().chunks(20_000).chain([&page[..]])) {
            sandbox.write(format!("hub/m.gguf.00{part}"), bytes);
        }
    });
    sandbox.gguf(&format!("merge {}/plain/m.gguf.001", hub.files_url)).ok();
    assert!(hub.state().requests.iter().all(|request| !request.path.ends_with("003")));
}

#[test]
fn a_socks_proxy_that_hangs_up_is_an_error() {
    let (sandbox, _) = serving_tiny();
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let variables =
        format!("HF_HUB_DOWNLOAD_TIMEOUT=1 all_proxy=socks5h://{}", proxy.local_addr().unwrap());
    std::thread::spawn(move || proxy.incoming().for_each(drop));
    sandbox
        .shell(&format!("{variables} $GGUF inspect hf://user/repo"))
        .exits(3)
        .says("cannot fetch");
}

#[test]
fn every_command_in_the_readme_works() {
    let lines = include_str!("../../README.md").lines().map(|line| line.trim_start_matches("$ "));
    let commands: Vec<_> = lines.filter(|line| line.starts_with("gguf ")).collect();
    assert!(commands.len() >= 8);
    for command in commands {
        let (sandbox, _) = serving(|sandbox| drop(sandbox.add_set("hub/UD-Q4_K_XL")));
        sandbox.add_set("UD-Q4_K_XL");
        sandbox.write("GLM-5.gguf", whole());
        let command = command.replace("unsloth/GLM-5-GGUF", "user/repo");
        sandbox.shell(&command.replacen("gguf", "$GGUF", 1)).ok();
    }
}
