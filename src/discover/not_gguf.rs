//! Says what a file is that does not start as GGUF does, and what to do about it.

use std::path::Path;

use super::name_additions::{is_named_as_gguf, member_name};
use crate::display::{Count, Escaped};
use crate::format::MAGIC;
use crate::source::{FailedDownload, is_named_as_blob, model_blob};
use crate::{Code, Finding};

pub(crate) const DOWNLOAD_AGAIN: &str = "download it again";
const GIVE_THE_MODEL: &str = "it is not a model; give the .gguf file or its folder instead";
const CONVERT: &str = "download a GGUF version, or convert it with llama.cpp's scripts";
const IMPORTANCE_MATRIX: (&str, &str) = (
    "it is an importance matrix in llama.cpp's old format",
    "only llama-quantize needs it; to check a model, give the .gguf file or its folder",
);

/// Files that come with a model, by how their names end.
const COMPANIONS: [(&[&str], &str); 9] = [
    (&[".json", ".yaml", ".yml", ".toml"], "a file of settings or other data"),
    (&[".md", "readme", "license", "notice", ".pdf"], "a document"),
    (&[".jinja", ".jinja2", ".j2", ".tmpl"], "a chat template"),
    (&[".sha256", ".sha256sum", "sha256sums", ".md5"], "a list of checksums"),
    (&[".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg"], "an image"),
    (&["tokenizer.model", ".tiktoken"], "a tokenizer"),
    (&["modelfile"], "a Modelfile for Ollama"),
    (&[".py", ".sh", ".bat"], "a script"),
    (&[".txt", ".log", ".gitattributes"], "a text file"),
];

/// `start` is the start of the file.
pub(super) fn describe_other_file(path: &Path, start: &[u8]) -> Finding {
    ollama_manifest(path, start)
        .or_else(|| other_format(path, start))
        .or_else(|| companion(path))
        .or_else(|| failed_download(path, start))
        .unwrap_or_else(|| unknown_content(path, start))
}

fn bad_download(path: &Path, what: &str, hint: &str) -> Finding {
    Finding::about(path, Code::NotGguf, format!("is not GGUF: {what}")).hint(hint)
}

/// A new download of such a file would give the same bytes.
fn other_file(path: &Path, what: &str, hint: &str) -> Finding {
    Finding { needs_no_download: true, ..bad_download(path, what, hint) }
}

fn failed_download(path: &Path, start: &[u8]) -> Option<Finding> {
    Some(match FailedDownload::of(start)? {
        FailedDownload::Empty => bad_download(path, "it is empty", DOWNLOAD_AGAIN),
        FailedDownload::LfsPointer(size) => {
            let target = size.map_or(String::new(), |size| format!(" to {} bytes", Count(size)));
            let hint = "run `git lfs pull` to fetch the file";
            bad_download(path, &format!("it is a Git LFS pointer{target}"), hint)
        }
        FailedDownload::Page => {
            let hint = "download it again from an address with /resolve/ and not /blob/; the site may also want you to log in";
            bad_download(path, "it is an HTML or XML page", hint)
        }
    })
}

fn ollama_manifest(path: &Path, start: &[u8]) -> Option<Finding> {
    let text = String::from_utf8_lossy(start);
    let is_manifest = text.contains("\"schemaVersion\"") || text.contains("vnd.ollama.image");
    if !text.trim_start().starts_with('{') || !is_manifest {
        return None;
    }
    let hint = match model_blob(path, &text) {
        Some(blob) => format!("give the blob that holds the model: {}", Escaped::path(&blob)),
        None => {
            "give the blob that holds the model; `ollama show --modelfile NAME` prints its path"
                .into()
        }
    };
    Some(other_file(path, "it is an Ollama manifest, which only lists the files of a model", &hint))
}

