//! Servers that stall, refuse for a while, or send something else than the file.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use rustix::pty;

use super::*;
use crate::support::GGUF;

const MERGE: &str = "merge hf://user/repo";

/// Plays the fault on the first `times` requests that `applies` accepts.
fn play_at_first(hub: &Hub, mut times: usize, applies: fn(&Request) -> bool, fault: Fault) {
    hub.play(move |request| {
        times = times.checked_sub(usize::from(applies(request)))?;
        applies(request).then(|| fault.clone())
    });
}

#[track_caller]
fn assert_merges(sandbox: &Sandbox, arguments: &str, expected: &[u8]) -> String {
    let run = sandbox.gguf(arguments).ok();
    assert!(sandbox.read("m.gguf") == expected);
    sandbox.remove("m.gguf");
    run.stderr()
}

/// Stops the command once it has printed `text`, and returns all of its standard error.
fn stop_after_it_says(sandbox: &Sandbox, arguments: &str, text: &str) -> String {
    let mut command = sandbox.command(GGUF);
    let mut run = command.args(arguments.split(' ')).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = String::new();
    for line in BufReader::new(run.stderr.take().unwrap()).lines().map(Result::unwrap) {
        if line.contains(text) {
            kill_process(Pid::from_child(&run), Signal::TERM).unwrap();
        }
        said += &(line + "\n");
    }
    assert_eq!(run.wait().unwrap().signal(), Some(Signal::TERM.as_raw()), "{said}");
    said
}

#[test]
fn a_slow_server_gets_many_connections_and_they_are_used_again() {
    let (sandbox, hub, expected) = serving_large(11_000_000);
    hub.state().rate_per_connection = Some(3_000_000);
    assert_merges(&sandbox, MERGE, &expected);
    let state = hub.state();
    assert!(state.peak_transfers >= 16, "{}", state.peak_transfers);
    assert!(state.connections <= 23 && state.requests.len() > 33, "{}", state.connections);
    drop(state);

    hub.play(|_| None);
    hub.state().rate_per_connection = None;
    assert_merges(&sandbox, &format!("{MERGE} --threads 2"), &expected);
    assert!(hub.state().connections <= 3);
}

#[test]
fn a_server_that_allows_few_connections_gets_few() {
    let (mut sandbox, hub, expected) = serving_large(6_000_000);
    sandbox.set_env("HF_HUB_DOWNLOAD_TIMEOUT", "5");
    (hub.state().most_transfers, hub.state().rate_per_connection) = (Some(2), Some(30_000_000));
    assert_merges(&sandbox, MERGE, &expected);
    let state = hub.state();
    assert!(state.requests.len() < 100, "{} requests", state.requests.len());
    assert!(state.bytes_sent < expected.len() as u64 + 1000);
}

#[test]
fn a_long_wait_is_announced_once_and_ends_at_a_signal() {
    let (sandbox, hub, _) = serving_large(9_000_000);
    let quota = Fault::Status(429, "RateLimit: \"resolvers\";r=0;t=290\r\n".into());
    for (fault, wait) in [
        (Fault::retry_after(3600), "waiting 60 minutes"),
        (Fault::retry_at_date(5 * 3600), "waiting 5 hours"),
        (quota, "waiting 5 minutes"),
    ] {
        hub.play(move |request| is_for_data(request).then(|| fault.clone()));
        let said = stop_after_it_says(&sandbox, MERGE, wait);
        assert_eq!(said.matches("warning:").count(), 1, "{said}");
        assert!(hub.state().requests.iter().filter(|r| is_for_data(r)).count() <= 16);
    }
    hub.play(|_| Some(Fault::retry_after(1_000_000)));
    assert_mentions(&sandbox.refuses("inspect hf://user/repo", 3, "network-error"), "than a day");
    assert_eq!(hub.state().requests.len(), 1);
}

