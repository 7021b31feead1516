//! Lists and folders that lead to a model by another path, and lines that must keep their checksum.

use super::with_llama;
use crate::support::{Sandbox, sha256, whole};

const EDIT: &str = "edit -r . --set general.name=x";

/// Only a list beside the link `pub/link.gguf` has the checksum of `real/m.gguf`.
fn listed_by_a_link() -> Sandbox {
    let (sandbox, _) = with_llama();
    let link = "mkdir real pub && mv m.gguf real && ln -s ../real/m.gguf pub/link.gguf";
    sandbox.shell(&format!("{link} && cd pub && sha256sum link.gguf > SHA256SUMS")).ok();
    sandbox
}

#[test]
fn the_list_of_a_link_shows_damage() {
    for has_list_of_damage in [false, true] {
        let sandbox = listed_by_a_link();
        sandbox.corrupt("real/m.gguf");
        if has_list_of_damage {
            sandbox.shell("cd real && sha256sum m.gguf > SHA256SUMS").ok();
        }
        sandbox.refuses(&format!("{EDIT} --finalize --write-checksum"), 1, "checksum-mismatch");
        sandbox.gguf("edit real --set general.name=x").ok();
        for flag in ["--finalize", "--write-checksum"] {
            sandbox.refuses(&format!("edit -r . {flag}"), 1, "checksum-mismatch");
        }
    }
}

#[test]
fn the_list_of_a_link_is_renewed_after_an_earlier_edit() {
    for flags in ["", "--write-checksum"] {
        let sandbox = listed_by_a_link();
        sandbox.shell(&format!("$GGUF edit real --set general.name=x {flags}")).ok();
        sandbox.gguf("edit -r . --finalize --require-checksums").ok();
        sandbox.shell("cd pub && sha256sum -c SHA256SUMS").ok();
    }
}

#[test]
fn a_list_of_a_link_that_cannot_be_renewed_is_refused_first() {
    let sandbox = listed_by_a_link();
    sandbox.shell("mv pub/SHA256SUMS sums && ln -s ../sums pub/SHA256SUMS").ok();
    for flag in ["--finalize", "--write-checksum"] {
        sandbox.refuses_first(&format!("{EDIT} {flag}"), 3, "not-editable");
    }
}

#[test]
fn every_line_that_leads_to_the_file_is_renewed() {
    for models in ["-r .", "Q4/m.gguf"] {
        let (sandbox, _) = with_llama();
        let links = "mkdir Q4 && mv m.gguf Q4 && ln -s Q4 latest && ln -s Q4/m.gguf best.gguf";
        sandbox.shell(&format!("{links} && sha256sum *.gguf */*.gguf > SHA256SUMS")).ok();
        for flags in
            ["--set general.name=x --write-checksum", "--undo", "--set general.name=y --finalize"]
        {
            sandbox.gguf(&format!("edit {models} {flags}")).ok();
            sandbox.shell("sha256sum -c SHA256SUMS").ok().says("latest/m.gguf: OK");
        }
    }
}

#[test]
fn a_link_out_of_the_tree_is_not_followed() {
    let (sandbox, original) = with_llama();
    let links = "mkdir tree other && cp m.gguf other && ln -s ../other ../m.gguf tree";
    sandbox.shell(links).ok();
    sandbox.refuses_first("edit -r tree --set general.name=x", 3, "not-editable");
    sandbox.write("tree/own.gguf", &original);
    let run = sandbox.gguf("edit -r tree --set general.name=x").ok().says("edited 1 model");
    run.says("tree/other/m.gguf was not edited").says("tree/m.gguf was not edited");
    assert!(sandbox.read("other/m.gguf") == original && sandbox.read("m.gguf") == original);
    sandbox.gguf("edit -r tree other --set general.name=y").ok().says("edited 2 models");
}

