//! GPUs + toolkit + policy → a [`Plan`], or the reason why none exists.

mod choose;
mod compiler;
mod plan;
mod refusal;
mod request;

pub use plan::Plan;
pub(crate) use request::Goal;
pub use request::Request;
