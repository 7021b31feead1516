//! llama-gguf-hash's manifests: a digest for each tensor, and one for all of them together.
//!
//! A line is the algorithm, the digest, and `PATH:TENSOR` or `PATH` alone.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::Line;
use super::list::components;
use crate::hashing::Algorithm;
use crate::model::{MemberName, Model};

/// llama-gguf-hash gets SHA-1 wrong for tensors of 4 GiB, so that comes last.
const BY_PREFERENCE: [Algorithm; 3] = [Algorithm::Sha256, Algorithm::Xxh64, Algorithm::Sha1];

pub(crate) struct Manifest {
    pub path: PathBuf,
    /// The best that it has lines for. The others are ignored.
    pub algorithm: Algorithm,
    /// Each label, and its digest if that can be read.
    lines: Vec<(Vec<u8>, Option<Vec<u8>>)>,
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
    pub fn parse(path: &Path, text: &[Line]) -> Option<Self> {
        BY_PREFERENCE.into_iter().find_map(|algorithm| {
            // The exact spacing tells these lines from PowerShell's, which are about whole files.
            let start = format!("{:<8}  ", algorithm.name());
            let parse_line = |line: &Line| {
                let rest = line.text.strip_prefix(start.as_bytes())?;
                let (digest, label) = rest.split_at(rest.iter().position(|&byte| byte == b' ')?);
                Some((label.trim_ascii_start().to_vec(), hex::decode(digest).ok()))
            };
            let lines: Vec<_> = text.iter().filter_map(parse_line).collect();
            (!lines.is_empty()).then(|| Self { path: path.to_owned(), algorithm, lines })
        })
    }

    /// Matches by tensor name, since the manifest was made under whatever path its author typed.
    pub fn claims<'a>(&'a self, model: &Model) -> Claims<'a> {
        let names: HashSet<_> = model.tensors().map(|tensor| tensor.name()).collect();
        // Paths and tensor names may both hold a colon, so every one is tried.
        let cuts = |label: &'a [u8]| {
            (0..label.len())
                .filter(move |&at| label[at] == b':')
                .map(move |at| (&label[..at], &label[at + 1..]))
        };
        let paths: HashSet<_> = (self.lines.iter())
            .filter_map(|(label, _)| Some(cuts(label).find(|(_, name)| names.contains(name))?.0))
            .collect();
        let mut by_path = BTreeMap::<&[u8], Claims<'a>>::new();
        for (label, digest) in &self.lines {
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

        keep_closest_paths(&mut by_path, model);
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
            claims
                .tensors
                .into_iter()
                .for_each(|(name, digests)| all.tensors.entry(name).or_default().extend(digests));
        }
        all
    }
}

/// If some paths end as the model's files do, only those that share the most with them count.
fn keep_closest_paths(by_path: &mut BTreeMap<&[u8], Claims<'_>>, model: &Model) {
    let mut by_name = HashMap::<_, Vec<_>>::new();
    for &path in by_path.keys() {
        let parts = components(path);
        by_name.entry(parts.last().cloned()).or_default().push((path, parts));
    }
    let mut closest = HashSet::new();
    for file in &model.files {
        let absolute = std::path::absolute(&file.path).unwrap_or_default();
        let own = components(absolute.as_os_str().as_encoded_bytes());
        let shared = |parts: &[Vec<u8>]| {
            parts.iter().rev().zip(own.iter().rev()).take_while(|(a, b)| a == b).count()
        };
        let namesakes = by_name.get(&own.last().cloned()).map_or(&[][..], Vec::as_slice);
        let most = namesakes.iter().map(|(_, parts)| shared(parts)).max();
        closest.extend(
            namesakes.iter().filter(|(_, parts)| Some(shared(parts)) == most).map(|entry| entry.0),
        );
    }
    if !closest.is_empty() {
        by_path.retain(|path, _| closest.contains(path));
    }
}
