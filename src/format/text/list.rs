//! Turns text into a value of a given type. An error says why the text does not fit.
//!
//! An array is JSON, or one line with commas, or one item on each line. A text that could mean two
//! different arrays is an error.

use std::fmt::Display;
use std::str::FromStr;

use super::literal::Literal;
use crate::display::Escaped;
use crate::format::{KeyType, OwnedValue, Value, ValueType};

/// A string is the text as it is. Around any other value there may be white space or a fence.
pub(crate) fn parse_value(text: &str, kind: KeyType) -> Result<OwnedValue, String> {
    if kind.value_type() == ValueType::String {
        return Ok(OwnedValue::String(text.into()));
    }
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let text = without_fence(&text).unwrap_or(&text).trim();
    let Some(item) = kind.item() else { return parse_scalar(text, kind.scalar) };
    if item.value_type() == ValueType::Array {
        return nested_arrays(text, kind, item);
    }
    if text.starts_with('[') && !starts_with_word_in_brackets(text) {
        return from_literal(&Literal::parse(text).map_err(not_json)?, kind);
    }
    let items =
        if item.scalar == ValueType::String { strings(text)? } else { numbers(text, item.scalar)? };
    Ok(OwnedValue::Array(item.scalar, items))
}

/// Whether the text was probably meant as an array.
pub(crate) fn is_list(text: &str) -> bool {
    text.trim_start().starts_with('[') || text.contains(',')
}

/// Whether the text is like `1,5`, which in many countries is one number.
pub(crate) fn may_have_decimal_comma(text: &str) -> bool {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|c| c.is_ascii_digit());
    let unsigned = without_fence(text).unwrap_or(text).trim().trim_start_matches(['-', '+']);
    let mantissa = unsigned.split(['e', 'E']).next().unwrap_or_default();
    mantissa.split_once(',').is_some_and(|(whole, part)| is_digits(whole) && is_digits(part))
}

pub(crate) fn from_literal(literal: &Literal<'_>, kind: KeyType) -> Result<OwnedValue, String> {
    let wanted = kind.value_type();
    let found = match literal {
        Literal::Array(named, items) if wanted == ValueType::Array => {
            let Some(item) = named.map(KeyType::single).or(kind.item()) else {
                return Err("an inner array does not name its type, as u32[1, 2] does".into());
            };
            return array_of(items, item);
        }
        Literal::String(bytes) if wanted == ValueType::String => {
            return Ok(OwnedValue::String(bytes.clone()));
        }
        // Our JSON has these strings for the numbers that JSON lacks.
        Literal::String(name)
            if kind.is_float() && matches!(&name[..], b"NaN" | b"Infinity" | b"-Infinity") =>
        {
            return parse_scalar(&String::from_utf8_lossy(name), wanted);
        }
        Literal::Word(word) if !matches!(wanted, ValueType::String | ValueType::Array) => {
            return parse_scalar(word, wanted);
        }
        Literal::Word(word) => format!("{}, without quotes,", Escaped::name(word.as_bytes())),
        Literal::String(bytes) => format!("the string \"{}\"", Escaped::name(bytes)),
        Literal::Array(..) => "an array".into(),
        Literal::Object(_) => "an object".into(),
    };
    Err(format!("{found} is not of the type {kind}"))
}

