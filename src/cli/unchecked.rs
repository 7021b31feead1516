//! Tells the user what `verify` or `hash` has left out.

use serde::Serialize;

use super::json::{self, object};
use super::page::Page;
use crate::display::{Count, Escaped, path_text};
use crate::ops::{Unchecked, UncheckedReason};

/// The most lines for each reason.
const MOST_SHOWN: usize = 10;

/// `done` is what the verb does to a model: `checked` or `hashed`.
pub fn show(page: &mut Page<'_>, unchecked: &[Unchecked], done: &str) {
    let mut sorted: Vec<_> = unchecked.iter().collect();
    sorted.sort_by_key(|item| item.reason.name());
    for group in sorted.chunk_by(|a, b| a.reason.name() == b.reason.name()) {
        group.iter().take(MOST_SHOWN).for_each(|item| page.note(&describe(item, done)));
        if group.len() > MOST_SHOWN {
            let more = Count::from(group.len() - MOST_SHOWN);
            page.note(&format!("and {more} more like that; --json lists all"));
        }
    }
}

fn describe(item: &Unchecked, done: &str) -> String {
    let path = Escaped::path(&item.path);
    let why = match &item.reason {
        UncheckedReason::Subfolder => "it is a subfolder with a model; add -r to include it",
        UncheckedReason::Hidden => "it has a model, but it is hidden; give its path to include it",
        UncheckedReason::Unreadable => "it cannot be read, and it may have models",
        UncheckedReason::BrokenLink => "it is a link that leads nowhere",
        UncheckedReason::OddName => {
            "it has a GGUF file with an unusual name; give that file's path"
        }
        UncheckedReason::NotFound => "it is in a list of checksums, but it was not found",
        UncheckedReason::OnlyListed => {
            "it is in a list of checksums; every line of a list that you name is checked with -r"
        }
        UncheckedReason::OwnFile => "it is one of gguf's own files",
        UncheckedReason::OwnList => "a list cannot have its own checksum",
        UncheckedReason::OtherFolder => "it is a subfolder; add -r to include it",
        UncheckedReason::FolderLink => "it is a link to a folder that has another path",
        UncheckedReason::Outside => "a link leads out of the folders that you gave",
        UncheckedReason::TooLarge => "it may have models, but it is too large for a quick search",
        UncheckedReason::SameAs(other) => {
            return format!(
                "{path} is the same model as {}, so it was {done} once",
                Escaped::path(other)
            );
        }
    };
    format!("{path} was not {done}: {why}")
}

pub fn to_json(unchecked: &[Unchecked]) -> impl Serialize {
    json::list(unchecked, |Unchecked { path, reason }| {
        let same_as = match reason {
            UncheckedReason::SameAs(other) => Some(path_text(other)),
            _ => None,
        };
        object! { path: path_text(path), reason: reason.name(), same_as }
    })
}
