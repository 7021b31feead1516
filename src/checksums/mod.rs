//! What is known of a file's SHA-256, and who says so.

mod checker;
mod coverage;
mod entries;
mod file_line;
mod find;
mod given;
mod lines;
mod list;
mod list_files;
mod manifest;
mod path_index;
mod placement;
mod published;
mod rewrite;
mod search;
#[cfg(test)]
mod tests;

pub(crate) use checker::Checker;
pub(crate) use coverage::{FilesOfRun, OtherFile};
pub(crate) use file_line::format_line;
pub(crate) use find::Checksums;
pub(crate) use given::{GivenList, ListedFile};
pub(crate) use lines::read_lines;
#[cfg(any(test, fuzzing))]
pub(crate) use lines::split_into_lines;
pub(crate) use list::ChecksumList;
pub(crate) use list_files::is_list_name;
pub(crate) use manifest::{Claims, Manifest, format_manifest_line};
pub(crate) use published::{DAMAGED_OR_CHANGED, Published};
pub(crate) use rewrite::{ListChanges, renewed_list};

pub(crate) use crate::source::Sha256;
