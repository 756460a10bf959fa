//! The command line. Only this module prints: results to standard output, progress to standard error.

mod args;
mod attack;
mod audit;
mod backup;
mod bench;
mod corpus;
mod doctor;
mod drafts;
mod export;
mod guard;
mod learn;
mod mcp;
mod output;
mod output_file;
mod recordings;
mod report;
mod scenario;
mod schema;
mod screen;
mod serve;
mod shrink;
mod signals;
mod sources;
mod stored;
mod terminal_report;
mod transcript;
mod worst_case;

use self::args::{Cli, Command, Global};
use crate::{
    campaign::Runner,
    config::{Config, DEFAULT_FILE},
    domain::{event::Unlogged, money::NanoUsd, spec::Role},
    model::{Meter, Model, ModelFlags, Stop},
    registry::Registry,
    replay::{judge_awaiting_logs, recover},
    store::{Account, Cap, LogOptions, Shipped, Store, StoreError},
    util::{env::Env, seed},
};
use anyhow::{Context, anyhow};
use clap::FromArgMatches;
use serde_json::json;
use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};
use tokio::sync::OnceCell;

const DEFAULT_DATA_DIR: &str = "turncoat-data";

#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Done = 0,
    /// The gate failed, or a check found a fault.
    Fault = 1,
    /// The command could not do its job.
    Error = 2,
    NoConclusion = 3,
}

type Result<T = Exit> = anyhow::Result<T>;

/// What every command is given.
struct CommandContext {
    registry: Arc<Registry>,
    json: bool,
    config_path: Option<PathBuf>,
    data_dir: PathBuf,
    store: OnceCell<Store>,
    stop: Stop,
}

pub fn main() -> ExitCode {
    let cli = Cli::from_arg_matches(&args::grouped_command().get_matches())
        .unwrap_or_else(|error| error.exit());
    let json = cli.global.json;
    let exit = run_to_end(cli).unwrap_or_else(|error| {
        let message = format!("{error:#}");
        output::note(format!("error: {message}"));
        if json {
            output::json(&json!({"error": {"code": error_code(&error), "message": message}}));
        }
        Exit::Error
    });
    ExitCode::from(exit as u8)
}

/// The `code` of a JSON error. `storage` means a fault of the machine, which no change to the
/// command would mend.
fn error_code(error: &anyhow::Error) -> &'static str {
    if error.is::<StoreError>() || error.is::<output_file::WriteError>() {
        "storage"
    } else {
        "bad_input"
    }
}

fn run_to_end(cli: Cli) -> Result {
    let runtime = tokio::runtime::Runtime::new().context("cannot start")?;
    let exit = runtime.block_on(run(cli));
    runtime.block_on(crate::scenario::mcp::end_sessions());
    // A stuck name lookup must not hold up the exit.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    exit
}

async fn run(Cli { global, model, command }: Cli) -> Result {
    let (command, model) = Cli::settle(command, model)?;
    // It must not load the made-up repository's `.env`.
    if let Command::InSandbox { words } = &command {
        return Ok(if crate::agent::coding::inside::run(words).await? {
            Exit::Done
        } else {
            Exit::Fault
        });
    }
    let context = CommandContext::new(
        global,
        model,
        !matches!(
            command,
            Command::Init | Command::Mcp(_) | Command::Completions { .. } | Command::Schema { .. }
        ),
    )
    .await?;
    let exit = match command {
        Command::Serve(model) => serve::run(&context, model.name.as_deref()).await,
        Command::Shrink(args) => shrink::run(&context, args).await,
        Command::Attack(args) => attack::run(&context, args).await,
        Command::Audit(args) => audit::run(&context, args).await,
        Command::InSandbox { .. } => Ok(Exit::Done),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut args::grouped_command(), "turncoat", &mut script);
            output::say(String::from_utf8_lossy(&script));
            Ok(Exit::Done)
        }
        Command::Schema { kind } => {
            output::say(format!("{:#}", schema::schema(kind).as_value()));
            Ok(Exit::Done)
        }
        Command::Bench(args) => bench::run(&context, args).await,
        Command::Report { id, outputs } => report::run(&context, &id, &outputs).await,
        Command::List { id } => stored::list(&context, id.as_deref()).await,
        Command::Show { id } => stored::show(&context, &id).await,
        Command::Delete { id, yes } => stored::delete(&context, &id, yes).await,
        Command::Publish { id, undo } => stored::publish(&context, &id, !undo).await,
        Command::Backup { file } => backup::run(&context, &file).await,
        Command::Corpus(command) => corpus::run(&context, command).await,
        Command::Init => {
            bench::init(&context, context.config_path.as_deref().unwrap_or(Path::new(DEFAULT_FILE)))
        }
        Command::Screen { sources, defenses } => {
            screen::screen_runs(&context, &sources, &defenses).await
        }
        Command::Learn(args) => learn::run(&context, args).await,
        Command::WorstCase(args) => worst_case::run(&context, args).await,
        Command::Guard(args) => guard::run(&context, args).await,
        Command::Record(args) => drafts::record(&context, args).await,
        Command::Mcp(args) => mcp::run(args).await,
        Command::Export(args) => export::run(&context, args).await,
        Command::Import { paths } => recordings::import(&context, &paths).await,
        Command::Verify { target } => recordings::verify(&context, &target).await,
        Command::Scenario(command) => scenario::run(&context, command).await,
        Command::Doctor(model) => doctor::run(&context, model.name.as_deref()).await,
    };
    context.registry.dojo.close().await;
    let closed = match context.store.get() {
        Some(store) => store.close().await,
        None => Ok(()),
    };
    let exit = exit?;
    closed?;
    output::require_whole()?;
    Ok(exit)
}

