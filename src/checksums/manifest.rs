//! llama-gguf-hash's manifests: a digest for each tensor, and one for all of them together.
//!
//! A line is the algorithm, the digest, and `PATH:TENSOR` or `PATH` alone.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::lines::ListLine;
use super::path_index::{ListedPath, PathIndex, bytes_of, lower_case_name};
use crate::discover::Candidate;
use crate::display::needs_escape;
use crate::hashing::Algorithm;
use crate::model::Model;
use crate::source::MemberName;
use crate::storage::with_forward_slashes;

pub(crate) struct Manifest {
    pub path: PathBuf,
    /// The best that it has lines for. The others are ignored.
    pub algorithm: Algorithm,
    /// Each label, and its digest if that can be read.
    lines: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    /// The indexes of the lines of each path that is named like a model of this run.
    lines_by_path: HashMap<Vec<u8>, Vec<usize>>,
    /// Those same paths.
    paths: PathIndex,
}

/// What a manifest says of one model. Where it lists several models, any of their digests will do.
#[derive(Default)]
pub(crate) struct Claims<'a> {
    pub tensors: HashMap<&'a [u8], Vec<&'a [u8]>>,
    pub whole: Vec<&'a [u8]>,
    /// Tensors that it lists and the model lacks.
    pub absent: Vec<&'a [u8]>,
}

impl Manifest {
    /// `None` if the text is no manifest.
    pub fn parse(path: &Path, text: &[ListLine]) -> Option<Self> {
        BY_PREFERENCE.into_iter().find_map(|algorithm| {
            let start = line_start(algorithm);
            let lines: Vec<_> =
                text.iter().filter_map(|line| parse_manifest_line(&line.text, &start)).collect();
            let (lines_by_path, paths) = Default::default();
            let path = path.to_owned();
            (!lines.is_empty()).then_some(Self { path, algorithm, lines, lines_by_path, paths })
        })
    }

    /// Sorts the lines by model, once, so that no model has to read the lines of all the others.
    pub(super) fn share_among(&mut self, models: &[Candidate], is_tree: bool) {
        self.lines_by_path.clear();
        let labels = models.iter().map(|model| &model.label);
        let typed: HashSet<_> = labels.clone().map(|label| with_forward_slashes(label)).collect();
        let files = models.iter().flat_map(|model| &model.paths);
        let places: Vec<_> = labels.chain(files).map(|path| absolute(path)).collect();
        let names: HashSet<_> =
            places.iter().filter_map(|place| lower_case_name(bytes_of(place))).collect();
        for (index, (label, _)) in self.lines.iter().enumerate() {
            let is_ours = |path: &&[u8]| {
                typed.contains(*path) || lower_case_name(path).is_some_and(|n| names.contains(&n))
            };
            // The longest is taken, because a folder's name may be the start of a file's name.
            let paths = cuts(label).map(|(path, _)| path).chain([&label[..]]);
            if let Some(path) = paths.filter(is_ours).last() {
                self.lines_by_path.entry(path.into()).or_default().push(index);
            }
        }
        let paths = self.lines_by_path.iter().map(|(path, at)| ListedPath::new(path, false, at[0]));
        self.paths = PathIndex::new(paths.collect());
        if is_tree {
            self.paths.reserve_for(places.iter().map(PathBuf::as_path));
        }
    }

