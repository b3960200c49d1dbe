//! All that a bundle is built from.

use std::sync::Arc;

use super::{
    File, Problems, namespaces::Alias, settings::file::Settings,
    template::start::StartTemplateProcess,
};
use crate::{inventory::SourceInfo, object::Object};

#[derive(Clone, Default)]
pub struct Input {
    pub source: SourceInfo,
    /// Manifests, and all files for which [`super::is_needed_first`] holds.
    pub files: Vec<File>,
    /// For a set of a platform: its entry, and the Namespace that its objects get if they name none.
    pub entry: Option<Arc<Settings>>,
    pub namespace: Option<String>,
    /// A chart's objects from an earlier load, which are translated already.
    pub kept: Option<Vec<Arc<Object>>>,
    /// Whether any manifests are a program's output.
    pub is_rendered: bool,
    /// Whether a chart gets the values too.
    pub is_for_chart: bool,
    /// A blank file from which a generator fills a Secret.
    pub blank_secret_file: Option<Arc<str>>,
    /// Whether a program was given a decrypted file.
    pub has_decrypted_files: bool,
    pub aliases: Vec<Alias>,
    /// `None` in a program that cannot start `sync`, such as a test. Templates then run on a thread, which cannot be
    /// ended at the time limit.
    pub start_template_process: Option<StartTemplateProcess>,
    /// The files that `valuesFiles` lists. `values` has the files of `--values`, and `sets` the texts of `--set`.
    pub values_files: Vec<File>,
    pub values: Vec<File>,
    pub sets: Vec<String>,
    /// The names of the files and values that came through a pipe.
    pub pipes: Vec<Arc<str>>,
    /// Whether waves and dependencies are left unread.
    pub ignore_waves: bool,
    /// The objects in use, sorted by key. One that is read again unchanged is shared, so that a reload
    /// does not hold it twice.
    pub earlier: Vec<Arc<Object>>,
    /// What went wrong while gathering the files. It is reported with what is wrong inside them.
    pub problems: Problems,
    pub warnings: Vec<String>,
}
