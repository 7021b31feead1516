//! One HTTP exchange, by ureq and rustls.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Error, Proxy};

use super::reply::{Reply, RequestError};
use super::settings::env_var;
use super::url::Url;

const MOST_IDLE_CONNECTIONS: usize = 64;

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
    ) -> Result<Reply, RequestError> {
        let agent = self.agents[usize::from(url.is_secure())].get_or_init(|| self.agent(url));
        let agent = agent.as_ref().map_err(|cause| RequestError::Permanent(cause.clone()))?;
        let address = url.with_query();
        let request = if is_head { agent.head(address) } else { agent.get(address) };
        let request =
            headers.iter().fold(request, |request, (n, value)| request.header(*n, *value));
        let (head, body) = request.call().map_err(classify)?.into_parts();
        let text = |value: &[u8]| String::from_utf8_lossy(value).into_owned();
        let headers = head.headers.iter().map(|(name, v)| (name.to_string(), text(v.as_bytes())));
        let (status, body) = (head.status.as_u16(), Box::new(body.into_reader()));
        Ok(Reply { url: url.clone(), status, headers: headers.collect(), body })
    }

    fn agent(&self, url: &Url) -> Result<Agent, String> {
        // The system's store, or in its place SSL_CERT_FILE and SSL_CERT_DIR.
        let roots = url.is_secure().then(|| rustls_native_certs::load_native_certs().certs);
        let roots = roots.iter().flatten().map(|root| Certificate::from_der(root).to_owned());
        #[allow(
            deprecated,
            reason = "it lacks post-quantum key exchange, but builds anywhere in seconds"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::from(roots))
            .unversioned_rustls_crypto_provider(Arc::new(provider));
        let timeout = Some(self.timeout);
        let config = Agent::config_builder()
            .user_agent(concat!("gguf-toolkit/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls.build())
            .proxy(proxy(url)?)
            .http_status_as_error(false)
            .max_redirects(0)
            .max_idle_connections(MOST_IDLE_CONNECTIONS)
            .max_idle_connections_per_host(MOST_IDLE_CONNECTIONS)
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_send_request(timeout)
            .timeout_recv_response(timeout)
            // For the whole body. One that is merely slow is asked for again from where it got.
            .timeout_recv_body(timeout);
        Ok(config.build().into())
    }
}

/// ureq would take any of these variables for any scheme.
fn proxy(url: &Url) -> Result<Option<Proxy>, String> {
    let either_case = |name: &str| env_var(name).or_else(|| env_var(&name.to_uppercase()));
    let own = if url.is_secure() { "https_proxy" } else { "http_proxy" };
    let Some(address) = either_case(own).or_else(|| either_case("all_proxy")) else {
        return Ok(None);
    };
    let build = || {
        let given = Proxy::new(&address)?;
        let mut proxy = Proxy::builder(given.protocol())
            .host(given.host())
            .port(given.port())
            .resolve_target(given.resolve_target());
        if let Some(user) = given.username() {
            proxy = proxy.username(user).password(given.password().unwrap_or_default());
        }
        let exceptions = either_case("no_proxy").unwrap_or_default();
        exceptions.split(',').fold(proxy, |proxy, host| proxy.no_proxy(host.trim())).build()
    };
    build().map(Some).map_err(|_| format!("{own} or all_proxy is not the address of a proxy"))
}

fn classify(error: Error) -> RequestError {
    use std::io::ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable};
    let tls = |cause: &dyn std::fmt::Display| {
        RequestError::Permanent(format!("{cause}; a private authority goes in SSL_CERT_FILE"))
    };
    match error {
        Error::Rustls(cause) => tls(&cause),
        Error::Io(cause) if cause.get_ref().is_some_and(|c| c.is::<rustls::Error>()) => {
            match cause.get_ref().and_then(|cause| cause.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(_)) => tls(&cause),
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
        Error::Timeout(_) => RequestError::temporary("the server did not answer in time"),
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
