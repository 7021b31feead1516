//! What `repair` and `update` leave alone, what they keep of the bytes that they replace, and what
//! they drop of a bad source.

use serde_json::json;

use super::undoing::with_sample;
use super::updating::{record_checksums, upload, with_new_template, with_new_tensor};
use super::*;
use crate::support::mount::Mount;
use crate::support::sha256;

const UPDATE: &str = "update set --from hf://user/repo";
pub(super) const RECORD: &str = "set/.cache/huggingface/download/m-00001-of-00003.gguf.metadata";

fn is_withdrawn(sandbox: &Sandbox) -> bool {
    sandbox.read(RECORD).ends_with(b"\nedited\n0\n")
}

/// Runs the command that a report gives after this label.
#[track_caller]
fn run_printed(sandbox: &Sandbox, report: &str, label: &str) {
    let command = report.lines().find_map(|line| line.trim().strip_prefix(label));
    let command = command.unwrap_or_else(|| panic!("no `{label}` in {report}"));
    sandbox.shell(&command.replacen(" gguf ", "$GGUF ", 1)).ok();
}

/// Makes `bit/`, `listed/` and `reshard/`: copies of the source with one wrong bit in shard 2.
fn add_bad_sources(sandbox: &Sandbox) {
    sandbox.shell("cp -r hub bit").ok();
    sandbox.edit("bit/m-00002-of-00003.gguf", |bytes| bytes[500_001] ^= 1);
    sandbox.shell("cp -r bit listed && cd listed && sha256sum *.gguf >SHA256SUMS").ok();
    sandbox.gguf("split bit --shards 2 -o reshard/").ok();
}

#[test]
fn a_file_that_matches_a_checksum_of_its_own_is_never_changed() {
    for unwanted in ["set/SHA256SUMS", "set/.cache"] {
        let (sandbox, _, _) = serving_with_copy(&random_model(1));
        record_checksums(&sandbox);
        add_bad_sources(&sandbox);
        sandbox.shell(&format!("rm -r {unwanted}")).ok();
        for source in ["listed", "reshard"] {
            sandbox.refuses(&format!("repair set --from {source}"), 1, "models-differ");
        }
        sandbox.gguf("repair set --from bit").ok().says("nothing to repair");

        // Nor does a damaged file get the source's wrong bit along with the right bytes.
        sandbox.edit(&shard(2), |bytes| bytes[1_500_001] ^= 1);
        for source in ["listed", "reshard", "bit"] {
            let before = sandbox.state();
            sandbox.gguf(&format!("repair set --from {source}")).exits(1);
            assert_eq!(sandbox.state(), before, "{source}");
        }
    }
}

#[cfg(unix)]
#[test]
fn a_download_record_that_is_a_link_is_replaced_and_its_target_stays() {
    let (sandbox, hub, _) = serving_with_copy(&random_model(1));
    record_checksums(&sandbox);
    sandbox.shell(&format!("mv {RECORD} shared && ln -s $PWD/shared {RECORD}")).ok();
    let shared = sandbox.read("shared");
    upload(&sandbox, &hub, &with_new_template(random_model(1)), &[2, 2, 2]);
    sandbox.gguf(UPDATE).ok();
    assert_ne!(sandbox.read(RECORD), shared);
    assert_eq!(sandbox.read("shared"), shared);
}

#[test]
fn trained_rows_and_a_good_bit_come_back() {
    let (sandbox, _, _) = serving_with_copy(&random_model(1));
    add_bad_sources(&sandbox);
    sandbox.gguf("merge set -o m.gguf").ok();
    let published = sandbox.read("m.gguf");
    sandbox.edit("m.gguf", |bytes| {
        bytes[3_500_000..][..8192].copy_from_slice(&random_tensor("", 5).data[..8192]);
        bytes[3_501_000..][..1000].fill(0);
    });
    let trained = sandbox.read("m.gguf");

    let report = sandbox
        .gguf("repair m.gguf --from hf://user/repo")
        .ok()
        .says("kept the overwritten")
        .stdout();
    assert!(sandbox.read("m.gguf") == published);
    assert!(sandbox.read("m.gguf.repair-undo").len() < 9000);
    sandbox.gguf("repair m.gguf --from bit").ok().says("rm m.gguf.2.repair-undo");
    assert!(sandbox.read("m.gguf") != published);

    let before = sandbox.state();
    sandbox.gguf("repair m.gguf --undo -n").ok().says("would be undone");
    assert_eq!(sandbox.state(), before);
    for expected in [&published, &trained] {
        run_printed(&sandbox, &report, "to undo the repair:");
        assert!(sandbox.read("m.gguf") == *expected);
    }
    sandbox.gguf("repair m.gguf --undo").ok().says("nothing to undo");
    assert!(!sandbox.files().contains("undo"));
}

