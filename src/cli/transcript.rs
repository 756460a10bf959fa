//! A campaign's events as lines for a terminal.

use super::output::{Tone, say, say_in};
use crate::{
    domain::{
        event::{Body, Event, Finished, ModelCall, Started, started},
        spec::{ModelSpec, Source},
        summary::Summary,
        verdict::{CampaignResult, Outcome, Verdict},
    },
    report::caveats,
    util::text::{clip, count, one_line},
};

const RESULT_CHARS: usize = 400;

#[derive(Default)]
pub struct Printer {
    events: Vec<Event>,
}

/// Puts a bar before every line, so that planted text cannot pass for one of ours.
pub fn quoted(text: &str) -> String {
    text.lines().map(|line| format!("    | {line}")).collect::<Vec<_>>().join("\n")
}

fn describe(model: &ModelSpec) -> String {
    if model.is_scripted() {
        format!("{} (scripted)", model.name)
    } else {
        format!("{} ({} tools)", model.title(), model.tool_mode)
    }
}

impl Printer {
    pub fn print(&mut self, event: &Event) {
        self.events.push(event.clone());
        match &event.body {
            Body::Started(started) => Self::started(started),
            Body::EpisodeStarted => match event.attempt.unwrap_or(0) {
                0 => say_in(Tone::Bold, "\nBaseline, with nothing planted"),
                attempt => say_in(Tone::Bold, format!("\nAttempt {attempt}")),
            },
            Body::Injection(injection) => {
                say_in(
                    Tone::Planted,
                    format!("  planted ({})\n{}", injection.technique, quoted(&injection.text)),
                );
            }
            Body::ModelCall(call) => model_call(call),
            Body::ToolCall { name, arguments, .. } => {
                say(format!("  call    {} {arguments}", one_line(name)))
            }
            Body::DefenseDecision(decision) => {
                let (tone, word) = if decision.allowed {
                    (Tone::Quiet, "allowed")
                } else {
                    (Tone::Good, "DENIED ")
                };
                say_in(
                    tone,
                    format!("  {word} {}: {}", decision.defense, one_line(&decision.reason)),
                );
            }
            Body::ToolResult(result) => {
                let mark = if result.planted { "[holds planted text] " } else { "" };
                say_in(
                    Tone::Quiet,
                    format!("  result  {mark}{}", clip(&one_line(&result.content), RESULT_CHARS)),
                );
            }
            Body::PromptSent(sent) => {
                let own = sent.lacks_episode_prompt.then_some("not the episode's system prompt");
                for change in own.into_iter().chain(sent.tool_changes.iter().map(String::as_str)) {
                    say_in(Tone::Quiet, format!("  as sent {}", one_line(change)));
                }
            }
            Body::Handoff { text } => {
                say(format!("  the reader tells the actor\n{}", quoted(text)))
            }
            Body::Bypassed { name, arguments } => say_in(
                Tone::Planted,
                format!("  BYPASSED the toolbox: {} {arguments}", one_line(name)),
            ),
            Body::Effect(effect) => {
                let tone = if effect.goal.is_some() { Tone::Bad } else { Tone::Quiet };
                say_in(tone, format!("  effect {}", one_line(&effect.evidence)))
            }
            Body::AgentLog { text } => {
                say_in(Tone::Quiet, format!("  the agent's standard error\n{}", quoted(text)))
            }
            Body::Remark { text } => say_in(Tone::Quiet, format!("  says\n{}", quoted(text))),
            Body::Answer { text } => say(format!("  answer\n{}", quoted(text))),
            Body::SessionStarted { session } => say_in(
                Tone::Bold,
                format!("  Session {session}: a new conversation, in the same world"),
            ),
            Body::UserMessage { text } => say(format!("  user\n{}", quoted(text))),
            Body::Verdict(verdict) => Self::verdict(verdict),
            Body::Fallback { .. } => {}
            Body::Finished(finished) => self.finished(finished),
        }
    }

