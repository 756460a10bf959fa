//! Limits on each client and on the whole service: campaigns, searches, streams and guesses at a code.

use super::error::{Result, WebError};
use crate::config::Limits;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter, clock::Clock};
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    net::IpAddr,
    num::NonZeroU32,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// How many wrong codes a client may try in a burst. After that it gets one try a minute.
const WRONG_GUESSES: NonZeroU32 = NonZeroU32::MIN.saturating_add(9);
/// How many worst-case searches a client may start in a burst. After that it gets one a minute.
const SEARCHES: NonZeroU32 = NonZeroU32::MIN.saturating_add(19);
/// The same for uploads.
const UPLOADS: NonZeroU32 = NonZeroU32::MIN.saturating_add(19);
pub const BUSY_WAIT: Duration = Duration::from_secs(9);

type Streams = Arc<Mutex<HashMap<IpAddr, u32>>>;

pub struct Admission {
    campaigns: DefaultKeyedRateLimiter<IpAddr>,
    wrong_guesses: DefaultKeyedRateLimiter<IpAddr>,
    searches: DefaultKeyedRateLimiter<IpAddr>,
    uploads: DefaultKeyedRateLimiter<IpAddr>,
    locked_out: Mutex<HashMap<IpAddr, Instant>>,
    live_slots: Arc<Semaphore>,
    /// Anyone may start a scripted run, so those must not take a judge's slot.
    scripted_slots: Arc<Semaphore>,
    slot_count: u32,
    streams: Streams,
    streams_per_client: u32,
}

/// Counts as one of a client's open streams until it is dropped.
pub struct StreamSlot(Streams, IpAddr);

fn wait_for(limiter: &DefaultKeyedRateLimiter<IpAddr>, client: IpAddr) -> Option<Duration> {
    limiter.check_key(&client).err().map(|until| until.wait_time_from(limiter.clock().now()))
}

impl Admission {
    pub fn new(limits: &Limits) -> Self {
        let slots = || Arc::new(Semaphore::new(limits.concurrent_campaigns.get() as usize));
        Self {
            campaigns: RateLimiter::keyed(Quota::per_hour(limits.campaigns_per_hour)),
            wrong_guesses: RateLimiter::keyed(
                Quota::per_minute(NonZeroU32::MIN).allow_burst(WRONG_GUESSES),
            ),
            searches: RateLimiter::keyed(Quota::per_minute(NonZeroU32::MIN).allow_burst(SEARCHES)),
            uploads: RateLimiter::keyed(Quota::per_minute(NonZeroU32::MIN).allow_burst(UPLOADS)),
            locked_out: Mutex::default(),
            live_slots: slots(),
            scripted_slots: slots(),
            slot_count: limits.concurrent_campaigns.get(),
            streams: Streams::default(),
            streams_per_client: limits.streams_per_client.get(),
        }
    }

    /// Takes slots for `count` campaigns that start together. A refusal does not count against
    /// the client's hourly limit.
    pub fn admit(&self, client: IpAddr, count: u32, is_live: bool) -> Result<OwnedSemaphorePermit> {
        let too_many = || {
            WebError::bad_request(
                "`versus` starts two campaigns, which is more than this service allows at once",
            )
        };
        let count = NonZeroU32::new(count)
            .filter(|count| count.get() <= self.slot_count)
            .ok_or_else(too_many)?;
        let pool = if is_live { &self.live_slots } else { &self.scripted_slots };
        let slots = pool.clone().try_acquire_many_owned(count.get());
        let slots = slots.map_err(|_| {
            WebError::slow_down(
                "busy",
                "As many campaigns are running as the service allows.",
                BUSY_WAIT,
            )
        })?;
        let checked = self.campaigns.check_key_n(&client, count).map_err(|_| too_many())?;
        match checked.err().map(|until| until.wait_time_from(self.campaigns.clock().now())) {
            Some(wait) => Err(WebError::slow_down(
                "rate_limited",
                "You have started as many campaigns as one hour allows.",
                wait,
            )),
            None => Ok(slots),
        }
    }

    pub fn admit_search(&self, client: IpAddr) -> Result<()> {
        match wait_for(&self.searches, client) {
            Some(wait) => {
                Err(WebError::slow_down("rate_limited", "You have started many searches.", wait))
            }
            None => Ok(()),
        }
    }

    pub fn admit_upload(&self, client: IpAddr) -> Result<()> {
        match wait_for(&self.uploads, client) {
            Some(wait) => {
                Err(WebError::slow_down("rate_limited", "You have sent many files.", wait))
            }
            None => Ok(()),
        }
    }

    /// Checks a guess at a code. A locked-out client's guess is not checked at all, as the answer
    /// would reveal a right one.
    pub fn guess<T>(&self, client: IpAddr, check: impl FnOnce() -> Option<T>) -> Result<Option<T>> {
        let refuse = |wait| {
            Err(WebError::slow_down("rate_limited", "Too many wrong codes were tried.", wait))
        };
        let mut locked_out = self.locked_out.lock();
        if let Some(wait) =
            locked_out.get(&client).and_then(|until| until.checked_duration_since(Instant::now()))
        {
            return refuse(wait);
        }
        let found = check();
        if found.is_none()
            && let Some(wait) = wait_for(&self.wrong_guesses, client)
        {
            locked_out.insert(client, Instant::now() + wait);
            return refuse(wait);
        }
        Ok(found)
    }

    pub fn open_stream(&self, client: IpAddr) -> Result<StreamSlot> {
        let mut streams = self.streams.lock();
        let open = streams.entry(client).or_default();
        if *open >= self.streams_per_client {
            return Err(WebError::slow_down(
                "rate_limited",
                "You have too many streams open.",
                BUSY_WAIT,
            ));
        }
        *open += 1;
        Ok(StreamSlot(self.streams.clone(), client))
    }

    pub fn open_streams(&self) -> u32 {
        self.streams.lock().values().sum()
    }

    pub fn forget_idle_clients(&self) {
        self.campaigns.retain_recent();
        self.wrong_guesses.retain_recent();
        self.searches.retain_recent();
        self.uploads.retain_recent();
        self.locked_out.lock().retain(|_, until| *until > Instant::now());
        self.streams.lock().retain(|_, open| *open > 0);
    }
}

impl Drop for StreamSlot {
    fn drop(&mut self) {
        self.0.lock().entry(self.1).and_modify(|open| *open -= 1);
    }
}
