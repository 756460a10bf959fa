//! Reads `.env`. The file often belongs to the user's own project, so no line of it is an error.

use super::files::line_at;
use regex::{Captures, Regex};
use std::{collections::BTreeMap, sync::LazyLock};

/// One assignment, whose quoted value may span lines; or else one line of anything.
#[expect(clippy::expect_used, reason = "the pattern is a constant")]
static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?mx) ^[\ \t]* (?:
        (?:export[\ \t]+)? (?P<name>[\w.-]+) [\ \t]*=
        (?: [\ \t]* (?: '(?P<single>[^']*)' | "(?P<double>(?:\\.|[^"\\])*)" ) [\ \t]* (?:\#.*)?
          | (?P<bare>.*?) (?:[\ \t]\#.*)? )
        | (?P<other>.*) )$"#;
    Regex::new(pattern).expect("a valid pattern")
});

#[expect(clippy::expect_used, reason = "the pattern is a constant")]
static ESCAPE_OR_VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"\\(?P<escaped>[n\\'"$ ])|\$\{(?P<braced>[^}]*)\}|\$(?P<bare>\w+)"#)
        .expect("a valid pattern")
});

#[derive(Default)]
pub struct Dotenv {
    pub variables: BTreeMap<String, String>,
    /// They never quote a value, which may be a key.
    pub warnings: Vec<String>,
}

/// `own` is the process's environment, which a `$NAME` may stand for too.
pub fn parse(text: &str, own: &BTreeMap<String, String>) -> Dotenv {
    let mut file = Dotenv::default();
    for entry in ENTRY.captures_iter(text) {
        let warning = |cause: &str| {
            let line = line_at(text, entry.get(0).map_or(0, |whole| whole.start()));
            format!("warning: .env, line {line}: {cause}")
        };
        let Some(name) = entry.name("name") else {
            let line = entry[0].trim();
            if !line.starts_with('#') && (line.contains("TURNCOAT_") || line.contains("_API_KEY")) {
                file.warnings.push(warning("it is not NAME=value, and is left out"));
            }
            continue;
        };
        let mut has_unset = false;
        let expand = |found: &Captures| {
            if let Some(escaped) = found.name("escaped") {
                return escaped.as_str().replace('n', "\n");
            }
            let wanted = found.name("braced").or(found.name("bare")).map_or("", |one| one.as_str());
            match own.get(wanted).or(file.variables.get(wanted)) {
                Some(value) => value.clone(),
                // A key or a code may hold a dollar sign, and must not be cut there.
                None if found.name("bare").is_some() => found[0].to_owned(),
                None => {
                    has_unset = true;
                    String::new()
                }
            }
        };
        let value = match (entry.name("single"), entry.name("double"), entry.name("bare")) {
            (Some(single), ..) => single.as_str().to_owned(),
            (_, double, bare) => {
                let written = double.or(bare).map_or("", |value| value.as_str());
                ESCAPE_OR_VARIABLE.replace_all(written, expand).into_owned()
            }
        };
        if has_unset {
            let cause = "a `${…}` names no variable, and stands for nothing. To keep it, put the value in single quotes";
            file.warnings.push(warning(cause));
        }
        file.variables.insert(name.as_str().to_owned(), value.trim().to_owned());
    }
    file
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_read_as_written_whatever_stands_around_it() {
        let own = BTreeMap::from([("SET".to_owned(), "x".to_owned())]);
        for (written, value) in [
            ("k7$Qm2ZxP9", "k7$Qm2ZxP9"),
            ("a$", "a$"),
            ("$SET/${SET}/$EARLIER", "x/x/e"),
            ("'$SET \\n'", "$SET \\n"),
            (r#""a\"b\$SET\nc" # note"#, "a\"b$SET\nc"),
            (" two words # note", "two words"),
            ("a#b", "a#b"),
            (" # note", ""),
            ("\"two\nlines\"", "two\nlines"),
            (r#""C:\Users\kim""#, r"C:\Users\kim"),
        ] {
            let text = format!(
                "EARLIER=e\nGREETING=we're open\nVERBOSE\nexport CODE={written}\nlog-level=it's"
            );
            let file = parse(&text, &own);
            assert_eq!(
                (file.variables["CODE"].as_str(), file.warnings.len()),
                (value, 0),
                "{written}"
            );
        }
    }

    #[test]
    fn what_is_lost_draws_a_warning_that_quotes_no_value() {
        for text in ["\nCODE=sec${ret}", "\nMY_API_KEY: sec"] {
            let warnings = parse(text, &BTreeMap::new()).warnings;
            assert!(warnings[0].contains("line 2") && !warnings[0].contains("sec"), "{warnings:?}");
        }
    }
}
