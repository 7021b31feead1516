//! Findings about tensors. Each stands for all the blocks that have the same fault.

use std::collections::BTreeMap;

use super::expression::Expression;
use super::findings::{folded_name, refusal, with_edit};
use super::header::{Loader, Others};
use super::survey::{Group, TensorSurvey, fitting_values};
use crate::display::{Count, listed};
use crate::{Code, Finding};

pub(super) fn check(header: &mut Loader<'_>) -> Vec<Finding> {
    let survey = TensorSurvey::of(header);
    let mut findings = missing(header, &survey.missing);
    findings.extend(unused(header, &survey.unused));
    if !survey.misshapen.is_empty() {
        findings.extend(misshapen(header, &survey.misshapen));
    }
    findings
}

/// Tensors that are missing from the same blocks usually have one cause, and get one finding.
fn missing(header: &Loader<'_>, groups: &[Group<'_>]) -> Vec<Finding> {
    let mut by_blocks = BTreeMap::<_, Vec<_>>::new();
    for group in groups {
        by_blocks.entry((group.rule.pattern.contains('#'), &group.blocks)).or_default().push(group);
    }
    let describe = |alike: Vec<&Group<'_>>| {
        let mut names = alike.iter().map(|group| folded_name(group.rule.pattern, &group.blocks));
        let predicate =
            format!("lacks {}, which llama.cpp needs", names.next().unwrap_or_default());
        let mut finding = refusal(header.metadata.model, Code::TensorMissing, predicate)
            .in_tensor(alike[0].first_name().as_bytes());
        finding.details.extend(because_of(
            header,
            [&alike[0].rule.is_required],
            alike[0].blocks[0],
        ));
        finding.with_more_cases(names.map(|name| format!("it also lacks {name}")))
    };
    by_blocks.into_values().map(describe).collect()
}

/// A line that names the keys behind these expressions, if there are any.
fn because_of<'e>(
    header: &Loader<'_>,
    expressions: impl IntoIterator<Item = &'e Expression>,
    block: u64,
) -> Option<String> {
    let keys = header.describe_keys(&header.keys_behind(expressions, block), block);
    (!keys.is_empty()).then(|| format!("the keys that decide this are {}", listed(&keys, "and")))
}

fn unused(header: &mut Loader<'_>, groups: &[Group<'_>]) -> Option<Finding> {
    let mut all: Others = std::mem::take(&mut header.others);
    for group in groups {
        for &block in &group.blocks {
            let name = header.tensors[group.rule.id][&block].name();
            all.add(name, group.rule.pattern.into(), Some(block));
        }
    }
    let first = all.first?;
    let is_of_projector = |name: &String| ["v.", "a.", "mm."].iter().any(|p| name.starts_with(p));
    let has_projector = all.patterns.keys().any(is_of_projector);
    let mut names = all.patterns.into_iter().map(|(pattern, mut blocks)| {
        blocks.sort_unstable();
        blocks.dedup();
        folded_name(&pattern, &blocks)
    });
    let predicate = format!("has {}, which llama.cpp does not use", names.next()?);
    let mut finding = refusal(header.metadata.model, Code::TensorUnused, predicate)
        .in_tensor(&first)
        .detail(format!(
            "llama.cpp refuses tensors that the architecture {} does not use, and this model has {}",
            header.metadata.architecture,
            Count(all.count)
        ));
    if let Some(group) = groups.first() {
        finding.details.extend(because_of(header, [&group.rule.is_unused], group.blocks[0]));
    }
    finding = finding.with_more_cases(names.map(|name| format!("it also has {name}")));
    if has_projector {
        finding = finding.hint(
            "the projector is inside this file, as Ollama stores it; for llama.cpp, get a model \
             whose projector is a separate mmproj file",
        );
    }
    Some(finding)
}

/// If other values of the keys explain every wrong shape, then all of them are one finding.
fn misshapen(header: &mut Loader<'_>, groups: &[Group<'_>]) -> Vec<Finding> {
    let changes = fitting_values(header);
    let header = &*header;
    let shapes = |group: &Group<'_>| {
        let name = folded_name(group.rule.pattern, &group.blocks);
        format!("{name} with shape {:?}, but its keys require {:?}", group.actual, group.expected)
    };
    let describe = |group: &Group<'_>| {
        let predicate = format!("has {}", shapes(group));
        let mut finding = refusal(header.metadata.model, Code::ShapeMismatch, predicate)
            .in_tensor(group.first_name().as_bytes());
        let formulas = group.wrong_dims().filter_map(|dim| group.rule.dims.get(dim));
        finding.details.extend(because_of(header, formulas, group.blocks[0]));
        finding
    };
    if changes.is_empty() {
        return groups.iter().map(describe).collect();
    }
    let values: Vec<_> =
        changes.iter().map(|&(key, value)| format!("{} = {value}", header.key_name(key))).collect();
    let others = groups[1..].iter().map(|group| format!("it also has {}", shapes(group)));
    let finding = describe(&groups[0]).with_more_cases(others);
    let settings: Vec<_> =
        changes.iter().map(|&(key, value)| format!("{}={value}", header.key_name(key))).collect();
    let finding = finding.detail(format!("the tensors would fit {}", listed(&values, "and")));
    vec![with_edit(finding, header.metadata.model, &settings)]
}
