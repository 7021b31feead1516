//! What the checks of the headers, taken together, say about llama.cpp.

use super::layers::layers_and_loader;
use super::{Check, CheckKind, CheckStatus, chat, loader, structure};
use crate::Finding;
use crate::model::Model;

/// All that the headers show about whether llama.cpp would load the model, and run it rightly.
pub(crate) fn load_faults(model: &Model) -> Vec<Finding> {
    let [layers, loader] = layers_and_loader(model, Vec::new);
    let in_structure = structure::llama_cpp_refusals(model);
    let in_model = loader.findings.into_iter().chain(layers.findings).chain(in_structure);
    in_model.chain(chat::syntax_error(model)).collect()
}

/// The `loader` check looks only at keys, shapes and the tokenizer. Its line must not say that
/// llama.cpp accepts a model which another check has shown that it refuses.
pub(crate) fn correct_loader_line(checks: &mut [Check]) {
    let stops_it = |check: &&Check| check.findings.iter().any(|finding| finding.stops_llama_cpp);
    let mut refusing: Vec<_> = checks.iter().filter(stops_it).map(|check| check.kind).collect();
    refusing.retain(|&kind| kind != CheckKind::Companions);
    let verdict = match refusing[..] {
        [] => return,
        _ if refusing.contains(&CheckKind::Loader) => return,
        [CheckKind::Chat] => "would load it, but could not chat with it",
        _ => "would refuse it; see above",
    };
    let was_made = |check: &&mut Check| check.status != CheckStatus::Skipped;
    if let Some(check) = checks.iter_mut().filter(was_made).find(|c| c.kind == CheckKind::Loader) {
        check.detail = format!("{} {verdict}", loader::llama_cpp()).into();
        if check.status != CheckStatus::Failed {
            check.status = CheckStatus::Warning;
        }
    }
}
