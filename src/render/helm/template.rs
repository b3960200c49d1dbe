//! Runs `helm template`.

use std::{
    collections::HashSet,
    path::Path,
    sync::{Arc, LazyLock},
    thread,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use regex::Regex;
use serde_json::Value;

use super::{
    api_proxy::ApiProxy,
    capabilities::{Capabilities, ClusterView, definitions_in},
    content::ChartContent,
    facts::ChartFacts,
    files::each_file,
    integers::keep_integers,
    options::ChartOptions,
};
use crate::{
    bundle::{Expand, File, Problems, read_values},
    object::{Digest, is_dns_label, json, secret::KnownSecrets},
    program::{Program, ProgramError},
    render::{
        RenderError, RenderOptions,
        error::{cluster_error, program_failed},
    },
};

/// Helm puts this before the output of each template, with the template's path.
const SOURCE: &str = "---\n# Source: ";

/// How Helm refuses an object whose API it was not told of.
static UNKNOWN_KIND: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"no matches for kind "([^"]+)" in version "([^"]+)""#).expect("it is valid")
});

pub struct Chart {
    pub(super) content: ChartContent,
    pub(super) release: Release,
    /// Known once the content is fetched.
    facts: ChartFacts,
    /// Decrypted values, and those of the Secrets that `lookup` has read.
    secrets: Arc<Mutex<KnownSecrets>>,
}

pub struct Release {
    pub name: String,
    pub namespace: String,
    pub values: Value,
    pub options: ChartOptions,
    /// Those of the values that were given as with `--set`. Its integers stay integers, and other numbers are floats.
    typed: Value,
}

/// What one run of Helm is told. By default it is that of plain `helm template`.
#[derive(Clone, Copy, Default)]
pub struct HelmRun<'a> {
    cluster: Option<&'a ClusterView>,
    capabilities: Option<&'a Capabilities>,
    is_upgrade: bool,
    is_later: bool,
}

impl<'a> HelmRun<'a> {
    pub fn on(view: &'a ClusterView, capabilities: &'a Capabilities, is_upgrade: bool) -> Self {
        Self {
            cluster: Some(view),
            capabilities: Some(capabilities),
            is_upgrade,
            is_later: false,
        }
    }

    pub fn of_install(self) -> Self {
        Self {
            is_upgrade: false,
            ..self
        }
    }

    /// The same run, at a time that a chart can tell from now.
    pub fn later(self) -> Self {
        Self {
            is_later: true,
            ..self
        }
    }
}

impl Release {
    pub fn new(name: &str, namespace: &str, values: Value, typed: Value) -> Result<Self, Problems> {
        for (what, text) in [("the set's name", name), ("the Namespace", namespace)] {
            if !is_dns_label(text) {
                let advice =
                    "it is not valid; use up to 63 lower-case letters, digits and inner hyphens";
                return Err(Problems::one(what, advice));
            }
        }
        Ok(Self {
            typed,
            name: name.into(),
            namespace: namespace.into(),
            values,
            options: ChartOptions::default(),
        })
    }

    pub fn with_options(self, options: ChartOptions) -> Self {
        Self { options, ..self }
    }
}

/// Whether a chart's schema allows no value of this top-level name. A platform's values go to every
/// set, and such a chart could not be rendered with them.
fn refuses(schema: &Value, name: &str) -> bool {
    let referred = schema["$ref"].as_str();
    let referred = referred.and_then(|it| schema.pointer(it.strip_prefix('#')?));
    [schema].into_iter().chain(referred).any(|it| {
        it["additionalProperties"] == false
            && it["properties"].get(name).is_none()
            && it["patternProperties"].is_null()
    })
}

impl Chart {
    pub fn new(content: ChartContent, release: Release, secrets: KnownSecrets) -> Self {
        Self {
            content,
            release,
            facts: ChartFacts::default(),
            secrets: Arc::new(secrets.into()),
        }
    }

    pub fn name(&self) -> &str {
        &self.content.name
    }

    pub fn release(&self) -> &Release {
        &self.release
    }

    /// Whether it needs no fetch, and may give an object that declares a set.
    pub fn is_listed(&self) -> bool {
        let mut texts = self
            .content
            .files
            .iter()
            .map(|(_, it)| String::from_utf8_lossy(it));
        let may_declare = |text: &str| Expand::ALL.iter().any(|it| text.contains(it.domain()));
        self.content.is_whole()
            && (texts.any(|it| may_declare(&it)) || may_declare(&self.release.values.to_string()))
    }

