//! `sync status`.

use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args, ValueHint};
use tokio::time::{Instant, sleep};

use super::{
    rollout::print_status,
    status_wait::{POLL, Watch, show_cluster},
};
use crate::{
    cli::{
        exit::{Exit, Fatal, bad_input, failure},
        flags::{
            ClusterArgs, OutputArgs, RouterArgs,
            parse::{hash, kind_and_name, source_id},
            set::SetArgs,
        },
        output::print_as,
    },
    cluster::Cluster,
    fleet::Fleet,
    hub::{RequestError, overview},
    object::Digest,
    release::{Expected, platform_status::has_sets},
    runtime::Process,
};

#[derive(Args)]
#[command(group = ArgGroup::new("a_set").args(["name", "filename", "fleet"]).multiple(true))]
pub struct StatusArgs {
    /// An object of the hub, such as deployment/web
    #[arg(value_name = "KIND/NAME", value_parser = kind_and_name, conflicts_with = "a_set")]
    object: Option<(String, String)>,
    #[command(flatten)]
    set: SetArgs,
    /// Show every set and platform on the cluster
    #[arg(short = 'A', long, conflicts_with_all = ["a_set", "object", "namespace", "only"])]
    all_namespaces: bool,
    /// Show every cluster of this fleet
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, conflicts_with_all = ["name", "filename", "namespace", "only", "expect_hash"])]
    fleet: Option<PathBuf>,
    /// Wait until the set, every cluster, every target or the object is ready, up to --timeout; else exit 1
    #[arg(long)]
    wait: bool,
    /// The set counts as ready only on the revision with this hash
    #[arg(long, value_name = "HEX", value_parser = hash, requires = "a_set")]
    expect_hash: Option<Digest>,
    /// The set counts as ready only on this commit, or on the artifact with this digest
    #[arg(long, value_name = "COMMIT|DIGEST", value_parser = source_id, requires = "a_set")]
    expect_source: Option<String>,
    #[command(flatten, next_help_heading = "Cluster")]
    cluster: ClusterArgs,
    #[command(flatten, next_help_heading = "Route probes")]
    router: RouterArgs,
}

impl StatusArgs {
    pub async fn run(&self, output: &OutputArgs) -> Result<Exit, Fatal> {
        if let Some(file) = &self.fleet {
            return Box::pin(self.show_fleet(file, output)).await;
        } else if self.set.is_given() {
            return Box::pin(self.show_set(output)).await;
        } else if !self.set.only.is_empty() {
            return Err(bad_input("--only needs a platform; give --name, or -f"));
        }
        let process = Process::new(self.cluster.options());
        let cluster = process.cluster().await.map_err(bad_input)?;
        if !self.all_namespaces
            && let Some(exit) = Box::pin(self.show_hub(&cluster, output)).await?
        {
            return Ok(exit);
        }
        let (namespace, prober) = (self.set.namespace.as_deref(), self.router.prober()?);
        let shown = show_cluster(&process, &cluster, namespace, prober, self.wait, output);
        Box::pin(shown).await
    }

    async fn show_fleet(&self, file: &Path, output: &OutputArgs) -> Result<Exit, Fatal> {
        let fleet = Fleet::open(file, &Process::new(self.cluster.options())).await?;
        let (expected, timeout) = (self.expect_source.as_deref(), self.cluster.timeout());
        let status = fleet.status(expected, self.wait, timeout).await;
        print_status(output.output, &status)?;
        Ok(Exit::done_if(status.ready))
    }

    async fn show_set(&self, output: &OutputArgs) -> Result<Exit, Fatal> {
        let watch = Watch {
            prober: self.router.prober()?,
            set: &self.set.connect(&self.cluster).await?,
            waits: self.wait,
        };
        let expected = Expected {
            hash: self.expect_hash,
            source: self.expect_source.clone(),
        };
        watch.show(expected, output).await
    }

    /// `None` if the cluster is not a hub; the caller then shows its sets. If it has no sets either,
    /// `--wait` goes on, because a hub may be starting.
    async fn show_hub(&self, hub: &Cluster, output: &OutputArgs) -> Result<Option<Exit>, Fatal> {
        let deadline = Instant::now() + self.cluster.timeout();
        let namespace = self.set.namespace.as_deref();
        let mut looks = 0;
        let view = loop {
            let view = self.look_at_hub(hub).await;
            let is_last = !self.wait || Instant::now() >= deadline;
            match view {
                Ok(None) if !self.wait || has_sets(hub, namespace).await => return Ok(None),
                Ok(Some(view)) if view.is_ready => break view,
                view if is_last => {
                    break view?.ok_or_else(|| failure(RequestError::NoTargetKind))?;
                }
                _ => sleep(POLL.after(looks)).await,
            }
            looks += 1;
        };
        print_as(output.output, &view.json, |out| {
            out.write_all(view.table.as_bytes())
        })?;
        Ok(Some(Exit::done_if(view.is_ready || !self.wait)))
    }

    async fn look_at_hub(&self, hub: &Cluster) -> Result<Option<HubView>, Fatal> {
        let Some((kind, name)) = &self.object else {
            let home = self.set.namespace.as_deref().unwrap_or("sync-system");
            let status = match overview::HubStatus::read(hub, home).await {
                Err(RequestError::NoTargetKind) => return Ok(None),
                status => status.map_err(failure)?,
            };
            return Ok(Some(HubView {
                is_ready: status.ready,
                table: status.table(),
                json: serde_json::json!(status),
            }));
        };
        let namespace = self.set.namespace.as_deref().unwrap_or("default");
        let status = overview::object(hub, kind, namespace, name)
            .await
            .map_err(failure)?;
        Ok(Some(HubView {
            is_ready: status
                .summary
                .as_ref()
                .is_some_and(|it| it.selected > 0 && it.ready == it.selected),
            table: overview::members_table(&status),
            json: serde_json::json!(status),
        }))
    }
}

/// A hub's targets, or one of its objects.
struct HubView {
    is_ready: bool,
    table: String,
    json: serde_json::Value,
}