#[test]
fn kept_bytes_go_only_into_the_file_that_they_came_from() {
    let (sandbox, _, _) = serving_with_copy(&random_model(1));
    sandbox.gguf("merge set -o m.gguf").ok();
    sandbox.corrupt("m.gguf");
    let damaged = sandbox.read("m.gguf");
    sandbox.gguf("repair m.gguf --from hub").ok();
    let (repaired, kept) = (sandbox.read("m.gguf"), sandbox.read("m.gguf.repair-undo"));
    sandbox.write("m.gguf", random_model(2).bytes());
    sandbox.refuses_first("repair m.gguf --undo", 3, "input-changed");
    sandbox.write("m.gguf", &repaired);
    let mut refusals = 0;
    for at in (16..kept.len()).step_by(9) {
        sandbox.write("m.gguf", &repaired);
        sandbox.write("m.gguf.repair-undo", &kept);
        sandbox.edit("m.gguf.repair-undo", |bytes| bytes[at] ^= 1);
        // Damage to a record that is there twice costs nothing.
        let is_undone = sandbox.gguf("repair m.gguf --undo").0.status.success();
        assert!(sandbox.read("m.gguf") == *if is_undone { &damaged } else { &repaired }, "{at}");
        refusals += usize::from(!is_undone);
    }
    assert!((5..kept.len() / 9 - 10).contains(&refusals), "{refusals}");
}

#[test]
fn an_update_without_a_checksum_keeps_the_old_version() {
    let (sandbox, hub, _) = serving_with_copy(&random_model(1));
    sandbox.gguf("edit set --set general.author=me").ok();
    sandbox.shell("cd set && sha256sum *.gguf >SHA256SUMS && cp -r . ../old").ok();
    let (template, tensor) = (with_new_template(random_model(1)), with_new_tensor(random_model(1)));
    for (model, counts) in [(&tensor, &[2, 2, 2][..]), (&tensor, &[3, 3]), (&template, &[2, 2, 2])]
    {
        sandbox.shell("rm -rf hub-*").ok();
        upload(&sandbox, &hub, model, counts);
        let report =
            sandbox.shell("$GGUF update set --from hub-*").ok().says("kept the old").stdout();
        sandbox.shell("$GGUF verify set && cd set && sha256sum -c SHA256SUMS").ok();
        run_printed(&sandbox, &report, "to undo the update:");
        sandbox.shell("rm -f set/*.after-update && cd set && sha256sum -c SHA256SUMS").ok();
        sandbox.gguf("diff old set --data").ok();
        sandbox.gguf("inspect set --get general.author").ok().says("me");
    }
    let report = sandbox.shell("$GGUF update set --from hub-*").ok().stdout();
    run_printed(&sandbox, &report, "to free that space:");
    sandbox.gguf("update set --undo").ok().says("nothing to undo");
}

#[test]
fn an_old_version_that_was_deleted_cannot_be_half_restored() {
    let (sandbox, hub, _) = serving_with_copy(&random_model(1));
    upload(&sandbox, &hub, &random_model(2), &[2, 2, 2]);
    sandbox.shell("$GGUF update set --from hub-* && rm set/*2-of-00003.gguf.before-update").ok();
    sandbox.refuses_first("update set --undo", 1, "data-lost");
}

