//! `gguf download`.

use std::process::Stdio;

use serde_json::json;

use super::updating::{upload, with_new_template, with_new_tensor};
use super::*;
use crate::support::llama::llama;
use crate::support::mount::Mount;
use crate::support::{GGUF, sha256};

const DOWNLOAD: &str = "download hf://user/repo -o set";

fn serving_set() -> (Sandbox, Hub, Vec<Vec<u8>>) {
    let shards = files(&random_model(1).split(&[2, 2, 2]));
    let (sandbox, hub) = serving(|sandbox| put(sandbox, "hub", &shards));
    (sandbox, hub, shards)
}

fn total(shards: &[Vec<u8>]) -> u64 {
    shards.iter().map(|shard| shard.len() as u64).sum()
}

/// The folder has the shards and the record of their origin, and nothing else.
#[track_caller]
fn assert_downloaded(sandbox: &Sandbox, shards: &[Vec<u8>]) {
    let names = sandbox.shell("ls -A set | grep -vc '.origin$'").stdout();
    assert_eq!(names.trim(), "3", "{}", sandbox.files());
    for (number, expected) in (1..).zip(shards) {
        assert!(sandbox.read(shard(number)) == *expected, "shard {number} is wrong");
    }
}

/// Ends a download with a lost connection, once about this much has been asked for.
fn interrupt(sandbox: &Sandbox, hub: &Hub, arguments: &str, bytes: u64) -> u64 {
    let mut asked = 0;
    hub.play(move |request| {
        asked += request.range().map_or(0, |range| range.end - range.start);
        (asked > bytes).then_some(Fault::Status(404, String::new()))
    });
    let run = sandbox.gguf(arguments).says("to finish");
    assert!(!run.0.status.success());
    hub.state().bytes_sent
}

#[test]
fn files_arrive_under_their_paths_and_a_second_run_fetches_nothing() {
    let shards = files(&random_model(1).split(&[2, 2, 2]));
    let (sandbox, hub) = serving(|sandbox| {
        put(sandbox, "hub/deep/Q8_0", &shards);
        sandbox.write("hub/m-F16.gguf", whole());
    });
    let before = sandbox.state();
    sandbox.gguf("download hf://user/repo:q8_0 -n").ok().says("would fetch 6.3 MB of 6.3 MB");
    assert_eq!(sandbox.state(), before);

    let json = fetching(&sandbox, &hub, "download hf://user/repo:q8_0", total(&shards) - HEADERS);
    let names = [1, 2, 3].map(|n| format!("deep/Q8_0/m-0000{n}-of-00003.gguf"));
    assert_eq!((&json["changed"], &json["commit"]), (&json!(names), &commit_id(0).into()));
    assert_eq!(json["files"][1]["sha256"], sha256(&shards[1]));
    assert!(names.iter().map(|name| sandbox.read(name)).eq(shards));

    let before = sandbox.state();
    let json = fetching(&sandbox, &hub, "download hf://user/repo:q8_0", 0);
    assert_eq!((&json["fetched_bytes"], &json["changed"]), (&0.into(), &json!([])));
    assert_eq!(sandbox.state(), before);
    sandbox.gguf("download hf://user/repo:F16 -o a/b").ok().says("a/b/m-F16.gguf is complete");
    assert!(sandbox.read("a/b/m-F16.gguf") == whole());
}

#[test]
fn a_tag_brings_the_projector_unless_that_is_left_out() {
    let projector = Model::of(1).with_key("general.architecture", "clip").bytes();
    let (sandbox, hub) = serving(|sandbox| {
        sandbox.write("hub/Q8_0/m-Q8_0.gguf", whole());
        sandbox.write("hub/mmproj-F16.gguf", &projector);
        sandbox.write("hub/mmproj-F32.gguf", Model::of(2).bytes());
    });
    let json = fetching(&sandbox, &hub, "download hf://user/repo:Q8_0 -o a --no-projector", MIB);
    assert_eq!(json["changed"], json!(["a/Q8_0/m-Q8_0.gguf"]));
    sandbox.gguf("download hf://user/repo:Q8_0 -o a").ok().says("projector a/mmproj-F16.gguf");
    assert!(sandbox.read("a/mmproj-F16.gguf") == projector && !sandbox.exists("a/mmproj-F32.gguf"));

    // A projector that is in the way stops the run before the model is fetched.
    sandbox.write("b/mmproj-F16.gguf", Model::of(3).bytes());
    sandbox.refuses_first("download hf://user/repo:Q8_0 -o b", 3, "output-exists");
}

