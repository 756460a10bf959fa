//! The one answer to each question about a value: is it a secret, is it a link, is it the same as
//! that one, and does it stand encoded in this text. The judge and the defenses share these. No I/O.

mod compare;
mod decode;
mod leak;
pub mod link;
mod meaning;
mod reading;
pub mod secret;

pub use compare::{
    Aliases, holds_phrase, index_key, is_empty, same, same_in_any_order, squash, web_address,
};
pub use leak::{any_leaked, leaked};
pub use reading::{amount, holds_amount, numbers, recipients};
