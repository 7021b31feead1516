//! What the address of a model on a server or in a store says. Nothing here asks the server.

use std::path::Path;

use super::MemberName;
use super::names::has_gguf_extension;
use crate::storage::{OLLAMA_SCHEME, OllamaName, PUBLIC_HUBS, Repo, Url, decode};

const KINDS: [&str; 4] = ["models", "datasets", "spaces", "kernels"];

pub(crate) enum Address {
    Hub {
        repo: Repo,
        /// A folder or a file in it, or empty.
        path: String,
        /// A word that the model's path must hold, such as `Q4_K_M`.
        quant: Option<String>,
    },
    Anywhere(Url),
    Ollama(OllamaName),
    /// The Hub's storage buckets have no commits and no checksums, and cannot be read.
    Bucket,
}

impl Address {
    /// Pages of the public Hub, and of `endpoint`, are Hub addresses.
    pub fn parse(text: &str, endpoint: Option<&Url>) -> Option<Self> {
        if let Some(rest) = text.strip_prefix("hf://") {
            return if rest.starts_with("buckets/") {
                Some(Self::Bucket)
            } else {
                Self::of_uri(rest)
            };
        }
        if let Some(name) = text.strip_prefix(OLLAMA_SCHEME) {
            return OllamaName::parse(name).map(Self::Ollama);
        }
        let url = Url::parse(text)?;
        let on_endpoint = endpoint.filter(|hub| hub.has_origin_of(&url));
        let on_endpoint =
            on_endpoint.and_then(|hub| url.path().strip_prefix(hub.path().trim_end_matches('/')));
        let on_hub = on_endpoint.or(PUBLIC_HUBS.contains(&url.host()).then_some(url.path()));
        Some(on_hub.and_then(Self::of_page).unwrap_or(Self::Anywhere(url)))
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
        let is_file = |name: &str| {
            has_gguf_extension(name.as_ref()) || MemberName::of(Path::new(name)).is_some()
        };
        match &names[..] {
            [user, name] if !is_file(name) => {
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
            .then(|| Self::Hub { repo, path, quant: quant.map(String::from) })
    }
}

/// The address that a path was probably meant as, if it is written as llama.cpp and Ollama write
/// a model of the Hub.
pub(super) fn meant_address(path: &Path) -> Option<String> {
    let text = path.to_str()?.replace(std::path::MAIN_SEPARATOR, "/");
    let (first, rest) = text.split_once('/')?;
    let address = if PUBLIC_HUBS.contains(&first) {
        match Address::of_page(rest) {
            Some(Address::Hub { repo, path, .. }) if !path.is_empty() => {
                format!("{}/{path}", repo.root().display())
            }
            Some(Address::Hub { repo, .. }) => repo.root().display().to_string(),
            _ => format!("hf://{rest}"),
        }
    } else if !first.is_empty() && rest.contains(':') && !rest.contains('/') {
        format!("hf://{text}")
    } else {
        return None;
    };
    matches!(Address::parse(&address, None)?, Address::Hub { .. }).then_some(address)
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

    fn parsed(text: &str) -> Option<String> {
        Some(match Address::parse(text, Url::parse("http://mirror/hf/").as_ref())? {
            Address::Hub { repo, path, quant } => {
                format!("{} [{path}] {}", repo.root().display(), quant.unwrap_or_default())
            }
            Address::Anywhere(url) => url.public().display().to_string(),
            Address::Ollama(name) => name.address().display().to_string(),
            Address::Bucket => "bucket".into(),
        })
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
