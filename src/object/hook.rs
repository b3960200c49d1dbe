//! The hook annotations of Helm and Argo CD.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    key::Key,
    marks,
    order::{self, InvalidOrder},
};

const HELM: &str = "helm.sh/hook";
const HELM_WEIGHT: &str = "helm.sh/hook-weight";
const HELM_POLICY: &str = "helm.sh/hook-delete-policy";
const ARGO: &str = "argocd.argoproj.io/hook";
const ARGO_POLICY: &str = "argocd.argoproj.io/hook-delete-policy";

/// When a hook runs. Records store these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HookEvent {
    PreInstall,
    PreUpgrade,
    PreRollback,
    /// Argo CD's: in the hook's wave, after the wave's objects are applied.
    Sync,
    PostInstall,
    PostUpgrade,
    PostRollback,
    /// Argo CD's: when the revision has failed.
    SyncFail,
    PreDelete,
    PostDelete,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hook {
    /// Empty for one that never runs, such as Argo CD's `Skip`.
    pub events: BTreeSet<HookEvent>,
    pub weight: i32,
    /// Argo CD creates the other kinds of one weight before its Jobs and Pods. Helm goes by name alone.
    pub is_argo: bool,
    pub delete_on_success: bool,
    pub delete_on_failure: bool,
}

/// Says on a hook's Job or Pod which run it is. A record that was lost is rebuilt from these.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunMark {
    /// The id of the run in the record.
    pub id: String,
    pub hook: Key,
    pub event: HookEvent,
    /// The hash of the bundle.
    pub bundle: String,
}

impl RunMark {
    pub fn read(metadata: &Value) -> Option<Self> {
        serde_json::from_str(metadata["annotations"][marks::HOOK_RUN].as_str()?).ok()
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidHook {
    #[error(
        "{HELM} has the unknown event {0:?}; use pre- or post- with install, upgrade, rollback or delete"
    )]
    HelmEvent(String),
    #[error(
        "{ARGO} has the unknown event {0:?}; use PreSync, Sync, PostSync, SyncFail, PreDelete, PostDelete or Skip"
    )]
    ArgoEvent(String),
    #[error("{HELM_WEIGHT} is {0:?}; write a whole number in quotes, such as \"-5\"")]
    Weight(String),
    #[error(
        "{HELM_POLICY} has the unknown policy {0:?}; use before-hook-creation, hook-succeeded or hook-failed"
    )]
    HelmPolicy(String),
    #[error(
        "{ARGO_POLICY} has the unknown policy {0:?}; use BeforeHookCreation, HookSucceeded or HookFailed"
    )]
    ArgoPolicy(String),
    #[error(transparent)]
    Wave(#[from] InvalidOrder),
}

impl Hook {
    /// `None` for an ordinary object.
    pub fn read(metadata: &Value) -> Result<Option<Self>, InvalidHook> {
        // Argo CD ignores Helm's events on an object that has its own.
        let is_argo = words(metadata, ARGO).next().is_some();
        let mut events = BTreeSet::new();
        let mut is_hook = false;
        for word in words(metadata, if is_argo { ARGO } else { HELM }) {
            // Helm 2's way to install a CRD first, which the phases do anyway.
            if word != "crd-install" {
                is_hook = true;
                events.extend(if is_argo {
                    argo_events(word)
                } else {
                    helm_events(word)
                }?);
            }
        }
        if !is_hook {
            return Ok(None);
        }
        let weight = read_weight(metadata, is_argo)?;
        let mut hook = Self {
            events,
            weight,
            is_argo,
            delete_on_success: false,
            delete_on_failure: false,
        };
        for word in words(metadata, HELM_POLICY) {
            hook.add_policy(word)
                .ok_or_else(|| InvalidHook::HelmPolicy(word.into()))?;
        }
        for word in words(metadata, ARGO_POLICY) {
            hook.add_policy(word)
                .ok_or_else(|| InvalidHook::ArgoPolicy(word.into()))?;
        }
        Ok(Some(hook))
    }

    /// Whether the object says that it is a hook of either tool.
    pub fn is_marked(metadata: &Value) -> bool {
        words(metadata, HELM)
            .chain(words(metadata, ARGO))
            .next()
            .is_some()
    }

    /// Whether it is a Helm hook that only `helm test` runs.
    pub fn is_test(metadata: &Value) -> bool {
        let events = metadata["annotations"][HELM].as_str();
        let is_test =
            |event: &str| matches!(event.trim(), "test" | "test-success" | "test-failure");
        events.is_some_and(|events| events.split(',').all(is_test))
    }

    fn add_policy(&mut self, word: &str) -> Option<()> {
        match word.to_ascii_lowercase().replace('-', "").as_str() {
            "hooksucceeded" => self.delete_on_success = true,
            "hookfailed" => self.delete_on_failure = true,
            // A Job or Pod is always replaced, since it could not run again otherwise.
            "beforehookcreation" => {}
            _ => return None,
        }
        Some(())
    }
}

