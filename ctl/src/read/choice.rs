//! The options by which every reader chooses its events.

use anyhow::{Result, anyhow, bail};
use ust_abi::pattern::glob;
use ust_analysis::Catalog;
use ust_analysis::limits::{SELECTED_REQUESTS, TooMany};
use ust_analysis::pairing::Pair;
use ust_ctf::Role;
use ust_filter::{Marker, Reach};

use super::input::{self, Input, note};
use super::when::TimeRange;
use crate::content::{Redaction, RequestOptions};
use crate::render::units::Count;
use crate::words::{self, Misuse};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Choice {
    /// Take only these markers, or the calls of these functions; `*` stands for any text
    #[arg(short = 'e', long = "event", value_name = "MARKER")]
    pub markers: Vec<String>,
    /// Make a span of each BEGIN event and the END that agrees with it on the field KEY, or else is of its thread
    #[arg(long = "pair", value_name = "BEGIN..END[:KEY]", value_parser = super::pairs::parse)]
    pub pairs: Vec<Pair>,
    #[command(flatten)]
    pub requests: RequestOptions,
    #[command(flatten)]
    pub range: TimeRange,
    #[command(flatten)]
    pub redaction: Redaction,
}

impl Choice {
    /// With each name as the traces spell it. Only they can tell a function's from a marker's.
    pub fn spelt_for(&self, catalog: &Catalog) -> Result<Self, Misuse> {
        let is_called = |pattern: &String| {
            let fits = |function| glob(pattern.as_bytes(), catalog.name(function).as_bytes());
            catalog.called_functions().any(fits)
        };
        let mut spelt = self.clone();
        for name in spelt.markers.iter_mut().chain(&mut spelt.requests.roots) {
            let of_function = [name.clone(), format!("{name}(*")].into_iter().find(is_called);
            *name = match (of_function, words::marker(name)) {
                (Some(pattern), _) | (None, Ok(pattern)) => pattern,
                // It is reported as any other name that the traces lack.
                _ if catalog.called_functions().next().is_some() => continue,
                (None, Err(why)) => return Err(Misuse(why)),
            };
        }
        Ok(spelt)
    }

    /// Whether it may leave events out.
    pub fn selects(&self) -> bool {
        !self.markers.is_empty() || self.requests.condition.is_some() || self.range.is_given()
    }

    /// What to say of each `-e` that names none of the traces' markers.
    pub fn misspellings(&self, input: &Input) -> Vec<String> {
        self.markers.iter().filter_map(|it| input::misspelling(&input.scan.catalog(), it)).collect()
    }

    /// Has the scan show only what was chosen.
    pub fn apply(&self, input: &mut Input) -> Result<()> {
        let catalog = input.scan.catalog();
        let spans = || catalog.classes().map(|it| it.1).filter(|class| class.role == Role::Begin);
        for root in &self.requests.roots {
            if !spans().any(|class| input::selects(std::slice::from_ref(root), &class.name)) {
                let hint = ust_filter::nearest::hint(root, spans().map(|class| &*class.name));
                bail!("the trace has no span {root:?}{hint}");
            }
        }
        let fields = catalog.classes().flat_map(|(_, class)| {
            class.fields.iter().filter(|field| ust_analysis::can_redact(class, field))
        });
        let fields = Vec::from_iter(fields.map(|field| &*field.name));
        for warning in self.redaction.warnings(fields.iter().copied(), "the trace") {
            note(format_args!("warning: {warning}"));
        }
        if let Some(condition) = &self.requests.condition {
            self.redaction.check(&self.requests)?;
            let markers = catalog.classes().filter_map(|(_, class)| Marker::of_class(class));
            ust_filter::check(condition, Reach::Requests, markers, false)?;
            self.find_requests(input)?;
        }
        if !self.markers.is_empty() {
            input.scan.select_markers(|name| input::selects(&self.markers, name));
        }
        if self.range.is_given() {
            let windows = self.range.windows(&catalog);
            let is_reversed = windows.iter().all(|window| window.is_empty());
            input.scan.select_times(windows);
            if is_reversed {
                note("--since is later than --until, so no event is chosen");
            } else if input.scan.reader().bytes_of(&input.scan.selected_times()) == 0 {
                note("the trace has no event in the chosen time");
            }
        }
        Ok(())
    }

    pub fn find_requests(&self, input: &mut Input) -> Result<()> {
        let RequestOptions { condition, roots } = &self.requests;
        let found = input.with_progress(|scan| scan.select_requests(condition.as_ref(), roots));
        let found = found.map_err(|TooMany| {
            anyhow!(
                "more than {} requests satisfy --where; make it narrower",
                Count(SELECTED_REQUESTS as u64)
            )
        })?;
        for name in found.wrappers {
            note(format_args!(
                "took each span within {name} for a request; --request {name} keeps it whole"
            ));
        }
        if condition.is_some() && !found.has_match {
            note("nothing satisfies --where");
        }
        Ok(())
    }
}
