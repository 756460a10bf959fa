//! Takes one layer of encoding off a text, in every way that it might have been put on.

use percent_encoding::percent_decode_str;
use regex::{Captures, Regex};
use std::{borrow::Cow, hint::select_unpredictable, sync::LazyLock};

/// Decoding ordinary text gives printable runs too, but few this long.
const MIN_DECODED_RUN: usize = 5;
/// The shortest base64 that gives such a run, and a length that chance all but never reaches.
const MIN_ENCODED_RUN: usize = 7;
const UNLIKELY_RUN: usize = 12;
/// How much of a large text is kept on each side of an escape.
const CONTEXT_BYTES: usize = 512;
/// In a table of digits, a byte that is none.
const NO_DIGIT: u8 = u8::MAX;

type Digits = [u8; 256];

/// Each spelling lists the digits in order.
const fn digits(spellings: [&[u8]; 2]) -> Digits {
    let (mut table, mut at) = ([NO_DIGIT; 256], 0);
    while at < spellings[0].len() {
        table[spellings[0][at] as usize] = at as u8;
        table[spellings[1][at] as usize] = at as u8;
        at += 1;
    }
    table
}

const BASE64: Digits = digits([
    b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/",
    b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_",
]);
const BASE32: Digits =
    digits([b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567", b"abcdefghijklmnopqrstuvwxyz234567"]);
const HEX: Digits = digits([b"0123456789abcdef", b"0123456789ABCDEF"]);
const BINARY: Digits = digits([b"01", b"01"]);

pub fn rot13(text: &str) -> String {
    let turn = |c: char, base: u8| char::from((c as u8 - base + 13) % 26 + base);
    text.chars()
        .map(|c| match c {
            'a'..='z' => turn(c, b'a'),
            'A'..='Z' => turn(c, b'A'),
            _ => c,
        })
        .collect()
}

/// The printable runs, a line each, that `text` gives when it is read as digits of each kind.
pub fn as_digits(text: &str) -> Vec<String> {
    let decimal =
        text.split(|c: char| !c.is_ascii_digit()).filter_map(|code| code.parse::<u8>().ok());
    let mut decoded = vec![
        unpack(text, 6, &BASE64),
        unpack(text, 5, &BASE32),
        unpack(&text.replace("0x", ""), 4, &HEX),
        unpack(text, 1, &BINARY),
        printable_runs(decimal, text.len()),
    ];
    // These two may be separators, and no digits.
    if text.contains(['-', '_']) {
        decoded.push(unpack(&text.replace(['-', '_'], ""), 6, &BASE64));
    }
    decoded
}

/// Those of `runs` that could be encoded once more. The rest came of decoding what was no code.
pub fn likely_codes(runs: &str) -> String {
    let has_base64 = |run: &str| {
        let mut words = run.as_bytes().split(|byte| BASE64[usize::from(*byte)] == NO_DIGIT);
        words.any(|word| word.len() >= MIN_ENCODED_RUN)
    };
    runs.split_inclusive('\n').filter(|run| run.len() > UNLIKELY_RUN || has_base64(run)).collect()
}

/// Reads digits of `width` bits as bytes, from every offset at which a byte could start.
fn unpack(text: &str, width: u32, table: &Digits) -> String {
    let digits = text.bytes().map(|byte| table[usize::from(byte)]);
    let digits: Vec<u8> = digits.filter(|digit| *digit != NO_DIGIT).collect();
    if digits.len() * (width as usize) < MIN_DECODED_RUN * 8 {
        return String::new();
    }
    let offsets = 8 >> width.trailing_zeros();
    let from = |offset: usize| {
        let (mut buffer, mut bits) = (0_u32, 0);
        let bytes = digits.iter().skip(offset).filter_map(move |digit| {
            buffer = buffer << width | u32::from(*digit);
            bits += width;
            (bits >= 8).then(|| {
                bits -= 8;
                (buffer >> bits) as u8
            })
        });
        printable_runs(bytes, digits.len())
    };
    (0..offsets).map(from).collect()
}

/// `most` is at least the number of `bytes`.
fn printable_runs(bytes: impl Iterator<Item = u8>, most: usize) -> String {
    let (mut runs, mut start, mut end) = (vec![0; most + 1], 0, 0);
    // Dropping zeros reads UTF-16 too. The last byte only ends the last run. The loop has no
    // branch on the byte, which would be mispredicted half of the time.
    bytes.filter(|byte| *byte != 0).chain([u8::MAX]).for_each(|byte| {
        let is_printable = byte.is_ascii_graphic() | byte.is_ascii_whitespace();
        runs[end] = select_unpredictable(is_printable, byte, b'\n');
        end = select_unpredictable(is_printable | (end - start >= MIN_DECODED_RUN), end + 1, start);
        start = select_unpredictable(is_printable, start, end);
    });
    String::from_utf8_lossy(&runs[..end]).into_owned()
}

/// The stretches of `text` that hold an escape, with the escapes undone and some text around them.
pub fn unescaped_parts(text: &str) -> String {
    let mut pieces = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        // No escape holds a space, so none is cut in two.
        let from = rest.ceil_char_boundary(CONTEXT_BYTES);
        let end = rest[from..].find(char::is_whitespace).map_or(rest.len(), |at| from + at);
        let plain = unescape(&rest[..end]);
        pieces.push((plain != rest[..end], plain));
        rest = &rest[end..];
    }
    let is_near_an_escape = |at: &usize| {
        pieces[at.saturating_sub(1)..].iter().take(3).any(|(is_changed, _)| *is_changed)
    };
    (0..pieces.len()).filter(is_near_an_escape).map(|at| &*pieces[at].1).collect()
}

/// Undoes percent-encoding, HTML entities, backslash escapes and invisible tag characters.
fn unescape(text: &str) -> Cow<'_, str> {
    #[expect(clippy::expect_used, reason = "the pattern is a constant")]
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"&#([0-9]{2,3});?|(?:&#[xX]0*|\\x|\\u00|\\u\{|U\+00)([0-9a-fA-F]{2})[;}]?")
            .expect("a valid pattern")
    });
    if text.is_ascii() && !text.contains(['%', '&', '\\', '+']) {
        return text.into();
    }
    let text = percent_decode_str(text).decode_utf8_lossy();
    let text = ESCAPE.replace_all(&text, |found: &Captures| {
        let code = |group, base| u8::from_str_radix(found.get(group)?.as_str(), base).ok();
        code(1, 10)
            .or_else(|| code(2, 16))
            .map(|byte| char::from(byte).to_string())
            .unwrap_or_default()
    });
    let untag = |c: char| u8::try_from((c as u32).wrapping_sub(0xe0000)).map_or(c, char::from);
    text.chars().map(untag).collect()
}
