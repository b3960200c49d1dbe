//! Reads and writes the set's record.

use std::sync::Arc;

use serde_json::Value;

use super::{Engine, PassError, converge::Trigger};
use crate::{
    cluster::{Cause, Cluster},
    inventory::Record,
    object::{Api, apis},
};

const ATTEMPTS: usize = 5;

#[derive(Clone)]
pub struct Stored {
    pub record: Record,
    uid: String,
    version: String,
}

pub fn api() -> Arc<Api> {
    apis::config_maps()
}

impl Engine {
    pub(super) fn record(&self) -> Option<Record> {
        self.ledger
            .lock()
            .record
            .as_ref()
            .map(|stored| stored.record.clone())
    }

    pub fn record_uid(&self) -> Option<String> {
        self.ledger
            .lock()
            .record
            .as_ref()
            .map(|stored| stored.uid.clone())
    }

    /// From its watch where that is current, so that an idle pod reads nothing.
    pub(super) async fn load_record(&self) -> Result<(), PassError> {
        let _turn = self.record_turn.lock().await;
        if let Some(reflector) = &self.record_reflector {
            reflector.started().await;
            if reflector.check().is_ok() {
                return self.take_in_record(
                    reflector
                        .get(&self.config.owner.record_key())
                        .map(|live| live.value()),
                );
            }
        }
        self.fetch_record().await
    }

    /// Takes in a change to the record that may be someone else's, such as a pause.
    pub(super) async fn check_record(&self) {
        let _turn = self.record_turn.lock().await;
        let Some(reflector) = self
            .record_reflector
            .as_ref()
            .filter(|reflector| reflector.check().is_ok())
        else {
            return;
        };
        let known = self.record();
        match reflector.get(&self.config.owner.record_key()) {
            Some(live)
                if self.take_in_record(Some(live.value())).is_ok() && self.record() == known => {}
            // The pass needs the old one, to see that it was lost.
            _ => self.request_pass(),
        }
    }

    async fn fetch_record(&self) -> Result<(), PassError> {
        let object = self
            .cluster
            .get(&api(), &self.config.owner.record_key())
            .await;
        self.take_in_record(object.map_err(PassError::during("read the set's record"))?)
    }

    fn take_in_record(&self, object: Option<Value>) -> Result<(), PassError> {
        let read = |object: Value| {
            let [uid, version] = ["uid", "resourceVersion"]
                .map(|name| object["metadata"][name].as_str().unwrap_or_default().into());
            Record::read(&self.config.owner, &object).map(|record| Stored {
                record,
                uid,
                version,
            })
        };
        let stored = object.map(read).transpose();
        // A record that we cannot read covers nothing, which stops repairs too.
        self.ledger.lock().record = stored.clone().unwrap_or_default();
        Ok(stored.map(drop)?)
    }

    /// Writes the record if `edit` changes it, or if there is none.
    pub(super) async fn edit_record(&self, edit: impl Fn(&mut Record)) -> Result<(), PassError> {
        let _turn = self.record_turn.lock().await;
        let (owner, mut attempt) = (&self.config.owner, 0);
        loop {
            let stored = self.ledger.lock().record.clone();
            let mut record = stored
                .as_ref()
                .map(|stored| stored.record.clone())
                .unwrap_or_default();
            edit(&mut record);
            if stored
                .as_ref()
                .is_some_and(|stored| stored.record == record)
                || self.is_preview()
                || self.write_blocked().is_some()
            {
                return Ok(());
            }
            let mut body = record.to_object(owner);
            body["metadata"]["resourceVersion"] = stored
                .as_ref()
                .map_or(Cluster::IF_ABSENT, |stored| &stored.version)
                .into();
            attempt += 1;
            match self.cluster.apply(&api(), &owner.record_key(), &body).await {
                Ok(written) => {
                    if let Some(reflector) = &self.record_reflector {
                        reflector.note(Arc::new(
                            reflector.query().detail.summarize(&api(), written.clone()),
                        ));
                    }
                    return self.take_in_record(Some(written));
                }
                Err(error) if error.cause == Cause::Conflict && attempt < ATTEMPTS => {
                    self.fetch_record().await?
                }
                Err(error) if error.cause == Cause::NotFound && attempt == 1 => {
                    Box::pin(self.create_record_namespace()).await?
                }
                Err(error) => return Err(PassError::during("write the set's record")(error)),
            }
        }
    }

    async fn create_record_namespace(&self) -> Result<(), PassError> {
        let key = self.config.owner.namespace_key();
        if self.ledger.lock().wants(&key) {
            self.reconcile(&key, Trigger::Retry).await;
        }
        if self
            .ledger
            .lock()
            .state(&key)
            .is_some_and(|state| state.is_applied())
        {
            return Ok(());
        }
        self.cluster
            .create_namespace(key.name())
            .await
            .map_err(PassError::during("create the record's Namespace"))
    }
}