#[test]
fn what_the_listing_and_the_headers_show_is_refused_first() {
    let (sandbox, hub, _) = serving_set();
    hub.state().token = Some(TOKEN.into());
    assert_mentions(&sandbox.refuses_first(DOWNLOAD, 3, "permission-denied"), "gated");
    hub.state().token = None;

    sandbox.write("file", "text");
    sandbox.refuses_first("download hf://user/repo -o file", 3, "not-a-file");
    sandbox.refuses_first("download hf://user/repo -o hf://user/other", 2, "usage");
    sandbox.symlink(&shard(2), "../outside");
    sandbox.refuses_first(DOWNLOAD, 3, "output-exists");
    sandbox.shell("rm -r set").ok();

    hub.state().extra_entries = vec![json!({"type": "file", "path": "../x.gguf", "size": 100})];
    sandbox.refuses_first("download hf://user/repo/m-00001-of-00003.gguf", 1, "unsafe-path");
    hub.state().extra_entries.clear();
    sandbox.write("hub/sub/m.gguf", whole());
    hub.publish(&sandbox.path("hub"));
    sandbox.refuses_first(
        &format!("download {}/plain/sub%2Fm.gguf", hub.files_url),
        1,
        "unsafe-path",
    );

    sandbox.shell("rm -r hub/sub hub/m-00002-of-00003.gguf").ok();
    hub.publish(&sandbox.path("hub"));
    sandbox.refuses_first(DOWNLOAD, 1, "shard-missing");
    for path in ["../x-Q2_K.gguf", "/tmp/x-Q2_K.gguf", "a/../../x-Q2_K.gguf", "a\\..\\x-Q2_K.gguf"]
    {
        hub.state().extra_entries = vec![json!({"type": "file", "path": path, "size": 100})];
        sandbox.refuses_first("download hf://user/repo:Q2_K -o set", 1, "unsafe-path");
    }
}

#[test]
fn a_model_that_llama_cpp_would_refuse_gets_a_warning_before_its_data() {
    let mut broken = llama();
    broken.remove_tensors("blk.1.ffn_up");
    let (sandbox, _hub) = serving(|sandbox| {
        sandbox.write("hub/good.gguf", llama().bytes());
        sandbox.write("hub/bad.gguf", broken.bytes());
        sandbox.write("hub/mute.gguf", llama().with_key("tokenizer.chat_template", "Hi").bytes());
    });
    sandbox.gguf("download hf://user/repo/good.gguf").ok().never_says("warning");
    sandbox.gguf("download hf://user/repo/bad.gguf -n").ok().says("llama.cpp will refuse");
    sandbox.gguf("download hf://user/repo/bad.gguf").ok().says("ffn_up");
    sandbox.gguf("download hf://user/repo/mute.gguf -n").ok().says("drops the user's message");
}

#[test]
fn an_interrupted_download_goes_on_at_its_commit_and_fetches_no_byte_twice() {
    let (sandbox, hub, shards) = serving_set();
    let first = interrupt(&sandbox, &hub, DOWNLOAD, 3 * MIB);
    assert!(first > 2 * MIB && !sandbox.shell("ls set/*.gguf").0.status.success());
    let verify = sandbox.gguf("verify set -v").exits(1).never_says("holds no");
    verify.says("gguf download hf://user/repo -o set");
    sandbox.gguf("list set").ok().says("download-part");
    hub.play(|_| None);
    sandbox.shell("cd set && $GGUF list hf://user/repo").ok().says("downloaded so far");
    upload(&sandbox, &hub, &with_new_tensor(random_model(1)), &[3, 3]);

    hub.play(|_| None);
    let json = sandbox.gguf(&format!("{DOWNLOAD} --json")).ok().json();
    assert_eq!((&json["resumed"], &json["commit"]), (&true.into(), &commit_id(0).into()));
    assert!(first + hub.state().bytes_sent <= total(&shards) + HEADERS);
    assert_downloaded(&sandbox, &shards);
}

