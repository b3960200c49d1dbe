//! `sync health`.

use std::path::PathBuf;

use clap::{Args, ValueHint};
use serde::Serialize;

use super::loaded::Loaded;
use crate::{
    bundle::read_live,
    cli::{
        exit::{Fatal, bad_input},
        flags::{Format, source::SourceArgs},
        output::print_as,
    },
    health::{self, Verdict},
    object::{HealthCheck, Key},
    source::Sources,
};

#[derive(Args)]
#[command(mut_arg("filename", |it| it.long_help(None::<&str>).help("The bundle, or only its sync.yaml, whose health rules are used")))]
pub struct HealthArgs {
    /// Objects as `kubectl get -o yaml` prints them, or - for standard input
    #[arg(value_name = "FILE", required = true, value_hint = ValueHint::AnyPath)]
    files: Vec<PathBuf>,
    #[command(flatten, next_help_heading = "Bundle")]
    source: SourceArgs,
}

#[derive(Serialize)]
struct HealthRow {
    key: Key,
    health: &'static str,
    /// Empty for an object that is ready.
    reason: String,
}

impl HealthArgs {
    pub async fn run(&self, format: Format) -> Result<(), Fatal> {
        let inputs = itertools::chain!(&self.files, &self.source.filename, &self.source.values);
        if inputs.filter(|path| path.as_os_str() == "-").count() > 1 {
            return Err(bad_input(
                "-: stdin can be read only once; name a file for the others",
            ));
        }
        let (loaded, built_in) = (self.load().await?, health::built_in());
        let mut files = Vec::new();
        for path in &self.files {
            let source = Sources::new(vec![path.clone()], Vec::new(), Vec::new());
            let mut tree = source.fetch().map_err(bad_input)?;
            tree.read_all();
            if !tree.problems.is_empty() {
                return Err(bad_input(tree.problems));
            }
            files.append(&mut tree.files);
        }
        let mut rows = Vec::new();
        read_live(&files, |key, object| {
            let check = loaded.as_ref().and_then(|it| rules_for(it, &key));
            let check = check.unwrap_or(&built_in);
            let verdict = Verdict::offline(check.judge(&key.kind(), object));
            rows.push(HealthRow::new(key, verdict));
        })
        .map_err(bad_input)?;
        if rows.is_empty() {
            tracing::warn!("the input holds no object");
        }
        print_as(format, &rows, |out| {
            rows.iter()
                .try_for_each(|row| writeln!(out, "{}", row.line()))
        })
    }

    async fn load(&self) -> Result<Option<Loaded>, Fatal> {
        self.source
            .refuse_values_without_bundle()
            .map_err(bad_input)?;
        if self.source.filename.is_empty() {
            return Ok(None);
        }
        let spec = self.source.spec(SourceArgs::TIMEOUT).map_err(bad_input)?;
        Loaded::new(spec, &[]).await.map(Some)
    }
}

/// In a platform, the rules are those of the set that has the object, or else of the first set with
/// a rule for its kind.
fn rules_for<'a>(loaded: &'a Loaded, key: &Key) -> Option<&'a HealthCheck> {
    let bundle = match loaded {
        Loaded::Set(_, bundle) => bundle,
        Loaded::Platform(_, platform) => match platform.claims.wanted_by(key).next() {
            Some(name) => platform.sets.get(&**name)?.bundle()?,
            None => {
                let mut bundles = platform.sets.values().filter_map(|set| set.bundle());
                bundles.find(|it| it.health.has_rule(&key.kind()))?
            }
        },
    };
    Some(&bundle.health)
}

impl HealthRow {
    fn new(key: Key, verdict: Verdict) -> Self {
        let (health, reason) = match verdict {
            Verdict::Ready => ("ready", String::new()),
            Verdict::Progressing(why) => ("progressing", why.in_words()),
            Verdict::Failed(why) => ("failed", why.in_words()),
        };
        Self {
            key,
            health,
            reason,
        }
    }

    /// A controller's message must not break the line or drive the terminal.
    fn line(&self) -> String {
        let separator = if self.reason.is_empty() { "" } else { ": " };
        format!("{:<11} {}{separator}{}", self.health, self.key, self.reason)
            .replace(char::is_control, " ")
    }
}
