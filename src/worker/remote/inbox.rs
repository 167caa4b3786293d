//! The stream's messages. Some are taken early, so that the source can go on while we write.

use crate::pg::link::Received;
use crate::pg::{Error, Result, SqlState};
use crate::remote::Server;

const MOST_BYTES: usize = 16 * 1024 * 1024;

pub struct Inbox {
    pub server: Server,
    early: Vec<u8>,
    /// Where each early message ends.
    ends: Vec<usize>,
    taken: usize,
}

impl Inbox {
    pub fn new(server: Server) -> Self {
        Self { server, early: Vec::new(), ends: Vec::new(), taken: 0 }
    }

    /// The next message, without waiting.
    pub fn next(&mut self) -> Result<Option<&[u8]>> {
        let Some(end) = self.ends.get(self.taken) else { return receive(&mut self.server) };
        let start = self.ends[..self.taken].last().copied().unwrap_or(0);
        self.taken += 1;
        Ok(Some(&self.early[start..*end]))
    }

    pub fn take_early(&mut self) -> Result<()> {
        if self.taken == self.ends.len() {
            self.early.clear();
            self.early.shrink_to(2 * MOST_BYTES);
            self.ends.clear();
            self.taken = 0;
        }
        while self.early.len() < MOST_BYTES
            && let Some(message) = receive(&mut self.server)?
        {
            self.early.extend_from_slice(message);
            self.ends.push(self.early.len());
        }
        Ok(())
    }
}

fn receive(server: &mut Server) -> Result<Option<&[u8]>> {
    match server.connection.receive()? {
        Received::Data(data) => Ok(Some(data)),
        Received::NothingYet => Ok(None),
        Received::End => Err(Error::new(
            SqlState::ERRCODE_CONNECTION_FAILURE,
            format!("{} has ended the stream", server.label),
        )),
    }
}
