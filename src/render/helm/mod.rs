//! Charts, through the `helm` program.

mod api_proxy;
mod capabilities;
mod chart;
mod content;
mod dependencies;
mod facts;
mod files;
mod integers;
mod options;
mod output;
mod pull;
mod release_settings;
mod run;
mod stored_release;

pub use capabilities::{Capabilities, ClusterView, definitions_in};
pub use chart::Chart;
pub use content::ChartContent;
pub use options::{ChartOptions, ChartValuesFile};
pub use output::is_from_crds_folder;
pub use release_settings::ReleaseSettings;
pub use run::HelmRun;
pub use stored_release::StoredRelease;
