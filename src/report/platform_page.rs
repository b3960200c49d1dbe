//! The report of a platform as one self-contained page, without scripts.

use std::collections::BTreeSet;

use minijinja::{context, value::Serde};
use serde::Serialize;

use super::{PlatformReport, SetState, graph::Graph, page::render, text::counted};
use crate::plan::order::grouped;

/// Sets in one state for one reason, such as all that wait for a set which has failed.
#[derive(Serialize)]
struct Trouble<'a> {
    status: SetState,
    reason: String,
    sets: Vec<&'a str>,
}

impl PlatformReport {
    pub fn to_page(&self) -> Result<String, minijinja::Error> {
        let rows = Vec::from_iter(self.sets.iter().map(|set| &set.row));
        let unsettled = rows.iter().filter(|row| !row.status.is_settled());
        let alike = grouped(unsettled.map(|row| ((row.status, row.reason()), row.name.as_str())));
        let trouble = alike.into_iter().map(|((status, reason), sets)| Trouble {
            status,
            reason,
            sets,
        });
        let context = context! {
            report => Serde(self),
            problems => Serde(self.own_problems()),
            trouble => Serde(Vec::from_iter(trouble)),
            states => Serde(self.sets_by_state()),
            counts => Serde(Vec::from_iter(self.sets_by_state())),
            objects => counted(&self.objects_by_state()),
            graph => Serde(Graph::of(&rows)),
            version => env!("SYNC_VERSION"),
        };
        render(include_str!("platform_page.html"), context)
    }

    /// Without the lines of `/ready` that a set's row stands for.
    fn own_problems(&self) -> Vec<String> {
        let rows = self.sets.iter().map(|set| &set.row);
        let unsettled = rows.filter(|row| !row.status.is_settled());
        let shown = BTreeSet::from_iter(unsettled.map(|row| row.name.as_str()));
        let is_shown = |line: &String| {
            let set = line.split_once(": ").map(|(set, _)| set);
            set.is_some_and(|set| shown.contains(set)) || self.errors.contains(line)
        };
        let lines = self.problems.iter().map(ToString::to_string);
        let own = lines.filter(|line| !is_shown(line));
        self.errors.iter().cloned().chain(own).collect()
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        inventory::Changes,
        object::Key,
        report::{
            Problem,
            examples::{fail, platform},
        },
    };

    #[test]
    fn trouble_comes_first_and_stays_text() {
        let mut report = platform("dns db web:db shop:db");
        fail(&mut report, "db", "<script>boom");
        report.problems = vec![Problem::Process("db: said twice".into()), Problem::Standby];
        let page = report.to_page().unwrap();
        let at = |text: &str| page.find(text).unwrap_or_else(|| panic!("{text}: {page}"));
        assert!(at("east") < at("sync pod is a standby"));
        assert!(at("&lt;script&gt;boom") < at("waits for db"));
        assert!(at("waits for db") < at("<svg") && at("<svg") < at(r#"href="sets/dns""#));
        assert_eq!(page[..at("<svg")].matches("waits for db").count(), 1);
        for absent in ["<script", "said twice", r#"href="/"#] {
            assert!(!page.contains(absent), "{absent}");
        }
    }

    #[test]
    fn a_set_has_its_place_and_its_changes_on_its_page() {
        let mut report = platform("db web:db");
        fail(&mut report, "db", "");
        let (mut web, mut changes) = (report.sets.remove(1), Changes::default());
        for number in 0..12 {
            let key = format!("ConfigMap/shop/c{number}");
            changes.added.add(&Key::parse(&key).unwrap());
        }
        web.report.release.changes = Some(changes);
        let page = web.to_page("east").unwrap();
        for text in [
            r#"href="../">All sets"#,
            "east",
            r#"href="./db""#,
            "c9",
            "2 more",
        ] {
            assert!(page.contains(text), "{text}: {page}");
        }
        assert!(page.contains("<title>web: waiting"), "{page}");
    }
}
