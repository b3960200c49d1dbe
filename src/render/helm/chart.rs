//! A chart with the settings of its release, which can be fetched and rendered.

use std::sync::{Arc, LazyLock};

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
    output::{self, is_from_crds_folder},
    release_settings::ReleaseSettings,
    run::HelmRun,
};
use crate::{
    bundle::{Expand, File, Problems, read_values},
    object::{Digest, json, secret::KnownSecrets},
    program::ProgramError,
    render::{
        RenderError, RenderOptions,
        error::{cluster_error, program_failed},
    },
};

/// How Helm refuses an object whose API it was not told of.
static UNKNOWN_KIND: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"no matches for kind "([^"]+)" in version "([^"]+)""#).expect("it is valid")
});

pub struct Chart {
    pub(super) content: ChartContent,
    pub(super) release: ReleaseSettings,
    /// Known once the content is fetched.
    facts: ChartFacts,
    /// Decrypted values, and those of the Secrets that `lookup` has read.
    secrets: Arc<Mutex<KnownSecrets>>,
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
    pub fn new(content: ChartContent, release: ReleaseSettings, secrets: KnownSecrets) -> Self {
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

    pub fn release(&self) -> &ReleaseSettings {
        &self.release
    }

    /// Whether a listing of sets renders this chart: it needs no fetch, and may give an object that declares a set.
    pub fn is_needed_for_listing(&self) -> bool {
        let mut texts = self
            .content
            .files
            .iter()
            .map(|(_, it)| String::from_utf8_lossy(it));
        let may_declare = |text: &str| Expand::ALL.iter().any(|it| text.contains(it.domain()));
        self.content.is_whole()
            && (texts.any(|it| may_declare(&it)) || may_declare(&self.release.values.to_string()))
    }

    /// Takes the `+BUILD` suffix of the `stored` chart version. Flux adds a digest or commit there, and most charts
    /// put the version on their pods, which would restart without it.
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
            let _ = self.content.files.add(
                "Chart.yaml".into(),
                json::escape_for_yaml(metadata.to_string()).as_bytes(),
                false,
            );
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

    /// Fetches the chart and settles its values. Call it before a render.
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
        // The files are merged now, and a second call must not merge them again.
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
        let without_server = HelmRun::on(view, capabilities, is_upgrade).without_server();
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
        let output = files.with_folder(|folder| {
            run.execute(
                folder,
                &self.release,
                &values,
                self.facts.reads_clock,
                url,
                options,
            )
        });
        let output = output.map_err(|error| Problems::one(self.name(), error))?;
        if let Some(error) = proxy.and_then(|it| it.failure()) {
            return Err(cluster_error(format!(
                "a read for its lookup failed: {error}"
            )));
        }
        Ok(output)
    }

    /// A file for each template in Helm's output.
    pub fn split(&self, output: &str) -> Vec<File> {
        output::split(output, self.name(), &self.secrets.lock())
    }

    /// The files in `crds/` of the chart and of every subchart, whether or not that is enabled.
    fn crds_folders(&self) -> Vec<File> {
        let mut files = Vec::new();
        each_file(&self.content.files, 0, &mut |path, bytes| {
            let file = File::new(format!("/{}", path.display()), bytes.into());
            files.extend(is_from_crds_folder(&file).then_some(file));
        });
        files
    }
}
