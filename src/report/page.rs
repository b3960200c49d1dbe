//! The report as one self-contained page, without scripts.

use std::collections::BTreeMap;

use minijinja::{Environment, context, value::Serde};
use serde::Serialize;

use super::model::{Entry, Report};

/// Longer lists start folded, which keeps the page quick at 10,000 objects.
const UNFOLDED: usize = 50;

#[derive(Serialize)]
struct Group<'a> {
    title: String,
    open: bool,
    entries: Vec<&'a Entry>,
}

impl Report {
    pub fn to_page(&self) -> Result<String, minijinja::Error> {
        let needs_attention =
            |entry: &&Entry| entry.outcome.state.urgency() > 0 || entry.not_ready.is_some();
        let mut attention: Vec<_> = self.objects.iter().filter(needs_attention).collect();
        attention.sort_by_key(|entry| {
            std::cmp::Reverse((entry.outcome.state.urgency(), entry.outcome.state))
        });

        let mut phases = BTreeMap::<_, Vec<_>>::new();
        self.objects
            .iter()
            .for_each(|entry| phases.entry(entry.phase).or_default().push(entry));
        let phases = phases.into_iter().map(|(phase, entries)| Group {
            title: format!("{}. {}", phase.number(), phase.title()),
            open: entries.len() <= UNFOLDED,
            entries,
        });
        let heading = Report {
            objects: Vec::new(),
            ..self.clone()
        };
        let context = context! {
            report => Serde(&heading),
            attention => Serde(&attention),
            phases => Serde(phases.collect::<Vec<_>>()),
            version => env!("SYNC_VERSION"),
        };
        // The name's extension turns on HTML escaping.
        Environment::new().render_named_str("page.html", include_str!("page.html"), context)
    }
}
