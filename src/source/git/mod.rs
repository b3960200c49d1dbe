//! Git repositories, through the `git` program.

mod command;
mod error;
mod repository;
mod submodule;
mod url;

pub use command::{GitOptions, Logins};
pub use repository::{Checkout, Repository, is_commit};
pub use submodule::{NOT_CHECKED_OUT, is_submodule, submodule_paths};
pub use url::GitUrl;