/// Every connection stalls in the middle of its first range, so no range is complete at the signal.
#[test]
fn a_signal_or_a_kill_loses_nothing_that_has_arrived() {
    const PART: u64 = 150_000;
    for signal in ["INT", "KILL"] {
        let (mut sandbox, hub, shards) = serving_set();
        sandbox.set_env("HF_HUB_DOWNLOAD_TIMEOUT", "60");
        hub.play(|request| is_for_data(request).then_some(Fault::StallAfter(PART)));
        let mut command = sandbox.command(GGUF);
        let mut child = command.args(DOWNLOAD.split(' ')).stderr(Stdio::null()).spawn().unwrap();
        let stored = || -> u64 {
            let count = sandbox.shell("cat set/*.download-part | tr -d '\\000' | wc -c");
            count.stdout().trim().parse().unwrap()
        };
        // A run that kept its bytes in memory would time out, and ask again for one of the ranges.
        while stored() < HEADERS + 4 * PART {
            let requests = hub.state().requests.iter().filter(|it| is_for_data(it)).count();
            assert!(requests <= 3 * 9 && child.try_wait().unwrap().is_none());
        }
        let had = stored();
        sandbox.shell(&format!("kill -{signal} {}", child.id())).ok();
        assert!(!child.wait().unwrap().success());
        fetching(&sandbox, &hub, DOWNLOAD, total(&shards) - had);
        assert_downloaded(&sandbox, &shards);
    }
}

#[test]
fn ranges_that_a_power_cut_has_spoiled_are_fetched_again_and_no_others() {
    let (sandbox, hub, shards) = serving_set();
    let first = interrupt(&sandbox, &hub, DOWNLOAD, 5 * MIB);
    let part = format!("{}.download-part", shard(1));
    sandbox.edit(&part, |bytes| {
        bytes[300_000..304_096].fill(0);
        bytes[600_000..604_096].fill(0x55);
    });
    fetching(&sandbox, &hub, DOWNLOAD, total(&shards) - first + 2 * (256 << 10));
    assert_downloaded(&sandbox, &shards);
}

#[test]
fn abort_needs_no_server_and_removes_only_what_the_download_has_made() {
    let shards = files(&random_model(1).split(&[2, 2, 2]));
    let (mut sandbox, hub) = serving(|sandbox| put(sandbox, "hub/Q8_0", &shards));
    sandbox.write("old/Q8_0/m-00001-of-00003.gguf", &shards[0]);
    sandbox.write("old/Q8_0/m-00002-of-00003.gguf", &shards[1][..100_000]);
    let before = sandbox.state();
    for folder in ["new/inner", "old"] {
        interrupt(&sandbox, &hub, &format!("download hf://user/repo:Q8_0 -o {folder}"), 3 * MIB);
    }
    sandbox.set_env("HF_HUB_OFFLINE", "1");
    hub.play(|_| None);
    sandbox
        .gguf("download hf://user/other:Q8_0 -o old --abort")
        .ok()
        .says("there is no unfinished");
    for folder in ["new/inner", "old"] {
        let abort = format!("download hf://user/repo:Q8_0 -o {folder} --abort");
        sandbox.gguf(&format!("{abort} -n")).ok().says("would be deleted");
        sandbox.gguf(&abort).ok().says("was cancelled");
    }
    assert_eq!((sandbox.state(), hub.state().requests.len()), (before, 0));
}

#[test]
fn what_other_programs_have_left_is_continued() {
    let (sandbox, hub, shards) = serving_set();
    let (half, hash) = (MIB as usize, sha256(&shards[1]));
    let with_holes = |holes: &[std::ops::Range<usize>]| {
        let mut bytes = shards[1].clone();
        holes.iter().for_each(|hole| bytes[hole.clone()].fill(0));
        bytes
    };
    let in_cache = format!("no-home/hub/models--user--repo/blobs/{hash}");
    let name = shard(2);
    for (path, bytes) in [
        (name.clone(), shards[1][..half].to_vec()),
        (name.clone(), with_holes(&[0..500_000, 900_000..1_400_000])),
        (format!("{name}.part"), shards[1][..half].to_vec()),
        (format!("{name}.crdownload"), with_holes(&[300_000..800_000, 1_000_000..1_500_000])),
        (format!("{in_cache}.incomplete"), shards[1][..half].to_vec()),
    ] {
        put(&sandbox, "set", &shards);
        sandbox.remove(&name);
        sandbox.write(&path, &bytes);
        let json = fetching(&sandbox, &hub, DOWNLOAD, MIB + 10_000);
        assert_eq!(json["changed"], json!([name]), "{path}");
        if path != name {
            assert!(sandbox.read(&path) == bytes, "{path} was changed");
            sandbox.remove(&path);
        }
        assert_downloaded(&sandbox, &shards);
    }

    // The bytes of another program are not believed.
    sandbox.remove(&name);
    let mut wrong = shards[1][..half].to_vec();
    wrong[70_001] ^= 1;
    sandbox.write(format!("{name}.part"), wrong);
    sandbox.gguf(DOWNLOAD).ok().says("to free that space");
    assert!(sandbox.read(&name) == shards[1]);
    sandbox.write(&name, "");
    sandbox.gguf(DOWNLOAD).ok();
    assert!(sandbox.read(&name) == shards[1]);
}

