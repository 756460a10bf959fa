//! What the guard remembers between requests. It is bounded, and each client's key has its own.

use axum::http::HeaderMap;
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};
use std::{collections::HashMap, sync::Arc};

/// There are two generations of this size.
const GENERATION_BYTES: usize = 32 << 20;
const BYTES_PER_ENTRY: usize = 100;

type Key = [u8; 32];

#[derive(Clone, Default)]
pub struct Memory(Arc<Mutex<Generations>>);

/// What is used moves to `recent`. When that is full, `older` is forgotten.
#[derive(Default)]
struct Generations {
    recent: HashMap<Key, Arc<str>>,
    older: HashMap<Key, Arc<str>>,
    recent_bytes: usize,
}

impl Generations {
    fn insert(&mut self, key: Key, text: Arc<str>) {
        self.recent_bytes += text.len() + BYTES_PER_ENTRY;
        if self.recent_bytes > GENERATION_BYTES {
            (self.older, self.recent_bytes) = (std::mem::take(&mut self.recent), text.len());
        }
        self.recent.insert(key, text);
    }
}

/// The part of the memory that one client's key opens. The key itself is not kept.
#[derive(Clone)]
pub struct ClientMemory {
    all: Memory,
    client: Sha256,
}

impl Memory {
    /// Providers and gateways take the key in a header of their own naming, or in the `query`.
    pub fn of_client(&self, headers: &HeaderMap, query: &str) -> ClientMemory {
        let names_a_key = |name: &str| {
            !name.contains("idempotency")
                && ["authorization", "key", "token"].iter().any(|end| name.ends_with(end))
        };
        let in_headers = headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
        let in_query = query
            .split('&')
            .filter_map(|pair| pair.split_once('='))
            .map(|(name, value)| (name, value.as_bytes()));
        let mut keys: Vec<&[u8]> = in_headers
            .chain(in_query)
            .filter(|(name, _)| names_a_key(name))
            .map(|(_, key)| key)
            .collect();
        keys.sort();
        ClientMemory {
            all: self.clone(),
            client: Sha256::new_with_prefix(Sha256::digest(keys.join(&b'\n'))),
        }
    }
}

impl ClientMemory {
    pub fn key(&self, kind: &str, name: &str) -> Key {
        self.client
            .clone()
            .chain_update(kind)
            .chain_update([0])
            .chain_update(name)
            .finalize()
            .into()
    }

    pub fn keep(&self, kind: &str, name: &str, value: &impl Serialize) {
        let text = serde_json::to_string(value).unwrap_or_default();
        // One entry must not push out all the others.
        if !name.is_empty() && text.len() < GENERATION_BYTES / 8 {
            let key = self.key(kind, name);
            self.all.0.lock().insert(key, text.into());
        }
    }

    pub fn recall<T: DeserializeOwned>(&self, kind: &str, name: &str) -> Option<T> {
        let key = self.key(kind, name);
        let text = {
            let mut all = self.all.0.lock();
            if let Some(text) = all.older.remove(&key).filter(|_| !all.recent.contains_key(&key)) {
                all.insert(key, text);
            }
            all.recent.get(&key)?.clone()
        };
        serde_json::from_str(&text).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_each_clients_own_and_forgets_what_is_not_used() {
        let memory = Memory::default();
        let of = |key: &str| {
            memory.of_client(
                &HeaderMap::from_iter([("x-api-key".parse().unwrap(), key.parse().unwrap())]),
                "",
            )
        };
        of("a").keep("item", "used", &1);
        of("a").keep("item", "idle", &2);
        assert_eq!(of("b").recall::<u8>("item", "used"), None);
        let by_query = |query| memory.of_client(&HeaderMap::new(), query).key("item", "used");
        assert_ne!(by_query("beta=true&key=c"), by_query("beta=true&key=d"));
        for n in 0..20 {
            of("b").all.0.lock().insert([n; 32], "x".repeat(GENERATION_BYTES / 8).into());
            assert_eq!(of("a").recall("item", "used"), Some(1));
        }
        assert_eq!(of("a").recall::<u8>("item", "idle"), None);
    }
}
