//! HTTP connections to one server: proxies, TLS, and a pool for HTTP/2 and HTTP/1.1.

mod body;
mod budget;
mod dial;
mod error;
mod http1;
mod http2;
#[cfg(test)]
pub mod in_memory;
mod pool;
mod proxy;
mod socket;
mod tls;
mod url;
mod web;
mod x509;

pub use body::Body;
pub use budget::Budget;
pub use dial::Endpoint;
pub use error::NetError;
pub use http1::send_alone;
pub use pool::Pool;
pub use proxy::{BadProxy, from_environment as proxy_from_environment};
pub use socket::Stream;
pub use tls::{ClientCertificate, TlsError, Trust};
pub use url::{Scheme, Url, basic_authorization};
pub use web::{STALL, client_builder, is_loopback, read_bounded, send};
pub use x509::Certificate;
