//! What `sync status` says of a platform, and of all sets on a cluster.

use std::io::{self, Write};

use serde::Serialize;

use super::{SetRow, SetState, SetStatus, one_line, table};

/// The DETAIL cell of a set in trouble is cut to this length. The lines below the table have the full text.
const DETAIL_CHARS: usize = 70;

#[derive(Clone, Debug, Serialize)]
pub struct SetStatusRow {
    /// `None` for a single set.
    pub platform: Option<String>,
    #[serde(flatten)]
    pub row: SetRow,
    #[serde(flatten)]
    pub status: SetStatus,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlatformSummary {
    pub platform: String,
    pub namespace: String,
    pub ready: bool,
    /// The hash of the chosen sets. `None` while one of them cannot be loaded.
    pub hash: Option<String>,
    pub source: String,
    pub source_ids: Vec<String>,
    /// What is wrong with the platform as a whole.
    pub errors: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PlatformStatus {
    #[serde(flatten)]
    pub platform: PlatformSummary,
    /// Each set comes after the sets that it depends on.
    pub sets: Vec<SetStatusRow>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct ClusterStatus {
    pub ready: bool,
    pub platforms: Vec<PlatformSummary>,
    pub sets: Vec<SetStatusRow>,
}

/// For a status with one platform.
impl From<ClusterStatus> for PlatformStatus {
    fn from(mut status: ClusterStatus) -> Self {
        Self {
            platform: status.platforms.pop().unwrap_or_default(),
            sets: status.sets,
        }
    }
}

impl SetStatusRow {
    fn is_in_trouble(&self) -> bool {
        self.row.status <= SetState::Progressing
    }

    fn commit(&self) -> String {
        let id = self.status.release.source_ids.first();
        id.map_or("-".into(), |id| match id.strip_prefix("sha256:") {
            Some(digest) => format!("sha256:{digest:.7}"),
            None => format!("{id:.7}"),
        })
    }

    fn cells(&self) -> [String; 5] {
        let (revision, mut detail) = (self.status.release.revision, self.row.reason());
        if self.is_in_trouble() && detail.chars().count() > DETAIL_CHARS {
            detail = format!("{detail:.0$}...", DETAIL_CHARS - "...".len());
        }
        [
            self.row.name.clone(),
            self.row.status.to_string(),
            self.commit(),
            revision.map_or("-".into(), |it| it.to_string()),
            detail,
        ]
    }

    /// The causes of a set in trouble, and the notes of any.
    fn write_details(&self, name: &str, out: &mut dyn Write) -> io::Result<()> {
        let (row, status) = (&self.row, &self.status);
        if !self.is_in_trouble() {
            let mut notes = status.notes.iter();
            return notes.try_for_each(|it| writeln!(out, "note {name}: {}", one_line(it)));
        }
        writeln!(out, "\n{name}: {}", row.status)?;
        if !status.causes.iter().any(|it| it.to_string() == row.message) {
            let mut lines = row.message.lines();
            lines.try_for_each(|line| writeln!(out, "{}", one_line(line)))?;
        }
        status.write_causes(out)
    }
}

/// The worst set comes last, where a terminal shows it.
fn write_details(
    sets: &[SetStatusRow],
    name: impl Fn(&SetStatusRow) -> String,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut sets = Vec::from_iter(sets);
    sets.sort_by_key(|set| std::cmp::Reverse(set.row.status));
    sets.iter()
        .try_for_each(|set| set.write_details(&one_line(&name(set)), out))
}

impl PlatformSummary {
    fn write_headline(&self, sets: &[SetStatusRow], out: &mut dyn Write) -> io::Result<()> {
        let is_own = |set: &&SetStatusRow| {
            set.platform.as_ref() == Some(&self.platform) && set.status.namespace == self.namespace
        };
        let states = sets.iter().filter(is_own).map(|set| set.row.status);
        let staying =
            Vec::from_iter(states.filter(|it| {
                !matches!(it, SetState::Leaving | SetState::Held | SetState::Suspended)
            }));
        let ready = staying.iter().filter(|it| **it == SetState::Ready).count();
        let (namespace, name, all) = (&self.namespace, &self.platform, staying.len());
        let state = if self.ready { "ready" } else { "not ready" };
        writeln!(
            out,
            "{namespace}/{name} is {state}: {ready} of {all} sets ready"
        )
    }

    fn write_remarks(&self, out: &mut dyn Write) -> io::Result<()> {
        for line in self.errors.iter().flat_map(|it| it.lines()) {
            writeln!(out, "error {}", one_line(line))?;
        }
        let mut notes = self.notes.iter();
        notes.try_for_each(|note| writeln!(out, "note {}", one_line(note)))
    }
}

impl PlatformStatus {
    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let platform = &self.platform;
        platform.write_headline(&self.sets, out)?;
        let hash = platform.hash.as_deref().unwrap_or_default();
        for (name, value) in [("hash", hash), ("source", &platform.source)] {
            if !value.is_empty() {
                writeln!(out, "  {name:9}{}", one_line(value))?;
            }
        }
        platform.write_remarks(out)?;
        if !self.sets.is_empty() {
            let header = ["SET", "STATE", "COMMIT", "REVISION", "DETAIL"];
            let rows = self.sets.iter().map(SetStatusRow::cells);
            write!(out, "\n{}", table(header, rows))?;
        }
        write_details(&self.sets, |set| set.row.name.clone(), out)
    }
}

impl ClusterStatus {
    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.sets.is_empty() && self.platforms.is_empty() {
            return writeln!(out, "no set was found");
        }
        let header = [
            "NAMESPACE",
            "PLATFORM",
            "SET",
            "STATE",
            "COMMIT",
            "REVISION",
            "DETAIL",
        ];
        let cells = |set: &SetStatusRow| {
            let [name, state, commit, revision, detail] = set.cells();
            let platform = set.platform.clone().unwrap_or("-".into());
            let namespace = set.status.namespace.clone();
            [namespace, platform, name, state, commit, revision, detail]
        };
        write!(out, "{}", table(header, self.sets.iter().map(cells)))?;
        for platform in &self.platforms {
            writeln!(out)?;
            platform.write_headline(&self.sets, out)?;
            platform.write_remarks(out)?;
        }
        let name = |set: &SetStatusRow| match &set.platform {
            Some(platform) => format!("{}/{platform}.{}", set.status.namespace, set.row.name),
            None => format!("{}/{}", set.status.namespace, set.row.name),
        };
        write_details(&self.sets, name, out)
    }
}
