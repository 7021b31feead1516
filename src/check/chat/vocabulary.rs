//! A vocabulary as llama.cpp sees it: which tokens are special, and at which generation stops.

use crate::check::metadata::ModelFacts;
use crate::check::tokenizer::{
    BOS, CONTROL, EOS, KIND, NORMAL, TOKEN_TYPES, TOKENS, Tokenizer, UNKNOWN, USER_DEFINED,
};
use crate::format::{Array, Value};
use crate::model::Model;

/// A longer special token is not looked for in a prompt. Real ones have up to about 40 bytes.
const LONGEST_MARKER: usize = 128;

/// llama.cpp stops at a token with one of these texts, and makes it special, whatever its type.
const STOP_TEXTS: [&str; 24] = [
    "</s>",
    "<EOT>",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<eos>",
    "<turn|>",
    "<|call|>",
    "<|calls|>",
    "<|end_of_text|>",
    "<|endoftext|>",
    "<|end|>",
    "<|eom_id|>",
    "<|eot_id|>",
    "<|eot|>",
    "<|flush|>",
    "<|ifm|im_end|>",
    "<|im_end|>",
    "<|return|>",
    "<|tool_response>",
    "<｜end▁of▁sentence｜>",
    "[EOS]",
    "[EOT]",
    "[e~[",
    "_<EOT>",
];
/// llama.cpp makes these special too.
const SPECIAL_TEXTS: [&str; 4] = ["<|channel|>", "<|constrain|>", "<|message|>", "<|start|>"];

/// The roles of the tokens at which llama.cpp stops, each with the texts by which it finds that
/// token if no key gives its id.
pub(super) const STOP_ROLES: [(&str, &[&str]); 6] = [
    ("eos", &[]),
    ("eot", &[]),
    ("eom", &[]),
    ("fim_pad", &["<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"]),
    ("fim_rep", &["<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"]),
    ("fim_sep", &["<|file_sep|>", "<|plamo:file_separator|>"]),
];

/// A token that a template may write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Token<'m> {
    pub id: u32,
    pub text: &'m str,
    /// Its value in `token_type`.
    pub kind: u64,
    /// Whether llama.cpp takes this text in a prompt as one token, before it splits the rest.
    pub is_special: bool,
    /// Whether generation ends at it.
    pub stops: bool,
}

/// A text in a prompt that is a special token, or is written like one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Marker<'a> {
    pub text: &'a str,
    /// `None` if the vocabulary lacks it.
    pub token: Option<Token<'a>>,
}

pub(super) struct Vocabulary<'m> {
    pub keys: ModelFacts<'m>,
    /// The value of `tokenizer.ggml.model`.
    pub kind: &'m str,
    /// The special tokens, those in brackets and those with a role, sorted by text.
    pub tokens: Vec<Token<'m>>,
    bos: Option<u32>,
    eos: Option<u32>,
    pub adds_bos: bool,
    pub adds_eos: bool,
}

pub(super) fn key_of_role(role: &str) -> String {
    format!("tokenizer.ggml.{role}_token_id")
}

/// Whether llama.cpp knows this token by its text, and so needs no key to stop at it.
pub(super) fn has_stop_text(token: &Token<'_>) -> bool {
    STOP_TEXTS.contains(&token.text)
}

/// Whether the text is written as special tokens are: `<|im_end|>`, `</s>`, `[INST]`.
pub(super) fn is_in_brackets(text: &str) -> bool {
    marker_at_start(text) == Some(text)
}

/// A byte order mark is as blank as a space.
pub(super) fn without_leading_blanks(text: &str) -> &str {
    text.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{FEFF}')
}

fn marker_at_start(text: &str) -> Option<&str> {
    let (opening, closing) = match text.as_bytes().first()? {
        b'<' => (b'<', b'>'),
        b'[' => (b'[', b']'),
        _ => return None,
    };
    let is_end = |byte: u8| byte == opening || byte == closing || byte.is_ascii_whitespace();
    let last = 1 + text.bytes().skip(1).take(LONGEST_MARKER - 1).position(is_end)?;
    let marker = &text[..=last];
    (text.as_bytes()[last] == closing && marker.contains(char::is_alphabetic)).then_some(marker)
}

impl<'m> Vocabulary<'m> {
    pub fn of(model: &'m Model) -> Self {
        let keys = ModelFacts::of(model);
        let tokenizer = Tokenizer::of(&keys);
        let id = |end| tokenizer.as_ref()?.id(end)?.try_into().ok();
        let is_added = |end| tokenizer.as_ref().is_some_and(|known| known.added(end).is_some());
        let mut vocabulary = Self {
            kind: keys.text(KIND),
            tokens: Vec::new(),
            bos: id(BOS),
            eos: id(EOS),
            adds_bos: is_added(BOS),
            adds_eos: is_added(EOS),
            keys,
        };
        vocabulary.tokens = vocabulary.read_tokens();
        vocabulary.tokens.sort_unstable_by_key(|token| token.text);
        vocabulary.apply_exceptions();
        vocabulary
    }

