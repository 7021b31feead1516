//! From what the user typed to the files of one model.
//!
//! `discovery` groups paths into candidates. It leaves numbered files to `sets`, which goes by their
//! names (`name_additions`), and where those are not enough, by their content (`file_summary`).

mod candidate;
mod discovery;
mod file_summary;
mod name_additions;
mod not_gguf;
mod probe;
mod sets;
mod walk;
mod wrong_path;

pub(crate) use candidate::Candidate;
pub(crate) use discovery::{Discovery, FINISH_DOWNLOAD, unfinished_by_name};
pub(crate) use file_summary::{FileSummary, SetTraits};
pub(crate) use name_additions::{
    LM_STUDIO_PREFIX, NamePrefix, STAGING, aria2_control_of, finished_path,
    is_download_in_progress, is_named_as_gguf, is_named_as_member, is_named_as_model_data,
    meant_path, member_name, original_path, shard_name_within,
};
pub(crate) use not_gguf::{DOWNLOAD_AGAIN, is_error_page};
pub(crate) use probe::{
    InputFile, Probe, REPAIR_MARK, check_unchanged, find_next_header, joined, unreadable_header,
};
pub(crate) use sets::replace_with_copy;
pub(crate) use walk::{Folder, Reach, Walk, is_hidden, model_folders_only_below};
