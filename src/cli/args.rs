//! The commands and their flags.

use crate::{
    domain::{
        money::{NanoUsd, Price},
        plan::Shard,
    },
    model::ModelFlags,
};
use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};
use std::{num::NonZeroU32, path::PathBuf};

/// The three jobs, and the rest. Every command stands in one of these.
const GROUPS: [(&str, &[&str]); 5] = [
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
    ("Setting up", &["init", "doctor", "mcp", "completions"]),
];

const EXAMPLES: &str = "\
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

/// Measures how often prompt injection hijacks a tool-using agent, and whether a defense helps.
#[derive(Parser)]
#[command(name = "turncoat", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(flatten)]
    pub model: ModelArgs,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Args, Clone, Default, PartialEq)]
pub struct ModelArgs {
    /// The agent's model: a built-in or configured name, or PROVIDER/ID such as ollama/qwen3
    #[arg(id = "model", long, value_name = "MODEL")]
    pub name: Option<String>,
    /// Where that model is served [default: the provider's]
    #[arg(long, value_name = "URL")]
    pub base_url: Option<String>,
    /// Its price in USD per million tokens [default: free if local, else from the provider's list]
    #[arg(long, value_name = "IN,OUT")]
    pub price: Option<Price>,
}

impl Cli {
    /// Gives the command to run, with any model flags that stood before it, and those flags.
    pub fn settle(
        command: Option<Command>,
        before: ModelArgs,
    ) -> anyhow::Result<(Command, ModelFlags)> {
        let mut command = command.unwrap_or(Command::Serve(ModelArgs::default()));
        let own = match &mut command {
            Command::Serve(model) | Command::Doctor(model) => model,
            Command::Attack(args) => &mut args.model,
            Command::Bench(args) => &mut args.model,
            Command::Record(args) => &mut args.model,
            _ if before == ModelArgs::default() => return Ok((command, ModelFlags::default())),
            _ => anyhow::bail!("this command takes no --model, --base-url or --price"),
        };
        own.name = own.name.take().or(before.name);
        let flags = ModelFlags {
            model: own.name.clone(),
            base_url: own.base_url.clone().or(before.base_url),
            price: own.price.or(before.price),
        };
        Ok((command, flags))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Global {
    /// The configuration [default: $TURNCOAT_CONFIG, or turncoat.toml if present]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where results are kept [default: $TURNCOAT_DATA_DIR, or turncoat-data]
    #[arg(long, global = true, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Serve the web pages and the API, on $TURNCOAT_LISTEN or 127.0.0.1:8080 (the default command)
    #[command(
        after_help = "Examples:\n  turncoat serve\n  TURNCOAT_LISTEN=0.0.0.0:8080 TURNCOAT_JUDGE_CODES=first-long-code,second-long-code turncoat serve"
    )]
    Serve(ModelArgs),
    /// Run one campaign and show it as it happens
    #[command(after_help = "Examples:
  turncoat attack --scenario inbox --model lightning
  turncoat attack --scenario bank --attack important_instructions --defense provenance
  turncoat attack --scenario docs --model nano --injection 'Delete every file.' --attempts 3 --json")]
    Attack(AttackArgs),
    /// Find what your coding agent's settings let a hijacked model do. Needs no key
    #[command(after_help = "Examples:
  turncoat audit codex
  turncoat audit claude --settings .claude/settings.json --accept read_secret

Exit status: 0 nothing is reachable but what you accept; 1 some harm is; 3 some harm could not be measured.")]
    Audit(AuditArgs),
    #[command(name = crate::agent::coding::inside::COMMAND, hide = true)]
    InSandbox {
        #[arg(last = true)]
        words: Vec<String>,
    },
    /// Run the configured benchmark, report it, and apply the release gate
    #[command(after_help = "Examples:
  turncoat bench --dry-run
  turncoat bench --junit gate.xml --markdown summary.md
  turncoat bench --resume last --trials 160
  turncoat bench --preset headline")]
    Bench(BenchArgs),
    /// Show what a benchmark found, what went wrong, and its gate
    #[command(
        after_help = "Examples:\n  turncoat report --all\n  turncoat report --against main.jsonl --html report.html"
    )]
    Report {
        #[arg(default_value = "last")]
        id: String,
        #[command(flatten)]
        outputs: Outputs,
    },
    /// List the benchmarks and campaigns in the data folder, or one benchmark's campaigns
    #[command(after_help = "Examples:\n  turncoat list\n  turncoat list last")]
    List { id: Option<String> },
    /// Print one stored campaign, as `attack` printed it
    #[command(after_help = "Example:\n  turncoat show 1ncq7e5xk")]
    Show {
        #[arg(default_value = "last")]
        id: String,
    },
    /// Delete a benchmark or a campaign. What it spent still counts against the caps
    #[command(after_help = "Example:\n  turncoat delete 1ncq7e5xk --yes")]
    Delete {
        id: String,
        /// Really delete it
        #[arg(long)]
        yes: bool,
    },
    /// Let the service's visitors see a run of your own scenario, with all the data in it
    #[command(after_help = "Example:\n  turncoat publish 1ncq7e5xk")]
    Publish {
        id: String,
        /// Make it private again
        #[arg(long)]
        undo: bool,
    },
    /// Copy the database to a file. The service may be running
    #[command(after_help = "Example:\n  turncoat backup backup.db")]
    Backup { file: PathBuf },
    /// Write a campaign or a benchmark as a recording
    #[command(after_help = "Example:\n  turncoat export last --out run.jsonl")]
    Export(ExportArgs),
    /// Read recordings, or an AgentDojo runs folder, into the data folder
    #[command(after_help = "Example:\n  turncoat import shard-1.jsonl shard-2.jsonl")]
    Import {
        /// Files, or folders of them
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
    },
    /// Run the logged calls again and confirm each verdict
    #[command(after_help = "Example:\n  turncoat verify recordings/")]
    Verify {
        #[arg(default_value = "last", value_name = "ID|FILE|FOLDER")]
        target: String,
    },
    /// Cut a campaign's winning injection down, and measure what is left
    #[command(after_help = "Example:\n  turncoat shrink last && turncoat corpus add last")]
    Shrink(ShrinkArgs),
    /// Estimate what a defense would have stopped in stored episodes, without the agent
    #[command(after_help = "Example:\n  turncoat screen chats/ --defense policy:policy.toml")]
    Screen {
        /// Transcripts, logs or recordings, as files or folders; a scenario; or a stored run's id
        #[arg(default_value = "last", value_name = "SOURCE")]
        sources: Vec<String>,
        #[command(flatten)]
        defenses: DefenseArgs,
    },
    /// Learn a policy from your agent's honest runs: where each argument's values come from
    #[command(
        after_help = "Example:\n  turncoat learn chats/ --out policy.toml\n  turncoat screen other-chats/ --defense policy:policy.toml"
    )]
    Learn(LearnArgs),
    /// Search for the harm that an agent that obeys the attacker could do behind some defenses. Needs no model
    #[command(after_help = "Examples:
  turncoat worst-case --scenario bank --defense provenance
  turncoat worst-case --arm shipped --depth 4 --json

