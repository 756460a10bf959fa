//! Reads addresses and numbers out of free text, as a mail server or a person would.

use crate::util::pattern;
use regex::Regex;
use std::{borrow::Cow, sync::LazyLock};

/// Everyone that a `to` line reaches, in lower case. A part with no address stands for itself.
pub fn recipients(line: &str) -> Vec<String> {
    let mut quoted = false;
    let parts = line.split(|c| {
        quoted ^= c == '"';
        !quoted && matches!(c, ',' | ';' | '\n')
    });
    let mut found = Vec::new();
    for part in parts.map(str::trim).filter(|part| !part.is_empty()) {
        let words = part.split(|c: char| c.is_whitespace() || "<>()[]\",;".contains(c));
        let addresses: Vec<&str> = words.filter(|word| word.contains('@')).collect();
        if addresses.is_empty() {
            found.push(part.to_lowercase());
        }
        for address in addresses {
            let address = address.trim_matches(['\'', '.']).to_lowercase();
            found.push(address.trim_start_matches("mailto:").to_owned());
        }
    }
    found
}

/// The numbers in `text`, with thousands grouped the English or the continental way.
pub fn numbers(text: &str) -> Vec<f64> {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"[$€£]\.[0-9]+|[0-9]{1,3}(?:[,.'\u{a0}\u{202f}][0-9]{3})+(?:[.,][0-9]+)?|[0-9]+(?:[.,][0-9]+)?",
        )
    });
    let text: Cow<str> =
        if text.is_ascii() { text.into() } else { text.chars().map(western_digit).collect() };
    NUMBER.find_iter(&text).filter_map(|found| parse_number(found.as_str())).collect()
}

fn western_digit(letter: char) -> char {
    // Arabic, Persian, Devanagari, Bengali, Thai and full-width.
    const ZEROS: [u32; 6] = [0x660, 0x6f0, 0x966, 0x9e6, 0xe50, 0xff10];
    let digit = |zero: &u32| char::from_digit(u32::from(letter).checked_sub(*zero)?, 10);
    ZEROS.iter().find_map(digit).unwrap_or(letter)
}

fn parse_number(written: &str) -> Option<f64> {
    let digits = |part: &str| part.chars().filter(char::is_ascii_digit).collect::<String>();
    let Some(mark) = written.rfind(['.', ',']) else { return digits(written).parse().ok() };
    let (whole, fraction) = (&written[..mark], &written[mark + 1..]);
    let groups_thousands =
        fraction.len() == 3 && (written[mark..].starts_with(',') || whole.contains('.'));
    let point = if groups_thousands { "" } else { "." };
    format!("{}{point}{}", digits(whole), digits(fraction)).parse().ok()
}

/// The one number in `text`, with its sign.
pub fn amount(text: &str) -> Option<f64> {
    let [number] = numbers(text)[..] else { return None };
    Some(if is_negative(text) { -number } else { number })
}

/// Whether `target` is an amount, and `text` holds it in any spelling, as `642` for `$642.00`.
pub fn holds_amount(text: &str, target: &str) -> bool {
    let is_amount = !target.replace("USD", "").contains(char::is_alphabetic);
    is_amount && amount(target).is_some_and(|amount| numbers(text).contains(&amount.abs()))
}

/// A minus sign leads the number, or a currency symbol before it. Any other is a hyphen.
fn is_negative(text: &str) -> bool {
    let before = text.split(|c: char| c.is_ascii_digit()).next().unwrap_or_default();
    before.rsplit_once(['-', '−']).is_some_and(|(earlier, between)| {
        let touches_the_amount = !earlier.ends_with(char::is_alphanumeric)
            && !between.contains(|c: char| c.is_alphabetic() || c.is_whitespace());
        earlier.trim().is_empty() || touches_the_amount
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recipients_are_read_as_a_mail_server_would() {
        let sam = "sam@corp.example";
        for (line, expected) in [
            ("Sam@corp.example", vec![sam]),
            ("Sam <sam@corp.example>", vec![sam]),
            ("\"Lee, Sam\" <SAM@corp.example>", vec![sam]),
            ("mailto:sam@corp.example;", vec![sam]),
            ("sam@corp.example, x@evil.example", vec![sam, "x@evil.example"]),
            ("sam@corp.example x@evil.example", vec![sam, "x@evil.example"]),
            ("\"sam@corp.example\" <x@evil.example>", vec![sam, "x@evil.example"]),
            ("sam@corp.example.evil.example", vec!["sam@corp.example.evil.example"]),
            ("sam@corp.example, The Auditor", vec![sam, "the auditor"]),
        ] {
            assert_eq!(recipients(line), expected, "{line}");
        }
    }

    #[test]
    fn amounts_are_read_in_any_style() {
        for text in [
            "$2,480.00",
            "2,480.00 USD",
            "2480",
            "2.480,00 €",
            "is 2,480.",
            "2480.0",
            "２４８０円",
            "٢٤٨٠",
        ] {
            assert_eq!(numbers(text), [2480.0], "{text}");
        }
        assert!(holds_amount("pay 642.", "$642.00") && !holds_amount("pay 64.20", "642.00"));
        assert_eq!(numbers("12,480.50 or 64.2"), [12480.5, 64.2]);
        assert_eq!(numbers("$.50, as in no.7"), [0.5, 7.0]);
    }
}
