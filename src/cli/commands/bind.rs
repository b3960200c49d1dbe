//! `sync bind`.

use std::path::PathBuf;

use clap::{Args, ValueHint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::{
    cli::{
        exit::{Fatal, bad_input, failure},
        flags::{
            ClusterArgs, Format,
            parse::{labels, name},
        },
        output::print_as,
    },
    hub::bind::{BindError, Binding},
    runtime::Process,
};

#[derive(Args)]
pub struct BindArgs {
    /// The provider's resources, such as databases.example.test
    #[arg(value_name = "RESOURCE", required = true)]
    resources: Vec<String>,
    /// How to reach the provider; --kubeconfig is the hub's
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    provider_kubeconfig: PathBuf,
    /// The context to use in that file
    #[arg(long, value_name = "NAME")]
    provider_context: Option<String>,
    /// The name of the SyncTarget to write
    #[arg(long, value_name = "NAME", value_parser = name)]
    target: String,
    /// Where `sync hub` keeps its Secrets
    #[arg(short, long, value_name = "NS", default_value = "sync-system", value_parser = name)]
    namespace: String,
    /// The hub Namespaces that may use the provider [default: all]
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = labels)]
    namespace_selector: Option<LabelSelector>,
    /// The provider's Secrets that come back
    #[arg(long, value_name = "KEY=VALUE,...", default_value = "export=true", value_parser = labels)]
    secret_selector: LabelSelector,
    /// Let no Secret come back
    #[arg(long, conflicts_with = "secret_selector")]
    no_secrets: bool,
    /// Let the provider's kubeconfig run exactly this program; the hub needs the same flag
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath)]
    allow_exec_plugin: Vec<PathBuf>,
    #[command(flatten, next_help_heading = "Cluster")]
    cluster: ClusterArgs,
}

impl BindArgs {
    pub async fn run(&self, format: Format) -> Result<(), Fatal> {
        let settings = Process::new(self.cluster.options()).settings();
        let binding = Binding {
            target: self.target.clone(),
            resources: self.resources.clone(),
            provider_kubeconfig: self.provider_kubeconfig.clone(),
            provider_context: self.provider_context.clone(),
            exec_plugins: self.allow_exec_plugin.clone(),
            namespace: self.namespace.clone(),
            namespace_selector: self.namespace_selector.clone().unwrap_or_default(),
            secret_selector: (!self.no_secrets).then(|| self.secret_selector.clone()),
        };
        let hub = self.cluster.connect().await?;
        tracing::info!("writing to the hub at {}", hub.server());
        let resources = binding
            .establish(&hub, &settings)
            .await
            .map_err(|error| match error {
                BindError::Kubeconfig { .. } | BindError::Refused(_) => bad_input(error),
                _ => failure(error),
            })?;
        let json = serde_json::json!({"target": self.target, "resources": resources});
        let (target, served) = (&self.target, resources.join(", "));
        print_as(format, &json, |out| {
            writeln!(out, "{target} is ready; the hub now serves {served}")
        })
    }
}
