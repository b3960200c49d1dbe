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
const MESSAGE_BYTES: usize = 2000;

#[derive(Default)]
pub struct SourceErrors {
    pub pull: Option<String>,
    pub load: Option<String>,
}

/// Prefixes the commits that failed to load, because the record names only the last good one.
pub fn with_commits(error: String, remotes: &[Arc<Remote>]) -> String {
    let commits = remotes.iter().filter_map(|it| it.commit());
    let places = commits.map(|commit| format!("commit {commit:.7}: "));
    String::from_iter(places.filter(|it| !error.contains(it))) + &error
}

/// The error as the record stores it. `retry` is the time until the pod tries its source again.
pub fn source_error(message: &str, retry: Duration) -> SourceError {
    SourceError {
        message: message[..message.floor_char_boundary(MESSAGE_BYTES)].into(),
        retry_seconds: retry.as_secs(),
    }
}

/// Copies the current error into the record.
pub async fn record(engine: &Engine, errors: &Mutex<SourceErrors>, retry: Duration) -> ! {
    loop {
        sleep(POLL).await;
        let message = {
            let SourceErrors { pull, load } = &*errors.lock();
            pull.clone().or_else(|| load.clone())
        };
        let error = message.map(|it| source_error(&it, retry));
        let edit = |record: &mut Record| record.source_error.clone_from(&error);
        if engine.record(|record| record.source_error != error) == Some(true)
            && engine.edit_record(edit).await.is_err()
        {
            sleep(ERROR_RETRY).await;
        }
    }
}
