//! Reads JSON, with the additions that a GGUF value needs.
//!
//! A JSON library would not do. A string may have any byte, written as `\xff`. A number stays text
//! until its type is known, so that it is rounded only once, and it may be `NaN` or `inf`. An array
//! may name the type of its items, as in `u8[1, 2]`. People also paste from Python, so single
//! quotes and a comma after the last item are accepted.

use crate::format::ValueType;

/// The parser is recursive, so this bounds its stack.
const MOST_NESTING: usize = 64;

#[derive(Debug, PartialEq)]
pub(crate) enum Literal<'t> {
    String(Vec<u8>),
    /// Text without quotes, such as `1.5` or `true`.
    Word(&'t str),
    /// The type of the items if it is named, and the items.
    Array(Option<ValueType>, Vec<Literal<'t>>),
    Object(Vec<(Vec<u8>, Literal<'t>)>),
}

impl<'t> Literal<'t> {
    /// The one literal that is the whole text. An error gives the cause and the place.
    pub fn parse(text: &'t str) -> Result<Self, String> {
        let mut parser = LiteralParser { rest: text };
        let literal = parser.literal(0).map_err(|cause| parser.locate(cause, text))?;
        parser.take(',');
        if !parser.is_at_end() {
            return Err(parser.locate("there is more text after the value", text));
        }
        Ok(literal)
    }

    /// Any number of literals, with commas or white space between them.
    pub fn parse_all(text: &'t str) -> Result<Vec<Self>, String> {
        let (mut parser, mut literals) = (LiteralParser { rest: text }, Vec::new());
        while !parser.is_at_end() {
            literals.push(parser.literal(0).map_err(|cause| parser.locate(cause, text))?);
            parser.take(',');
        }
        Ok(literals)
    }

    /// The literal that the text starts with, whatever follows it.
    pub fn at_start_of(text: &'t str) -> Option<Self> {
        LiteralParser { rest: text }.literal(0).ok()
    }

    /// A member of an object. Of a repeated name, the last one counts, as it does in Python.
    pub fn get(&self, name: &str) -> Option<&Self> {
        let Self::Object(members) = self else { return None };
        members.iter().rfind(|member| member.0 == name.as_bytes()).map(|member| &member.1)
    }

    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::String(bytes) => Some(bytes),
            _ => None,
        }
    }
}

type Parsed<T> = Result<T, &'static str>;

struct LiteralParser<'t> {
    rest: &'t str,
}

impl<'t> LiteralParser<'t> {
    fn locate(&self, cause: &str, text: &str) -> String {
        let is_at_comment = self.rest.trim_start().starts_with(['/', '#']);
        let cause = if is_at_comment { "a comment is not allowed" } else { cause };
        let before = &text[..text.len() - self.rest.len()];
        let column = 1 + before.chars().rev().take_while(|&c| c != '\n').count();
        match before.matches('\n').count() {
            0 => format!("{cause} at column {column}"),
            earlier => format!("{cause} at line {}, column {column}", earlier + 1),
        }
    }

    fn is_at_end(&self) -> bool {
        self.rest.trim_start().is_empty()
    }

    /// Steps over white space, and then over this character if it comes next.
    fn take(&mut self, wanted: char) -> bool {
        self.rest = self.rest.trim_start();
        let Some(rest) = self.rest.strip_prefix(wanted) else { return false };
        self.rest = rest;
        true
    }

    fn next_char(&mut self) -> Parsed<char> {
        let next = self.rest.chars().next().ok_or("the text ends inside a string")?;
        self.rest = &self.rest[next.len_utf8()..];
        Ok(next)
    }

    fn literal(&mut self, depth: usize) -> Parsed<Literal<'t>> {
        if depth > MOST_NESTING {
            return Err("the brackets are nested too deeply");
        }
        if let Some(string) = self.string()? {
            return Ok(Literal::String(string));
        }
        if self.take('{') {
            return self.items('}', |parser| parser.member(depth + 1)).map(Literal::Object);
        }
        let ends_word = |c: char| c.is_whitespace() || ",:[]{}\"'/#".contains(c);
        let (word, rest) = self.rest.split_at(self.rest.find(ends_word).unwrap_or(self.rest.len()));
        self.rest = rest;
        let Some(inside) = rest.strip_prefix('[') else {
            return (!word.is_empty()).then_some(Literal::Word(word)).ok_or("a value is missing");
        };
        let item_type = ValueType::from_name(word);
        if item_type.is_none() && !word.is_empty() {
            return Err("there is other text before a bracket");
        }
        self.rest = inside;
        Ok(Literal::Array(item_type, self.items(']', |parser| parser.literal(depth + 1))?))
    }

    fn member(&mut self, depth: usize) -> Parsed<(Vec<u8>, Literal<'t>)> {
        let name = self.string()?.ok_or("a name in quotes is missing")?;
        if !self.take(':') {
            return Err("a colon is missing");
        }
        Ok((name, self.literal(depth)?))
    }

    fn items<T>(&mut self, end: char, item: impl Fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let (mut items, mut may_have_more) = (Vec::new(), true);
        while !self.take(end) {
            if !may_have_more {
                return Err("a comma or a closing bracket is missing");
            }
            items.push(item(self)?);
            may_have_more = self.take(',');
        }
        Ok(items)
    }

    /// `None` if no quote comes next.
    fn string(&mut self) -> Parsed<Option<Vec<u8>>> {
        let Some(quote) = ['"', '\''].into_iter().find(|&quote| self.take(quote)) else {
            return Ok(None);
        };
        let mut bytes = Vec::new();
        loop {
            if self.rest.starts_with(['\n', '\r']) {
                return Err("the line ends inside a string");
            }
            let character = match self.next_char()? {
                end if end == quote => return Ok(Some(bytes)),
                '\\' => match self.next_char()? {
                    // Python prints single quotes, and means a character by `\xa0`, not a byte.
                    'x' if quote == '\'' => char::from(self.hex(2)? as u8),
                    'x' => {
                        bytes.push(self.hex(2)? as u8);
                        continue;
                    }
                    letter => self.escaped(letter)?,
                },
                plain => plain,
            };
            bytes.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }

    fn escaped(&mut self, letter: char) -> Parsed<char> {
        const NO_CHARACTER: &str = "an escape names no character";
        Ok(match letter {
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'b' => '\u{8}',
            'f' => '\u{c}',
            '"' | '\'' | '\\' | '/' => letter,
            'U' => char::from_u32(self.hex(8)?).ok_or(NO_CHARACTER)?,
            'u' => {
                let first = self.hex(4)?;
                if let Some(character) = char::from_u32(first) {
                    return Ok(character);
                }
                self.rest = self.rest.strip_prefix("\\u").ok_or(NO_CHARACTER)?;
                let pair = [first as u16, self.hex(4)? as u16];
                char::decode_utf16(pair).next().and_then(Result::ok).ok_or(NO_CHARACTER)?
            }
            _ => return Err("a backslash starts no known escape"),
        })
    }

    fn hex(&mut self, digits: usize) -> Parsed<u32> {
        (0..digits).try_fold(0, |number, _| {
            let digit = self.next_char()?.to_digit(16).ok_or("an escape has too few digits")?;
            Ok(number * 16 + digit)
        })
    }
}
