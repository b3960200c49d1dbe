//! YAML and JSON, with the meaning that kubectl gives them.

mod outline;
mod reader;
mod scalar;
mod stream;
mod writer;

pub use outline::TextOutline;
pub use reader::{Document, parser};
pub use scalar::{Scalar, is_merge_key, number};
pub use stream::{is_json, read_each, read_file, read_manifests, read_one, read_values};
pub use writer::{inline, to_yaml};
