//! A chart, as a recipe asks for it.

use serde_json::Value;

use super::edit::Edit;
use crate::{
    render::helm::ChartOptions,
    source::{Login, Root},
};

pub enum ChartPlace {
    /// The root's `start` is the chart's folder or its package.
    Folder(Root),
    Repository {
        /// Of a repository, or `oci://` with the registry's folder of charts. Without `name` it is all of the chart's address.
        url: String,
        name: Option<String>,
        /// It may be a range.
        version: Option<String>,
        login: Login,
    },
}

pub struct ChartRequest {
    pub place: ChartPlace,
    pub release: String,
    pub namespace: String,
    pub values: Value,
    /// Those of the values that were given as with `--set`.
    pub typed: Value,
    pub options: ChartOptions,
    /// Runs on a new render, but not on a release that Helm has stored, which was post-rendered already.
    pub post_render: Option<Edit>,
}