#[test]
fn one_request_to_wait_pauses_every_connection() {
    let (sandbox, hub, _) = serving_large(9_000_000);
    hub.state().rate_per_connection = Some(3_000_000);
    play_at_first(&hub, 1, is_for_data, Fault::retry_after(3600));
    let mut command = sandbox.command(GGUF);
    let mut run = command.args(MERGE.split(' ')).stderr(Stdio::null()).spawn().unwrap();
    let asked = || hub.state().requests.iter().filter(|request| is_for_data(request)).count();
    while asked() == 0 && run.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(10));
    }
    // The ranges that were under way end in this time, and threads are waiting to ask for more.
    std::thread::sleep(Duration::from_secs(4));
    let has_waited = run.try_wait().unwrap().is_none();
    run.kill().unwrap();
    run.wait().unwrap();
    assert!(has_waited && asked() <= 16, "{} requests", asked());
}

#[test]
fn a_silent_or_failing_server_is_named_once() {
    let (mut sandbox, hub, _) = serving_large(3_000_000);
    sandbox.set_env("HF_HUB_DOWNLOAD_TIMEOUT", "5");
    let failing = Fault::Status(502, String::new());
    for (fault, cause) in [(Fault::Stall, "has been silent"), (failing, "answered 502")] {
        hub.play(move |request| is_for_data(request).then(|| fault.clone()));
        let said = stop_after_it_says(&sandbox, MERGE, "keeps trying, for up to 30 minutes");
        assert!(said.matches("warning:").count() == 1 && said.contains(cause), "{said}");
    }
    sandbox.set_env("HF_HUB_DOWNLOAD_TIMEOUT", "1");
    hub.play(|_| Some(Fault::Stall));
    let run = sandbox.gguf("inspect hf://user/repo").exits(3);
    run.says("has been silent").says("did not answer in time").says("tried 3 times");
}

#[test]
fn a_server_that_stays_busy_ends_the_run_for_all_threads() {
    let (mut sandbox, hub, _) = serving_large(9_000_000);
    sandbox.set_env("HF_HUB_DOWNLOAD_TIMEOUT", "1");
    hub.play(|request| is_for_data(request).then(|| Fault::Status(503, String::new())));
    assert_mentions(&sandbox.refuses(MERGE, 3, "network-error"), "tried 9 times");
    assert!(hub.state().requests.len() < 80);
}

#[test]
fn a_slow_reply_is_not_cut_off_by_the_timeout() {
    let (mut sandbox, hub, expected) = serving_large(100_000);
    sandbox.set_env("HF_HUB_DOWNLOAD_TIMEOUT", "2");
    hub.state().rate_per_connection = Some(120_000);
    assert_merges(&sandbox, MERGE, &expected);
    assert_eq!(hub.state().requests.iter().filter(|r| is_for_data(r)).count(), 3);
}

#[test]
fn a_rate_limit_takes_few_connections_and_short_ranges_and_trips_no_timeout() {
    let (sandbox, hub, expected) = serving_large(100_000);
    let start = Instant::now();
    let said = assert_merges(&sandbox, &format!("{MERGE} --limit-rate 400k"), &expected);
    // A busy machine can only make it take longer.
    assert!(start.elapsed().as_secs_f64() > 2.8 && !said.contains("silent"), "{said}");
    let state = hub.state();
    let lens = state.requests.iter().filter_map(Request::range).map(|r| r.end - r.start);
    assert_eq!(lens.max(), Some(100_000));
    assert!(state.connections <= 8, "{}", state.connections);
    assert!(state.bytes_sent < expected.len() as u64 + 1000);
}

#[test]
fn every_verb_keeps_to_a_rate_limit() {
    let (sandbox, hub, _) = serving_large(300_000);
    for command in [
        "verify hf://user/repo",
        "hash hf://user/repo",
        "inspect hf://user/repo --stats",
        "extract hf://user/repo a -o a.npy",
        "diff hub hf://user/repo --data",
        "split hf://user/repo --max-tensors 1 -o shard.gguf",
    ] {
        hub.play(|_| None);
        sandbox.gguf(&format!("--limit-rate 4MB/s {command}")).ok();
        let requests = hub.state().requests.clone();
        let lens = requests.iter().filter_map(Request::range).map(|r| r.end - r.start);
        assert_eq!(lens.max(), Some(1_000_000), "{command}");
    }
    for rate in ["0", "0k", "fast", "-5", "2X", "8Mb/s", ""] {
        sandbox.refuses(&format!("{MERGE} --limit-rate={rate}"), 2, "usage");
    }
}

