//! `ustctl export`: a trace in the formats of other viewers and engines.

mod ctf;
mod flame;
mod otlp;
mod parquet;
pub mod perfetto;

use std::io::{self, IsTerminal};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use ust_analysis::folded::Folded;
use ust_analysis::weighing::Basis;
use ust_analysis::{CallsAs, Scan};

use super::file::{is_stdout, write_file};
use super::input::{self, Input};
use crate::profile::Weighing;
use crate::render::units::Count;
use crate::words::Misuse;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// A timeline for the Perfetto UI
    Perfetto,
    /// A dataset for DuckDB, Spark and their like
    Parquet,
    /// A line for each stack of samples, or else of spans
    Folded,
    /// Those stacks as an SVG
    Flamegraph,
    /// Spans for an OpenTelemetry backend, as OTLP protobuf
    Otlp,
    /// A trace of its own in plain CTF, as a folder or as one .tar.zst
    Ctf,
}

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  ustctl export my-trace --format perfetto -o app.pftrace\n  ustctl export my-trace --format ctf --since 2s --until 3s -o stall.tar.zst"
)]
pub struct Export {
    /// Traces, or folders of traces, to merge [default: the latest trace]
    #[arg(value_name = "DIR")]
    dirs: Vec<PathBuf>,
    /// The format to write
    #[arg(long)]
    format: Format,
    /// The file to write, or - for standard output; for parquet, a folder; for ctf, a folder or a .tar.zst; for otlp, a URL too [default for otlp: from the OTEL_* variables]
    #[arg(short, long, value_name = "PATH")]
    #[arg(required_if_eq_any = ["perfetto", "parquet", "folded", "flamegraph", "ctf"].map(|it| ("format", it)))]
    output: Option<PathBuf>,
    #[command(flatten)]
    choice: super::choice::Choice,
    #[command(flatten)]
    weighing: Weighing,
}

impl Export {
    pub fn run(self) -> anyhow::Result<()> {
        if self.weighing.basis() != Basis::Samples
            && !matches!(self.format, Format::Folded | Format::Flamegraph)
        {
            bail!(Misuse(
                "--off-cpu weighs stacks, so it goes with --format folded or flamegraph".to_owned()
            ));
        }
        let client = (self.format == Format::Otlp).then(|| otlp::client(self.output.as_deref()));
        let client = client.transpose()?.flatten();
        let calls = match self.format {
            Format::Parquet | Format::Ctf => CallsAs::Events,
            _ => CallsAs::Spans,
        };
        let mut input = Input::open(&self.dirs, &self.choice, calls)?;
        self.weighing.check(&input.scan.catalog())?;
        let mut delivered = Ok(());
        if let Some(client) = client {
            delivered = otlp::send(&mut input, client);
        } else if let Some(output) = &self.output {
            self.check_output(output, &input.scan)?;
            input.with_progress(|scan| self.write(output, scan))?.into_iter().for_each(input::note);
            if !is_stdout(output) {
                input::note(format_args!("wrote {}", output.display()));
            }
        }
        input.note_losses();
        input.note_uneven_sampling();
        input.close().and(delivered)
    }

    fn check_output(&self, output: &Path, scan: &Scan) -> anyhow::Result<()> {
        if self.format == Format::Parquet {
            if is_stdout(output) || output.is_file() {
                bail!("{output:?} is not a folder, and a parquet dataset needs one");
            }
            return Ok(());
        }
        if self.format == Format::Ctf && ctf::archived_name(output).is_none() {
            return ctf::check_folder(output, scan);
        }
        if is_stdout(output) {
            let is_text = matches!(self.format, Format::Folded | Format::Flamegraph);
            ensure!(
                is_text || !io::stdout().is_terminal(),
                "this format is not text; name a file, or redirect the output"
            );
            return Ok(());
        }
        let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
        ensure!(
            !self.dirs.iter().any(|input| input.is_file() && identity(input) == identity(output)),
            "{output:?} is being read; write the export elsewhere"
        );
        let folder =
            std::path::absolute(output).ok().and_then(|it| it.parent()?.canonicalize().ok());
        let is_there = |trace: &ust_ctf::Trace| trace.dir.canonicalize().ok() == folder;
        if scan.reader().traces().iter().any(is_there) {
            bail!("CTF readers would take {output:?} for a stream; write it outside the trace");
        }
        Ok(())
    }

    /// Returns what to say of the events that the format has no place for.
    fn write(&self, output: &Path, scan: &mut Scan) -> anyhow::Result<Vec<String>> {
        let mut omissions = Vec::new();
        let written = match self.format {
            Format::Otlp => {
                let resource = crate::otlp::Resource::from_environment()?;
                write_file(output, |out| otlp::write(scan, resource, out).map(|it| omissions = it))
            }
            Format::Ctf => ctf::write(scan, &self.choice, output).map(|it| omissions = it),
            Format::Parquet => parquet::write(scan, output),
            Format::Perfetto => write_file(output, |out| perfetto::write(scan, out)),
            Format::Folded | Format::Flamegraph => {
                let folded = Folded::of(scan, self.weighing.basis());
                if folded.stacks.is_empty() {
                    bail!(
                        "the trace has no samples and no whole span; record it with --sample cpu-clock"
                    );
                }
                if folded.unfinished > 0 {
                    let spans = Count(folded.unfinished).of("unfinished span");
                    omissions
                        .push(format!("the own time of {spans} is not known, and is left out"));
                }
                let write = if self.format == Format::Folded {
                    flame::write_folded
                } else {
                    flame::write_svg
                };
                write_file(output, |out| write(&folded, out))
            }
        };
        written.map(|()| omissions).with_context(|| format!("cannot write {output:?}"))
    }
}
