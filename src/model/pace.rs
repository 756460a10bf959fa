//! Spaces the calls to one model, and finds the provider's rate limit from its refusals.
//!
//! A refusal marks the rate of that moment as a ceiling, and drops a little under it. The rate
//! then climbs back, lingers at the ceiling, and probes above it ever faster, as TCP's CUBIC does.

use parking_lot::Mutex;
use std::{
    collections::VecDeque,
    num::NonZeroU32,
    time::{Duration, Instant},
};

/// How far under the ceiling a refusal puts the rate.
const DROP: f64 = 0.15;
/// The climb back takes this many pauses or calls, so that the next refusal costs little beside it.
const CLIMB: f64 = 12.0;
const LONGEST_CLIMB_S: f64 = 60.0;
const SLOWEST_PER_S: f64 = 1.0 / 8.0;
/// The rate changes while a call waits, so it looks again this often.
const LONGEST_NAP: Duration = Duration::from_millis(250);
/// Timers fire late by about this much, which must not slow the calls that follow.
const TIMER_SLACK: Duration = Duration::from_millis(2);

pub struct Pace {
    state: Mutex<State>,
    /// Calls take their turns in the order in which they came.
    queue: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    /// From `requests_per_minute`.
    least_gap: Duration,
    /// When each call of the last second went, and always the latest.
    sent: VecDeque<Instant>,
    paused_until: Option<Instant>,
    answered_at: Option<Instant>,
    limit: Option<Limit>,
}

struct Limit {
    /// Calls a second.
    ceiling: f64,
    found_at: Instant,
    resumed_at: Instant,
    climb_s: f64,
}

impl Limit {
    fn rate(&self, now: Instant) -> f64 {
        let progress = now.saturating_duration_since(self.resumed_at).as_secs_f64() / self.climb_s;
        self.ceiling * (1.0 + DROP * (progress - 1.0).powi(3))
    }
}

impl State {
    /// Takes a turn, or says how long it is until the next.
    fn take_turn(&mut self, now: Instant) -> Result<(), Duration> {
        let found_gap =
            self.limit.as_ref().map(|limit| Duration::from_secs_f64(1.0 / limit.rate(now)));
        let gap = found_gap.unwrap_or_default().max(self.least_gap);
        let due = self.sent.back().map(|last| *last + gap).max(self.paused_until).unwrap_or(now);
        if due > now {
            return Err(due - now);
        }
        self.sent.push_back(if now - due < TIMER_SLACK { due } else { now });
        while self.sent.front().is_some_and(|at| now - *at > Duration::from_secs(1)) {
            self.sent.pop_front();
        }
        Ok(())
    }

    fn pause(&mut self, now: Instant, wait: Duration) {
        self.paused_until = self.paused_until.max(Some(now + wait));
    }

    fn slow_down(&mut self, now: Instant, sent_at: Instant) {
        // Just after a pause, the last second's calls all went in a part of it.
        let active_s = match &self.limit {
            Some(limit) if limit.resumed_at > limit.found_at => {
                now.saturating_duration_since(limit.resumed_at).as_secs_f64().clamp(0.1, 1.0)
            }
            _ => 1.0,
        };
        let lately = self.sent.len().max(1) as f64 / active_s;
        let ceiling = match &self.limit {
            // It left before the last slowing, and so says nothing about the rate since.
            Some(limit) if sent_at <= limit.found_at => return,
            Some(limit) if self.answered_at < Some(limit.found_at) => {
                limit.rate(now).min(lately) / 2.0
            }
            Some(limit) => limit.rate(now).min(lately),
            None => lately,
        };
        let ceiling = ceiling.max(SLOWEST_PER_S);
        let resumed_at = self.paused_until.unwrap_or(now).max(now);
        let climb_s = CLIMB * (resumed_at - now).as_secs_f64().max(1.0 / ceiling);
        self.limit = Some(Limit {
            ceiling,
            found_at: now,
            resumed_at,
            climb_s: climb_s.min(LONGEST_CLIMB_S),
        });
    }
}

impl Pace {
    pub fn new(per_minute: Option<NonZeroU32>) -> Self {
        let least_gap =
            per_minute.map_or(Duration::ZERO, |calls| Duration::from_secs(60) / calls.get());
        Self {
            state: Mutex::new(State { least_gap, ..State::default() }),
            queue: Default::default(),
        }
    }

    /// Gives the time at which the turn came.
    pub async fn wait_turn(&self) -> Instant {
        let _first_in_line = self.queue.lock().await;
        loop {
            let now = Instant::now();
            let Err(wait) = self.state.lock().take_turn(now) else { return now };
            tokio::time::sleep(wait.min(LONGEST_NAP)).await;
        }
    }

    pub fn answered(&self) {
        self.state.lock().answered_at = Some(Instant::now());
    }

    /// Holds every caller back, as a `Retry-After` asks.
    pub fn pause(&self, wait: Duration) {
        self.state.lock().pause(Instant::now(), wait);
    }

    /// A call that took its turn at `sent_at` was refused as one too many.
    pub fn slow_down(&self, sent_at: Instant) {
        self.state.lock().slow_down(Instant::now(), sent_at);
    }

    pub fn answered_within(&self, period: Duration) -> bool {
        self.state.lock().answered_at.is_some_and(|at| at.elapsed() < period)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of its rate that a provider gives sixteen eager callers, on a made-up clock.
    fn share_used(per_s: f64, burst: f64, retry_after_s: f64, seconds: u64) -> f64 {
        let (start, mut state) = (Instant::now(), State::default());
        let (mut allowance, mut served) = (burst, 0);
        let mut ready_at = [start; 16];
        let mut answers = VecDeque::new();
        for ms in 0..seconds * 1000 {
            let now = start + Duration::from_millis(ms);
            allowance = burst.min(allowance + per_s / 1000.0);
            while answers.pop_front_if(|at| *at <= now).is_some() {
                state.answered_at = Some(now);
            }
            let mut is_refused = false;
            for ready in ready_at.iter_mut().filter(|ready| **ready <= now) {
                if state.take_turn(now).is_err() {
                    break;
                } else if allowance >= 1.0 {
                    (allowance, served) = (allowance - 1.0, served + 1);
                    *ready = now + Duration::from_millis(200);
                    answers.push_back(*ready);
                } else {
                    is_refused = true;
                }
            }
            if is_refused {
                state.pause(now, Duration::from_secs_f64(retry_after_s));
                state.slow_down(now, now);
            }
        }
        f64::from(served) / (per_s * seconds as f64 + burst)
    }

    #[test]
    fn it_reaches_four_fifths_of_a_limit_that_it_was_not_told() {
        for (per_s, burst, seconds) in
            [(10.0, 10.0, 30), (10.0, 2.0, 60), (50.0, 50.0, 30), (1.0, 60.0, 300), (2.0, 2.0, 120)]
        {
            for retry_after_s in [0.0, 1.0] {
                let share = share_used(per_s, burst, retry_after_s, seconds);
                assert!(
                    share >= 0.8,
                    "{share} of {per_s} a second, burst {burst}, Retry-After {retry_after_s}"
                );
            }
        }
    }

    #[test]
    fn a_retry_after_holds_every_caller_back() {
        let (now, mut state) = (Instant::now(), State::default());
        state.pause(now, Duration::from_secs(3));
        assert_eq!(state.take_turn(now + Duration::from_secs(1)), Err(Duration::from_secs(2)));
    }
}