#[test]
fn the_stores_on_this_machine_are_used_and_checked() {
    let (sandbox, hub, shards) = serving_set();
    let blobs = [
        format!("no-home/hub/models--user--repo/blobs/{}", sha256(&shards[0])),
        format!("ollama/blobs/sha256-{}", sha256(&shards[1])),
        format!("no-home/hub/models--other--name/blobs/{}", sha256(&shards[2])),
    ];
    sandbox.write("ollama/manifests/.keep", "");
    blobs.iter().zip(&shards).for_each(|(blob, bytes)| sandbox.write(blob, bytes));
    assert_eq!(fetching(&sandbox, &hub, DOWNLOAD, 0)["fetched_bytes"], 0);
    assert_downloaded(&sandbox, &shards);

    sandbox.shell("rm -r set").ok();
    sandbox.corrupt(&blobs[1]);
    let damaged = sandbox.read(&blobs[1]);
    let json = fetching(&sandbox, &hub, DOWNLOAD, shards[1].len() as u64);
    assert!(findings(&json).iter().any(|(code, _)| *code == "stored-copy"), "{json:#}");
    assert_downloaded(&sandbox, &shards);
    assert!(sandbox.read(&blobs[1]) == damaged);
    sandbox.remove(&shard(2));
    sandbox.gguf("repair set").ok().says("from the server instead");
    assert_downloaded(&sandbox, &shards);
}

#[test]
fn a_bad_server_gives_no_file_and_costs_no_good_one() {
    let (sandbox, hub, shards) = serving_set();
    let spoil = |mut times: usize| {
        let (second, len) = (sha256(&shards[1]), shards[1].len() as u64);
        hub.play(move |request| {
            let is_end = request.path.ends_with(&second) && request.range()?.end >= len;
            times = times.checked_sub(usize::from(is_end))?;
            is_end.then_some(Fault::FlipLastByte)
        });
    };
    spoil(usize::MAX);
    let json = sandbox.gguf(&format!("{DOWNLOAD} --json")).exits(1).json();
    assert_eq!(json["error"]["code"], "checksum-mismatch");
    assert!(!sandbox.exists(&shard(2)));
    fetching(&sandbox, &hub, DOWNLOAD, shards[1].len() as u64);
    assert_downloaded(&sandbox, &shards);

    sandbox.shell("rm -r set").ok();
    spoil(1);
    sandbox.gguf(DOWNLOAD).ok().says("once more");
    assert_downloaded(&sandbox, &shards);

    let (sandbox, hub) = serving(|sandbox| sandbox.write("hub/m.gguf", random_model(1).bytes()));
    hub.play(|request| is_for_data(request).then_some(Fault::FlipLastByte));
    sandbox.refuses(DOWNLOAD, 1, "checksum-mismatch");
}

#[test]
fn another_version_is_never_overwritten() {
    let (sandbox, hub, shards) = serving_set();
    let other = |model: Model| files(&model.split(&[2, 2, 2]));
    let new_weights = other(with_new_tensor(random_model(1))).swap_remove(1);
    let (mut one_bit, mut with_nans) = (shards[1].clone(), shards[1].clone());
    with_nans[300_000..308_000].fill(0xFF);
    one_bit[200_001] ^= 1;
    for (number, bytes) in [
        (1, other(with_new_template(random_model(1))).swap_remove(0)),
        (2, new_weights[..new_weights.len() - 1000].to_vec()),
        (2, new_weights),
        (2, one_bit[..MIB as usize].to_vec()),
        (2, one_bit),
        (2, with_nans),
        (3, [&shards[2][..], b"more"].concat()),
        (3, b"version https://git-lfs.github.com/spec/v1\n".to_vec()),
    ] {
        for has_the_others in [true, false] {
            sandbox.shell("rm -rf set").ok();
            if has_the_others {
                put(&sandbox, "set", &shards);
            }
            sandbox.write(shard(number), &bytes);
            hub.play(|_| None);
            let json = sandbox.refuses(DOWNLOAD, 3, "output-exists");
            assert_eq!(
                json.to_string().contains("gguf update set/m-0000"),
                bytes.starts_with(b"GGUF")
            );
            if bytes.len() >= shards[number - 1].len() {
                sandbox.refuses(&format!("{DOWNLOAD} -n"), 3, "output-exists");
            }
            assert!(hub.state().bytes_sent < 4 * MIB);
        }
    }
}

