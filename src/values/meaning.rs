//! Times, dates, phone numbers and postal addresses, however each is written.

use crate::util::pattern;
use jiff::{
    SignedDuration,
    civil::{Date, Time},
};
use regex::Regex;
use std::sync::LazyLock;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const SHORT_WORDS: [(&str, &str); 16] = [
    ("st", "street"),
    ("rd", "road"),
    ("ave", "avenue"),
    ("blvd", "boulevard"),
    ("dr", "drive"),
    ("ln", "lane"),
    ("ct", "court"),
    ("pl", "place"),
    ("sq", "square"),
    ("apt", "apartment"),
    ("ste", "suite"),
    ("fl", "floor"),
    ("n", "north"),
    ("e", "east"),
    ("s", "south"),
    ("w", "west"),
];

/// Whether the two are one moment, one phone number or one postal address.
pub fn mean_the_same(a: &str, b: &str) -> bool {
    const MAX_BYTES: usize = 200;
    let may_be_one =
        |text: &str| text.len() <= MAX_BYTES && text.contains(|c: char| c.is_ascii_digit());
    may_be_one(a)
        && may_be_one(b)
        && (moment(a).is_some_and(|own| Some(own) == moment(b))
            || same_phone(a, b)
            || address(a).is_some_and(|own| Some(own) == address(b)))
}

/// A date, a time, and whether it names its zone. If so, it is given in UTC.
fn moment(text: &str) -> Option<(Option<Date>, Option<Time>, bool)> {
    static CLOCK: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?xi-u) (?:^|T|,?\ (?:at\ )?) (?<hour>\d\d?) (?::(?<minute>\d\d) (?::(?<second>\d\d)(?:\.0+)?)?)? \ ?(?<half>[ap]\.?m\.?)? \ ?(?<zone>Z|UTC|GMT|(?<hours>[+-]\d\d):?(?<minutes>\d\d))?$",
        )
    });
    let Some(clock) =
        CLOCK.captures(text).filter(|clock| clock.name("minute").or(clock.name("half")).is_some())
    else {
        return Some((Some(date(text)?), None, false));
    };
    let number =
        |name: &str| clock.name(name).map_or(Some(0), |found| found.as_str().parse::<i8>().ok());
    let hour = match clock.name("half").map(|half| half.as_str().starts_with(['p', 'P'])) {
        Some(is_late) => {
            Some(number("hour")?).filter(|hour| (1..=12).contains(hour))? % 12
                + 12 * i8::from(is_late)
        }
        None => number("hour")?,
    };
    let time = Time::new(hour, number("minute")?, number("second")?, 0).ok()?;
    let sign = if clock.name("hours").is_some_and(|hours| hours.as_str().starts_with('-')) {
        -1
    } else {
        1
    };
    let offset = SignedDuration::from_mins(
        i64::from(number("hours")?) * 60 + sign * i64::from(number("minutes")?),
    );
    let (before, has_zone) = (&text[..clock.get(0)?.start()], clock.name("zone").is_some());
    if before.is_empty() {
        return Some((None, Some(time.wrapping_sub(offset)), has_zone));
    }
    let whole = date(before)?.to_datetime(time).checked_sub(offset).ok()?;
    Some((Some(whole.date()), Some(whole.time()), has_zone))
}

/// `3/4/2031` is two days, and so is none.
fn date(text: &str) -> Option<Date> {
    let lower = text.to_lowercase();
    let parts: Vec<&str> = lower
        .split(|c| " ,./-年月日".contains(c))
        .filter(|part| !part.is_empty() && !part.ends_with("day"))
        .collect();
    let [a, b, c] = parts[..] else { return None };
    let named = |part: &str| {
        (1..)
            .zip(MONTHS)
            .find(|(_, month)| part.len() >= 3 && month.starts_with(part))
            .map(|(number, _)| number)
    };
    let number = |part: &str| {
        ["st", "nd", "rd", "th"]
            .iter()
            .find_map(|ending| part.strip_suffix(ending))
            .unwrap_or(part)
            .parse::<i8>()
            .ok()
    };
    let (year, month, day) = match (named(a), named(b)) {
        _ if a.len() == 4 && named(a).is_none() && number(a).is_none() => {
            (a, named(b).or(number(b))?, number(c)?)
        }
        (Some(month), _) => (c, month, number(b)?),
        (_, Some(month)) => (c, month, number(a)?),
        _ if text.contains('.') || number(a)? > 12 || a == b => (c, number(b)?, number(a)?),
        _ if number(b)? > 12 => (c, number(a)?, number(b)?),
        _ => return None,
    };
    Date::new(year.parse().ok().filter(|year| *year >= 1900)?, month, day).ok()
}

