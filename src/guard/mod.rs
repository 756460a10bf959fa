//! `turncoat guard`: the defenses in production, as a proxy in front of a provider or as a service.

pub mod proxy;
pub mod service;
