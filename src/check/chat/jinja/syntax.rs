//! Where the syntax of llama.cpp's engine differs from Jinja's.

use std::ops::Range;

use minijinja::machinery::{self, Span, Token};
use minijinja::syntax::SyntaxConfig;

use super::failure::Failure;

/// Real chat templates have up to about 30 kB.
const LONGEST: usize = 256 << 10;
/// The time to compile an expression grows with the square of its length. This is the limit for the
/// sum of those squares, which one tag with 2,000 operators reaches.
const MOST_WORK: usize = 4_000_000;

const STATEMENTS_ONLY_IN_JINJA: [&str; 8] =
    ["autoescape", "block", "do", "extends", "from", "import", "include", "with"];
/// After these words, a round bracket starts a value. After any other name it starts arguments.
const KEYWORDS: [&str; 7] = ["and", "elif", "else", "if", "in", "not", "or"];

/// The text with the line ends that llama.cpp uses, and without the tag `generation`. Hugging Face
/// adds that tag to Jinja, and llama.cpp passes over it. Each becomes a statement that does nothing,
/// so that the lines keep their numbers.
pub fn as_engine_reads(source: &str) -> Result<String, Failure> {
    if source.len() > LONGEST {
        return Err(Failure::Unsure("it is longer than 256 KiB".into()));
    }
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
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let source = source.split("{%").map(replace).collect::<Vec<_>>().join("{%");
    Ok(with_no_constant_product(&source))
}

/// The name of a variable whose value is 1.
pub(super) const ONE: &str = "__one";

/// minijinja works out a constant such as `[1] * 10000000000 == ...` as it compiles, and has no budget
/// for that. With a variable as one more factor, the product is left until the template runs.
fn with_no_constant_product(source: &str) -> String {
    let (mut result, mut end, mut is_after_value) = (String::new(), 0, false);
    for (token, span) in tokens(source) {
        if matches!(token, Token::Mul) && is_after_value {
            result += &format!("{} {ONE} *", &source[end..range_of(span).end]);
            end = range_of(span).end;
        }
        is_after_value = !matches!(token, Token::Comma | Token::ParenOpen);
    }
    result + &source[end..]
}

/// The tokens up to the first error.
fn tokens(source: &str) -> impl Iterator<Item = (Token<'_>, Span)> {
    machinery::tokenize(source, false, SyntaxConfig::default()).map_while(Result::ok)
}

/// The parts of a template that reach the prompt as they are written.
pub fn text_outside_tags(source: &str) -> impl Iterator<Item = &str> {
    tokens(source).filter_map(|(token, _)| match token {
        Token::TemplateData(text) => Some(text),
        _ => None,
    })
}

fn range_of(span: Span) -> Range<usize> {
    span.start_offset as usize..span.end_offset as usize
}

pub(super) fn check_expression_lengths(source: &str) -> Result<(), Failure> {
    let (mut work, mut operators_in_tag) = (0, 0);
    for (token, _) in tokens(source) {
        match token {
            Token::BlockStart | Token::VariableStart => operators_in_tag = 0,
            Token::Str(_) | Token::String(_) | Token::Int(_) | Token::Comma | Token::Colon => {}
            _ => {
                operators_in_tag += 1;
                work += 2 * operators_in_tag;
            }
        }
        if work > MOST_WORK {
            return Err(Failure::Unsure("its expressions are too long".into()));
        }
    }
    Ok(())
}

/// Jinja and llama.cpp both take `a[]` and `+1`, which minijinja does not.
pub(super) fn explain(source: &str, error: minijinja::Error) -> Failure {
    use Token::*;
    let line = error.line().unwrap_or(1);
    let in_line = tokens(source).filter(|(_, span)| usize::from(span.start_line) == line);
    let in_line: Vec<_> = in_line.map(|(token, _)| token).collect();
    let is_valid_elsewhere = |tokens: &[Token<'_>]| match tokens {
        [value, BracketOpen, BracketClose] => can_be_called(value),
        [VariableStart | Assign | Comma | ParenOpen, Plus, Int(_) | Float(_) | Ident(_)] => true,
        _ => false,
    };
    if in_line.windows(3).any(is_valid_elsewhere) {
        return Failure::Unsure(format!("gguf cannot parse line {line}"));
    }
    error.into()
}

