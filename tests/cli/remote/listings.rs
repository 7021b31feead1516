//! Listings that are very large, or full of junk.

use std::sync::Arc;

use super::*;
use crate::support::Run;

/// Inspects the tiny model with `page` as the listing, in four times the memory of the largest page.
fn inspect_with_listing(page: String) -> Run {
    let (sandbox, hub) = serving(|sandbox| sandbox.write("hub/m.gguf", whole()));
    let page = Arc::<str>::from(page);
    hub.play(move |request| request.path.contains("/tree/").then(|| Fault::Body(page.clone())));
    sandbox.shell("ulimit -d 131072; HF_HUB_DOWNLOAD_TIMEOUT=600 $GGUF inspect hf://user/repo")
}

fn entry(path: &str) -> String {
    format!(r#"{{"type":"file","path":"{path}","size":{}}}"#, whole().len())
}

fn page_of(count: usize, path: impl Fn(usize) -> String) -> String {
    let template = entry("@");
    let entries: Vec<_> = (0..count).map(|n| template.replace('@', &path(n))).collect();
    format!("[{}]", entries.join(","))
}

#[test]
fn junk_in_a_listing_is_not_kept() {
    let (numbers, empty_entries) = ("0,".repeat(3_000_000), "{},".repeat(1_500_000));
    let page = format!(r#"[{{"junk":[{numbers}0]}},{empty_entries}{}]"#, entry("m.gguf"));
    inspect_with_listing(page).ok().says("llama");
}

#[test]
fn a_listing_of_the_most_files_fits_in_memory() {
    let page = page_of(100_000, |n| format!("{n:0>100}-00001-of-00002.gguf"));
    inspect_with_listing(page).exits(2).says("more than one model").says("and 99,800 more models");
}

#[test]
fn a_listing_past_a_limit_is_refused_by_name() {
    for (page, limit) in [
        (page_of(100_001, |n| n.to_string()), "over 100,000 files"),
        (page_of(17, |n| n.to_string() + &"x".repeat(1_000_000)), "over 16 MiB of file names"),
        (format!("[{}]", " ".repeat(32 << 20)), "a page of over 32 MiB"),
        (format!(r#"["{}"]"#, "\x7f".repeat(30 << 20)), "a string of over 1 MiB"),
    ] {
        inspect_with_listing(page).exits(1).says("hf://user/repo").says(limit);
    }
}

#[test]
fn an_answer_of_another_shape_is_not_taken_for_an_empty_listing() {
    for page in ["{}", "[0]", r#"[{"type":"file","path":"m.gguf","size":"large"}]"#] {
        inspect_with_listing(page.into()).exits(3).says("not the Hub's JSON");
    }
}
