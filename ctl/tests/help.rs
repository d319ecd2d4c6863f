//! The `--help` of every command.

use clap::Command;

/// Calls `check` for each command that users see, with its program, itself and the words of its name.
fn each_command(mut check: impl FnMut(&Command, &Command, &[&str])) {
    for program in ustctl::command_lines() {
        check(&program, &program, &[program.get_name()]);
        for command in program.get_subcommands().filter(|command| !command.is_hide_set()) {
            assert!(!command.has_subcommands(), "this test does not go deeper");
            check(&program, command, &[program.get_name(), command.get_name()]);
        }
    }
}

#[test]
fn every_command_says_what_it_and_each_of_its_arguments_is() {
    // A default alone does not say what an argument is.
    let explains = |help: Option<&clap::builder::StyledStr>| {
        help.is_some_and(|help| !help.to_string().starts_with("[default"))
    };
    let mut unexplained = Vec::new();
    each_command(|_, command, name| {
        if !explains(command.get_about()) {
            unexplained.push(name.join(" "));
        }
        for argument in command.get_arguments() {
            if !argument.is_hide_set() && !explains(argument.get_help()) {
                unexplained.push(format!("{}: {}", name.join(" "), argument.get_id()));
            }
        }
    });
    assert!(unexplained.is_empty(), "{unexplained:#?}");
}

#[test]
fn every_command_has_an_example_that_parses() {
    let mut without_example = Vec::new();
    each_command(|program, command, name| {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let mut has_example = false;
        for line in help.lines().skip_while(|line| !line.starts_with("Example")) {
            let words = shlex::split(line).unwrap_or_default();
            if words.iter().take(name.len()).eq(name) {
                let own_words =
                    words.iter().take_while(|word| !["|", ">"].contains(&word.as_str()));
                if let Err(error) = program.clone().try_get_matches_from(own_words) {
                    panic!("{line}\n{error}");
                }
                has_example = true;
            }
        }
        if !has_example {
            without_example.push(name.join(" "));
        }
    });
    assert!(without_example.is_empty(), "{without_example:#?}");
}
