//! The `syncOptions` of an Application.

use crate::expand::argo::fields::unsupported;

#[derive(Debug, Default, PartialEq)]
pub struct SyncOptions {
    pub creates_namespace: bool,
    pub keeps_orphans: bool,
    pub keeps_objects: bool,
    pub recreates: bool,
}

/// Switches for the way in which Argo CD writes. The objects are the same with either value.
const WITHOUT_EFFECT: [&str; 8] = [
    "ApplyOutOfSyncOnly",
    "ClientSideApplyMigration",
    "FailOnSharedResource",
    "PruneLast",
    "RespectIgnoreDifferences",
    "ServerSideApply",
    "SkipDryRunOnMissingResource",
    "Validate",
];

impl SyncOptions {
    pub fn read(written: &[String]) -> Result<Self, String> {
        let has = |option: &str| written.iter().any(|it| it == option);
        for (index, option) in written.iter().enumerate() {
            match option.split_once('=').unwrap_or((option, "")) {
                ("Prune" | "Delete", "true" | "false" | "confirm")
                | ("CreateNamespace" | "Replace" | "Force", "true" | "false")
                | ("PrunePropagationPolicy", "foreground" | "background") => {}
                (name, "true" | "false") if WITHOUT_EFFECT.contains(&name) => {}
                (name, _) => {
                    return Err(unsupported(&format!(
                        "spec.syncPolicy.syncOptions[{index}] ({name})"
                    )));
                }
            }
        }
        Ok(Self {
            creates_namespace: has("CreateNamespace=true"),
            keeps_orphans: has("Prune=false") || has("Prune=confirm"),
            keeps_objects: has("Delete=false") || has("Delete=confirm"),
            recreates: has("Replace=true") && has("Force=true"),
        })
    }
}
