//! Joins two connections.

use std::{future::pending, pin::pin, time::Duration};

use futures::future::maybe_done;
use tokio::{
    io::{AsyncWriteExt, copy, split},
    time::timeout,
};

use crate::cluster::net::Stream;

/// Closing with unread input resets a connection, which can lose the last output.
const LINGER: Duration = Duration::from_secs(5);

/// Copies both ways until the member's side closes. When the user's side closes, the member gets end of input.
pub async fn splice(user: impl Stream, member: impl Stream) {
    let ((mut from_user, mut to_user), (mut from_member, mut to_member)) =
        (split(user), split(member));
    let mut input = pin!(maybe_done(async {
        let _ = copy(&mut from_user, &mut to_member).await;
        let _ = to_member.shutdown().await;
    }));
    let output = async {
        let _ = copy(&mut from_member, &mut to_user).await;
        let _ = to_user.shutdown().await;
    };
    tokio::select! {
        () = output => {}
        never = async { input.as_mut().await; pending().await } => never,
    }
    let _ = timeout(LINGER, input).await;
}
