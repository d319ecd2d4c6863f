//! `ustctl view`: a line for each event, or a tree for each request.

use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use anyhow::Context;
use ust_abi::filter::Expr;
use ust_analysis::{CallsAs, Scan, samples};
use ust_ctf::Event;
use ust_filter as filter;
use ust_requests::Tracked;

use super::choice::Choice;
use super::event_filter::EventFilter;
use super::input::{self, Input};
use super::tree::Trees;
use crate::render::Renderer;

/// As much as a pipe holds.
const BATCH: usize = 64 << 10;

#[derive(Debug, Default, clap::Args)]
#[command(
    after_help = "Example:\n  ustctl view my-trace -e 'db/*' --since 1.5s\n  ustctl view my-trace --tree --where 'id == 137'"
)]
pub struct View {
    /// Traces, or folders of traces, to merge [default: the latest trace]
    #[arg(value_name = "DIR")]
    pub dirs: Vec<PathBuf>,
    #[command(flatten)]
    pub choice: Choice,
    /// Hide the events, and whole spans, that have EXPR's fields and fail it. Markers that lack its fields pass; see --where
    #[arg(long, value_name = "EXPR", value_parser = filter::parse, allow_hyphen_values = true)]
    pub filter: Option<Expr>,
    /// Print each request as an indented tree, with its threads
    #[arg(long, conflicts_with = "json")]
    pub tree: bool,
    /// Print a JSON object for each event
    #[arg(long)]
    pub json: bool,
}

impl View {
    pub fn run(self) -> anyhow::Result<()> {
        let calls = if self.tree { CallsAs::Spans } else { CallsAs::Events };
        let mut input = Input::open_whole(&self.dirs, &self.choice, calls)?;
        let choice = input.choice.clone();
        choice.misspellings(&input).into_iter().for_each(input::note);
        choice.apply(&mut input)?;
        if self.tree && choice.requests.condition.is_none() {
            choice.find_requests(&mut input)?;
        }
        let event_filter = self.filter.as_ref().map(|expr| EventFilter::new(expr, &mut input.scan));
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
        if self.tree {
            let mut trees = Trees::new(&catalog);
            let rest =
                show(scan, event_filter, |event, tracked, out| trees.add(event, tracked, out))?;
            return trees.finish(rest, &mut io::stdout().lock());
        }
        let trace_contexts = input::trace_contexts(&catalog);
        let names_functions = catalog.journals().iter().any(|it| !it.locations.is_empty());
        let mut renderer = Renderer::for_stdout(self.json);
        let rest = show(scan, event_filter, |event, tracked, out| {
            renderer.line(event, tracked, &trace_contexts[event.trace], out);
            if names_functions && let Some(function) = samples::function_of(&catalog, event) {
                renderer.add_function(function, out);
            }
        })?;
        io::stdout().write_all(&rest)
    }
}

/// Prints what `render` makes of each event that is to be shown. Returns the text that is left.
fn show(
    scan: &mut Scan,
    event_filter: &mut Option<EventFilter>,
    mut render: impl FnMut(&Event, &Tracked, &mut Vec<u8>),
) -> io::Result<Vec<u8>> {
    let catalog = scan.catalog();
    let selected = Vec::from_iter(catalog.markers().map(|(marker, _)| scan.is_selected(marker)));
    let (mut stdout, mut text) = (io::stdout().lock(), Vec::with_capacity(2 * BATCH));
    scan.track(|event, tracked, is_selected| {
        let passes =
            |it: &mut EventFilter| selected[catalog.meaning(event).0.index()] && it.passes(event);
        if event_filter.as_mut().is_none_or(passes) && is_selected {
            render(event, tracked, &mut text);
            if text.len() >= BATCH {
                stdout.write_all(&text)?;
                text.clear();
            }
        }
        io::Result::Ok(())
    })?;
    Ok(text)
}

/// A bar would be drawn through the events, or through a pager that shows them.
fn stdout_may_be_on_screen() -> bool {
    let stdout = io::stdout();
    let metadata =
        stdout.as_fd().try_clone_to_owned().and_then(|fd| std::fs::File::from(fd).metadata());
    stdout.is_terminal() || metadata.is_ok_and(|metadata| metadata.file_type().is_fifo())
}