#[test]
fn a_line_that_a_list_has_failed_is_not_renewed() {
    let (sandbox, _) = with_llama();
    let lists = "sha256sum m.gguf > m.sha256 && sha256sum m.* > SHA256SUMS";
    sandbox.shell(&format!("{lists} && echo '# changed' >> m.sha256")).ok();
    sandbox.gguf(&format!("{EDIT} --finalize")).ok();
    sandbox.shell("sha256sum -c SHA256SUMS").exits(1).says("m.gguf: OK").says("m.sha256: FAILED");
}

#[test]
fn a_line_about_a_copy_elsewhere_is_not_renewed() {
    let (sandbox, bytes) = with_llama();
    let line = |file: &str| format!("{}  {}\n", sha256(&bytes), sandbox.path(file).display());
    sandbox.write("orig.sha256", line("usb/m.gguf"));
    for flag in ["--finalize", "--write-checksum"] {
        sandbox.refuses_first(&format!("{EDIT} {flag}"), 3, "not-editable");
    }
    sandbox.write("orig.sha256", line("m.gguf"));
    sandbox.shell(&format!("$GGUF {EDIT} --finalize && sha256sum -c orig.sha256")).ok();
}

#[test]
fn an_origin_record_beside_a_link_is_not_passed_over() {
    let sandbox = Sandbox::new();
    sandbox.add_set("a");
    sandbox.shell("cd a && sha256sum *.gguf > SHA256SUMS").ok();
    sandbox.gguf("merge a -o a/m.gguf --delete-splits").ok();
    sandbox.shell("rm -f a/SHA256SUMS && mkdir b && mv a/m.gguf b && ln -s ../b/m.gguf a").ok();
    sandbox.corrupt("b/m.gguf");
    for flag in ["--finalize", "--write-checksum"] {
        sandbox.refuses_first(&format!("edit -r . --set general.name=x {flag}"), 3, "not-editable");
    }
}

#[test]
fn an_undo_renews_the_line_of_the_file_although_a_link_has_a_wrong_one() {
    let (sandbox, _) = with_llama();
    sandbox.write("old.gguf", whole());
    sandbox.shell("ln -s old.gguf latest.gguf && sha256sum *.gguf > SHA256SUMS").ok();
    let before = sandbox.read("SHA256SUMS");
    sandbox.gguf("edit m.gguf --set general.name=x --write-checksum").ok();
    sandbox.shell("ln -sf m.gguf latest.gguf").ok();
    sandbox.gguf("edit m.gguf --undo").ok().says("warning");
    assert_eq!(sandbox.read("SHA256SUMS"), before);
}

#[test]
fn an_undo_does_not_renew_a_line_about_a_copy() {
    let sandbox = Sandbox::new();
    sandbox.write("a/m.gguf", whole());
    sandbox.gguf("edit a/m.gguf --set general.name=x").ok();
    sandbox
        .shell("mkdir usb && cp a/m.gguf usb && sha256sum $PWD/usb/m.gguf > a/backup.sha256")
        .ok();
    sandbox.refuses_first("edit a/m.gguf --undo", 3, "not-editable");
}

#[test]
fn a_list_that_names_another_is_renewed_whatever_their_names() {
    let (sandbox, _) = with_llama();
    sandbox.shell("sha256sum m.gguf > m.gguf.sha256 && sha256sum * > all.sha256").ok();
    sandbox.gguf("edit m.gguf --set general.name=x --finalize").ok();
    sandbox.shell("sha256sum -c all.sha256").ok();
}

#[test]
fn a_first_shard_gets_no_checksum_unless_its_set_matches_the_origin_record() {
    for is_damaged in [false, true] {
        let sandbox = Sandbox::new();
        sandbox.write("m.gguf", whole());
        sandbox.shell("sha256sum m.gguf > m.gguf.sha256").ok();
        sandbox.gguf("split m.gguf --max-tensors 8 -o set/").ok();
        if is_damaged {
            sandbox.corrupt("set/m-00001-of-00003.gguf");
        }
        sandbox.gguf("edit set --set general.name=x --write-checksum").exits(is_damaged.into());
        assert_eq!(sandbox.exists("set/m-00001-of-00003.gguf.sha256"), !is_damaged);
    }
}
