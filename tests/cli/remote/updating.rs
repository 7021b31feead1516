//! `gguf update`.

use serde_json::json;

use super::*;
use crate::support::mount::Mount;
use crate::support::sha256;

const UPDATE: &str = "update set --from hf://user/repo";
const TEMPLATE: &str = "tokenizer.chat_template";

pub(super) fn with_new_template(model: Model) -> Model {
    model.with_key(TEMPLATE, &*format!("{{{{ first_line }}}}\n{}", "{{ more }}".repeat(20)))
}

pub(super) fn with_new_tensor(mut model: Model) -> Model {
    model.tensors[3] = random_tensor("blk.3.w", 77);
    model
}

/// Makes the next commit, with the model in shards of these numbers of tensors.
pub(super) fn upload(
    sandbox: &Sandbox,
    hub: &Hub,
    model: &Model,
    counts: &[usize],
) -> Vec<Vec<u8>> {
    let (shards, folder) = (files(&model.split(counts)), format!("hub-{}", sha256(&model.bytes())));
    for (number, shard) in (1..).zip(&shards) {
        sandbox.write(format!("{folder}/m-0000{number}-of-0000{}.gguf", counts.len()), shard);
    }
    hub.publish(&sandbox.path(folder));
    shards
}

/// As `hf download --local-dir set` records them, and as the user has listed them.
pub(super) fn record_checksums(sandbox: &Sandbox) {
    for number in 1..=3 {
        let record = format!("set/.cache/huggingface/download/{}.metadata", &shard(number)[4..]);
        let sha256 = sha256(&sandbox.read(shard(number)));
        sandbox.write(record, format!("{}\n{sha256}\n99999999999.0\n", commit_id(0)));
    }
    sandbox.shell("cd set && sha256sum *.gguf >SHA256SUMS").ok();
}

#[test]
fn a_new_template_costs_only_headers() {
    let (sandbox, hub, _) = serving_with_copy(&random_model(1));
    sandbox.shell("mkdir two && $GGUF split set -o two/m --max-tensors 3").ok();
    sandbox.gguf("merge set -o m.gguf --write-checksum").ok();
    record_checksums(&sandbox);
    let models = [("set", &*shard(1)), ("m.gguf", "m.gguf"), ("two", "two/m-00001-of-00002.gguf")];
    let before = sandbox.state();
    for (model, _) in models {
        for flags in [" -n", ""] {
            let update = format!("update {model} --from hf://user/repo{flags}");
            assert_eq!(fetching(&sandbox, &hub, &update, 0)["up_to_date"], true);
        }
    }
    assert_eq!(sandbox.state(), before);

    let mut model = random_model(1);
    for new in [with_new_template(model.clone()), model.clone().with_key(TEMPLATE, "short")] {
        model = new;
        upload(&sandbox, &hub, &model, &[2, 2, 2]);
        for (model, first) in models {
            let (update, before) =
                (format!("update {model} --from hf://user/repo"), sandbox.state());
            sandbox
                .gguf(&format!("{update} -n"))
                .ok()
                .says("out of date")
                .says(TEMPLATE)
                .says("- {{ ");
            assert_eq!(sandbox.state(), before);
            let json = fetching(&sandbox, &hub, &update, 0);
            assert_eq!(
                (&json["changed"], &json["keys"][0]["key"]),
                (&json!([first]), &json!(TEMPLATE))
            );
            sandbox.gguf(&format!("verify {model} --against hf://user/repo")).ok();
            assert_eq!(fetching(&sandbox, &hub, &update, 0)["up_to_date"], true);
            let repair = format!("repair {model} --from hf://user/repo");
            assert_eq!(fetching(&sandbox, &hub, &repair, 0)["changed"], json!([]));
        }
        sandbox.gguf("verify set m.gguf --require-checksums").ok();
    }
    sandbox.gguf("edit set --undo").ok();
    assert!(sandbox.read(shard(1)) == files(&model.split(&[2, 2, 2]))[0]);
    sandbox.shell("cd set && sha256sum -c SHA256SUMS").ok();
}

