//! What to do about a fault in Ollama's store.
//!
//! Ollama knows a blob only by its name, and several models may share it. So no advice may tell the
//! user to rename, delete or change one.

use std::path::Path;

use super::blob::sha256_in_name;
use super::name::OllamaName;
use crate::display::Escaped;
use crate::remedy::{Flag, Invocation, Remedy, ShellCommand, Term};
use crate::storage::{OLLAMA_SCHEME, has_scheme};
use crate::{Code, Finding};

/// Whether this is one of Ollama's blobs, by its path or by an address.
pub(in crate::source) fn is_of_ollama(file: &Path) -> bool {
    has_scheme(file, OLLAMA_SCHEME) || sha256_in_name(file).is_some()
}

fn name_in(file: &Path) -> Option<OllamaName> {
    OllamaName::in_address(file).filter(|_| has_scheme(file, OLLAMA_SCHEME)).map(|(name, _)| name)
}

/// `ollama pull` does not check a blob that is there already, so the model has to go first.
pub(in crate::source) fn how_to_replace(file: &Path) -> String {
    let Some(name) = name_in(file) else {
        return "to have Ollama replace it, run `ollama rm` and then `ollama pull` for each model \
                that uses it. First make sure that those models can be pulled"
            .into();
    };
    let name = Escaped::new(name.to_string().as_bytes()).to_string();
    format!(
        "if the model can be pulled, run `ollama rm {name}` and then `ollama pull {name}`. Ollama \
         keeps a damaged file while another model uses it"
    )
}

/// Replaces the advice of a finding about `file`, which [`is_of_ollama`].
pub(in crate::source) fn adapt(mut finding: Finding, file: &Path, is_damage: bool) -> Finding {
    // A blob that is given by its path may be a template, but an address always means GGUF.
    let lacks_magic = finding.code == Code::NotGguf && name_in(file).is_some();
    if is_damage || lacks_magic || finding.code == Code::ShardSwapped {
        return finding.instead_of_download(how_to_replace(file));
    }
    if finding.code == Code::ShardMissing {
        return match name_in(file) {
            Some(name) => finding.instead_of_download(name.advice_to_pull()),
            None => finding,
        };
    }
    for remedy in &mut finding.remedies {
        if let Remedy::Hint(phrase) | Remedy::Detail(phrase) = remedy {
            phrase.0.iter_mut().for_each(edit_a_copy);
        }
    }
    finding
}

fn edit_a_copy(term: &mut Term) {
    let (Term::Mention(run) | Term::Command(ShellCommand::Gguf(run))) = term else { return };
    if run.verb == "edit" && !run.arguments.contains(&Flag::Output.into()) {
        *run = Invocation::path(run.clone(), Flag::Output, Some(Path::new("edited.gguf")));
    }
}
