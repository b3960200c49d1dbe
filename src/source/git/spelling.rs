//! Compares the addresses of repositories and refs, however they are written.

/// The host and the path, which are the same over SSH and HTTPS.
pub fn host_and_path(url: &str) -> String {
    let rest = match url.split_once("://") {
        Some((_, rest)) => rest.to_owned(),
        None => url.replacen(':', "/", 1),
    };
    let (authority, path) = rest.split_once('/').unwrap_or((&rest, ""));
    let host = authority.rsplit('@').next().unwrap_or_default();
    let path = path.trim_matches('/').trim_end_matches(".git");
    format!("{}/{path}", host.trim_end_matches(":22").to_lowercase())
}

/// `None` is the default branch.
pub fn short_ref(reference: &Option<String>) -> Option<&str> {
    let name = reference.as_deref().filter(|it| *it != "HEAD");
    name.map(|it| it.trim_start_matches("refs/heads/"))
}
