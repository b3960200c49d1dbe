//! How a link gets a client for its member.

use std::fmt::Display;

use crate::{
    cluster::{Cluster, Reflector},
    hub::{
        Options,
        api::{ConditionReason, ConditionState, SecretRef},
        rules::credential::{Credential, CredentialError},
    },
    object::{Key, apis, secret},
};

pub enum MemberAccess {
    /// This process is an agent inside the member.
    Local(Cluster),
    /// A Secret's key, and the untrusted kubeconfig in that Secret.
    Kubeconfig(Key, Vec<u8>),
    /// There is no kubeconfig. This is the `SecretValid` condition that says why.
    Refused(ConditionState),
}

impl MemberAccess {
    /// `None` while a transient error hides the Secret.
    pub fn from_secret(
        secrets: &Reflector,
        namespace: &str,
        reference: &SecretRef,
    ) -> Option<Self> {
        let SecretRef { name, key } = reference;
        let secret_key = apis::secrets().key(Some(namespace), name);
        let missing = |message: String| {
            Some(Self::Refused(ConditionState::no(
                ConditionReason::SecretMissing,
                message,
            )))
        };
        match secrets.check() {
            Err(error) if error.is_transient() => return None,
            Err(error) => return missing(format!("{secret_key} cannot be read: {error}")),
            Ok(()) => {}
        }
        let Some(live) = secrets.get(&secret_key) else {
            return missing(format!(
                "{secret_key} does not exist; create it with the member's kubeconfig under the key {key}"
            ));
        };
        match live.value()["data"][key].as_str().and_then(secret::decode) {
            Some(kubeconfig) => Some(Self::Kubeconfig(secret_key, kubeconfig)),
            None => missing(format!(
                "{secret_key} has no key {key}; add it, or set kubeconfigSecretRef.key"
            )),
        }
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Local(_), Self::Local(_)) => true,
            (Self::Kubeconfig(_, ours), Self::Kubeconfig(_, theirs)) => ours == theirs,
            (Self::Refused(ours), Self::Refused(theirs)) => ours == theirs,
            _ => false,
        }
    }

    /// The error is the `SecretValid` condition.
    pub(super) async fn client(&self, options: &Options) -> Result<Cluster, ConditionState> {
        let (secret, text) = match self {
            Self::Local(member) => return Ok(member.clone()),
            Self::Refused(condition) => return Err(condition.clone()),
            Self::Kubeconfig(secret, text) => (secret, text),
        };
        let invalid = |why: &dyn Display| {
            let message = format!("the kubeconfig in {secret} is refused: {why}");
            ConditionState::no(ConditionReason::SecretInvalid, message)
        };
        let kubeconfig = Credential::read(text, None)
            .and_then(|credential| credential.to_kubeconfig(&options.exec_plugins))
            .map_err(|error| invalid(&error))?;
        // The client's own error is dropped, because it may quote the credential.
        let member = Cluster::from_kubeconfig(kubeconfig, &options.settings)
            .await
            .map_err(|_| invalid(&CredentialError::NoClient))?;
        tracing::info!("writing to the member at {}", member.server());
        Ok(member)
    }
}
