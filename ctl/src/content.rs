//! The options that say which requests, levels and values a recording or a reader is to have.

use anyhow::{Result, ensure};
use ust_abi::catalog::LEVELS;
use ust_abi::filter::Expr;
use ust_abi::pattern::redacts;
use ust_abi::spec::{Mode, Spec};
use ust_consumerd::config::OutputConfig;

use crate::words::{self, Misuse};

/// The field in which `--explain` names the file or peer of a wait.
pub const WAIT_OBJECT: &str = "object";

#[derive(Clone, Debug, Default, clap::Args)]
pub struct RequestOptions {
    /// Keep only the whole requests in which some span or event satisfies EXPR, as in 'duration > 20ms || status >= 500'
    #[arg(long = "where", value_name = "EXPR", value_parser = ust_filter::parse, allow_hyphen_values = true)]
    pub condition: Option<Expr>,
    /// Take each span of this name for a request of its own [default: the outermost spans]
    #[arg(long = "request", value_name = "MARKER")]
    pub roots: Vec<String>,
}

impl RequestOptions {
    /// For a recording, in which only markers are spans.
    pub fn root_markers(&self) -> Result<Vec<String>, Misuse> {
        self.roots.iter().map(|root| words::marker(root).map_err(Misuse)).collect()
    }
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Redaction {
    /// Hide the values of the fields of this name, in any case; `*` stands for any text
    #[arg(long = "redact", value_name = "FIELD", value_delimiter = ',', value_parser = words::field)]
    pub fields: Vec<String>,
}

impl Redaction {
    /// A misspelt name would let the secret through, so the user is told of each that names no field.
    /// `owner` says whose the fields are, as in "the trace".
    pub fn warnings<'a>(
        &self,
        fields: impl Iterator<Item = &'a str> + Clone,
        owner: &str,
    ) -> Vec<String> {
        let idle = self
            .fields
            .iter()
            .filter(|&it| !fields.clone().any(|name| redacts(std::slice::from_ref(it), name)));
        let warning = |pattern: &String| {
            let hint = ust_filter::nearest::hint(pattern, fields.clone());
            format!("--redact {pattern:?} names no field of {owner}{hint}")
        };
        idle.map(warning).collect()
    }

    pub fn check(&self, requests: &RequestOptions) -> Result<()> {
        let mut named = requests.condition.iter().flat_map(Expr::fields).map(|field| field.0);
        let is_fact = |name: &str| ["duration", "outcome", "trace_id", "marker"].contains(&name);
        match named.find(|name| !is_fact(name) && redacts(&self.fields, name)) {
            Some(name) => {
                Err(Misuse(format!("--where cannot test {name:?}, since --redact hides it")).into())
            }
            None => Ok(()),
        }
    }
}

/// What a recording is to hold: which requests, levels and values.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct ContentOptions {
    #[command(flatten)]
    pub requests: RequestOptions,
    /// Leave out the markers that matter less: error, warn, info, debug or trace. Those with no level stay
    #[arg(long, value_parser = level)]
    level: Option<u8>,
    #[command(flatten)]
    pub redaction: Redaction,
}

fn level(text: &str) -> Result<u8, String> {
    let name = text.to_lowercase().replace("warning", "warn");
    let place = LEVELS.iter().position(|level| *level == name);
    place
        .map(|place| place as u8 + 1)
        .ok_or_else(|| format!("the levels are {}", LEVELS.join(", ")))
}

impl ContentOptions {
    /// Puts the options that were given into a trace's spec, which has its other options already.
    pub fn apply(&self, spec: &mut Spec, config: &mut OutputConfig) -> Result<()> {
        let (RequestOptions { condition, roots }, redacted) =
            (&self.requests, &self.redaction.fields);
        let is_change = self.level.is_some_and(|level| spec.level != Some(level))
            || !(redacted.is_empty() || *redacted == spec.redacted);
        ensure!(
            !is_change || !config.begun,
            "the trace has begun to write, so its --level and --redact cannot change; destroy it first"
        );
        spec.level = self.level.or(spec.level);
        if !redacted.is_empty() {
            spec.redacted.clone_from(redacted);
        }
        config.sampler.redacts_objects = redacts(&spec.redacted, WAIT_OBJECT);
        Redaction { fields: spec.redacted.clone() }.check(&self.requests)?;
        config.condition = condition.as_ref().map(|it| it.text.clone()).or(config.condition.take());
        if !roots.is_empty() {
            config.request_roots = self.requests.root_markers()?;
        }
        let settings = &spec.settings;
        let misuse = match &config.condition {
            None if !roots.is_empty() => "--request says what --where keeps, so it needs --where",
            Some(_) if settings.mode() == Mode::Overwrite => {
                "--where judges requests as they end, and a flight recorder reads none; leave out --mode overwrite and --trigger"
            }
            Some(_) if settings.every > 1 || settings.rate > 0 => {
                "--where needs every event of every request; leave out --every and --rate"
            }
            _ => return Ok(()),
        };
        Err(Misuse(misuse.to_owned()).into())
    }
}
