//! GitRepository and OCIRepository, with their Secrets.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;

use super::{
    artifact::{Artifact, Filter, from_top},
    context::{Context, Data},
    fields::{DataKind, LocalReference, ObjectReference, Spec, unsupported},
    kinds::{FLUX_SYSTEM, INSTANCE, SOURCES},
};
use crate::{
    bundle::Problems,
    expand::names::object_name,
    object::{Key, Kind},
    render::recipe::{SetBuilder, SourceRef},
    source::{
        Login,
        address::{Address, Location},
    },
};

const GIT: &str = "GitRepository";
const OCI: &str = "OCIRepository";
const MANIFESTS_LAYER: &str = "application/vnd.cncf.flux.content.v1.tar+gzip";

/// A Git repository, or an artifact of manifests.
#[derive(Clone, Debug)]
pub struct Source {
    pub place: SourceRef,
    filter: Filter,
    pub is_suspended: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct GitRepository {
    url: String,
    r#ref: GitRef,
    secret_ref: Option<LocalReference>,
    proxy_secret_ref: Option<LocalReference>,
    ignore: String,
    include: Vec<Value>,
    sparse_checkout: Vec<String>,
    recurse_submodules: bool,
    suspend: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct GitRef {
    commit: String,
    name: String,
    semver: String,
    tag: String,
    branch: String,
}

impl Spec for GitRepository {
    const VERSIONS: &[&str] = &["v1", "v1beta2", "v1beta1"];
    const WITHOUT_EFFECT: &str = "interval timeout provider serviceAccountName gitImplementation accessFrom.namespaceSelectors.matchLabels";
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct OciRepository {
    pub url: String,
    pub r#ref: OciRef,
    layer_selector: LayerSelector,
    secret_ref: Option<LocalReference>,
    cert_secret_ref: Option<LocalReference>,
    proxy_secret_ref: Option<LocalReference>,
    insecure: bool,
    ignore: String,
    pub suspend: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct OciRef {
    pub digest: String,
    pub semver: String,
    pub semver_filter: String,
    tag: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct LayerSelector {
    media_type: Option<String>,
    operation: LayerOperation,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum LayerOperation {
    #[default]
    Extract,
    Copy,
}

impl Spec for OciRepository {
    const VERSIONS: &[&str] = &["v1", "v1beta2"];
    const WITHOUT_EFFECT: &str = "interval timeout provider serviceAccountName";
}

impl Source {
    /// `-f`, if nothing declares it.
    pub fn own() -> Self {
        Self {
            place: SourceRef::Own,
            filter: Filter::default(),
            is_suspended: false,
        }
    }

    pub fn read(context: &Context, field: &str, key: &Key) -> Result<Self, String> {
        let read = match key.kind().name() {
            GIT => Self::of_git,
            OCI => Self::of_artifact,
            _ => {
                let key = object_name(key);
                return Err(format!(
                    "{field}: {key} is of a kind that is not supported here; use a {GIT} or an {OCI}"
                ));
            }
        };
        if !is_bootstrap(context, key) {
            return referred(context, field, key, |it| read(it, Some((context, key))));
        }
        let declared = context.references.get_declared(key);
        let source = declared.map_or(Ok(Self::own()), |it| read(&it, None));
        source.map_err(|it| format!("{}: {it}", object_name(key)))
    }

    /// `remote` is `None` for the source that `-f` stands for, whose address, ref and login come from the flags.
    fn of_git(manifest: &Value, remote: Option<(&Context, &Key)>) -> Result<Self, String> {
        let spec = GitRepository::read(manifest)?;
        if !spec.include.is_empty() {
            return Err(unsupported("spec.include"));
        }
        let place = match remote {
            None => SourceRef::Own,
            Some(_) if spec.proxy_secret_ref.is_some() => {
                return Err(unsupported("spec.proxySecretRef"));
            }
            Some((context, key)) => SourceRef::Remote(
                spec.address()?,
                login(context, key, [&spec.secret_ref, &None], false).into(),
            ),
        };
        let filter = Filter {
            ignore: spec.ignore,
            sparse_checkout: spec.sparse_checkout.iter().map(|it| from_top(it)).collect(),
            lacks_submodules: !spec.recurse_submodules,
            skips_ignore_files: false,
        };
        Ok(Self {
            place,
            filter,
            is_suspended: spec.suspend,
        })
    }

    fn of_artifact(manifest: &Value, remote: Option<(&Context, &Key)>) -> Result<Self, String> {
        let spec = OciRepository::read(manifest)?;
        let place = match remote {
            None => SourceRef::Own,
            Some((context, key)) => {
                SourceRef::Remote(spec.address()?, spec.login(context, key)?.into())
            }
        };
        let filter = Filter {
            ignore: spec.ignore,
            ..Filter::default()
        };
        Ok(Self {
            place,
            filter,
            is_suspended: spec.suspend,
        })
    }

    pub fn open(&self, builder: &SetBuilder) -> Result<Artifact, Problems> {
        Artifact::new(builder.open(&self.place)?, &self.filter)
    }

    /// A path in it, as `-f` takes it.
    pub fn show(&self, path: &str) -> String {
        match &self.place {
            SourceRef::Remote(
                Address {
                    location: Location::Git { url, reference },
                    ..
                },
                _,
            ) => {
                format!(
                    "{url}//{path}?ref={}",
                    reference.as_deref().unwrap_or_default()
                )
            }
            SourceRef::Remote(
                Address {
                    location: Location::Artifact(it),
                    ..
                },
                _,
            ) => format!("oci://{it}//{path}"),
            _ if path.is_empty() => ".".into(),
            _ => path.into(),
        }
    }
}

impl GitRepository {
    fn address(&self) -> Result<Address, String> {
        let GitRef {
            commit,
            name,
            semver,
            tag,
            branch,
        } = &self.r#ref;
        if commit.is_empty() && name.is_empty() && !semver.is_empty() {
            return Err(unsupported("spec.ref.semver"));
        }
        let name = name.strip_prefix("refs/heads/").unwrap_or(name);
        let reference = [commit, name, tag, branch]
            .into_iter()
            .find(|it| !it.is_empty());
        let reference = utf8_percent_encode(reference.unwrap_or("master"), NON_ALPHANUMERIC);
        let is_remote = ["https://", "http://", "ssh://"]
            .iter()
            .any(|it| self.url.starts_with(it));
        let address = format!("git+{}?ref={reference}", self.url)
            .parse::<Address>()
            .ok();
        address.filter(|it| is_remote && it.start.is_none()).ok_or_else(|| {
            "spec.url or spec.ref is not valid; write an https:// or ssh:// address, and a branch, tag or commit".into()
        })
    }
}

impl OciRepository {
    pub fn tag(&self) -> &str {
        Some(&*self.r#ref.tag)
            .filter(|it| !it.is_empty())
            .unwrap_or("latest")
    }

    pub fn check_layer(&self, expected: &str) -> Result<(), String> {
        match self.layer_selector.media_type.as_deref() {
            Some(other) if other != expected => Err(format!(
                "spec.layerSelector.mediaType is supported here only as {expected}; use that layer"
            )),
            _ => Ok(()),
        }
    }

    fn address(&self) -> Result<Address, String> {
        self.check_layer(MANIFESTS_LAYER)?;
        // Flux applies no rule to a layer that it copies.
        if self.layer_selector.operation == LayerOperation::Copy {
            return Err("spec.layerSelector.operation is supported for manifests only as extract; remove it".into());
        }
        let text = match &self.r#ref {
            OciRef { digest, .. } if !digest.is_empty() => format!("{}@{digest}", self.url),
            OciRef { semver, .. } if !semver.is_empty() => {
                return Err(unsupported("spec.ref.semver"));
            }
            _ => format!("{}:{}", self.url, self.tag()),
        };
        let location = text.parse().map(Location::Artifact);
        let location = location.map_err(|_| "spec.url or spec.ref is not valid; write oci://HOST/REPOSITORY, and a tag or digest")?;
        Ok(Address {
            location,
            start: None,
        })
    }

    pub fn login(&self, context: &Context, key: &Key) -> Result<Login, String> {
        match self.proxy_secret_ref {
            Some(_) => Err(unsupported("spec.proxySecretRef")),
            None => Ok(login(
                context,
                key,
                [&self.secret_ref, &self.cert_secret_ref],
                self.insecure,
            )),
        }
    }
}

/// Reads the object that `field` refers to. An error starts with that object's name.
pub fn referred<T>(
    context: &Context,
    field: &str,
    key: &Key,
    read: impl FnOnce(&Value) -> Result<T, String>,
) -> Result<T, String> {
    match context.references.get(key) {
        Some(manifest) => read(&manifest).map_err(|it| format!("{}: {it}", object_name(key))),
        None => Err(format!(
            "{field}: {} {}",
            object_name(key),
            context.absence()
        )),
    }
}

/// The login in a source's Secrets. What they lack comes from the flags.
pub fn login(
    context: &Context,
    source: &Key,
    secrets: [&Option<LocalReference>; 2],
    allows_plain_http: bool,
) -> Login {
    let namespace = source.namespace().unwrap_or_default();
    let found = secrets
        .into_iter()
        .flatten()
        .filter_map(|it| context.data(DataKind::Secret, namespace, &it.name));
    let data = Data::from_iter(found.flatten());
    let entry = |name: &str| data.get(name).cloned();
    Login {
        password: entry("username").zip(entry("password")),
        ssh_key: entry("identity"),
        known_hosts: entry("known_hosts"),
        ca: entry("ca.crt").or(entry("caFile")),
        docker_config: entry(".dockerconfigjson"),
        allows_plain_http,
    }
}

/// Whether Flux was bootstrapped from this source.
pub fn is_bootstrap(context: &Context, source: &Key) -> bool {
    let Context {
        declaration,
        references,
        ..
    } = context;
    let namespace = source.namespace().unwrap_or_default();
    if ![GIT, OCI].contains(&source.kind().name()) {
        return false;
    } else if let Some(instance) =
        references.get_declared(&Key::new(&INSTANCE.into(), Some(namespace), "flux"))
        && let sync @ Value::Object(_) = &instance["spec"]["sync"]
    {
        return sync["kind"] == source.kind().name()
            && sync["name"].as_str().unwrap_or(namespace) == source.name();
    }
    if namespace == FLUX_SYSTEM && source.name() == FLUX_SYSTEM {
        return true;
    }
    let is_usual_declared = [GIT, OCI].iter().any(|kind| {
        let usual = Key::new(&Kind::new(SOURCES, kind), Some(FLUX_SYSTEM), FLUX_SYSTEM);
        references.get_declared(&usual).is_some()
    });
    let is_source_of = |manifest: &Value| {
        let own_namespace = manifest["metadata"]["namespace"]
            .as_str()
            .unwrap_or_default();
        let reference = ObjectReference::deserialize(&manifest["spec"]["sourceRef"]).ok();
        reference
            .is_some_and(|it| context.source_key("", &it, own_namespace).as_ref() == Ok(source))
    };
    // A match on the top folder proves nothing, since most Kustomizations of other repositories have that path too.
    let has_root_path = declaration.root_path.is_some_and(|root| {
        let path = declaration.manifest["spec"]["path"]
            .as_str()
            .unwrap_or_default();
        from_top(root) == from_top(path) && from_top(root).iter().next().is_some()
    });
    !is_usual_declared
        && ((has_root_path && is_source_of(declaration.manifest))
            || references
                .root_declaration()
                .is_some_and(|it| is_source_of(&it)))
}
