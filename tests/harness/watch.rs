//! The events of one watch request.

use serde_json::Value;

use super::Client;

pub struct Watch {
    stream: reqwest::Response,
    buffer: Vec<u8>,
}

impl Watch {
    /// Watches the collection at a URL path from a resource version, for up to a day.
    pub async fn open(cluster: &Client, path: &str, version: &str) -> reqwest::Result<Self> {
        let uri = format!("{path}?watch=true&timeoutSeconds=86400&resourceVersion={version}");
        Ok(Self {
            stream: cluster.prepare("GET", &uri).send().await?,
            buffer: Vec::new(),
        })
    }

    pub async fn next(&mut self) -> reqwest::Result<Option<Value>> {
        loop {
            if let Some(end) = self.buffer.iter().position(|&byte| byte == b'\n') {
                let event = serde_json::from_slice(&self.buffer[..end]).unwrap_or_default();
                self.buffer.drain(..=end);
                return Ok(Some(event));
            }
            match self.stream.chunk().await? {
                Some(chunk) => self.buffer.extend_from_slice(&chunk),
                None => return Ok(None),
            }
        }
    }
}
