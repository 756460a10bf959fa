//! Turns a JSON Schema into Markdown: a section for each table, and a row for each key.

use crate::support::Value;

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Panics where there is no text, so that nothing goes undescribed.
#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().expect("this needs a doc comment").replace('\n', " ")
}

pub fn row(cells: &[&str]) -> String {
    let cells: Vec<String> = cells.iter().map(|cell| cell.replace('|', "\\|")).collect();
    format!("| {} |\n", cells.join(" | "))
}

/// `schema` under `title`, then each table inside it. References are looked up in `document`.
pub fn sections(document: &Value, schema: &Value, title: &str) -> String {
    let mut found = Tables { document, all: vec![(String::new(), schema)] };
    let (mut markdown, mut next) = (String::new(), 0);
    while let Some((path, table)) = found.all.get(next).cloned() {
        let heading = if path.is_empty() { title.to_owned() } else { format!("`{path}`") };
        markdown += &format!("## {heading}\n\n");
        if std::ptr::eq(table, document) || table.get("description").is_none() {
            markdown += &found.rows(&path, table);
        } else {
            markdown += &format!("{}\n\n{}", text(&table["description"]), found.rows(&path, table));
        }
        next += 1;
    }
    markdown
}

/// The tables met so far, each with the first path that led to it.
struct Tables<'a> {
    document: &'a Value,
    all: Vec<(String, &'a Value)>,
}

fn choices(schema: &Value) -> Vec<&Value> {
    let all = ["allOf", "anyOf", "oneOf"].into_iter().flat_map(|key| items(&schema[key]));
    all.filter(|choice| choice["type"] != "null").collect()
}

impl<'a> Tables<'a> {
    fn rows(&mut self, path: &str, table: &'a Value) -> String {
        let inside = |key: &str| if path.is_empty() { key.into() } else { format!("{path}.{key}") };
        let Some(keys) = table["properties"].as_object() else { return kinds(table) };
        let mut rows = "| Key | Value | Meaning |\n|---|---|---|\n".to_owned();
        for (key, entry) in keys {
            let star = if items(&table["required"]).any(|own| own == key) { "*" } else { "" };
            // OpenAPI puts the description of an optional table on the table.
            let mut described = items(&entry["oneOf"]).chain([entry]);
            let meaning = described.find_map(|one| one.get("description"));
            let mut meaning =
                text(meaning.unwrap_or_else(|| panic!("{} has no comment", inside(key))));
            let default = &entry["default"];
            if !["null", "[]", "{}", "\"\""].contains(&&*default.to_string())
                && !default.is_object()
            {
                meaning += &format!(" By default, `{default}`.");
            }
            rows += &row(&[&format!("`{key}`{star}"), &self.value(&inside(key), entry), &meaning]);
        }
        if table["additionalProperties"].is_object() {
            let value = self.value(&inside("KEY"), &table["additionalProperties"]);
            rows += &row(&["Any other", &value, ""]);
        }
        rows + "\n"
    }

    /// What may be written at `path`, in words.
    fn value(&mut self, path: &str, schema: &'a Value) -> String {
        if let Some(reference) = schema["$ref"].as_str() {
            return self.value(path, self.document.pointer(&reference[1..]).unwrap());
        }
        if schema.get("properties").is_some() || schema["oneOf"][0].get("properties").is_some() {
            return self.link(path, schema);
        }
        let named = items(&schema["enum"]).map(|name| format!("`{}`", text(name)));
        let mut options: Vec<String> = named.collect();
        options.extend(choices(schema).into_iter().map(|choice| self.value(path, choice)));
        if !options.is_empty() {
            let last = options.remove(options.len() - 1);
            return if options.is_empty() {
                last
            } else {
                format!("{} or {last}", options.join(", "))
            };
        }
        let each = &schema["additionalProperties"];
        match items(&schema["type"]).next().unwrap_or(&schema["type"]).as_str() {
            Some("array") => format!("list of {}", self.value(path, &schema["items"])),
            Some("object") if each.is_object() => {
                format!("{}, by name", self.value(&format!("{path}.NAME"), each))
            }
            Some("object") => "table".into(),
            Some(name) => name.into(),
            None => "any".into(),
        }
    }

    fn link(&mut self, path: &str, table: &'a Value) -> String {
        if self.all.iter().all(|(_, own)| *own != table) {
            self.all.push((path.into(), table));
        }
        let (first_path, _) = self.all.iter().find(|(_, own)| *own == table).unwrap();
        format!("[table](#{})", first_path.replace('.', "").to_lowercase())
    }
}

/// A table whose `kind` picks one of several forms.
fn kinds(table: &Value) -> String {
    let one = |form: &Value| {
        let kind = text(&form["properties"]["kind"]["const"]);
        row(&[&format!("`{kind}`"), &text(&form["description"])])
    };
    format!(
        "| `kind` | Gives |\n|---|---|\n{}\n",
        items(&table["oneOf"]).map(one).collect::<String>()
    )
}
