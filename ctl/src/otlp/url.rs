//! Where spans are sent.

use std::fmt;

use ureq::http::Uri;

/// The path for traces, below a backend's base.
const TRACES: &str = "v1/traces";

#[derive(Clone, Debug)]
pub struct Url(pub(super) Uri);

impl Url {
    /// A URL with no path gets the usual one.
    pub fn parse(text: &str) -> Result<Self, String> {
        let url = Self::exact(text)?;
        if url.0.path() == "/" { url.below_base() } else { Ok(url) }
    }

    pub(super) fn exact(text: &str) -> Result<Self, String> {
        let scheme = text.trim().split_once("://").map(|(scheme, _)| scheme.to_lowercase());
        if !matches!(scheme.as_deref(), Some("http" | "https")) {
            return Err(
                "it must begin with http:// or https://, as in http://localhost:4318".to_owned()
            );
        }
        let uri: Uri = text.trim().parse().map_err(|error| format!("{error}"))?;
        let authority = uri.authority().map_or("", |it| it.as_str());
        let (host, after_user) =
            (uri.host().unwrap_or(""), authority.rsplit('@').next().unwrap_or(""));
        if host.is_empty() {
            Err("it has no host".to_owned())
        } else if after_user != host && uri.port_u16().is_none_or(|port| port == 0) {
            Err("its port is not a number from 1 to 65535".to_owned())
        } else {
            Ok(Self(uri))
        }
    }

    /// The URL for traces, where this is the base for all signals.
    pub(super) fn below_base(self) -> Result<Self, String> {
        let text = self.0.to_string();
        let (base, query) = text.split_at(text.find('?').unwrap_or(text.len()));
        Self::exact(&format!("{}/{TRACES}{query}", base.trim_end_matches('/')))
    }

    pub(super) fn is_loopback(&self) -> bool {
        let host = self.0.host().unwrap_or("").trim_matches(['[', ']']);
        host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|it| it.is_loopback())
    }
}

/// Without the user and the query, which may hold secrets.
impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(uri) = self;
        write!(f, "{}://{}", uri.scheme_str().unwrap_or(""), uri.host().unwrap_or(""))?;
        uri.port().map_or(Ok(()), |port| write!(f, ":{port}"))?;
        f.write_str(uri.path())
    }
}
