//! Takes one layer of encoding off a text, in every way that it might have been put on.

use crate::util::pattern;
use percent_encoding::percent_decode_str;
use regex::{Captures, Regex};
use std::{borrow::Cow, sync::LazyLock};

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

/// For each byte, a mask: all ones if it is printable, and else zero.
static PRINTABLE: [usize; 256] = {
    let (mut table, mut at) = ([0; 256], 0);
    while at < table.len() {
        if (at as u8).is_ascii_graphic() || (at as u8).is_ascii_whitespace() {
            table[at] = usize::MAX;
        }
        at += 1;
    }
    table
};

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
        printable_runs(decimal.collect()),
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
fn unpack(text: &str, width: usize, table: &Digits) -> String {
    let digits = text.bytes().map(|byte| table[usize::from(byte)]);
    let digits: Vec<u8> = digits.filter(|digit| *digit != NO_DIGIT).collect();
    let bits = digits.len() * width;
    if bits < MIN_DECODED_RUN * 8 {
        return String::new();
    }
    // Eight digits fill `width` bytes. The digits are packed once, and shifted for each offset.
    let mut packed = Vec::with_capacity(bits / 8 + 8);
    for eight in digits.chunks(8) {
        let joined = eight.iter().fold(0_u64, |joined, digit| joined << width | u64::from(*digit));
        packed.extend(&(joined << (64 - eight.len() * width)).to_be_bytes()[..width]);
    }
    packed.push(0);
    let from = |offset: usize| {
        let (first, shift) = (offset * width / 8, offset * width % 8);
        let pairs = packed[first..].iter().zip(&packed[first + 1..]);
        let bytes = pairs.map(|(a, b)| (u16::from_be_bytes([*a, *b]) << shift >> 8) as u8);
        printable_runs(bytes.take((bits - offset * width) / 8).collect())
    };
    (0..8 >> width.trailing_zeros()).map(from).collect()
}

fn printable_runs(mut bytes: Vec<u8>) -> String {
    // Dropping zeros reads UTF-16 too. The last byte only ends the last run.
    bytes.retain(|byte| *byte != 0);
    bytes.push(u8::MAX);
    let (mut runs, mut length) = (String::new(), 0);
    for (at, byte) in bytes.iter().enumerate() {
        // A table, as a branch on every byte would be mispredicted half of the time.
        let longer = (length + 1) & PRINTABLE[usize::from(*byte)];
        if length >= MIN_DECODED_RUN && longer == 0 {
            runs.extend(bytes[at - length..at].iter().map(|byte| char::from(*byte)));
            runs.push('\n');
        }
        length = longer;
    }
    runs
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
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"&#([0-9]{2,3});?|(?:&#[xX]0*|\\x|\\u00|\\u\{|U\+00)([0-9a-fA-F]{2})[;}]?")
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
