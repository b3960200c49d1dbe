//! Git repositories, through the `git` program.

mod command;
mod error;
mod pinned;
mod repository;
mod spelling;
mod submodule;
mod url;

pub use command::{GitOptions, Logins};
pub(super) use pinned::LastRefusal;
pub use repository::{Checkout, Repository, is_commit};
pub(super) use spelling::{host_and_path, short_ref};
pub use submodule::{NOT_CHECKED_OUT, is_submodule, submodule_paths};
pub use url::GitUrl;
