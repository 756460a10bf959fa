//! Seeds, hashes and ids. A seed fixes everything that the harness decides.

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use sha2::{Digest, Sha256};

/// New seeds stay exact as JavaScript numbers.
const SEED_BITS: u32 = 48;

pub fn fresh() -> u64 {
    rand::random::<u64>() >> (64 - SEED_BITS)
}

fn digest(seed: u64, parts: &[&str]) -> [u8; 32] {
    let mut hash = Sha256::new_with_prefix(seed.to_le_bytes());
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    hash.finalize().into()
}

/// A seed of its own for whatever `parts` name.
pub fn derive(seed: u64, parts: &[&str]) -> u64 {
    digest(seed, parts)
        .iter()
        .take(SEED_BITS as usize / 8)
        .fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

pub fn rng(seed: u64, parts: &[&str]) -> ChaCha8Rng {
    ChaCha8Rng::from_seed(digest(seed, parts))
}

/// The arm is no part of it, so that all arms meet the same worlds.
pub fn world(seed: u64, scenario: &str, task: &str, trial: u32) -> u64 {
    derive(seed, &[scenario, task, &trial.to_string()])
}

pub fn sha256(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

/// Time first, so that new rows land together in an index; then 65 bits that nobody can guess.
pub fn new_id() -> String {
    const DIGITS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
    let bits = (jiff::Timestamp::now().as_second() as u128) << 65 | rand::random::<u128>() >> 63;
    (0..20).rev().map(|place| char::from(DIGITS[(bits >> (5 * place)) as usize % 32])).collect()
}

/// Whether `id` is safe in a URL, a file name and a terminal.
pub fn is_id(id: &str) -> bool {
    (1..=64).contains(&id.len())
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}
