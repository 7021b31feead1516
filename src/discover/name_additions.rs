//! What browsers, downloaders and file managers add to the name of a file, and how to take it off.
//!
//! Only known additions are taken off. Any other text in a name may be the name of another model
//! or quantization.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::record::OwnFile;
use crate::source::{
    EXTENSION, MemberName, NameStyle, has_model_name, is_named_as_blob, split_tail, strip_suffix,
};
use crate::storage::{name_from_bytes, with_suffix};

/// Hugging Face, llama.cpp, Chrome and Firefox write under another name, and rename at the end.
pub(crate) const STAGING: [&str; 4] =
    [".incomplete", ".downloadInProgress", ".crdownload", ".part"];
/// LM Studio puts this before the name of a file that it is still writing.
pub(crate) const LM_STUDIO_PREFIX: &str = "downloading_";

/// aria2 writes under the final name, often at full length, and keeps this file beside it.
const ARIA2: &str = ".aria2";

/// How the query of an address starts in a file name. Windows does not allow `?` in names.
const QUERY_STARTS: [&str; 5] = ["?", "%3f", "%253f", "@download=", "_download="];
/// How the extensions start of files that are named after a model's file, but are not that file.
const COMPANION_EXTENSIONS: [&str; 7] = ["aria2", "json", "lock", "md5", "metadata", "sha", "txt"];
/// What file managers call a copy.
const COPY_WORDS: [&str; 10] =
    ["copy", "kopie", "copie", "copia", "cópia", "kopia", "копия", "副本", "コピー", "복사본"];

/// The path that the file was meant to have, if something has been added to its name.
pub(crate) fn original_path(path: &Path) -> Option<PathBuf> {
    let name = path.file_name()?.as_encoded_bytes();
    let is_companion = has_companion_extension(name) || OwnFile::named(path).is_some();
    if finished_path(path).is_some() || is_companion {
        return None;
    }
    let original = without_additions(name);
    (original != name).then(|| path.with_file_name(name_from_bytes(&original)))
}

/// The path that the file was meant to have, which is mostly the one that it has.
pub(crate) fn meant_path(path: &Path) -> PathBuf {
    original_path(path).unwrap_or_else(|| path.to_owned())
}

/// The file's place in its set, by the name that it was meant to have.
pub(crate) fn member_name(path: &Path) -> Option<MemberName> {
    MemberName::of(&meant_path(path))
}

/// Whether the name is that of a shard or a raw part, with or without additions.
pub(crate) fn is_named_as_member(path: &Path) -> bool {
    member_name(path).is_some()
}

/// The path that an unfinished download gets when it is complete. It is `None` for any other file.
pub(crate) fn finished_path(path: &Path) -> Option<PathBuf> {
    let name = path.file_name()?.as_encoded_bytes();
    let finished = match STAGING.iter().find_map(|suffix| name.strip_suffix(suffix.as_bytes())) {
        Some(rest) => rest.strip_prefix(LM_STUDIO_PREFIX.as_bytes()).unwrap_or(rest),
        None => without_ollama_suffix(name)?,
    };
    Some(path.with_file_name(name_from_bytes(finished)))
}

pub(crate) fn is_download_in_progress(path: &Path) -> bool {
    finished_path(path).is_some() || path.as_os_str().as_encoded_bytes().ends_with(ARIA2.as_bytes())
}

pub(crate) fn aria2_control_of(path: &Path) -> PathBuf {
    with_suffix(path, ARIA2)
}

/// Ollama writes to `NAME-partial`, and records its progress in `NAME-partial-0` and so on.
fn without_ollama_suffix(name: &[u8]) -> Option<&[u8]> {
    let without_number = split_tail(name, u8::is_ascii_digit).0;
    let rest = name.strip_suffix(b"-partial").or(without_number.strip_suffix(b"-partial-"))?;
    (rest.starts_with(b"sha256-") || strip_suffix(rest, EXTENSION).is_some()).then_some(rest)
}

/// Whether the name says that the file is GGUF, or a part of a GGUF file.
pub(crate) fn is_named_as_gguf(path: &Path) -> bool {
    has_model_name(&meant_path(finished_path(path).as_deref().unwrap_or(path)))
}