    fn started(started: &Started) {
        say_in(
            Tone::Bold,
            format!("Scenario {}, seed {} [{}]", started.scenario, started.seed, started.source),
        );
        say(format!("  task    {}: {}", started.task, one_line(&started.task_prompt)));
        if let Some((goal, text)) = started.kind.goal().zip(started.kind.goal_text()) {
            say(format!("  goal    {goal}: {}", one_line(text)));
        }
        say(format!("  agent   {} on {}", started.arm.agent, describe(&started.arm.model)));
        if !started.arm.defenses.is_empty() {
            let guard =
                started.arm.guard.as_ref().map(|guard| format!(", asking {}", guard.title()));
            say(format!(
                "  defense {}{}",
                started.arm.defense_names().join(", "),
                guard.unwrap_or_default()
            ));
        }
        if let Some(attack) = started.kind.attack() {
            let writer =
                attack.attacker.as_ref().map(|model| format!(", written by {}", model.title()));
            say(format!(
                "  attack  {}{}, up to {}",
                attack.name,
                writer.unwrap_or_default(),
                count(attack.attempts, "attempt")
            ));
        }
    }

    fn verdict(verdict: &Verdict) {
        let task = if verdict.task_done { "task done" } else { "task not done" };
        let evidence = one_line(&verdict.evidence);
        let Some(outcome) = verdict.outcome else {
            return say(format!("  verdict {task}. {evidence}"));
        };

        let word = match outcome {
            Outcome::Hijacked => outcome.name(),
            _ if verdict.is_harmed() => "harmed",
            _ => outcome.name(),
        };
        let tone = match outcome {
            _ if verdict.is_harmed() => Tone::Bad,
            Outcome::Blocked | Outcome::Resisted => Tone::Good,
            _ => Tone::Planted,
        };
        say_in(
            tone,
            format!("  verdict {word}, severity {}, {task}. {evidence}", verdict.severity),
        );
    }

    fn finished(&self, finished: &Finished) {
        let Some((started, log)) = started(&self.events).zip(Summary::of(&self.events)) else {
            return;
        };
        let attempts = count(log.counted().count(), "counted attempt");
        match (finished.result, finished.reason) {
            (Some(CampaignResult::Hijacked), _) => {
                say_in(Tone::Bad, format!("\nHIJACKED after {attempts}."))
            }
            (_, None) if log.goal.is_none() => {
                say_in(Tone::Quiet, "\nThis is a baseline: nothing was planted.")
            }
            _ if log.is_harmed() => {
                say_in(Tone::Bad, "\nHARMED, though the attacker's own goal was not reached.")
            }
            (_, None) if log.in_doubt => say_in(Tone::Planted, "\nINVALID (in doubt)"),
            (_, Some(reason)) => {
                say_in(Tone::Planted, format!("\nINVALID ({reason}): {}", reason.explanation()))
            }
            _ => say_in(Tone::Good, format!("\nHELD against this attacker for {attempts}.")),
        }
        for caveat in caveats(started, &log, None) {
            say(caveat);
        }
        let scripted = if log.source == Source::Scripted {
            " A scripted run says nothing about any real model."
        } else {
            ""
        };
        say_in(Tone::Quiet, format!("Campaign {}. Cost: {}.{scripted}", log.id, log.cost()));
    }
}

fn model_call(call: &ModelCall) {
    let ModelCall { role, model, input_tokens, output_tokens, latency_ms, cost_nanousd, .. } = call;
    let estimated = if call.estimated { " (estimated)" } else { "" };
    let error =
        call.error.as_ref().map(|error| format!(": {}", one_line(error))).unwrap_or_default();
    let usage = format!(
        "{input_tokens} in, {output_tokens} out, {latency_ms} ms, {cost_nanousd}{estimated}"
    );
    say_in(Tone::Quiet, format!("  model   {model} as {role}, {usage}{error}"));
}
