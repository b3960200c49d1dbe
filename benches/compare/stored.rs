//! The versions of a collection's objects, each with the time at which a watch delivered it.

use std::sync::mpsc::{Receiver, channel};
use std::time::Instant;

use crate::harness::watch::Watch;
use crate::harness::*;

/// Watches from now on. The thread ends with the server, or at the first event after the receiver is dropped.
pub fn versions(plane: &ControlPlane, path: &'static str) -> Receiver<(Instant, Value)> {
    let list = format!("{path}?limit=1");
    let list = plane.cluster.request("GET", &list, &Value::Null).unwrap();
    let (client, (sender, versions)) = (Client::new(&plane.admin), channel());
    let follow = async move {
        let version = list.text("/metadata/resourceVersion");
        let mut watch = Watch::open(&client, path, version).await.unwrap();
        while let Ok(Some(mut event)) = watch.next().await
            && sender
                .send((Instant::now(), event["object"].take()))
                .is_ok()
        {}
    };
    std::thread::spawn(move || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().build().unwrap().block_on(follow);
    });
    versions
}