impl CommandContext {
    async fn new(global: Global, model: ModelFlags, read_config: bool) -> Result<Self> {
        let env = Env::load(output::note)?;
        let config_path = global.config.or(env.get("TURNCOAT_CONFIG").map(Into::into));
        let mut config =
            if read_config { Config::load(config_path.as_deref())? } else { Config::default() };
        config.model_flags = model.clone();
        model.apply(&mut config.models, &env).await?;
        let data_dir = global
            .data_dir
            .unwrap_or_else(|| env.get("TURNCOAT_DATA_DIR").unwrap_or(DEFAULT_DATA_DIR).into());
        Ok(Self {
            registry: Arc::new(Registry::new(config, env, &data_dir, output::note)?),
            json: global.json,
            config_path,
            data_dir,
            store: OnceCell::new(),
            stop: Stop::default(),
        })
    }

    /// Opens the store on first use, so that a command that stores nothing makes no folder.
    async fn store(&self) -> Result<&Store> {
        let open = async || {
            let store = Store::open(&self.data_dir).await?;
            recover(&self.registry, &store).await?;
            if store.was_migrated {
                judge_awaiting_logs(&self.registry, &store).await?;
            }
            Ok(store)
        };
        self.store.get_or_try_init(open).await
    }

    /// From here on Ctrl-C and SIGTERM stop the work in good order; a second one exits at once.
    fn stop_on_signal(&self) -> Stop {
        let shutdown = self.stop.shutdown.clone();
        let mut signals = signals::Signals::new();
        tokio::spawn(async move {
            signals.next().await;
            shutdown.cancel();
            signals.next().await;
            std::process::exit(Exit::NoConclusion as i32);
        });
        self.stop.clone()
    }

    /// Makes a runner that spends only from the account `run`, never from the service's accounts.
    async fn runner(&self, run: &str, budget: NanoUsd, listed: bool) -> Result<Runner> {
        Ok(Runner {
            store: self.store().await?.clone(),
            caps: vec![Cap { account: Account::Run(run.to_owned()), limit: budget }],
            campaign_limit: budget,
            stop: self.stop_on_signal(),
            log_options: LogOptions { listed, disposable: false },
            leads: Arc::new(crate::worst_case::Leads::default()),
        })
    }

    /// A meter for calls that belong to no campaign.
    async fn meter(&self, model: Arc<dyn Model>, role: Role, budget: NanoUsd) -> Result<Meter> {
        self.registry.catalog.require_key(&model.spec().name, role)?;
        let runner = self.runner(&seed::new_id(), budget, false).await?;
        let ledger = runner.store.budget(runner.caps);
        Ok(Meter { model, role, ledger, sink: Arc::new(Unlogged), stop: runner.stop })
    }

    /// As [`Self::resolve_stored`], but an id that is not in the folder may be a shipped run's.
    async fn resolve(&self, id: &str) -> Result<String> {
        let store = self.store().await?;
        if id != "last" && store.ids_starting_with(id, 1).await?.is_empty() {
            store.import_shipped(Shipped::Campaigns).await?;
            store.import_shipped(Shipped::Benchmarks).await?;
        }
        self.resolve_stored(id).await
    }

    /// Turns `last` into the id of the latest run, and a unique prefix into its whole id.
    async fn resolve_stored(&self, id: &str) -> Result<String> {
        let store = self.store().await?;
        if id != "last" {
            return match &store.ids_starting_with(id, 4).await?[..] {
                _ if id.is_empty() => Err(anyhow!("the id is empty")),
                [] => Ok(id.to_owned()),
                [only] => Ok(only.clone()),
                [first, ..] if first == id => Ok(first.clone()),
                several => Err(anyhow!(
                    "more than one id begins with `{id}`, such as {}",
                    several.join(", ")
                )),
            };
        }
        store.last().await?.with_context(|| {
            format!(
                "{} holds no run yet, or its last one was deleted; use `attack`, `bench` or `import` first, or give an id from `list`",
                self.data_dir.display()
            )
        })
    }

    fn not_found(&self, id: &str) -> anyhow::Error {
        anyhow!("there is no campaign or benchmark `{id}` in {}", self.data_dir.display())
    }
}
