//! `gguf repair`.

use serde_json::json;

use super::*;
use crate::support::mount::Mount;
use crate::support::sha256;

const REPAIR: &str = "repair set --from hf://user/repo";
const SAMPLES: u64 = 16 << 10;
const KIB: usize = 1 << 10;

type Damage = fn(&mut Vec<u8>);

/// Each kind of damage, and the most that its repair may fetch.
const DAMAGE: [(&str, Damage, u64); 11] = [
    ("a short tail", |b| b.truncate(b.len() - 300 * KIB), 300 << 10),
    ("a gap", |b| b[700 * KIB + 3..1200 * KIB].fill(0), 500 << 10),
    ("a gap of one sector", |b| b[700 * KIB..700 * KIB + 512].fill(0), 0),
    ("NaNs", |b| b[900 * KIB..1000 * KIB].fill(0xFF), 170 << 10),
    ("a gap over the header", |b| b[..100 * KIB].fill(0), 100 << 10),
    ("a wrong magic", |b| b[..4].copy_from_slice(b"abcd"), 0),
    ("a wrong count", |b| b[8] ^= 0xFF, 0),
    ("a flipped bit in a name", |b| b[34] ^= 1, 0),
    ("extra bytes", |b| b.extend([7; 5000]), 0),
    ("an early flipped bit", |b| b[70 * KIB] ^= 4, MIB),
    ("a late flipped bit", |b| b[1900 * KIB] ^= 4, 2 * MIB),
];

/// Deletes the bytes which a repair has kept.
fn delete_kept(sandbox: &Sandbox, json: &serde_json::Value) {
    for path in json["kept"].as_array().unwrap() {
        sandbox.remove(path.as_str().unwrap());
    }
}

#[test]
fn each_kind_of_damage_costs_only_its_own_bytes() {
    let (sandbox, hub, shards) = serving_with_copy(&random_model(1));
    let json = fetching(&sandbox, &hub, REPAIR, 0);
    assert_eq!((&json["changed"], &json["up_to_date"]), (&json!([]), &json!(true)));
    for (name, damage, most) in DAMAGE {
        for number in [1, 3] {
            println!("{name} in shard {number}");
            sandbox.edit(&shard(number), damage);
            let (before, damaged) = (sandbox.state(), sandbox.read(shard(number)));
            let json = fetching(&sandbox, &hub, &format!("{REPAIR} -n"), SAMPLES);
            assert_eq!(
                (&json["files"][0]["path"], sandbox.state()),
                (&json!(shard(number)), before)
            );
            let json = fetching(&sandbox, &hub, REPAIR, most + SAMPLES);
            assert_eq!(
                (&json["changed"], &json["matched_files"]),
                (&json!([shard(number)]), &json!(3))
            );
            let carries_nothing = name.starts_with("a gap") || name == "a short tail";
            assert_eq!(json["kept"] == json!([]), carries_nothing, "{json:#}");
            if !carries_nothing {
                sandbox.gguf("repair set --undo").ok();
                assert!(sandbox.read(shard(number)) == damaged);
                sandbox.gguf(&format!("{REPAIR} --no-undo")).ok();
            }
            assert_set_is(&sandbox, &shards);
        }
    }
}

