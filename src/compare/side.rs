//! One side of a comparison, loaded. A single set and a platform have the same form here.

use std::sync::Arc;

use crate::{
    bundle::{Bundle, Problems},
    inventory::Owner,
    plan::{
        Allow,
        platform::{Claims, SetContents, SetOutline},
    },
    platform::{self, LoadedSet},
    render::{Locked, Repeatability, StandIns},
    set::{BundleSpec, InputError},
};

/// What a set without a name is called.
const UNNAMED: &str = "bundle";

/// The default is a side without sets, for a folder that does not exist at the ref.
#[derive(Default)]
pub struct Side {
    pub source: String,
    /// Of the single set or the platform.
    pub owner: Option<Owner>,
    pub is_platform: bool,
    /// Each set comes after the sets that it depends on.
    pub sets: Vec<SideSet>,
    pub claims: Arc<Claims>,
    pub locked: Locked,
    /// Why a run would refuse it, although it has loaded.
    pub refusal: Option<InputError>,
}

pub struct SideSet {
    pub owner: Owner,
    /// `None` for a set that is not applied, or is not chosen and cannot be loaded.
    pub bundle: Option<Bundle>,
    pub is_suspended: bool,
    pub runs_hooks: bool,
    pub keeps_orphans: bool,
    /// Whether its objects stay when the set is removed.
    pub keeps_objects: bool,
    pub allow: Allow,
}

impl Side {
    /// All sets are loaded whatever `only` says, since an object may move to any of them.
    pub async fn load(mut spec: BundleSpec, only: &[String]) -> Result<Self, Problems> {
        let stand_ins = StandIns::for_comparing();
        spec.render.sops.stand_ins = Some(stand_ins.clone());
        spec.render.repeatability = Repeatability::Noted;
        spec.render.keeps_stamp = true;
        let side = match spec.load().await {
            Err(InputError::HasSets) => Box::pin(Self::of_platform(&spec, only)).await,
            loaded => loaded.and_then(|bundle| Self::of_set(&spec, bundle)),
        };
        Ok(Self {
            locked: stand_ins.locked(),
            ..side.map_err(InputError::into_problems)?
        })
    }

    pub fn of_set(spec: &BundleSpec, bundle: Bundle) -> Result<Self, InputError> {
        let owner = match spec.owner(&bundle) {
            Err(InputError::Unnamed) => Owner::new(UNNAMED, spec.home(&bundle)),
            owner => owner?,
        };
        let contents = SetContents::new(&bundle.objects, &owner.namespace);
        let outline = SetOutline {
            name: owner.set_name(),
            account: None,
            contents: Some(&contents),
        };
        let empty_pipe = bundle.empty_pipe.as_ref().filter(|_| !spec.may_be_empty);
        if let Some(pipe) = empty_pipe {
            let why = "it is an empty pipe; check the command that feeds it";
            return Err(Problems::one(pipe, why).into());
        }
        Ok(Self {
            source: bundle.source.description.clone(),
            claims: Claims::new(&[outline], &owner.namespace).into(),
            owner: Some(owner.clone()),
            refusal: spec.check(&bundle).err(),
            sets: vec![SideSet {
                owner,
                bundle: Some(bundle),
                is_suspended: false,
                runs_hooks: !spec.no_hooks,
                keeps_orphans: false,
                keeps_objects: false,
                allow: Allow::default(),
            }],
            ..Self::default()
        })
    }

    async fn of_platform(spec: &BundleSpec, only: &[String]) -> Result<Self, InputError> {
        // The expected hash is that of the chosen sets.
        let hashed: &[String] = if spec.expect_hash.is_some() {
            only
        } else {
            &[]
        };
        let platform = platform::load(spec, hashed).await?;
        let is_chosen = |name: &str| only.is_empty() || only.iter().any(|it| it == name);
        // A set that fails may be the one that declares a chosen set.
        let lacks_chosen = only.iter().any(|it| !platform.sets.contains_key(it));
        let mut problems = Problems::default();
        for set in platform.sets.values() {
            if lacks_chosen || is_chosen(set.name()) {
                problems.append(&set.problems());
            }
        }
        if !problems.is_empty() {
            return Err(problems.into());
        }
        Ok(Self {
            source: platform.outline.source.source.description.clone(),
            owner: Some(platform.owner().clone()),
            is_platform: true,
            sets: platform.chosen().map(|it| SideSet::of(it)).collect(),
            claims: platform.claims.clone(),
            ..Self::default()
        })
    }

    pub fn check_applicable(&self) -> Result<(), Problems> {
        let bundles = self.sets.iter().filter_map(|it| it.bundle.as_ref());
        bundles.for_each(Bundle::log_warnings);
        self.refusal
            .clone()
            .map_or(Ok(()), |it| Err(it.into_problems()))
    }
}

impl SideSet {
    fn of(set: &LoadedSet) -> Self {
        let flags = &set.entry.flags;
        Self {
            owner: set.owner.clone(),
            bundle: set.bundle().cloned(),
            is_suspended: flags.is_suspended,
            runs_hooks: !set.spec.no_hooks,
            keeps_orphans: flags.keeps_orphans,
            keeps_objects: flags.keeps_objects || flags.is_suspended,
            allow: flags.allow,
        }
    }

    pub fn name(&self) -> &str {
        self.owner.set_name()
    }
}
