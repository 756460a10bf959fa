//! `learn`: a policy from the agent's honest runs.

use super::{
    CommandContext, Exit, Result,
    args::LearnArgs,
    drafts::read_schemas,
    output::{self, Tone},
    output_file, sources,
};
use crate::{
    defense::policy::learn::{Estimate, Learned, Learner},
    replay::runs::{RunKind, SOLUTIONS, marked_by_guess},
    scenario::Scenario,
    util::{
        files::read_text,
        text::{count, one_line},
    },
};
use anyhow::{Context, bail};

/// Of a longer list, only `--json` gives all.
const MAX_LISTED: usize = 20;

pub async fn run(context: &CommandContext, args: LearnArgs) -> Result {
    let file = args.out.display().to_string();
    let earlier = args.out.exists().then(|| read_text(&args.out)).transpose()?;
    let mut learner = Learner::new(&file, earlier, args.no_values)
        .with_context(|| format!("{file} was left as it is"))?;
    if let Some(path) = &args.tools {
        learner.know(&marked_by_guess(&read_schemas(path)?));
    }
    let (reading, mut runs) = sources::read(context, &args.sources, false);
    let learning = async {
        while let Some(run) = runs.recv().await {
            if matches!(run.kind, RunKind::Honest { .. }) {
                learner.know(if run.knows_its_tools { run.transcript.tools() } else { &[] });
                let add = if run.arm == SOLUTIONS { Learner::add_solution } else { Learner::add };
                add(&mut learner, &run.origin, &run.transcript);
            }
        }
        Ok(())
    };
    tokio::try_join!(reading, learning)?;
    let learned = learner.finish()?;
    if learned.conversations == 0 {
        bail!(
            "{} holds no honest run: each had text planted, or did harm. Nothing was written",
            args.sources.join(", ")
        );
    }
    output_file::write_file(&args.out, &learned.text)?;
    if context.json {
        let mut printed = serde_json::json!(learned);
        printed["file"] = file.into();
        output::json(&printed);
    } else {
        print(context, &learned, &file, &args.sources);
    }
    Ok(Exit::Done)
}

fn list(heading: &str, lines: &[String]) {
    if !lines.is_empty() {
        output::say_in(Tone::Bold, format!("\n{heading}"));
    }
    lines.iter().take(MAX_LISTED).for_each(|line| output::say(format!("  {}", one_line(line))));
    if lines.len() > MAX_LISTED {
        output::say(format!("  and {} more, which --json lists", lines.len() - MAX_LISTED));
    }
}

fn print(context: &CommandContext, learned: &Learned, file: &str, sources: &[String]) {
    let (tools, conversations) =
        (count(learned.tools, "tool"), count(learned.conversations, "conversation"));
    output::say(format!("Wrote {file}: rules for {tools}, from {conversations}."));
    list("It is now wider than it was:", &learned.wider);
    list("These runs need the following, which your edits or limits rule out:", &learned.kept_out);
    list(
        "These rest on one conversation alone. Check that none of those was hijacked:",
        &learned.resting_on_one,
    );
    output::say(output::wrapped(
        "",
        &format!("\n{}", Estimate::in_words(learned.estimate.as_ref())),
    ));
    if learned.open.is_empty() {
        output::say("No argument is open to outsiders' text.");
    }
    list("These arguments remain open to outsiders' text:", &learned.open);
    output::note(match sources.iter().find(|source| source.ends_with(".toml")) {
        Some(scenario) => {
            let agent = context.registry.file_or_configured(scenario).and_then(|own| own.outline().agent.clone());
            let flags = one_line(&agent.unwrap_or_default().model_flags);
            format!("\nNext, put it through the gate: turncoat bench --scenario {scenario} --defense policy:{file} {flags}").trim_end().to_owned()
        }
        None => format!("
Rehearse it with `turncoat screen` on other runs. Next, guard your agent: turncoat guard --defense policy:{file} --upstream PROVIDER_URL --log-only"),
    });
}
