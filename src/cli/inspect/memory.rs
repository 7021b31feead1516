//! The screen of `--memory`.

use crate::check::FilePurpose;
use crate::check::memory::{CacheSettings, CacheSize, MemoryNeeds};
use crate::cli::page::Page;
use crate::cli::styles::LABEL;
use crate::cli::wording;
use crate::display::{Count, Escaped, Size};

const LABEL_WIDTH: usize = 11;
const EXTRA: &str = "llama.cpp's compute buffers, which depend on its build and flags";

pub fn show(page: &mut Page<'_>, needs: &MemoryNeeds) {
    let mut line = |label: &str, text: &str| {
        page.styled(LABEL, &format!("{label:<LABEL_WIDTH$}"), text, LABEL_WIDTH)
    };
    let of_projector = needs.projector.as_ref().map_or(0, |&(_, bytes)| bytes);
    let mut weights = Size(needs.weights - of_projector).in_both_units();
    if needs.experts > 0 {
        weights += &format!(", of which experts {}", Size(needs.experts));
    }
    line("weights", &weights);
    if let Some((path, bytes)) = &needs.projector {
        line("projector", &format!("{} in {}", Size(*bytes), Escaped::path(path)));
    }
    let settings = &needs.cache.settings;
    let cache = match &needs.cache.size {
        Ok(cache) => cache,
        Err(reason) => {
            line("KV cache", &format!("not known: {}", wording::text(reason)));
            return line("total", &format!("not known; it is the weights, the cache, and {EXTRA}"));
        }
    };
    if cache.attention > 0 {
        line("KV cache", &attention(cache, settings));
    } else if needs.purpose == FilePurpose::LanguageModel {
        line("KV cache", "none; this model needs none");
    } else {
        line("KV cache", &format!("none; this is {}", needs.purpose.description()));
    }
    if cache.recurrent > 0 {
        let size = Size(cache.recurrent);
        line("state", &format!("{size} for the recurrent blocks, whatever the context is"));
    }
    let total = Size(needs.weights.saturating_add(cache.bytes())).in_both_units();
    line("total", &format!("{total}, plus {EXTRA}"));
    if needs.purpose == FilePurpose::Projector {
        page.line("To count it together with its model, give both files.");
    } else {
        let slots = slots(settings);
        page.line(&format!("This is for {slots}, with flash attention, and without --swa-full."));
    }
}

fn attention(cache: &CacheSize, settings: &CacheSettings) -> String {
    let tokens = Count(settings.context.unwrap_or(0)).of("token");
    let mut text =
        format!("{} for {tokens} in {}", Size(cache.attention).in_both_units(), settings.kind);
    if cache.per_token > 0 {
        text += &format!("; {} more per token, in steps of 256", Size(cache.per_token));
    }
    text
}

fn slots(settings: &CacheSettings) -> String {
    match (settings.slots, settings.tokens_per_slot()) {
        (1, _) => "one sequence".into(),
        (slots, _) if settings.is_unified => format!("{slots} slots that share the context"),
        (slots, Ok(tokens)) => format!("{slots} slots of {}", Count(tokens).of("token")),
        (slots, Err(_)) => format!("{slots} slots"),
    }
}