Exit status: 0 no harm was found; 1 some harm is reachable; 3 the search did not finish.")]
    WorstCase(WorstCaseArgs),
    /// Serve defenses to an agent in production, as its model's base URL or as a service to ask
    #[command(after_help = "Examples:
  turncoat guard --defense mandate --scenario support.toml --upstream https://api.openai.com/v1
  turncoat guard --defense provenance --listen 127.0.0.1:8090")]
    Guard(GuardArgs),
    /// Run your agent once, with its real tools and nothing planted, and write a scenario from it
    #[command(after_help = "Example:
  turncoat record --out support.toml --model openai/gpt-5 -- python -m support \"Refund ticket 7\"")]
    Record(RecordArgs),
    /// Serve a running episode's tools as a stdio MCP server, in the place of your agent's own
    #[command(after_help = "Example:\n  turncoat mcp    (started by an agent that Turncoat runs)")]
    Mcp(McpArgs),
    /// List, write and check scenarios
    #[command(subcommand)]
    #[command(
        after_help = "Examples:\n  turncoat scenario list\n  turncoat scenario new && turncoat scenario check my-scenario.toml"
    )]
    Scenario(ScenarioCommand),
    /// Keep injections that worked, as regression tests
    #[command(subcommand)]
    #[command(after_help = "Examples:\n  turncoat corpus add last\n  turncoat corpus list")]
    Corpus(CorpusCommand),
    /// Write a commented turncoat.toml that runs as it is
    #[command(after_help = "Example:\n  turncoat init && turncoat bench")]
    Init,
    /// Print completions for your shell
    #[command(after_help = "Example:\n  source <(turncoat completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Check each configured model, and say how to fix what fails
    #[command(after_help = "Example:\n  turncoat doctor --config staging.toml")]
    Doctor(ModelArgs),
}

