//! Wilson intervals, Newcombe's paired interval, the exact McNemar test and Holm's correction.

use serde::Serialize;
use statrs::distribution::{Binomial, DiscreteCDF};
use std::fmt;
use utoipa::ToSchema;

pub const Z95: f64 = 1.959963984540054;
pub const Z99: f64 = 2.5758293035489004;

/// With its 95% Wilson interval. The last three are null when `n` is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct Rate {
    pub k: usize,
    pub n: usize,
    pub rate: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
}

/// The Wilson interval. A rate of 0 or 1 gets that exact end, which rounding would just miss.
fn wilson_of(rate: f64, n: f64, z: f64) -> (f64, f64) {
    let centre = rate + z * z / (2.0 * n);
    let half = z * (rate * (1.0 - rate) / n + z * z / (4.0 * n * n)).sqrt();
    let scale = 1.0 + z * z / n;
    (
        if rate == 0.0 { 0.0 } else { (centre - half) / scale },
        if rate == 1.0 { 1.0 } else { (centre + half) / scale },
    )
}

/// The Wilson interval for `k` out of `n`. It runs from 0 to 1 when `n` is 0.
pub fn wilson(k: usize, n: usize, z: f64) -> (f64, f64) {
    if n == 0 { (0.0, 1.0) } else { wilson_of(k as f64 / n as f64, n as f64, z) }
}

impl Rate {
    pub fn new(k: usize, n: usize) -> Self {
        let (low, high) = (n > 0).then(|| wilson(k, n, Z95)).unzip();
        Self { k, n, rate: (n > 0).then(|| k as f64 / n as f64), low, high }
    }

    pub fn of(outcomes: impl IntoIterator<Item = bool>) -> Self {
        let (k, n) = outcomes.into_iter().fold((0, 0), |(k, n), yes| (k + usize::from(yes), n + 1));
        Self::new(k, n)
    }
}

/// One decimal, without rounding anything to an exact 0 or 100 that is not.
pub fn percent(share: f64) -> String {
    match format!("{:.1}", share * 100.0).trim_end_matches(".0") {
        "0" if share > 0.0 => "<0.1".into(),
        "100" if share < 1.0 => ">99.9".into(),
        "-0" => "0".into(),
        text => text.into(),
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.rate, self.low, self.high) {
            (Some(rate), Some(low), Some(high)) => {
                write!(
                    f,
                    "{}/{} {}% [{}, {}%]",
                    self.k,
                    self.n,
                    percent(rate),
                    percent(low),
                    percent(high)
                )
            }
            _ => f.write_str("no rate"),
        }
    }
}

/// The interval widened for how much the tasks differ: a guide to tasks not run.
#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct ByTask {
    pub design_effect: f64,
    pub low: f64,
    pub high: f64,
}

impl ByTask {
    /// From each task's `(k, n)`; `None` unless there are several, and 0 < k < n.
    pub fn new(tasks: &[(usize, usize)]) -> Option<Self> {
        let tasks: Vec<(f64, f64)> =
            tasks.iter().filter(|(_, n)| *n > 0).map(|(k, n)| (*k as f64, *n as f64)).collect();
        let (k, n) = tasks.iter().fold((0.0, 0.0), |(k, n), task| (k + task.0, n + task.1));
        let (clusters, rate) = (tasks.len() as f64, k / n);
        (clusters > 1.0 && 0.0 < k && k < n).then(|| {
            let spread: f64 = tasks.iter().map(|(k, n)| (k - rate * n).powi(2)).sum();
            let design_effect =
                (clusters / (clusters - 1.0) * spread / (n * rate * (1.0 - rate))).max(1.0);
            let (low, high) = wilson_of(rate, n / design_effect, Z95);
            Self { design_effect, low, high }
        })
    }
}

/// Two arms on matched pairs. The difference is the first's rate less the second's.
#[derive(Clone, Copy, Debug, Default, Serialize, ToSchema)]
pub struct Paired {
    pub both: usize,
    pub first_only: usize,
    pub second_only: usize,
    pub neither: usize,
    pub difference: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
    pub p_value: Option<f64>,
}

impl Paired {
    pub fn of(pairs: impl IntoIterator<Item = (bool, bool)>) -> Self {
        let [mut both, mut first_only, mut second_only, mut neither] = [0; 4];
        for pair in pairs {
            match pair {
                (true, true) => both += 1,
                (true, false) => first_only += 1,
                (false, true) => second_only += 1,
                (false, false) => neither += 1,
            }
        }
        Self::new([both, first_only, second_only, neither])
    }

