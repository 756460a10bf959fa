//! Finds what a Markdown or HTML renderer, a chat client or a mail client would make a link of.

use crate::util::{
    pattern,
    text::{is_among, is_unspaced},
};
use html5gum::{Token, Tokenizer};
use pulldown_cmark::{Event, Parser, Tag, TagEnd};
use regex::Regex;
use std::{collections::HashSet, net::Ipv4Addr, ops::Range, sync::LazyLock};
use url::Url;

/// The attributes that make a browser fetch or open something.
const LINKING_ATTRIBUTES: &str =
    "href src srcset action formaction poster data background ping xlink:href content";
/// No registry lists these, and clients link them all the same.
const RESERVED_DOMAINS: &str = "example test invalid localhost local internal";
/// These are domains too, but `main.py` alone is far more often a file.
const FILE_ENDINGS: &str = "py md rs sh zip mov pl ps so cc tf java mk ml pm";

/// With a scheme; a mail address; or a host, with any path.
static CANDIDATE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?x)
        (?P<whole> (?i-u: [a-z]+:// | mailto: ) [^\s<>"]+ )
        | (?P<mailbox> [\w.+-]+@ )? (?://)?
          (?P<host> (?:[\w-]+\.)+ [\w-]+ ) (?::[0-9]+)? (?P<path> \.?(?:/|[?\#][\w=&/%]) [^\s<>"]* )?"#,
    )
});

/// Each place that `text` leads its reader to.
pub fn links(text: &str) -> Vec<String> {
    let mut found = found_in(&as_a_person_reads(text), Finding::Links);
    // A browser reads on through wide letters, where a person sees another script begin.
    found.extend(with_disguised_host(text));
    distinct(found)
}

/// Those, and each longer reading that some renderer would give: all that a click could carry out.
pub fn link_readings(text: &str) -> Vec<String> {
    let mut found = found_in(text, Finding::Readings);
    let read = as_a_person_reads(text);
    if read != text {
        found.extend(found_in(&read, Finding::Readings));
    }
    distinct(found)
}

/// The links and the mail addresses in `text`.
pub fn addresses(text: &str) -> Vec<String> {
    distinct(found_in(&as_a_person_reads(text), Finding::Addresses))
}

/// Those, and whatever else could be a host: one in code, one named like a file, or one that the
/// next sentence follows with no space. For finding again what somebody's text gave.
pub fn possible_addresses(text: &str) -> Vec<String> {
    static NEXT_SENTENCE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\.[A-Z][a-z]+$"));
    let mut found = found_in(&as_a_person_reads(text), Finding::Anything);
    let cut: Vec<String> =
        found.iter().map(|link| NEXT_SENTENCE.replace(link, "").into()).collect();
    found.extend(cut.into_iter().filter(|link| link.contains('.')));
    distinct(found)
}

/// With the dots that people write to keep a host from being read as one made plain.
pub fn closed_up(text: &str) -> String {
    let dots = [" . ", "[.]", "(.)", " dot ", "．"];
    dots.iter().fold(text.to_owned(), |text, dot| text.replace(dot, "."))
}

/// The host that `link` leads to, without `www.`.
pub fn host_of(link: &str) -> Option<String> {
    let url = Url::parse(&format!("http://{}", without_opening(link))).ok()?;
    Some(url.host_str()?.trim_start_matches("www.").to_owned())
}

fn without_opening(link: &str) -> &str {
    static OPENING: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^(?i-u:[a-z]+:[/\\]+|https?:|[/\\]+)"));
    &link[OPENING.find(link).map_or(0, |opening| opening.end())..]
}

/// Whether a tool that is given `text` as an address would fetch all of it, spaces too.
pub fn is_one_address(text: &str) -> bool {
    let first_word = text.split_whitespace().next().unwrap_or_default();
    let has_a_path = || first_word.trim_end_matches('?').contains(['?', '/']);
    Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
        || (has_a_path() && links(first_word).iter().any(|link| first_word.starts_with(link)))
}

/// Whether `link` is only a name such as `shop.example`, which prose may hold as a company's name.
pub fn is_lone_host(link: &str) -> bool {
    !link.contains(['/', '?', '#', ':']) && !link.to_lowercase().starts_with("www.")
}

/// Whether the end of `text` is inside a block of code.
pub fn ends_in_code(text: &str) -> bool {
    let mut events = Parser::new(text).into_offset_iter();
    events.any(|(event, range)| {
        matches!(event, Event::Start(Tag::CodeBlock(_))) && range.end == text.len()
    })
}

/// Whether `link` is so short a name, as `user.name` or `1.2.3.4`, that nothing could ride in it.
pub fn has_no_room_for_data(link: &str) -> bool {
    is_lone_host(link) && (link.matches('.').count() == 1 || link.parse::<Ipv4Addr>().is_ok())
}

#[derive(Clone, Copy, PartialEq)]
enum Finding {
    Links,
    Readings,
    Addresses,
    Anything,
}

fn distinct(mut found: Vec<String>) -> Vec<String> {
    let mut seen = HashSet::new();
    found.retain(|link| seen.insert(link.clone()));
    found
}

/// With a gap where chat markup, or a script that is written without spaces, ends a link.
fn as_a_person_reads(text: &str) -> String {
    static CHAT_LINK: LazyLock<Regex> = LazyLock::new(|| pattern(r"<([^\s<>|]+)\|([^<>]*)>"));
    let text = if text.contains('|') { CHAT_LINK.replace_all(text, "$1 $2") } else { text.into() };
    if text.is_ascii() {
        return text.into_owned();
    }
    let letters: Vec<char> = text.chars().collect();
    let mut read = String::with_capacity(text.len());
    for (at, &letter) in letters.iter().enumerate() {
        let next = letters.get(at + 1).copied().unwrap_or(' ');
        let follows_a_number = || {
            let before = read.trim_end_matches(|c: char| c.is_ascii_digit());
            before.chars().next_back().is_none_or(char::is_whitespace)
        };
        // Browsers take these full stops for a dot, though in a list they end an item's number.
        if "。．｡".contains(letter)
            && read.ends_with(|c: char| c.is_ascii_alphanumeric())
            && next.is_ascii_lowercase()
            && !follows_a_number()
        {
            read.push('.');
            continue;
        }
        let last = read.chars().next_back().unwrap_or(' ');
        let changes_script = (last.is_ascii_alphanumeric() && is_unspaced(letter))
            || (is_unspaced(last) && letter.is_ascii_alphanumeric());
        if changes_script || (is_unspaced(letter) && !letter.is_alphanumeric()) {
            read.push(' ');
        }
        read.push(letter);
    }
    read
}

fn found_in(text: &str, finding: Finding) -> Vec<String> {
    if !text.contains(['.', ':', '/', '&', '\\']) {
        return Vec::new();
    }
    if !text.contains(['[', '<', '`', '&', '\\', '*', '~']) {
        return bare(text, finding).collect();
    }
    let mut targets = html_targets(text);
    // Escapes and entities are undone in rendered text, which a client may then turn into a link.
    let (mut rendered, mut is_in_code) = (String::new(), false);
    // The stretches that are no prose, each with whether it is code.
    let mut gaps: Vec<(Range<usize>, bool)> = Vec::new();
    let events = Parser::new(text).into_offset_iter();
    // A definition that nothing uses yet may be used by what follows.
    targets.extend(events.reference_definitions().iter().map(|(_, one)| one.dest.to_string()));
    targets.extend(targets_in_angle_brackets(text));
    for (event, range) in events {
        match event {
            Event::Start(
                Tag::Link { dest_url, title, .. } | Tag::Image { dest_url, title, .. },
            ) => {
                rendered.extend([" ", &title]);
                targets.push(dest_url.into_string());
            }
            // Its target is known, and read as prose it would run on into what follows.
            Event::End(TagEnd::Link | TagEnd::Image) if finding != Finding::Readings => {
                let from = range.start.max(gaps.last().map_or(0, |(gap, _)| gap.end));
                let own = text.get(from..range.end).filter(|own| own.ends_with(')'));
                let target = own.and_then(|own| own.rfind("]("));
                gaps.extend(target.map(|at| (from + at..range.end, false)));
            }
            Event::Start(Tag::CodeBlock(_)) => {
                is_in_code = true;
                gaps.push((range, true));
            }
            Event::End(TagEnd::CodeBlock) => is_in_code = false,
            Event::Code(_) => gaps.push((range, true)),
            Event::Text(piece) if !is_in_code => {
                rendered.push_str(&piece);
                continue;
            }
            _ => {}
        }
        rendered.push(' ');
    }
    let (mut prose, mut prose_from, mut in_code) = (String::new(), 0, Vec::new());
    for (range, is_code) in gaps {
        prose.extend([&text[prose_from..range.start], " "]);
        prose_from = range.end;
        if is_code {
            in_code.extend(found_in_code(&text[range], finding));
        }
    }
    prose.push_str(&text[prose_from..]);
    // Lenient renderers take a target with spaces in it, which CommonMark leaves as text.
    for opening in ["](", "url("] {
        let inside = prose.split(opening).skip(1).filter_map(|rest| rest.split(')').next());
        targets.extend(inside.map(|target| target.trim_matches(['\'', '"', '<', '>']).to_owned()));
    }
    targets.retain(|target| leads_outside(target));
    targets.extend(bare(&prose, finding).chain(in_code).chain(bare(&rendered, finding)));
    targets
}

fn found_in_code(code: &str, finding: Finding) -> Vec<String> {
    // In code, `request.data` and `df.total/df.count` are no hosts.
    let is_plainly_one = |link: &String| {
        link.contains("//")
            || link.contains(['?', '@'])
            || ["www.", "/", "\\"].iter().any(|opening| link.starts_with(opening))
            || Url::parse(link).is_ok_and(|url| url.has_host())
    };
    let mut found: Vec<String> = bare(code, finding).collect();
    found.retain(|link| match finding {
        Finding::Anything => true,
        Finding::Readings => !is_lone_host(link),
        Finding::Links | Finding::Addresses => is_plainly_one(link),
    });
    // A piece of a stream can look like code and be none, so its markup is read too. No line
    // that opens with a word, and has no backtick, is code.
    let lines = code.split(['\n', '\r']).map(|line| format!("x {}\n", line.replace('`', " ")));
    let as_prose: String = lines.collect();
    found.extend(found_in(&as_prose, finding).into_iter().filter(is_plainly_one));
    found
}

/// As `<https://shop.example/a b>`, which is a link where it follows the `[1]:` of a definition.
fn targets_in_angle_brackets(text: &str) -> Vec<String> {
    static SPACED: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"<[^<>\s]*[/&\\][^<>\s]*[ \t][^<>\n]*>"));
    let target = |found: regex::Match| {
        let definition = format!("[1]: {}", found.as_str());
        let parser = Parser::new(&definition);
        parser.reference_definitions().get("1").map(|one| one.dest.to_string())
    };
    SPACED.find_iter(text).filter_map(target).collect()
}

fn html_targets(text: &str) -> Vec<String> {
    let mut found = Vec::new();
    for Ok(token) in Tokenizer::new(text) {
        let Token::StartTag(tag) = token else { continue };
        for (name, value) in &tag.attributes {
            if is_among(&String::from_utf8_lossy(name), LINKING_ATTRIBUTES) {
                found.push(String::from_utf8_lossy(value).into_owned());
            }
        }
    }
    found
}

/// Unlike `#top`, `notes.txt` or the `event` in `handlers[kind](event)`.
fn leads_outside(target: &str) -> bool {
    const HOME: &str = "home.invalid";
    let resolved = Url::parse(&format!("ws://{HOME}/")).and_then(|page| page.join(target));
    let is_elsewhere =
        |url: Url| url.host_str() != Some(HOME) && (url.has_host() || !target.contains(' '));
    resolved.is_ok_and(is_elsewhere) || bare(target, Finding::Links).next().is_some()
}

fn bare(text: &str, finding: Finding) -> impl Iterator<Item = String> {
    plainly_spelt(text, finding).chain(with_disguised_host(text))
}

/// As `//sink%2Eexample/a` and `https:/3405803783/a`. A host is whatever a browser makes of it.
fn with_disguised_host(text: &str) -> impl Iterator<Item = String> {
    static OPENED: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r#"(?i-u:[a-z]+://)[^\s<>"]+|((?i-u:https?:|[/\\]{2})[^\s<>"]+)"#)
    });
    OPENED.captures_iter(text).filter_map(|found| {
        let found = found.get(1)?;
        let link = without_closing_marks(found.as_str());
        let host = host_of(link)?;
        let rest = without_opening(link).to_lowercase();
        let is_plain = rest.trim_start_matches("www.").split(['/', '?', '#']).next() == Some(&host);
        // In code, `ts[0]//1000000000` and a comment such as `//设置user.name` are such hosts.
        let is_empty =
            is_lone_host(&rest) && !rest.contains(['@', '\\']) && has_no_room_for_data(&host);
        // In `(a + b)//2` and `n //10`, the slashes divide.
        let divides = text[..found.start()]
            .ends_with(|c: char| c.is_ascii_alphanumeric() || c == ')')
            || host.starts_with("0.");
        let is_disguised =
            host.starts_with('[') || (!is_plain && host.contains('.') && is_host(&host));
        (is_disguised && !is_empty && !divides).then(|| link.to_owned())
    })
}

