//! Logins, proxies, and servers that misbehave.

use super::*;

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
    hub.play(|request| {
        let is_long = request.range().is_some_and(|range| range.end - range.start > 3 * MIB);
        is_long.then_some(Fault::StallAfter(MIB))
    });
    sandbox.gguf("merge hf://user/repo").ok();
    assert!(sandbox.read("m.gguf") == expected);
    let state = hub.state();
    assert!(state.bytes_sent < expected.len() as u64 + 1000);
    let ranges: Vec<_> = state.requests.iter().filter_map(Request::range).collect();
    let is_rest_of_another =
        |rest: &std::ops::Range<u64>| ranges.contains(&(rest.start.saturating_sub(MIB)..rest.end));
    assert!(ranges.iter().filter(|range| range.start > MIB).any(is_rest_of_another));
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
fn a_file_whose_validator_changes_midway_is_not_published() {
    let date = "Last-Modified: Mon, 05 Jan 2026 10:00:00 GMT\r\n";
    let later = "Last-Modified: Tue, 06 Jan 2026 10:00:00 GMT\r\n";
    for (first, then) in [
        ("ETag: W/\"1\"\r\n".to_owned(), "ETag: W/\"2\"\r\n".to_owned()),
        (format!("ETag: W/\"1\"\r\n{date}"), format!("ETag: W/\"2\"\r\n{date}")),
        (format!("ETag: \"1\"\r\n{date}"), format!("ETag: \"1\"\r\n{later}")),
        ("ETag: \"1\"\r\n".into(), String::new()),
    ] {
        let (sandbox, hub, _) = serving_large(100_000);
        hub.play(move |request| {
            Some(Fault::Validators(if is_for_data(request) { &then } else { &first }.clone()))
        });
        let merge = format!("merge {}/plain/m-00001-of-00003.gguf", hub.files_url);
        sandbox.refuses(&merge, 3, "input-changed");
    }
}

#[test]
fn a_server_without_validators_draws_a_warning_unless_a_checksum_is_known() {
    let (sandbox, hub, expected) = serving_large(100_000);
    let merge = format!("merge {}/plain/m-00001-of-00003.gguf --json", hub.files_url);
    hub.play(|_| Some(Fault::Validators(String::new())));
    let json = sandbox.gguf(&merge).ok().json();
    assert_eq!(findings(&json)[0].0, "version-unknown");
    assert!(sandbox.read("m.gguf") == expected);

    sandbox.shell("rm m.gguf && sha256sum hub/* > list").ok();
    assert_eq!(findings(&sandbox.gguf(&format!("{merge} --checksums list")).ok().json()), []);
    sandbox.remove("m.gguf");
    hub.play(|_| Some(Fault::Validators("ETag: W/\"1\"\r\n".into())));
    assert_eq!(findings(&sandbox.gguf(&merge).ok().json()), []);
}
