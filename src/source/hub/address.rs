//! What an address on the Hub says. Nothing here asks the server.

use std::path::{Path, PathBuf};

use super::account::{PUBLIC_HUBS, hub_endpoint};
use crate::source::member_names::has_model_name;
use crate::source::store::text_of;
use crate::storage::remote::{Url, decode, encode};

const KINDS: [&str; 4] = ["models", "datasets", "spaces", "kernels"];

/// A repository, at a revision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Repo {
    /// `models`, `datasets`, `spaces` or `kernels`.
    pub kind: &'static str,
    /// `user/name`.
    pub id: String,
    pub revision: Option<String>,
}

impl Repo {
    /// Its address, under which its files are mounted.
    pub fn root(&self) -> PathBuf {
        let revision = self.revision.as_ref().map_or(String::new(), |r| format!("@{}", encode(r)));
        format!("hf://{}{revision}", self.prefixed_id()).into()
    }

    pub(super) fn prefixed_id(&self) -> String {
        if self.kind == "models" { self.id.clone() } else { format!("{}/{}", self.kind, self.id) }
    }
}

pub(crate) struct HubAddress {
    pub repo: Repo,
    /// A folder or a file in it, or empty.
    pub path: String,
    /// A word that the model's path must hold, such as `Q4_K_M`.
    pub quant: Option<String>,
}

/// The Hub's storage buckets have no commits and no checksums, and cannot be read.
pub(super) fn is_in_bucket(text: &str) -> bool {
    text.starts_with("hf://buckets/")
}

impl HubAddress {
    pub(super) fn of(address: &Path) -> Option<Self> {
        Self::parse(&text_of(address)?, hub_endpoint().as_ref())
    }

    /// Pages of the public Hub, and of `endpoint`, are Hub addresses too.
    pub fn parse(text: &str, endpoint: Option<&Url>) -> Option<Self> {
        if let Some(rest) = text.strip_prefix("hf://") {
            return Self::of_uri(rest).filter(|_| !is_in_bucket(text));
        }
        let url = Url::parse(text)?;
        let on_endpoint = endpoint.filter(|hub| hub.has_origin_of(&url));
        let on_endpoint =
            on_endpoint.and_then(|hub| url.path().strip_prefix(hub.path().trim_end_matches('/')));
        Self::of_page(on_endpoint.or(PUBLIC_HUBS.contains(&url.host()).then_some(url.path()))?)
    }

    /// The path that the file or folder is mounted at.
    pub(super) fn named(&self) -> PathBuf {
        if self.path.is_empty() { self.repo.root() } else { self.repo.root().join(&self.path) }
    }

    /// `[KIND/]USER/REPO[@REVISION][/PATH]`, with `:QUANT` at the end of the repository's part.
    fn of_uri(text: &str) -> Option<Self> {
        let (kind, names) = kind_and_names(text);
        let [user, name, rest @ ..] = &names[..] else { return None };
        let (name, quant) = name.split_once(':').map_or((*name, None), |(name, q)| (name, Some(q)));
        // Either order of the two suffixes reads naturally.
        let (quant, late) = quant
            .and_then(|q| q.split_once('@'))
            .map_or((quant, None), |(q, r)| (Some(q), Some(r)));
        let (name, revision) =
            name.split_once('@').map_or((name, late), |(name, r)| (name, Some(r)));
        let (revision, rest) = match revision {
            Some(first) => {
                whole_revision(first, rest).map(|(revision, rest)| (Some(revision), rest))?
            }
            None => (None, rest),
        };
        Self::on_hub(kind, [user, name], revision, rest.join("/"), quant)
    }

    /// `/[KIND/]USER/REPO[/blob|resolve|tree/REVISION[/PATH]]`.
    fn of_page(path: &str) -> Option<Self> {
        let (kind, names) = kind_and_names(path);
        match &names[..] {
            [user, name] if !has_model_name(Path::new(name)) => {
                Self::on_hub(kind, [user, name], None, String::new(), None)
            }
            [user, name, "blob" | "resolve" | "tree", first, rest @ ..] => {
                let (revision, rest) = whole_revision(first, rest)?;
                Self::on_hub(kind, [user, name], Some(revision), decode(&rest.join("/")), None)
            }
            _ => None,
        }
    }

    fn on_hub(
        kind: &'static str,
        id: [&str; 2],
        revision: Option<String>,
        path: String,
        quant: Option<&str>,
    ) -> Option<Self> {
        let is_id = |name: &&str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let names = id.into_iter().chain(path.split('/')).chain(revision.as_deref());
        let goes_astray = names.into_iter().any(|name| name == "." || name == "..");
        // One revision, one name, so that a job is found again however its address was written.
        let repo =
            Repo { kind, id: id.join("/"), revision: revision.filter(|name| name != "main") };
        (id.iter().all(is_id) && !goes_astray && !path.starts_with('/') && quant != Some(""))
            .then(|| Self { repo, path, quant: quant.map(String::from) })
    }
}

