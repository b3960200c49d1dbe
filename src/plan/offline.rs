//! Plans without a cluster, for one that is assumed to serve every kind of the bundle.

use std::{collections::HashSet, sync::Arc};

use super::{
    DesiredBundle, DesiredSet, Duplicate, Observed, Plan, PlanInput, Policy,
    desired::{placement::Providers, resource_guess::Resource},
    webhooks,
};
use crate::{
    inventory::Owner,
    object::{Api, Catalog, Key, Live, Object},
};

pub struct OfflinePlanner<'a> {
    desired: DesiredSet,
    owner: &'a Owner,
    policy: &'a Policy,
}

impl<'a> OfflinePlanner<'a> {
    pub fn new(
        bundle: DesiredBundle,
        owner: &'a Owner,
        policy: &'a Policy,
    ) -> Result<Self, Duplicate> {
        let mut desired = DesiredSet::new(&owner.namespace);
        desired.set_catalog(assumed_catalog(&bundle.objects))?;
        desired.replace(bundle)?;
        Ok(Self {
            desired,
            owner,
            policy,
        })
    }

    pub fn sync(&self, is_first_install: bool) -> Plan {
        self.input(&Observed {
            is_first_install,
            ..Observed::default()
        })
        .plan_sync()
    }

    /// For a cluster that has all the bundle's ordinary objects.
    pub fn uninstall(mut self) -> Plan {
        let owned = self
            .desired
            .ordinary()
            .map(|(key, object)| as_applied(key, object))
            .collect();
        self.desired.begin_uninstall();
        self.input(&Observed {
            owned,
            ..Observed::default()
        })
        .plan_uninstall(false)
    }

    fn input<'b>(&'b self, observed: &'b Observed) -> PlanInput<'b> {
        PlanInput {
            owner: self.owner,
            policy: self.policy,
            desired: &self.desired,
            observed,
            always_tracked: &[],
            is_only_pass: false,
            retries_failures: false,
        }
    }
}

pub(super) fn as_applied(key: &Key, object: &Object) -> Arc<Live> {
    let mut live = Live::new(&key.kind(), &object.value());
    live.key = key.clone();
    live.json = webhooks::is_configuration(key).then(|| object.value().to_string().into());
    live.digest = Some(object.digest);
    Arc::new(live)
}

fn assumed_catalog(objects: &[Arc<Object>]) -> Catalog {
    let providers = Providers::of(objects);
    let mut catalog = Catalog::default();
    let mut seen = HashSet::new();
    for object in objects
        .iter()
        .filter(|object| seen.insert((object.key.kind_str(), object.version())))
    {
        let has_namespace = object.key.namespace().is_some();
        let resource = Resource::of(&object.key.kind(), has_namespace, &providers);
        let api = Api::v1(object.key.kind_str(), &resource.name, resource.namespaced);
        let version = object.version().into();
        catalog.add(Api {
            version,
            ..Arc::unwrap_or_clone(api)
        });
    }
    catalog
}