#[test]
fn the_bar_says_downloading_from_its_first_frame() {
    let (sandbox, _hub, _) = serving_large(100_000);
    let flags = pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY | pty::OpenptFlags::CLOEXEC;
    let terminal = pty::openpt(flags).unwrap();
    pty::unlockpt(&terminal).unwrap();
    let mut run = (sandbox.command(GGUF).env("TERM", "xterm"))
        .args("split hf://user/repo --max-tensors 1 -o shard.gguf".split(' '))
        .stdout(Stdio::null())
        .stderr(pty::ioctl_tiocgptpeer(&terminal, flags).unwrap())
        .spawn()
        .unwrap();
    let mut screen = Vec::new();
    // A terminal that has been closed gives an error instead of an end.
    let _ = std::fs::File::from(terminal).read_to_end(&mut screen);
    let screen = String::from_utf8_lossy(&screen);
    assert!(run.wait().unwrap().success(), "{screen}");
    assert!(screen.contains("downloading") && !screen.contains("splitting"), "{screen}");
}

#[test]
fn signed_addresses_may_expire_again_and_again() {
    let (sandbox, hub, expected) = serving_large(9_000_000);
    hub.state().uses_per_signature = Some(1);
    assert_merges(&sandbox, MERGE, &expected);
    assert!(hub.state().bytes_sent < expected.len() as u64 + 1000);
}

#[test]
fn a_web_page_is_called_one_at_the_first_request() {
    let (sandbox, hub, _) = serving_large(100_000);
    let url = format!("{}/plain/m-00001-of-00003.gguf", hub.files_url);
    for fault in [Fault::Page, Fault::PageAsRange, Fault::Body("<html>Log in</html>".into())] {
        hub.play(move |request| request.is_for_files.then(|| fault.clone()));
        assert_mentions(&sandbox.refuses(&format!("merge {url}"), 1, "not-gguf"), "a web page");
        assert_eq!(hub.state().requests.len(), 1);
        assert_mentions(&sandbox.refuses(MERGE, 3, "network-error"), "a web page");
    }
    hub.play(|_| Some(Fault::Page));
    assert_mentions(&sandbox.refuses(MERGE, 3, "network-error"), "a web page");
    assert_eq!(hub.state().requests.len(), 1);
    let blob = format!("inspect {}/u/r/blob/main/m.gguf", hub.files_url);
    assert_mentions(&sandbox.refuses(&blob, 1, "not-gguf"), "/resolve/");
}

#[test]
fn a_web_page_that_comes_midway_never_reaches_the_file() {
    let (mut sandbox, hub, expected) = serving_large(100_000);
    sandbox.set_env("HF_HUB_DOWNLOAD_TIMEOUT", "1");
    // A plain address has no checksum that would catch the page later.
    let merge = format!("merge {}/plain/m-00001-of-00003.gguf", hub.files_url);
    for fault in [Fault::Page, Fault::PageAsRange] {
        play_at_first(&hub, 5, is_for_data, fault.clone());
        assert_merges(&sandbox, &merge, &expected);
        play_at_first(&hub, usize::MAX, is_for_data, fault);
        assert_mentions(&sandbox.refuses(&merge, 3, "network-error"), "a web page");
    }
}

#[test]
fn a_login_that_answers_for_the_hub_is_not_taken_for_the_file_server() {
    let (sandbox, hub, expected) = serving_large(100_000);
    let portal = Hub::start();
    portal.play(|_| Some(Fault::Page));
    let redirect = Fault::Status(302, format!("Location: {}/login\r\n", portal.url));
    let mut resolved = 0;
    hub.state().uses_per_signature = Some(1);
    hub.play(move |request| {
        resolved += usize::from(request.path.contains("/resolve/"));
        (!request.is_for_files && (4..7).contains(&resolved)).then(|| redirect.clone())
    });
    assert_merges(&sandbox, MERGE, &expected);
    assert!(!portal.state().requests.is_empty());
}

#[test]
fn a_model_that_its_server_calls_html_is_read() {
    let (sandbox, hub, expected) = serving_large(100_000);
    hub.play(|_| Some(Fault::Validators("ETag: \"1\"\r\nContent-Type: text/html\r\n".into())));
    assert_merges(&sandbox, MERGE, &expected);
}