fn other_format(path: &Path, start: &[u8]) -> Option<Finding> {
    let (what, hint) = match start {
        [b'l' | b'f' | b'a', b'm' | b'l', b'g', b'g', ..] | [b't', b'j', b'g', b'g', ..] => {
            ("it is in an old GGML format, from before GGUF", CONVERT)
        }
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => ("it is a safetensors file", CONVERT),
        [b'P', b'K', 3, 4, ..] => (
            "it is a zip archive or a PyTorch checkpoint",
            "unpack an archive; convert a checkpoint with llama.cpp's scripts",
        ),
        [0x1f, 0x8b, 8, ..]
        | [0x28, 0xb5, 0x2f, 0xfd, ..]
        | [0xfd, b'7', b'z', b'X', b'Z', ..]
        | [b'7', b'z', 0xbc, 0xaf, ..] => ("it is a compressed file", "unpack it first"),
        [b'M', b'O', b'V', b'E', 0..=3, 0, 0, 0..=3, ..] => (
            "it is the unfinished output of an in-place run, and may be the only copy of its data",
            "do not delete it; run that command again",
        ),
        [0, 0, 0, 0, 1..=3, 0, 0, 0, ..] | [0, 0, 0, 0, 0, 0, 0, 1..=3, ..] => {
            ("a gguf run that was writing it has not finished", "run that command again")
        }
        _ if is_old_importance_matrix(start) => IMPORTANCE_MATRIX,
        _ => return None,
    };
    Some(other_file(path, what, hint))
}

/// Such a file starts with the number of its entries, and then the length and name of a tensor.
fn is_old_importance_matrix(start: &[u8]) -> bool {
    let [_, _, 0, 0, len, 0, 0, 0, rest @ ..] = start else { return false };
    let name = rest.get(..usize::from(*len)).unwrap_or_default();
    name.ends_with(b".weight") && name.iter().all(u8::is_ascii_graphic)
}

fn companion(path: &Path) -> Option<Finding> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    if is_named_as_gguf(path) {
        return None;
    }
    if name.ends_with(".imatrix") || (name.contains("imatrix") && name.ends_with(".dat")) {
        let (what, hint) = IMPORTANCE_MATRIX;
        return Some(other_file(path, what, hint));
    }
    let has_ending = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    let (_, kind) = COMPANIONS.iter().find(|(endings, _)| has_ending(endings))?;
    Some(other_file(path, &format!("it is {kind}"), GIVE_THE_MODEL))
}

fn unknown_content(path: &Path, start: &[u8]) -> Finding {
    const NO_MAGIC: &str = "it does not start with the bytes GGUF";
    if start.iter().all(|&byte| byte == 0) {
        return bad_download(
            path,
            "it starts with zeros, so a download, a quantize or a merge did not finish",
            "if you downloaded it, download it again; if you made it, run that quantize or merge again",
        );
    }
    match (is_text(start), is_named_as_gguf(path), is_named_as_blob(path)) {
        (true, true, _) => bad_download(
            path,
            "it is text, perhaps a server's error message",
            "read it, then download it again",
        ),
        (true, false, true) => other_file(
            path,
            "it is text, such as the template, license or settings of an Ollama model",
            "give the blob that holds the model, which is the largest one in its manifest",
        ),
        (true, false, false) => other_file(path, "it is text", GIVE_THE_MODEL),
        (false, false, false) => other_file(path, NO_MAGIC, "check that this is the model's file"),
        (false, ..) => bad_download(path, NO_MAGIC, DOWNLOAD_AGAIN),
    }
}

fn is_text(start: &[u8]) -> bool {
    let text = match str::from_utf8(start) {
        Ok(text) => text,
        // The start of a file may end in the middle of a character.
        Err(error) if error.error_len().is_none() => return is_text(&start[..error.valid_up_to()]),
        Err(_) => return false,
    };
    !text.chars().any(|c| c.is_control() && !c.is_whitespace())
}

/// Whether a file that should be a model holds only what a server sent instead of it. `start` is up
/// to the first 4 KiB of the file.
pub(crate) fn is_error_page(path: &Path, start: &[u8], len: u64) -> bool {
    let is_named_as_model =
        is_named_as_gguf(path) || is_named_as_blob(path) || member_name(path).is_some();
    let is_short_text = start.len() as u64 == len
        && !start.starts_with(&MAGIC)
        && str::from_utf8(start).is_ok_and(|text| !text.contains('\0'));
    is_named_as_model && (FailedDownload::of(start).is_some() || is_short_text)
}