#[test]
fn every_form_of_a_model_is_repaired() {
    let (sandbox, hub, _) = serving_with_copy(&random_model(1));
    sandbox.shell("mkdir whole keys two parts && $GGUF merge set -o whole/m.gguf").ok();
    sandbox.gguf("merge set -o keys/m.gguf --keep-split-keys").ok();
    sandbox.gguf("split set -o two/m --max-tensors 3").ok();
    sandbox.shell("split -b 2200000 -d whole/m.gguf parts/m.gguf.part").ok();
    let good = sandbox.state();
    for (model, file) in [
        ("whole", "whole/m.gguf"),
        ("keys", "keys/m.gguf"),
        ("two", "two/m-00001-of-00002.gguf"),
        ("two", "two/m-00002-of-00002.gguf"),
        ("parts", "parts/m.gguf.part00"),
    ] {
        let repair = format!("repair {model} --from hf://user/repo");
        for (name, damage, most) in DAMAGE {
            println!("{name} in {file}");
            sandbox.edit(file, damage);
            // The start of a new shard may be the middle of a published one.
            let most = if name == "an early flipped bit" { 2 * MIB } else { most };
            let json = fetching(&sandbox, &hub, &repair, most + SAMPLES);
            assert_eq!(json["changed"], json!([file]));
            delete_kept(&sandbox, &json);
            assert_eq!(sandbox.state(), good);
        }
    }
    for file in [
        "two/m-00001-of-00002.gguf",
        "two/m-00002-of-00002.gguf",
        "parts/m.gguf.part00",
        "parts/m.gguf.part01",
        "parts/m.gguf.part02",
    ] {
        let len = sandbox.read(file).len() as u64;
        sandbox.remove(file);
        fetching(&sandbox, &hub, &format!("repair {file} --from hf://user/repo"), len + SAMPLES);
        assert_eq!(sandbox.state(), good, "{file}");
    }
}

#[test]
fn a_source_may_be_raw_parts() {
    let whole = random_model(1).bytes();
    let (sandbox, hub) = serving(|sandbox| {
        for (number, part) in (1..).zip(whole.chunks(2_500_000)) {
            sandbox.write(format!("hub/m.gguf.part{number}of3"), part);
        }
    });
    sandbox.shell("cp -r hub parts && rm parts/m.gguf.part1of3").ok();
    sandbox.corrupt("parts/m.gguf.part3of3");
    delete_kept(&sandbox, &fetching(&sandbox, &hub, "repair parts --from hf://user/repo", 4 * MIB));
    sandbox.shell("diff -r hub parts").ok();
    sandbox.write("m.gguf", &whole[..5_000_001]);
    fetching(&sandbox, &hub, "repair m.gguf --from hf://user/repo", 1_300_000);
    assert!(sandbox.read("m.gguf") == whole);
}

#[test]
fn a_missing_shard_is_fetched_less_what_a_downloader_has_left() {
    let (sandbox, hub, shards) = serving_with_copy(&random_model(1));
    for number in [1, 2] {
        sandbox.remove(&shard(number));
        fetching(&sandbox, &hub, REPAIR, 2 * MIB);
        assert_set_is(&sandbox, &shards);
    }
    for page in [
        "",
        "<html>Sign in</html>",
        "Entry not found",
        "version https://git-lfs.github.com/spec/v1\n",
    ] {
        sandbox.write(shard(2), page);
        fetching(&sandbox, &hub, REPAIR, 2 * MIB);
        assert_set_is(&sandbox, &shards);
    }
    let download = shard(1) + ".part";
    sandbox.rename(&shard(1), &download);
    sandbox.edit(&download, |bytes| bytes.truncate(1500 * KIB));
    sandbox.edit(&download, |bytes| bytes[100 * KIB..200 * KIB].fill(0));
    let left = sandbox.read(&download);
    let json = fetching(&sandbox, &hub, REPAIR, 660 << 10);
    assert_eq!(json["files"][0]["unfinished_download"], download);
    assert!(sandbox.read(&download) == left, "the downloader's file is not ours to delete");

    // The download of another version is of no use.
    sandbox.remove(&shard(1));
    sandbox.write(&download, &files(&random_model(2).split(&[2, 2, 2]))[0][..1500 * KIB]);
    fetching(&sandbox, &hub, REPAIR, 2 * MIB + SAMPLES);
    sandbox.remove(&download);
    assert_set_is(&sandbox, &shards);
}

