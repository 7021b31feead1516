//! Makes one finding of those that say the same about several models.

use std::path::{Path, PathBuf};

use crate::display::{Count, Escaped};
use crate::remedy::{Phrase, Remedy, ShellCommand, Term};
use crate::{Code, Finding};

/// A command that names more models than this is too long to read.
const MOST_IN_COMMAND: usize = 4;
/// An error lists this many of its other files.
const MOST_LISTED: usize = 19;

/// A finding, and the first file of the model that it was made for.
pub(super) type OfModel<'a> = (&'a Path, &'a Finding);

/// `everything` are the arguments that mean all the models that get changes, and how many those are.
pub(super) fn fold<'a>(
    findings: impl IntoIterator<Item = OfModel<'a>>,
    everything: (&[Term], usize),
) -> Vec<Finding> {
    let mut groups = Vec::<(Finding, Vec<OfModel<'_>>)>::new();
    for (model, finding) in findings {
        let pattern = without_paths(model, finding);
        match groups.iter_mut().find(|(known, _)| *known == pattern) {
            Some((_, group)) => group.push((model, finding)),
            None => groups.push((pattern, vec![(model, finding)])),
        }
    }
    groups.iter().map(|(_, group)| for_all(group, everything)).collect()
}

/// What is left of a finding when it does not say which model it is about.
fn without_paths(model: &Path, finding: &Finding) -> Finding {
    if finding.code == Code::EditMovesData {
        // Each model has another size, so only the way in which it is written counts.
        return Finding { details: finding.details.clone(), ..Finding::error(finding.code, "") };
    }
    let paths = finding.file.as_deref().into_iter().chain([model]);
    let paths: Vec<_> = paths.map(|path| Escaped::path(path).to_string()).collect();
    let strip =
        |text: &String| paths.iter().fold(text.clone(), |text, path| text.replace(path, ""));
    let mut pattern = with_models_in_commands(finding.clone(), model, &[]);
    (pattern.message, pattern.file, pattern.offset) = (strip(&finding.message), None, None);
    pattern.details = finding.details.iter().map(strip).collect();
    for term in phrases_of(&mut pattern).flat_map(|phrase| &mut phrase.0) {
        if let Term::Text(text) = term {
            *text = strip(text);
        }
    }
    pattern
}

fn for_all(group: &[OfModel<'_>], (arguments, count): (&[Term], usize)) -> Finding {
    let ((model, first), others) = (group[0], &group[1..]);
    if others.is_empty() {
        return first.clone();
    }
    // Such a finding is about something that the models share, such as a list or a template.
    let is_word_for_word = others.iter().all(|(_, other)| *other == first);
    if is_word_for_word && (first.file.is_some() || group.len() >= count) {
        return first.clone();
    }
    let mut finding = first.clone();
    if group.len() == count {
        finding = with_models_in_commands(finding, model, arguments);
    } else if group.len() <= MOST_IN_COMMAND {
        let models =
            Vec::from_iter(group.iter().map(|(model, _)| Term::Path(PathBuf::from(model))));
        finding = with_models_in_commands(finding, model, &models);
    }

    let (subject, listed) =
        if is_word_for_word { ("this is", group) } else { ("the same is", others) };
    let noun = if is_word_for_word { "model" } else { "other model" };
    let models = Count::from(listed.len()).of(noun);
    let mut lines = Vec::new();
    if group.len() == count || !first.is_error() && group.len() > MOST_IN_COMMAND {
        lines.push(format!("{subject} true of {models}"));
    } else {
        lines.push(format!("{subject} true of {models}:"));
        let name = |(model, other): &OfModel<'_>| {
            format!("  {}", Escaped::path(other.file.as_deref().unwrap_or(model)))
        };
        lines.extend(listed.iter().take(MOST_LISTED).map(name));
        if listed.len() > MOST_LISTED {
            lines.push(format!("  and {} more", Count::from(listed.len() - MOST_LISTED)));
        }
    }
    lines.into_iter().fold(finding, Finding::detail)
}

/// Aims the edits that the finding advises for `model` at these models instead.
fn with_models_in_commands(mut finding: Finding, model: &Path, models: &[Term]) -> Finding {
    for term in phrases_of(&mut finding).flat_map(|phrase| &mut phrase.0) {
        if let Term::Command(ShellCommand::Gguf(run)) | Term::Mention(run) = term
            && run.verb == "edit"
            && run.arguments.first() == Some(&Term::Path(model.into()))
        {
            run.arguments.splice(..1, models.iter().cloned());
        }
    }
    finding
}

fn phrases_of(finding: &mut Finding) -> impl Iterator<Item = &mut Phrase> {
    finding.remedies.iter_mut().filter_map(|remedy| match remedy {
        Remedy::Detail(phrase) | Remedy::Hint(phrase) | Remedy::Message(phrase) => Some(phrase),
        Remedy::Finish(_) | Remedy::Undo(_) | Remedy::GiveUp(_) => None,
    })
}
