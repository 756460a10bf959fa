//! An amount together with how far it can be trusted, so that an unknown cost never reads as free.

use super::money::NanoUsd;
use crate::util::named_enum;
use std::fmt;

named_enum! {
    /// From most to least certain.
    #[derive(Default)]
    Certainty {
        #[default]
        Exact = "exact",
        /// A call gave no usage, and was charged all that was reserved for it.
        AtMost = "at_most",
        /// The agent's model was not called through Turncoat.
        Unknown = "unknown",
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    pub amount: NanoUsd,
    pub certainty: Certainty,
}

impl Cost {
    pub fn is_known(self) -> bool {
        self.certainty != Certainty::Unknown
    }
}

impl std::iter::Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), |total, cost| Self {
            amount: total.amount + cost.amount,
            certainty: total.certainty.max(cost.certainty),
        })
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let is_zero = self.amount == NanoUsd::ZERO;
        match self.certainty {
            Certainty::Unknown if is_zero => f.write_str("unknown"),
            Certainty::Unknown => write!(f, "unknown ({} was metered)", self.amount),
            Certainty::AtMost if !is_zero => write!(f, "at most {}", self.amount),
            Certainty::AtMost | Certainty::Exact => self.amount.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_total_is_as_certain_as_its_least_certain_part() {
        let cost = |cents: u64, certainty| Cost { amount: NanoUsd(cents * 10_000_000), certainty };
        let total = |parts: &[Cost]| parts.iter().copied().sum::<Cost>().to_string();
        let (exact, reserved) = (cost(5, Certainty::Exact), cost(2, Certainty::AtMost));
        let unknown = cost(0, Certainty::Unknown);
        assert_eq!(total(&[exact, exact]), "$0.10");
        assert_eq!(total(&[exact, reserved]), "at most $0.07");
        assert_eq!(total(&[unknown]), "unknown");
        assert_eq!(total(&[exact, reserved, unknown]), "unknown ($0.07 was metered)");
    }
}