#[test]
fn another_model_or_version_is_refused() {
    let (sandbox, _, _) = serving_with_copy(&random_model(1));
    let mut one_tensor = random_model(1);
    one_tensor.tensors[3] = random_tensor("blk.3.w", 77);
    let mut retyped = random_model(1);
    retyped.tensors[4] = Tensor::new("blk.4.w", &[MIB / 4], 1, MIB as usize / 2);
    for other in [
        random_model(2),
        one_tensor,
        retyped,
        random_model(1).with_key("tokenizer.chat_template", "another"),
        random_model(1).with_key("general.name", "a MODEL for the tests"),
        random_model(1).with_key("new", 1),
    ] {
        put(&sandbox, "set", &files(&other.split(&[2, 2, 2])));
        sandbox.write("m.gguf", other.bytes());
        for model in ["set", "m.gguf"] {
            let json = sandbox.refuses(
                &format!("repair {model} --from hf://user/repo"),
                1,
                "models-differ",
            );
            assert_mentions(&json, &format!("gguf update {model}"));
        }
    }
    // The shard that is missing must not be fetched for a set of another version.
    put(&sandbox, "set", &files(&random_model(2).split(&[2, 2, 2])));
    sandbox.remove(&shard(3));
    sandbox.refuses(REPAIR, 1, "models-differ");
    for (name, content) in
        [("notes.txt", &b"my notes"[..]), ("x.gguf", &random_tensor("x", 5).data)]
    {
        sandbox.write(name, content);
        sandbox.refuses(&format!("repair {name} --from hf://user/repo"), 1, "models-differ");
    }
    sandbox.refuses("repair set --from set", 1, "shard-missing");
    sandbox.refuses("repair m.gguf --from m.gguf", 1, "same-file");
    sandbox.refuses("repair m.gguf", 2, "usage");
}

#[test]
fn a_bad_server_changes_nothing() {
    let (sandbox, hub, shards) = serving_with_copy(&random_model(1));
    for (_, damage, _) in [DAMAGE[0], DAMAGE[1], DAMAGE[10]] {
        sandbox.edit(&shard(2), damage);
        hub.play(|request| is_for_data(request).then_some(Fault::FlipLastByte));
        sandbox.refuses(REPAIR, 1, "checksum-mismatch");
        hub.play(|request| is_for_data(request).then_some(Fault::Status(404, String::new())));
        let before = sandbox.state();
        sandbox.gguf(REPAIR).exits(3);
        assert_eq!(sandbox.state(), before);
        put(&sandbox, "set", &shards);
    }
    sandbox.remove(&shard(2));
    hub.play(|request| is_for_data(request).then_some(Fault::FlipLastByte));
    sandbox.refuses(REPAIR, 1, "checksum-mismatch");
}

#[test]
fn an_interrupted_repair_keeps_what_it_has_fetched() {
    let (sandbox, hub, shards) = serving_with_copy(&random_model(1));
    let interrupt = || {
        sandbox.edit(&shard(1), |bytes| bytes.truncate(100 * KIB));
        sandbox.shell(&format!("rm -f {} {}", shard(2), shard(3))).ok();
        let last = sha256(&shards[2]);
        let is_last = move |request: &Request| is_for_data(request) && request.path.contains(&last);
        hub.play(move |request| is_last(request).then_some(Fault::Status(404, String::new())));
        sandbox.gguf(REPAIR).exits(3).says("to finish: gguf repair");
    };
    interrupt();
    sandbox
        .gguf("verify set")
        .exits(1)
        .says("the repair of set/m-00001-of-00003.gguf is unfinished");
    sandbox.refuses("update set --from hf://user/repo", 3, "job-conflict");
    sandbox.gguf("repair set --abort").ok();
    assert_eq!(sandbox.shell("ls set").stdout().trim(), "m-00001-of-00003.gguf");
    interrupt();
    assert_eq!(fetching(&sandbox, &hub, "repair set", 2 * MIB + SAMPLES)["resumed"], true);
    assert_set_is(&sandbox, &shards);
}