/// The address that a path was probably meant as, if it is written as llama.cpp and Ollama write
/// a model of the Hub.
pub(crate) fn meant_address(path: &Path) -> Option<String> {
    let text = text_of(path)?;
    let (first, rest) = text.split_once('/')?;
    let address = if PUBLIC_HUBS.contains(&first) {
        match HubAddress::of_page(rest) {
            Some(page) => text_of(&page.named())?,
            None => format!("hf://{rest}"),
        }
    } else if first == "hf:" {
        format!("hf://{rest}")
    } else if !first.is_empty() && !rest.contains('/') && is_like_a_repository(rest) {
        format!("hf://{text}")
    } else {
        return None;
    };
    HubAddress::parse(&address, None).and(Some(address))
}

/// Whether this has a quantization, or ends as most repositories with GGUF files do.
fn is_like_a_repository(name: &str) -> bool {
    let lower = name.to_lowercase();
    name.contains(':') || lower.ends_with("-gguf") || lower.ends_with("_gguf")
}

fn kind_and_names(text: &str) -> (&'static str, Vec<&str>) {
    let mut names: Vec<_> = text.split('/').filter(|name| !name.is_empty()).collect();
    let kind = KINDS.into_iter().find(|kind| names.len() > 2 && names[0] == *kind);
    names.drain(..usize::from(kind.is_some()));
    (kind.unwrap_or(KINDS[0]), names)
}

/// A revision ends at the next slash, but for the two kinds that the Hub makes itself.
fn whole_revision<'a>(first: &str, rest: &'a [&'a str]) -> Option<(String, &'a [&'a str])> {
    match (first, rest) {
        ("", _) => None,
        ("refs", [kind @ ("pr" | "convert"), name, rest @ ..]) => {
            Some((format!("refs/{kind}/{name}"), rest))
        }
        _ => Some((decode(first), rest)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::OllamaName;

    fn parsed(text: &str) -> Option<String> {
        let on_hub = HubAddress::parse(text, Url::parse("http://mirror/hf/").as_ref());
        if let Some(HubAddress { repo, path, quant }) = on_hub {
            Some(format!("{} [{path}] {}", repo.root().display(), quant.unwrap_or_default()))
        } else if is_in_bucket(text) {
            Some("bucket".into())
        } else if let Some(name) = text.strip_prefix("ollama://") {
            text_of(&OllamaName::parse(name)?.address())
        } else {
            text_of(&Url::parse(text)?.public())
        }
    }

    #[test]
    fn every_form_is_understood() {
        for (text, expected) in [
            ("hf://u/r", "hf://u/r [] "),
            ("hf://models/u/r/", "hf://u/r [] "),
            ("hf://u/r:Q4_K_M", "hf://u/r [] Q4_K_M"),
            ("hf://u/r@v1:F16", "hf://u/r@v1 [] F16"),
            ("hf://u/r:F16@v1", "hf://u/r@v1 [] F16"),
            ("hf://u/r@refs/pr/3/a/b@c.gguf", "hf://u/r@refs%2Fpr%2F3 [a/b@c.gguf] "),
            ("hf://datasets/u/r@a%2Fb/x", "hf://datasets/u/r@a%2Fb [x] "),
            ("hf://buckets/u/b/x.gguf", "bucket"),
            ("ollama://registry.ollama.ai/library/m", "ollama://m:latest"),
            ("ollama://host:1/u/m:v1", "ollama://host:1/u/m:v1"),
            ("https://huggingface.co/u/r", "hf://u/r [] "),
            ("https://hf.co/u/r/blob/main/a%20b/x.gguf", "hf://u/r [a b/x.gguf] "),
            ("https://huggingface.co/u/r/resolve/v1/x.gguf?download=true", "hf://u/r@v1 [x.gguf] "),
            ("http://mirror/hf/u/r/tree/main/Q8", "hf://u/r [Q8] "),
            ("http://mirror/hf/files/x.gguf", "http://mirror/hf/files/x.gguf"),
            ("https://me:pw@host/u/r/blob/main/x?key=1", "https://host/u/r/blob/main/x"),
        ] {
            assert_eq!(parsed(text).as_deref(), Some(expected), "{text}");
        }
    }

    #[test]
    fn malformed_addresses_are_refused() {
        for text in
            ["hf://", "hf://u", "hf://u/r@", "hf://u/r:", "hf://u/../x", "hf://u/r?x", "https://"]
        {
            assert_eq!(parsed(text), None, "{text}");
        }
    }
}
