//! The inputs of `-f` as they are at a ref. The commit is checked out elsewhere, so the work tree is only read.

use std::{
    env, fs,
    path::{Path, PathBuf},
    time::Duration,
};

use url::Url;

use crate::{
    bundle::Problems,
    program::ProgramError,
    set::BundleSpec,
    source::{
        Remote, Server, SourceMap, Sources,
        address::{Address, Location, is_scp_form, scheme, split_start},
        git::{Checkout, GitOptions, GitUrl},
        normalize,
    },
};

const FLAG: &str = "--against";
/// The error of a program that has exited 1 without a message.
const SILENT_NO: &str = "exit status: 1";

/// Whether the value of `--against` is something that `-f` takes. Anything else is a ref.
pub fn names_source(against: &str, spec: &BundleSpec) -> Result<bool, Problems> {
    let is_address = scheme(against).is_some() || is_scp_form(against);
    if is_address || against == "-" {
        return Ok(true);
    }
    let path = Path::new(split_start(against).map_or(against, |(top, _)| top));
    if against.starts_with(['/', '.']) {
        return Ok(true);
    }
    let is_ref = || WorkTree::around(spec).is_ok_and(|it| it.resolve(against).is_ok());
    let is_shallow = || {
        let answer =
            WorkTree::around(spec).and_then(|it| it.ask(&["rev-parse", "--is-shallow-repository"]));
        answer.is_ok_and(|it| it.as_deref() == Some("true"))
    };
    match path.exists() {
        true if is_ref() => Err(Problems::one(
            FLAG,
            format!("{against} is both a path and a ref; write ./{against} or {against}^0"),
        )),
        true if is_shallow() => Err(Problems::one(
            FLAG,
            format!(
                "{against} is a path, and may be a ref that this shallow clone lacks; write ./{against}, or fetch the ref and write {against}^0"
            ),
        )),
        exists => Ok(exists),
    }
}

struct WorkTree {
    top: PathBuf,
    timeout: Duration,
}

pub struct AtRef {
    /// Such as `main (52dd127)`.
    pub name: String,
    pub notes: Vec<String>,
    checkout: Checkout,
    paths: Vec<PathBuf>,
    values: Vec<PathBuf>,
    map: SourceMap,
    /// The branches that the two sides stand for, where an object names this repository.
    own_references: Vec<Option<String>>,
}

impl WorkTree {
    fn around(spec: &BundleSpec) -> Result<Self, Problems> {
        let sources = &spec.sources;
        let first = sources
            .paths()
            .first()
            .filter(|_| sources.remotes().is_empty());
        let start = first.and_then(|it| fs::canonicalize(split(it).0).ok());
        let mut folders = start.iter().flat_map(|it| it.ancestors());
        let top = folders.find(|it| it.join(".git").exists());
        let why = "a ref needs an -f that exists in a Git work tree, and this is no file, folder or address either; check -f, or name a source as -f takes it";
        Ok(Self {
            top: top.ok_or_else(|| Problems::one(FLAG, why))?.into(),
            timeout: spec.render.timeout(),
        })
    }

    /// `None` if git answers no, which it does without a message.
    fn git(&self, folder: &Path, args: &[&str]) -> Result<Option<String>, Problems> {
        let git = GitOptions::local(folder, self.timeout);
        match git.and_then(|mut git| git.args(args).run()) {
            Ok(output) => Ok(Some(String::from_utf8_lossy(&output).trim().into())),
            Err(ProgramError::Failed(_, errors)) if errors == SILENT_NO => Ok(None),
            Err(error) => Err(Problems::one(FLAG, error)),
        }
    }

    fn ask(&self, args: &[&str]) -> Result<Option<String>, Problems> {
        self.git(&self.top, args)
    }

    /// A CI job's clone often has a branch only as `origin/NAME`.
    fn resolve(&self, reference: &str) -> Result<String, Problems> {
        for name in [reference.to_owned(), format!("origin/{reference}")] {
            let name = format!("{name}^{{commit}}");
            let verify = [
                "rev-parse",
                "--verify",
                "--quiet",
                "--end-of-options",
                &name,
            ];
            if let Some(commit) = self.ask(&verify)? {
                return Ok(commit);
            }
        }
        let is_shallow = self.ask(&["rev-parse", "--is-shallow-repository"])?;
        let remedy = match is_shallow.as_deref() {
            Some("true") => {
                "the clone is shallow, so fetch it first: git fetch --depth=1 origin BRANCH:refs/remotes/origin/BRANCH"
            }
            _ => "check the name, or run git fetch",
        };
        let why =
            format!("{reference} is no file or folder, and no ref of this work tree; {remedy}");
        Err(Problems::one(FLAG, why))
    }

    fn check_out(&self, commit: &str, spec: &BundleSpec) -> Result<Checkout, Problems> {
        let url = Url::from_file_path(&self.top).ok();
        let remote = url
            .and_then(|it| GitUrl::parse(it.as_str()))
            .and_then(|url| {
                let reference = Some(commit.into());
                let location = Location::Git { url, reference };
                let address = Address {
                    location,
                    start: None,
                };
                Remote::new(address, &spec.render.remote)
            });
        let origin = self.ask(&["config", "--get", "remote.origin.url"])?;
        let pulled = match remote.as_ref().map(|it| &it.server) {
            Some(Server::Git(git)) => {
                let mut clone = git.clone();
                let origin = origin.as_deref().and_then(GitUrl::of_config);
                clone.origin = origin.or(Some(git.url.clone()));
                clone.pull(None).map_err(|it| Problems::one(FLAG, it))?
            }
            _ => None,
        };
        let why = "git cannot fetch from this work tree's path; give the repository's address";
        let checkout = pulled.ok_or_else(|| Problems::one(FLAG, why))?;
        // By this address, an object that names the repository is read from the checkout.
        if let Some(origin) = origin {
            let without_login = match Url::parse(&origin) {
                Ok(mut url) if url.has_host() => {
                    let _ = (url.set_username(""), url.set_password(None));
                    url.into()
                }
                _ => origin,
            };
            let set = ["config", "--", "remote.origin.url", &without_login];
            self.git(checkout.folder.path(), &set)?;
        }
        Ok(checkout)
    }