    /// Flux adds a digest or a commit to a chart's version, and most charts put that on their pods.
    pub fn take_build_metadata(&mut self, stored: &str) {
        let text = self.content.files.get("Chart.yaml").unwrap_or_default();
        let mut metadata = read_values(&File::new("", text.into())).unwrap_or_default();
        let plain = |version: &str| {
            version
                .trim_start_matches('v')
                .split('+')
                .next()
                .map(String::from)
        };
        if stored.contains('+')
            && metadata["version"]
                .as_str()
                .is_some_and(|it| it != stored && plain(it) == plain(stored))
        {
            metadata["version"] = stored.into();
            let _ =
                self.content
                    .files
                    .add("Chart.yaml".into(), as_yaml(&metadata).as_bytes(), false);
        }
    }

    pub fn digest(&self) -> Digest {
        self.content.digest
    }

    pub fn has_version_range(&self) -> bool {
        self.content.has_version_range
    }

    pub fn facts(&self) -> &ChartFacts {
        &self.facts
    }

    /// It has to come before a render.
    pub fn fetch(&mut self, options: &RenderOptions) -> Result<(), Problems> {
        self.content.fetch(options)?;
        if let Some(member) = &options.member {
            let schema = self.content.files.get("values.schema.json");
            let schema = schema.and_then(|it| serde_json::from_slice(it).ok());
            let refused = member.shared_names.iter();
            for name in refused.filter(|name| schema.as_ref().is_some_and(|it| refuses(it, name))) {
                json::remove(&mut self.release.values, "", &[name]);
            }
        }
        let (content, release) = (&mut self.content, &mut self.release);
        release
            .options
            .add_values(&content.name, &mut content.files, &mut release.values)?;
        // This may be called again.
        release.options.values_files.clear();
        self.facts = ChartFacts::of(&content.files, &release.values);
        self.facts.uses_lookup &= !release.options.is_template_only;
        Ok(())
    }

    /// The output of each template, and the files of `crds/`.
    pub fn template(
        &self,
        run: HelmRun,
        options: &RenderOptions,
    ) -> Result<Vec<File>, RenderError> {
        let output = self
            .output(run, options)?
            .map_err(|error| program_failed(self.name(), error, &self.secrets.lock(), |it| it))?;
        let not_text = |_| {
            Problems::one(
                self.name(),
                "its output is not UTF-8; check the files that it includes",
            )
        };
        Ok(self.split(&String::from_utf8(output).map_err(not_text)?))
    }

    /// The CRDs in the chart's output. A run with a server has to be told of their APIs, or it
    /// refuses their resources. Any failure is left for that run to report.
    pub fn definitions(
        &self,
        view: &ClusterView,
        capabilities: &Capabilities,
        is_upgrade: bool,
        options: &RenderOptions,
    ) -> Vec<Value> {
        let without_server = HelmRun {
            cluster: None,
            ..HelmRun::on(view, capabilities, is_upgrade)
        };
        if let Ok(files) = self.template(without_server, options) {
            return definitions_in(&files);
        }
        // The chart may fail without the answers of `lookup`.
        let in_folders = definitions_in(&self.crds_folders());
        let mut wider = capabilities.with(in_folders.iter().cloned());
        for _ in (0..3).filter(|_| self.facts.uses_lookup) {
            match self.output(HelmRun::on(view, &wider, is_upgrade), options) {
                Ok(Ok(output)) => {
                    return definitions_in(&self.split(&String::from_utf8_lossy(&output)));
                }
                Ok(Err(ProgramError::Failed(_, why))) if UNKNOWN_KIND.is_match(&why) => {
                    for found in UNKNOWN_KIND.captures_iter(&why) {
                        wider.assume(&format!("{}/{}", &found[2], &found[1]));
                    }
                }
                _ => break,
            }
        }
        in_folders
    }

    /// The inner error is Helm's own, and is not masked yet.
    fn output(
        &self,
        run: HelmRun,
        options: &RenderOptions,
    ) -> Result<Result<Vec<u8>, ProgramError>, RenderError> {
        let start = |(view, capabilities)| {
            ApiProxy::start(
                view,
                capabilities,
                self.facts.uses_lookup,
                self.secrets.clone(),
                options.survey.clone(),
            )
        };
        let cluster = run
            .cluster
            .filter(|_| !self.release.options.is_template_only);
        let proxy = cluster.zip(run.capabilities).map(start);
        let proxy = proxy.transpose().map_err(cluster_error)?;
        let url = proxy.as_ref().map(|it| it.url.as_str());
        let (mut values, mut files) = (self.release.values.clone(), self.content.files.clone());
        keep_integers(&mut values, &self.release.typed, &mut files)
            .map_err(|why| Problems::one(self.name(), why))?;
        let output = files.with_folder(|folder| self.run_helm(folder, &values, run, url, options));
        let output = output.map_err(|error| Problems::one(self.name(), error))?;
        if let Some(error) = proxy.and_then(|it| it.failure()) {
            return Err(cluster_error(format!(
                "a read for its lookup failed: {error}"
            )));
        }
        Ok(output)
    }