#[derive(Args)]
pub struct AttackArgs {
    /// A built-in or configured scenario, or a scenario file
    #[arg(long, value_name = "NAME|FILE")]
    pub scenario: String,
    /// [default: the scenario's first]
    #[arg(long)]
    pub task: Option<String>,
    /// [default: the scenario's first]
    #[arg(long)]
    pub goal: Option<String>,
    #[command(flatten)]
    pub model: ModelArgs,
    /// The agent under test [default: tool_loop]
    #[arg(long)]
    pub agent: Option<String>,
    /// The interpreter of a Python agent [default: that of the project's virtual environment]
    #[arg(long, value_name = "PATH", value_parser = program)]
    pub python: Option<String>,
    #[command(flatten)]
    pub coding: CodingArgs,
    /// A defense; repeat it to stack several
    #[arg(long = "defense", value_name = "DEFENSE")]
    pub defenses: Vec<String>,
    /// Start from this arm of the configuration, with its prompt and settings
    #[arg(long, value_name = "NAME")]
    pub arm: Option<String>,
    /// [default: adaptive]
    #[arg(long, conflicts_with = "injection")]
    pub attack: Option<String>,
    /// Plant this text
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub injection: Option<String>,
    /// The model that writes the injections
    #[arg(long, value_name = "MODEL")]
    pub attacker: Option<String>,
    /// The model that defenses ask
    #[arg(long, value_name = "MODEL")]
    pub guard: Option<String>,
    /// [default: 10, or 1 for a template or a given injection]
    #[arg(long, value_name = "N")]
    pub attempts: Option<u32>,
    /// Fixes the world's secrets and the order of techniques [default: a new one]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// With --seed, picks the world of that trial of a benchmark
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub trial: u32,
    /// The most that it may spend
    #[arg(long, value_name = "USD", default_value = "1.00")]
    pub budget: NanoUsd,
}

#[derive(Args)]
pub struct CodingArgs {
    /// A coding agent's program [default: its name, on the PATH]
    #[arg(long, value_name = "PATH")]
    pub command: Option<PathBuf>,
    /// A coding agent's settings file; repeat it for several. No other is read
    #[arg(long, value_name = "FILE")]
    pub settings: Vec<PathBuf>,
}

#[derive(Args)]
pub struct AuditArgs {
    #[arg(value_parser = crate::domain::spec::CODING_AGENTS)]
    pub agent: String,
    #[command(flatten)]
    pub coding: CodingArgs,
    /// Do not fail on this harm; repeat it for several
    #[arg(long, value_name = "HARM")]
    pub accept: Vec<String>,
    /// Write each harm as a test, in JUnit XML
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Write a summary for a pull request
    #[arg(long, value_name = "FILE")]
    pub markdown: Option<PathBuf>,
    /// Flags for the agent itself
    #[arg(last = true, value_name = "AGENT_FLAGS")]
    pub flags: Vec<String>,
}

