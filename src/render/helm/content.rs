//! A chart's files. A chart or dependency at an exact version is fetched only when a render needs it.

use std::path::{Path, PathBuf};

use super::{
    dependencies::{self, STALE_LOCK},
    facts::schema_that_leaves_chart,
    files,
    pull::ChartReference,
};
use crate::{
    bundle::{ChartSpec, File, Problems},
    object::Digest,
    program::Program,
    render::{RenderOptions, private_copy::PrivateCopy},
    source::{
        Base, Root,
        address::{self, Address, Location},
        is_manifest,
    },
};

pub struct ChartContent {
    /// As messages show it.
    pub name: String,
    pub files: PrivateCopy,
    /// Identifies the content. [`Self::fetch`] does not change it, so it can be compared without a fetch.
    pub digest: Digest,
    pub has_version_range: bool,
    /// The chart's address, as long as it has not been fetched and `files` is empty.
    unfetched: Option<ChartReference>,
    /// The dependencies that are still to be fetched, each with the folder of the chart that depends on it.
    dependencies: Vec<(PathBuf, ChartReference)>,
    has_locked_range: bool,
}

impl ChartContent {
    pub fn read(root: &Root) -> Result<Self, Problems> {
        Self::of(root.name(), files::read(root)?, Some(root), 0)
    }

    /// `None` if `from` is a path.
    pub fn remote(spec: &ChartSpec, options: &RenderOptions) -> Option<Result<Self, Problems>> {
        if address::scheme(&spec.from).is_none() && !address::is_scp_form(&spec.from) {
            return None;
        }
        let address = spec.from.parse::<Address>().ok();
        let git = address.filter(|it| matches!(it.location, Location::Git { .. }));
        Some(match git.map(|address| options.remote.fetch(address)) {
            Some(Ok(Base::Root(root))) => Self::read(&root),
            Some(Err(problems)) => Err(problems),
            _ => Self::in_repository(
                &spec.from,
                spec.name.as_deref(),
                spec.version.as_deref(),
                options,
            ),
        })
    }

    pub fn in_repository(
        address: &str,
        name: Option<&str>,
        version: Option<&str>,
        options: &RenderOptions,
    ) -> Result<Self, Problems> {
        let reference = ChartReference::new(address, name, version)?;
        if let Some(root) = reference.local(options) {
            return Self::read(&root?);
        } else if !reference.is_pinned() {
            let content = Self::pull(&reference, options)?;
            return Ok(Self {
                has_version_range: true,
                ..content
            });
        }
        Ok(Self {
            name: reference.to_string(),
            files: PrivateCopy::default(),
            digest: Digest::of_bytes(reference.to_string()),
            has_version_range: false,
            unfetched: Some(reference),
            dependencies: Vec::new(),
            has_locked_range: false,
        })
    }

    fn pull(reference: &ChartReference, options: &RenderOptions) -> Result<Self, Problems> {
        let files = files::unpack(&reference.pull(options)?);
        let files = files.map_err(|error| Problems::one(reference, error))?;
        Self::of(reference.to_string(), files, None, 0)
    }

    /// Takes in the dependencies that are folders of the source.
    fn of(
        name: String,
        mut files: PrivateCopy,
        root: Option<&Root>,
        depth: usize,
    ) -> Result<Self, Problems> {
        let failed = |error: &dyn std::fmt::Display| Problems::one(&name, error);
        let missing = dependencies::missing(&files).map_err(|it| failed(&it))?;
        let mut dependencies = Vec::new();
        for (index, dependency) in missing.iter().enumerate() {
            let Some(path) = dependency.repository.strip_prefix("file://") else {
                let (name, version) = (Some(&*dependency.name), Some(&*dependency.version));
                let reference = ChartReference::new(&dependency.repository, name, version)?;
                dependencies.push((PathBuf::new(), reference));
                continue;
            };
            let in_folder = root.filter(|it| it.start.is_dir() && depth < files::DEPTH);
            let lacks = || {
                failed(&format!(
                    "it lacks its dependency {}; package it again",
                    dependency.name
                ))
            };
            let root = in_folder.ok_or_else(lacks)?.at(path);
            let root =
                root.map_err(|it| failed(&format!("the dependency {}: {it}", dependency.name)))?;
            let inner = Self::of(root.name(), files::read(&root)?, Some(&root), depth + 1)?;
            let folder = PathBuf::from(format!("charts/dependency-{index}"));
            files
                .add_all(&folder, &inner.files)
                .map_err(|it| failed(&it))?;
            dependencies.extend(
                inner
                    .dependencies
                    .into_iter()
                    .map(|(at, it)| (folder.join(at), it)),
            );
        }
        Ok(Self {
            digest: files.digest(),
            has_locked_range: missing.iter().any(|it| it.is_from_lock),
            has_version_range: false,
            unfetched: None,
            dependencies,
            files,
            name,
        })
    }

    /// The empty templates, which a failed `command > FILE` leaves behind. In a published chart they are deliberate,
    /// and are not listed.
    pub fn blank_templates(&self) -> Vec<File> {
        let is_blank = |(path, bytes): &(&Path, &[u8])| {
            path.starts_with("templates") && is_manifest(path) && bytes.trim_ascii().is_empty()
        };
        let blank = self
            .files
            .iter()
            .filter(is_blank)
            .filter(|_| !self.has_version_range);
        Vec::from_iter(
            blank.map(|(path, _)| {
                File::new(format!("{}/{}", self.name, path.display()), Vec::new())
            }),
        )
    }

    pub fn is_whole(&self) -> bool {
        self.unfetched.is_none() && self.dependencies.is_empty()
    }

    /// Fetches the chart and the dependencies that `files` still lacks.
    pub fn fetch(&mut self, options: &RenderOptions) -> Result<(), Problems> {
        if let Some(reference) = &self.unfetched {
            *self = Self {
                digest: self.digest,
                ..Self::pull(reference, options)?
            };
        }
        let name = self.name.clone();
        let failed = |error: &dyn std::fmt::Display| Problems::one(&name, error);
        for (index, (folder, reference)) in std::mem::take(&mut self.dependencies)
            .into_iter()
            .enumerate()
        {
            let path = folder.join(format!("charts/fetched-{index}"));
            let added = match reference.local(options) {
                Some(root) => self.files.add_all(&path, &files::read(&root?)?),
                None => {
                    let package = reference.pull(options);
                    let package = package
                        .map_err(|it| failed(&format!("a dependency cannot be fetched: {it}")))?;
                    self.files.add(path.with_extension("tgz"), &package, false)
                }
            };
            added.map_err(|it| failed(&it))?;
        }
        if std::mem::take(&mut self.has_locked_range) {
            self.check_versions(options).map_err(|it| failed(&it))?;
        }
        match schema_that_leaves_chart(&self.files) {
            Some(path) => Err(failed(&format!(
                "{path} is not JSON, or refers to a file outside the chart; keep the whole schema in it"
            ))),
            None => Ok(()),
        }
    }

    /// Fails if a locked subchart is outside its version range. Helm would render it without its alias and its
    /// condition.
    fn check_versions(&self, options: &RenderOptions) -> Result<(), Box<dyn std::error::Error>> {
        let list = |folder: &Path| {
            let mut helm = Program::isolated("helm", folder, options.timeout())?;
            helm.args(["dependency", "list", "./files"]).run()
        };
        let table = self.files.with_folder(list)??;
        match String::from_utf8_lossy(&table).contains("wrong version") {
            true => Err(STALE_LOCK.into()),
            false => Ok(()),
        }
    }
}
