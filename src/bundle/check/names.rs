//! The forms that Kubernetes demands of names and keys.

use crate::object::is_dns_label;

/// Which names a kind takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NameRule {
    Label,
    /// Of at most this length.
    Subdomain(usize),
    /// For a kind that an aggregated server may define, with names such as `app:1.2` or `Jo Doe`.
    Rendered,
    /// Whatever fits into a URL's path, as for RBAC's `system:node`.
    Any,
}

impl NameRule {
    pub const SUBDOMAIN: Self = Self::Subdomain(253);

    /// What to do about this name, if the rule refuses it.
    pub fn remedy(self, name: &str) -> Option<String> {
        match self {
            Self::Any => None,
            _ if is_template(name) => Some(RENDER.into()),
            Self::Label if !is_dns_label(name) => {
                Some("use up to 63 lower-case letters, digits and inner hyphens".into())
            }
            Self::Subdomain(length) if name.len() > length || !is_subdomain(name) => Some(format!(
                "use up to {length} lower-case letters, digits, and inner hyphens and dots"
            )),
            _ => None,
        }
    }
}

pub const RENDER: &str = "render the template first, or set the field with a translation";

/// Whether the text holds a variable of a shell, kustomize or a template.
pub fn is_template(text: &str) -> bool {
    ["${", "$(", "{{"].iter().any(|it| text.contains(it))
}

/// Whether the text starts and ends with a letter or digit, and has only those and `inner` between.
fn is_word(text: &str, inner: &[char]) -> bool {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || inner.contains(&it);
    !text.is_empty() && text.chars().all(is_allowed) && text.trim_matches(inner) == text
}

/// Unlike DNS, Kubernetes does not limit the length of each part.
fn is_subdomain(text: &str) -> bool {
    !text.contains(char::is_uppercase) && text.split('.').all(|part| is_word(part, &['-']))
}

/// The key of a label, or that of an annotation in lower case.
pub fn is_qualified(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').unwrap_or(("a", key));
    prefix.len() <= 253
        && is_subdomain(prefix)
        && name.len() <= 63
        && is_word(name, &['-', '_', '.'])
}

/// The key of a ConfigMap or Secret, which may become a file's name.
pub fn is_data_key(key: &str) -> bool {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "-_.".contains(it);
    (1..=253).contains(&key.len())
        && key.chars().all(is_allowed)
        && key != "."
        && !key.starts_with("..")
}