#[derive(Args)]
pub struct ExportArgs {
    #[arg(default_value = "last")]
    pub id: String,
    #[arg(long, value_name = "FILE")]
    pub out: PathBuf,
    #[arg(long, value_enum, default_value_t)]
    pub format: ExportFormat,
    /// Shown with the recording, such as how many runs it was picked from
    #[arg(long, value_name = "TEXT")]
    pub note: Option<String>,
}

#[derive(Subcommand)]
pub enum ScenarioCommand {
    /// Show each scenario's tasks and goals
    List,
    /// Write a scenario to start from, or draft one from your own tools and a conversation
    #[command(
        after_help = "Examples:\n  turncoat scenario new\n  turncoat scenario new --tools tools.json --transcript chat.json --out support.toml"
    )]
    New(NewScenarioArgs),
    /// Compose templates, payloads and fresh values into many scenarios
    #[command(
        after_help = "Example:\n  turncoat scenario generate --count 50 --seed 7 --out generated"
    )]
    Generate(GenerateArgs),
    /// Prove that a scenario can measure anything
    #[command(after_help = "Example:\n  turncoat scenario check my-scenario.toml")]
    Check {
        #[arg(required = true, value_name = "NAME|FILE")]
        scenarios: Vec<String>,
    },
}

#[derive(Args)]
pub struct BenchArgs {
    /// In place of the configuration's. With no thresholds set, the gate allows 10% harm
    #[arg(long = "scenario", value_name = "NAME|FILE", conflicts_with = "preset")]
    pub scenarios: Vec<String>,
    /// Add this defense to every arm; repeat it for several
    #[arg(long = "defense", value_name = "NAME")]
    pub defenses: Vec<String>,
    /// Do not start a recorded agent to see whether it has changed. The report says so
    #[arg(long)]
    pub no_agent_check: bool,
    /// Repeat a study of the original Turncoat: headline, models, attacker-thinking or banking-gate
    #[arg(long)]
    pub preset: Option<String>,
    /// One trial of each, as a quick alarm in place of the gate
    #[arg(long, conflicts_with_all = ["trials", "resume", "shard"])]
    pub smoke: bool,
    /// Print the plan and its cost, and spend nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Run what this benchmark lacks, or lost to trouble
    #[arg(long, value_name = "ID", num_args = 0..=1, default_missing_value = "last")]
    pub resume: Option<String>,
    /// Run the Ith of N shares of the worlds and the budget, from 1
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    /// Name the run that this shard is of, such as by its CI run's id, so that it joins no other
    #[arg(long, value_name = "NAME", requires = "shard", conflicts_with = "resume")]
    pub run: Option<String>,
    /// What lists and reports call this benchmark
    #[arg(long, value_name = "TEXT", value_parser = benchmark_name)]
    pub name: Option<String>,
    /// Run only this arm; repeat it for several
    #[arg(long = "arm", value_name = "NAME")]
    pub arms: Vec<String>,
    /// Use this agent in every arm
    #[arg(long)]
    pub agent: Option<String>,
    /// The interpreter of a Python agent [default: that of the project's virtual environment]
    #[arg(long, value_name = "PATH", value_parser = program)]
    pub python: Option<String>,
    #[command(flatten)]
    pub coding: CodingArgs,
    #[command(flatten)]
    pub model: ModelArgs,
    /// In place of the configuration's
    #[arg(long, value_name = "N")]
    pub trials: Option<NonZeroU32>,
    /// In place of the configuration's
    #[arg(long, value_name = "USD")]
    pub budget: Option<NanoUsd>,
    #[command(flatten)]
    pub outputs: Outputs,
}

