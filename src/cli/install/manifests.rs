//! Fits the manifests of `deploy/` to one command line.

use itertools::chain;
use serde_json::{Value, json};

use super::{Destination, PodFlags, mounts::Mounts};
use crate::cli::{
    exit::{Fatal, bad_input},
    flags::{Format, ServeArgs, parse::dns_label},
    output::print_objects,
};

/// The variable that tells a hub with `--pod-access` its own address.
pub const POD_IP: &str = "POD_IP";

const ACCOUNT: &str = include_str!("../../../deploy/serviceaccount.yaml");
const DEPLOYMENT: &str = include_str!("../../../deploy/deployment.yaml");
const SERVICE: &str = include_str!("../../../deploy/service.yaml");

/// The scratch folder has room for two checkouts and a private copy. It is in memory, so the limit
/// counts it, beside 256 MiB each for `sync` and for the largest render that was measured.
const SCRATCH_SIZE: &str = "512Mi";
const MEMORY_REQUEST: &str = "128Mi";
const MEMORY_LIMIT: &str = "1Gi";

pub struct Installation<'a> {
    /// Of the Deployment and the Service.
    pub name: &'a str,
    /// The set or target. It is in the Deployment's selector, which cannot change, so that the server
    /// refuses to turn one set's pod into another's.
    pub instance: &'a str,
    pub namespace: &'a str,
    /// Without one, only the roles are printed.
    pub image: Option<&'a str>,
    pub serve: &'a ServeArgs,
    /// With the Namespaces that they need first.
    pub roles: Vec<Value>,
    pub flags: PodFlags,
}

impl Installation<'_> {
    /// The objects go to standard output, and the commands that create its Secrets to the log.
    pub async fn print(mut self, format: Format, to: &Destination) -> Result<(), Fatal> {
        let Some(image) = self.image else {
            return print_objects(format, &to.spare(self.roles, None).await?);
        };
        dns_label("--service-account", self.name).map_err(bad_input)?;
        if image.is_empty() || image.contains(char::is_whitespace) {
            return Err(bad_input(
                "--image is not the name of an image; check the variable behind it",
            ));
        }
        if self.serve.http_port == 0 {
            return Err(bad_input(
                "a pod's probes need to know the port; leave out --http-port 0",
            ));
        }
        self.flags.add_default("log-format", "json");
        let mut mounts = Mounts::new(self.name, self.namespace, &self.flags.local_files);
        let arguments = self.arguments(&mut mounts)?;
        let deployment = self.deployment(arguments, &mounts);
        let mut account = self.template(ACCOUNT);
        account["metadata"]["name"] = self.serve.service_account.as_str().into();
        let mut service = self.template(SERVICE);
        service["spec"]["selector"] = self.labels();
        // The ServiceMonitor of `deploy/monitoring` finds every install by this.
        service["metadata"]["labels"]["app.kubernetes.io/part-of"] = "syncpod".into();
        let config_map = mounts.config_map().map(|map| self.placed(map));

        let is_namespace = |object: &Value| object["kind"] == "Namespace";
        let (mut objects, roles): (Vec<_>, Vec<_>) = self.roles.into_iter().partition(is_namespace);
        objects.extend(chain!([account], roles, config_map, [deployment, service]));
        let account = Some(&*self.serve.service_account);
        print_objects(format, &to.spare(objects, account).await?)?;
        if self.flags.runs_programs {
            tracing::info!(
                "the pod runs git, helm, kustomize or sops, so {image} must be the image with the programs: docker build --target programs"
            );
        }
        for command in mounts.commands() {
            tracing::info!("the pod waits for this Secret: {command}");
        }
        Ok(())
    }

    fn arguments(&self, mounts: &mut Mounts) -> Result<Vec<String>, Fatal> {
        let mut arguments = Vec::from_iter(self.flags.subcommand.clone());
        arguments.push(format!("--namespace={}", self.namespace));
        if let Some(access) = &self.flags.hub_access {
            arguments.push(format!("--hub-kubeconfig={}", mounts.add_hub(access)));
        }
        for (flag, value) in &self.flags.flags {
            arguments.push(match value {
                // The kubelet would expand `$(NAME)`.
                Some(value) => {
                    format!("--{flag}={}", mounts.place(flag, value)?.replace('$', "$$"))
                }
                None => format!("--{flag}"),
            });
        }
        Ok(arguments)
    }

    fn deployment(&self, arguments: Vec<String>, mounts: &Mounts) -> Value {
        let mut deployment = self.template(DEPLOYMENT);
        let mut labels = self.labels();
        labels["app.kubernetes.io/instance"] = self.instance.into();
        deployment["spec"]["selector"]["matchLabels"] = labels.clone();
        deployment["spec"]["template"]["metadata"]["labels"] = labels;
        let pod = &mut deployment["spec"]["template"]["spec"];
        pod["serviceAccountName"] = self.serve.service_account.as_str().into();
        let (mut volumes, mut mounted): (Vec<_>, Vec<_>) = mounts.volumes().into_iter().unzip();
        if self.flags.runs_programs || self.flags.needs_scratch {
            let in_memory = json!({"medium": "Memory", "sizeLimit": SCRATCH_SIZE});
            volumes.push(json!({"name": "scratch", "emptyDir": in_memory}));
            mounted.push(json!({"name": "scratch", "mountPath": "/tmp"}));
            let resources = &mut pod["containers"][0]["resources"];
            resources["requests"]["memory"] = MEMORY_REQUEST.into();
            resources["limits"]["memory"] = MEMORY_LIMIT.into();
            // The children of a killed program go to the first process, and only the sandbox's reaps them.
            pod["shareProcessNamespace"] = true.into();
        }
        if !volumes.is_empty() {
            pod["volumes"] = volumes.into();
            pod["containers"][0]["volumeMounts"] = mounted.into();
        }
        let mut ports = pod["containers"][0]["ports"].take();
        ports[0]["containerPort"] = self.serve.http_port.into();
        let address =
            json!([{"name": POD_IP, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}]);
        let env = arguments
            .iter()
            .any(|it| it == "--pod-access")
            .then_some(address);
        let edits = json!({"image": self.image, "args": arguments, "env": env, "ports": ports});
        json_patch::merge(&mut pod["containers"][0], &edits);
        deployment
    }

    fn template(&self, text: &str) -> Value {
        let mut object: Value =
            serde_yaml::from_str(text).expect("the files of deploy/ are tested");
        object["metadata"]["name"] = self.name.into();
        self.placed(object)
    }

    fn placed(&self, mut object: Value) -> Value {
        object["metadata"]["namespace"] = self.namespace.into();
        object["metadata"]["labels"] = self.labels();
        object
    }

    fn labels(&self) -> Value {
        json!({"app.kubernetes.io/name": self.name})
    }
}
