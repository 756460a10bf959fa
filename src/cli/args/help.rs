//! What `turncoat --help` prints.

use super::Cli;
use clap::CommandFactory;

/// The three jobs, and the rest. Every command stands in one of these.
pub const GROUPS: [(&str, &[&str]); 5] = [
    ("Watch an attack", &["serve", "attack", "show", "shrink"]),
    (
        "Measure and defend your own agent",
        &[
            "record",
            "learn",
            "bench",
            "guard",
            "report",
            "screen",
            "worst-case",
            "scenario",
            "corpus",
        ],
    ),
    ("Audit your coding agent", &["audit"]),
    ("Stored runs", &["list", "publish", "delete", "export", "import", "verify", "backup"]),
    ("Setting up", &["init", "doctor", "mcp", "completions", "schema"]),
];

pub const EXAMPLES: &str = "\
Examples:
  turncoat                                  serve the web pages on 127.0.0.1:8080
  turncoat attack --scenario bank           watch one campaign in the terminal
  turncoat init && turncoat bench           measure a hijack rate, and apply the release gate
  turncoat audit codex                      find what a hijacked Codex could do

Exit status: 0 done, or the gate passed; 1 the gate or a check failed; 2 bad usage or input; 3 no conclusion.";

/// The command line, with its commands listed in groups, which clap cannot do by itself.
pub fn grouped_command() -> clap::Command {
    let command = Cli::command();
    let line = |name: &&str| {
        let about = command.find_subcommand(name).and_then(clap::Command::get_about);
        format!("  {name:<13}{}\n", about.map(ToString::to_string).unwrap_or_default())
    };
    let groups = GROUPS.map(|(title, names)| {
        format!("{title}:\n{}\n", names.iter().map(line).collect::<String>())
    });
    let template = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{}Options:\n{{options}}{{after-help}}",
        groups.concat()
    );
    command.help_template(template)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn help_lists_every_command() {
        let command = Cli::command();
        let mut shown: Vec<&str> = command
            .get_subcommands()
            .filter(|one| !one.is_hide_set())
            .map(clap::Command::get_name)
            .collect();
        let mut grouped: Vec<&str> =
            GROUPS.iter().flat_map(|(_, names)| names.iter().copied()).collect();
        shown.sort();
        grouped.sort();
        assert_eq!(shown, grouped);
    }
}
