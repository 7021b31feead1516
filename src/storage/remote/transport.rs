//! One HTTP exchange, by ureq and rustls.

use std::path::Path;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Error, Proxy};

use super::body::Body;
use super::reply::{PendingReply, Reply, RequestError};
use super::tuner::MOST_CONNECTIONS;
use super::url::Url;
use crate::storage::env_var;

/// Each connection has this buffer, and sends only the head of a request through it.
const OUTPUT_BUFFER_LEN: usize = 32 << 10;
const CERTIFICATE_VARIABLES: [&str; 2] = ["SSL_CERT_FILE", "SSL_CERT_DIR"];

pub(super) struct Transport {
    timeout: Duration,
    /// For `http` and for `https`, which have a proxy each.
    agents: [OnceLock<Result<Agent, String>>; 2],
}

impl Transport {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, agents: Default::default() }
    }

    /// Follows no redirect, and takes no status for an error.
    pub fn send(
        &self,
        is_head: bool,
        url: &Url,
        headers: &[(&str, &str)],
    ) -> Result<PendingReply, RequestError> {
        let agent = self.agents[usize::from(url.is_secure())].get_or_init(|| self.agent(url));
        let agent = agent.as_ref().map_err(|cause| RequestError::Permanent(cause.clone()))?;
        let address = url.with_query();
        let request = if is_head { agent.head(address) } else { agent.get(address) };
        let request =
            headers.iter().fold(request, |request, (n, value)| request.header(*n, *value));
        let (url, (sender, pending)) = (url.clone(), mpsc::channel());
        // If a reply cannot be sent, the run has stopped waiting for it.
        let exchange = move || {
            let (head, source) = match request.call() {
                Ok(response) => response.into_parts(),
                Err(error) => return drop(sender.send(Err(classify(error)))),
            };
            let text = |value: &[u8]| String::from_utf8_lossy(value).into_owned();
            let headers = head.headers.iter().map(|(n, v)| (n.to_string(), text(v.as_bytes())));
            let (body, receive_body) = Body::of(source.into_reader());
            let reply =
                Reply { url, status: head.status.as_u16(), headers: headers.collect(), body };
            if sender.send(Ok(reply)).is_ok() {
                receive_body();
            }
        };
        std::thread::Builder::new().spawn(exchange).map_err(RequestError::temporary)?;
        Ok(pending)
    }

    fn agent(&self, url: &Url) -> Result<Agent, String> {
        let roots = if url.is_secure() { trusted_roots()? } else { RootCerts::from([]) };
        #[allow(
            deprecated,
            reason = "it lacks post-quantum key exchange, but builds anywhere in seconds"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(roots)
            .unversioned_rustls_crypto_provider(Arc::new(provider));
        let timeout = Some(self.timeout);
        let config = Agent::config_builder()
            .user_agent(concat!("gguf-toolkit/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls.build())
            .proxy(proxy(url)?)
            .http_status_as_error(false)
            .max_redirects(0)
            .max_idle_connections(2 * MOST_CONNECTIONS)
            .max_idle_connections_per_host(MOST_CONNECTIONS)
            .output_buffer_size(OUTPUT_BUFFER_LEN)
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_send_request(timeout)
            .timeout_recv_response(timeout)
            .timeout_per_read(timeout);
        Ok(config.build().into())
    }
}

/// Windows downloads most of its root certificates only when it is asked to verify a chain, and
/// macOS has rules of trust that no list shows. So on those two, the system verifies.
fn trusted_roots() -> Result<RootCerts, String> {
    let has_own_roots = CERTIFICATE_VARIABLES.iter().any(|name| env_var(name).is_some());
    if cfg!(any(windows, target_os = "macos")) && !has_own_roots {
        return Ok(RootCerts::PlatformVerifier);
    }
    root_certificates().map(RootCerts::from)
}

/// The system's store, or in its place `SSL_CERT_FILE` and `SSL_CERT_DIR`.
fn root_certificates() -> Result<Vec<Certificate<'static>>, String> {
    let loaded = rustls_native_certs::load_native_certs();
    for name in CERTIFICATE_VARIABLES {
        let Some(value) = env_var(name) else { continue };
        // Some systems set a folder that does not exist, beside a file that has all that is needed.
        if name == "SSL_CERT_DIR" && !loaded.certs.is_empty() {
            continue;
        }
        let cause = loaded.errors.iter().find_map(|error| match &error.kind {
            rustls_native_certs::ErrorKind::Io { inner, path } if path == Path::new(&value) => {
                Some(inner.kind())
            }
            _ => None,
        });
        match cause {
            Some(std::io::ErrorKind::NotFound) => {
                return Err(format!("{name} names a path that does not exist: {value}"));
            }
            Some(cause) => return Err(format!("{name} cannot be read ({cause}): {value}")),
            None if loaded.certs.is_empty() => {
                return Err(format!("{name} has no certificate in PEM format: {value}"));
            }
            None => {}
        }
    }
    Ok(loaded.certs.iter().map(|root| Certificate::from_der(root).to_owned()).collect())
}