#[test]
fn edits_are_kept() {
    let (sandbox, hub, shards) = serving_with_copy(&random_model(1));
    sandbox.gguf("merge set -o m.gguf").ok();
    for (model, file) in [("set", &*shard(1)), ("m.gguf", "m.gguf")] {
        sandbox.gguf(&format!("edit {model} --set general.description={}", "x".repeat(300))).ok();
        let (edited, repair) = (sandbox.state(), format!("repair {model} --from hf://user/repo"));
        assert_eq!(fetching(&sandbox, &hub, &repair, 0)["changed"], json!([]));
        for (name, damage, most) in DAMAGE {
            println!("{name} in {file}");
            sandbox.edit(file, damage);
            let json = fetching(&sandbox, &hub, &repair, most + SAMPLES);
            assert_mentions(&json, "general.description");
            delete_kept(&sandbox, &json);
            assert_eq!(sandbox.state(), edited);
        }
    }
    sandbox.remove(&shard(1));
    fetching(&sandbox, &hub, REPAIR, 2 * MIB);
    sandbox.gguf("inspect set --get general.description").ok();
    sandbox.gguf("edit set --undo").ok();
    assert_set_is(&sandbox, &shards);

    sandbox.gguf("merge set -o mine.gguf --set general.name=mine").ok();
    // Without its undo file, this is a file whose keys another program has changed.
    sandbox.remove("mine.gguf.undo");
    let mine = sandbox.read("mine.gguf");
    sandbox.corrupt("mine.gguf");
    assert_mentions(
        &sandbox.refuses("repair mine.gguf --from set", 1, "models-differ"),
        "--keep-keys",
    );
    sandbox.gguf("repair mine.gguf --from set --keep-keys").ok();
    assert!(sandbox.read("mine.gguf") == mine);
}

#[test]
fn without_a_checksum_the_result_is_compared_with_the_source() {
    let (sandbox, hub, shards) = serving_with_copy(&random_model(1));
    let url = format!("repair set --from {}/plain/m-00001-of-00003.gguf", hub.files_url);
    for repair in ["repair set --from hub", &url] {
        for (_, damage, _) in &DAMAGE[1..] {
            sandbox.edit(&shard(2), damage);
            sandbox
                .gguf(repair)
                .ok()
                .says("no checksum")
                .says("the source")
                .says("byte for byte")
                .never_says("matches the SHA-256");
            sandbox.shell("rm -f set/*.repair-undo").ok();
            assert_set_is(&sandbox, &shards);
        }
    }
    // A whole model is not downloaded for the sake of one missing shard.
    sandbox.remove(&shard(2));
    let json = fetching(&sandbox, &hub, &url, 2 * MIB + SAMPLES);
    assert_eq!((&json["matched_files"], &json["compared_files"]), (&json!(0), &json!(1)));
    sandbox.shell("cd hub && sha256sum *.gguf >../sums").ok();
    assert_eq!(fetching(&sandbox, &hub, &format!("{url} --checksums sums"), 0)["matched_files"], 3);

    // A damaged source must not spoil a good model.
    for (_, damage, _) in &DAMAGE[1..4] {
        sandbox.shell("rm -rf bad && cp -r hub bad").ok();
        sandbox.edit("bad/m-00002-of-00003.gguf", damage);
        let before = sandbox.state();
        sandbox.gguf("repair set --from bad").exits(1).says("the source looks damaged");
        assert_eq!(sandbox.state(), before);
    }
}

#[test]
fn a_list_that_was_made_after_the_damage_does_not_hide_it() {
    let (sandbox, _, shards) = serving_with_copy(&random_model(1));
    sandbox.edit(&shard(2), DAMAGE[1].1);
    sandbox.write(shard(2) + ".sha256", sha256(&sandbox.read(shard(2))));
    let before = sandbox.state();
    sandbox
        .gguf("repair set --from hub")
        .exits(1)
        .says("a file with a gap")
        .says("remove its line");
    assert_eq!(sandbox.state(), before);
    sandbox.remove(&(shard(2) + ".sha256"));
    sandbox.gguf("repair set --from hub").ok();
    assert!(sandbox.read(shard(2)) == shards[1]);
}

