//! The names of Ollama's models, and the addresses of their files.

use std::fmt::{self, Display, Formatter};
use std::path::{Path, PathBuf};

use crate::display::Escaped;
use crate::source::store::text_of;
use crate::storage::OLLAMA_SCHEME;

/// The two names of Ollama's own registry. `ollama list` shows neither.
pub(super) const PUBLIC_HOSTS: [&str; 2] = ["registry.ollama.ai", "ollama.com"];
const DEFAULT_NAMESPACE: &str = "library";

/// The host, the namespace, the model and the tag.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct OllamaName(pub(super) [String; 4]);

impl OllamaName {
    /// The host may be spelled in any of the ways that the store's folders have.
    pub(super) fn new([host, namespace, model, tag]: [&str; 4]) -> Self {
        let host = if PUBLIC_HOSTS.iter().any(|public| public.eq_ignore_ascii_case(host)) {
            PUBLIC_HOSTS[0].into()
        } else {
            host.replace("%3A", ":").replace("%3a", ":")
        };
        Self([host, namespace.into(), model.into(), tag.into()])
    }

    /// `[[HOST/]NAMESPACE/]MODEL[:TAG]`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts: Vec<_> = text.split('/').collect();
        let last = parts.pop()?;
        let (model, tag) = last.rsplit_once(':').unwrap_or((last, "latest"));
        let [host, namespace] = match parts[..] {
            [] => [PUBLIC_HOSTS[0], DEFAULT_NAMESPACE],
            [namespace] => [PUBLIC_HOSTS[0], namespace],
            [host, namespace] => [host, namespace],
            _ => return None,
        };
        let parts = [host, namespace, model, tag];
        parts.iter().all(|part| !part.is_empty()).then(|| Self::new(parts))
    }

    /// The name in `ollama://NAME[:TAG]` or in `ollama://NAME:TAG/FILE`, and that file.
    pub(super) fn in_address(address: &Path) -> Option<(Self, Option<String>)> {
        let text = text_of(address)?;
        let text = text.get(OLLAMA_SCHEME.len()..)?;
        // No namespace has a colon, so one before the last slash belongs to a tag.
        let ends_in_tag = |name: &str| name.rsplit('/').next().is_some_and(|end| end.contains(':'));
        match text.rsplit_once('/') {
            Some((name, file)) if ends_in_tag(name) => {
                Some((Self::parse(name)?, (!file.is_empty()).then(|| file.into())))
            }
            _ => Some((Self::parse(text)?, None)),
        }
    }

    pub fn address(&self) -> PathBuf {
        format!("{OLLAMA_SCHEME}{self}").into()
    }

    /// What the names of the model's files have in common. The tag of a model from the Hub may be
    /// the name of a file.
    pub(super) fn stem(&self) -> String {
        let [.., model, tag] = &self.0;
        format!("{model}-{}", tag.strip_suffix(".gguf").unwrap_or(tag)).replace(':', "-")
    }

    /// Ollama compares names without regard to letter case.
    pub(super) fn in_lower_case(&self) -> Self {
        Self(self.0.clone().map(|part| part.to_ascii_lowercase()))
    }

    /// Whether the names differ at most in their tags.
    pub(super) fn has_model_of(&self, other: &Self) -> bool {
        self.in_lower_case().0[..3] == other.in_lower_case().0[..3]
    }

    pub(super) fn advice_to_pull(&self) -> String {
        format!("run `ollama pull {}`", Escaped::new(self.to_string().as_bytes()))
    }
}

/// The name as `ollama list` shows it.
impl Display for OllamaName {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let [host, namespace, model, tag] = &self.0;
        if host != PUBLIC_HOSTS[0] {
            write!(f, "{host}/{namespace}/")?;
        } else if namespace != DEFAULT_NAMESPACE {
            write!(f, "{namespace}/")?;
        }
        write!(f, "{model}:{tag}")
    }
}
