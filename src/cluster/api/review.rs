//! Asks the server who we are and what we may do.

use k8s_openapi::api::{
    authentication::v1::{SelfSubjectReview, UserInfo},
    authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec},
};

use crate::{
    cluster::{ApiError, Cluster},
    object::{Api, Identity},
};

impl Cluster {
    /// The ServiceAccount that we run as, if we run as one.
    pub async fn identity(&self) -> Result<Option<Identity>, ApiError> {
        Ok(self.user().await?.as_ref().and_then(Identity::read))
    }

    pub async fn user(&self) -> Result<Option<UserInfo>, ApiError> {
        let review = SelfSubjectReview::default();
        let review = self.create_cluster_scoped(&review).await?;
        Ok(review.status.and_then(|status| status.user_info))
    }

    /// As `kubectl auth can-i`. Without a Namespace or a name, the question is about all of them.
    pub async fn can_i(
        &self,
        verb: &str,
        api: &Api,
        namespace: Option<&str>,
        name: Option<&str>,
    ) -> Result<bool, ApiError> {
        let attributes = ResourceAttributes {
            verb: Some(verb.into()),
            group: Some(api.kind.group().into()),
            resource: Some(api.plural.clone()),
            namespace: namespace.map(Into::into),
            name: name.map(Into::into),
            ..Default::default()
        };
        let review = SelfSubjectAccessReview {
            spec: SelfSubjectAccessReviewSpec {
                resource_attributes: Some(attributes),
                ..Default::default()
            },
            ..Default::default()
        };
        let review = self.create_cluster_scoped(&review).await?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }
}