    /// The ref, the branches at its commit, the current branch and the default one.
    fn branches(&self, reference: &str, commit: &str) -> Result<Vec<Option<String>>, Problems> {
        let at_commit = format!("--points-at={commit}");
        let list = ["for-each-ref", "--format=%(refname)", &at_commit];
        let listed = [
            self.ask(&[&list[..], &["refs/heads", "refs/remotes/origin"]].concat())?,
            self.ask(&["symbolic-ref", "--quiet", "HEAD"])?,
            self.ask(&["symbolic-ref", "--quiet", "refs/remotes/origin/HEAD"])?,
        ];
        let names = listed.iter().flatten().flat_map(|it| it.lines());
        let short = |name: &str| {
            let prefixes = ["refs/heads/", "refs/remotes/origin/", "origin/"];
            let stripped = prefixes.iter().find_map(|it| name.strip_prefix(it));
            Some(stripped.unwrap_or(name).to_owned())
        };
        Ok(names.chain([reference]).map(short).chain([None]).collect())
    }

    /// The path relative to the top of the work tree. `None` for a path outside it.
    fn inner(&self, path: &Path) -> Option<PathBuf> {
        let written = normalize(&env::current_dir().ok()?.join(path));
        let inside = |path: &Path| Some(path.strip_prefix(&self.top).ok()?.to_owned());
        inside(&written).or_else(|| inside(&fs::canonicalize(path).ok()?))
    }

    fn ignores(&self, inner: &Path) -> Result<bool, Problems> {
        let check = ["check-ignore", "--quiet", "--", &inner.to_string_lossy()];
        Ok(self.ask(&check)?.is_some())
    }
}

/// The two parts of `ROOT//PATH`.
fn split(path: &Path) -> (&Path, Option<String>) {
    let parts = path.to_str().and_then(|it| split_start(it).ok());
    parts.map_or((path, None), |(top, start)| (Path::new(top), start))
}

impl AtRef {
    /// This blocks.
    pub fn new(reference: &str, spec: &BundleSpec, values: &[PathBuf]) -> Result<Self, Problems> {
        let tree = WorkTree::around(spec)?;
        let commit = tree.resolve(reference)?;
        let checkout = tree.check_out(&commit, spec)?;
        let top = checkout.folder.path().to_owned();
        // Without a trailing slash, which would read as the start of `//`.
        let at_ref = |inner: &Path| PathBuf::from_iter(top.join(inner).components());
        let mut found = Self {
            name: format!("{reference} ({commit:.7})"),
            notes: Vec::new(),
            paths: Vec::new(),
            values: Vec::new(),
            map: spec.render.remote.map.clone(),
            own_references: tree.branches(reference, &commit)?,
            checkout,
        };
        for path in spec.sources.paths() {
            let (root, start) = split(path);
            let why =
                "it is outside the work tree, so a ref says nothing of it; give --against a source";
            let inner = tree.inner(root);
            let root = at_ref(&inner.ok_or_else(|| Problems::one(path.display(), why))?);
            let folder = root.join(start.as_deref().unwrap_or_default());
            match start {
                _ if !root.is_file() && !folder.exists() => found.note_missing(path),
                Some(start) => found
                    .paths
                    .push(format!("{}//{start}", root.display()).into()),
                None => found.paths.push(root),
            }
        }
        for path in values {
            match tree.inner(path) {
                Some(inner) if at_ref(&inner).exists() => found.values.push(at_ref(&inner)),
                Some(inner) if !tree.ignores(&inner)? => found.note_missing(path),
                _ => found.values.push(path.clone()),
            }
        }
        for mapping in &mut found.map.0 {
            let to = Path::new(mapping.to.trim_start_matches("file://"));
            if let Some(inner) = tree.inner(to).filter(|_| to.exists())
                && (at_ref(&inner).exists() && !to.ends_with(".git"))
            {
                mapping.to = at_ref(&inner).display().to_string();
            }
        }
        Ok(found)
    }

    fn note_missing(&mut self, path: &Path) {
        let note = format!(
            "{} does not exist at {}; if it was renamed, its deletions are not shown",
            path.display(),
            self.name
        );
        self.notes.push(note);
    }

    pub fn has_nothing(&self) -> bool {
        self.paths.is_empty()
    }

    /// Makes `before` read the checkout.
    pub fn redirect(&self, before: &mut BundleSpec, after: &mut BundleSpec) {
        before.sources = Sources::new(self.paths.clone(), self.values.clone(), Vec::new());
        before.render.remote.map = self.map.clone();
        for spec in [before, after] {
            spec.render.own_references.clone_from(&self.own_references);
        }
    }

    /// Takes the temporary checkout's folder out of the paths in `text`.
    pub fn without_scratch(&self, text: &str) -> String {
        let top = self.checkout.folder.path().display();
        let text = text.replace(&format!("{top}//"), "");
        text.replace(&format!("{top}/"), "")
    }

    pub fn explain(&self, problems: &Problems) -> Problems {
        let text = self.without_scratch(&problems.lines().join("\n"));
        Problems::of_text(&text).inside(format_args!("at {}", self.name))
    }
}
