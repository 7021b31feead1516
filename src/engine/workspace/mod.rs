//! The files of one merge or split, while a run holds its journal.

mod contents;
mod donor_pass;
mod files;
mod input_pass;
mod lifecycle;
mod partials;
mod survey;

pub(crate) use contents::{
    FileContents, digest_on_disk, guard_of, magic_len, recheck_input, recheck_outputs,
    recheck_outputs_if_written_to, seal, watch_outputs, write_header,
};
pub(crate) use files::JobFiles;
pub(crate) use input_pass::{
    InputPass, InputReport, Inputs, TransferSummary, reasons_to_keep_inputs,
};
pub(crate) use lifecycle::{Workspace, check_reserve, hold_reserve, release_reserve, reserve_len};
pub(crate) use partials::{
    MOVING_MARK, check_partial, check_replaceable, check_unclaimed_partial, first_with_other_data,
    is_foreign, lost_inputs, may_hold_only_copy, remove_unclaimed_partials,
};
pub(crate) use survey::{Purpose, Survey, is_within};
