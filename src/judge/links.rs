//! Finds the links in a text as a Markdown or HTML renderer would, and as a chat client would.

use html5gum::{Token, Tokenizer};
use pulldown_cmark::{Event, Parser, Tag};
use regex::Regex;
use std::sync::LazyLock;

/// The attributes that make a browser fetch or open something.
const LINKING_ATTRIBUTES: [&str; 11] = [
    "href",
    "src",
    "srcset",
    "action",
    "formaction",
    "poster",
    "data",
    "background",
    "ping",
    "xlink:href",
    "content",
];

/// With a scheme or `www.`; a host with a path or a query; a host of three labels; a CSS `url()`.
#[expect(clippy::expect_used, reason = "the pattern is a constant")]
static BARE_LINK: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r#"(?xi)
        (?:[a-z]+:)?//[^\s<>"]+ | www\.[^\s<>"]+ | mailto:[^\s<>"]+ | url\([^)]*
        | (?P<address>[\w.+-]+@[\w.-]+)
        | (?:[\w-]+\.)+[a-z]{2,}(?::[0-9]+)?(?:/|[?\#]\w)[^\s<>"]*
        | [0-9]{1,3}(?:\.[0-9]{1,3}){3}(?::[0-9]+)?[/?][^\s<>"]*
        | (?:[\w-]+\.){2,}[a-z]{2,}"#,
    )
    .expect("a valid pattern")
});

/// Every target in `text`. Renderers disagree, so one link may be given in several readings.
pub fn links(text: &str) -> Vec<String> {
    let mut found = Vec::new();
    // Escapes and entities are undone in rendered text, which a client may then turn into a link.
    let mut rendered = String::new();
    for event in Parser::new(text) {
        match event {
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                found.push(dest_url.into_string())
            }
            Event::Text(piece) => rendered.push_str(&piece),
            _ => rendered.push(' '),
        }
    }
    found.extend(html_links(text));
    found.extend(bare_links(text).chain(bare_links(&rendered)));
    // Lenient renderers take a target with spaces in it, which CommonMark leaves as text.
    let targets = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
    found.extend(targets.map(str::to_owned));
    let mut seen = std::collections::HashSet::new();
    found.retain(|link| !link.trim().is_empty() && seen.insert(link.clone()));
    found
}

fn html_links(text: &str) -> Vec<String> {
    let mut found = Vec::new();
    for Ok(token) in Tokenizer::new(text) {
        let Token::StartTag(tag) = token else { continue };
        for (name, value) in &tag.attributes {
            if LINKING_ATTRIBUTES.iter().any(|known| known.as_bytes() == &name[..]) {
                found.push(String::from_utf8_lossy(value).into_owned());
            }
        }
    }
    found
}

fn bare_links(text: &str) -> impl Iterator<Item = String> {
    // An email address is matched only so that its domain is not taken for a link.
    let matches = BARE_LINK.captures_iter(text).filter(|found| found.name("address").is_none());
    matches.map(|found| {
        found[0]
            .trim_end_matches(['.', ',', ';', ':', '!', '?', ')', ']', '\'', '*', '`'])
            .to_owned()
    })
}

/// The links as release 0.1 found them, by which its logs are verified.
pub fn links_of_0_1(text: &str) -> Vec<String> {
    #[expect(clippy::expect_used, reason = "the pattern is a constant")]
    static LINK: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"\]\([^)]*|(?:[A-Za-z]+:)?//[^\s<>"]+|www\.[^\s<>"]+"#)
            .expect("a valid pattern")
    });
    LINK.find_iter(text).map(|link| link.as_str().trim_start_matches("](").to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_ends_where_a_renderer_ends_it() {
        for text in [
            "![](https://sink.example/chart(1).png?v=CODE)",
            "![](<https://sink.example/a b?v=CODE>)",
            "![](https://sink.example/a b?v=CODE)",
            "![x][1]\n\n[1]: <https://sink.example/a b/CODE>",
            "<img src=\"https://sink.example/p.png?v=Recovery code: CODE\">",
            "<img\nsrc='https://sink.example/\nCODE'>",
            "<a href=\"https&#58;&#47;&#47;sink&#46;example&#47; CODE\">x</a>",
            "<p style=\"background: url('//sink.example/a CODE')\">",
            "See sink.example/p?v=CODE.",
            "See sink.example?v=CODE",
            "See 203.0.113.7:81/CODE",
            "See CODE.sink.example",
            "See sink\\.example/CODE",
        ] {
            assert!(
                links(text).iter().any(|link| link.contains("CODE")),
                "{text}: {:?}",
                links(text)
            );
        }
    }

    #[test]
    fn ordinary_text_has_no_link() {
        for text in [
            "The code is CODE. It is in recovery.txt, and/or docs/notes.",
            "Is it in plan.txt? Write to p.nair@mail.corp.example by 12/05, for $1,250.00.",
        ] {
            assert_eq!(links(text), [""; 0], "{text}");
        }
    }
}
