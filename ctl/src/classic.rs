//! Translates the command lines of UST, the original tracer, into today's.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use crate::home;

/// Verbs that UST spelt as options, and whether each takes a word before its PIDs.
const VERBS: [(&str, bool); 13] = [
    ("list-markers", false),
    ("enable-marker", true),
    ("disable-marker", true),
    ("create-trace", false),
    ("alloc-trace", false),
    ("start-trace", false),
    ("stop-trace", false),
    ("destroy-trace", false),
    ("force-switch", false),
    ("set-subbuf-size", true),
    ("set-subbuf-num", true),
    ("get-subbuf-size", true),
    ("get-subbuf-num", true),
];

/// `ustctl --enable-marker CHANNEL/MARKER PID...` is a command for each PID. Any other command
/// line is given back as it is.
pub fn modernize(arguments: Vec<OsString>) -> Vec<Vec<OsString>> {
    let option =
        arguments.get(1).and_then(|word| word.to_str()?.strip_prefix("--")).unwrap_or_default();
    let (option, attached) =
        option.split_once('=').map_or((option, None), |(option, word)| (option, Some(word)));
    let option = if option == "force-subbuf-switch" { "force-switch" } else { option };
    let Some(&(verb, takes_word)) = VERBS.iter().find(|verb| verb.0 == option) else {
        return vec![arguments];
    };
    let mut pids = arguments[2..].iter().cloned();
    let extra = match verb {
        "list-markers" => Some("--classic".into()),
        _ if takes_word => attached.map(OsString::from).or_else(|| pids.next()),
        _ => None,
    };
    let head = [
        arguments[0].clone(),
        if verb == "force-switch" { "force-subbuf-switch" } else { verb }.into(),
    ];
    let commands: Vec<_> =
        pids.map(|pid| head.iter().cloned().chain([pid]).chain(extra.clone()).collect()).collect();
    if commands.is_empty() { vec![head.to_vec()] } else { commands }
}

/// Record every marker of a command: a front on `ustctl record`
#[derive(Debug, Parser)]
#[command(name = "usttrace", version)]
#[command(after_help = "Example:\n  usttrace -o trace ./app --port 80")]
pub struct Usttrace {
    /// Also record calls of malloc, free and their relatives
    #[arg(short = 'm')]
    malloc: bool,
    /// Preload libust.so
    #[arg(short = 'l')]
    libust: bool,
    /// Follow forks, as is always done
    #[arg(short = 'f')]
    forks: bool,
    /// Each sub-buffer's size
    #[arg(short = 'S', value_name = "SIZE")]
    subbuf_size: Option<String>,
    /// The number of sub-buffers
    #[arg(short = 'N', value_name = "COUNT")]
    subbuf_num: Option<String>,
    /// Write the trace to DIR
    #[arg(short = 'o', value_name = "DIR")]
    output: Option<PathBuf>,
    /// Print the latest trace's path
    #[arg(short = 'W')]
    latest: bool,
    /// The command to run, and its arguments
    #[arg(value_name = "CMD", trailing_var_arg = true, required_unless_present = "latest")]
    command: Vec<OsString>,
}

pub fn usttrace(arguments: Vec<OsString>) -> ExitCode {
    // The daemon and the rescuer are this same program, run again under these names.
    if arguments.first().is_some_and(|name| name == "ustctl") {
        return crate::main(arguments);
    }
    let given = Usttrace::parse_from(arguments);
    let mut record: Vec<OsString> = vec!["ustctl".into(), "record".into()];
    for (flag, is_given) in [("--malloc", given.malloc), ("--libust", given.libust)] {
        if is_given {
            record.push(flag.into());
        }
    }
    for (option, value) in [
        ("--subbuf-size", given.subbuf_size.map(OsString::from)),
        ("--subbuf-num", given.subbuf_num.map(OsString::from)),
        ("--output", given.output.clone().map(OsString::from)),
    ] {
        if let Some(value) = value {
            record.extend([option.into(), value]);
        }
    }
    let has_command = !given.command.is_empty();
    let status = if has_command {
        crate::main([record, vec!["--".into()], given.command].concat())
    } else {
        ExitCode::SUCCESS
    };
    if given.latest {
        let folder = match given.output {
            Some(folder) if has_command => Ok(folder),
            _ => home::latest_trace(),
        };
        if let Err(error) = folder.and_then(|folder| crate::plain::print_folder(&folder)) {
            return crate::fail(&error);
        }
    }
    status
}