#[test]
fn the_cache_knows_its_source() {
    let (sandbox, hub, shards) = serving_with_copy(&random_model(1));
    let blobs = cache::cache(&sandbox, 0, &[1, 2, 3]);
    let snapshot = format!("{}/snapshots/{}", cache::REPO, commit_id(0));
    sandbox.edit(&blobs[0], |bytes| bytes[100] = b'#');
    sandbox.edit(&blobs[1], DAMAGE[1].1);
    sandbox.rename(&blobs[2], &format!("{}.incomplete", blobs[2]));
    sandbox
        .gguf(&format!("verify {snapshot}"))
        .exits(1)
        .says(&format!("gguf repair {snapshot}/\n"));
    fetching(&sandbox, &hub, &format!("repair {snapshot}"), (500 << 10) + SAMPLES);
    for (blob, expected) in blobs.iter().zip(&shards) {
        assert!(sandbox.read(blob) == *expected);
    }
    sandbox.gguf(&format!("verify {snapshot} --require-checksums")).ok();
    sandbox.refuses(&format!("update {snapshot} --from hf://user/repo"), 3, "not-editable");
}

#[test]
fn the_models_name_chooses_among_those_of_a_repository() {
    let shards = files(&random_model(1).split(&[2, 2, 2]));
    let (sandbox, _) = serving(|sandbox| {
        put(sandbox, "hub/F32", &shards);
        sandbox.add_set("hub/Q8_0");
    });
    put(&sandbox, "set", &shards[..2]);
    sandbox.gguf(REPAIR).ok();
    assert_set_is(&sandbox, &shards);
}

#[test]
fn verify_and_merge_give_the_command() {
    let (sandbox, _, _) = serving_with_copy(&random_model(1));
    let command = "gguf repair set/ --from hf://USER/REPO";
    sandbox.edit(&shard(2), DAMAGE[1].1);
    sandbox.gguf("verify set").exits(1).says(command);
    sandbox.gguf("merge set --delete-splits").exits(1).says(command);
    sandbox.gguf(REPAIR).ok();
    sandbox.gguf("merge set --delete-splits").ok();
    assert!(sandbox.read("m.gguf") == random_model(1).bytes());
}

#[test]
#[ignore = "needs root, to mount"]
fn a_full_disk_needs_room_only_for_what_is_missing() {
    let tensors = (0..36).map(|n| random_tensor(&format!("t{n}"), n));
    let shards = files(&Model::new(tensors.collect()).split(&[1, 34, 1]));
    let (sandbox, _) = serving(|sandbox| put(sandbox, "hub", &shards));
    let _mount = Mount::tmpfs(&sandbox, "set", "46m");
    put(&sandbox, "set", &shards);
    let download = shard(2) + ".crdownload";
    for damage in [DAMAGE[10].1, |bytes| bytes.truncate(1000 * KIB)] {
        sandbox.edit(&shard(2), damage);
        delete_kept(&sandbox, &sandbox.gguf(&format!("{REPAIR} --json")).ok().json());
        assert_set_is(&sandbox, &shards);
    }
    sandbox.edit(&shard(2), |bytes| bytes.truncate(20_000 * KIB));
    sandbox.rename(&shard(2), &download);
    sandbox.gguf(REPAIR).ok();
    assert_set_is(&sandbox, &shards);
    sandbox.remove(&shard(2));
    sandbox.write("set/other", vec![1; 20 << 20]);
    sandbox.refuses_first(REPAIR, 3, "no-space");
}

