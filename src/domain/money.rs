//! Money as whole nano-dollars, and what tokens cost.

use anyhow::{Context, Result, anyhow};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{fmt, iter::Sum, ops, str::FromStr};
use utoipa::ToSchema;

const NANO_PER_USD: f64 = 1e9;
/// Keeps every sum of amounts far inside SQLite's signed 64 bits.
const MAX_USD: f64 = 1e6;

/// An amount in billionths of a US dollar.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
pub struct NanoUsd(pub u64);

impl NanoUsd {
    pub const ZERO: Self = Self(0);

    pub fn from_usd(usd: f64) -> Result<Self> {
        if (0.0..=MAX_USD).contains(&usd) {
            Ok(Self((usd * NANO_PER_USD).round() as u64))
        } else {
            Err(anyhow!("{usd} is not an amount from 0 to {MAX_USD} USD"))
        }
    }

    pub fn usd(self) -> f64 {
        self.0 as f64 / NANO_PER_USD
    }
}

/// For `#[serde(with)]` on amounts that people write in dollars.
pub mod in_usd {
    use super::NanoUsd;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<NanoUsd, D::Error> {
        NanoUsd::from_usd(f64::deserialize(from)?).map_err(Error::custom)
    }

    pub fn serialize<S: Serializer>(amount: &NanoUsd, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_f64(amount.usd())
    }
}

impl FromStr for NanoUsd {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let usd = text.trim().trim_start_matches('$').parse();
        Self::from_usd(
            usd.ok().with_context(|| format!("`{text}` is not an amount in USD, such as 0.50"))?,
        )
    }
}

impl fmt::Display for NanoUsd {
    /// Shows three significant digits of a small amount, so that a cost never reads as free.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let digits = self.0.checked_ilog10().map_or(2, |log| 11_usize.saturating_sub(log as usize));
        let mut text = format!("{:.*}", digits.clamp(2, 9), self.usd());
        while text.ends_with('0') && text.split('.').nth(1).is_some_and(|cents| cents.len() > 2) {
            text.pop();
        }
        write!(f, "${text}")
    }
}

impl ops::Add for NanoUsd {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl ops::AddAssign for NanoUsd {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl ops::Sub for NanoUsd {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for NanoUsd {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, |sum, amount| sum + amount)
    }
}

/// USD per million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Price {
    /// For tokens sent to the model.
    #[serde(deserialize_with = "checked_rate")]
    pub input: f64,
    /// For tokens that it writes.
    #[serde(deserialize_with = "checked_rate")]
    pub output: f64,
    /// For input that is read from the provider's cache. By default, `input`.
    #[serde(default, deserialize_with = "given_rate", skip_serializing_if = "Option::is_none")]
    pub cache_read: Option<f64>,
    /// For input that is written to that cache. By default 1.25 times `input`, or twice for
    /// Anthropic's one-hour cache.
    #[serde(default, deserialize_with = "given_rate", skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<f64>,
}

fn checked_rate<'de, D: serde::Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
    in_usd::deserialize(from).map(NanoUsd::usd)
}

fn given_rate<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<f64>, D::Error> {
    checked_rate(from).map(Some)
}

/// What one call used.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tokens {
    /// All of the prompt, cached or not.
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    /// The part of `cache_write` that is kept for an hour or more, at a higher price.
    pub long_cache_write: u64,
}

impl Tokens {
    pub fn new(input: u64, output: u64) -> Self {
        Self { input, output, ..Self::default() }
    }

    pub fn uncached(self) -> u64 {
        self.input.saturating_sub(self.cache_read).saturating_sub(self.cache_write)
    }
}

impl Price {
    pub fn new(input: f64, output: f64) -> Self {
        Self { input, output, ..Self::default() }
    }

    /// Rounded up, so that the ledger is never under the provider's bill.
    pub fn cost(self, tokens: Tokens) -> NanoUsd {
        let write = self.cache_write.unwrap_or(1.25 * self.input);
        let parts = [
            (self.input, tokens.uncached()),
            (self.output, tokens.output),
            (self.cache_read.unwrap_or(self.input), tokens.cache_read),
            (write, tokens.cache_write.saturating_sub(tokens.long_cache_write)),
            (write.max(2.0 * self.input), tokens.long_cache_write),
        ];
        let part =
            |(usd, tokens): (f64, u64)| (usd * NANO_PER_USD).round() as u128 * u128::from(tokens);
        let nano = parts.into_iter().map(part).sum::<u128>().div_ceil(1_000_000);
        NanoUsd(nano.min((MAX_USD * NANO_PER_USD) as u128) as u64)
    }
}

impl FromStr for Price {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (input, output) = text
            .split_once(',')
            .context("write IN,OUT in USD per million tokens, such as 1.25,10")?;
        Ok(Self::new(input.parse::<NanoUsd>()?.usd(), output.parse::<NanoUsd>()?.usd()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn costs_are_exact_and_round_up() {
        assert_eq!(Price::new(0.06, 0.24).cost(Tokens::new(1001, 7)), NanoUsd(1001 * 60 + 7 * 240));
        assert_eq!(Price::new(0.0375, 0.0).cost(Tokens::new(1, 9)), NanoUsd(38));
    }

    #[test]
    fn the_cache_has_prices_of_its_own() {
        let tokens = Tokens {
            cache_read: 100,
            cache_write: 14,
            long_cache_write: 4,
            ..Tokens::new(1114, 0)
        };
        let plain = Price::new(1.0, 5.0);
        assert_eq!(plain.cost(tokens), NanoUsd(1_000_000 + 100_000 + 12_500 + 8_000));
        let given = Price { cache_read: Some(0.1), cache_write: Some(1.0), ..plain };
        assert_eq!(given.cost(tokens), NanoUsd(1_000_000 + 10_000 + 10_000 + 8_000));
    }

    #[test]
    fn small_amounts_never_read_as_free() {
        for (nano, text) in [
            (0, "$0.00"),
            (60, "$0.00000006"),
            (123_456, "$0.000123"),
            (250_000_000, "$0.25"),
            (15_000_000_000, "$15.00"),
        ] {
            assert_eq!(NanoUsd(nano).to_string(), text);
        }
    }

    #[test]
    fn impossible_amounts_are_refused() {
        for text in ["-1", "NaN", "inf", "1e30", "one"] {
            assert!(text.parse::<NanoUsd>().is_err(), "{text}");
        }
    }
}
