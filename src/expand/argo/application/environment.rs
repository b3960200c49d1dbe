//! Argo CD's build environment: the variables in parameters, paths of values, images and labels.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::spec::SourceSpec;

/// What Go's `os.Expand` takes for a variable.
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$(?:\{([^}]*)\}|\{()|([*#$@!?0-9-])|([A-Za-z0-9_]+))").expect("it is valid")
});

#[derive(Clone, Default, serde::Serialize)]
pub struct Environment {
    /// With its Namespace before it, if that is not Argo CD's.
    pub instance: String,
    pub namespace: String,
    pub project: String,
}

impl Environment {
    /// An unknown variable is empty, as under Argo CD.
    pub fn expand(&self, source: &SourceSpec, text: &str) -> Result<String, String> {
        let revision = source.target_revision.as_str();
        let is_commit = revision.len() == 40 && revision.chars().all(|it| it.is_ascii_hexdigit());
        let mut unknown = None;
        let expanded = VARIABLE.replace_all(text, |found: &Captures| {
            let name = found
                .iter()
                .skip(1)
                .flatten()
                .next()
                .map_or("", |it| it.as_str());
            match name {
                "$" => "$",
                "ARGOCD_APP_NAME" => &self.instance,
                "ARGOCD_APP_NAMESPACE" => &self.namespace,
                "ARGOCD_APP_PROJECT_NAME" => &self.project,
                "ARGOCD_APP_SOURCE_REPO_URL" => &source.repo_url,
                "ARGOCD_APP_SOURCE_PATH" => &source.path,
                "ARGOCD_APP_SOURCE_TARGET_REVISION" => revision,
                "ARGOCD_APP_REVISION" if is_commit => revision,
                "ARGOCD_APP_REVISION_SHORT" if is_commit => &revision[..7],
                "ARGOCD_APP_REVISION_SHORT_8" if is_commit => &revision[..8],
                "ARGOCD_APP_REVISION"
                | "ARGOCD_APP_REVISION_SHORT"
                | "ARGOCD_APP_REVISION_SHORT_8" => {
                    unknown = Some(name.to_owned());
                    ""
                }
                _ => "",
            }
            .to_owned()
        });
        match unknown {
            Some(name) => Err(format!(
                "${name} is supported only where targetRevision is a commit; name one, or write the value out"
            )),
            None => Ok(expanded.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_expand_as_in_go() {
        let environment = Environment {
            instance: "shop".into(),
            ..Environment::default()
        };
        let mut source = SourceSpec::default();
        for (text, expected) in [
            ("$ARGOCD_APP_NAME-${ARGOCD_APP_NAME}x", "shop-shopx"),
            ("a$OTHER.b", "a.b"),
            ("$$ARGOCD_APP_NAME", "$ARGOCD_APP_NAME"),
            ("$2a$10 $ a$", "a0 $ a$"),
        ] {
            assert_eq!(environment.expand(&source, text).unwrap(), expected);
        }
        let short = "$ARGOCD_APP_REVISION_SHORT";
        assert!(
            environment
                .expand(&source, short)
                .unwrap_err()
                .starts_with(short)
        );
        source.target_revision = "0123456789".repeat(4);
        assert_eq!(environment.expand(&source, short).unwrap(), "0123456");
    }
}