    fn run_helm(
        &self,
        folder: &Path,
        values: &Value,
        run: HelmRun,
        proxy: Option<&str>,
        options: &RenderOptions,
    ) -> Result<Vec<u8>, ProgramError> {
        let Release {
            name,
            namespace,
            options: own,
            ..
        } = &self.release;
        let mut helm = Program::isolated("helm", folder, options.timeout())?;
        helm.args([
            "template",
            name,
            "./files",
            "--namespace",
            namespace,
            "--include-crds",
            "--values=-",
        ]);
        helm.input(as_yaml(values).into()).env("TZ", "UTC");
        helm.args((run.is_upgrade && !own.is_template_only).then_some("--is-upgrade"));
        helm.args(own.skips_schema.then_some("--skip-schema-validation"));
        // Helm 3 takes these also with a server.
        let (version, apis) = match run.capabilities {
            Some(capabilities) => (Some(&capabilities.version), capabilities.api_versions()),
            None => (options.kube_version.as_ref(), options.api_versions.clone()),
        };
        let version = own.kube_version.as_ref().or(version);
        let apis = if own.api_versions.is_empty() {
            &apis
        } else {
            &own.api_versions
        };
        helm.args(version.map(|it| format!("--kube-version={it}")));
        helm.args(apis.iter().map(|it| format!("--api-versions={it}")));
        if let Some(url) = proxy {
            helm.args([
                "--dry-run=server",
                "--take-ownership",
                "--disable-openapi-validation",
            ]);
            helm.env("HELM_KUBEAPISERVER", url).env("HELM_QPS", "1000");
            // Writing a file for each API group would take longer than the render.
            helm.env("KUBECACHEDIR", "/dev/null");
        }
        if run.is_later && self.facts.reads_clock {
            thread::sleep(Duration::from_secs(1));
            helm.env("TZ", zone_with_another_date());
        }
        helm.run()
    }

    /// A file for each template in Helm's output.
    pub fn split(&self, output: &str) -> Vec<File> {
        let secrets = Some(Arc::new(self.secrets.lock().finder()));
        let starts = output.match_indices(SOURCE).map(|(at, _)| at);
        let starts = starts.filter(|at| output[..*at].ends_with('\n'));
        let bounds = Vec::from_iter([0].into_iter().chain(starts).chain([output.len()]));
        let file = |[start, end]: &[usize; 2]| {
            let part = &output[*start..*end];
            let named = part.strip_prefix(SOURCE).and_then(|it| it.split_once('\n'));
            let (path, text) = named.unwrap_or((self.name(), part));
            let file = File::new(format!("{path} (rendered)"), text.into());
            (!text.trim().is_empty()).then(|| File {
                secrets: secrets.clone(),
                ..file
            })
        };
        // A subchart under two aliases gives its `crds/` twice, and Helm creates each CRD once.
        let mut seen = HashSet::new();
        let is_new = |it: &File| {
            !is_from_crds_folder(it)
                || seen.insert(Digest::of_bytes(it.bytes.trim_ascii()).to_string())
        };
        bounds
            .array_windows()
            .filter_map(file)
            .filter(is_new)
            .collect()
    }

    /// Those of every subchart, whether or not it is switched on.
    fn crds_folders(&self) -> Vec<File> {
        let mut files = Vec::new();
        each_file(&self.content.files, 0, &mut |path, bytes| {
            let file = File::new(format!("/{}", path.display()), bytes.into());
            files.extend(is_from_crds_folder(&file).then_some(file));
        });
        files
    }
}

/// JSON, with escapes for the characters that YAML refuses or takes for the end of a line.
fn as_yaml(values: &Value) -> String {
    let mut text = String::new();
    for letter in values.to_string().chars() {
        match u32::from(letter) {
            code @ (0x7f..=0x9f | 0x2028 | 0x2029 | 0xfeff | 0xfffe | 0xffff) => {
                text += &format!("\\u{code:04x}");
            }
            _ => text.push(letter),
        }
    }
    text
}

pub fn is_from_crds_folder(file: &File) -> bool {
    file.name.contains("/crds/") && !file.name.contains("/templates/")
}

/// A chart that shows only the date gives another output there.
fn zone_with_another_date() -> &'static str {
    let seconds = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs();
    match seconds / 3600 % 24 {
        ..11 => "Etc/GMT+12",
        _ => "Etc/GMT-14",
    }
}
