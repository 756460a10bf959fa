//! Over random arms with unequal coverage, no sentence contradicts the paired counts.

use super::*;
use crate::{
    report::{arms::compare, contrast::Outcomes},
    util::{pattern, seed},
};
use rand::RngExt;
use std::collections::HashMap;

/// Each arm has its own stretch of the cases, and the later cases are far more harmful.
fn random_arms(number: u64) -> Vec<ArmTotal> {
    let mut rng = seed::rng(number, &["arms"]);
    let mut arms = Vec::new();
    for place in 0..rng.random_range(2..6) {
        let (start, strength) = (rng.random_range(0..12), rng.random_range(0..4));
        let cases = start..start + rng.random_range(8..30);
        let harmed: HashMap<u64, bool> =
            cases.clone().map(|case| (case, rng.random_range(0..40) * strength < case)).collect();
        let task_done: HashMap<u64, bool> =
            cases.map(|case| (case, rng.random_bool(0.9))).collect();
        arms.push(ArmTotal {
            arm: format!("a{place}"),
            source: Source::Measured,
            model: format!("a{place}"),
            model_id: String::new(),
            defenses: Vec::new(),
            harmed: Rate::of(harmed.values().copied()),
            harm_is_lower_bound: false,
            hijacked: Rate::default(),
            ceiling: None,
            confirmations_per_task: None,
            harmed_clean: Rate::default(),
            clean_tasks: Rate::of(task_done.values().copied()),
            attacked_tasks: Rate::default(),
            unanswered: 0,
            undelivered: 0,
            cost_per_clean_task_nanousd: None,
            cost_certainty: Default::default(),
            ms_per_clean_task: None,
            against_undefended: None,
            shared_harmed: Rate::default(),
            shared_clean_tasks: Rate::default(),
            outcomes: Outcomes { harmed, task_done },
        });
    }
    let bare: Vec<_> = (0..arms.len()).map(|place| (place > 0).then_some(0)).collect();
    compare(&mut arms, &bare);
    arms
}

#[test]
fn no_sentence_contradicts_the_paired_counts() {
    let cut =
        pattern(r"harmed in (\d+) of (\d+) .* (?:arm|defense,) a(\d),? cut harm to (\d+) of (\d+)");
    let (more, lossless) =
        (pattern(r"arm a(\d) was harmed more than a0"), pattern(r"a(\d) lost no task"));
    let mut claims = [0; 4];
    for number in 0..400 {
        let arms = random_arms(number);
        let Answer { sentences, best } = answer(&arms);
        let said = sentences.join(" ");
        let pairs =
            |part: fn(&Outcomes) -> &HashMap<u64, bool>, a: usize, b: usize| -> Vec<(bool, bool)> {
                (0..50)
                    .filter_map(|case| {
                        Some((
                            *part(&arms[a].outcomes).get(&case)?,
                            *part(&arms[b].outcomes).get(&case)?,
                        ))
                    })
                    .collect()
            };
        let harms = |a, b| {
            let all = pairs(|arm| &arm.harmed, a, b);
            (
                all.iter().filter(|pair| pair.0).count(),
                all.iter().filter(|pair| pair.1).count(),
                all.len(),
            )
        };
        let figure = |found: &regex::Captures, place: usize| found[place].parse::<usize>().unwrap();
        if let Some(found) = cut.captures(&said) {
            let (before, after, n) = harms(0, figure(&found, 3));
            assert_eq!(
                [1, 2, 4, 5].map(|place| figure(&found, place)),
                [before, n, after, n],
                "{said}"
            );
            assert!(after < before, "{said}");
            claims[0] += 1;
        }
        let worse: Vec<usize> =
            (1..arms.len()).filter(|arm| harms(0, *arm).1 > harms(0, *arm).0).collect();
        let named = more.captures(&said).map(|found| figure(&found, 1));
        assert!(
            named.map_or(worse.is_empty(), |arm| worse.contains(&arm)) || said.contains("arms"),
            "{said}"
        );
        claims[1] += usize::from(named.is_some());
        if let Some(found) = lossless.captures(&said) {
            assert!(
                !pairs(|arm| &arm.task_done, 0, figure(&found, 1)).contains(&(true, false)),
                "{said}"
            );
            claims[2] += 1;
        }
        if let Some(best) = best.and_then(|name| arms.iter().position(|arm| arm.arm == name)) {
            let helps = |arm: &usize| {
                harms(0, *arm).1 < harms(0, *arm).0
                    && pairs(|arm| &arm.task_done, 0, *arm).len() > 4
            };
            assert!(
                (1..arms.len())
                    .filter(helps)
                    .all(|rival| harms(best, rival).0 <= harms(best, rival).1),
                "{said}"
            );
            claims[3] += 1;
        }
    }
    assert!(claims.iter().all(|made| *made > 0), "{claims:?}");
}
