//! What `-f` names, loaded: one set, or a platform.

use crate::{
    bundle::Bundle,
    cli::exit::{Fatal, bad_input},
    platform::{self, LoadedSet, Platform},
    set::{BundleSpec, InputError},
};

pub enum Loaded {
    Set(BundleSpec, Box<Bundle>),
    /// Each chosen set has its bundle.
    Platform(BundleSpec, Platform),
}

impl Loaded {
    pub async fn new(spec: BundleSpec, only: &[String]) -> Result<Self, Fatal> {
        let loaded = match spec.load().await {
            Err(InputError::HasSets) => {
                let platform = platform::load(&spec, only).await.map_err(bad_input)?;
                platform.check_loaded().map_err(bad_input)?;
                platform.note().inspect(|it| tracing::info!("{it}"));
                Self::Platform(spec, platform)
            }
            Ok(_) if !only.is_empty() => return Err(bad_input(InputError::NoSets)),
            bundle => Self::Set(spec, bundle.map_err(bad_input)?.into()),
        };
        loaded.chosen().iter().for_each(|(_, it)| it.log_warnings());
        Ok(loaded)
    }

    /// For a mode that shows what would be applied.
    pub async fn applicable(spec: BundleSpec, only: &[String]) -> Result<Self, Fatal> {
        let loaded = Self::new(spec, only).await?;
        if let Self::Set(spec, bundle) = &loaded {
            spec.refuse_example(bundle).map_err(bad_input)?;
        }
        if loaded.chosen().iter().all(|(_, it)| it.objects.is_empty()) {
            tracing::warn!("the bundle is empty");
        }
        Ok(loaded)
    }

    pub fn spec(&self) -> &BundleSpec {
        let (Self::Set(spec, _) | Self::Platform(spec, _)) = self;
        spec
    }

    /// The bundles in dependency order. Only a platform's sets have a name.
    pub fn chosen(&self) -> Vec<(Option<&str>, &Bundle)> {
        match self {
            Self::Set(_, bundle) => vec![(None, bundle)],
            Self::Platform(_, platform) => {
                Vec::from_iter(with_bundles(platform).map(|(set, it)| (Some(set.name()), it)))
            }
        }
    }
}

/// The chosen sets, in order.
pub fn with_bundles(platform: &Platform) -> impl Iterator<Item = (&LoadedSet, &Bundle)> {
    let sets = platform.chosen();
    sets.filter_map(|set| Some((&**set, set.bundle()?)))
}
