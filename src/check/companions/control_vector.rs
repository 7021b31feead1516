//! Whether a control vector has, for blocks of the model, a direction of the model's width.

use super::outcome::{Outcome, differs, trunk_length};
use crate::check::loader::findings::refusal;
use crate::check::metadata::ModelFacts;
use crate::display::{Count, Escaped};
use crate::format::Tensor;
use crate::{Code, Finding};

pub(super) fn fit(model: &ModelFacts<'_>, vector: &ModelFacts<'_>) -> Outcome {
    if vector.model.tensor_count() == 0 {
        return Outcome::misfit(unusable(vector, "is a control vector with no tensors"));
    }
    // llama.cpp stops at the first fault too, and the other directions mostly have the same.
    match vector.model.tensors().find_map(|direction| fault(model, vector, &direction)) {
        Some(finding) => Outcome::misfit(finding),
        None => Outcome::fits("fits as a control vector, with the model's width".into()),
    }
}

fn unusable(vector: &ModelFacts<'_>, predicate: &str) -> Finding {
    refusal(vector.model, Code::CompanionMismatch, predicate).into_error()
}

fn fault(model: &ModelFacts<'_>, vector: &ModelFacts<'_>, direction: &Tensor) -> Option<Finding> {
    let name = Escaped::name(direction.name());
    let own_fault = |what: &str| {
        Some(unusable(vector, &format!("has {name}, which {what}")).in_tensor(direction.name()))
    };
    let Some(block @ 1..) = block_of(direction.name()) else {
        return own_fault("is not named direction.1, direction.2 and so on");
    };
    if direction.tensor_type().name() != Some("F32") || direction.dims().skip(1).any(|it| it != 1) {
        return own_fault("is not one row of F32 values");
    }
    let (blocks, width) = (trunk_length(model)?, model.number(".embedding_length")?);
    let finding = if direction.element_count() != width {
        let has = format!("has {name} with length {}", Count(direction.element_count()));
        differs(vector, has, model, format!("needs length {}", Count(width)))
    } else if block > blocks {
        differs(
            vector,
            format!("has {name}"),
            model,
            format!("has only {}", Count(blocks).of("block")),
        )
    } else {
        return None;
    };
    let hint = "this control vector was made for another model";
    Some(finding.in_tensor(direction.name()).hint(hint).refused_by_llama_cpp())
}

/// llama.cpp ignores whatever follows the number.
fn block_of(name: &[u8]) -> Option<u64> {
    let rest = str::from_utf8(name).ok()?.strip_prefix("direction.")?;
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
