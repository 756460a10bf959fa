//! The code keeps to the map in `docs/architecture.md`.

use crate::support::repository;
use std::{collections::HashMap, fs, path::Path};

/// Each top-level module's layer, from the map's table.
fn layers() -> HashMap<String, u32> {
    let page = fs::read_to_string(repository("docs/architecture.md")).unwrap();
    let mut layers = HashMap::new();
    for line in page.lines() {
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        if let Some(Ok(layer)) = cells.get(1).map(|cell| cell.parse()) {
            let names = cells[2].split('`').skip(1).step_by(2);
            layers.extend(names.map(|name| (name.split(['/', '.']).next().unwrap().into(), layer)));
        }
    }
    layers
}

fn source(path: &Path) -> String {
    match path.read_dir() {
        Ok(entries) => entries.map(|entry| source(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|found| found == "rs") => {
            fs::read_to_string(path).unwrap()
        }
        Err(_) => String::new(),
    }
}

/// The modules that stand first after `crate::`, alone or in braces.
fn imports(source: &str) -> Vec<String> {
    let word = |text: &str| {
        text.trim_start()
            .chars()
            .take_while(|c| c.is_alphanumeric() || *c == '_')
            .collect::<String>()
    };
    let mut found = Vec::new();
    for path in source.split("crate::").skip(1) {
        found.push(word(path));
        let mut depth = 0;
        for (at, c) in path.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => found.push(word(&path[at + 1..])),
                _ => {}
            }
        }
    }
    found.retain(|name| !name.is_empty());
    found
}

#[test]
fn imports_are_read_at_the_first_level_only() {
    assert_eq!(imports("use crate::{a::{x, y}, b,\n};\nf(crate::c::z, w)"), ["a", "b", "c"]);
}

#[test]
fn every_module_is_on_the_map_and_imports_only_from_below() {
    let layers = layers();
    for entry in fs::read_dir(repository("src")).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        let own = *layers.get(module).unwrap_or_else(|| panic!("{module} is not on the map"));
        for import in imports(&source(&path)) {
            let allowed = import == module || layers[&import] > own;
            assert!(allowed, "{module} imports {import}");
        }
    }
}

#[test]
fn sql_templates_and_printing_each_have_one_home() {
    for entry in fs::read_dir(repository("src")).unwrap() {
        let path = entry.unwrap().path();
        let text = source(&path);
        for (sign, home) in
            [("sqlx", "store"), ("askama", "web"), ("io::stdout", "cli"), ("println!", "cli")]
        {
            assert!(path.ends_with(home) || !text.contains(sign), "{} uses {sign}", path.display());
        }
    }
}

/// So that one mistake cannot blind both.
#[test]
fn no_defense_shares_a_decision_with_the_judge() {
    for module in ["src/defense", "src/guard"] {
        assert!(!imports(&source(Path::new(&repository(module)))).contains(&"judge".into()));
    }
}
