//! Where a `Location` header leads, and whether that is still the same server.

use http::Uri;

use crate::cluster::net::Url;

/// A default port may be written or left out.
pub fn is_same_origin(one: &str, other: &str) -> bool {
    let origin = |text| Url::parse(text).map(|url| (url.scheme, url.host.to_lowercase(), url.port));
    origin(one).is_some_and(|one| Some(one) == origin(other))
}

/// By RFC 3986, section 5.2. `base` is absolute.
pub fn resolve(base: &Uri, location: &str) -> Option<String> {
    let (scheme, authority) = (base.scheme_str()?, base.authority()?);
    let location = location.split('#').next().unwrap_or_default();
    let (path, query) = location.split_at(location.find('?').unwrap_or(location.len()));
    if path.split('/').next().is_some_and(|it| it.ends_with(':')) {
        return Some(location.into());
    }
    let path = match path {
        _ if path.starts_with("//") => return Some(format!("{scheme}:{location}")),
        _ if path.starts_with('/') => path.into(),
        "" => base.path().into(),
        _ => format!("{}/{path}", base.path().rsplit_once('/')?.0),
    };
    let mut segments = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    Some(format!(
        "{scheme}://{authority}/{}{query}",
        segments.join("/")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_is_relative_to_its_request() {
        let base = Uri::from_static("https://r.test/v2/a/uploads/?x");
        for (location, expected, is_same) in [
            ("https://R.test:443/b?c", "https://R.test:443/b?c", true),
            ("http://r.test:443/b", "http://r.test:443/b", false),
            ("//other.test/b", "https://other.test/b", false),
            ("//r.test:444/b", "https://r.test:444/b", false),
            ("/b?c=../d#e", "https://r.test/b?c=../d", true),
            (
                "id?state=a:b",
                "https://r.test/v2/a/uploads/id?state=a:b",
                true,
            ),
            ("./../id", "https://r.test/v2/a/id", true),
            ("?id", "https://r.test/v2/a/uploads/?id", true),
        ] {
            assert_eq!(resolve(&base, location).as_deref(), Some(expected));
            assert_eq!(
                is_same_origin(expected, "https://r.test"),
                is_same,
                "{location}"
            );
        }
    }
}
