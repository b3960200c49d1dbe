//! Parsers for the values of flags.

use std::{net::IpAddr, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::{
    expand,
    hub::pod_access::registration::Address,
    object::{Digest, is_dns_label, selector},
    set::InputError,
};

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    humantime::parse_duration(text)
        .ok()
        .filter(|time| !time.is_zero() && *time <= YEAR)
        .ok_or("expected a time above zero and up to a year, such as 90s or 3m")
}

/// A set's name, or the object that declares it.
pub fn set_name(text: &str) -> Result<String, &'static str> {
    match text.split('/').count() {
        1 if is_dns_label(text) => Ok(text.into()),
        3 => Ok(expand::set_name(text)),
        _ => Err("expected a set's name, or Kind/NAMESPACE/NAME, as --print-sets shows them"),
    }
}

pub fn hash(text: &str) -> Result<Digest, &'static str> {
    Digest::parse(text.trim()).ok_or("expected 64 hex digits, as sync --hash prints them")
}

/// A digest may follow its reference, as `sync push` prints it.
pub fn source_id(text: &str) -> Result<String, &'static str> {
    let id = text.trim().rsplit('@').next().unwrap_or_default();
    let digits = id.strip_prefix("sha256:").unwrap_or(id);
    let is_valid =
        (7..=64).contains(&digits.len()) && digits.chars().all(|it| it.is_ascii_hexdigit());
    is_valid
        .then(|| id.into())
        .ok_or("expected a commit of at least 7 hex digits, or sha256:HEX")
}

pub fn host_and_port(text: &str) -> Result<String, &'static str> {
    let is_valid = text.rsplit_once(':').is_some_and(|(host, port)| {
        !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok()
    });
    is_valid
        .then(|| text.into())
        .ok_or("expected HOST:PORT, such as router.example.test:443")
}

/// Stricter than [`host_and_port`], because the host goes into objects on the cluster.
pub fn address(text: &str) -> Result<Address, &'static str> {
    let address = |(host, port): (&str, &str)| {
        let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
        let is_valid = match host.parse::<IpAddr>() {
            Ok(ip) => !ip.is_unspecified(),
            Err(_) => host.split('.').all(is_dns_label),
        };
        let port = port.parse().ok().filter(|port| *port != 0)?;
        is_valid.then_some(Address { host, port })
    };
    let found = text.rsplit_once(':').and_then(address);
    found.ok_or("expected HOST:PORT with a DNS name or an IP address, such as 10.0.0.5:8443")
}

pub fn name(text: &str) -> Result<String, InputError> {
    dns_label("the name", text).map(Into::into)
}

/// Checks for an RFC 1123 label. The error calls the text `what`.
pub fn dns_label<'a>(what: &'static str, text: &'a str) -> Result<&'a str, InputError> {
    let label = is_dns_label(text).then_some(text);
    label.ok_or_else(|| InputError::BadName(what, text.into()))
}

pub fn kind_and_name(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('/')
        .filter(|(kind, name)| !kind.is_empty() && !name.is_empty() && !name.contains('/'))
        .map(|(kind, name)| (kind.into(), name.into()))
        .ok_or("expected KIND/NAME, such as deployment/web")
}

pub fn labels(text: &str) -> Result<LabelSelector, &'static str> {
    const LABELS: &str = "expected labels, such as region=east,tier=prod";
    let pair = |pair: &str| {
        let (key, value) = pair.split_once('=').ok_or(LABELS)?;
        Ok((key.trim().into(), value.trim().into()))
    };
    let parsed = LabelSelector {
        match_labels: Some(text.split(',').map(pair).collect::<Result<_, &str>>()?),
        ..Default::default()
    };
    selector::parse(&parsed).map_err(|_| LABELS)?;
    Ok(parsed)
}
