//! The stages that a transfer adds to the pass over its inputs.

mod copier;
mod from_outputs;
mod output_order;
mod plan_check;

pub(super) use copier::{Action, Copier, CopyReport};
pub(super) use from_outputs::FromOutputs;
pub(super) use output_order::{Consumer, OutputOrder};
pub(super) use plan_check::PlanCheck;
