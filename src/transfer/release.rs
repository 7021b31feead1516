//! Deletes the inputs. This is the only place that does.

use std::path::PathBuf;

use super::space::bytes_freed_by_deleting;
use super::{Delivery, Transfer, identity};
use crate::error::{IoContext, Result};
use crate::model::InputFile;
use crate::plan::Plan;
use crate::storage::FileKind;
use crate::{Code, Error, Finding};

/// One input that was deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Deletion {
    /// The path that is gone.
    pub path: PathBuf,
    /// The length of the file.
    pub bytes: u64,
    /// The space that comes back: none if the path was a link, symbolic or hard.
    pub freed: u64,
    /// Where the data still is, if the path was a symbolic link.
    pub link_target: Option<PathBuf>,
    /// Whether the data has other hard links.
    pub has_other_names: bool,
}

/// The warnings that forbid deleting any input, as errors.
pub(crate) fn reasons_to_keep_inputs(plan: &Plan<'_>, warnings: &[Finding]) -> Vec<Finding> {
    let all_vouched_for = plan.checksums.covered() == plan.inputs.len();
    let reason = |warning: &Finding| {
        let (predicate, hint) = match warning.code {
            Code::BytesOmitted => ("has bytes that the output lacks", "see the warning about it"),
            Code::LengthUnconfirmed if !all_vouched_for => (
                "may not be whole",
                "give the published checksums with --checksums, or keep the inputs",
            ),
            _ => return None,
        };
        let file = warning.file.as_deref().unwrap_or("an input".as_ref());
        Some(
            Finding::about(file, warning.code, format!("{predicate}, so no input may be deleted"))
                .hint(hint),
        )
    };
    warnings.iter().filter_map(reason).collect()
}

impl Transfer<'_> {
    /// Adds each input to `deleted` as it goes. `warnings` are those of the whole run.
    pub fn release_inputs(
        &self,
        delivery: &Delivery,
        warnings: &[Finding],
        deleted: &mut Vec<Deletion>,
    ) -> Result<()> {
        assert!(delivery.verified, "inputs are released only after a read-back");
        assert_eq!(
            delivery.passed.inputs_matched,
            self.plan.checksums.covered(),
            "a checksum went unchecked"
        );
        Error::unless_empty(reasons_to_keep_inputs(self.plan, warnings))?;
        identity::check_inputs(self.fs, self.plan)?;
        self.check_outputs(delivery, usize::MAX)?;

        let mut problems = Vec::new();
        for input in self.plan.inputs {
            // Deleting a large file takes seconds, in which anything can happen to the rest.
            let still_safe = (self.check_outputs(delivery, 1))
                .and_then(|()| identity::check_unchanged(self.fs, &input.path, &input.stat));
            if let Err(error) = still_safe {
                return Err(error.and(problems));
            }
            match self.delete(input) {
                Ok(deletion) => deleted.push(deletion),
                Err(error) => problems.extend(error.into_problems().into_iter().map(|problem| {
                    problem
                        .hint("the output is complete and verified, so you can delete it by hand")
                })),
            }
        }
        Error::unless_empty(problems)
    }

    fn check_outputs(&self, delivery: &Delivery, how_many: usize) -> Result<()> {
        for (output, verified) in self.plan.outputs.iter().zip(&delivery.stats).take(how_many) {
            if let Some(change) = identity::change_in(self.fs, &output.path, verified)? {
                let predicate = format!("{change} since it was verified, so deleting has stopped");
                let problem = Finding::about(&output.path, Code::OutputChanged, predicate);
                return Err(problem
                    .hint("find out what changed it before you delete anything")
                    .into());
            }
        }
        Ok(())
    }

    /// Removes the name only. What a link points to belongs to a cache, or to someone else.
    fn delete(&self, file: &InputFile) -> Result<Deletion> {
        let path = &file.path;
        let is_link = self.fs.stat_link(path).or_cannot("delete", path)?.kind == FileKind::Symlink;
        let link_target =
            is_link.then(|| self.fs.canonical(path)).transpose().or_cannot("delete", path)?;
        self.fs.remove(path).or_cannot("delete", path)?;
        Ok(Deletion {
            path: path.clone(),
            bytes: file.stat.len,
            freed: bytes_freed_by_deleting(file),
            link_target,
            has_other_names: file.stat.links > 1,
        })
    }
}
