//! `ustctl open`: serves a trace on loopback, and points the Perfetto UI at it.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use tiny_http::{Header, Method, Request, Response, Server};
use uuid::Uuid;

use super::export::perfetto;
use super::input::{Input, note};

/// The UI's content security policy lets it fetch from no other port of loopback.
const UI_PORT: u16 = 9001;

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  ustctl open my-trace")]
pub struct Open {
    /// Traces, or folders of traces, to merge [default: the latest trace]
    #[arg(value_name = "DIR")]
    dirs: Vec<PathBuf>,
    #[command(flatten)]
    choice: super::choice::Choice,
    /// Where the Perfetto UI is, such as a copy of your own
    #[arg(long, value_name = "URL", default_value = "https://ui.perfetto.dev", value_parser = Ui::parse)]
    ui: Ui,
    /// The port to serve the trace on; the UI in the browser must reach it as port 9001
    #[arg(long, default_value_t = UI_PORT)]
    port: u16,
    /// Only print the link
    #[arg(long)]
    no_browser: bool,
}

#[derive(Clone, Debug)]
struct Ui {
    page: String,
    /// Lets pages of the UI's origin, and no others, read the trace.
    permission: Header,
}

impl Ui {
    fn parse(text: &str) -> Result<Self, &'static str> {
        const ADVICE: &str = "give a URL that begins with http:// or https://";
        let page = text.split('#').next().unwrap_or_default();
        let (scheme, rest) =
            page.split_once("://").filter(|it| ["http", "https"].contains(&it.0)).ok_or(ADVICE)?;
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        let origin = format!("{scheme}://{}", host.to_ascii_lowercase());
        let permission =
            Header::from_bytes("Access-Control-Allow-Origin", &*origin).map_err(|()| ADVICE)?;
        Ok(Self { page: format!("{origin}/{path}"), permission })
    }
}

impl Open {
    pub fn run(self) -> anyhow::Result<()> {
        let mut input = Input::open(&self.dirs, &self.choice, ust_analysis::CallsAs::Spans)?;
        let server = Server::http((Ipv4Addr::LOCALHOST, self.port)).map_err(|error| {
            anyhow!(
                "cannot serve on port {}: {error}; is another `ustctl open` running?",
                self.port
            )
        })?;
        let export = export(&mut input).context("cannot write the timeline to a temporary file")?;
        input.note_losses();
        // What could be read is still worth a look.
        input.close().unwrap_or_else(|damage| note(format_args!("warning: {damage}")));

        // Every user of the machine can reach the port, so the path is a secret.
        let path = format!("/{}/trace.pftrace", Uuid::new_v4().simple());
        let link = format!("{}#!/?url=http://{}{path}", self.ui.page, server.server_addr());
        writeln!(io::stdout(), "{link}")?;
        note("serving the trace to that page, until Ctrl-C");
        if !self.no_browser
            && let Err(error) = opener::open_browser(&link)
        {
            note(format_args!("cannot start a browser ({error}); open the link yourself"));
        }
        for request in server.incoming_requests() {
            // A browser that hangs up has only given up on this request.
            _ = self.answer(request, &path, &export);
        }
        Ok(())
    }

    fn answer(&self, request: Request, path: &str, export: &File) -> io::Result<()> {
        if request.url() != path || !matches!(request.method(), Method::Get | Method::Head) {
            return request.respond(Response::empty(404));
        }
        let from_its_start = File::open(format!("/proc/self/fd/{}", export.as_raw_fd()))?;
        // With its length, the UI can show progress.
        let response = Response::from_file(from_its_start).with_chunked_threshold(usize::MAX);
        request.respond(response.with_header(self.ui.permission.clone()))
    }
}

fn export(input: &mut Input) -> io::Result<File> {
    let mut out = BufWriter::new(tempfile::tempfile()?);
    input.with_progress(|scan| perfetto::write(scan, &mut out))?;
    Ok(out.into_inner()?)
}