#[test]
fn the_stored_journals_are_finished() {
    for (version, verb) in [(1, "repair"), (1, "update"), (2, "repair"), (2, "update")] {
        let sandbox = Sandbox::new();
        let (job, source) = (fixture(&format!("repair-v{version}/{verb}")), fixture("tiny"));
        sandbox
            .shell(&format!("cp -r '{}' set && cp -r '{}' tiny", job.display(), source.display()))
            .ok();
        // An update knows the old files by their times, which Git does not keep.
        sandbox.shell("touch -d @1700000000 set/*").ok();
        let json = sandbox.gguf(&format!("{verb} set --json")).ok().json();
        assert!(json["resumed"] == true && json["needed_bytes"] == 0, "{json:#}");
        sandbox.shell("diff -r -x SHA256SUMS set tiny").ok();
    }
}

#[test]
fn a_good_model_is_not_overwritten_from_a_doubtful_source() {
    let (sandbox, _, _) = serving_with_copy(&random_model(1));
    sandbox
        .shell("$GGUF merge set -o m.gguf --write-checksum && cp -r hub gap && cp -r hub bit")
        .ok();
    sandbox.edit("gap/m-00002-of-00003.gguf", DAMAGE[1].1);
    sandbox.shell("cd gap && sha256sum *.gguf >SHA256SUMS").ok();
    sandbox.refuses("repair set --from gap", 1, "zero-run");
    sandbox.refuses("update set --from gap", 1, "zero-run");
    sandbox.corrupt("bit/m-00002-of-00003.gguf");
    let refusal = sandbox.refuses("repair m.gguf --from bit", 1, "models-differ");
    assert_mentions(&refusal, "keep this file");

    // A fine-tune may leave the start of its first tensor as it was.
    let (mut tuned, base) = (random_model(2), random_model(1));
    tuned.tensors[0].data[..100 * KIB].copy_from_slice(&base.tensors[0].data[..100 * KIB]);
    sandbox.write("tuned.gguf", tuned.bytes());
    sandbox.refuses("repair tuned.gguf --from m.gguf", 1, "models-differ");
    for id in [128_009, 128_001] {
        sandbox.write(
            format!("{id}.gguf"),
            base.clone().with_key("tokenizer.ggml.eos_token_id", id).bytes(),
        );
    }
    sandbox.refuses("repair 128009.gguf --from 128001.gguf", 1, "models-differ");
}

#[test]
fn the_screens_say_only_what_is_known() {
    let sandbox = Sandbox::with_set();
    sandbox.shell("cp -r set good && cp -r set bit").ok();
    sandbox.corrupt("bit/tiny-00002-of-00003.gguf");
    sandbox.gguf("repair set good").exits(2).says("--from").never_says("use -o");

    // With no checksum, a difference does not show which side is damaged.
    sandbox
        .gguf("update set --from bit -n")
        .ok()
        .says("out of date or damaged")
        .says("tiny-00002-of-00003.gguf: would be written")
        .never_says("tiny-00001-of-00003.gguf: ");
    sandbox
        .gguf("repair bit --from good")
        .ok()
        .says("differed from the source in 1 byte")
        .says("to undo the repair: gguf repair bit/");

    sandbox.write(SHARDS[1], "<html>Too many requests</html>");
    sandbox.gguf("repair set --from good").ok().says("was empty, or not a GGUF file");
    sandbox.remove(SHARDS[1]);
    sandbox.gguf("update set --from good -n").ok().says("although they may not be new");

    sandbox.shell("cd good && sha256sum *.gguf >SHA256SUMS && $GGUF merge -o ../new.gguf .").ok();
    sandbox.corrupt("new.gguf");
    sandbox.gguf("update good --from new.gguf").ok();
    let line = format!("{}  tiny.gguf\n", sha256(&sandbox.read("new.gguf")));
    assert_eq!(sandbox.read("good/SHA256SUMS"), line.as_bytes());
}
