//! The tensors that the pattern of a drop or a take means.

use std::collections::HashSet;

use crate::check::blocks::Group;
use crate::check::missing_tensor;
use crate::display::Escaped;
use crate::model::Model;
use crate::ops::inspect::NameFilter;
use crate::remedy::{Flag, phrase, verb};
use crate::{Code, Finding};

#[derive(Clone, Copy)]
pub(super) enum Selection<'a> {
    Group(Group),
    Pattern(&'a str),
}

impl<'a> Selection<'a> {
    pub fn of(argument: &'a str) -> Self {
        match &*argument.to_ascii_lowercase() {
            "mtp" => Self::Group(Group::Mtp),
            "vision" => Self::Group(Group::Vision),
            _ => Self::Pattern(argument),
        }
    }

    /// It fails unless there is at least one.
    pub fn names_in(self, model: &Model) -> Result<HashSet<&[u8]>, Finding> {
        let all = model.tensors().map(|tensor| tensor.name());
        let names: HashSet<_> = match self {
            Self::Group(group) => {
                let is_in_group = group.in_model(model);
                all.filter(|name| is_in_group(name)).collect()
            }
            // An unset shell variable must not mean every tensor.
            Self::Pattern("") => HashSet::new(),
            Self::Pattern(name) if model.tensor(name.as_bytes()).is_some() => {
                all.filter(|own| *own == name.as_bytes()).collect()
            }
            // `output.weight` is a part of each `attn_output.weight`, but nobody means those by it.
            Self::Pattern(ending) if is_like_a_name(ending) => {
                let ending = format!(".{}", ending.trim_start_matches('.'));
                all.filter(|name| name.ends_with(ending.as_bytes())).collect()
            }
            Self::Pattern(pattern) => {
                let filter = NameFilter::new([pattern]);
                all.filter(|name| filter.matches(name)).collect()
            }
        };
        if names.is_empty() { Err(self.matches_nothing(model)) } else { Ok(names) }
    }

    fn matches_nothing(self, model: &Model) -> Finding {
        let path = Escaped::path(&model.label);
        let message = match self {
            Self::Group(Group::Mtp) => format!("{path} has no MTP head"),
            Self::Group(Group::Vision) => format!("{path} has no vision tensors"),
            Self::Pattern(name) if is_like_a_name(name) => {
                missing_tensor(model, name.as_bytes()).message
            }
            Self::Pattern(pattern) => {
                format!("no tensor in {path} matches '{}'", Escaped::name(pattern.as_bytes()))
            }
        };
        let hint = match self {
            Self::Pattern(name) if model.get(name).is_some() => {
                phrase!["that is a key, and not a tensor; to remove a key, use ", Flag::Remove]
            }
            Self::Pattern(list) if list.contains(',') && !list.contains('{') => {
                "give the flag once for each pattern".into()
            }
            _ => phrase![verb("inspect"), " lists the tensors with ", Flag::Tensors],
        };
        Finding::error(Code::Usage, message).in_file(&model.label).hint(hint)
    }
}

fn is_like_a_name(pattern: &str) -> bool {
    let has_ending = pattern.ends_with(".weight") || pattern.ends_with(".bias");
    has_ending && !pattern.contains(['*', '?', '[', '{'])
}
