//! Reads `COPY ... TO STDOUT (FORMAT binary)` from the socket, many rows at a time.
//!
//! The server sends one message a row. Handing each on by itself, as a general driver must, costs as much as decoding it.

use std::time::Duration;

use futures::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_postgres::error::SqlState;

use super::Link;
use crate::failure::{Failure, Outcome, Refusal};

/// A message's tag and length.
const HEADER_BYTES: usize = 5;
/// The server cannot build a longer message.
const MAX_MESSAGE_BYTES: usize = (1 << 30) + HEADER_BYTES;
/// The signature, no flags and no extension.
pub const FILE_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub const FILE_TRAILER: &[u8] = b"\xff\xff";

const BUFFER_BYTES: usize = 1 << 20;
/// The server writes 8 kB at a time. A reader that keeps up pauses for this long, to take a few dozen writes at once.
const PAUSE: Duration = Duration::from_millis(1);
/// A small table is over before a pause would pay.
const BYTES_BEFORE_PAUSING: usize = 512 << 10;

pub struct CopyOut<'a> {
    link: &'a mut Link,
    buffer: Vec<u8>,
    /// How much of the buffer has been handed out.
    taken: usize,
    received: usize,
    should_pause: bool,
    has_begun: bool,
    has_ended: bool,
}

impl<'a> CopyOut<'a> {
    pub(super) async fn start(link: &'a mut Link, query: &str) -> Outcome<Self> {
        let statement = format!("COPY ({query}) TO STDOUT (FORMAT binary)\0");
        let length = u32::try_from(statement.len() + 4).map_err(|_| Failure::garbled())?;
        link.write_all(&[b"Q", &length.to_be_bytes()[..], statement.as_bytes()].concat()).await?;
        link.flush().await?;
        let buffer = Vec::with_capacity(BUFFER_BYTES);
        Ok(Self { link, buffer, taken: 0, received: 0, should_pause: false, has_begun: false, has_ended: false })
    }

    /// The rows that have arrived, which may be none, or `None` after the last. A row starts with its count of fields.
    pub async fn rows(&mut self) -> Outcome<Option<Vec<&[u8]>>> {
        if self.has_ended {
            return Ok(None);
        }
        self.receive().await?;
        let (mut rows, mut rest) = (Vec::new(), &self.buffer[..]);
        while let Some((message, after)) = message_bytes(rest)?.and_then(|bytes| rest.split_at_checked(bytes)) {
            rest = after;
            let mut body = &message[HEADER_BYTES..];
            match message[0] {
                b'd' => {
                    if !self.has_begun {
                        body = body.strip_prefix(FILE_HEADER).ok_or_else(Failure::garbled)?;
                        self.has_begun = true;
                    }
                    if !body.is_empty() && body != FILE_TRAILER {
                        rows.push(body);
                    }
                }
                b'E' => return Err(Failure::Server(refusal(body).without_values())),
                b'Z' if self.has_begun => self.has_ended = true,
                // The start and the end of the COPY, and notices.
                b'H' | b'c' | b'C' | b'N' | b'S' | b'A' => {}
                _ => return Err(Failure::garbled()),
            }
        }
        self.taken = self.buffer.len() - rest.len();
        Ok(Some(rows))
    }

    /// Waits for some bytes, and takes all that have come.
    async fn receive(&mut self) -> Outcome<()> {
        self.buffer.drain(..self.taken);
        self.taken = 0;
        // Room is made for a long row once, and given back after it.
        let room = message_bytes(&self.buffer)?.unwrap_or(0).max(BUFFER_BYTES);
        self.buffer.shrink_to(room);
        self.buffer.reserve_exact(room.saturating_sub(self.buffer.len()));
        if self.should_pause {
            tokio::time::sleep(PAUSE).await;
        }

        let before = self.buffer.len();
        if self.link.read_buf(&mut self.buffer).await? == 0 {
            return Err(Failure::lost("the server closed it"));
        }
        // An end or an error met here is met again on the next call, after the server's last words have been read.
        while self.buffer.len() < room && matches!(self.link.read_buf(&mut self.buffer).now_or_never(), Some(Ok(1..))) {
        }
        let arrived = self.buffer.len() - before;
        self.received += arrived;
        let is_muted = self.received > BYTES_BEFORE_PAUSING && self.link.mute()?;
        self.should_pause = is_muted && arrived < BUFFER_BYTES / 2 && self.buffer.len() < room;
        Ok(())
    }
}

/// The whole length of the first message, once its header has come.
#[inline]
fn message_bytes(bytes: &[u8]) -> Outcome<Option<usize>> {
    let Some(&[_tag, a, b, c, d]) = bytes.first_chunk() else { return Ok(None) };
    match (u32::from_be_bytes([a, b, c, d]) as usize).saturating_add(1) {
        length @ HEADER_BYTES..=MAX_MESSAGE_BYTES => Ok(Some(length)),
        _ => Err(Failure::garbled()),
    }
}

fn refusal(fields: &[u8]) -> Refusal {
    let field = |tag: u8| {
        let found = fields.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(&[tag]));
        String::from_utf8_lossy(found.unwrap_or_default()).into_owned()
    };
    Refusal { code: SqlState::from_code(&field(b'C')), message: field(b'M'), routine: field(b'R') }
}
