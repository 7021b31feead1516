//! The screen of `--memory`.

use crate::check::memory::MemoryNeeds;
use crate::display::{Count, Size};
use crate::format::TensorType;

use crate::cli::console::LABEL;
use crate::cli::page::Page;
use crate::cli::wording;

const LABEL_WIDTH: usize = 11;

/// The types that llama.cpp's --cache-type-k takes.
const CACHE_TYPES: [&str; 9] =
    ["f32", "f16", "bf16", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1"];

pub fn parse_cache_type(text: &str) -> Result<TensorType, String> {
    let is_allowed = CACHE_TYPES.iter().any(|name| name.eq_ignore_ascii_case(text));
    TensorType::from_name(text)
        .filter(|_| is_allowed)
        .ok_or(format!("give one of {}", CACHE_TYPES.join(", ")))
}

pub fn parse_context(text: &str) -> Result<u64, &'static str> {
    text.parse().ok().filter(|&tokens| tokens > 0).ok_or("give a number of tokens, such as 32768")
}

pub fn show(page: &mut Page<'_>, needs: &MemoryNeeds, cache_type: TensorType) {
    let mut line = |label: &str, text: &str| {
        page.styled(LABEL, &format!("{label:<LABEL_WIDTH$}"), text, LABEL_WIDTH)
    };
    let mut weights = Size(needs.weights).to_string();
    if needs.experts > 0 {
        weights += &format!(", of which experts {}", Size(needs.experts).decimal());
    }
    line("weights", &weights);
    let extra = "llama.cpp's compute buffers, which depend on its build and flags";
    let cache = match &needs.cache {
        Ok(cache) => cache,
        Err(reason) => {
            line("KV cache", &format!("not known: {}", wording::text(reason)));
            return line("total", &format!("not known; it is the weights, the cache, and {extra}"));
        }
    };
    if cache.attention == 0 {
        line("KV cache", "none; this model needs none");
    } else {
        let tokens = Count(needs.context.unwrap_or(0)).of("token");
        let mut text = format!("{} for {tokens} in {cache_type}", Size(cache.attention));
        if cache.per_token > 0 {
            text +=
                &format!("; {} more per token, in steps of 256", Size(cache.per_token).decimal());
        }
        line("KV cache", &text);
    }
    if cache.recurrent > 0 {
        line(
            "state",
            &format!("{} for the recurrent layers, whatever the context is", Size(cache.recurrent)),
        );
    }
    line("total", &format!("{}, plus {extra}", Size(needs.weights.saturating_add(cache.bytes()))));
    page.line("This is for one sequence, with flash attention, and without --swa-full.");
}
