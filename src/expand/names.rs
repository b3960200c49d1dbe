//! The names of the sets that objects declare. Frozen: records and marks store them.

use crate::object::{Digest, Key, is_dns_label};

/// As `--print-sets` shows it and `--only` takes it.
pub fn object_name(key: &Key) -> String {
    format!("{}/{}", key.kind().name(), key.path())
}

/// `object` is `Kind/NAMESPACE/NAME`.
pub fn set_name(object: &str) -> String {
    let name = joined(object);
    if is_dns_label(&name) {
        name
    } else {
        unique_set_name(object)
    }
}

/// For an object whose [`set_name`] another has too.
pub fn unique_set_name(object: &str) -> String {
    let name = joined(object).replace(
        |it: char| !it.is_ascii_lowercase() && !it.is_ascii_digit(),
        "-",
    );
    format!("{name:.54}-{:.8}", Digest::of_bytes(object).to_string())
}

fn joined(object: &str) -> String {
    let (kind, path) = object.split_once('/').unwrap_or((object, ""));
    let kind = kind.to_ascii_lowercase();
    let short = match &*kind {
        "kustomization" => "ks",
        "helmrelease" => "hr",
        "application" => "app",
        "applicationset" => "appset",
        other => other,
    };
    format!("{short}-{}", path.replace('/', "-"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_object_gives_a_valid_name() {
        assert_eq!(
            set_name("Kustomization/flux-system/apps"),
            "ks-flux-system-apps"
        );
        assert_eq!(set_name("HelmRelease/web/shop"), "hr-web-shop");
        let long = format!("Application/argocd/{}", "a".repeat(200));
        for object in ["Application/argocd/a.b", "Application/argocd/ü", &long] {
            assert!(is_dns_label(&set_name(object)), "{object}");
        }
        assert_ne!(
            unique_set_name("Application/a-b/c"),
            unique_set_name("Application/a/b-c")
        );
    }
}
