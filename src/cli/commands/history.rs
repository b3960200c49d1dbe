//! `sync history`.

use clap::Args;
use serde_json::json;

use super::platform_sets::PlatformSets;
use crate::{
    cli::{
        exit::Fatal,
        flags::{ClusterArgs, Format, set::SetArgs},
        output::print_as,
    },
    report::{ReleaseView, one_line},
};

#[derive(Args)]
pub struct ListArgs {
    #[command(flatten)]
    set: SetArgs,
    #[command(flatten, next_help_heading = "Cluster")]
    cluster: ClusterArgs,
}

impl ListArgs {
    pub async fn run(&self, format: Format) -> Result<(), Fatal> {
        let (set, record) = self.set.open(&self.cluster).await?;
        let Some(platform_sets) = PlatformSets::of(&set, &record)? else {
            return print_one(format, &ReleaseView::of(&record));
        };
        let mut sets = Vec::new();
        for (name, record) in platform_sets.records(platform_sets.chosen()).await {
            sets.push((name, ReleaseView::of(&record?.unwrap_or_default())));
        }
        if let ([(_, release)], 1) = (&sets[..], set.only.len()) {
            return print_one(format, release);
        }
        let entry = |(name, it): &(&str, ReleaseView)| json!({"name": name, "history": it.history});
        let json = json!({"sets": Vec::from_iter(sets.iter().map(entry))});
        print_as(format, &json, |out| {
            for (index, (name, release)) in sets.iter().enumerate() {
                let gap = if index == 0 { "" } else { "\n" };
                let table = release.history_table();
                write!(out, "{gap}{}:\n{table}", one_line(name))?;
            }
            Ok(())
        })
    }
}

fn print_one(format: Format, release: &ReleaseView) -> Result<(), Fatal> {
    print_as(format, &release.history, |out| {
        out.write_all(release.history_table().as_bytes())
    })
}
