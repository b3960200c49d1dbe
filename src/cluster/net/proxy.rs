//! Which proxy the environment names for a server, by the rules of Go's `httpproxy`.

use std::net::IpAddr;

use super::{Scheme, Url};

/// The value is left out, because it may hold a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0} is not an http, https or socks5 URL")]
pub struct BadProxy(pub &'static str);

pub fn from_environment(server: &Url) -> Result<Option<Url>, BadProxy> {
    choose(server, |name| std::env::var(name).ok())
}

fn choose(server: &Url, env: impl Fn(&str) -> Option<String>) -> Result<Option<Url>, BadProxy> {
    let read = |name: &str| {
        let set = |name: &str| env(name).filter(|value| !value.is_empty());
        set(name).or_else(|| set(&name.to_lowercase()))
    };
    let variable = match server.scheme {
        Scheme::Https => "HTTPS_PROXY",
        _ => "HTTP_PROXY",
    };
    let no_proxy = read("NO_PROXY").unwrap_or_default().to_lowercase();
    let Some(proxy) = read(variable).filter(|_| !is_exempt(server, &no_proxy)) else {
        return Ok(None);
    };
    let scheme = if proxy.contains("://") { "" } else { "http://" };
    let url = Url::parse(&format!("{scheme}{proxy}"));
    url.map(Some).ok_or(BadProxy(variable))
}

fn is_exempt(server: &Url, no_proxy: &str) -> bool {
    let host = server.host.to_lowercase();
    let address = host.parse().ok().map(|ip: IpAddr| ip.to_canonical());
    if host == "localhost" || address.is_some_and(|ip| ip.is_loopback()) {
        return true;
    }
    no_proxy.split(',').map(str::trim).any(|entry| {
        let (pattern, port) = split_port(entry);
        let is_host = match address {
            Some(address) => covers_address(pattern, address),
            None => covers_name(pattern, &host),
        };
        let is_port = port.is_none_or(|port| port.parse() == Ok(server.port));
        entry == "*" || (is_host && is_port)
    })
}

/// An IPv6 address can have a port only if it is in brackets.
fn split_port(entry: &str) -> (&str, Option<&str>) {
    match entry.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => (
            host.trim_matches(['[', ']']),
            Some(port).filter(|port| !port.is_empty()),
        ),
        _ => (entry, None),
    }
}

/// `pattern` is an address or a CIDR range.
fn covers_address(pattern: &str, address: IpAddr) -> bool {
    let Some((network, prefix)) = pattern.split_once('/') else {
        return pattern.parse() == Ok(address);
    };
    let (shared, bits) = match (network.parse(), address) {
        (Ok(IpAddr::V4(a)), IpAddr::V4(b)) => ((a.to_bits() ^ b.to_bits()).leading_zeros(), 32),
        (Ok(IpAddr::V6(a)), IpAddr::V6(b)) => ((a.to_bits() ^ b.to_bits()).leading_zeros(), 128),
        _ => return false,
    };
    prefix
        .parse()
        .is_ok_and(|prefix: u32| prefix <= bits && prefix <= shared)
}

/// `a.test` covers itself and its subdomains; `.a.test` and `*.a.test` only the subdomains.
fn covers_name(pattern: &str, host: &str) -> bool {
    match pattern.strip_prefix("*.").or(pattern.strip_prefix('.')) {
        Some(parent) => host.ends_with(&format!(".{parent}")),
        None => !pattern.is_empty() && format!(".{host}").ends_with(&format!(".{pattern}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_and_what_no_proxy_names_are_reached_directly() {
        for (server, no_proxy, expected) in [
            ("localhost:6443", "", true),
            ("127.9.9.9", "", true),
            ("[::1]", "", true),
            ("api.a.test", "", false),
            ("api.a.test", "*", true),
            ("api.a.test", "b.test , a.test", true),
            ("API.a.test", "api.a.test", true),
            ("a.test", ".a.test", false),
            ("a.test", "*.a.test", false),
            ("api.a.test", "*.a.test", true),
            ("data.test", "a.test", false),
            ("a.test:6443", "a.test:6443", true),
            ("a.test", "a.test:6443", false),
            ("a.test", "a.test:443", true),
            ("192.0.2.9", "192.0.2.9", true),
            ("192.0.2.9", "192.0.2.9:80", false),
            ("192.0.2.9", "192.0.2.0/28", true),
            ("192.0.2.17", "192.0.2.0/28", false),
            ("192.0.2.9", "0.0.0.0/0", true),
            ("192.0.2.9", "192.0.2.9/33,::/0,nonsense/8,,:1", false),
            ("[2001:db8::1]", "2001:db8::/32", true),
            ("[2001:db8::1]", "2001:db8::1", true),
            ("[2001:db8::1]:1", "[2001:db8::1]:1", true),
        ] {
            let url = Url::parse(&format!("https://{server}")).unwrap();
            assert_eq!(is_exempt(&url, no_proxy), expected, "{server} {no_proxy}");
        }
    }

    #[test]
    fn the_scheme_picks_the_variable_and_upper_case_comes_first() {
        let found = |url: &str| Ok(Some(url.to_owned()));
        for (scheme, env, expected) in [
            ("https", "HTTPS_PROXY=p:1", found("http://p:1")),
            ("https", "https_proxy=q HTTPS_PROXY=p", found("http://p")),
            ("https", "HTTPS_PROXY= https_proxy=q", found("http://q")),
            ("https", "HTTPS_PROXY=socks5h://p", found("socks5://p")),
            ("https", "HTTP_PROXY=p ALL_PROXY=p", Ok(None)),
            ("https", "HTTPS_PROXY=p no_proxy=A.TEST", Ok(None)),
            ("https", "HTTPS_PROXY=x://p", Err(BadProxy("HTTPS_PROXY"))),
            ("http", "HTTPS_PROXY=p", Ok(None)),
            ("http", "http_proxy=https://p", found("https://p")),
        ] {
            let server = Url::parse(&format!("{scheme}://a.test")).unwrap();
            let chosen = choose(&server, |name| {
                env.split(' ')
                    .find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.into()))
            });
            let chosen = chosen.map(|proxy| proxy.map(|url| url.to_string()));
            assert_eq!(chosen, expected, "{scheme} {env}");
        }
    }
}
