//! `sync status`.

use std::time::Duration;

use clap::{ArgGroup, Args};
use tokio::time::{Instant, sleep};

use crate::{
    cli::{
        exit::{Exit, Fatal, failure},
        flags::{
            ClusterArgs, Format, OutputArgs, RouterArgs,
            parse::{hash, kind_and_name, source_id},
            set::{Set, SetArgs},
        },
        output::{print_as, shows_logs},
    },
    cluster::{Backoff, Cluster},
    hub::overview,
    object::Digest,
    plan::Policy,
    probe::Prober,
    reconcile::{Engine, Mode, QUIET},
    release::{Expected, Look, StatusReader},
};

const POLL: Backoff = Backoff::millis(200, 2000);

#[derive(Args)]
#[command(group = ArgGroup::new("a_set").args(["name", "filename"]).multiple(true))]
pub struct StatusArgs {
    /// An object of the hub, such as deployment/web
    #[arg(value_name = "KIND/NAME", value_parser = kind_and_name, conflicts_with = "a_set")]
    object: Option<(String, String)>,
    #[command(flatten)]
    set: SetArgs,
    /// Wait until the set, every target or the object is ready, up to --timeout; else exit 1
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

/// Prints the set's status, with `waits` only once it is final or the time is up.
pub async fn show_status(
    set: Set,
    prober: Prober,
    expected: Expected,
    waits: bool,
    output: &OutputArgs,
) -> Result<Exit, Fatal> {
    let timeout = set.process.options.timeout;
    let deadline = Instant::now() + if waits { timeout } else { Duration::ZERO };
    let config = set.config(Mode::Preview, Policy::default(), Some(prober));
    let reader = StatusReader::new(Engine::new(set.cluster, config), set.given, expected);
    let (mut looks, mut shown) = (0, String::new());
    // The time from which the failure that the last look showed is final.
    let mut failure_counts: Option<Instant> = None;
    let quiet_ends = Instant::now() + QUIET * 2;
    let look = loop {
        let now = Instant::now();
        let is_last = now >= deadline || failure_counts.is_some_and(|it| now > it);
        let look = reader.look(is_last).await;
        let grace = look.as_ref().ok().and_then(|look| look.grace);
        failure_counts = grace.map(|grace| failure_counts.unwrap_or(now + grace.min(timeout)));
        let is_quiet =
            !waits && now < quiet_ends && look.as_ref().is_ok_and(Look::awaits_only_quiet);
        let is_last = !is_quiet && (now >= deadline || (is_last && grace.is_some()));
        let line = match look {
            Ok(look) if is_last || look.status.ready || look.is_final => break look,
            Ok(look) => look.summary(&reader).await,
            Err(error) if is_last || !error.is_transient() => return Err(failure(error)),
            Err(error) => error.to_string(),
        };
        if line != shown {
            tracing::info!("waiting: {line}");
            shown = line;
        }
        sleep(POLL.after(looks)).await;
        looks += 1;
    };
    let status = reader.explain(look, shows_logs(output)).await;
    print_as(output.output, &status, |out| status.write_text(out))?;
    Ok(Exit::done_if(status.ready))
}

impl StatusArgs {
    pub async fn run(&self, output: &OutputArgs) -> Result<Exit, Fatal> {
        if !self.set.is_given() {
            return self.show_hub(output.output).await;
        }
        let prober = self.router.prober()?;
        let set = self.set.connect(&self.cluster).await?;
        let expected = Expected {
            hash: self.expect_hash,
            source: self.expect_source.clone(),
        };
        show_status(set, prober, expected, self.wait, output).await
    }

    async fn show_hub(&self, format: Format) -> Result<Exit, Fatal> {
        let hub = self.cluster.connect().await?;
        let deadline = Instant::now() + self.cluster.timeout;
        let mut looks = 0;
        let view = loop {
            let view = self.look_at_hub(&hub).await;
            if !self.wait || Instant::now() >= deadline || view.as_ref().is_ok_and(|it| it.is_ready)
            {
                break view?;
            }
            sleep(POLL.after(looks)).await;
            looks += 1;
        };
        print_as(format, &view.json, |out| {
            out.write_all(view.table.as_bytes())
        })?;
        Ok(Exit::done_if(view.is_ready || !self.wait))
    }

    async fn look_at_hub(&self, hub: &Cluster) -> Result<HubView, Fatal> {
        let Some((kind, name)) = &self.object else {
            let home = self.set.namespace.as_deref().unwrap_or("sync-system");
            let status = overview::HubStatus::read(hub, home)
                .await
                .map_err(failure)?;
            return Ok(HubView {
                is_ready: status.ready,
                table: status.table(),
                json: serde_json::json!(status),
            });
        };
        let namespace = self.set.namespace.as_deref().unwrap_or("default");
        let status = overview::object(hub, kind, namespace, name)
            .await
            .map_err(failure)?;
        Ok(HubView {
            is_ready: status
                .summary
                .as_ref()
                .is_some_and(|it| it.selected > 0 && it.ready == it.selected),
            table: overview::members_table(&status),
            json: serde_json::json!(status),
        })
    }
}

/// A hub's targets, or one of its objects.
struct HubView {
    is_ready: bool,
    table: String,
    json: serde_json::Value,
}
