//! Values as text that can be read again: what `inspect --get` writes, and what `--set` reads.
//!
//! `lines.rs` and `list.rs` are the two sides of one format, and must change together.

mod lines;
mod list;
mod literal;

pub(crate) use lines::{Lines, starts_with_byte_order_mark};
pub(crate) use list::{
    from_literal, is_fence, is_list, may_have_decimal_comma, parse_value, without_fence,
};
pub(crate) use literal::Literal;
