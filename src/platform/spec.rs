//! A platform as a value, and the end of its one-off run.

use crate::{
    report::PlatformReport,
    set::{RunResult, SetSpec},
};

pub struct PlatformSpec {
    /// Its source, and what holds for each set unless that one's entry says otherwise.
    pub set: SetSpec,
    /// The sets of `--only`. If there are any, the other sets are left alone.
    pub only: Vec<String>,
    pub cluster_name: Option<String>,
}

pub struct PlatformFinished {
    pub report: PlatformReport,
    pub result: RunResult,
}