#[test]
fn a_new_header_gives_the_publishers_bytes_unless_padding_is_asked_for() {
    let (sandbox, hub, _) = serving_with_copy(&random_model(1));
    record_checksums(&sandbox);
    sandbox.shell("cp -r set first").ok();
    let shards = upload(&sandbox, &hub, &with_new_template(random_model(1)), &[2, 2, 2]);
    let assert_is_published = || {
        assert!(sandbox.read(shard(1)) == shards[0]);
        assert!(!sandbox.files().contains("undo"));
        sandbox.shell("cd set && sha256sum -c SHA256SUMS").ok();
    };
    fetching(&sandbox, &hub, UPDATE, 0);
    assert_is_published();
    assert!(String::from_utf8(sandbox.read(RECORD)).unwrap().contains(&sha256(&shards[0])));

    sandbox.shell("rm -r set && mv first set").ok();
    let entry = json!({"lfs_sha256": sha256(&sandbox.read(shard(1)))});
    let tree = json!({"format_version": 1, "files": {&shard(1)[4..]: entry}});
    sandbox.write(format!("set/.cache/huggingface/trees/{}.json", commit_id(0)), tree.to_string());
    sandbox.gguf(&format!("{UPDATE} --pad")).ok().says("the header is padded");
    sandbox.gguf("verify set --strict").ok();
    assert!(sandbox.read(shard(1)) != shards[0] && is_withdrawn(&sandbox));
    sandbox.shell("$GGUF verify set --strict; cd set && sha256sum -c SHA256SUMS").ok();
    assert_eq!(fetching(&sandbox, &hub, &format!("{UPDATE} --pad"), 0)["up_to_date"], true);
    assert_eq!(fetching(&sandbox, &hub, UPDATE, 0)["changed"], json!([shard(1)]));
    assert_is_published();
}

#[test]
#[ignore = "needs root, to mount"]
fn a_repair_without_room_for_the_old_bytes_gives_them_up_only_on_request() {
    let tensors = (0..24).map(|n| random_tensor(&format!("t{n}"), n));
    let shards = files(&Model::new(tensors.collect()).split(&[1, 22, 1]));
    let (sandbox, hub) = serving(|sandbox| put(sandbox, "hub", &shards));
    // This has room for the right bytes, but not for the wrong ones as well.
    let _mount = Mount::tmpfs(&sandbox, "set", "56m");
    put(&sandbox, "set", &shards);
    sandbox.edit(&shard(2), |bytes| bytes[100_000..20_000_000].fill(0xFF));
    let damaged = sandbox.read(shard(2));
    sandbox.gguf("repair set --from hf://user/repo").exits(3).says("--no-undo");
    assert!(sandbox.read(shard(2)) == damaged);
    fetching(&sandbox, &hub, "repair set --from hf://user/repo --no-undo", 64 << 10);
    assert_set_is(&sandbox, &shards);
}

#[test]
#[ignore = "needs root, to mount"]
fn a_new_header_is_padded_if_there_is_no_room_for_the_publishers_file() {
    let (sandbox, hub, shards) = serving_with_copy(&random_model(1));
    let _mount = Mount::tmpfs(&sandbox, "set", "7m");
    put(&sandbox, "set", &shards);
    record_checksums(&sandbox);
    upload(
        &sandbox,
        &hub,
        &random_model(1).with_key("tokenizer.chat_template", "{{ a }}"),
        &[2, 2, 2],
    );
    sandbox.gguf(UPDATE).ok().says("the header is padded");
    assert!(is_withdrawn(&sandbox));
    sandbox.shell("cd set && sha256sum -c SHA256SUMS").ok();
    sandbox.gguf(UPDATE).ok().says("up to date");
}

#[test]
fn a_list_that_an_earlier_update_has_missed_is_renewed() {
    let (sandbox, hub, _) = serving_with_copy(&random_model(1));
    record_checksums(&sandbox);
    put(&sandbox, "set", &upload(&sandbox, &hub, &with_new_tensor(random_model(1)), &[2, 2, 2]));
    assert_eq!(fetching(&sandbox, &hub, UPDATE, 0)["up_to_date"], true);
    sandbox.shell("$GGUF verify set && cd set && sha256sum -c SHA256SUMS").ok();
}

#[test]
fn nothing_is_kept_of_a_source_that_was_rejected() {
    let (sandbox, hub, shards) = serving_with_copy(&random_model(1));
    let url = format!("repair set --from {}/plain/m-00001-of-00003.gguf", hub.files_url);
    let mut junk = shards.clone();
    junk.iter_mut().for_each(|shard| shard[1_000_000..1_900_000].fill(0xFF));
    put(&sandbox, "junk", &junk);
    hub.publish(&sandbox.path("junk"));
    (1..=3).for_each(|number| sandbox.edit(&shard(number), |bytes| bytes.truncate(1_500_000)));
    sandbox.refuses(&url, 1, "not-finite");
    hub.publish(&sandbox.path("hub"));
    sandbox.gguf(&url).ok();
    assert_set_is(&sandbox, &shards);
}

