//! A web address that cannot be printed by accident, because its login or query may be a secret.

use std::path::PathBuf;

use ::url::Position;
use base64::Engine;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const NOT_IN_A_NAME: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// An `http` or `https` address. It has neither `Display` nor `Debug`; see [`Url::public`].
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Url(::url::Url);

impl Url {
    pub fn parse(text: &str) -> Option<Self> {
        Self::new(::url::Url::parse(text).ok()?)
    }

    /// Where a `Location` or `Link` from this address leads.
    pub fn join(&self, reference: &str) -> Option<Self> {
        Self::new(self.0.join(reference).ok()?)
    }

    fn new(mut url: ::url::Url) -> Option<Self> {
        url.set_fragment(None);
        matches!(url.scheme(), "http" | "https").then_some(Self(url))
    }

    pub fn is_secure(&self) -> bool {
        self.0.scheme() == "https"
    }

    /// The host in lower case, with its port unless that is the usual one.
    pub fn host(&self) -> &str {
        &self.0[Position::BeforeHost..Position::AfterPort]
    }

    /// The path, which starts with `/` and is percent-encoded.
    pub fn path(&self) -> &str {
        self.0.path()
    }

    /// Adds `more` to the path. It must be encoded already, and may end in a query.
    pub fn below(&self, more: &str) -> Self {
        let (path, query) = match more.split_once('?') {
            Some((path, query)) => (path, Some(query)),
            None => (more, None),
        };
        let mut url = self.0.clone();
        url.set_path(&format!("{}/{path}", self.path().trim_end_matches('/')));
        url.set_query(query);
        Self(url)
    }

    /// Another file in the same folder, with the same query. `name` must be encoded already.
    pub fn sibling(&self, name: &str) -> Self {
        let folder = self.path().rsplit_once('/').map_or("", |(folder, _)| folder);
        let mut url = self.0.clone();
        url.set_path(&format!("{folder}/{name}"));
        Self(url)
    }

    pub fn with_query_of(&self, other: &Url) -> Self {
        let mut url = self.0.clone();
        url.set_query(other.0.query());
        Self(url)
    }

    pub fn has_query_of(&self, other: &Url) -> bool {
        self.0.query().unwrap_or_default() == other.0.query().unwrap_or_default()
    }

    pub fn has_origin_of(&self, other: &Url) -> bool {
        self.0.origin() == other.0.origin()
    }

    /// The address without its login and query. Only this may be shown or stored.
    pub fn public(&self) -> PathBuf {
        format!("{}://{}{}", self.0.scheme(), self.host(), self.path()).into()
    }

    /// The address to send a request to. The login goes in a header instead.
    #[cfg(any(test, feature = "network"))]
    pub(super) fn with_query(&self) -> String {
        format!("{}://{}", self.0.scheme(), &self.0[Position::BeforeHost..])
    }

    /// The value of the `Authorization` header for the login in the address, if it has one.
    pub(super) fn basic_authorization(&self) -> Option<String> {
        let (user, password) = (self.0.username(), self.0.password().unwrap_or_default());
        if user.is_empty() && password.is_empty() {
            return None;
        }
        // Parsing has percent-encoded characters such as `=`, and the server must get the originals.
        let login: Vec<u8> = percent_decode_str(&format!("{user}:{password}")).collect();
        Some(format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(login)))
    }
}

/// Encodes one name of a path, so a slash is encoded too.
pub(crate) fn encode(name: &str) -> String {
    utf8_percent_encode(name, NOT_IN_A_NAME).to_string()
}

pub(crate) fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_resolve_as_in_a_browser() {
        let base = Url::parse("https://me:pw@Host:443/a/b c?x=1#top").unwrap();
        assert_eq!(base.public().to_str(), Some("https://host/a/b%20c"));
        for (reference, expected, keeps_login) in [
            ("d?u=http://e", "https://host/a/d?u=http://e", true),
            ("/d", "https://host/d", true),
            ("?y=2", "https://host/a/b%20c?y=2", true),
            ("//cdn/d", "https://cdn/d", false),
            ("HTTP://cdn:8080", "http://cdn:8080/", false),
        ] {
            let url = base.join(reference).unwrap();
            assert_eq!(url.with_query(), expected);
            assert_eq!(url.basic_authorization().is_some(), keeps_login, "{reference}");
        }
        assert!(base.join("file:///etc/passwd").is_none());
    }

    #[test]
    fn a_host_has_one_port_at_most() {
        let host =
            |text: &str| Url::parse(&format!("https://{text}/")).map(|url| url.host().to_owned());
        assert_eq!([host("a:0443"), host("[::1]:8")], [Some("a".into()), Some("[::1]:8".into())]);
        assert_eq!(["a:443:443", "a:65536", "[a]", ":1"].map(host), [const { None }; 4]);
    }

    /// The journals of unfinished downloads hold these paths, so their spelling must not change.
    #[test]
    fn the_public_form_keeps_its_spelling() {
        for (text, expected) in [
            ("http://10.0.0.1:8080/m.gguf?k=1", "http://10.0.0.1:8080/m.gguf"),
            ("https://h/a%2fb/%7E%41.gguf", "https://h/a%2fb/%7E%41.gguf"),
            ("https://h//a/(1)+[2],'3'@=;:~!$&*.gguf", "https://h//a/(1)+[2],'3'@=;:~!$&*.gguf"),
            ("https://my_host/é 1%.gguf", "https://my_host/%C3%A9%201%.gguf"),
        ] {
            assert_eq!(Url::parse(text).unwrap().public().to_str(), Some(expected));
        }
    }

    #[test]
    fn a_login_is_sent_as_it_was_meant() {
        for text in ["https://me:a=@b@host/", "https://me:a%3D%40b@host/"] {
            let header = Url::parse(text).unwrap().basic_authorization();
            assert_eq!(header.as_deref(), Some("Basic bWU6YT1AYg=="), "{text}");
        }
    }

    #[test]
    fn lookalikes_are_other_origins() {
        let hub = Url::parse("https://hub.example").unwrap();
        for other in ["http://hub.example", "https://hub.example:1", "https://hub.example@cdn"] {
            assert!(!Url::parse(other).unwrap().has_origin_of(&hub), "{other}");
        }
    }
}
