//! The list of commands.

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use ust_consumerd::daemon::{self, Socket};

use crate::record::{self, rescue};
use crate::{control, import, profile, read, tail, top};

/// Record, control and explain ust traces
#[derive(Debug, Parser)]
#[command(name = "ustctl", version)]
#[command(after_help = "Example:\n  ustctl record -- ./app\n  ustctl view")]
pub struct Cli {
    /// The daemon's socket [default: $UST_DAEMON_SOCKET, or one for the user]
    #[arg(short, long, global = true, display_order = 100)]
    socket: Option<OsString>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Record a command or running processes, and their children
    #[command(
        after_help = "Example:\n  ustctl record -- ./app --port 80\n  ustctl record -e 'db/*' --duration 10s -p 4121"
    )]
    Record(Box<record::Record>),
    /// Print events as they happen
    #[command(after_help = "Example:\n  ustctl tail -e 'http/*' --where 'status >= 500' -p 4121")]
    Tail(tail::Tail),
    /// Show the hottest functions and the busiest markers, live
    #[command(after_help = "Example:\n  ustctl top -p 4121")]
    Top(top::Top),
    #[command(flatten)]
    Read(read::Command),
    /// Rank functions by their samples, and by their calls where instrumented
    #[command(after_help = "Example:\n  ustctl profile --by-total -n 10 ./trace")]
    Profile(profile::Profile),
    /// Turn another tracer's CTF, such as LTTng's, into a trace that the readers open
    #[command(after_help = "Example:\n  ustctl import lttng-traces/my-session -o my-trace")]
    Import(import::Import),
    #[command(flatten)]
    Control(control::Command),
    /// Run as ust-consumerd, with its options
    #[command(name = daemon::client::SUBCOMMAND, disable_help_flag = true)]
    #[command(after_help = "Example:\n  ustctl consumerd --daemonize")]
    Consumerd {
        /// The options of ust-consumerd, which `ustctl consumerd --help` lists
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        options: Vec<OsString>,
    },
    #[command(name = rescue::SUBCOMMAND, hide = true)]
    Rescue,
}

impl Cli {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Command::Record(command) => return command.run(),
            Command::Tail(command) => return command.run(),
            Command::Top(command) => return command.run(),
            Command::Read(command) => return command.run(),
            Command::Profile(command) => command.run()?,
            Command::Import(command) => command.run()?,
            Command::Control(command) => command.run(&Socket::choose(self.socket.as_deref()))?,
            Command::Consumerd { options } => {
                let mut arguments = vec!["ust-consumerd".into()];
                if let Some(socket) = self.socket {
                    arguments.extend(["--socket".into(), socket]);
                }
                arguments.extend(options);
                return Ok(daemon::main(arguments));
            }
            Command::Rescue => rescue::run()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
