//! `importCRD`: keeps the hub's copy of one member CRD current.

use std::sync::Arc;

use tokio::sync::mpsc::UnboundedSender;

use super::{connection::MemberConnection, resource::Blocked};
use crate::{
    cluster::{Change, Cluster, Query, Reflector},
    hub::{
        api::SyncTarget,
        requests::definition_key,
        rules::schema::{self, Import, ImportAction, ImportError},
    },
    object::apis,
};

pub struct CrdImporter<'a> {
    connection: &'a MemberConnection,
    resource: &'a str,
    on_member: Reflector,
    on_hub: Arc<Reflector>,
}

/// All that an import depends on. While these are equal, importing again changes nothing.
#[derive(PartialEq)]
pub struct ImportInputs {
    /// For the member and the hub: whether the watch is current, and the CRD's resourceVersion.
    definitions: [(bool, Option<Box<str>>); 2],
    peer_digests: Vec<Option<String>>,
}

impl<'a> CrdImporter<'a> {
    pub fn new(
        connection: &'a MemberConnection,
        resource: &'a str,
        changes: &UnboundedSender<Change>,
    ) -> Self {
        let api = apis::custom_resource_definitions();
        let query = Query::one(&api, &definition_key(resource));
        Self {
            connection,
            resource,
            on_member: Reflector::start(
                &connection.on_member,
                query.clone(),
                Some(changes.clone()),
            ),
            on_hub: connection.hub.watches.join(query, changes),
        }
    }

    pub fn inputs(&self) -> ImportInputs {
        let observe = |reflector: &Reflector| {
            let version = reflector
                .all()
                .first()
                .map(|live| live.resource_version.clone());
            (reflector.check().is_ok(), version)
        };
        let digest =
            |peer: &Arc<SyncTarget>| schema::reported_digest(peer, self.resource).map(String::from);
        ImportInputs {
            definitions: [observe(&self.on_member), observe(&self.on_hub)],
            peer_digests: self.peers().iter().map(digest).collect(),
        }
    }

    /// Sets `digest` as soon as the member's schema is known, even if the import then fails:
    /// other members need it to find out whether they agree.
    pub async fn import(&self, digest: &mut Option<String>) -> Result<(), Blocked> {
        let conflict = |error: ImportError| Blocked::SchemaConflict(error.to_string());
        tokio::join!(self.on_member.started(), self.on_hub.started());
        self.on_member.check()?;
        self.on_hub.check()?;
        let Some(definition) = self.on_member.all().pop() else {
            return Err(Blocked::NotServed("the member has no CRD of that name"));
        };
        let mut import =
            Import::new(self.connection.target.name(), &definition.value()).map_err(conflict)?;
        *digest = Some(import.digest.clone());
        let existing = self.on_hub.all().pop();
        let action = import.decide(existing.as_deref(), &self.peers());
        if action.map_err(conflict)? == ImportAction::Write {
            let version = existing
                .as_ref()
                .map_or(Cluster::IF_ABSENT, |live| &live.resource_version);
            import.body["metadata"]["resourceVersion"] = version.into();
            let (hub, api) = (&self.connection.on_hub, &self.on_hub.query().api);
            hub.apply(api, &definition.key, &import.body).await?;
            tracing::info!(object = %definition.key, "imported");
        }
        Ok(())
    }

    /// The other targets that import this resource.
    fn peers(&self) -> Vec<Arc<SyncTarget>> {
        let mut peers = self.connection.hub.targets();
        peers.retain(|peer| peer.uid != self.connection.target.uid && peer.imports(self.resource));
        peers
    }
}
