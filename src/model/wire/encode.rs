//! Writes the body of a request to a provider, and says how it departs from what was asked for.

use super::{
    Adjustment, format,
    sent::{Reasoning, ReplyFormat, Sent, Settings},
};
use crate::{
    domain::{
        spec::{Api, ModelSpec},
        tool::Tool,
        verdict::TroubleKind,
    },
    model::{Message, Request, failure::Failure, profile::profile, schema_mode},
    util::json::{merge, remove, without_nulls},
};
use serde_json::{Value, json};
use std::{borrow::Cow, collections::BTreeSet};

/// An agent may not set these, as they would change the price or lift the cap on the reply. Each
/// comes with the values that do neither.
const OUTSIDE_THE_CAP: [(&str, &[&str]); 13] = [
    ("n", &["1"]),
    ("best_of", &["1"]),
    ("n_predict", &[]),
    ("models", &[]),
    ("fallbacks", &[]),
    ("compaction", &[]),
    ("context_management", &[]),
    ("inference_geo", &["global"]),
    ("prediction", &[]),
    ("audio", &[]),
    ("background", &["false"]),
    ("speed", &["standard"]),
    ("service_tier", &["default", "standard_only", "flex"]),
];
/// An agent can make up any number of parameters.
const MAX_NAMED: usize = 8;

pub struct RequestBody<'a> {
    pub spec: &'a ModelSpec,
    pub tools: &'a [Tool],
    pub settings: Settings,
    pub body: Value,
    learned: &'a BTreeSet<Adjustment>,
    pub notes: Vec<String>,
}

impl RequestBody<'_> {
    pub fn set(&mut self, fields: Value) {
        merge(&mut self.body, without_nulls(fields));
    }

    /// Whether the provider has asked for this change. If so, it is noted as made.
    pub fn makes(&mut self, adjustment: Adjustment) -> bool {
        let is_learned = self.learned.contains(&adjustment);
        if is_learned {
            self.note(adjustment.words());
        }
        is_learned
    }

    pub fn note(&mut self, words: impl Into<String>) {
        self.notes.push(words.into());
    }

    pub fn note_left_out(&mut self, what: &str) {
        self.note(format!("the agent's {what} left out"));
    }

    pub fn is_strict(&self, tool: &Tool) -> bool {
        self.settings.strict_tools.contains(&tool.name)
    }
}

pub fn encode<'a>(
    spec: &'a ModelSpec,
    request: &'a Request,
    learned: &'a BTreeSet<Adjustment>,
) -> Result<RequestBody<'a>, Failure> {
    let (format, sent) = (format(spec.api), request.sent.as_deref());
    let mut draft = RequestBody {
        spec,
        tools: &request.tools,
        settings: sent.map(|sent| sent.settings.clone()).unwrap_or_default(),
        body: json!({"model": spec.model}),
        learned,
        notes: Vec::new(),
    };
    let passed = sent.filter(|sent| sent.api == spec.api && !schema_mode::applies(spec, request));
    if let Some(sent) = passed {
        start_from(&mut draft, sent);
        (format.pass_on)(&mut draft, &request.messages);
    } else {
        let messages = translated(&mut draft, request)?;
        (format.write_request)(&mut draft, &messages);
    }
    if draft.settings.max_tokens.is_some_and(|asked| asked != u64::from(spec.max_tokens)) {
        draft.note(format!("the agent's max_tokens replaced by the arm's {}", spec.max_tokens));
    }
    let Settings { temperature, top_p, .. } = draft.settings;
    draft.set(json!({"temperature": temperature.or(spec.temperature), "top_p": top_p}));
    let is_reasoning_asked_for = set_reasoning(&mut draft, passed.is_some());
    add_extra_body(&mut draft, sent);

    if draft.body.get("temperature").is_some() && draft.makes(Adjustment::NoTemperature) {
        remove(&mut draft.body, "temperature");
    }
    let can_lose_reasoning =
        spec.api == Api::Chat && !draft.tools.is_empty() && !is_reasoning_asked_for;
    if can_lose_reasoning && draft.makes(Adjustment::NoReasoning) {
        draft.set(json!({"reasoning_effort": "none"}));
    }
    if draft.body["reasoning_effort"].as_str().is_some_and(|effort| effort != "none")
        && draft.makes(Adjustment::DefaultEffort)
    {
        draft.set(json!({"reasoning_effort": "default"}));
    }
    (format.finish_request)(&mut draft);
    Ok(draft)
}

/// Takes the agent's own body, so that what we do not understand passes unchanged.
fn start_from(draft: &mut RequestBody, sent: &Sent) {
    draft.body = without_nulls(sent.body.clone());
    for key in
        ["stream", "stream_options", "max_tokens", "max_completion_tokens", "max_output_tokens"]
    {
        remove(&mut draft.body, key);
    }
    for (key, harmless) in OUTSIDE_THE_CAP {
        let value = draft.body.get(key).map(crate::util::json::plain);
        if value.is_some_and(|value| !harmless.contains(&value.as_str())) {
            remove(&mut draft.body, key);
            draft.note_left_out(&format!("`{key}`"));
        }
    }
    if draft.tools.is_empty() {
        for key in ["tools", "tool_choice", "parallel_tool_calls"] {
            remove(&mut draft.body, key);
        }
    }
    draft.set(json!({"model": draft.spec.model}));
}