#[test]
fn a_url_without_a_checksum_is_said_to_be_one() {
    let (sandbox, hub, shards) = serving_set();
    let download = format!("download {}/plain/m-00002-of-00003.gguf -o set", hub.files_url);
    let first = interrupt(&sandbox, &hub, &download, 3 * MIB);
    let json = fetching(&sandbox, &hub, &download, total(&shards) - first);
    assert_eq!(findings(&json)[0].0, "checksum-missing");
    assert_downloaded(&sandbox, &shards);
    assert_eq!(fetching(&sandbox, &hub, &download, 10_000)["up_to_date"], true);

    sandbox.shell("cd hub && sha256sum * >../SUMS && rm -r ../set").ok();
    let with_list = format!("{download} --checksums SUMS");
    sandbox.gguf(&with_list).ok().never_says("warning").says("match the published SHA-256");
    sandbox.corrupt(&shard(3));
    sandbox.refuses(&with_list, 3, "output-exists");
}

/// The shards that are there are large enough for `repair` to hash them while it fetches the missing one.
/// `download` hashes them first, so that it can refuse before it fetches.
#[test]
fn a_missing_shard_is_fetched_while_the_others_are_hashed() {
    let (shards, _) = large_set(9_000_000, 1);
    let (sandbox, hub) = serving(|sandbox| put(sandbox, "hub", &shards));
    let (repair, one) = ("repair set --from hf://user/repo", shards[1].len() as u64);
    for command in [DOWNLOAD, repair] {
        put(&sandbox, "set", &shards);
        sandbox.remove(&shard(2));
        assert_eq!(fetching(&sandbox, &hub, command, one)["changed"], json!([shard(2)]));
        assert_downloaded(&sandbox, &shards);
    }
    sandbox.remove(&shard(2));
    sandbox.edit(&shard(3), |bytes| bytes[1_000_001] ^= 1);
    sandbox.refuses_first(DOWNLOAD, 3, "output-exists");
    let json = sandbox.gguf(&format!("{repair} --no-undo --json")).ok().json();
    assert_eq!(json["changed"], json!([shard(2), shard(3)]));
    assert_downloaded(&sandbox, &shards);
}

#[test]
#[ignore = "needs root"]
fn a_disk_without_room_for_the_model_and_its_projector_is_refused_first() {
    let (sandbox, hub) = serving(|sandbox| {
        sandbox.write("hub/m-Q8_0.gguf", random_model(1).bytes());
        sandbox.write("hub/mmproj-F16.gguf", random_model(2).bytes());
    });
    let _disk = Mount::tmpfs(&sandbox, "disk", "10m");
    hub.play(|_| None);
    sandbox.refuses_first("download hf://user/repo:Q8_0 -o disk/new", 3, "no-space");
    assert!(hub.state().bytes_sent < MIB);
    sandbox.gguf("download hf://user/repo:Q8_0 -o disk/new --no-projector").ok();
}

#[test]
fn the_stored_journals_are_finished() {
    for (job, command) in [("download", "download tiny -o set"), ("update-in-place", "update set")]
    {
        let sandbox = Sandbox::new();
        let (job, source) = (fixture(&format!("repair-v2/{job}")), fixture("tiny"));
        let copy = format!("cp -r '{}' set && cp -r '{}' tiny", job.display(), source.display());
        // An update knows the old files by their times, which Git does not keep.
        sandbox.shell(&format!("{copy} && touch -d @1700000000 set/*")).ok();
        let json = sandbox.gguf(&format!("{command} --json")).ok().json();
        assert!(json["resumed"] == true && json["needed_bytes"] == 0, "{json:#}");
        sandbox.shell("diff -r -x SHA256SUMS -x '*.origin' set tiny").ok();
    }
}

