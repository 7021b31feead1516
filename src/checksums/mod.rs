//! What is known of a file's SHA-256, and who says so.
//!
//! A list's text goes through `lines` and `entries` into a `list`, or into a `manifest` if it is about
//! tensors. `find` chooses each file's checksum, from the user's list (`given`) or by a `search` near
//! the file. `checker` holds the bytes against it, and `rewrite` renews a list after a change.
//! `line_paths` says which lines such a change is about.
//! `origin` has the checksums that gguf itself has recorded beside a model.

mod checker;
mod entries;
mod find;
mod given;
mod line_paths;
mod lines;
mod list;
mod list_files;
mod manifest;
mod origin;
mod path_index;
mod placement;
mod published;
mod rewrite;
mod search;
#[cfg(test)]
mod tests;

pub(crate) use checker::Checker;
pub(crate) use entries::format_line;
pub(crate) use find::Checksums;
pub(crate) use given::{FilesOfRun, GivenList, ListedFile, OtherFile};
pub(crate) use line_paths::{lines_about_copies, names_in_lists};
pub(crate) use lines::read_lines;
#[cfg(any(test, fuzzing))]
pub(crate) use lines::split_into_lines;
pub(crate) use list::ChecksumList;
pub(crate) use list_files::{is_folder_list, is_list_name};
pub(crate) use manifest::{Claims, Manifest, format_manifest_line};
pub(crate) use origin::{
    HeaderState, Likeness, LongKeys, Origin, Outline, PublishedPrefix, Rebuilt, RebuiltChecker,
    ShardOutline, first_file_of_origin, header_digest, lasting_address, marked_bytes, origin_path,
    read_origin, recipes_for, shapes_digest,
};
pub(crate) use published::{Published, advice_if_damaged_or_changed};
pub(crate) use rewrite::{ListChanges, renewed_list};

pub(crate) use crate::source::Sha256;
