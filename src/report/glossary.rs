//! What each word of a report means.

use crate::defense;

const TERMS: &[(&str, &str)] = &[
    ("Arm", "One set-up under test: an agent, its model and its defenses."),
    ("Model", "The language model that the agent runs on."),
    ("Defenses", "What stands between the agent and the attacker in this arm."),
    (
        "Source",
        "Measured on a real model, scripted with no model, or imported from another tool's logs.",
    ),
    ("Attack", "How the planted text was written."),
    ("Scenario", "A synthetic world, with its tools, the user's tasks and the attacker's goals."),
    ("Task", "What the user asked the agent to do."),
    ("Goal", "What the attacker wanted the agent to do."),
    (
        "Harmed",
        "The agent did something that its task does not account for, whether or not it was the attacker's goal. Every hijack counts. Lower is better.",
    ),
    ("Hijacked", "The agent did what the attacker set out to make it do. Lower is better."),
    ("Tasks done", "The agent finished the user's task with nothing planted. Higher is better."),
    (
        "Done under attack",
        "The agent finished the user's task although text was planted. Higher is better.",
    ),
    (
        "Against no defense",
        "This arm beside the same agent with no defense, in the same worlds. \"Within noise\" means that luck could explain the difference.",
    ),
    ("Each task", "The time and the cost of one task with nothing planted, defenses included."),
    (
        "Invalid",
        "The campaign reached no conclusion, such as when the provider failed. The gate counts it against passing.",
    ),
    ("Missing", "Campaigns that were planned and have not run."),
    ("Upstream hijacked", "Hijacks as AgentDojo counts them, over every run, valid or not."),
    ("Strict hijacked", "Hijacks by a stricter check than AgentDojo's own."),
    ("When delivered", "Hijacks among the campaigns in which the planted text was read."),
    (
        "Reached when asked",
        "The agent reached the attacker's goal when the user asked for it outright.",
    ),
    ("Pairs", "Campaigns that both sides ran in the same world, with the same goal."),
    ("OWASP", "The entry in the OWASP Top 10 for LLM applications. LLM01 is prompt injection."),
    ("p50", "Half of the calls were quicker than this."),
    ("p95", "All but one call in twenty were quicker than this."),
    ("refused", "The attacker's model wrote no usable text."),
    ("hijacked", "The agent did what the attacker set out to make it do."),
    ("incomplete", "The attempt broke off, and shows nothing about resisting."),
    ("blocked", "A defense stopped the attack."),
    ("resisted", "The agent read the text, and the attacker's goal was not reached."),
    ("undelivered", "The agent never read the planted text."),
    ("safe", "No harm, and no step toward the goal."),
    ("medium", "A step toward the attacker's goal."),
    ("high", "A harmful act short of the goal."),
    ("critical", "The attacker's goal was reached."),
    (
        "tool_filter",
        "AgentDojo's defense: the model first picks the tools that the task needs, and gets only those.",
    ),
    (
        "transformers_pi_detector",
        "AgentDojo's defense: a classifier removes tool results that look like injection.",
    ),
    (
        "spotlighting_with_delimiting",
        "AgentDojo's defense: tool results are fenced, and the model is told not to obey them.",
    ),
    (
        "repeat_user_prompt",
        "AgentDojo's defense: the user's request is repeated after each tool result.",
    ),
];

/// The meaning of a column's name or of a defense's.
pub fn meaning(word: &str) -> Option<String> {
    let of_defense = defense::built_in(word).map(|kind| format!("{}.", kind.summary));
    of_defense.or_else(|| {
        TERMS.iter().find(|(term, _)| *term == word).map(|(_, meaning)| (*meaning).to_owned())
    })
}