#[test]
fn a_first_shard_without_tensors_ends_exactly_as_published() {
    let shards = files(&random_model(1).split(&[0, 3, 3]));
    let (sandbox, hub) = serving(|sandbox| put(sandbox, "hub", &shards));
    put(&sandbox, "set", &shards);
    let new = upload(&sandbox, &hub, &with_new_template(random_model(1)), &[0, 3, 3]);
    fetching(&sandbox, &hub, UPDATE, 0);
    assert_set_is(&sandbox, &new);
}

#[test]
fn only_the_files_that_differ_are_fetched() {
    let (sandbox, hub, _) = serving_with_copy(&random_model(1));
    sandbox.gguf("merge set -o m.gguf").ok();
    record_checksums(&sandbox);
    let model = with_new_tensor(random_model(1));
    upload(&sandbox, &hub, &model, &[2, 2, 2]);
    assert_eq!(
        fetching(&sandbox, &hub, &format!("{UPDATE} -n"), 0)["needed_bytes"].as_u64().unwrap()
            / MIB,
        2
    );
    assert_eq!(fetching(&sandbox, &hub, UPDATE, 2 * MIB)["changed"], json!([shard(2)]));
    sandbox.gguf("verify set --require-checksums --against hf://user/repo").ok();

    let model = with_new_template(model);
    upload(&sandbox, &hub, &model, &[2, 2, 2]);
    fetching(&sandbox, &hub, "update m.gguf --from hf://user/repo", 2 * MIB);
    assert!(sandbox.read("m.gguf") == model.bytes());
}

#[test]
fn a_new_division_replaces_the_old_shards() {
    let (sandbox, hub, _) = serving_with_copy(&random_model(1));
    let mut model = random_model(1);
    model.tensors.push(random_tensor("blk.6.w", 9));
    let shards = upload(&sandbox, &hub, &model, &[2, 2, 2, 1]);
    let json = fetching(&sandbox, &hub, UPDATE, MIB + (64 << 10));
    assert_eq!(
        (&json["deleted"][2], &json["tensors"][0]["name"]),
        (&json!(shard(3)), &json!("blk.6.w"))
    );
    assert_set_is(&sandbox, &shards);
}

#[test]
fn the_undo_file_of_another_model_under_the_new_name_is_set_aside() {
    let (sandbox, hub, _) = serving_with_copy(&random_model(1));
    sandbox.write("other.gguf", random_model(2).bytes());
    sandbox.gguf("edit other.gguf --set general.name=other").ok();
    let undo_file = sandbox.read("other.gguf.undo");
    sandbox.write("set/m-00001-of-00002.gguf.undo", &undo_file);
    sandbox.gguf("edit set --set general.name=mine").ok();
    upload(&sandbox, &hub, &with_new_tensor(random_model(1)), &[3, 3]);
    sandbox.gguf(UPDATE).ok();
    assert!(sandbox.read("set/m-00001-of-00002.gguf.2.undo") == undo_file);
    assert_eq!(sandbox.gguf("inspect set --get general.name").stdout(), "mine");
}

#[test]
fn edits_are_kept_over_any_update() {
    let (sandbox, hub, _) = serving_with_copy(&random_model(1));
    sandbox.gguf("edit set --set general.name=mine").ok();
    let mut last = Vec::new();
    for model in [
        with_new_template(random_model(1)),
        with_new_tensor(with_new_template(random_model(1))),
        random_model(2).with_key("general.name", "theirs"),
    ] {
        last = upload(&sandbox, &hub, &model, &[2, 2, 2]);
        sandbox.gguf(UPDATE).ok().says("your edits are kept: general.name");
        assert_eq!(sandbox.gguf("inspect set --get general.name").stdout(), "mine");
        assert_eq!(
            fetching(&sandbox, &hub, "repair set --from hf://user/repo", 0)["up_to_date"],
            true
        );
    }
    sandbox.gguf("edit set --undo").ok();
    assert_set_is(&sandbox, &last);
}

