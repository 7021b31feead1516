//! The parts of a file that its text model runs without.

use super::numbers::{block_of, mtp_blocks};
use crate::check::metadata::ModelFacts;
use crate::model::Model;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Group {
    /// The heads that predict further tokens.
    Mtp,
    /// A vision tower and its projector, which Ollama stores with the text model.
    Vision,
}

impl Group {
    /// A test for the names of this group's tensors.
    pub fn in_model(self, model: &Model) -> impl Fn(&[u8]) -> bool + use<> {
        let blocks = if self == Self::Mtp { mtp_blocks(model) } else { 0..0 };
        move |name| match self {
            Self::Mtp => {
                name.starts_with(b"mtp.") || block_of(name).is_some_and(|b| blocks.contains(&b))
            }
            // `s.` is the second tower of DeepSeek-OCR, and `mm.a.` is the projector for sound.
            Self::Vision => {
                ["v.", "s.", "mm."].iter().any(|start| name.starts_with(start.as_bytes()))
                    && !name.starts_with(b"mm.a.")
            }
        }
    }
}

/// The keys that describe only this group, and so go with it. llama.cpp's text model reads none of
/// them. The count of MTP blocks is not among them, because it follows the blocks.
pub(crate) fn keys_of_group(model: &Model, group: Group) -> Vec<Vec<u8>> {
    let starts: &[&str] = match group {
        Group::Mtp => &[".mtp."],
        Group::Vision => &[".vision.", ".sam.", ".mm.", "clip.has_vision_encoder"],
    };
    let facts = ModelFacts::of(model);
    let starts: Vec<_> = starts.iter().map(|start| facts.key(start)).collect();
    let names = model.keys().into_iter().map(|key| key.name());
    let of_group = names.filter(|name| starts.iter().any(|s| name.starts_with(s.as_bytes())));
    of_group.map(Vec::from).collect()
}
