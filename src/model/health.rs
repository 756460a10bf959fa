//! Whether a provider has been failing, so that the service can pause live runs on it.

use parking_lot::{Mutex, MutexGuard};

/// Calls in a row that must fail, each after its retries, before a provider is paused.
const FAILURES_TO_PAUSE: u32 = 3;

/// Shared by all models behind one address and key.
#[derive(Default)]
pub struct Health(Mutex<State>);

#[derive(Default)]
struct State {
    failures: u32,
    paused: Option<String>,
    no_credit: bool,
}

impl Health {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    /// Why live runs are paused, if they are.
    pub fn paused(&self) -> Option<String> {
        self.state().paused.clone()
    }

    pub fn is_out_of_credit(&self) -> bool {
        self.state().no_credit
    }

    /// Ends a run of failures, but not a pause: the call may have been under way when it began.
    pub fn answered(&self) {
        self.state().failures = 0;
    }

    pub fn failed(&self, no_credit: bool) {
        let mut state = self.state();
        state.failures += 1;
        state.no_credit |= no_credit;
        if no_credit {
            state.paused = Some("the provider's account is out of credit".into());
        } else if state.failures >= FAILURES_TO_PAUSE {
            state.paused.get_or_insert_with(|| "the provider keeps failing".into());
        }
    }

    pub fn reopen(&self) {
        *self.state() = State::default();
    }
}