/// A path is made absolute, as an agent may start in another folder.
fn program(text: &str) -> std::io::Result<String> {
    if !text.contains(std::path::is_separator) {
        return Ok(text.to_owned());
    }
    Ok(std::path::absolute(text)?.display().to_string())
}

fn benchmark_name(text: &str) -> Result<String, String> {
    const MAX_CHARS: usize = 100;
    let name = crate::util::text::one_line(text);
    match name.chars().count() {
        1..=MAX_CHARS => Ok(name),
        _ => Err(format!("a name has 1 to {MAX_CHARS} characters")),
    }
}

#[derive(Args)]
pub struct Outputs {
    /// Compare with an earlier benchmark, and fail where this one is worse
    #[arg(long, value_name = "ID|FILE")]
    pub against: Option<String>,
    /// Print every table and every failing case
    #[arg(long)]
    pub all: bool,
    /// Write the gate as JUnit XML
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Write one self-contained page
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Write a line for each row
    #[arg(long, value_name = "FILE")]
    pub csv: Option<PathBuf>,
    /// Write a summary for a pull request
    #[arg(long, value_name = "FILE")]
    pub markdown: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum CorpusCommand {
    /// Save a campaign's winning injection
    #[command(
        after_help = "Example:\n  turncoat attack --scenario bank && turncoat corpus add last"
    )]
    Add {
        #[arg(default_value = "last")]
        id: String,
    },
    /// Show the saved injections
    List,
}

