//! GPUs + toolkit + policy → a [`Plan`], or the reason why none exists.

mod choose;
mod compiler;
mod declared;
mod host;
mod listed;
mod plan;
mod refusal;
mod request;
mod solve;

pub(crate) use host::{HOW_TO_COPY, assumed_jetpacks};
pub use plan::{Plan, Purpose};
pub(crate) use request::Goal;
pub use request::Request;