/// Finds the first feature of Jinja that llama.cpp cannot parse. `source` must be valid Jinja.
pub(super) fn check_features(source: &str) -> Result<(), Failure> {
    // The last three tokens, with the latest first.
    let mut before = [const { Token::BlockEnd }; 3];
    // For each open round bracket, whether it starts a value and not arguments.
    let mut brackets = Vec::new();
    let mut end = 0;
    for (token, span) in tokens(source) {
        let range = range_of(span);
        let text = source.get(range.clone()).unwrap_or_default();
        let mut is_end_of_value = false;
        match token {
            Token::ParenOpen => brackets.push(!can_be_called(&before[0])),
            Token::ParenClose => is_end_of_value = brackets.pop() == Some(true),
            _ => {}
        }
        let feature = match (&before, &token) {
            _ if has_raw_tag(source.get(end..range.start).unwrap_or_default()) => {
                Some("the statement 'raw'".to_owned())
            }
            (_, Token::String(_)) => unknown_escape(text).map(|at| format!("the escape {at}")),
            ([Token::ParenOpen, ..], _) if is_end_of_value => Some("the empty tuple ()".into()),
            ([Token::Comma, ..], _) if is_end_of_value => Some("a tuple that ends in ,)".into()),
            _ => unsupported_token(&before, &token, text),
        };
        if let Some(feature) = feature {
            return Err(Failure::Unsupported { line: span.start_line.into(), feature });
        }
        end = range.end;
        before.rotate_right(1);
        before[0] = token;
    }
    Ok(())
}

fn unsupported_token(before: &[Token<'_>; 3], token: &Token<'_>, text: &str) -> Option<String> {
    use Token::*;
    match (before, token) {
        (_, BlockStart | BlockEnd | VariableStart | VariableEnd) if text.contains('+') => {
            Some(format!("the + in {}", text.trim()))
        }
        ([BlockStart, ..], Ident(name)) if STATEMENTS_ONLY_IN_JINJA.contains(name) => {
            Some(format!("the statement '{name}'"))
        }
        ([Ident("recursive"), last, _], BlockEnd) if can_be_called(last) => {
            Some("a recursive loop".into())
        }
        // After a comma or a bracket, the two stars unpack arguments.
        ([Comma | ParenOpen, ..], Pow) => None,
        (_, Pow) => Some("the operator **".into()),
        (_, Int(_) | Int128(_) | Float(_)) if text.contains(|c| !matches!(c, '0'..='9' | '.')) => {
            Some(format!("a number that is written as {text}"))
        }
        // llama.cpp takes the word `if` for an argument of the test.
        ([Ident(test), Ident("is"), _] | [Ident(test), Ident("not"), Ident("is")], Ident("if")) => {
            Some(format!("'if' right after the test '{test}', with no brackets"))
        }
        _ => None,
    }
}

fn can_be_called(token: &Token<'_>) -> bool {
    match token {
        Token::Ident(name) => !KEYWORDS.contains(name),
        other => matches!(other, Token::ParenClose | Token::BracketClose),
    }
}

/// Between two tokens there can only be spaces, comments, and the tags of a raw block.
fn has_raw_tag(mut between_tokens: &str) -> bool {
    while let Some(comment) = between_tokens.trim_start().strip_prefix("{#") {
        between_tokens = comment.split_once("#}").map_or("", |(_, rest)| rest);
    }
    between_tokens.trim_start().starts_with("{%")
}

/// The first escape in a string that llama.cpp does not know.
fn unknown_escape(string: &str) -> Option<String> {
    let mut chars = string.chars();
    while chars.any(|c| c == '\\') {
        let letter = chars.next()?;
        if !"ntrbfvx\\'\"".contains(letter) {
            let digits = chars.take(if letter == 'u' { 4 } else { 0 });
            return Some(['\\', letter].into_iter().chain(digits).collect());
        }
    }
    None
}

/// Writes each string that has an escape which llama.cpp does not know with those that it knows.
pub fn without_unknown_escapes(source: &str) -> String {
    let (mut result, mut end) = (String::new(), 0);
    for (token, span) in tokens(source) {
        let (Token::String(value), range) = (token, range_of(span)) else { continue };
        if unknown_escape(&source[range.clone()]).is_some() {
            let value = value.replace('\\', "\\\\").replace('\'', "\\'");
            result += &source[end..range.start];
            result += &format!("'{}'", value.replace('\n', "\\n").replace('\r', "\\r"));
            end = range.end;
        }
    }
    result + &source[end..]
}