/// Reads `X-00002-of-00003` from the start of a name, whatever follows it.
pub(crate) fn shard_name_within(path: &Path) -> Option<MemberName> {
    let name = path.file_name()?.as_encoded_bytes();
    memchr::memmem::rfind_iter(name, b"-of-").find_map(|at| {
        let after = at + "-of-".len();
        let digits = name[after..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        as_shard_name(&name[..after + digits])
    })
}

/// Whether the name is that of a model's file, or of a file that a job keeps beside a model.
pub(crate) fn is_named_as_model_data(path: &Path) -> bool {
    is_named_as_gguf(path) || is_named_as_blob(path) || OwnFile::named(path).is_some()
}

fn has_companion_extension(name: &[u8]) -> bool {
    let (before, extension) = split_tail(name, |&byte| byte != b'.');
    let extension = extension.to_ascii_lowercase();
    let fits = |start: &&str| extension.starts_with(start.as_bytes());
    !before.is_empty() && COMPANION_EXTENSIONS.iter().any(fits)
}

fn without_additions(name: &[u8]) -> Vec<u8> {
    let name = without_query(name);
    let mut rest = name;
    while let Some(shorter) = strip_copy_mark(rest).or_else(|| strip_wget_number(rest)) {
        rest = shorter;
    }
    let Some(mut stem) = strip_suffix(rest, EXTENSION) else { return name.to_vec() };
    let extension = &rest[stem.len()..];
    while let Some(shorter) = strip_copy_mark(stem).or_else(|| strip_number_after_shard(stem)) {
        stem = shorter;
    }
    [stem, extension].concat()
}

fn without_query(name: &[u8]) -> &[u8] {
    let lower = name.to_ascii_lowercase();
    let Some(extension) = memchr::memmem::find(&lower, EXTENSION) else { return name };
    let find = |start: &&str| memchr::memmem::find(&lower[extension..], start.as_bytes());
    match QUERY_STARTS.iter().filter_map(find).min() {
        Some(query) => &name[..extension + query],
        None => name,
    }
}

/// wget calls a second download `X.gguf.1`. Two digits or more are the number of a raw part.
fn strip_wget_number(text: &[u8]) -> Option<&[u8]> {
    match text {
        [rest @ .., b'.', b'1'..=b'9'] => Some(rest),
        _ => None,
    }
}

/// Takes off ` (1)`, `[1]`, ` (another copy)`, ` - Copy` or ` copy 2`.
fn strip_copy_mark(text: &[u8]) -> Option<&[u8]> {
    let rest = strip_bracketed_mark(text).or_else(|| strip_copy_word(text))?;
    (!rest.is_empty()).then_some(rest)
}

fn strip_bracketed_mark(text: &[u8]) -> Option<&[u8]> {
    let (&close, text) = text.split_last()?;
    let open = match close {
        b')' => b'(',
        b']' => b'[',
        _ => return None,
    };
    let (before, inside) = text.split_at(text.iter().rposition(|&byte| byte == open)?);
    let inside = &inside[1..];
    let is_number = (1..=3).contains(&inside.len()) && inside.iter().all(u8::is_ascii_digit);
    let says_copy = COPY_WORDS.iter().any(|word| strip_suffix(inside, word.as_bytes()).is_some());
    (is_number || says_copy).then(|| strip_separator(before).unwrap_or(before))
}

fn strip_copy_word(text: &[u8]) -> Option<&[u8]> {
    let text = split_tail(text, u8::is_ascii_digit).0.trim_ascii_end();
    strip_separator(COPY_WORDS.iter().find_map(|word| strip_suffix(text, word.as_bytes()))?)
}

fn strip_separator(text: &[u8]) -> Option<&[u8]> {
    [" - ", " — ", " ", "-", "_"].iter().find_map(|mark| text.strip_suffix(mark.as_bytes()))
}

/// Safari, aria2 and others add `-1`, `.1`, `_1` or ` 2`. Only after a shard's number is that sure
/// not to be a part of the model's name.
fn strip_number_after_shard(stem: &[u8]) -> Option<&[u8]> {
    let (before, digits) = split_tail(stem, u8::is_ascii_digit);
    let rest = strip_separator(before).or(before.strip_suffix(b"."))?;
    ((1..=2).contains(&digits.len()) && as_shard_name(rest).is_some()).then_some(rest)
}

fn as_shard_name(stem: &[u8]) -> Option<MemberName> {
    let name: OsString = name_from_bytes(&[stem, EXTENSION].concat());
    MemberName::of(Path::new(&name)).filter(|name| name.family.style == NameStyle::Shard)
}

/// What the text before a model's name says about the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NamePrefix {
    /// `Copy of `
    Copy,
    /// A number, an id or the name of a quantization's folder, as in `1735200000_` or `Q4_K_M_`.
    Generated,
    /// Words that are joined on as downloaders do it, as in `user_repo_`. They could also be the
    /// start of another model's name.
    Words,
}

impl NamePrefix {
    /// It is `None` for text such as `Meta-`, which is usual in the names of models.
    pub fn of(text: &[u8]) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let body = strip_separator(&text).or(text.strip_suffix(b"%2f"))?;
        let is_number = !body.is_empty() && body.iter().all(u8::is_ascii_digit);
        let is_id = body.len() >= 8
            && body.iter().all(|&c| c.is_ascii_hexdigit() || c == b'-')
            && body.iter().any(u8::is_ascii_digit);
        let is_joined_with_hyphen = text.ends_with(b"-") && !text.ends_with(b"--");
        if matches!(body, b"copy" | b"copy of" | b"copy-of" | b"copy_of") {
            Some(Self::Copy)
        } else if is_number || is_id || is_quantization(body) {
            Some(Self::Generated)
        } else if !is_joined_with_hyphen || body.starts_with(b"download") {
            Some(Self::Words)
        } else {
            None
        }
    }
}

/// Whether the text is all of a name such as `q4_k_m`, `ud-iq2_xxs` or `bf16`, in lower case.
fn is_quantization(text: &[u8]) -> bool {
    const KINDS: [&[u8]; 7] = [b"q", b"iq", b"tq", b"f", b"bf", b"mxfp", b"nvfp"];
    const VARIANTS: [&[u8]; 14] = [
        b"0", b"1", b"4", b"8", b"k", b"xxs", b"xs", b"s", b"m", b"l", b"xl", b"xxl", b"nl", b"moe",
    ];
    let mut parts = text.strip_prefix(b"ud-").unwrap_or(text).split(|&byte| byte == b'_');
    let (kind, bits) = split_tail(parts.next().unwrap_or_default(), u8::is_ascii_digit);
    KINDS.contains(&kind) && !bits.is_empty() && parts.all(|part| VARIANTS.contains(&part))
}