    /// The number of all tokens.
    pub fn len(&self) -> u64 {
        self.keys.length(TOKENS).unwrap_or(0)
    }

    /// The id, the text and the type of each token. Without types, all tokens are normal.
    pub fn all(&self) -> impl Iterator<Item = (u32, &'m [u8], u64)> + use<'m> {
        let items = |key: &str| self.keys.value(key).and_then(|value| value.as_array());
        let mut types = items(TOKEN_TYPES).into_iter().flatten();
        let texts = items(TOKENS).into_iter().flat_map(|texts: Array<'m>| (0..).zip(texts));
        texts.map(move |(id, text): (u32, Value<'m>)| {
            let kind = types.next().and_then(|kind| kind.as_u64()).unwrap_or(NORMAL);
            (id, text.as_bytes().unwrap_or_default(), kind)
        })
    }

    fn read_tokens(&self) -> Vec<Token<'m>> {
        let mut stop_texts = STOP_TEXTS.to_vec();
        let mut stop_ids = Vec::new();
        for (role, texts) in STOP_ROLES {
            match self.id_of(role) {
                Some(id) => stop_ids.push(id),
                None => stop_texts.extend(texts),
            }
        }
        if self.keys.text("tokenizer.ggml.pre") == "flint" {
            stop_texts.extend(["<|user|>", "<|observation|>"]);
        }
        let bos = self.id_of("bos");
        let mut tokens = Vec::new();
        for (id, text, kind) in self.all() {
            let has_special_type = matches!(kind, UNKNOWN | CONTROL | USER_DEFINED);
            let has_role = stop_ids.contains(&id) || bos == Some(id);
            // This quick test passes over nearly all of a large vocabulary.
            if !has_special_type && !has_role && !matches!(text, [b'<' | b'[' | b'_', ..]) {
                continue;
            }
            let Ok(text) = str::from_utf8(text) else { continue };
            let has_stop_text = stop_texts.contains(&text);
            let is_special = has_special_type || has_stop_text || SPECIAL_TEXTS.contains(&text);
            if is_special || has_role || is_in_brackets(text) {
                let stops = has_stop_text || stop_ids.contains(&id);
                tokens.push(Token { id, text, kind, is_special, stops });
            }
        }
        tokens
    }

    /// Two texts of the list are no stop tokens in some families, even if a key gives their id.
    fn apply_exceptions(&mut self) {
        let stops_at =
            |texts: &[&str]| texts.iter().any(|text| self.find(text).is_some_and(|t| t.stops));
        let is_harmony =
            stops_at(&["<|call|>", "<|calls|>"]) && stops_at(&["<|return|>", "<|flush|>"]);
        let has_html_tag = stops_at(&["<|tool_response>", "<|plamo:eos|>"])
            || self.find("<rfl:parameter name=\"").is_some();
        for token in &mut self.tokens {
            if is_harmony && token.text == "<|end|>" {
                token.stops = false;
            }
            if has_html_tag && token.text == "</s>" {
                (token.stops, token.is_special) = (false, false);
            }
        }
    }

    /// The id that a key gives for a role such as `eos`, if the vocabulary has such a token.
    pub fn stated_id_of(&self, role: &str) -> Option<u32> {
        let id = self.keys.number(&key_of_role(role)).filter(|&id| id < self.len())?;
        id.try_into().ok()
    }

    /// The same, or else the id that llama.cpp assumes for this kind of tokenizer.
    fn id_of(&self, role: &str) -> Option<u32> {
        let assumed = match role {
            "bos" => self.bos,
            "eos" => self.eos,
            _ => None,
        };
        self.stated_id_of(role).or(assumed)
    }

    /// The token with the role `bos`, or with one of [`STOP_ROLES`].
    pub fn with_role(&self, role: &str) -> Option<Token<'m>> {
        let id = self.id_of(role)?;
        self.tokens.iter().find(|token| token.id == id).copied()
    }

