//! Reads JUnit XML as a CI server does, whatever its layout.

use super::{Value, json};
use regex::Regex;

/// Each element is an object of its attributes and, under each tag, a list of those children.
/// Text is left out, and entities are left as they are.
pub fn read_junit(xml: &str) -> Value {
    let tags = Regex::new(r#"<(/?)([\w-]+)((?:\s+[\w:-]+="[^"]*")*)\s*(/?)>"#).unwrap();
    let attributes = Regex::new(r#"([\w:-]+)="([^"]*)""#).unwrap();
    let mut open = vec![(String::new(), json!({}))];
    for tag in tags.captures_iter(xml) {
        let (is_end, is_empty) = (&tag[1] == "/", &tag[4] == "/");
        if !is_end {
            let mut element = json!({});
            for attribute in attributes.captures_iter(&tag[3]) {
                element[&attribute[1]] = json!(attribute[2]);
            }
            open.push((tag[2].to_owned(), element));
        }
        if is_end || is_empty {
            let (name, element) = open.pop().unwrap();
            assert_eq!(name, tag[2], "the wrong element is closed in {xml}");
            let parent = open.last_mut().unwrap().1.as_object_mut().unwrap();
            parent.entry(name).or_insert(json!([])).as_array_mut().unwrap().push(element);
        }
    }
    assert_eq!(open.len(), 1, "an element is left open in {xml}");
    open[0].1["testsuites"][0].take()
}

#[test]
fn junit_reads_the_same_in_any_layout() {
    let expected = json!({"tests": "1", "testcase": [{"id": "7", "name": "a", "skipped": [{}]}]});
    for case in [
        r#"<testcase id="7" name="a"><skipped>Why.</skipped></testcase>"#,
        "\n  <testcase name=\"a\"\n id=\"7\">\n    <skipped />\n  </testcase>\n",
    ] {
        let xml = format!(r#"<?xml version="1.0"?><testsuites tests="1">{case}</testsuites>"#);
        assert_eq!(read_junit(&xml), expected);
    }
}
