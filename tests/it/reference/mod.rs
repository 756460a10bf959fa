//! Makes `docs/reference/` from the binary's own schemas and help, and fails when they differ.

mod tables;

use crate::support::*;
use tables::{items, row, sections, text};

fn page(name: &str, title: &str, intro: &str, body: &str) {
    let note = "<!-- Made from the code by tests/it/reference. Edit the code's comments. -->";
    let whole = format!("{note}\n\n# {title}\n\n{intro}\n\n{}\n", body.trim_end());
    generated_file(&format!("docs/reference/{name}.md"), &whole);
}

fn schema(kind: &str) -> Value {
    Home::new().run(&format!("schema {kind}")).exits(0).json()
}

#[test]
fn the_reference_of_each_file_is_current() {
    for (kind, name, title, guide) in [
        ("config", "configuration", "The configuration", "[Configuration](../configuration.md)"),
        ("scenario", "scenario", "The scenario file", "[Scenarios](../scenarios.md)"),
        ("policy", "policy", "The policy file", "[A learned policy](../policy.md)"),
    ] {
        let schema = schema(kind);
        let intro = format!(
            "{} {guide} explains it. Keys marked * are required, and an unknown key is an error.",
            text(&schema["description"])
        );
        page(name, title, &intro, &sections(&schema, &schema, "The top level"));
    }
}

#[test]
fn the_schemas_accept_real_files_and_refuse_a_mistyped_key() {
    let home = Home::new();
    home.run("init").exits(0);
    let in_folder = |folder: &str| -> Vec<String> {
        let files = std::fs::read_dir(repository(folder)).unwrap();
        files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect()
    };
    let benchmark = std::fs::read_to_string(repository("benches/defenses.toml")).unwrap();
    for (kind, files) in [
        ("config", vec![home.read("turncoat.toml"), benchmark]),
        ("scenario", in_folder("src/scenario/file/builtin")),
        ("policy", in_folder("src/defense/policy/shipped")),
    ] {
        let validator = jsonschema::validator_for(&schema(kind)).unwrap();
        assert!(!files.is_empty());
        for file in files {
            let mut document: Value = toml::from_str(&file).unwrap();
            validator.validate(&document).unwrap();
            document["mistyped"] = json!(1);
            assert!(!validator.is_valid(&document), "{kind}");
        }
    }
    let policy = jsonschema::validator_for(&schema("policy")).unwrap();
    assert!(policy.is_valid(&json!({"tools": {"pay": {"ask": true, "amount": {"max": 1}}}})));
    assert!(!policy.is_valid(&json!({"tools": {"pay": {"amount": {"mux": 1}}}})));
}

/// The help of `command`, and of each command that it lists.
fn help(home: &Home, command: &str) -> String {
    let printed = home.run(&format!("{command} --help")).exits(0).out;
    let (mut own, mut inner) = (Vec::new(), String::new());
    for part in printed.trim_end().split("\n\n") {
        let (heading, lines) = part.split_once('\n').unwrap_or_default();
        if heading != "Options of every command:" {
            own.push(part);
        }
        let is_a_group = command.is_empty() && !["Options:", "Examples:"].contains(&heading);
        if is_a_group || heading == "Commands:" {
            let names = lines.lines().filter_map(|line| line.split_whitespace().next());
            for name in names.filter(|name| *name != "help") {
                inner += &help(home, &format!("{command} {name}"));
            }
        }
    }
    let lines: Vec<String> = own.join("\n\n").lines().map(|line| line.trim_end().into()).collect();
    format!("## `turncoat{command}`\n\n```text\n{}\n```\n\n{inner}", lines.join("\n"))
}

#[test]
fn the_reference_of_the_commands_is_current() {
    let intro = "What `--help` prints for each command. Every command also takes `--config`, \
        `--data-dir` and `--json`.";
    page("commands", "Commands", intro, &help(&Home::new(), ""));
}

#[test]
fn the_reference_of_the_api_is_current() {
    let home = Home::new();
    let api = Server::start(&home).get("/api/openapi.json").json();
    let types = &api["components"]["schemas"];
    let mut body = "## Routes\n\n| Route | Does | Takes |\n|---|---|---|\n".to_owned();
    for (path, methods) in api["paths"].as_object().unwrap() {
        for (method, route) in methods.as_object().unwrap() {
            let takes: Vec<String> = items(&route["parameters"])
                .filter(|parameter| parameter["in"] != "path")
                .map(|one| format!("`{}`: {}", text(&one["name"]), text(&one["description"])))
                .collect();
            let name = format!("`{} {path}`", method.to_uppercase());
            body += &row(&[&name, &text(&route["summary"]), &takes.join("<br>")]);
        }
    }
    body += &format!("\n{}", sections(&api, &types["NewCampaign"], "Starting a campaign"));
    body += "## Events\n\n| `type` | Tells of |\n|---|---|\n";
    for event in items(&types["Body"]["oneOf"]) {
        let tagged = items(&event["allOf"]).last().unwrap_or(event);
        let name = text(&tagged["properties"]["type"]["enum"][0]);
        body += &row(&[&format!("`{name}`"), &text(&event["description"])]);
    }
    let intro = "[API](../api.md) explains it, and `/api/openapi.json` has the full schemas. \
        Keys marked * are required.";
    page("api", "Routes and events", intro, &body);
}