    /// Empty if there is no such token.
    pub fn text_of_role(&self, role: &str) -> &'m str {
        self.with_role(role).map_or("", |token| token.text)
    }

    pub fn find(&self, text: &str) -> Option<Token<'m>> {
        let index = self.tokens.binary_search_by_key(&text, |token| token.text).ok()?;
        Some(self.tokens[index])
    }

    /// Why no text can be judged by this vocabulary. Every tokenizer for a language has a special
    /// token, or at least one in brackets. A model that was made for a test often has only a list of
    /// numbered names.
    pub fn why_not_usable(&self) -> Option<&'static str> {
        if self.len() == 0 {
            return Some("it has no vocabulary");
        }
        let has_markers =
            self.tokens.iter().any(|token| token.is_special || is_in_brackets(token.text));
        (!has_markers).then_some("it has no special tokens")
    }

    /// Whether the model writes text. An encoder, an embedding model and a reranker do not.
    pub fn is_for_writing(&self) -> bool {
        self.kind != "bert"
            && self.keys.number(".pooling_type").unwrap_or(0) == 0
            && self.keys.number(".attention.causal") != Some(0)
    }

    pub fn is_for_reranking(&self) -> bool {
        const RANK: u64 = 4;
        self.keys.number(".pooling_type") == Some(RANK)
    }

    /// Whether a template's output starts with the BOS that the tokenizer adds.
    pub fn writes_added_bos(&self, output: &str) -> bool {
        self.adds_bos && self.with_role("bos").is_some_and(|bos| output.starts_with(bos.text))
    }

    /// A chat removes one BOS and one EOS from a template's output, if the tokenizer adds them.
    pub fn without_added<'a>(&self, output: &'a str) -> &'a str {
        let added = |role, is_added| if is_added { self.text_of_role(role) } else { "" };
        let output = output.strip_prefix(added("bos", self.adds_bos)).unwrap_or(output);
        output.strip_suffix(added("eos", self.adds_eos)).unwrap_or(output)
    }

    /// With how many BOS tokens a chat starts, if this is the template's output.
    pub fn bos_count(&self, output: &str) -> usize {
        usize::from(self.adds_bos) + self.after_bos(self.without_added(output)).0
    }

    /// The number of BOS tokens at the start of a text, and what follows them and any spaces.
    pub fn after_bos<'a>(&self, text: &'a str) -> (usize, &'a str) {
        let (bos, mut count, mut rest) =
            (self.text_of_role("bos"), 0, without_leading_blanks(text));
        while let Some(after) = rest.strip_prefix(bos).filter(|_| !bos.is_empty()) {
            (count, rest) = (count + 1, without_leading_blanks(after));
        }
        (count, rest)
    }

    /// The longest special token with which the text starts.
    fn special_at_start(&self, text: &str) -> Option<Token<'m>> {
        let (mut candidates, mut longest) = (&self.tokens[..], None);
        for (place, byte) in text.bytes().enumerate().take(LONGEST_MARKER) {
            // The candidates agree in all earlier bytes, so they are sorted by this one.
            let byte_of = |token: &Token<'_>| token.text.as_bytes().get(place).copied();
            candidates = &candidates[candidates.partition_point(|t| byte_of(t) < Some(byte))..];
            candidates = &candidates[..candidates.partition_point(|t| byte_of(t) == Some(byte))];
            let Some(shortest) = candidates.first() else { break };
            if shortest.text.len() == place + 1 && shortest.is_special {
                longest = Some(*shortest);
            }
        }
        longest
    }

    /// The markers of a prompt, in order.
    pub fn markers_in<'a>(&self, prompt: &'a str) -> Vec<Marker<'a>>
    where
        'm: 'a,
    {
        let (mut markers, mut rest) = (Vec::new(), prompt);
        while let Some(first) = rest.chars().next() {
            let marker = match self.special_at_start(rest) {
                Some(token) => Some(Marker { text: token.text, token: Some(token) }),
                None => self.plain_marker_at_start(rest),
            };
            rest = &rest[marker.map_or(first.len_utf8(), |marker| marker.text.len())..];
            // Some vocabularies have special tokens for runs of spaces, which mark nothing.
            markers
                .extend(marker.filter(|marker| marker.stops() || !marker.text.trim().is_empty()));
        }
        markers
    }

    /// llama.cpp finds a special token inside other brackets too, as in `[<image>]`.
    fn plain_marker_at_start<'a>(&self, text: &'a str) -> Option<Marker<'a>>
    where
        'm: 'a,
    {
        let marker = marker_at_start(text)?;
        let holds_a_token = marker
            .match_indices(['<', '['])
            .any(|(place, _)| self.special_at_start(&text[place..]).is_some());
        (!holds_a_token).then(|| Marker { text: marker, token: self.find(marker) })
    }
}

impl Marker<'_> {
    pub fn stops(&self) -> bool {
        self.token.is_some_and(|token| token.stops)
    }
}