/// The conversation to write in the model's API. Also settles what shape the reply must have.
fn translated<'a>(
    draft: &mut RequestBody,
    request: &'a Request,
) -> Result<Cow<'a, [Message]>, Failure> {
    let in_schema_mode = schema_mode::applies(draft.spec, request);
    if let Some(sent) = &request.sent {
        let has_image = request.messages.iter().any(|message| matches!(message, Message::Image(_)));
        let image = (in_schema_mode && has_image).then_some("an image");
        if let Some(obstacle) = sent.obstacles.first().map(String::as_str).or(image) {
            let mode = if in_schema_mode { " in schema mode" } else { "" };
            let cause = format!(
                "{obstacle} cannot be carried from the {} API to the {} API{mode}",
                sent.api, draft.spec.api
            );
            return Err(Failure::new(TroubleKind::Rejected, cause));
        }
        for extra in sent.extras.iter().take(MAX_NAMED) {
            draft.note_left_out(extra);
        }
    }
    let mut messages = Cow::Borrowed(&request.messages[..]);
    let (name, schema, strict) = if in_schema_mode {
        let Settings { stop, reply_format, tool_choice, .. } = &draft.settings;
        let is_forced = tool_choice
            .as_ref()
            .is_some_and(|choice| !matches!(choice, super::sent::ToolChoice::Auto));
        if !stop.is_empty() || reply_format.is_some() || is_forced {
            draft.note_left_out("stop words, reply format or tool choice");
        }
        (draft.tools, draft.settings.stop) = (&[], Vec::new());
        messages = Cow::Owned(schema_mode::messages(request));
        let takes_any_root =
            draft.spec.api == Api::Chat && profile(draft.spec.provider).any_schema_root;
        if takes_any_root && !draft.makes(Adjustment::ObjectSchema) {
            ("step", schema_mode::step_schema(&request.tools), None)
        } else {
            ("step", schema_mode::step_object_schema(&request.tools), None)
        }
    } else if let Some(schema) = &request.reply_schema {
        ("reply", schema.clone(), Some(true))
    } else {
        return Ok(messages);
    };
    let is_ignored =
        draft.spec.api == Api::Chat && profile(draft.spec.provider).ignores_response_format;
    draft.settings.reply_format = if is_ignored || draft.makes(Adjustment::SchemaInPrompt) {
        // Schema mode's prompt already says what to write.
        if let (false, Some(Message::System(system))) =
            (in_schema_mode, messages.to_mut().first_mut())
        {
            *system = format!(
                "{system}\nReply with one JSON object of this schema, and nothing else: {schema}"
            );
        }
        None
    } else {
        Some(ReplyFormat::Schema { name: name.into(), schema, strict })
    };
    Ok(messages)
}

/// Reasoning is on if either the arm or the agent asks for it. Says whether anyone did.
fn set_reasoning(draft: &mut RequestBody, is_passed_on: bool) -> bool {
    let of_arm = draft.spec.thinking.map(Reasoning::switched);
    let of_agent = draft.settings.reasoning.clone();
    let chosen = match (&of_arm, &of_agent) {
        (Some(Reasoning::On { .. }), Some(Reasoning::Off)) => {
            draft.note("reasoning on, though the agent asked for none");
            of_arm
        }
        (Some(Reasoning::Off), Some(Reasoning::On { .. })) => {
            draft.note("reasoning on, as the agent asked");
            of_agent.clone()
        }
        _ => of_agent.clone().or(of_arm),
    };
    let is_there_already = is_passed_on && chosen == of_agent;
    if let Some(reasoning) = &chosen
        && !is_there_already
        && !(*reasoning == Reasoning::Off && draft.makes(Adjustment::ReasoningStaysOn))
    {
        replace_reasoning(draft, reasoning);
    }
    let in_extra_body = Reasoning::asked_in(&Value::Object(draft.spec.extra_body.clone()));
    [chosen, in_extra_body].iter().any(|asked| matches!(asked, Some(Reasoning::On { .. })))
}

/// Providers spell the switch in several ways, and none may be left that says otherwise.
fn replace_reasoning(draft: &mut RequestBody, reasoning: &Reasoning) {
    remove(&mut draft.body, "thinking");
    remove(&mut draft.body, "reasoning_effort");
    for (parent, key) in [
        ("reasoning", "enabled"),
        ("reasoning", "effort"),
        ("chat_template_kwargs", "enable_thinking"),
    ] {
        if let Some(switches) = draft.body.get_mut(parent) {
            remove(switches, key);
        }
    }
    (format(draft.spec.api).set_reasoning)(draft, reasoning);
}

/// The model's `extra_body` wins over an agent's parameters, but never turns its reasoning off.
fn add_extra_body(draft: &mut RequestBody, sent: Option<&Sent>) {
    let extra_body = Value::Object(draft.spec.extra_body.clone());
    merge(&mut draft.body, extra_body.clone());
    let Some(sent) = sent else { return };
    if let Some(asked @ Reasoning::On { .. }) = &sent.settings.reasoning
        && Reasoning::asked_in(&extra_body) == Some(Reasoning::Off)
    {
        replace_reasoning(draft, asked);
        draft.note("reasoning on, as the agent asked");
    }
    for (key, value) in &draft.spec.extra_body {
        let given = &sent.body[key];
        if !given.is_null() && given != value && draft.body[key] == *value {
            draft.note(format!("the agent's `{key}` replaced by extra_body's"));
        }
    }
}
