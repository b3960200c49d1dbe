//! Asks whether etcd still has the history that we saw. After a restore from a snapshot it does not.
//!
//! A watch from a version that etcd has not reached opens and stays silent. An API server that was
//! not restarted also keeps its watch cache, and may answer lists from it. But a list of one name
//! at an exact version always goes to etcd.

use serde_json::Value;

use crate::{
    cluster::{
        ApiError, Cluster, Detail, Query,
        api::{read::list_request, request::decode},
    },
    object::{Key, json},
};

/// The name to list when only the version matters. No such object needs to exist.
const ANY_NAME: &str = "sync-version-check";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::cluster) enum EtcdHistory {
    Intact,
    /// etcd has not reached the version, or has given it to another write.
    Lost,
    /// The version has been compacted, or the server cannot answer such a question.
    Unknown,
}

impl Cluster {
    /// Whether etcd has reached this version of the query's kind and, given a key, whether that object was
    /// written at it. Only an outage is an error, so the caller can ask again.
    pub(in crate::cluster) async fn history(
        &self,
        query: &Query,
        version: &str,
        key: Option<&Key>,
    ) -> Result<EtcdHistory, ApiError> {
        let answer = self.list_one(query, key, version, "Exact").await;
        judge(answer, version, key.is_some())
    }

    /// The version that the API server's watch cache has reached for the query's kind. It is empty
    /// if the server refuses the question, as an aggregated API may.
    pub(in crate::cluster) async fn watch_cache_version(
        &self,
        query: &Query,
    ) -> Result<String, ApiError> {
        match self.list_one(query, None, "0", "NotOlderThan").await {
            Err(error) if error.is_outage() => Err(error),
            answer => Ok(json::resource_version(&answer.unwrap_or_default()).into()),
        }
    }

    async fn list_one(
        &self,
        query: &Query,
        key: Option<&Key>,
        version: &str,
        matching: &str,
    ) -> Result<Value, ApiError> {
        let request = list_request(&by_name(query, key))
            .with("resourceVersion", version)
            .with("resourceVersionMatch", matching);
        decode(&self.unqueued().send(&request).await?)
    }
}

/// A query for one name, which needs no right that `query` does not. It names a Namespace, because
/// the server would otherwise read the whole kind.
fn by_name(query: &Query, key: Option<&Key>) -> Query {
    let namespace = key
        .and_then(Key::namespace)
        .or(query.namespace.as_deref())
        .or(query.api.namespaced.then_some("default"));
    let all = Query::all(&query.api, namespace, Detail::Metadata).labelled(&query.labels);
    match key {
        None if query.fields.starts_with("metadata.name=") => Query {
            fields: query.fields.clone(),
            ..all
        },
        _ => all.named(key.map_or(ANY_NAME, Key::name)),
    }
}

fn judge(
    answer: Result<Value, ApiError>,
    version: &str,
    expects_object: bool,
) -> Result<EtcdHistory, ApiError> {
    let is_at_version = |object: &Value| object["metadata"]["resourceVersion"] == version;
    match answer {
        // An aggregated API may ignore the version that was asked for.
        Ok(list) if !is_at_version(&list) => Ok(EtcdHistory::Unknown),
        Ok(list) if expects_object && !is_at_version(&list["items"][0]) => Ok(EtcdHistory::Lost),
        Ok(_) => Ok(EtcdHistory::Intact),
        Err(error) if error.is_future_version() => Ok(EtcdHistory::Lost),
        Err(error) if error.is_outage() => Err(error),
        Err(_) => Ok(EtcdHistory::Unknown),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{EtcdHistory::*, *};

    #[test]
    fn history_is_lost_only_if_the_server_shows_it() {
        let at = |version: &str| json!({"metadata": {"resourceVersion": version}});
        let list = |version: &str, items: &[&str]| {
            let mut list = at(version);
            list["items"] = items.iter().copied().map(at).collect();
            Ok(list)
        };
        let error = |code, text: &str| Err(ApiError::from_status(code, &json!({"message": text})));
        let too_large = "Timeout: Too large resource version: 7, current: 3";
        let future = "etcdserver: mvcc: required revision is a future revision";
        for (answer, expects_object, expected) in [
            (list("7", &[]), false, Some(Intact)),
            (list("7", &["7"]), true, Some(Intact)),
            (list("7", &["3"]), true, Some(Lost)),
            (list("7", &[]), true, Some(Lost)),
            (list("9", &["8"]), true, Some(Unknown)),
            (error(504, too_large), false, Some(Lost)),
            (error(500, future), false, Some(Lost)),
            (error(410, "too old"), true, Some(Unknown)),
            (error(403, "forbidden"), true, Some(Unknown)),
            (error(504, "timed out"), false, None),
        ] {
            let case = format!("{answer:?}");
            assert_eq!(judge(answer, "7", expects_object).ok(), expected, "{case}");
        }
    }
}
