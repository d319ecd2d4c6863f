//! Sends batches, and retries as the OTLP specification says.

use std::io::{ErrorKind, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;
use ureq::http::{HeaderName, HeaderValue, Response, StatusCode, header};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, Proxy};

use super::converter::Batch;
use super::environment::Settings;
use super::url::Url;
use crate::render::units::Count;

const PROTOBUF: &str = "application/x-protobuf";
/// The pause doubles from this, with jitter.
const FIRST_PAUSE: Duration = Duration::from_millis(200);
/// A backend may ask for so much waiting beyond the timeout, for one batch.
const MOST_THROTTLING: Duration = Duration::from_secs(60);
const MOST_RESPONSE_BYTES: u64 = 4 << 20;

pub struct Client {
    pub url: Url,
    pub(super) timeout: Duration,
    agent: Agent,
    headers: Vec<(HeaderName, HeaderValue)>,
    compresses: bool,
}

/// What became of a batch.
#[derive(Default)]
pub struct Answer {
    delivered: u64,
    /// Why some of it was not delivered, or what the backend warns of.
    pub(super) remark: Option<String>,
    /// The next batch would fare no better.
    pub is_hopeless: bool,
}

/// `google.rpc.Status`, which is the body of a refusal.
#[derive(Message)]
struct Refusal {
    #[prost(string, tag = 2)]
    message: String,
}

enum Attempt {
    Settled(Answer),
    /// With the pause that the backend has asked for.
    Retry(String, Option<Duration>),
}

impl Client {
    /// Without `url`, it is taken from the environment.
    pub fn new(url: Option<Url>) -> Result<Self> {
        let Settings { url, headers, timeout, compresses, trusted, identity } =
            Settings::from_environment(url)?;
        #[allow(
            deprecated,
            reason = "the other provider is a large C library, which takes minutes to build"
        )]
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .root_certs(
                trusted.map_or(RootCerts::PlatformVerifier, |it| RootCerts::new_with_certs(&it)),
            )
            .client_cert(identity);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            // Another host must not get the headers or the spans.
            .max_redirects(0)
            .proxy(Proxy::try_from_env().filter(|_| !url.is_loopback()))
            .user_agent(concat!("ustctl/", env!("CARGO_PKG_VERSION")));
        Ok(Self { url, timeout, agent: config.build().into(), headers, compresses })
    }

    pub fn send(&self, batch: &Batch) -> Answer {
        let mut compressed = Vec::new();
        if self.compresses {
            let mut encoder =
                flate2::read::GzEncoder::new(&batch.bytes[..], flate2::Compression::fast());
            encoder.read_to_end(&mut compressed).expect("memory can be read");
        }
        let body = if self.compresses { &compressed } else { &batch.bytes };
        let (deadline, mut backoff, mut throttled) =
            (Instant::now() + self.timeout, FIRST_PAUSE, Duration::ZERO);
        let left = |throttled: Duration| {
            (deadline + throttled.min(MOST_THROTTLING)).saturating_duration_since(Instant::now())
        };
        loop {
            let (why, asked) = match self.attempt(body, batch.spans, left(throttled)) {
                Attempt::Settled(answer) => return answer,
                Attempt::Retry(why, asked) => (why, asked.filter(|it| !it.is_zero())),
            };
            let jitter = f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 256.0;
            let pause = asked.unwrap_or(backoff.mul_f64(0.5 + jitter));
            throttled = throttled.saturating_add(asked.unwrap_or_default());
            if pause >= left(throttled) {
                return Answer { delivered: 0, remark: Some(why), is_hopeless: true };
            }
            std::thread::sleep(pause);
            backoff = (2 * backoff).min(Duration::from_secs(5));
        }
    }

    fn attempt(&self, body: &[u8], spans: u64, timeout: Duration) -> Attempt {
        let mut request =
            self.agent.post(&self.url.0).config().timeout_global(Some(timeout)).build();
        for (name, value) in self.headers.iter().filter(|it| it.0 != header::CONTENT_TYPE) {
            request = request.header(name, value);
        }
        if self.compresses {
            request = request.header(header::CONTENT_ENCODING, "gzip");
        }
        match request.content_type(PROTOBUF).send(body) {
            Ok(response) => judge(response, spans),
            // A certificate that is refused comes as invalid data.
            Err(ureq::Error::Io(error)) if error.kind() != ErrorKind::InvalidData => {
                Attempt::Retry(error.to_string(), None)
            }
            Err(ureq::Error::Timeout(_)) => {
                Attempt::Retry("it did not answer in time".to_owned(), None)
            }
            Err(error @ (ureq::Error::ConnectionFailed | ureq::Error::HostNotFound)) => {
                Attempt::Retry(error.to_string(), None)
            }
            Err(error) => Attempt::Settled(Answer {
                delivered: 0,
                remark: Some(error.to_string()),
                is_hopeless: true,
            }),
        }
    }
}

