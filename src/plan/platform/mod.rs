//! The decisions between the sets of a platform: their order, who has which object, and which set goes.

mod claims;
mod contents;
mod needs;
mod order;
pub mod record;
pub mod removal;
pub mod start;
#[cfg(test)]
mod testing;

pub use claims::{Claims, duplicates::InTwoSets, transfer::Transfer};
pub use contents::{SetContents, SetOutline};
pub use needs::{Need, NeedCause, Stage, implied_needs};
pub use order::SetOrder;
