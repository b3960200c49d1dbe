//! Where a set's files come from.

use std::path::Path;

use super::{artifact::Artifact, context::Context, generator::Generated, source::Source};
use crate::{
    bundle::Problems,
    expand::names::object_name,
    object::Key,
    render::recipe::{SetBuilder, SourceRef},
};

const NO_GENERATOR: &str =
    "is made by no ArtifactGenerator; check its name and the generator's pathPattern";

#[derive(Debug)]
pub enum Origin {
    Source(Box<Source>),
    /// An ExternalArtifact.
    Generated(Key, Vec<Generated>),
}

impl Origin {
    pub fn read(context: &Context, field: &str, key: &Key) -> Result<Self, String> {
        if key.kind().name() != "ExternalArtifact" {
            return Source::read(context, field, key).map(|it| Self::Source(it.into()));
        }
        match Generated::candidates(context, key)? {
            none if none.is_empty() => Err(format!("{field}: {} {NO_GENERATOR}", object_name(key))),
            candidates => Ok(Self::Generated(key.clone(), candidates)),
        }
    }

    fn sources(&self) -> Vec<&Source> {
        match self {
            Self::Source(source) => vec![source],
            Self::Generated(_, candidates) => candidates
                .iter()
                .flat_map(|it| it.sources.values())
                .collect(),
        }
    }

    pub fn places(&self) -> Vec<SourceRef> {
        self.sources()
            .into_iter()
            .map(|it| it.place.clone())
            .collect()
    }

    /// Whether any source is suspended. Flux would then keep the files that it fetched last, which we do not have.
    pub fn is_suspended(&self) -> bool {
        self.sources().iter().any(|it| it.is_suspended)
    }

    pub fn open(&self, builder: &SetBuilder) -> Result<Artifact, Problems> {
        match self {
            Self::Source(source) => source.open(builder),
            Self::Generated(key, candidates) => {
                let built = candidates
                    .iter()
                    .find_map(|it| it.build(key, builder).transpose());
                built.unwrap_or_else(|| {
                    Err(Problems::one(
                        object_name(key),
                        format_args!("it {NO_GENERATOR}"),
                    ))
                })
            }
        }
    }

    pub fn show(&self, path: &Path) -> String {
        match self {
            Self::Source(source) => source.show(&path.to_string_lossy()),
            Self::Generated(key, _) => format!("{}//{}", object_name(key), path.display()),
        }
    }
}
