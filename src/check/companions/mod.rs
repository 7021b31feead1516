//! The `companions` check: do the files that are to run with a model fit it?

use super::purpose::FilePurpose;
use super::{Check, CheckKind};
use crate::model::Model;

/// `None` if no companion was named.
pub(crate) fn check(_model: &Model, companions: &[Model]) -> Option<Check> {
    let purpose = FilePurpose::of(companions.first()?).description();
    Some(Check::skipped(CheckKind::Companions, format!("there are no rules for {purpose}")))
}
