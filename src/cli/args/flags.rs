//! The flags of each command.

use super::ModelArgs;
use crate::domain::{money::NanoUsd, plan::Shard};
use clap::{Args, Subcommand, ValueEnum};
use std::{num::NonZeroU32, path::PathBuf};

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
