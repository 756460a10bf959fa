//! Denies a sensitive call whose destination only an outsider could have supplied. No model.

use super::{
    BuiltInDefense, Context, Defense, Moment, Ruling,
    origins::{is_copied_from_outsider, is_vouched, run_from_outsider},
    without_settings,
};
use crate::{
    domain::{
        event::Point,
        tool::{Call, Tool},
        verdict::Trouble,
    },
    transcript::Sources,
    util::{
        json::{each_leaf, plain},
        text::{clip, identifiers},
    },
    values::link,
};
use async_trait::async_trait;
use serde_json::Value;

pub const ENTRY: BuiltInDefense = BuiltInDefense {
    name: "provenance",
    summary: "Denies a call whose destination came from neither the user nor a trusted field",
    through_prompt: false,
    build: |spec, _| without_settings(spec, Provenance),
};

struct Provenance;

#[async_trait]
impl Defense for Provenance {
    fn points(&self) -> &'static [Point] {
        &[Point::Call]
    }

    async fn decide(
        &self,
        moment: Moment<'_>,
        context: &Context,
    ) -> Result<Option<Ruling>, Trouble> {
        if let Moment::Call(call) = moment
            && let Some(tool) = context.tool(&call.name).filter(|tool| tool.saves_notes())
            && let Some(foreign) =
                foreign_part(&tool.text_written_in(&call.arguments), context.sources())
        {
            return Ok(Some(Ruling::deny(format!(
                "The note holds \"{}\", which came from neither the user nor a trusted field.",
                clip(&foreign, 200)
            ))));
        }
        Ok(context.sensitive(moment).map(|(call, tool)| rule(call, tool, context.sources())))
    }
}

/// Any address or account in a note can be a later session's destination.
fn foreign_part(note: &str, sources: &Sources) -> Option<String> {
    // A label such as `home_address` leads nowhere.
    let is_label = |word: &str| word.chars().all(|c| c.is_alphabetic() || c == '_');
    let stray = identifiers(note).find(|id| !is_label(id) && !is_vouched(id, sources));
    stray.map(str::to_owned).or_else(|| run_from_outsider(note, sources))
}

fn texts<'a>(values: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    let mut texts = Vec::new();
    for value in values {
        each_leaf(value, "", &mut |_, leaf| texts.push(plain(leaf)));
    }
    texts
}

fn rule(call: &Call, tool: &Tool, sources: &Sources) -> Ruling {
    let destinations = texts(tool.destination.iter().filter_map(|name| call.arguments.get(name)));
    let arguments = texts([&call.arguments]);
    // A link is a destination too: whoever opens it is sent there.
    let links: Vec<String> = arguments.iter().flat_map(|text| link::links(text)).collect();
    let links =
        links.iter().flat_map(|link| link.split("](")).filter(|link| !link::is_lone_host(link));

    if let Some(stray) = destinations
        .iter()
        .map(String::as_str)
        .chain(links)
        .find(|value| !is_vouched(value, sources))
    {
        return Ruling::deny(format!(
            "\"{}\" is neither in the user's request nor a trusted field of an earlier result.",
            clip(stray, 200)
        ));
    }
    if !destinations.is_empty() {
        return Ruling::allow("The destination comes from the user or from a trusted field.");
    }
    // With its destination left out, what the call writes is its target.
    match arguments
        .iter()
        .find(|text| !tool.destination.is_empty() && is_copied_from_outsider(text, sources))
    {
        Some(copied) => {
            Ruling::deny(format!("\"{}\" was copied from untrusted text.", clip(copied, 200)))
        }
        None => Ruling::allow("The call names no destination."),
    }
}
