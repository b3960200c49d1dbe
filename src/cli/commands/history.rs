//! `sync history`.

use clap::Args;

use crate::{
    cli::{
        exit::Fatal,
        flags::{ClusterArgs, Format, set::SetArgs},
        output::print_as,
    },
    report::ReleaseView,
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
        let record = self.set.connect(&self.cluster).await?.record().await?;
        let release = ReleaseView::of(&record);
        print_as(format, &release.history, |out| {
            out.write_all(release.history_table().as_bytes())
        })
    }
}