fn judge(mut response: Response<Body>, spans: u64) -> Attempt {
    let status = response.status();
    let asked =
        response.headers().get(header::RETRY_AFTER).and_then(|it| retry_after(it.to_str().ok()?));
    let is_page = response.body().mime_type() == Some("text/html");
    let body = match response.body_mut().with_config().limit(MOST_RESPONSE_BYTES).read_to_vec() {
        Err(error) if status.is_success() => {
            let remark =
                Some(format!("its answer, which may reject them, could not be read: {error}"));
            return Attempt::Settled(Answer { delivered: 0, remark, is_hopeless: false });
        }
        body => body.unwrap_or_default(),
    };
    if status.is_success() && is_page && !body.is_empty() {
        let remark = Some("it answered with a web page, so it is no OTLP endpoint".to_owned());
        return Attempt::Settled(Answer { delivered: 0, remark, is_hopeless: true });
    }
    if status.is_success() {
        let partial = ExportTraceServiceResponse::decode(&*body)
            .ok()
            .and_then(|it| it.partial_success)
            .unwrap_or_default();
        let rejected = (partial.rejected_spans.max(0) as u64).min(spans);
        let remark = match (rejected, quoted(&partial.error_message)) {
            (0, message) => message.map(|message| format!("it warns{message}")),
            (_, message) => Some(format!("it rejected them{}", message.unwrap_or_default())),
        };
        return Attempt::Settled(Answer {
            delivered: spans - rejected,
            remark,
            is_hopeless: false,
        });
    }
    let message = Refusal::decode(&*body)
        .map_or_else(|_| String::from_utf8_lossy(&body).into_owned(), |it| it.message);
    let why = format!(
        "it answered {status}{}",
        quoted(&message).filter(|_| !is_page).unwrap_or_default()
    );
    if matches!(status.as_u16(), 429 | 502 | 503 | 504) {
        return Attempt::Retry(why, asked);
    }
    let is_about_batch = matches!(status, StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE);
    Attempt::Settled(Answer { delivered: 0, remark: Some(why), is_hopeless: !is_about_batch })
}

/// The start of a backend's own words, after a colon.
fn quoted(message: &str) -> Option<String> {
    let message = message.trim();
    (!message.is_empty()).then(|| format!(": {:?}", &message[..message.floor_char_boundary(200)]))
}

/// Seconds, or a date.
fn retry_after(text: &str) -> Option<Duration> {
    let until_date = || {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        date.duration_since(jiff::Timestamp::now()).try_into().ok()
    };
    text.trim().parse().ok().map(Duration::from_secs).or_else(until_date)
}

/// What became of all the spans.
#[derive(Default)]
pub struct Tally {
    pub spans: u64,
    pub delivered: u64,
    /// The last one.
    pub(super) remark: Option<String>,
}

impl Tally {
    pub fn add(&mut self, answer: Answer) {
        self.delivered += answer.delivered;
        self.remark = answer.remark.or(self.remark.take());
    }

    pub fn summary(&self, url: &Url) -> String {
        let (spans, remark) = (Count(self.spans).of("span"), self.remark.as_deref());
        match self.spans - self.delivered {
            0 => format!(
                "sent {spans} to {url}{}",
                remark.map(|it| format!("; {it}")).unwrap_or_default()
            ),
            lost => format!(
                "{} of {spans} were not delivered to {url}: {}",
                Count(lost),
                remark.unwrap_or("it could not keep up")
            ),
        }
    }
}
