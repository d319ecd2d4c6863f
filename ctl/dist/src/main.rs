//! Writes the commands' man pages and shell completions into a `share` folder, from their `--help`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Command, Parser};
use clap_complete::{Shell, generate};

/// Write ust's man pages and shell completions
#[derive(Parser)]
struct Options {
    /// The `share` folder of a prefix
    share: PathBuf,
}

fn main() -> Result<()> {
    let share = Options::parse().share;
    for mut command in ustctl::command_lines() {
        let name = command.get_name().to_owned();
        for (shell, path) in [
            (Shell::Bash, format!("bash-completion/completions/{name}")),
            (Shell::Zsh, format!("zsh/site-functions/_{name}")),
            (Shell::Fish, format!("fish/vendor_completions.d/{name}.fish")),
        ] {
            let mut script = Vec::new();
            generate(shell, &mut command.clone(), &name, &mut script);
            write(&share.join(path), &script)?;
        }
        command = command.disable_help_subcommand(true);
        command.build();
        write_pages(&share.join("man/man1"), &command)?;
    }
    Ok(())
}

/// A page for the command, and one for each of its subcommands.
fn write_pages(folder: &Path, command: &Command) -> Result<()> {
    let source = concat!("ust ", env!("CARGO_PKG_VERSION"));
    let (page, mut text) = (clap_mangen::Man::new(command.clone()).source(source), Vec::new());
    page.render(&mut text)?;
    write(&folder.join(page.get_filename()), &text)?;
    let mut shown = command.get_subcommands().filter(|command| !command.is_hide_set());
    shown.try_for_each(|command| write_pages(folder, command))
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let written =
        path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, bytes));
    written.with_context(|| format!("cannot write {path:?}"))
}
