//! The stages that look for damage in tensor data, and the passes of `verify` and `hash`.

mod compare_data;
mod damage;
mod finite;
mod read_ahead;
mod reader;
mod rebuild;
mod second_header;
mod zero_excuses;
mod zero_norms;
mod zeros;

pub(crate) use damage::{DamageScan, Vouchers};
pub(crate) use finite::{areas_with_nan, can_scan};
pub(crate) use reader::{
    DataReport, Reader, Wanted, hash_files, hash_first_file, hash_with_prefix, sha256_of_file,
};
pub(crate) use rebuild::{compare_with_published, read_rebuilt};
