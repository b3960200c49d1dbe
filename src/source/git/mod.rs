//! Git repositories, through the `git` program.

mod command;
mod repository;
mod url;

pub use command::GitOptions;
pub use repository::{Checkout, Repository, is_commit};
pub use url::GitUrl;