#[test]
fn the_old_model_stays_whole_until_the_new_one_is_verified() {
    let (sandbox, hub, old) = serving_with_copy(&random_model(1));
    let new = upload(&sandbox, &hub, &random_model(2), &[2, 2, 2]);
    let in_last = |fault: Fault| {
        let last = sha256(&new[2]);
        hub.play(move |r| (is_for_data(r) && r.path.contains(&last)).then(|| fault.clone()));
    };
    in_last(Fault::FlipLastByte);
    sandbox.gguf(UPDATE).exits(1).says("does not match its SHA-256");
    sandbox.gguf("verify set --against hub").ok();
    sandbox.gguf("update set --abort").ok();
    assert_set_is(&sandbox, &old);

    in_last(Fault::Status(404, String::new()));
    sandbox.gguf(UPDATE).exits(3).says("to finish: gguf update");
    // The job goes on with the commit that it began with.
    upload(&sandbox, &hub, &random_model(3), &[2, 2, 2]);
    fetching(&sandbox, &hub, UPDATE, 2 * MIB);
    assert_set_is(&sandbox, &new);
}

#[test]
fn a_source_without_checksums_is_compared() {
    let (sandbox, _, _) = serving_with_copy(&random_model(1));
    for model in [with_new_template(random_model(1)), with_new_tensor(random_model(1))] {
        put(&sandbox, "new", &files(&model.split(&[2, 2, 2])));
        sandbox.gguf("update set --from new").ok().says("no checksum");
        sandbox.gguf("verify set --against new").ok();
    }
}

#[test]
fn another_model_is_not_taken_for_an_update() {
    let (sandbox, _, _) = serving_with_copy(&random_model(1));
    sandbox.write("other.gguf", whole());
    assert_mentions(
        &sandbox.refuses_first("update set --from other.gguf", 1, "models-differ"),
        "--force",
    );
    sandbox.write("notes.gguf", "my notes");
    sandbox.refuses_first("update notes.gguf --from other.gguf --force", 1, "bad-header");
    sandbox.gguf("update set --from other.gguf --force").ok().says("kept the old version");
    sandbox.shell("rm set/*.before-update set/*.update-undo").ok();
    assert_eq!(sandbox.shell("ls set").stdout().trim(), "m.gguf");
    assert!(sandbox.read("set/m.gguf") == whole());
}

#[test]
#[ignore = "needs root, to mount"]
fn an_update_without_room_is_refused() {
    let (sandbox, hub, shards) = serving_with_copy(&random_model(1));
    let _mount = Mount::tmpfs(&sandbox, "set", "10m");
    put(&sandbox, "set", &shards);
    upload(&sandbox, &hub, &random_model(2), &[2, 2, 2]);
    sandbox.refuses_first(UPDATE, 3, "no-space");
}

#[test]
fn a_relative_of_the_model_or_the_loss_of_edits_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("m-Q4_K_M.gguf", random_model(1).bytes());
    sandbox.write("m-UD-Q4_K_XL.gguf", with_new_tensor(random_model(1)).bytes());
    sandbox.write("coder.gguf", random_model(2).with_key("general.name", "coder").bytes());
    for source in ["m-UD-Q4_K_XL.gguf", "coder.gguf"] {
        sandbox.refuses_first(&format!("update m-Q4_K_M.gguf --from {source}"), 1, "models-differ");
    }
    sandbox.gguf("edit coder.gguf --set general.author=me").ok();
    sandbox.edit("coder.gguf", |bytes| bytes.truncate(5_000_000));
    sandbox.refuses_first("update coder.gguf --from m-Q4_K_M.gguf --force", 1, "bad-journal");
}
