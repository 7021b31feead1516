//! Writes the origin record of a model. No job depends on it, so a full disk causes only a warning.
//!
//! `draft` turns published files and local ones into a record, and `store` puts that on the disk.
//! `after_fetch`, `after_job` and `after_surgery` are what the verbs call.

mod after_fetch;
mod after_job;
mod after_surgery;
mod draft;
mod store;

pub(crate) use after_fetch::{
    OriginSource, record_origin, record_origin_of_repair, record_origin_of_update,
    restore_origin_before_update,
};
pub(crate) use after_job::{JobOrigin, remove_stale_origin};
pub(crate) use after_surgery::{
    BeforeSurgery, history_before_surgery, note_new_checksums, record_surgery,
};
pub(crate) use store::{is_of_failing_disk, warn_of_origin};
