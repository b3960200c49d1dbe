//! Requests with typed objects, for the kinds that `sync` itself writes. Users' manifests stay JSON.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    cluster::{ApiError, Cause, Cluster},
    object::{Api, Key},
};

impl Cluster {
    pub async fn get_typed<T: DeserializeOwned>(
        &self,
        api: &Api,
        key: &Key,
    ) -> Result<Option<T>, ApiError> {
        self.get(api, key).await?.map(from_json).transpose()
    }

    pub async fn apply_typed<T: Serialize + DeserializeOwned>(
        &self,
        api: &Api,
        key: &Key,
        object: &T,
    ) -> Result<T, ApiError> {
        from_json(self.apply(api, key, &to_json(object)?).await?)
    }

    pub async fn create_typed<T: Serialize + DeserializeOwned>(
        &self,
        api: &Api,
        namespace: Option<&str>,
        object: &T,
    ) -> Result<T, ApiError> {
        from_json(self.create(api, namespace, &to_json(object)?).await?)
    }
}

fn from_json<T: DeserializeOwned>(object: Value) -> Result<T, ApiError> {
    serde_json::from_value(object).map_err(|error| ApiError::undecodable(&error))
}

fn to_json(object: &impl Serialize) -> Result<Value, ApiError> {
    serde_json::to_value(object).map_err(|error| {
        ApiError::new(
            Cause::Rejected,
            format!("cannot encode the object: {error}"),
        )
    })
}
