//! Charts, through the `helm` program.

mod api_proxy;
mod capabilities;
mod content;
mod dependencies;
mod facts;
mod files;
mod integers;
mod options;
mod pull;
mod release;
mod template;

pub use capabilities::{Capabilities, ClusterView, definitions_in};
pub use content::ChartContent;
pub use options::{ChartOptions, ChartValuesFile};
pub use release::HelmRelease;
pub use template::{Chart, HelmRun, Release, is_from_crds_folder};
