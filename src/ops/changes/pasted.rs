//! Finds the template in text that was copied from a web page, a chat or a program.

use minijinja::machinery::{self, Token};
use minijinja::syntax::SyntaxConfig;

use crate::format::{Literal, is_fence, without_fence};

pub(super) enum Pasted {
    Template(String),
    /// A JSON object that should have a `chat_template`.
    Config(String),
}

/// Why the text is no template as it stands, and what the user can do.
pub(super) struct NotATemplate {
    pub predicate: &'static str,
    pub hint: &'static str,
}

const SAVE_ONLY_THE_TEMPLATE: &str = "save only the template in the file";

/// Removes what is certainly not part of the template. It fails if that cannot be told.
pub(super) fn unwrap(text: &str) -> Result<Pasted, NotATemplate> {
    let text = without_fence(text).unwrap_or(text);
    if let Some(config) = as_config(text.trim()) {
        return Ok(Pasted::Config(config));
    }
    let assigned = assigned_value(text.trim());
    let value = assigned.unwrap_or(text.trim());
    if let Ok(Literal::String(bytes)) = Literal::parse(value)
        && let Ok(template) = String::from_utf8(bytes)
    {
        return Ok(Pasted::Template(template));
    }
    let (predicate, hint) = if assigned.is_some() {
        ("starts with the name of a setting, and not with the template", SAVE_ONLY_THE_TEMPLATE)
    } else if is_in_quotes(value) {
        (
            "has quotes around the template, but is not one valid JSON string",
            "remove the quotes, or give the tokenizer_config.json that the text came from",
        )
    } else if has_stray_fence(text) {
        ("has text outside its Markdown code block (```)", SAVE_ONLY_THE_TEMPLATE)
    } else if has_json_escapes(text) {
        (
            "looks like the inside of a JSON string: it has \\n or \\\" where Jinja does not read them",
            "copy the string with its quotes, or give the tokenizer_config.json that it came from",
        )
    } else if has_html_entities(text) {
        ("has HTML entities such as &lt; in the place of characters", "download the raw file")
    } else if has_typography_in_a_tag(text) {
        (
            "has a curly quote, a long dash or an unusual space inside a Jinja tag",
            "a web page or a word processor has changed the text; download the raw file",
        )
    } else if has_margin(text) {
        ("has lines that start with a line number, >, + or -", SAVE_ONLY_THE_TEMPLATE)
    } else {
        return Ok(Pasted::Template(text.into()));
    };
    Err(NotATemplate { predicate, hint })
}

/// Completes a part of a config, such as the line `"chat_template": "...",`.
fn as_config(text: &str) -> Option<String> {
    let is_object = |text: &str| {
        text.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with(['"', '\'']))
    };
    let starts_with_name = |quote: char| {
        let name_and_rest = text.strip_prefix(quote).and_then(|rest| rest.split_once(quote));
        name_and_rest.is_some_and(|(name, rest)| {
            name.chars().all(is_in_name) && rest.trim_start().starts_with(':')
        })
    };
    if is_object(text) {
        Some(text.into())
    } else if text.strip_prefix('[').is_some_and(|rest| is_object(rest.trim_start())) {
        Some(format!("{{\"chat_template\": {text}}}"))
    } else if starts_with_name('"') || starts_with_name('\'') {
        Some(format!("{{{text}}}"))
    } else {
        None
    }
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '.'
}

/// What follows `chat_template =` in a program, `chat_template:` in YAML, or Ollama's `TEMPLATE`.
fn assigned_value(text: &str) -> Option<&str> {
    let (name, rest) = text.split_at(text.find(|c| !is_in_name(c))?);
    let name = name.to_ascii_lowercase();
    let value = rest.trim_start().trim_start_matches(['=', ':']).trim_start();
    let is_setting = name.ends_with("chat_template")
        || (name.ends_with("template") && value.starts_with(['"', '\'']));
    is_setting.then_some(value)
}

fn is_in_quotes(text: &str) -> bool {
    const QUOTES: [char; 8] = ['"', '\'', '`', '“', '”', '„', '‘', '’'];
    let inside = text.trim_start_matches(QUOTES);
    let has_opening = inside.len() < text.len() && !(is_fence(text) && text.contains('\n'));
    // A string that was copied only in part has no closing quote.
    has_opening
        && (inside.trim_end_matches([',', ';']).ends_with(QUOTES) || inside.starts_with("{%"))
}

pub(super) fn has_tags(text: &str) -> bool {
    text.contains("{{") || text.contains("{%")
}

/// A real template may show the model an example in a fence, but has tags outside of it too.
fn has_stray_fence(text: &str) -> bool {
    let lines: Vec<_> = text.trim().lines().collect();
    let fences: Vec<_> = (0..lines.len()).filter(|&at| is_fence(lines[at])).collect();
    let (Some(&first), Some(&last)) = (fences.first(), fences.last()) else { return false };
    let names_jinja = fences.iter().any(|&at| lines[at].to_ascii_lowercase().contains("jinja"));
    let is_lone_closing = first + 1 == lines.len() && !lines[first].contains(char::is_alphanumeric);
    let has_tags_outside = lines[..first].iter().chain(&lines[last..]).any(|line| has_tags(line));
    first == 0 || names_jinja || is_lone_closing || !has_tags_outside
}

/// Inside a string of Jinja, `\n` is a newline. Outside the tags it would reach the prompt as it is.
fn has_json_escapes(text: &str) -> bool {
    let has_escape = |text: &str| text.contains("\\n") || text.contains("\\\"");
    if text.trim().contains('\n') || !has_escape(text) {
        return false;
    }
    for token in machinery::tokenize(text, false, SyntaxConfig::default()) {
        match token {
            Ok((Token::TemplateData(data), _)) if has_escape(data) => return true,
            Ok(_) => {}
            Err(_) => return true,
        }
    }
    false
}

/// Such characters are fine in the text of a prompt and in strings, so this asks the lexer.
fn has_typography_in_a_tag(text: &str) -> bool {
    let mut end = 0;
    for token in machinery::tokenize(text, false, SyntaxConfig::default()) {
        let Ok((_, span)) = token else {
            let rest = text.get(end..).unwrap_or_default().trim_ascii_start();
            return rest.starts_with(|c: char| c.is_whitespace() || "“”„‘’–—\u{200B}".contains(c));
        };
        end = span.end_offset as usize;
    }
    false
}

/// A template that escapes HTML itself has the plain character too.
fn has_html_entities(text: &str) -> bool {
    let entities = [("&lt;", '<'), ("&quot;", '"'), ("&#39;", '\''), ("&#x27;", '\'')];
    entities.iter().any(|&(entity, plain)| text.contains(entity) && !text.contains(plain))
}

fn has_margin(text: &str) -> bool {
    let lines = || text.lines().map(str::trim_start).filter(|line| !line.is_empty());
    let is_numbered = lines().all(|line| line.starts_with(|c: char| c.is_ascii_digit()));
    let is_quotation = lines().all(|line| line.starts_with('>'));
    let is_diff = lines().any(|line| line.starts_with("@@ -"));
    lines().count() > 1 && (is_numbered || is_quotation || is_diff)
}
