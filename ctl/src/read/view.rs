//! `ustctl view`: a line for each event.

use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use anyhow::Context;
use ust_abi::filter::Expr;
use ust_analysis::{Scan, samples};
use ust_filter as filter;

use super::event_filter::EventFilter;
use super::input::{self, Input};
use super::when::TimeRange;
use crate::plain::Plain;
use crate::render::Renderer;
use crate::words;

/// As much as a pipe holds.
const BATCH: usize = 64 << 10;

#[derive(Debug, Default, clap::Args)]
#[command(after_help = "Example:\n  ustctl view my-trace -e 'db/*' --since 1.5s")]
pub struct View {
    /// Traces, or folders of traces, to merge [default: the latest trace]
    #[arg(value_name = "DIR")]
    pub dirs: Vec<PathBuf>,
    /// Show only these markers; `*` stands for any text
    #[arg(short = 'e', long = "event", value_name = "MARKER", value_parser = words::marker)]
    pub markers: Vec<String>,
    /// Show only the events, and whole spans, for which EXPR holds; it may test `duration` and `interval`
    #[arg(long, value_name = "EXPR", value_parser = filter::parse, allow_hyphen_values = true)]
    pub filter: Option<Expr>,
    #[command(flatten)]
    pub range: TimeRange,
    /// Print a JSON object for each event
    #[arg(long)]
    pub json: bool,
}

impl View {
    pub fn run(self) -> anyhow::Result<()> {
        let mut input = Input::open(&self.dirs)?;
        let catalog = input.scan.catalog();
        self.markers.iter().filter_map(|it| input::misspelling(&catalog, it)).for_each(input::note);
        let event_filter = self
            .filter
            .as_ref()
            .map(|expr| EventFilter::new(expr, &self.markers, input.scan.reader()));
        let mut event_filter = event_filter.transpose()?;
        let printed = if stdout_may_be_on_screen() {
            self.print(&mut input.scan, &mut event_filter)
        } else {
            input.with_progress(|scan| self.print(scan, &mut event_filter))
        };
        printed.context("cannot write the events")?;
        event_filter.iter().for_each(EventFilter::note_limit);
        input.note_losses();
        input.close()
    }

    fn print(&self, scan: &mut Scan, event_filter: &mut Option<EventFilter>) -> io::Result<()> {
        let catalog = scan.catalog();
        let wanted: Vec<_> =
            catalog.markers().map(|(_, name)| input::selects(&self.markers, name)).collect();
        let windows = self.range.windows(&catalog);
        let trace_contexts = input::trace_contexts(&catalog);
        let names_functions =
            !self.json && catalog.journals().iter().any(|it| !it.locations.is_empty());
        let mut renderer = Renderer::for_stdout(self.json);
        let (mut stdout, mut lines) = (io::stdout().lock(), Vec::with_capacity(2 * BATCH));
        scan.try_pass(|event| {
            if wanted[catalog.meaning(event).0.index()]
                && event_filter.as_mut().is_none_or(|event_filter| event_filter.passes(event))
                && windows[event.trace].contains(&event.ts.into())
            {
                renderer.line(event, &trace_contexts[event.trace], &mut lines);
                if names_functions && let Some(function) = samples::function_of(&catalog, event) {
                    lines.pop();
                    writeln!(lines, " in {}", Plain(function))?;
                }
                if lines.len() >= BATCH {
                    stdout.write_all(&lines)?;
                    lines.clear();
                }
            }
            io::Result::Ok(())
        })?;
        stdout.write_all(&lines)
    }
}

/// A bar would be drawn through the events, or through a pager that shows them.
fn stdout_may_be_on_screen() -> bool {
    let stdout = io::stdout();
    let metadata =
        stdout.as_fd().try_clone_to_owned().and_then(|fd| std::fs::File::from(fd).metadata());
    stdout.is_terminal() || metadata.is_ok_and(|metadata| metadata.file_type().is_fifo())
}