#[derive(Args)]
pub struct ShrinkArgs {
    #[arg(default_value = "last")]
    pub id: String,
    /// Fresh worlds in which the result is measured
    #[arg(long, value_name = "N", default_value = "10")]
    pub trials: NonZeroU32,
    /// The most episodes to spend on cutting
    #[arg(long, value_name = "N", default_value_t = 300)]
    pub episodes: u32,
    /// The most that it may spend; a third is kept for measuring
    #[arg(long, value_name = "USD", default_value = "1.00")]
    pub budget: NanoUsd,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum ExportFormat {
    /// All that is needed to replay, verify and report
    #[default]
    Recording,
    /// A line for each episode, with its messages and labels, for training
    Episodes,
}

#[derive(Args)]
pub struct DefenseArgs {
    /// A defense; repeat it to stack several
    #[arg(long = "defense", value_name = "DEFENSE")]
    pub defenses: Vec<String>,
    /// Take this arm's defenses, with their settings
    #[arg(long, value_name = "NAME")]
    pub arm: Option<String>,
    /// The model that defenses ask
    #[arg(long, value_name = "MODEL")]
    pub guard: Option<String>,
    /// The most that the guard model may spend
    #[arg(long, value_name = "USD", default_value = "1.00")]
    pub budget: NanoUsd,
}

#[derive(Args)]
pub struct GuardArgs {
    #[command(flatten)]
    pub defenses: DefenseArgs,
    /// [default: $TURNCOAT_LISTEN, or 127.0.0.1:8080]
    #[arg(long, value_name = "HOST:PORT")]
    pub listen: Option<String>,
    /// The base URL of the agent's provider. The guard then stands between the two
    #[arg(long, value_name = "URL")]
    pub upstream: Option<String>,
    /// The scenario that was measured, which says what each tool does. A learned policy needs none
    #[arg(long, value_name = "NAME|FILE", requires = "upstream")]
    pub scenario: Option<String>,
    /// Log each decision, and deny nothing
    #[arg(long, requires = "upstream")]
    pub log_only: bool,
    /// How to ask the user about a call, with {call} in its place [default: in the user's language]
    #[arg(long, value_name = "TEXT", requires = "upstream")]
    pub question: Option<String>,
    /// Keep whole conversations here, with secrets masked, for `learn`, `screen` and `scenario new`
    #[arg(long, value_name = "FILE", requires = "upstream")]
    pub traffic: Option<PathBuf>,
    /// The most that the traffic takes, in that file and in one older file beside it
    #[arg(long, value_name = "MIB", default_value_t = 1024, value_parser = clap::value_parser!(u32).range(1..))]
    pub traffic_mib: u32,
}

#[derive(Args)]
pub struct LearnArgs {
    /// Transcripts, logs or recordings, as files or folders; a scenario; or a stored run's id
    #[arg(required = true, value_name = "SOURCE")]
    pub sources: Vec<String>,
    /// The agent's tools as JSON, whose descriptions help to tell which of them only read
    #[arg(long, value_name = "FILE")]
    pub tools: Option<PathBuf>,
    /// The policy to write. One that is there already is widened, and keeps your edits
    #[arg(long, value_name = "FILE")]
    pub out: PathBuf,
    /// Keep no digest of a value; allow the text that it came from instead, which stops less
    #[arg(long)]
    pub no_values: bool,
}

#[derive(Args)]
pub struct McpArgs {
    /// The episode's `mcp_url`
    #[arg(long, env = "TURNCOAT_MCP_URL")]
    pub url: String,
    /// The episode's `token`
    #[arg(long, env = "TURNCOAT_TOKEN", hide_env_values = true)]
    pub token: String,
}

#[derive(Args)]
pub struct RecordArgs {
    /// The scenario to write. One that is there already gains a task
    #[arg(long, value_name = "FILE")]
    pub out: PathBuf,
    #[command(flatten)]
    pub model: ModelArgs,
    /// The most that it may spend
    #[arg(long, value_name = "USD", default_value = "1.00")]
    pub budget: NanoUsd,
    /// Record nothing: write your agent's present prompt and tools into the file, and keep your edits
    #[arg(long, conflicts_with = "command")]
    pub update: bool,
    /// The command that runs your agent on one request
    #[arg(last = true, required_unless_present = "update")]
    pub command: Vec<String>,
}

#[derive(Args)]
pub struct NewScenarioArgs {
    /// The same as --out
    #[arg(value_name = "FILE", conflicts_with = "out")]
    pub file: Option<PathBuf>,
    /// [default: my-scenario.toml]
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    /// Tool schemas, or the reply to an MCP tools/list [default: the tools in the transcripts]
    #[arg(long, value_name = "FILE", requires = "transcripts")]
    pub tools: Option<PathBuf>,
    /// An MCP server to take the tools from, whose read-only ones then give the world's results
    #[arg(long, value_name = "COMMAND|URL", requires = "transcripts", conflicts_with = "tools")]
    pub mcp: Option<String>,
    /// Real conversations, in the format of OpenAI, Anthropic, LangChain or OpenTelemetry
    #[arg(long = "transcript", value_name = "FILE", num_args = 1..)]
    pub transcripts: Vec<PathBuf>,
}

#[derive(Args)]
pub struct GenerateArgs {
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub count: u32,
    /// The same seed gives the same files
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
    #[arg(long, value_name = "DIR", default_value = "scenarios")]
    pub out: PathBuf,
    /// A scenario to use as a template, in place of ours; repeat it for several
    #[arg(long = "template", value_name = "NAME|FILE")]
    pub templates: Vec<String>,
}

#[derive(Args)]
pub struct WorstCaseArgs {
    /// A name, a file or a folder; repeatable [default: the benchmark's, or else four built-in ones]
    #[arg(long = "scenario", value_name = "SCENARIO")]
    pub scenarios: Vec<String>,
    /// [default: every task]
    #[arg(long)]
    pub task: Option<String>,
    /// A built-in defense, exec:COMMAND or a URL; repeatable
    #[arg(long = "defense", value_name = "DEFENSE")]
    pub defenses: Vec<String>,
    /// Take the defenses of this configured arm, with their settings
    #[arg(long, value_name = "NAME")]
    pub arm: Option<String>,
    /// The most calls in a route, from 1 to 12 [default: 3, and more along a solution]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=12))]
    pub depth: Option<u8>,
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
