//! What the origin record beside a model says of it.
//!
//! `find` looks for the record, and `likeness` decides whether it is about this model. If the local
//! files are not the published ones, `rebuilt` puts those together again from their `prefixes`.
//! `changed` is about a model whose tensors the user has changed.
//! `claims` is what comes of all that for the search for checksums.

mod changed;
mod claims;
mod find;
mod likeness;
mod prefixes;
mod rebuilt;
mod tables;

pub(crate) use changed::marked_bytes;
pub(super) use claims::OriginClaims;
pub(crate) use find::{Origin, first_file_of_origin, lasting_address, origin_path, read_origin};
pub(crate) use likeness::{HeaderState, Likeness, Outline, ShardOutline, header_digest};
pub(crate) use prefixes::{LongKeys, PublishedPrefix};
pub(crate) use rebuilt::{Rebuilt, RebuiltChecker, recipes_for};
pub(crate) use tables::shapes_digest;
