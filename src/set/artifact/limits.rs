//! What a load before a push could not check, for lack of a key, and what it could not repeat.

use itertools::Itertools;

use crate::{
    bundle::{Bundle, Problems},
    object::Digest,
    render::Locked,
};

pub const RENDER_REMEDY: &str = "push the source, without --render";

/// Collected for one set, or for all the sets of a platform.
#[derive(Default)]
pub struct Limits {
    pub locked: Locked,
    pub has_decrypted_files: bool,
    /// Problems that the placeholders for encrypted values may have caused. They do not stop the push.
    excused: Vec<String>,
    notes: Vec<String>,
    uses_lookup: bool,
}

impl Limits {
    pub fn new(locked: Locked) -> Self {
        Self {
            locked,
            ..Self::default()
        }
    }

    pub fn add(&mut self, bundle: &Bundle) {
        self.has_decrypted_files |= bundle.has_decrypted_files;
        self.uses_lookup |= bundle.uses_lookup;
        self.notes.extend_from_slice(&bundle.notes);
    }

    /// If the placeholders for encrypted values may explain all these problems, notes them and returns true.
    pub fn excuse(&mut self, problems: &[impl AsRef<str>]) -> bool {
        let problems = problems.iter().map(AsRef::as_ref);
        let is_excused = problems.clone().all(|it| self.locked.may_explain(it));
        if is_excused {
            self.excused.extend(problems.map(Into::into));
        }
        is_excused
    }

    /// Adds the advice to give the key, if files were checked without one.
    pub fn advise(&self, mut problems: Problems) -> Problems {
        if !self.locked.files.is_empty() {
            let advice = "this was checked with stand-ins for its encrypted values; if they are the cause, give the key";
            problems.push(self.locked.files.iter().join(", "), advice);
        }
        problems
    }

    /// The hash to print. `None` if a pull may load a bundle with another hash.
    pub fn hash(&self, loaded: Option<Digest>) -> Option<Digest> {
        loaded.filter(|_| self.locked.files.is_empty() && self.notes.is_empty())
    }

    /// Whether the load got far enough to find every file that the source reads.
    pub fn is_whole(&self) -> bool {
        self.excused.is_empty() && !self.locked.hides_paths
    }

    /// Says what could not be checked, and why there is no hash.
    pub fn log(&self) {
        if !self.locked.files.is_empty() {
            tracing::warn!(
                "there is no key for {}, so the encrypted values are not checked, and the hash is not known",
                self.locked.files.iter().join(", ")
            );
        }
        if self.locked.hides_paths {
            tracing::warn!(
                "the paths of other files are encrypted, so those are not checked; if any is outside the folder, give the key or -f ROOT//PATH"
            );
        }
        if !self.notes.is_empty() {
            tracing::warn!(
                "this render cannot be repeated, so it has no hash; --hash names the fields"
            );
        }
        if !self.excused.is_empty() {
            tracing::warn!(
                "the check ended early, perhaps for lack of the real values, and no value was followed into a Secret: {}",
                self.excused.join("; ")
            );
        }
    }

    /// Every reason at once why the output cannot be pushed, since one remedy serves all.
    pub fn against_rendering(&self) -> Problems {
        let mut problems = Problems::default();
        let mut refuse =
            |why: &str| problems.push("--render", format_args!("{why}; {RENDER_REMEDY}"));
        if !self.locked.files.is_empty() || self.has_decrypted_files {
            refuse("the bundle has encrypted files, and no decrypted value may be pushed");
        }
        if self.uses_lookup {
            refuse("the chart uses lookup, so its output depends on the cluster");
        }
        for note in &self.notes {
            refuse(&format!("this render cannot be repeated: {note}"));
        }
        problems
    }
}
