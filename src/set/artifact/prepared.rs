//! An artifact that is ready to be sent, and the last checks on it.

use std::fmt::Display;

use bytes::Bytes;

use crate::{
    bundle::{File, Problems},
    object::Digest,
    set::{BundleSpec, InputError},
    source::{Tree, archive::Contents},
};

#[derive(Clone, Copy)]
pub struct PushOptions {
    /// Whether the output is pushed, in place of the source.
    pub renders: bool,
    pub allows_plain_secrets: bool,
}

#[derive(Clone)]
pub struct Prepared {
    /// `None` if the source is an artifact, which is copied.
    pub archive: Option<Bytes>,
    /// The folder of the archive that a pull loads.
    pub start: Option<String>,
    /// `None` without a key, and for a render that cannot be repeated.
    pub hash: Option<Digest>,
}

impl Prepared {
    pub(super) fn pack(
        contents: &Contents,
        start: Option<String>,
        hash: Option<Digest>,
    ) -> Result<Self, Problems> {
        let archive = contents.pack().map_err(problem)?;
        Ok(Self {
            archive: Some(archive.into()),
            start,
            hash,
        })
    }

    /// What a pull finds, beside the files of `--values`. This blocks.
    pub(crate) fn pulled(&self, values: &[File]) -> Result<Tree, Problems> {
        let archive = self.archive.clone().unwrap_or_default();
        let mut tree = Tree::of_pushed(archive, self.start.as_deref())?;
        tree.values = values.to_vec();
        Ok(tree)
    }

    /// Loads the archive as a pull would. If the archive lacked objects, a pod would prune them.
    pub(super) fn check_pull(&self, spec: &BundleSpec, values: &[File]) -> Result<(), Problems> {
        let is_same = || {
            let pulled = spec.for_pull().build_from(self.pulled(values)?, None)?;
            Ok(self.hash.is_none_or(|hash| hash == pulled.hash))
        };
        judge_pull(is_same())
    }
}

pub fn judge_pull(is_same: Result<bool, InputError>) -> Result<(), Problems> {
    let mut problems = match is_same {
        Ok(true) => return Ok(()),
        Ok(false) => Problems::default(),
        Err(error) => error.into_problems(),
    };
    problems.append(&problem(
        "a pull would not give this bundle, so nothing was pushed; check that no file changed meanwhile and that all paths are relative, or give the whole source as -f ROOT//PATH",
    ));
    Err(problems)
}

pub fn problem(message: impl Display) -> Problems {
    Problems::one("the artifact", message)
}

pub fn refuse_each(plain_secrets: Vec<String>, remedy: &str) -> Result<(), Problems> {
    let mut problems = Problems::default();
    for secret in plain_secrets {
        problems.push(
            format_args!("{secret} is not encrypted"),
            format_args!("whoever can pull the artifact could read it, so nothing was pushed; {remedy}, or give --allow-plain-secrets"),
        );
    }
    problems.is_empty().then_some(()).ok_or(problems)
}