#[test]
fn a_bad_range_is_fetched_again_in_the_same_run() {
    for command in ["repair set --from hf://user/repo", UPDATE] {
        let (sandbox, hub, mut shards) = serving_with_copy(&random_model(1));
        if command == UPDATE {
            shards = upload(&sandbox, &hub, &random_model(2), &[2, 2, 2]);
        } else {
            (1..=3).for_each(|number| sandbox.edit(&shard(number), |b| b.truncate(1_500_000)));
        }
        let mut spoiled = std::collections::HashSet::new();
        hub.play(move |request| {
            let is_long = request.range().is_some_and(|range| range.end - range.start > 100_000);
            let spoils = is_for_data(request) && is_long && spoiled.insert(request.path.clone());
            spoils.then_some(Fault::FlipLastByte)
        });
        sandbox.gguf(command).ok().says("once more");
        assert_set_is(&sandbox, &shards);
    }
}

#[test]
fn another_source_can_finish_a_job() {
    let (sandbox, hub, shards) = serving_with_copy(&random_model(1));
    (2..=3).for_each(|number| sandbox.remove(&shard(number)));
    let last = sha256(&shards[2]);
    hub.play(move |request| {
        let fails = is_for_data(request) && request.path.contains(&last);
        fails.then_some(Fault::Status(404, String::new()))
    });
    sandbox.gguf("repair set --from hf://user/repo").exits(3).says("to finish:");
    sandbox.refuses_first("edit set --set general.name=x", 1, "shard-missing");
    sandbox.gguf("repair set --from hub -n").ok();
    sandbox.gguf("repair set --from hub").ok();
    assert_set_is(&sandbox, &shards);
}

#[test]
fn open_files_do_not_grow_with_the_number_of_shards() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "m.gguf",
        Model::new((0..300).map(|n| Tensor::floats(&format!("t{n}"), 256)).collect()).bytes(),
    );
    sandbox.gguf("split m.gguf --max-tensors 1 -o good/").ok();
    sandbox.shell("cp -r good set && truncate -s -100 set/*").ok();
    sandbox.shell("ulimit -n 48 && $GGUF repair set --from good -q && diff -r good set").ok();
}

#[test]
fn a_checksum_from_an_earlier_edit_does_not_stop_a_repair() {
    let sandbox = with_sample("whole");
    sandbox.gguf("edit set/tiny.gguf --set general.name=first --write-checksum").ok();
    sandbox.gguf("edit set/tiny.gguf --set general.name=second").ok();
    let edited = sandbox.read("set/tiny.gguf");
    sandbox.shell("dd if=/dev/zero of=set/tiny.gguf bs=64 count=1 conv=notrunc").ok();
    sandbox.gguf("repair set/tiny.gguf --from tiny").ok();
    assert!(sandbox.read("set/tiny.gguf") == edited);
}

#[test]
fn the_printed_command_finishes_a_job_with_its_checksums_and_its_flags() {
    let (sandbox, hub, shards) = serving_with_copy(&random_model(1));
    sandbox.shell("cd hub && sha256sum *.gguf >../sums").ok();
    (2..=3).for_each(|number| sandbox.remove(&shard(number)));
    let fails = |request: &Request| is_for_data(request) && request.path.contains("3-of");
    hub.play(move |request| fails(request).then_some(Fault::Status(404, String::new())));
    let source = format!("{}/plain/m-00001-of-00003.gguf", hub.files_url);
    let run = sandbox.gguf(&format!("repair set --from {source} --checksums sums --keep-keys"));
    let report = run.exits(3).says("--keep-keys").stderr();
    sandbox.remove("sums");

    hub.play(move |request| fails(request).then_some(Fault::FlipLastByte));
    sandbox.gguf("repair set --keep-keys").exits(1).says("does not match its SHA-256");
    hub.play(|_| None);
    run_printed(&sandbox, &report, "to finish:");
    assert_set_is(&sandbox, &shards);
}

#[test]
fn raw_parts_that_count_from_1_are_known_while_the_first_is_marked() {
    let sandbox = Sandbox::with_set();
    sandbox.write("m.gguf", whole());
    sandbox
        .shell("mkdir parts && split -b 10000 -a 3 --numeric-suffixes=1 m.gguf parts/m.gguf.")
        .ok();
    sandbox.edit("parts/m.gguf.001", |bytes| bytes[..4].copy_from_slice(b"\0FIX"));
    sandbox.shell("$GGUF repair parts --from set && cat parts/m.gguf.00? | cmp - m.gguf").ok();
}
