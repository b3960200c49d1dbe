//! Who we are to the server: a kubeconfig's user, and the renewal of its credentials.

mod authenticator;
mod credentials;
mod exec;
mod files;
mod oidc;
mod oidc_tokens;
mod source;

pub(super) use authenticator::Authenticator;
pub(super) use credentials::Credentials;
pub(super) use source::CredentialSource;
