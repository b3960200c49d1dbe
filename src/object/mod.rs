//! Kubernetes objects as values: their identity, what we want them to be, and what we saw.

pub mod default_class;
mod desired;
mod digest;
pub mod fields;
mod health;
mod health_check;
pub mod hook;
pub mod identity;
pub mod json;
mod live;
pub mod marks;
mod namespace_default;
pub mod order;
mod own_account;
pub mod pod;
pub mod secret;
pub mod selector;

pub use desired::{Checksum, Directives, InvalidObject, Object, Origin};
pub use digest::Digest;
pub use fields::{controller_fields, path};
pub use health::{Health, NotReady, RouteUrl, UndatedStatus};
pub use health_check::{HealthCheck, HealthRules};
pub use hook::{Hook, HookEvent};
pub use identity::apis;
pub use identity::{
    api::{Api, is_built_in, known_scope},
    catalog::Catalog,
    key::{Key, Kind, is_dns_label},
};
pub use live::{Live, OwnerReference};
pub use marks::{
    checksums::{ContentMark, TemplateChecksums},
    tool::Tool,
};
pub use marks::{keep, share};
pub use namespace_default::NamespaceDefault;
pub use order::Order;
pub use own_account::Identity;