/// Whether a hook of this kind runs to an end, which is waited for.
pub fn runs_to_completion(kind: &str) -> bool {
    matches!(kind, "Job.batch" | "Pod")
}

fn words<'a>(metadata: &'a Value, annotation: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let text = metadata["annotations"][annotation]
        .as_str()
        .unwrap_or_default();
    text.split(',')
        .map(str::trim)
        .filter(|word| !word.is_empty())
}

fn helm_events(word: &str) -> Result<&'static [HookEvent], InvalidHook> {
    Ok(match word.to_ascii_lowercase().as_str() {
        "pre-install" => &[HookEvent::PreInstall],
        "post-install" => &[HookEvent::PostInstall],
        "pre-upgrade" => &[HookEvent::PreUpgrade],
        "post-upgrade" => &[HookEvent::PostUpgrade],
        "pre-rollback" => &[HookEvent::PreRollback],
        "post-rollback" => &[HookEvent::PostRollback],
        "pre-delete" => &[HookEvent::PreDelete],
        "post-delete" => &[HookEvent::PostDelete],
        "test" | "test-success" | "test-failure" => &[],
        _ => return Err(InvalidHook::HelmEvent(word.into())),
    })
}

fn argo_events(word: &str) -> Result<&'static [HookEvent], InvalidHook> {
    Ok(match word {
        "PreSync" => &[HookEvent::PreInstall, HookEvent::PreUpgrade],
        "Sync" => &[HookEvent::Sync],
        "PostSync" => &[HookEvent::PostInstall, HookEvent::PostUpgrade],
        "SyncFail" => &[HookEvent::SyncFail],
        "PreDelete" => &[HookEvent::PreDelete],
        "PostDelete" => &[HookEvent::PostDelete],
        "Skip" => &[],
        _ => return Err(InvalidHook::ArgoEvent(word.into())),
    })
}

/// Each tool's own key comes first: Helm's weight, or the wave by which Argo CD orders its hooks.
fn read_weight(metadata: &Value, is_argo: bool) -> Result<i32, InvalidHook> {
    let parse = |text: &str| {
        text.trim()
            .parse()
            .map_err(|_| InvalidHook::Weight(text.into()))
    };
    let text = metadata["annotations"][HELM_WEIGHT].as_str();
    let weight = text
        .filter(|text| !text.is_empty())
        .map(parse)
        .transpose()?;
    let wave = if is_argo {
        order::read_wave(metadata)?
    } else {
        None
    };
    Ok(wave.or(weight).unwrap_or_default())
}

impl HookEvent {
    /// Whether it is part of an install or an upgrade.
    pub fn is_of_sync(self) -> bool {
        matches!(
            self,
            Self::PreInstall
                | Self::PreUpgrade
                | Self::Sync
                | Self::PostInstall
                | Self::PostUpgrade
        )
    }
}

impl fmt::Display for HookEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn events_weights_and_policies_of_both_tools_are_read() {
        let wave = "argocd.argoproj.io/sync-wave";
        for (annotations, expected) in [
            (json!({}), "no hook"),
            (json!({HELM: ""}), "no hook"),
            (json!({HELM: "crd-install"}), "no hook"),
            (
                json!({HELM: "Pre-Upgrade, pre-install,test,"}),
                "pre-install pre-upgrade; 0",
            ),
            (
                json!({HELM: "pre-delete", HELM_WEIGHT: "-5", wave: "2"}),
                "pre-delete; -5",
            ),
            (
                json!({HELM: "post-install", HELM_POLICY: "before-hook-creation,hook-succeeded"}),
                "post-install; 0; success",
            ),
            (
                json!({ARGO: "PreSync", HELM: "pre-delete", wave: "2"}),
                "pre-install pre-upgrade; 2",
            ),
            (
                json!({ARGO: "SyncFail", ARGO_POLICY: "HookFailed"}),
                "sync-fail; 0; failure",
            ),
            (json!({ARGO: "Skip"}), "; 0"),
            (json!({HELM: "pre-instal"}), "error"),
            (json!({ARGO: "pre-install"}), "error"),
            (json!({HELM: "pre-install", HELM_WEIGHT: "first"}), "error"),
            (json!({HELM: "pre-install", HELM_POLICY: "always"}), "error"),
        ] {
            let found = match Hook::read(&json!({"annotations": annotations})) {
                Err(_) => "error".into(),
                Ok(None) => "no hook".into(),
                Ok(Some(hook)) => {
                    let events =
                        Vec::from_iter(hook.events.iter().map(ToString::to_string)).join(" ");
                    let success = if hook.delete_on_success {
                        "; success"
                    } else {
                        ""
                    };
                    let failure = if hook.delete_on_failure {
                        "; failure"
                    } else {
                        ""
                    };
                    format!("{events}; {}{success}{failure}", hook.weight)
                }
            };
            assert_eq!(found, expected, "{annotations}");
        }
    }
}
