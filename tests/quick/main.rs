//! Tests of the whole crate that need no toolkit and no network.

mod layers;
mod release_api;
