//! Whether the chat templates parse.

use std::thread;

use minijinja::machinery;
use minijinja::syntax::SyntaxConfig;

use super::findings::{refusal, warning};
use crate::display::Escaped;
use crate::model::Model;
use crate::remedy::{Flag, phrase, verb};
use crate::{Code, Finding};

/// The key of the default template.
pub(crate) const TEMPLATE_KEY: &str = "tokenizer.chat_template";

/// Real templates have up to about 30 kB. A longer one than this is not checked.
const LONGEST: usize = 256 << 10;
/// The parser needs stack for each term of a long sum. This much is enough, even without optimization.
const STACK_FOR_EACH_BYTE: usize = 1 << 10;
const MOST_TEMPLATES: usize = 100;

/// The name in the key of a template that is not the default one.
pub(crate) fn template_name(key: &[u8]) -> Option<&[u8]> {
    key.strip_prefix(TEMPLATE_KEY.as_bytes())?.strip_prefix(b".")
}

pub(crate) fn is_template_key(key: &[u8]) -> bool {
    key == TEMPLATE_KEY.as_bytes() || template_name(key).is_some()
}

/// Returns how many templates were not checked.
pub(super) fn check(model: &Model, findings: &mut Vec<Finding>) -> usize {
    let (mut checked, mut not_checked) = (0, 0);
    for key in model.keys() {
        let Some(text) = key.value().as_bytes().filter(|_| is_template_key(key.name())) else {
            continue;
        };
        let is_within_limits = text.len() <= LONGEST && checked < MOST_TEMPLATES;
        let Some(parsed) = is_within_limits.then(|| parse_with_enough_stack(text)).flatten() else {
            not_checked += 1;
            continue;
        };
        checked += 1;
        if let Err(error) = parsed {
            findings.push(describe(model, key.name(), text, &error));
        }
    }
    not_checked
}

/// `None` if no thread can be started.
fn parse_with_enough_stack(text: &[u8]) -> Option<Result<(), minijinja::Error>> {
    let source = without_generation_tags(&String::from_utf8_lossy(text));
    let builder = thread::Builder::new().stack_size((4 << 20) + text.len() * STACK_FOR_EACH_BYTE);
    // Compiling the template as well would take minutes for a very long sum.
    let parse = move || machinery::parse(&source, "", SyntaxConfig::default()).map(drop);
    builder.spawn(parse).ok()?.join().ok()
}

/// Hugging Face adds the tag `generation` to Jinja, and llama.cpp passes over it. Each becomes a
/// statement that does nothing, so that the lines keep their numbers.
fn without_generation_tags(source: &str) -> String {
    let replace = |after_opening: &str| {
        let statement =
            after_opening.trim_start_matches(|c: char| "+-".contains(c) || c.is_whitespace());
        let before = &after_opening[..after_opening.len() - statement.len()];
        match statement.strip_prefix("end").unwrap_or(statement).strip_prefix("generation") {
            Some(rest) if !rest.starts_with(|c: char| c.is_alphanumeric() || c == '_') => {
                format!("{before}set _ = 0{rest}")
            }
            _ => after_opening.to_owned(),
        }
    };
    source.split("{%").map(replace).collect::<Vec<_>>().join("{%")
}

fn describe(model: &Model, key: &[u8], text: &[u8], error: &minijinja::Error) -> Finding {
    let line = error.line().unwrap_or(1);
    let cause = Escaped::name(error.detail().unwrap_or("syntax error").as_bytes());
    let predicate = format!("has a syntax error in line {line} of {}: {cause}", Escaped::name(key));
    let mut finding = if key == TEMPLATE_KEY.as_bytes() {
        refusal(model, Code::BadTemplate, predicate)
    } else {
        warning(model, Code::BadTemplate, predicate)
    };
    if let Some(source) = text.split(|&byte| byte == b'\n').nth(line.saturating_sub(1)) {
        finding = finding.detail(format!("line {line} is: {}", Escaped::name(source.trim_ascii())));
    }
    let advice = "llama.cpp cannot start a chat with this template; to replace it, use ";
    finding.hint(phrase![advice, verb("edit"), " with ", Flag::ChatTemplate, " FILE"])
}
