//! As much of a web address as is needed to follow it, and to know whom it goes to.

use std::path::PathBuf;

use percent_encoding::{
    AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode,
};

/// Not allowed anywhere in an address as sent.
const ILLEGAL: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');
const NOT_IN_A_NAME: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// It has no `Display`: a login or a query may be a secret.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Url {
    pub is_secure: bool,
    /// With its `@`, or empty.
    login: String,
    /// In lower case, with its port unless that is the usual one.
    pub host: String,
    /// Starts with `/`, and is percent-encoded.
    pub path: String,
    /// With its `?`, or empty.
    query: String,
}

impl Url {
    pub fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.split_once("://")?;
        let is_secure = scheme.eq_ignore_ascii_case("https");
        let rest = rest.split('#').next()?;
        let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let (login, host) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let host = host_and_port(host, if is_secure { 443 } else { 80 })?;
        let rest = utf8_percent_encode(rest, ILLEGAL).to_string();
        let (path, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
        let is_login = |c: char| c.is_ascii_graphic() && c != '\\';
        let is_valid = login.chars().all(is_login);
        (is_valid && (is_secure || scheme.eq_ignore_ascii_case("http"))).then(|| Self {
            is_secure,
            login: login.into(),
            host,
            path: if path.is_empty() { "/".into() } else { path.into() },
            query: query.into(),
        })
    }

    /// Where a `Location` or `Link` from this address leads.
    pub fn join(&self, reference: &str) -> Option<Self> {
        let (scheme, Self { login, host, path, .. }) = (self.scheme(), self);
        let has_scheme = reference.split(['/', '?']).next()?.ends_with(':');
        Self::parse(&match reference.as_bytes() {
            _ if has_scheme => reference.into(),
            [b'/', b'/', ..] => format!("{scheme}:{reference}"),
            [b'/', ..] => format!("{scheme}://{login}{host}{reference}"),
            [b'?', ..] => format!("{scheme}://{login}{host}{path}{reference}"),
            _ => format!("{scheme}://{login}{host}{}{reference}", &path[..=path.rfind('/')?]),
        })
    }

    /// `more` is encoded already, and may have a query.
    pub fn below(&self, more: &str) -> Self {
        let (path, query) = more.split_at(more.find('?').unwrap_or(more.len()));
        let path = format!("{}/{path}", self.path.trim_end_matches('/'));
        Self { path, query: query.into(), ..self.clone() }
    }

    /// Another file in the same folder, with the same query. `name` is encoded already.
    pub fn sibling(&self, name: &str) -> Self {
        let folder = self.path.rsplit_once('/').map_or("", |(folder, _)| folder);
        Self { path: format!("{folder}/{name}"), ..self.clone() }
    }

    pub fn with_query_of(&self, other: &Url) -> Self {
        Self { query: other.query.clone(), ..self.clone() }
    }

    pub fn has_origin_of(&self, other: &Url) -> bool {
        (self.is_secure, &self.host) == (other.is_secure, &other.host)
    }

    fn scheme(&self) -> &'static str {
        if self.is_secure { "https" } else { "http" }
    }

    /// What may be shown and stored.
    pub fn public(&self) -> PathBuf {
        format!("{}://{}{}", self.scheme(), self.host, self.path).into()
    }

    #[cfg(any(test, feature = "network"))]
    pub fn with_secrets(&self) -> String {
        format!("{}://{}{}{}{}", self.scheme(), self.login, self.host, self.path, self.query)
    }
}

/// One spelling for each server, so that origins can be compared as text.
fn host_and_port(text: &str, usual_port: u16) -> Option<String> {
    let (name, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((name, port)) => (name, port.parse().ok()?),
        None => (text, usual_port),
    };
    let is_valid = match name.strip_prefix('[').and_then(|name| name.strip_suffix(']')) {
        Some(numbers) => numbers.parse::<std::net::Ipv6Addr>().is_ok(),
        None => {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        }
    };
    let name = name.to_ascii_lowercase();
    is_valid.then(|| if port == usual_port { name } else { format!("{name}:{port}") })
}

/// One name for an address: a slash is encoded too.
pub(super) fn encode(name: &str) -> String {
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
        for (reference, expected) in [
            ("d?u=http://e", "https://me:pw@host/a/d?u=http://e"),
            ("/d", "https://me:pw@host/d"),
            ("?y=2", "https://me:pw@host/a/b%20c?y=2"),
            ("//cdn/d", "https://cdn/d"),
            ("HTTP://cdn:8080", "http://cdn:8080/"),
        ] {
            assert_eq!(base.join(reference).unwrap().with_secrets(), expected);
        }
        assert!(base.join("file:///etc/passwd").is_none());
    }

    #[test]
    fn a_host_has_one_port_at_most() {
        let host = |text: &str| Url::parse(&format!("https://{text}/")).map(|url| url.host);
        assert_eq!([host("a:0443"), host("[::1]:8")], [Some("a".into()), Some("[::1]:8".into())]);
        assert_eq!(["a:443:443", "a:", "a:65536", "[a]", ":1"].map(host), [const { None }; 5]);
    }

    #[test]
    fn lookalikes_are_other_origins() {
        let hub = Url::parse("https://hub.example").unwrap();
        for other in ["http://hub.example", "https://hub.example:1", "https://hub.example@cdn"] {
            assert!(!Url::parse(other).unwrap().has_origin_of(&hub), "{other}");
        }
    }
}