    /// The listed paths that fit this place best, each with that place.
    pub(super) fn paths_fitting<'p>(&self, place: &'p Path) -> Vec<(&ListedPath, &'p Path)> {
        self.paths.closest(place).into_iter().map(|path| (path, place)).collect()
    }

    /// The paths of the listed models that fit none of the models of a tree.
    pub(super) fn unused_paths(&self, models: &[Candidate]) -> Vec<&[u8]> {
        let labels: HashSet<_> = self.lines.iter().map(|(label, _)| &label[..]).collect();
        let is_model = |path: &&[u8]| {
            labels.contains(path) || path.ends_with(b".gguf") || path.ends_with(b"/")
        };
        let path_in = |label| cuts(label).map(|(path, _)| path).find(is_model).unwrap_or(label);
        let mut paths: BTreeSet<_> = labels.iter().copied().map(path_in).collect();
        // The manifest of one model is matched by its tensors, whatever that model is called now.
        if paths.len() == 1 && !self.names_any_model() {
            return Vec::new();
        }
        for reserved in self.paths.paths.iter().filter(|path| path.is_reserved()) {
            paths.remove(&reserved.text[..]);
        }
        for model in models {
            paths.remove(&with_forward_slashes(&model.label)[..]);
        }
        paths.into_iter().filter(|path| lower_case_name(path).is_some()).collect()
    }

    /// Whether some line has the name of a model of this run.
    pub(super) fn names_any_model(&self) -> bool {
        !self.lines_by_path.is_empty()
    }

    /// The indexes of the lines whose paths fit the model's folder or files best.
    pub(super) fn lines_naming(&self, model: &Model) -> Vec<usize> {
        let mut paths = HashSet::new();
        for file in &model.files {
            paths.extend(self.paths.closest(&absolute(&file.path)).iter().map(|p| &p.text[..]));
        }
        // Our own manifests name a set by its folder. A path as it was typed needs no guessing.
        let typed = with_forward_slashes(&model.label);
        if self.lines_by_path.contains_key(&typed[..]) {
            paths.insert(&typed);
        } else if paths.is_empty() {
            paths.extend(self.paths.closest(&absolute(&model.label)).iter().map(|p| &p.text[..]));
        }
        let mut lines: Vec<_> =
            paths.into_iter().flat_map(|path| &self.lines_by_path[path]).copied().collect();
        lines.sort_unstable();
        lines
    }

    /// Matches by tensor name, since the manifest was made under whatever path its author typed.
    pub fn claims<'a>(&'a self, model: &Model) -> Claims<'a> {
        let names: HashSet<_> = model.tensors().map(|tensor| tensor.name()).collect();
        let mut lines: Vec<_> = self.lines_naming(model).iter().map(|&i| &self.lines[i]).collect();
        if lines.is_empty() {
            lines.extend(&self.lines);
        }
        let paths: HashSet<_> = (lines.iter())
            .filter_map(|(label, _)| Some(cuts(label).find(|(_, name)| names.contains(name))?.0))
            .collect();
        let mut by_path = BTreeMap::<&[u8], Claims<'a>>::new();
        for (label, digest) in lines {
            // A damaged digest matches nothing, so it fails rather than going unnoticed.
            let digest = digest.as_deref().unwrap_or_default();
            match cuts(label).find(|(path, _)| paths.contains(path)) {
                Some((path, name)) if names.contains(name) => {
                    by_path.entry(path).or_default().tensors.entry(name).or_default().push(digest);
                }
                Some((path, name)) => by_path.entry(path).or_default().absent.push(name),
                None => by_path.entry(label).or_default().whole.push(digest),
            }
        }

        if by_path.values().any(|claims| !claims.tensors.is_empty()) {
            by_path.retain(|_, claims| !claims.tensors.is_empty());
        }
        let mut all = Claims::default();
        let has_several = by_path.len() > 1;
        for (path, claims) in by_path {
            // The whole digest of one shard is not the model's.
            let is_shard = MemberName::of(Path::new(&*String::from_utf8_lossy(path))).is_some();
            if !(is_shard && has_several) || claims.tensors.len() == names.len() {
                all.whole.extend(claims.whole);
            }
            all.absent.extend(claims.absent);
            for (name, digests) in claims.tensors {
                all.tensors.entry(name).or_default().extend(digests);
            }
        }
        all
    }
}

/// Each way to read a label as a path and a tensor's name. Both may hold a colon.
fn cuts(label: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    memchr::memchr_iter(b':', label).map(|at| (&label[..at], &label[at + 1..]))
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

/// llama-gguf-hash gets SHA-1 wrong for tensors of 4 GiB, so that comes last.
const BY_PREFERENCE: [Algorithm; 3] = [Algorithm::Sha256, Algorithm::Xxh64, Algorithm::Sha1];

/// The exact spacing tells these lines from PowerShell's, which are about whole files.
fn line_start(algorithm: Algorithm) -> String {
    format!("{:<8}  ", algorithm.name())
}

/// llama-gguf-hash writes any label as it is. A label that would drive a terminal, or would not be
/// read back, is escaped here instead. As in `sha256sum`, such a line starts with a backslash.
pub(crate) fn format_manifest_line(algorithm: Algorithm, digest: &[u8], label: &[u8]) -> Vec<u8> {
    let start = format!("{}{}  ", line_start(algorithm), hex::encode(digest));
    if is_safe(label) {
        return [start.as_bytes(), label, b"\n"].concat();
    }
    format!("\\{start}{}\n", escape(label)).into_bytes()
}

pub(super) fn is_manifest_line(line: &[u8]) -> bool {
    let starts = BY_PREFERENCE.map(line_start);
    starts.iter().any(|start| parse_manifest_line(line, start).is_some())
}

/// The label, and the digest if that can be read. `start` is from [`line_start`].
fn parse_manifest_line(line: &[u8], start: &str) -> Option<(Vec<u8>, Option<Vec<u8>>)> {
    let unmarked = line.strip_prefix(b"\\");
    let rest = unmarked.unwrap_or(line).strip_prefix(start.as_bytes())?;
    let (digest, label) = rest.split_at(rest.iter().position(|&byte| byte == b' ')?);
    let label = label.trim_ascii_start();
    let label = if unmarked.is_some() { unescape(label) } else { label.to_vec() };
    Some((label, hex::decode(digest).ok()))
}

fn is_safe(label: &[u8]) -> bool {
    // A terminal that does not use UTF-8 takes these bytes for control characters.
    let is_control_byte = |byte: &u8| (0x80..=0x9F).contains(byte);
    let has_control = label.utf8_chunks().any(|chunk| {
        chunk.valid().chars().any(needs_escape) || chunk.invalid().iter().any(is_control_byte)
    });
    !has_control && label.trim_ascii() == label
}

/// Writes backslashes, spaces and every byte that is not printable ASCII as `\xNN`.
fn escape(label: &[u8]) -> String {
    let spell = |&byte: &u8| match byte.is_ascii_graphic() && byte != b'\\' {
        true => char::from(byte).to_string(),
        false => format!("\\x{byte:02x}"),
    };
    label.iter().map(spell).collect()
}

fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut label = Vec::new();
    while let Some((&first, rest)) = text.split_first() {
        let digits = text.strip_prefix(b"\\x").and_then(|rest| rest.get(..2));
        if let Some(byte) = digits.and_then(|digits| hex::decode(digits).ok()) {
            label.extend(byte);
            text = &text[4..];
        } else {
            label.push(first);
            text = rest;
        }
    }
    label
}
