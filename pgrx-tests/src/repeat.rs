//! A client that goes on with its work while the server is being killed.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use crate::{Cluster, DATABASE, SUPERUSER, Session, SqlState};

const RECONNECT_INTERVAL: Duration = Duration::from_millis(20);

/// Runs `step` with a pause of `pace` before each time, until the sender of `stop` is dropped.
/// A step that loses the server is run again as soon as that is back; any other error is fatal.
pub fn repeat_through_crashes(
    cluster: &Cluster,
    stop: Receiver<()>,
    pace: Duration,
    mut step: impl FnMut(&mut Session) -> Result<(), postgres::Error>,
) {
    let mut session = None;
    let mut pause = pace;
    while stop.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
        let db = session.take().map_or_else(|| cluster.try_connect_to(DATABASE, SUPERUSER), Ok);
        match db.and_then(|mut db| step(&mut db).map(|()| db)) {
            Ok(db) => (session, pause) = (Some(db), pace),
            Err(error) => {
                let is_down = matches!(error.code(), None | Some(&SqlState::CANNOT_CONNECT_NOW));
                assert!(is_down, "{error:?}");
                pause = RECONNECT_INTERVAL;
            }
        }
    }
}
