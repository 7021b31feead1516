//! Changes the program that minijinja has compiled, so that it follows llama.cpp's rules and keeps
//! to the budget.

use minijinja::machinery::{Instruction, Instructions};

use super::budget::{PAY, STORE};
use super::values::LOOP_OVER;

/// Replaces each instruction that needs it with a jump to its new steps. Those follow the end of the
/// program and jump back, so that no other jump has to move.
pub(super) fn adapt(instructions: &mut Instructions<'_>) {
    let end = instructions.add(Instruction::Jump(u32::MAX));
    for index in 0..end {
        let (Some(old), Some(next)) = (instructions.get(index), instructions.get(index + 1)) else {
            break;
        };
        let Some(steps) = new_steps(old, next) else { continue };
        let line = instructions.get_line(index).unwrap_or(1).try_into().unwrap_or(u16::MAX);
        let steps = steps.into_iter().chain([Instruction::Jump(index + 1)]);
        let places: Vec<_> = steps.map(|step| instructions.add_with_line(step, line)).collect();
        if let Some(old) = instructions.get_mut(index) {
            *old = Instruction::Jump(places[0]);
        }
    }
}

/// `None` if the instruction stays as it is.
fn new_steps<'s>(old: &Instruction<'s>, next: &Instruction<'s>) -> Option<Vec<Instruction<'s>>> {
    use Instruction::*;
    // The last number says that minijinja keeps no cache for this filter.
    let filter = |name| ApplyFilter(name, Some(1), u8::MAX);
    // In llama.cpp a filter is a method of its value, and the operators take other types than Jinja's.
    // As calls of methods, all of them reach the one callback of `builtins`.
    let operator = |name| CallMethod(name, Some(2));
    let producer = match old {
        PushLoop(_) => return Some(vec![filter(LOOP_OVER), old.clone()]),
        SetAttr(_) => return Some(vec![Swap, filter(STORE), Swap, old.clone()]),
        ApplyFilter(name, count, _) => CallMethod(name, *count),
        Add => operator("+"),
        StringConcat => operator("~"),
        Sub => operator("-"),
        IntDiv => operator("//"),
        In => operator("in"),
        Lt => operator("<"),
        Lte => operator("<="),
        Gt => operator(">"),
        Gte => operator(">="),
        // To take one field of a value, or to set one, costs the same for any size.
        Lookup(_) | GetAttr(_) if matches!(next, GetAttr(_) | SetAttr(_)) => return None,
        LoadConst(value)
            if value.is_kwargs()
                || value.len().unwrap_or(0) < 16 && value.as_object().is_none() =>
        {
            return None;
        }
        LoadConst(_) | Lookup(_) | GetAttr(_) | GetItem | Slice | Mul | CallFunction(..)
        | CallMethod(..) | CallObject(_) | BuildList(_) | BuildMap(_) | BuildTuple(_) => {
            old.clone()
        }
        _ => return None,
    };
    Some(vec![producer, filter(PAY)])
}
