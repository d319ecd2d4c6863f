//! Which markers a user asked for, and whether there are such markers.

use anyhow::{Result, bail};
use ust_abi::catalog::{Form, Site};
use ust_abi::filter::Expr;
use ust_abi::pattern::{glob, is_internal};
use ust_abi::spec::{Action, Rule};
use ust_filter::nearest;
use ust_filter::{self as filter, Marker, Reach, Trigger};

use crate::content::{ContentOptions, WAIT_OBJECT};
use crate::words;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Selection {
    /// Record these markers; `*` stands for any text [default: all]
    #[arg(short = 'e', long = "event", value_name = "MARKER", value_parser = words::marker)]
    pub markers: Vec<String>,
    /// Leave these markers out
    #[arg(short = 'x', long = "exclude", value_name = "MARKER", value_parser = words::marker)]
    pub excluded: Vec<String>,
    /// Keep only the hits for which EXPR holds, as in 'rows > 100'. Markers that lack its fields pass; see --where
    #[arg(long, value_name = "EXPR", value_parser = filter::parse, allow_hyphen_values = true)]
    pub filter: Option<Expr>,
    /// Accept markers and fields that the process has yet to load
    #[arg(long)]
    pub pending: bool,
}

/// The other options that name markers or fields.
#[derive(Default)]
pub struct Mentions {
    pub triggers: Vec<Trigger>,
    pub content: ContentOptions,
}

impl Mentions {
    pub fn is_empty(&self) -> bool {
        let ContentOptions { requests, redaction, .. } = &self.content;
        self.triggers.is_empty() && requests.condition.is_none() && redaction.fields.is_empty()
    }

    /// Of `--redact`. A field may come with a library that is loaded later, so these are no errors.
    pub fn warnings(&self, sites: &[&Site], owner: &str) -> Vec<String> {
        let fields = sites.iter().flat_map(|site| &site.fields).map(|field| field.name.as_str());
        self.content.redaction.warnings(fields.chain([WAIT_OBJECT]), owner)
    }
}

fn fits(pattern: &str, site: &Site) -> bool {
    glob(pattern.as_bytes(), site.name.as_bytes())
}

impl Selection {
    pub fn rules(&self) -> Vec<Rule> {
        let all = ["*".to_owned()];
        let enabled = if self.markers.is_empty() { &all[..] } else { &self.markers };
        let enabled = enabled.iter().map(|pattern| Rule {
            filter: self.filter.clone(),
            ..Rule::new(Action::Enable, pattern)
        });
        enabled
            .chain(self.excluded.iter().map(|pattern| Rule::new(Action::Disable, pattern)))
            .collect()
    }

    fn selects(&self, site: &Site) -> bool {
        (self.markers.is_empty() || self.markers.iter().any(|pattern| fits(pattern, site)))
            && !self.excluded.iter().any(|pattern| fits(pattern, site))
    }

    /// Whether [`Selection::check`] could find anything amiss.
    pub fn needs_checking(&self, mentions: &Mentions) -> bool {
        let names_markers = !(self.markers.is_empty() && self.excluded.is_empty());
        names_markers || self.filter.is_some() || !mentions.is_empty()
    }

    /// `owner` says whose the sites are, as in "process 12".
    pub fn check(&self, mentions: &Mentions, sites: &[&Site], owner: &str) -> Result<()> {
        let (triggers, requests) = (&mentions.triggers, &mentions.content.requests);
        let late = Vec::from_iter(sites.iter().copied().filter(|site| site.form == Form::Late));
        let sites = Vec::from_iter(sites.iter().copied().filter(|site| site.form.is_listed()));
        let check = |expr: &Expr, reach, sites: Vec<&Site>| {
            let markers = sites.iter().map(|site| Marker::of_site(site));
            let markers = markers.chain(late.iter().map(|site| Marker::of_site(site)));
            filter::check(expr, reach, markers, self.pending)
        };
        let roots = requests.root_markers()?;
        let patterns = self
            .markers
            .iter()
            .chain(&self.excluded)
            .chain(&roots)
            .map(String::as_str)
            .chain(triggers.iter().map(Trigger::pattern));
        for pattern in patterns.filter(|it| !self.pending && !is_internal(it.as_bytes())) {
            if !sites.iter().any(|site| fits(pattern, site)) {
                let hint = nearest::hint(pattern, sites.iter().map(|site| site.name.as_str()));
                bail!("{owner} has no marker {pattern:?}{hint}");
            }
        }
        let selected = || sites.iter().copied().filter(|site| self.selects(site));
        if let Some(expr) = &self.filter {
            check(expr, Reach::Fields, selected().collect())?;
        }
        if let Some(expr) = &requests.condition {
            check(expr, Reach::Requests, selected().collect())?;
        }
        for trigger in triggers {
            let watched = || selected().filter(|site| fits(trigger.pattern(), site));
            if !self.pending && watched().next().is_none() {
                bail!(
                    "the trigger's marker {:?} is not being recorded, so it could never fire",
                    trigger.pattern()
                );
            }
            if let Some(expr) = trigger.condition() {
                check(expr, Reach::Spans, watched().collect())?;
            }
        }
        Ok(())
    }

    /// The same, for the markers that the segments have now. Returns [`Mentions::warnings`].
    pub fn check_segments<'a>(
        &self,
        mentions: &Mentions,
        segments: impl Iterator<Item = &'a ust_control::Segment>,
        owner: &str,
    ) -> Result<Vec<String>> {
        if !self.needs_checking(mentions) {
            return Ok(Vec::new());
        }
        let catalogs: Vec<_> = segments.map(|segment| (segment, segment.catalog())).collect();
        let check = |is_wanted: &dyn Fn(&[u8]) -> bool| {
            let sites = Vec::from_iter(catalogs.iter().flat_map(|(segment, catalog)| {
                segment.markers_named(catalog, is_wanted).map(|it| it.1).chain(catalog.late_sites())
            }));
            self.check(mentions, &sites, owner).map(|()| mentions.warnings(&sites, owner))
        };
        // Most checks need only the markers that they name, which may be few among thousands.
        let is_named =
            |name: &[u8]| self.markers.iter().any(|pattern| glob(pattern.as_bytes(), name));
        if self.markers.is_empty() || !mentions.content.redaction.fields.is_empty() {
            check(&|_| true)
        } else {
            check(&is_named).or_else(|_| check(&|_| true))
        }
    }
}
