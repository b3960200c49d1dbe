//! The body of an answer, over either protocol.

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;

use super::{Budget, NetError, http2};

pub enum Body {
    Http1(Incoming),
    Http2(http2::ResponseBody),
}

impl Body {
    /// The next bytes, or `None` at the end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, NetError> {
        match self {
            Self::Http2(stream) => stream.chunk().await,
            Self::Http1(body) => match body.frame().await {
                Some(frame) => Ok(frame.map_err(NetError::failed)?.into_data().ok()),
                None => Ok(None),
            },
        }
    }

    pub async fn collect_bytes(mut self, budget: &Budget) -> Result<Bytes, NetError> {
        let mut all = budget.buffer();
        while let Some(chunk) = self.chunk().await? {
            all.push(&chunk)?;
        }
        Ok(all.take().into())
    }
}
