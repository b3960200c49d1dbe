//! A request as a value, its URL, and the decoding of its answer.

use std::fmt::Write;

use bytes::Bytes;
use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    cluster::ApiError,
    object::{Api, Key, json},
};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const JSON: &str = "application/json";
pub(super) const APPLY_PATCH: &str = "application/apply-patch+yaml";

#[derive(Clone)]
pub(in crate::cluster) struct Request {
    pub method: Method,
    pub url: String,
    /// As metrics count it.
    pub verb: &'static str,
    pub accept: &'static str,
    pub content_type: &'static str,
    pub body: Bytes,
    /// Whether it can change the cluster.
    pub writes: bool,
}

impl Request {
    pub fn get(url: impl Into<String>) -> Self {
        Self {
            method: Method::GET,
            url: url.into(),
            verb: "get",
            accept: JSON,
            content_type: JSON,
            body: Bytes::new(),
            writes: false,
        }
    }

    pub fn create(url: String, body: &Value) -> Self {
        let mut request = Self::write(Method::POST, "create", url, JSON, body);
        // A review is posted but stores nothing, so the fence does not apply to it.
        request.writes = !body["kind"]
            .as_str()
            .is_some_and(|kind| kind.ends_with("Review"));
        request.with("fieldValidation", "Strict")
    }

    pub fn apply(url: String, body: &Value) -> Self {
        Self::write(Method::PATCH, "apply", url, APPLY_PATCH, body).with("force", "true")
    }

    pub fn patch(url: String, content_type: &'static str, patch: &Value) -> Self {
        Self::write(Method::PATCH, "patch", url, content_type, patch)
    }

    pub fn delete(url: String, options: &Value) -> Self {
        Self::write(Method::DELETE, "delete", url, JSON, options)
    }

    fn write(
        method: Method,
        verb: &'static str,
        url: String,
        content_type: &'static str,
        body: &Value,
    ) -> Self {
        Self {
            method,
            verb,
            content_type,
            body: json::escape_for_yaml(json::to_text(body)).into(),
            writes: true,
            ..Self::get(url)
        }
    }

    /// Adds a query parameter, unless its value is empty.
    pub fn with(self, name: &str, value: &str) -> Self {
        match value.is_empty() {
            true => self,
            false => self.with_even_if_empty(name, value),
        }
    }

    pub fn with_even_if_empty(mut self, name: &str, value: &str) -> Self {
        let separator = if self.url.contains('?') { '&' } else { '?' };
        let _ = write!(self.url, "{separator}{name}={}", escape(value));
        self
    }
}

pub(in crate::cluster) fn collection_url(api: &Api, namespace: Option<&str>) -> String {
    let root = match api.kind.group() {
        "" => "api",
        _ => "apis",
    };
    let scope = namespace.map_or(String::new(), |it| format!("/namespaces/{}", escape(it)));
    format!("/{root}/{}{scope}/{}", api.api_version(), api.plural)
}

pub(in crate::cluster) fn object_url(api: &Api, key: &Key) -> String {
    let collection = collection_url(api, key.namespace());
    format!("{collection}/{}", escape(key.name()))
}

pub(in crate::cluster) fn escape(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, ESCAPED)
}

pub(in crate::cluster) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, ApiError> {
    serde_json::from_slice(bytes).map_err(|error| ApiError::undecodable(&error))
}
