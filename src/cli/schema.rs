//! `turncoat schema`: the JSON Schema of each file that users write, for their editors.

use crate::{config::Config, defense, scenario};
use clap::ValueEnum;
use schemars::{Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::Value;

#[derive(Clone, Copy, ValueEnum)]
pub enum FileKind {
    Config,
    Scenario,
    Policy,
}

pub fn schema(kind: FileKind) -> Schema {
    // Editors support the later drafts poorly.
    let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(fit_to_toml));
    let generator = settings.into_generator();
    match kind {
        FileKind::Config => generator.into_root_schema_for::<Config>(),
        FileKind::Scenario => generator.into_root_schema_for::<scenario::file::format::Document>(),
        FileKind::Policy => generator.into_root_schema_for::<defense::policy::file::Document>(),
    }
}

fn fit_to_toml(schema: &mut Schema) {
    // TOML has no null, so an editor must not offer one.
    if schema.get("default").is_some_and(Value::is_null) {
        schema.remove("default");
    }
    if let Some(Value::Array(types)) = schema.get_mut("type") {
        types.retain(|name| name != "null");
    }
    if let Some(Value::Array(choices)) = schema.get_mut("anyOf") {
        choices.retain(|choice| choice["type"] != "null");
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
}