fn array_of(literals: &[Literal<'_>], item: KeyType) -> Result<OwnedValue, String> {
    let items = literals.iter().map(|literal| from_literal(literal, item));
    Ok(OwnedValue::Array(item.value_type(), items.collect::<Result<_, _>>()?))
}

fn not_json(cause: String) -> String {
    format!("it is not valid JSON: {cause}")
}

/// The text is the whole array, or else its items.
fn nested_arrays(text: &str, kind: KeyType, item: KeyType) -> Result<OwnedValue, String> {
    let literals = Literal::parse_all(text).map_err(not_json)?;
    match &literals[..] {
        [whole @ Literal::Array(None, _)] => {
            from_literal(whole, kind).or_else(|cause| array_of(&literals, item).map_err(|_| cause))
        }
        _ => array_of(&literals, item),
    }
}

/// The vocabulary of BERT starts with the line `[PAD]`, and is not JSON.
fn starts_with_word_in_brackets(text: &str) -> bool {
    let word = text.split_once("]\n").and_then(|(first, _)| first.strip_prefix('['));
    word.is_some_and(|word| !word.is_empty() && word.chars().all(char::is_alphabetic))
}

fn numbers(text: &str, kind: ValueType) -> Result<Vec<OwnedValue>, String> {
    let lines = || (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty());
    // In a list that is only wrapped, a comma is between the lines too.
    let is_wrapped = text.lines().rev().skip(1).all(|line| {
        let line = line.trim_end();
        line.is_empty() || line.ends_with(',')
    });
    let mut items = Vec::new();
    for (number, line) in lines() {
        let place = || if text.contains('\n') { format!("in line {number}, ") } else { "".into() };
        let parts: Vec<_> = line.strip_suffix(',').unwrap_or(line).split(',').collect();
        let is_spaced = |part: &&str| part.starts_with(char::is_whitespace);
        let has_two_kinds_of_comma = parts[1..].iter().any(is_spaced)
            && parts.windows(2).any(|pair| may_have_decimal_comma(&pair.join(",")));
        let has_thousands =
            parts[1..].iter().any(|part| matches!(part.as_bytes(), [b'0', b'0'..=b'9', ..]));
        if (parts.len() > 1 && !is_wrapped) || has_two_kinds_of_comma || has_thousands {
            return Err(format!(
                "{}a comma in '{}' could be part of a number, or could separate two numbers. \
                 Write a number as 1.5 or 1000, and put each on its own line, or write [1, 5]",
                place(),
                Escaped::name(line.as_bytes())
            ));
        }
        for part in parts {
            // A spreadsheet may put each cell in quotes.
            let part = part.trim();
            let in_quotes = part.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
            items.push(
                parse_scalar(in_quotes.unwrap_or(part), kind).map_err(|cause| place() + &cause)?,
            );
        }
    }
    Ok(items)
}

fn strings(text: &str) -> Result<Vec<OwnedValue>, String> {
    let Some(first) = text.lines().next().map(str::trim) else { return Ok(Vec::new()) };
    if first.starts_with('\'') && first.len() > 1 && first.trim_end_matches(',').ends_with('\'') {
        return quoted_strings(text);
    }
    check_is_plain_list(text, first)?;
    let string = |text: &str| OwnedValue::String(text.trim().into());
    if !text.contains('\n') && !text.starts_with('"') {
        if text.split(',').any(|item| item.trim_start().starts_with('"')) {
            return Err("only some of its items are in quotes".into());
        }
        return Ok(text.strip_suffix(',').unwrap_or(text).split(',').map(string).collect());
    }
    let mut items = Vec::new();
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if line.is_empty() {
            return Err(format!(
                "line {number} is empty. Remove it, or write \"\" for an empty item"
            ));
        }
        if line.starts_with('"') && line != "\"" {
            items.extend(
                quoted_strings(line).map_err(|cause| format!("in line {number}, {cause}"))?,
            );
        } else {
            items.push(string(line));
        }
    }
    Ok(items)
}

fn quoted_strings(text: &str) -> Result<Vec<OwnedValue>, String> {
    let literals = Literal::parse_all(text)
        .map_err(|cause| format!("an item in quotes is not valid: {cause}"))?;
    literals.iter().map(|item| from_literal(item, KeyType::single(ValueType::String))).collect()
}

/// Any text would pass for a list of strings, so this looks for the signs of something else.
fn check_is_plain_list(text: &str, first: &str) -> Result<(), &'static str> {
    let has_bullet = |line: &str| ["- ", "* "].iter().any(|&b| line.trim_start().starts_with(b));
    let ends_in_comma = |line: &str| line.trim_end().ends_with(',');
    if has_json_array_inside(text) {
        Err("it has other text around a JSON array")
    } else if text.lines().any(is_fence) {
        Err("it has a Markdown code block (```), and other text around it")
    } else if first == "{" || first.starts_with("{\"") {
        Err("it is a JSON object, and not an array")
    } else if first.starts_with(['“', '‘', '„']) {
        Err("it has curly quotes. Use straight ones (\")")
    } else if text.lines().all(has_bullet) {
        Err("each line starts with - or *. Remove those, or put each item in quotes")
    } else if text.contains('\n') && !first.starts_with('"') && ends_in_comma(first) {
        Err("line 1 ends with a comma, which could be part of the item. Remove the commas, or \
             put each item in quotes")
    } else {
        Ok(())
    }
}

