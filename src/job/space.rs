//! Whether a file system has room for what a job has to write.

use std::path::Path;

use crate::display::{Count, Escaped, Size};
use crate::remedy::{Flag, phrase};
use crate::storage::{Backing, SizeLimit, Volume};
use crate::{Code, Finding};

/// The refusal, if less than `needed` is free. `purpose` ends its first line, as in " for x.gguf", and
/// `who_needs` begins its second.
pub(crate) fn lack_of_space(
    volume: &Volume,
    needed: u64,
    purpose: &str,
    who_needs: &str,
) -> Option<Finding> {
    let free = volume.available.filter(|&free| free < needed)?;
    let message = format!("not enough space on {}{purpose}", Escaped::path(&volume.mount_point));
    let (missing, needed, free) = (Size(needed - free).decimal(), Size(needed), Size(free));
    let figures = format!("{who_needs} {needed}, but only {free} is free: {missing} is missing");
    let mut problem = Finding::too_little_space(message, figures).hint("free the missing space");
    if matches!(volume.backing, Backing::Pool { .. }) {
        problem = problem.detail("this is a pool of disks, and each file must fit on one of them");
    }
    Some(problem)
}

/// The refusal, if a file of this length cannot be written there at all.
pub(crate) fn excess_of_length(
    volume: &Volume,
    path: &Path,
    len: u64,
    who_needs: &str,
) -> Option<Finding> {
    let (longest, cause) = volume.longest_file.filter(|&(longest, _)| len > longest)?;
    let hint = match cause {
        SizeLimit::Fat32 => {
            phrase!["write to another disk with ", Flag::Output, ", or format this one as exFAT"]
        }
        SizeLimit::Ulimit => "raise the limit with `ulimit -f`".into(),
    };
    let figures = format!("{who_needs} {}; the limit is {} bytes", Size(len), Count(longest));
    let predicate = format!("would be larger than {cause} allows");
    Some(Finding::about(path, Code::FileTooLarge, predicate).detail(figures).hint(hint))
}