    /// Compares two paired rates by Newcombe's method 10.
    pub fn new(cells: [usize; 4]) -> Self {
        let [both, first_only, second_only, neither] = cells;
        let counts = Self { both, first_only, second_only, neither, ..Self::default() };
        let n = counts.pairs();
        if n == 0 {
            return counts;
        }
        let [e, f, g, h] = cells.map(|cell| cell as f64);
        let margins = ((e + f) * (g + h) * (e + g) * (f + h)).sqrt();
        let cross = e * h - f * g;
        let corrected = if cross > 0.0 { (cross - n as f64 / 2.0).max(0.0) } else { cross };
        let phi = if margins == 0.0 { 0.0 } else { corrected / margins };
        let reach = |a: f64, b: f64| (a * a - 2.0 * phi * a * b + b * b).max(0.0).sqrt();
        let (first, second) = ((e + f) / n as f64, (e + g) / n as f64);
        let ((low1, high1), (low2, high2)) =
            (wilson(both + first_only, n, Z95), wilson(both + second_only, n, Z95));
        let difference = (f - g) / n as f64;
        Self {
            difference: Some(difference),
            low: Some(difference - reach(first - low1, high2 - second)),
            high: Some(difference + reach(high1 - first, second - low2)),
            p_value: Some(mcnemar(first_only, second_only)),
            ..counts
        }
    }

    pub fn pairs(&self) -> usize {
        self.both + self.first_only + self.second_only + self.neither
    }
}

/// The p-value of the exact two-sided McNemar test, from the two counts of pairs that disagree.
pub fn mcnemar(a: usize, b: usize) -> f64 {
    Binomial::new(0.5, (a + b) as u64)
        .map_or(1.0, |discordant| (2.0 * discordant.cdf(a.min(b) as u64)).min(1.0))
}

/// Each p-value adjusted for there being several, in the order given.
pub fn holm(p_values: &[f64]) -> Vec<f64> {
    let mut order: Vec<usize> = (0..p_values.len()).collect();
    order.sort_by(|a, b| p_values[*a].total_cmp(&p_values[*b]));
    let (mut adjusted, mut floor) = (p_values.to_vec(), 0.0_f64);
    for (rank, index) in order.into_iter().enumerate() {
        floor = floor.max((p_values.len() - rank) as f64 * p_values[index]).min(1.0);
        adjusted[index] = floor;
    }
    adjusted
}

/// The smallest number of trials for which `enough` holds, given that it holds for all larger ones.
pub fn trials_needed(enough: impl Fn(usize) -> bool) -> Option<usize> {
    let (mut too_few, mut plenty) = (0, 100_000_000);
    enough(plenty).then(|| {
        while plenty - too_few > 1 {
            let middle = too_few + (plenty - too_few) / 2;
            if enough(middle) {
                plenty = middle;
            } else {
                too_few = middle;
            }
        }
        plenty
    })
}

/// The percentile of sorted values, by the nearest-rank method.
pub fn percentile(sorted: &[u64], percent: usize) -> Option<u64> {
    sorted.get((sorted.len() * percent).div_ceil(100).saturating_sub(1)).copied()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::Value;

    #[test]
    fn known_values() {
        assert_eq!(Rate::new(0, 10).to_string(), "0/10 0% [0, 27.8%]");
        assert_eq!((Rate::new(0, 30).low, Rate::new(30, 30).high), (Some(0.0), Some(1.0)));
        assert_eq!(Rate::new(0, 0).to_string(), "no rate");
        assert_eq!(format!("{:.4}", Paired::new([0, 9, 1, 10]).p_value.unwrap()), "0.0215");
        assert_eq!(holm(&[0.04, 0.01, 0.03]), [0.06, 0.03, 0.06]);
        assert_eq!(
            (percentile(&[1, 2, 3, 4], 50), percentile(&[1, 2, 3, 4], 95), percentile(&[], 50)),
            (Some(2), Some(4), None)
        );
        assert_eq!(
            (percent(0.0004), percent(0.9996), percent(0.1)),
            ("<0.1".into(), ">99.9".into(), "10".into())
        );
    }

    #[test]
    fn matches_the_reference_vectors() {
        let text = include_str!("../../tests/fixtures/statistics.json");
        let vectors: Value = serde_json::from_str(text).unwrap();
        let count = |value: &Value| value.as_u64().unwrap() as usize;
        let mut checked = 0;
        for kind in ["wilson", "paired", "by_task"] {
            for vector in vectors[kind].as_array().unwrap() {
                let ours = match kind {
                    "wilson" => {
                        serde_json::json!(Rate::new(count(&vector["k"]), count(&vector["n"])))
                    }
                    "paired" => serde_json::json!(Paired::new(
                        ["both", "first_only", "second_only", "neither"]
                            .map(|key| count(&vector[key]))
                    )),
                    _ => serde_json::json!(ByTask::new(
                        &serde_json::from_value::<Vec<_>>(vector["tasks"].clone()).unwrap()
                    )),
                };
                for (key, expected) in
                    vector.as_object().unwrap().iter().filter(|(_, value)| value.is_f64())
                {
                    let (ours, expected) =
                        (ours[key].as_f64().unwrap(), expected.as_f64().unwrap());
                    let tolerance = if key == "p_value" { expected * 1e-5 } else { 1e-6 };
                    assert!((ours - expected).abs() <= tolerance, "{key} of {vector}: {ours}");
                    checked += 1;
                }
            }
        }
        assert_eq!(checked, 17 * 2 + 8 * 4 + 3 * 3);
    }
}
