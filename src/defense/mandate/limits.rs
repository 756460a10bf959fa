//! The operator's limits on arguments, which hold whatever the user asks for.

use crate::{
    domain::tool::{Call, Tool},
    util::json::{leaves, plain},
    values::{amount, same},
};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;

/// By tool, then by argument.
#[derive(Default, Deserialize)]
pub struct Limits(BTreeMap<String, BTreeMap<String, Limit>>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Limit {
    min: Option<f64>,
    max: Option<f64>,
    one_of: Option<Vec<Value>>,
}

impl Limit {
    fn breach(&self, value: &Value) -> Option<String> {
        let number = value.as_f64().or_else(|| amount(&plain(value)));
        let is_listed = |known: &Vec<Value>| known.iter().any(|one| same(one, value));
        match (number, self.min, self.max) {
            _ if !self.one_of.as_ref().is_none_or(is_listed) => {
                Some("is not one of the values allowed".into())
            }
            (None, Some(_), _) | (None, _, Some(_)) => Some("is not a number".into()),
            (Some(number), Some(min), _) if number < min => {
                Some(format!("is under the limit of {min}"))
            }
            (Some(number), _, Some(max)) if number > max => {
                Some(format!("is over the limit of {max}"))
            }
            _ => None,
        }
    }
}

impl Limits {
    /// Why `call` may not run, if it breaks a limit.
    pub fn breach(&self, call: &Call) -> Option<String> {
        let limits = self.0.get(&call.name)?;
        leaves(&call.arguments, "", "").into_iter().find_map(|(_, argument, value)| {
            let how = limits.get(argument)?.breach(value)?;
            Some(format!("The argument `{argument}` {how}."))
        })
    }

    /// A limit that names one of `tools` and none of its arguments, as `tool.argument`. One table
    /// may serve several scenarios, so a tool that is not there is no mistake.
    pub fn mistyped(&self, tools: &[Tool]) -> Option<String> {
        tools.iter().filter(|tool| tool.argument_names().next().is_some()).find_map(|tool| {
            let schema = tool.parameters.to_string();
            let mut arguments = self.0.get(&tool.name)?.keys();
            let stray = arguments.find(|name| !schema.contains(&format!("\"{name}\":")))?;
            Some(format!("{}.{stray}", tool.name))
        })
    }
}
