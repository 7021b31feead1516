//! What to write, worked out without any I/O.
//!
//! A plan describes its inputs and its outputs alike. Each file is a header, then spans that the
//! other side has too, with zeros between them. So undoing a job is doing it with the sides swapped.

mod builder;
mod cuts;
pub(crate) mod derived;
mod fetch;
mod layouts;
mod new_version;
mod pieces;
mod proofread;
mod ranges;
mod read;
mod surgery;
mod tensor_map;
mod types;

pub(crate) use builder::{PlanOptions, header_with_keys, header_with_names};
pub(crate) use cuts::{Rule, Unmet};
pub(crate) use derived::KnownShard;
pub(crate) use fetch::{Holdings, ShardPlan, SourceModel, TargetFile};
pub(crate) use layouts::{Padding, cut, edited_copy, merge, rewrite, split};
pub(crate) use new_version::{NewFiles, choose_replacement};
pub(crate) use pieces::Pieces;
pub(crate) use ranges::{Ranges, overlap};
pub(crate) use surgery::{StayingShard, dropped_header};
pub(crate) use tensor_map::TensorMap;
pub(crate) use types::{
    Digest, Digester, Discard, MOST_PIECES, Plan, PlanFile, Position, Role, Side, Sides, Span,
    digest, digest_of_header,
};