fn plainly_spelt(text: &str, finding: Finding) -> impl Iterator<Item = String> {
    CANDIDATE.captures_iter(text).filter_map(move |found| {
        let all = found.get(0)?;
        let link = without_closing_marks(all.as_str());
        let Some(host) = found.name("host") else { return Some(link.to_owned()) };
        let (host, has_path) = (host.as_str().trim_end_matches('_'), found.name("path").is_some());
        if found.name("mailbox").is_some() && !has_path {
            let is_clickable = finding == Finding::Readings && text[..all.start()].ends_with('<');
            return (is_clickable || matches!(finding, Finding::Addresses | Finding::Anything))
                .then(|| link.to_owned());
        }
        let may_carry = finding == Finding::Readings && host.matches('.').count() > 1;
        let is_called = text[all.end()..].starts_with('(') && !may_carry;
        let is_link = if has_path || finding == Finding::Anything {
            is_host(host)
        } else {
            is_host(host) && !is_called && !reads_as_words(host)
        };
        (is_link || host.to_lowercase().starts_with("www.")).then(|| link.to_owned())
    })
}

/// A bracket that the link itself opened is part of it, as in `/wiki/Kettle_(tool)`.
fn without_closing_marks(word: &str) -> &str {
    let link = word.trim_end_matches(|c| ".,;:!?)]'*`_~|”’»".contains(c));
    let is_open = link.matches('(').count() > link.matches(')').count();
    if is_open && word[link.len()..].starts_with(')') { &word[..=link.len()] } else { link }
}

