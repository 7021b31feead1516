//! The stages that look for damage in tensor data, and the passes of `verify` and `hash`.

mod checks;
mod compare_data;
mod damage;
mod finite;
mod largest;
mod origin;
mod outliers;
mod reader;
mod rebuild;
mod scales;
mod zeros;

pub(crate) use checks::DataChecks;
pub(crate) use damage::{DamageScan, Vouchers};
pub(crate) use finite::suspect_areas;
pub(crate) use reader::{
    DataReport, Reader, WantedStages, hash_files, hash_shard, hash_with_prefix, sha256_of_file,
};
pub(crate) use rebuild::read_rebuilt;
