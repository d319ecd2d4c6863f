//! OpenTelemetry's standard variables. An error never repeats a value, which may be a secret.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use percent_encoding::percent_decode_str;
use ureq::http::{HeaderName, HeaderValue};
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, parse_pem};

use super::url::Url;

/// One that is empty counts as unset.
struct Variable {
    name: String,
    value: String,
}

impl Variable {
    fn get(name: &str) -> Option<Self> {
        let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
        (!value.is_empty()).then(|| Self { name: name.to_owned(), value })
    }

    /// The one for traces, or else the one for all signals.
    fn of_exporter(setting: &str) -> Option<Self> {
        let prefixes = ["OTEL_EXPORTER_OTLP_TRACES", "OTEL_EXPORTER_OTLP"];
        prefixes.into_iter().find_map(|prefix| Self::get(&format!("{prefix}_{setting}")))
    }

    /// `key=value,key=value`, with percent-encoding.
    fn pairs(&self) -> Result<Vec<(String, String)>> {
        let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
        let pair = |text: &str| {
            let pair = text.split_once('=').filter(|(key, _)| !key.trim().is_empty());
            let (key, value) = pair.with_context(|| {
                format!("{} is not a list of KEY=VALUE with commas between", self.name)
            })?;
            Ok((decode(key), decode(value)))
        };
        self.value.split(',').filter(|text| !text.trim().is_empty()).map(pair).collect()
    }

    fn number(&self) -> Result<u32> {
        self.value.parse().map_err(|_| anyhow!("{} is not a whole number", self.name))
    }

    fn file(&self) -> Result<Vec<u8>> {
        std::fs::read(&self.value)
            .with_context(|| format!("cannot read {:?}, which {} names", self.value, self.name))
    }

    fn certificates(&self) -> Result<Vec<Certificate<'static>>> {
        let pem = self.file()?;
        let certificates = Vec::from_iter(parse_pem(&pem).filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        }));
        anyhow::ensure!(
            !certificates.is_empty(),
            "the file that {} names has no PEM certificate",
            self.name
        );
        Ok(certificates)
    }
}

/// What describes every process, and how its spans are batched.
pub struct Resource {
    /// A later one wins.
    pub(super) attributes: Vec<(String, String)>,
    pub(super) batch_spans: u64,
}

impl Resource {
    pub fn from_environment() -> Result<Self> {
        let attributes = Variable::get("OTEL_RESOURCE_ATTRIBUTES").map(|it| it.pairs());
        let mut attributes = attributes.transpose()?.unwrap_or_default();
        attributes.extend(
            Variable::get("OTEL_SERVICE_NAME").map(|it| ("service.name".to_owned(), it.value)),
        );
        let batch_spans = Variable::get("OTEL_BSP_MAX_EXPORT_BATCH_SIZE").map(|it| it.number());
        Ok(Self { attributes, batch_spans: batch_spans.transpose()?.unwrap_or(512).max(1).into() })
    }
}

pub struct Settings {
    pub url: Url,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// For one batch, with its retries.
    pub timeout: Duration,
    pub compresses: bool,
    /// `None` for the system's.
    pub trusted: Option<Vec<Certificate<'static>>>,
    pub identity: Option<ClientCert>,
}

impl Settings {
    /// `url` comes before the variables.
    pub fn from_environment(url: Option<Url>) -> Result<Self> {
        let url = url.map_or_else(endpoint, Ok)?;
        let headers = Variable::of_exporter("HEADERS").map(|it| headers(&it)).transpose()?;
        let timeout_ms = match Variable::of_exporter("TIMEOUT").map(|it| it.number()).transpose()? {
            None => 10_000,
            // That stands for no limit.
            Some(0) => u32::MAX,
            Some(ms) => ms,
        };
        let compresses = match Variable::of_exporter("COMPRESSION") {
            Some(it) if it.value.eq_ignore_ascii_case("gzip") => true,
            Some(it) if !it.value.eq_ignore_ascii_case("none") => {
                bail!("{} must be gzip or none", it.name)
            }
            _ => false,
        };
        Ok(Self {
            url,
            headers: headers.unwrap_or_default(),
            timeout: Duration::from_millis(timeout_ms.into()),
            compresses,
            trusted: Variable::of_exporter("CERTIFICATE")
                .map(|it| it.certificates())
                .transpose()?,
            identity: identity()?,
        })
    }
}

fn endpoint() -> Result<Url> {
    // The endpoint is then likely to be one that speaks only that protocol.
    if let Some(it) =
        Variable::of_exporter("PROTOCOL").filter(|it| it.value.eq_ignore_ascii_case("grpc"))
    {
        bail!(
            "{} asks for grpc, and ust sends only http/protobuf; give the URL for that, usually on port 4318",
            it.name
        );
    }
    let Some(Variable { name, value }) = Variable::of_exporter("ENDPOINT") else {
        return Url::parse("http://localhost:4318").map_err(anyhow::Error::msg);
    };
    let url = Url::exact(&value)
        .and_then(|url| if name.contains("TRACES") { Ok(url) } else { url.below_base() });
    url.map_err(|why| anyhow!("{name} is no URL for OTLP: {why}"))
}

fn headers(variable: &Variable) -> Result<Vec<(HeaderName, HeaderValue)>> {
    let header = |(name, value): (String, String)| name.parse().ok().zip(value.parse().ok());
    let headers = variable.pairs()?.into_iter().map(header).collect::<Option<_>>();
    headers.with_context(|| {
        format!("{} has a name or a value that HTTP does not allow", variable.name)
    })
}

fn identity() -> Result<Option<ClientCert>> {
    match ["CLIENT_CERTIFICATE", "CLIENT_KEY"].map(Variable::of_exporter) {
        [Some(chain), Some(key)] => {
            let parsed = PrivateKey::from_pem(&key.file()?);
            let parsed = parsed
                .with_context(|| format!("the file that {} names has no PEM key", key.name))?;
            Ok(Some(ClientCert::new_with_certs(&chain.certificates()?, parsed)))
        }
        [None, None] => Ok(None),
        _ => bail!(
            "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY go together"
        ),
    }
}
