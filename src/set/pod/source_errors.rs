//! Why the source's bundle is not the one in use. The record has it too, for `sync status`.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::sleep;

use crate::{
    inventory::{Record, SourceError},
    reconcile::Engine,
    source::Remote,
};

const POLL: Duration = Duration::from_millis(250);
const ERROR_RETRY: Duration = Duration::from_secs(5);
pub const MESSAGE_BYTES: usize = 2000;

#[derive(Default)]
pub struct SourceErrors {
    pub pull: Option<String>,
    pub load: Option<String>,
}

/// The record's source is the last good commit, so an error of a load has to name its own.
pub fn with_commits(error: String, remotes: &[Arc<Remote>]) -> String {
    let commits = remotes.iter().filter_map(|it| it.commit());
    let places = commits.map(|commit| format!("commit {commit:.7}: "));
    String::from_iter(places.filter(|it| !error.contains(it))) + &error
}

/// Keeps the record's copy current. `retry` is how long the pod takes to look at its source again.
pub async fn record(engine: &Engine, errors: &Mutex<SourceErrors>, retry: Duration) -> ! {
    loop {
        sleep(POLL).await;
        let message = {
            let SourceErrors { pull, load } = &*errors.lock();
            pull.clone().or_else(|| load.clone())
        };
        let error = message.map(|mut message| {
            message.truncate(message.floor_char_boundary(MESSAGE_BYTES));
            SourceError {
                message,
                retry_seconds: retry.as_secs(),
            }
        });
        let edit = |record: &mut Record| record.source_error.clone_from(&error);
        if engine.record(|record| record.source_error != error) == Some(true)
            && engine.edit_record(edit).await.is_err()
        {
            sleep(ERROR_RETRY).await;
        }
    }
}