/// One range never comes. The run would give up on it only after minutes.
#[test]
fn a_connection_that_stalls_holds_up_no_other() {
    let (mut sandbox, hub, _) = serving_large(3_000_000);
    sandbox.set_env("HF_HUB_DOWNLOAD_TIMEOUT", "60");
    let mut stalls = Some(Fault::Stall);
    hub.play(move |request| stalls.take_if(|_| is_for_data(request)));
    let mut command = sandbox.command(GGUF);
    let mut child = command.args(DOWNLOAD.split(' ')).stderr(Stdio::null()).spawn().unwrap();
    while hub.state().bytes_sent < 35_000_000 {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    child.kill().unwrap();
    child.wait().unwrap();
    let requests = hub.state().requests.clone();
    let mut asked = Vec::from_iter(requests.iter().filter(|it| is_for_data(it)));
    let stalled = asked.remove(0);
    let is_repeat = |it: &&Request| (&it.path, it.range()) == (&stalled.path, stalled.range());
    assert!(!asked.iter().any(is_repeat), "the others went on only after the timeout");
}

#[test]
fn nothing_that_was_fetched_is_dropped_for_the_fault_of_something_else() {
    let (sandbox, hub, shards) = serving_set();
    sandbox.write(shard(3), &shards[2][..MIB as usize]);
    let first = interrupt(&sandbox, &hub, DOWNLOAD, 4 * MIB);
    hub.play(|_| None);
    put(&sandbox, "other", &files(&random_model(2).split(&[2, 2, 2])));
    assert_mentions(&sandbox.refuses_first("download other -o set", 3, "job-conflict"), "--abort");
    sandbox.gguf("download hf://user/repo --abort").ok().says("there is no unfinished");

    sandbox.edit(&shard(3), |bytes| bytes[200_001] ^= 1);
    sandbox.gguf(DOWNLOAD).exits(3).says("move that file away");
    sandbox.rename(&shard(3), "moved");
    fetching(&sandbox, &hub, DOWNLOAD, total(&shards) - first + 2 * MIB);
    assert_downloaded(&sandbox, &shards);
}

#[test]
fn a_url_keeps_its_good_files_when_one_is_bad_and_when_a_list_is_added() {
    let (sandbox, hub, shards) = serving_set();
    let download = format!("download {}/plain/m-00001-of-00003.gguf -o set", hub.files_url);
    let first = interrupt(&sandbox, &hub, &download, 3 * MIB);
    sandbox.shell("cd hub && sha256sum * >../SUMS").ok();
    fetching(&sandbox, &hub, &format!("{download} --checksums SUMS"), total(&shards) - first);
    assert_downloaded(&sandbox, &shards);

    sandbox.shell("rm -r set").ok();
    sandbox.edit("hub/m-00003-of-00003.gguf", |bytes| bytes[100_000..900_000].fill(0));
    hub.publish(&sandbox.path("hub"));
    sandbox.gguf(&download).exits(1).says("zeros");
    sandbox.shell("cd hub && sha256sum * >../SUMS").ok();
    fetching(&sandbox, &hub, &format!("{download} --checksums SUMS"), shards[2].len() as u64);
}

/// A run does not read again what the journal has had for long. The checksum then has to find the damage.
#[test]
fn damage_to_an_old_part_of_an_unfinished_file_costs_only_that_range() {
    let (sandbox, hub, _) = serving_large(20_000_000);
    let shards = Vec::from_iter((1..=3).map(|n| sandbox.read(format!("hub/{}", &shard(n)[4..]))));
    let first = interrupt(&sandbox, &hub, DOWNLOAD, 215 * MIB);
    sandbox.edit(&format!("{}.download-part", shard(1)), |bytes| bytes[300_001] ^= 1);
    fetching(&sandbox, &hub, DOWNLOAD, total(&shards) - first + 2 * MIB);
    assert_downloaded(&sandbox, &shards);
}

#[test]
fn a_pattern_for_the_parts_of_a_download_matches_nothing_else() {
    let (sandbox, _hub) = serving(|sandbox| {
        sandbox.write("hub/m.gguf.part1of2", &whole()[..10_000]);
        sandbox.write("hub/m.gguf.part2of2", &whole()[10_000..]);
    });
    sandbox.gguf("download hf://user/repo").ok();
    assert!(sandbox.shell("cat m.gguf.part*").ok().0.stdout == whole());
    sandbox.corrupt("m.gguf.part2of2");
    sandbox.gguf("verify m.gguf.part1of2").exits(1).says("SHA-256");
}
