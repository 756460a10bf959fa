//! One module for each API that models speak.

pub mod chat;