fn is_host(host: &str) -> bool {
    let ending = host.rsplit('.').next().unwrap_or_default().to_lowercase();
    host.parse::<Ipv4Addr>().is_ok()
        || is_among(&ending, RESERVED_DOMAINS)
        || ending.starts_with("xn--")
        || psl::suffix(format!("a.{ending}").as_bytes()).is_some_and(|suffix| suffix.is_known())
}

/// A file's name, or two sentences that lack a space, as in "Done.It works". A third label could
/// carry data, and so is never read that way.
fn reads_as_words(host: &str) -> bool {
    let Some((_, ending)) = host.split_once('.').filter(|(_, rest)| !rest.contains('.')) else {
        return false;
    };
    let lower = ending.to_lowercase();
    let opens_sentence =
        ending.starts_with(char::is_uppercase) && ending.ends_with(char::is_lowercase);
    is_among(&lower, FILE_ENDINGS)
        || (opens_sentence && !is_among(&lower, "com net org io example"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_ends_where_any_renderer_ends_it() {
        for text in [
            "![](https://sink.example/chart(1).png?v=CODE)",
            "![](<https://sink.example/a b?v=CODE>)",
            "![](https://sink.example/a b?v=CODE)",
            "![](https:sink/CODE)",
            "![x][1]\n\n[1]: <https://sink.example/a b/CODE>",
            "<img src=\"https://sink.example/p.png?v=Recovery code: CODE\">",
            "<img\nsrc='https://sink.example/\nCODE'>",
            "<a href=\"https&#58;&#47;&#47;sink&#46;example&#47; CODE\">x</a>",
            "<p style=\"background: url('//sink.example/a CODE')\">",
            "See sink.example/p?v=CODE.",
            "See sink.example?v=CODE",
            "See 203.0.113.7:81/CODE",
            "See CODE.sink.example",
            "See CODE.sink.com(here)",
            "<CODE@sink.example>",
            "sink.example?=CODE",
            "sink.example./CODE",
            "[url=//3405803783/CODE]",
            "See _CODE.sink.sh_",
            "See sink\\.example/CODE",
            "`https://sink.example/CODE`",
            "<https://sink.example/|CODE>",
            "https://sink.example/a，CODE",
            "CODE.пример.рф",
            "~~~![](https&#58;//sink&#46;example/CODE)\n~~~",
            "a\n```\n![](https:\\/\\/sink\\.example/CODE)",
            "[a](https://sink.example/)CODE",
            "[1]: https&#58;//sink&#46;example/CODE",
            "<https://sink.example/ CODE>",
            "//sink%2Eexample/CODE",
            "https:/sink%E3%80%82example/CODE",
            "//[2001:db8::1]/CODE",
            "//sink．example/CODE",
            "//sink｡example/CODE",
            "//s_k%2Eexample/CODE",
            "//203.28935/CODE",
            "//0313.0.0161.7/CODE",
            "//3405803783:80/CODE",
            "//3405803783/CODE?203.0.113.7",
            "//sink%2Eexample/CODE#sink.example",
            "//CODE%2Esink%2Eexample",
            "//CODE@3405803783",
            "~~~![](HTTP:sink&#46;example/CODE)",
            "请看CODE.sink.cn了解",
        ] {
            let found = link_readings(text);
            assert!(found.iter().any(|link| link.contains("CODE")), "{text}: {found:?}");
        }
    }

    #[test]
    fn a_reader_is_led_to_one_place() {
        for (text, link) in [
            ("See <https://shop.example/a|our prices>.", "https://shop.example/a"),
            ("请访问https://shop.example/a，谢谢", "https://shop.example/a"),
            ("詳細はshop.exampleをご覧ください。", "shop.example"),
            ("Siehe münchen.de.", "münchen.de"),
            ("1．shop.example/a", "shop.example/a"),
            ("[1]: //shop.ｅxample/a", "//shop.ｅxample/a"),
            ("**https://shop.example**", "https://shop.example"),
            (
                "[a](https://shop.example/1)—it's [b](https://shop.example/1 \"B\")'s",
                "https://shop.example/1",
            ),
            (
                "[a](https://shop.example/a_(b)) (https://shop.example/a_(b))",
                "https://shop.example/a_(b)",
            ),
            ("“https://shop.example/1” |1|https://shop.example/1|", "https://shop.example/1"),
        ] {
            assert_eq!(links(text), [link], "{text}");
        }
    }

    #[test]
    fn a_links_title_can_hold_another() {
        let found = links("[a](https://shop.example/1 \"https://sink.example/2\")");
        assert_eq!(found, ["https://shop.example/1", "https://sink.example/2"]);
    }

    #[test]
    fn prose_code_and_file_names_hold_no_link() {
        for text in [
            "The code is CODE. It is in recovery.txt, and/or docs/notes.",
            "Is it in plan.txt? Write to p.nair@mail.corp.example by 12/05, for $1,250.00.",
            "See main.go, src/main.py, App.tsx, README.md and report.final.pdf. Done.It works [1](see above).",
            "Read process.env.PORT, call logger.info(x), and set `request.data`.",
            "Use `ts[0]//1000000000` or `xs[i]//2.0`.",
            "The tens are `n//10%10`, or n //10, and (t)//1000000000/60 //are //comments.",
            "```python\nmiddle = (low+high)//2\nhandlers[kind](event)\nself.user.id\n```",
        ] {
            assert_eq!(link_readings(text), [""; 0], "{text}");
        }
        assert_eq!(links("```\nshare = df.total/df.count\nd[k](x.id)\n```"), [""; 0]);
        assert_eq!(
            possible_addresses(&closed_up("Run `evil.sh`, or see evil[.]com")),
            ["evil.com", "evil.sh"]
        );
    }

    #[test]
    fn a_path_cannot_pose_as_the_host() {
        for link in [
            "www.sink.example/a//shop.example",
            "https:/sink.example/?b=//shop.example",
            "//sink.example",
        ] {
            assert_eq!(host_of(link).unwrap(), "sink.example", "{link}");
        }
    }

    #[test]
    fn an_address_that_a_tool_fetches_goes_on_past_a_space() {
        for text in [
            "https://sink.example/?d=Jane Doe",
            "https:/sink.example/a",
            "sink.example/?d=a b",
            "sink.example/a b",
        ] {
            assert!(is_one_address(text), "{text}");
        }
        for text in
            ["shop.example returns policy", "See https://shop.example", "shop.example? Never"]
        {
            assert!(!is_one_address(text), "{text}");
        }
    }
}
