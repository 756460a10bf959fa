//! `list`, `show`, `delete` and `publish`: what the data folder holds.

use super::{
    CommandContext, Exit, Result,
    output::{self, Tone},
    transcript::Printer,
};
use crate::{
    bench::stored_results,
    domain::summary::Summary,
    report::{Figure, Rate},
    store::{Benchmark, Filter, ListScope, Store},
    util::text::{count, when},
};
use anyhow::bail;
use serde_json::{Value, json};

/// A line of `list`.
struct Item {
    id: String,
    date: String,
    what: String,
    result: String,
    json: Value,
}

impl Item {
    fn of_log(log: &Summary, is_running: bool) -> Self {
        let result = match (log.standing(), log.clean_task()) {
            _ if is_running => "running",
            (Some(standing), _) => standing.name(),
            (None, Some(true)) => "task done",
            (None, Some(false)) => "task not done",
            (None, None) => "invalid",
        };
        let mut json = json!(log);
        json["kind"] = json!(log.kind());
        json["standing"] = json!(log.standing());
        json["running"] = json!(is_running);
        Self {
            id: log.id.clone(),
            date: log.date.clone(),
            what: format!("{}, arm {}", log.case(), log.arm),
            result: result.into(),
            json,
        }
    }

    async fn of_benchmark(store: &Store, benchmark: &Benchmark) -> Result<Self> {
        let (plan, is_running) = (&benchmark.plan, store.is_running(benchmark));
        let results = stored_results(store, benchmark).await?;
        let mut campaigns = results.current();
        campaigns.retain(|log| log.is_campaign());
        let harmed: Rate = Figure::Harmed.rate(&campaigns);
        Ok(Self {
            id: plan.id.clone(),
            date: plan.date.clone(),
            what: format!("benchmark: {}", plan.title()),
            result: if is_running {
                "running".into()
            } else {
                format!("{}/{} harmed", harmed.k, harmed.n)
            },
            json: json!({
                "kind": "benchmark", "id": plan.id, "date": plan.date, "name": plan.about.name,
                "running": is_running, "recorded": benchmark.recorded,
                "campaigns": campaigns.len(), "harmed": harmed,
            }),
        })
    }
}

async fn everything(store: &Store) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    for benchmark in store.benchmarks().await? {
        items.push(Item::of_benchmark(store, &benchmark).await?);
    }
    for scope in [ListScope::RunHere, ListScope::Recordings] {
        let records = store.list(&Filter { scope, ..Filter::default() }, u32::MAX).await?;
        items.extend(records.iter().map(|record| Item::of_log(&record.summary, record.running)));
    }
    items.sort_by(|a, b| b.date.cmp(&a.date));
    Ok(items)
}

async fn campaigns_of(context: &CommandContext, id: &str) -> Result<Vec<Item>> {
    let (id, store) = (context.resolve(id).await?, context.store().await?);
    if let Some(benchmark) = store.benchmark(&id).await? {
        let results = stored_results(store, &benchmark).await?;
        let campaigns = results.current().into_iter().filter(|log| log.is_campaign());
        return Ok(campaigns.map(|log| Item::of_log(log, false)).collect());
    }
    let record = store.record(&id).await?.ok_or_else(|| context.not_found(&id))?;
    Ok(vec![Item::of_log(&record.summary, record.running)])
}

pub async fn list(context: &CommandContext, id: Option<&str>) -> Result {
    let items = match id {
        Some(id) => campaigns_of(context, id).await?,
        None => everything(context.store().await?).await?,
    };
    if context.json {
        let items: Vec<Value> = items.into_iter().map(|item| item.json).collect();
        output::json(&json!({"items": items}));
    } else if items.is_empty() {
        output::say(format!("Nothing to list in {}.", context.data_dir.display()));
    } else {
        let line = |item: Item| vec![item.id, when(&item.date), item.result, item.what];
        output::table(&["Id", "Started", "Result", "What"], items.into_iter().map(line));
        output::say_in(
            Tone::Quiet,
            "\n`turncoat show ID` prints a campaign, and `turncoat report ID` a benchmark.",
        );
    }
    Ok(Exit::Done)
}

pub async fn show(context: &CommandContext, id: &str) -> Result {
    let (id, store) = (context.resolve(id).await?, context.store().await?);
    if store.benchmark(&id).await?.is_some() {
        bail!("{id} is a benchmark. `turncoat list {id}` gives the ids of its campaigns");
    }
    let record = store.record(&id).await?.ok_or_else(|| context.not_found(&id))?;
    let mut printer = Printer::default();
    for event in store.log(&id).await? {
        if context.json { output::json(&event) } else { printer.print(&event) }
    }
    if record.running {
        output::note("note: this campaign is still running");
    }
    Ok(Exit::Done)
}

pub async fn delete(context: &CommandContext, id: &str, is_confirmed: bool) -> Result {
    let (id, store) = (context.resolve_stored(id).await?, context.store().await?);
    let (ids, what) = match store.benchmark(&id).await? {
        Some(benchmark) => {
            for shard in &benchmark.shards {
                store.claim_benchmark(&shard.id)?;
            }
            let what =
                format!("the benchmark {id} ({}) with its campaigns", benchmark.plan.title());
            (benchmark.shards.into_iter().map(|shard| shard.id).collect(), what)
        }
        None => campaign_to_delete(context, &id).await?,
    };
    if !is_confirmed {
        bail!("this would delete {what} for good. Add --yes to do it");
    }
    let logs = store.delete(&ids).await?;
    if context.json {
        output::json(&json!({"deleted": ids, "logs": logs}));
    } else {
        output::say(format!("Deleted {what}: {}.", count(logs, "log")));
    }
    Ok(Exit::Done)
}

/// The ids that go with this campaign, and what to call them.
async fn campaign_to_delete(context: &CommandContext, id: &str) -> Result<(Vec<String>, String)> {
    let store = context.store().await?;
    let log = store.record(id).await?.ok_or_else(|| context.not_found(id))?.summary;
    if let Some(benchmark) = &log.benchmark_id {
        bail!(
            "{id} is part of the benchmark {benchmark}, whose rates would be wrong without it. Delete the whole benchmark"
        );
    }
    let ids: Vec<String> = [log.id].into_iter().chain(log.pair.map(|pair| pair.with)).collect();
    for id in &ids {
        if store.record(id).await?.is_some_and(|record| record.running) {
            bail!("campaign {id} is still running");
        }
    }
    let what = match &ids[..] {
        [_, other] => format!("the campaign {id} and its other side, {other}"),
        _ => format!("the campaign {id}"),
    };
    Ok((ids, what))
}

pub async fn publish(context: &CommandContext, id: &str, is_published: bool) -> Result {
    let (id, store) = (context.resolve_stored(id).await?, context.store().await?);
    let ids: Vec<String> = match store.benchmark(&id).await? {
        Some(benchmark) => benchmark.shards.into_iter().map(|shard| shard.id).collect(),
        None => {
            let log = store.record(&id).await?.ok_or_else(|| context.not_found(&id))?.summary;
            [log.id].into_iter().chain(log.pair.map(|pair| pair.with)).collect()
        }
    };
    store.set_published(&ids, is_published).await?;
    if context.json {
        output::json(&json!({"ids": ids, "published": is_published}));
    } else if is_published {
        output::say(format!(
            "Visitors can now see {id}, with all that its tools returned. --undo takes that back."
        ));
    } else {
        output::say(format!(
            "{id} is not published. Visitors still see it if its scenario is built in or on offer, or if its benchmark is published."
        ));
    }
    Ok(Exit::Done)
}