fn has_json_array_inside(text: &str) -> bool {
    let mut rest = text;
    for line in text.split_inclusive('\n') {
        if !line.trim_start().starts_with('"')
            && let Some(bracket) = line.find('[')
            && rest[bracket + 1..].trim_start().starts_with(['"', '\''])
            && Literal::at_start_of(&rest[bracket..]).is_some()
        {
            return true;
        }
        rest = &rest[line.len()..];
    }
    false
}

/// Turns text into a number or a bool.
fn parse_scalar(text: &str, kind: ValueType) -> Result<OwnedValue, String> {
    let value = match kind {
        ValueType::U8 => integer(text, u8::MIN, u8::MAX).map(Value::U8),
        ValueType::I8 => integer(text, i8::MIN, i8::MAX).map(Value::I8),
        ValueType::U16 => integer(text, u16::MIN, u16::MAX).map(Value::U16),
        ValueType::I16 => integer(text, i16::MIN, i16::MAX).map(Value::I16),
        ValueType::U32 => integer(text, u32::MIN, u32::MAX).map(Value::U32),
        ValueType::I32 => integer(text, i32::MIN, i32::MAX).map(Value::I32),
        ValueType::U64 => integer(text, u64::MIN, u64::MAX).map(Value::U64),
        ValueType::I64 => integer(text, i64::MIN, i64::MAX).map(Value::I64),
        ValueType::F32 => {
            let nan = bits_of_nan(text).and_then(|bits| bits.try_into().ok()).map(f32::from_bits);
            nan.filter(|x| x.is_nan()).map_or_else(|| float(text), Ok).map(Value::F32)
        }
        ValueType::F64 => {
            let nan = bits_of_nan(text).map(f64::from_bits);
            nan.filter(|x| x.is_nan()).map_or_else(|| float(text), Ok).map(Value::F64)
        }
        _ => match &*text.to_ascii_lowercase() {
            "true" | "1" => Ok(Value::Bool(true)),
            "false" | "0" => Ok(Value::Bool(false)),
            _ => Err("is neither true nor false".into()),
        },
    };
    value
        .map(OwnedValue::Fixed)
        .map_err(|cause| format!("'{}' {cause}", Escaped::name(text.as_bytes())))
}

/// A NaN that is not the usual one is written with its bits, as in `NaN(0xffc00000)`.
fn bits_of_nan(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("NaN(0x")?.strip_suffix(')')?, 16).ok()
}

fn integer<T: FromStr + Display>(text: &str, least: T, most: T) -> Result<T, String> {
    text.parse().map_err(|_| format!("is not a whole number from {least} to {most}"))
}

/// Rust rounds a number that is out of range to infinity or to zero, which would not be what was
/// asked for.
fn float<T: FromStr + Copy + Into<f64>>(text: &str) -> Result<T, String> {
    let number: T = text.parse().map_err(|_| "is not a number")?;
    let digits = text.split(['e', 'E']).next().unwrap_or_default();
    let is_nonzero = digits.contains(|c| ('1'..='9').contains(&c));
    match number.into() {
        wide if is_nonzero && wide.is_infinite() => Err("is too large for that type".into()),
        wide if is_nonzero && wide == 0.0 => Err("is too small for that type".into()),
        _ => Ok(number),
    }
}

/// Whether the line starts or ends a block of code in Markdown.
pub(crate) fn is_fence(line: &str) -> bool {
    let line = line.trim_start();
    line.starts_with("```") || line.starts_with("~~~")
}

/// The code, if the whole text is one block of code. The lines must end in LF.
pub(crate) fn without_fence(text: &str) -> Option<&str> {
    let (opening, rest) = text.trim().split_once('\n')?;
    let (code, closing) = rest.rsplit_once('\n')?;
    let mark = opening.chars().next().filter(|_| is_fence(opening))?;
    let width = |line: &str| line.trim().chars().take_while(|&c| c == mark).count();
    let closes = |line: &str| width(line) >= width(opening) && width(line) == line.trim().len();

    // The code may have blocks of its own, if each starts with the name of a language. Any other
    // fence ends the first block, so the text is more than one block.
    let mut is_in_inner_block = false;
    for line in code.lines().filter(|line| width(line) >= width(opening)) {
        if closes(line) && !is_in_inner_block {
            return None;
        }
        is_in_inner_block = !closes(line);
    }
    closes(closing).then_some(code)
}