/// ureq would take any of these variables for any scheme.
fn proxy(url: &Url) -> Result<Option<Proxy>, String> {
    let either_case = |name: &str| env_var(name).or_else(|| env_var(&name.to_uppercase()));
    let own = if url.is_secure() { "https_proxy" } else { "http_proxy" };
    let Some(address) = either_case(own).or_else(|| either_case("all_proxy")) else {
        return Ok(None);
    };
    let proxy = proxy_at(&address, &either_case("no_proxy").unwrap_or_default());
    proxy.map(Some).map_err(|_| format!("{own} or all_proxy is not the address of a proxy"))
}

fn proxy_at(address: &str, exceptions: &str) -> Result<Proxy, Error> {
    let given = Proxy::new(address)?;
    let mut proxy = Proxy::builder(given.protocol())
        .host(given.host())
        .port(given.port())
        .resolve_target(given.resolve_target());
    if let Some(user) = given.username() {
        proxy = proxy.username(user).password(given.password().unwrap_or_default());
    }
    for host in exceptions.split([',', ' ']).filter(|host| !host.is_empty()) {
        // As in curl, a name covers its subdomains, with or without a dot before it.
        let host = host.trim_start_matches('.');
        proxy = proxy.no_proxy(host).no_proxy(&format!(".{host}"));
    }
    proxy.build()
}

fn classify(error: Error) -> RequestError {
    use std::io::ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable};
    match error {
        Error::Rustls(cause) => RequestError::Untrusted(cause.to_string()),
        Error::Io(cause) if cause.get_ref().is_some_and(|c| c.is::<rustls::Error>()) => {
            match cause.get_ref().and_then(|cause| cause.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(_)) => {
                    RequestError::Untrusted(cause.to_string())
                }
                _ => RequestError::temporary(cause),
            }
        }
        // These would quote the address, with any secret in it.
        Error::Http(_) | Error::BadUri(_) => {
            RequestError::Permanent("the address is not valid".into())
        }
        Error::ConnectProxyFailed(cause) if cause.contains("407") => {
            RequestError::Permanent("the proxy wants a login".into())
        }
        Error::Timeout(_) => RequestError::Silent,
        Error::HostNotFound => RequestError::Unreachable("its name is not known".into()),
        Error::Io(cause)
            if matches!(cause.kind(), ConnectionRefused | HostUnreachable | NetworkUnreachable)
                || cause.to_string().contains("lookup address") =>
        {
            RequestError::Unreachable(cause.to_string())
        }
        Error::Io(cause) => RequestError::temporary(cause),
        other => RequestError::temporary(other),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_certificate_is_not_tried_again() {
        let refusal = rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer);
        let error = classify(Error::Io(std::io::Error::other(refusal)));
        assert!(matches!(error, RequestError::Untrusted(_)));
    }

    #[test]
    fn no_proxy_covers_a_domain_and_its_subdomains() {
        for exceptions in ["example.com", ".example.com", "a, Example.com", "a example.com"] {
            let proxy = proxy_at("http://proxy:1", exceptions).unwrap();
            let is_direct = ["example.com", "cdn.eu.example.com", "myexample.com", "example.org"]
                .map(|host| proxy.is_no_proxy(&format!("https://{host}/").parse().unwrap()));
            assert_eq!(is_direct, [true, true, false, false], "{exceptions}");
        }
    }
}