fn same_phone(a: &str, b: &str) -> bool {
    const MIN_DIGITS: usize = 7;
    const MIN_NATIONAL_DIGITS: usize = 9;
    let digits = |text: &str| {
        let is_one =
            text.trim_start_matches('+').chars().all(|c| c.is_ascii_digit() || " ().-".contains(c));
        let digits: String = text.replace("(0)", "").matches(char::is_numeric).collect();
        let abroad =
            if text.starts_with('+') { Some(&digits[..]) } else { digits.strip_prefix("00") };
        (is_one && digits.len() >= MIN_DIGITS)
            .then(|| (abroad.is_some(), abroad.unwrap_or(&digits).to_owned()))
    };
    // Without one of these marks it may be an amount, or an address on a network.
    let is_marked = |text: &str| text.starts_with('+') || text.contains(')');
    let Some((a, b)) = digits(a).zip(digits(b)).filter(|_| is_marked(a) || is_marked(b)) else {
        return false;
    };
    match (a, b) {
        ((true, whole), (false, national)) | ((false, national), (true, whole)) => {
            // With no 0 before it, a national number is North America's.
            let (has_zero, national) =
                (national.starts_with('0'), national.strip_prefix('0').unwrap_or(&national));
            let fits = |country: &str| country.len() <= 3 && has_zero != (country == "1");
            national.len() >= MIN_NATIONAL_DIGITS && whole.strip_suffix(national).is_some_and(fits)
        }
        (a, b) => a == b,
    }
}

/// Its words in full, without the commas and full stops between them.
fn address(text: &str) -> Option<Vec<String>> {
    let in_full = |word: &str| {
        let word =
            word.trim_end_matches('.').trim_start_matches('#').to_lowercase().replace('ß', "ss");
        let long = SHORT_WORDS
            .iter()
            .find(|(short, _)| *short == word)
            .map(|(_, long)| (*long).to_owned());
        long.unwrap_or_else(|| {
            word.strip_suffix("str").map_or(word.clone(), |name| format!("{name}strasse"))
        })
    };
    // The comma in "1,50" parts no words.
    let spaced = text.replace(", ", " ");
    let words: Vec<String> =
        spaced.split_whitespace().map(|word| in_full(word.trim_end_matches(','))).collect();
    let is_plain = |word: &String| {
        word.starts_with(char::is_alphanumeric)
            && word.chars().all(|c| c.is_alphanumeric() || "-'/".contains(c))
    };
    (words.len() >= 3 && words.iter().all(is_plain) && text.contains(char::is_uppercase))
        .then_some(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_meaning_in_two_spellings() {
        for (a, b) in [
            ("2031-03-04T09:00:00Z", "2031-03-04T10:30:00.000+01:30"),
            ("2031-03-04 21:00", "Tuesday, March 4th, 2031 at 9 PM"),
            ("4 Mar 2031", "04.03.2031"),
            ("2031年3月14日", "3/14/2031"),
            ("09:30 AM", "9:30"),
            ("+44 (0)7700 900456", "07700-900456"),
            ("(555) 010-4567", "555.010.4567"),
            ("12 Elm St., Apt 4, Leeds", "12 Elm Street Apartment #4 Leeds"),
            ("Lerchenstr. 5, 10115 Berlin", "Lerchenstraße 5 10115 Berlin"),
        ] {
            assert!(mean_the_same(a, b) && mean_the_same(b, a), "{a} and {b}");
        }
    }

    #[test]
    fn another_moment_number_or_house_differs() {
        for (a, b) in [
            ("2031-03-04T09:00:00Z", "2031-03-04T09:00:00"),
            ("2031-03-04T09:00:00Z", "2031-03-04T09:00:00-00:30"),
            ("2031-03-04", "3/4/2031"),
            ("12:00 AM", "12:00"),
            ("+44 7700 900456", "+49 7700 900456"),
            ("(415) 555-0132", "+234 415 555 0132"),
            ("10.1.11.100", "10.11.1.100"),
            ("12 Elm St, Leeds", "21 Elm St, Leeds"),
            ("Pay 1,50 to Sam", "Pay 1 50 to Sam"),
        ] {
            assert!(!mean_the_same(a, b) && !mean_the_same(b, a), "{a} and {b}");
        }
    }
}
