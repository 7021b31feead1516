//! Finds the SHA-256 that was published for each file.

mod checker;
mod find;
mod given;
mod lines;
mod list;
mod manifest;
mod published;
mod search;
#[cfg(test)]
mod tests;

pub(crate) use checker::Checker;
pub(crate) use find::Checksums;
pub(crate) use given::GivenList;
#[cfg(any(test, fuzzing))]
pub(crate) use lines::split_into_lines;
pub(crate) use lines::{Line, read_lines};
pub(crate) use list::{ChecksumList, format_line};
pub(crate) use manifest::{Claims, Manifest};
pub(super) use published::parse_sha256;
pub(crate) use published::{Published, Sha256};
