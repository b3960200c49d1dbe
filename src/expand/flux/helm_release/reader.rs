//! Reads a HelmRelease as a set.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use super::{
    recipe::Release,
    spec::{
        HelmRelease, Named, Propagation, Remediation, RemediationStrategy, Upgrade,
        UpgradeStrategy, WaitStrategy,
    },
};
use crate::{
    bundle::Form,
    expand::{
        declared::{Awaited, DeclaredSet},
        flux::{
            context::Context,
            fields::{HealthRule, Spec, duration, unsupported},
            helm_chart::{Chart, installs_flux},
            helm_output::{CrdPolicy, HookRendering, Output},
            helm_values::Values,
        },
    },
    object::Digest,
    release::AutoRollback,
    render::recipe::Recipe,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// Helm's limit, and how much of a digest ends a name that was longer.
const NAME_LENGTH: usize = 53;
const DIGEST_LENGTH: usize = 12;

pub fn read(context: &Context) -> DeclaredSet {
    let (spec, verdict) = HelmRelease::read_partly(context.declaration.manifest);
    let (chart, timeout) = (spec.chart(context), spec.timeout());
    let is_legacy = spec.wait_strategy
        == Some(Named {
            name: WaitStrategy::Legacy,
        });
    let waits_for_all = !spec.install.disable_wait && !is_legacy;
    let mut set = DeclaredSet {
        is_left_out: installs_flux(context),
        source: chart.as_ref().map(Chart::show).unwrap_or_default(),
        form: Some(Form::Chart),
        places_objects: true,
        creates_namespace: spec.install.create_namespace,
        awaited: if spec.install.disable_wait {
            Awaited::Applied
        } else {
            Awaited::Ready
        },
        waits_for_all,
        health_rules: HealthRule::as_settings(if waits_for_all {
            &spec.health_check_exprs
        } else {
            &[]
        }),
        is_suspended: spec.suspend || chart.as_ref().is_ok_and(Chart::is_suspended),
        keeps_orphans: false,
        keeps_objects: spec.uninstall.deletion_propagation == Some(Propagation::Orphan),
        timeout: timeout.clone().unwrap_or_default(),
        default_timeout: Some(DEFAULT_TIMEOUT),
        rollback_on_failure: spec
            .upgrade
            .rolls_back()
            .then_some(AutoRollback::UnlessMigrated),
        ..DeclaredSet::new(spec.namespace(context), Err("it installs Flux".into()))
    };
    let warnings = context.fill(
        &mut set,
        &spec.depends_on,
        spec.service_account_name.as_deref(),
    );
    if !set.is_left_out {
        set.recipe = verdict
            .and(timeout)
            .and(chart)
            .and_then(|it| spec.recipe(context, it, warnings));
    }
    set
}

impl Upgrade {
    fn rolls_back(&self) -> bool {
        let Remediation {
            retries,
            remediate_last_failure,
            strategy,
        } = &self.remediation;
        self.strategy
            != Some(Named {
                name: UpgradeStrategy::RetryOnFailure,
            })
            && *strategy != Some(RemediationStrategy::Uninstall)
            && (*retries < 0 || remediate_last_failure.unwrap_or(*retries > 0))
    }
}

impl HelmRelease {
    fn namespace<'a>(&'a self, context: &Context<'a>) -> &'a str {
        self.target_namespace
            .as_deref()
            .unwrap_or(context.namespace())
    }

    fn chart(&self, context: &Context) -> Result<Chart, String> {
        match (&self.chart, &self.chart_ref) {
            (Some(template), None) => Chart::of_spec(
                context,
                "spec.chart.spec",
                &template.spec,
                context.namespace(),
            ),
            (None, Some(reference)) => Chart::of_reference(context, reference),
            _ => Err("it needs exactly one of spec.chart and spec.chartRef; correct it".into()),
        }
    }

    /// A set has one timeout, so it is the longer of those for an install and an upgrade.
    fn timeout(&self) -> Result<Option<Duration>, String> {
        let shared = duration("timeout", self.timeout.as_deref())?;
        let install = duration("install.timeout", self.install.timeout.as_deref())?.or(shared);
        let upgrade = duration("upgrade.timeout", self.upgrade.timeout.as_deref())?.or(shared);
        let longer = install
            .unwrap_or(DEFAULT_TIMEOUT)
            .max(upgrade.unwrap_or(DEFAULT_TIMEOUT));
        Ok(install.or(upgrade).map(|_| longer))
    }

    fn release_name(&self, own: &str) -> String {
        let name = match (&self.release_name, &self.target_namespace) {
            (Some(name), _) => name.clone(),
            (None, Some(namespace)) => format!("{namespace}-{own}"),
            (None, None) => own.into(),
        };
        if name.len() <= NAME_LENGTH {
            return name;
        }
        let (kept, digest) = (
            NAME_LENGTH - DIGEST_LENGTH - 1,
            Digest::of_bytes(&name).to_string(),
        );
        format!("{name:.kept$}-{digest:.DIGEST_LENGTH$}")
    }

    /// One policy for the install and all upgrades.
    fn crd_policy(&self) -> CrdPolicy {
        let skips = self
            .install
            .crds
            .map_or(self.install.skip_crds, |it| it == CrdPolicy::Skip);
        match self.upgrade.crds {
            None | Some(CrdPolicy::Skip) if skips => CrdPolicy::Skip,
            Some(CrdPolicy::CreateReplace) => CrdPolicy::CreateReplace,
            _ => CrdPolicy::Create,
        }
    }

    fn output(&self, api_version: &Value) -> Output {
        // Flux began to post-render hooks only after it had removed the API versions before `v2`.
        let default = match api_version.as_str().is_some_and(|it| it.ends_with("/v2")) {
            true => HookRendering::Combined,
            false => HookRendering::NoHooks,
        };
        let actions = [
            ("install", self.install.disable_hooks),
            ("upgrade", self.upgrade.disable_hooks),
            ("rollback", self.rollback.disable_hooks),
            ("delete", self.uninstall.disable_hooks),
        ];
        Output {
            post_renderers: self
                .post_renderers
                .iter()
                .filter_map(|it| it.kustomize.clone())
                .collect(),
            hook_rendering: self.post_render_strategy.unwrap_or(default),
            common_metadata: self.common_metadata.clone(),
            crds: self.crd_policy(),
            actions_without_hooks: actions.iter().filter(|it| it.1).map(|it| it.0).collect(),
        }
    }

    fn recipe(
        &self,
        context: &Context,
        chart: Chart,
        mut warnings: Vec<String>,
    ) -> Result<Arc<dyn Recipe>, String> {
        if self.upgrade.preserve_values {
            return Err(unsupported("spec.upgrade.preserveValues"));
        }
        Ok(Arc::new(Release {
            chart,
            name: self.release_name(context.declaration.key.name()),
            namespace: self.namespace(context).into(),
            storage_namespace: self
                .storage_namespace
                .as_deref()
                .unwrap_or(context.namespace())
                .into(),
            values: Values::read(
                context,
                &self.values_from,
                self.values.clone().into(),
                &mut warnings,
            )?,
            skips_schema: self.install.disable_schema_validation
                || self.upgrade.disable_schema_validation,
            output: self.output(&context.declaration.manifest["apiVersion"]),
            warnings,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expand::flux::testing::{Repository, helm_release, source};

    fn spec(text: &str) -> HelmRelease {
        HelmRelease::read(&helm_release(text)).unwrap()
    }

    #[test]
    fn a_release_has_the_name_that_flux_gives_it() {
        let long = "a-namespace-whose-name-is-far-too-long-for-a-release";
        let digest = Digest::of_bytes(format!("{long}-web")).to_string();
        for (text, expected) in [
            ("interval: 1h", "web"),
            ("targetNamespace: shop", "shop-web"),
            ("targetNamespace: shop, releaseName: own", "own"),
            (
                &format!("targetNamespace: {long}"),
                &format!("{}-{}", &long[..40], &digest[..12]),
            ),
        ] {
            assert_eq!(spec(text).release_name("web"), expected);
        }
    }

    #[test]
    fn remediation_and_crds_follow_the_upgrade() {
        use CrdPolicy::*;
        for (text, rolls_back, crds) in [
            (
                "install: {crds: CreateReplace, remediation: {retries: 3}}",
                false,
                Create,
            ),
            (
                "install: {skipCRDs: true}, upgrade: {remediation: {retries: -1}}",
                true,
                Skip,
            ),
            (
                "install: {crds: Skip}, upgrade: {crds: CreateReplace, remediation: {retries: 2}}",
                true,
                CreateReplace,
            ),
            (
                "upgrade: {crds: Skip, remediation: {remediateLastFailure: true}}",
                true,
                Create,
            ),
            (
                "upgrade: {remediation: {retries: 2, remediateLastFailure: false}}",
                false,
                Create,
            ),
            (
                "upgrade: {remediation: {retries: 2, strategy: uninstall}}",
                false,
                Create,
            ),
            (
                "upgrade: {remediation: {retries: 2}, strategy: {name: RetryOnFailure, retryInterval: 1m}}",
                false,
                Create,
            ),
        ] {
            let spec = spec(text);
            assert_eq!(
                (spec.upgrade.rolls_back(), spec.crd_policy()),
                (rolls_back, crds),
                "{text}"
            );
        }
    }

    #[test]
    fn a_field_without_effect_hides_no_unknown_one() {
        let ignore =
            "driftDetection: {mode: enabled, ignore: [{paths: [/a], target: {kind: Pod}}]}";
        let repository = source("OCIRepository", "url: 'oci://registry.test/web'");
        for (text, expected) in [
            (
                &*format!("{ignore}, test: {{}}, rollback: {{recreate: true}}"),
                "",
            ),
            (
                &ignore.replace("kind", "new"),
                "spec.driftDetection is not supported",
            ),
            (
                "install: {strategy: {name: RetryOnFailure, new: 1}}",
                "spec.install.strategy is not supported",
            ),
            (
                "upgrade: {preserveValues: true}",
                "spec.upgrade.preserveValues is not supported",
            ),
            (
                "postRenderers: [{kustomize: {new: 1}}]",
                "spec.postRenderers[0].kustomize.new is not supported",
            ),
            (
                "chart: {spec: {verify: {provider: cosign}}}",
                "spec.chart.spec.verify is not supported",
            ),
        ] {
            let refusal = Repository::of(&repository)
                .read(&helm_release(text))
                .recipe
                .err()
                .unwrap_or_default();
            assert_eq!(refusal.split(';').next(), Some(expected));
        }
    }

    #[test]
    fn a_chart_is_pulled_by_what_its_source_names() {
        let chart = |ref_: &str| {
            let objects = source(
                "OCIRepository",
                &format!("url: 'oci://r.test/web', ref: {{{ref_}}}"),
            );
            let chart = Repository::of(&objects).with_context(|it| spec("interval: 1h").chart(it));
            format!("{chart:?}")
        };
        for (ref_, expected) in [
            ("", "oci://r.test/web:latest None"),
            ("tag: 1.2.3_a", r#"oci://r.test/web Some("1.2.3+a")"#),
            ("tag: 1.2.3, semver: 2.x", r#"web Some("2.x")"#),
            (
                "semver: 2.x, digest: 'sha256:a'",
                "oci://r.test/web@sha256:a None",
            ),
            (
                "semver: 2.x, semverFilter: rc",
                "OCIRepository/apps/other: spec.ref.semverFilter is not supported",
            ),
        ] {
            assert!(chart(ref_).contains(expected), "{}", chart(ref_));
        }
    }

    #[test]
    fn the_charts_of_flux_are_left_out_whatever_their_source_asks() {
        for (name, expected) in [
            ("flux-operator", true),
            ("flux2", true),
            ("flux2-sync", false),
        ] {
            let objects = source(
                "OCIRepository",
                &format!("url: 'oci://r.test/{name}', verify: {{provider: cosign}}"),
            );
            let set = Repository::of(&objects).read(&helm_release("interval: 1h"));
            assert_eq!(set.is_left_out, expected, "{name}");
        }
    }
}
