//! The messages of streaming replication and of `pgoutput`, version 2.

use bytes::{Buf, BufMut, TryGetError};

use crate::pg::wire::Sent;
use crate::pg::xact::Xid;
use crate::pg::{Error, Lsn, Oid, Result, SqlState, Timestamp, text};

impl From<TryGetError> for Error {
    fn from(_: TryGetError) -> Self {
        malformed()
    }
}

fn malformed() -> Error {
    Error::new(SqlState::ERRCODE_PROTOCOL_VIOLATION, "the source sent a malformed message")
}

pub struct Attribute {
    pub name: String,
    pub is_key: bool,
    pub type_oid: Oid,
    pub modifier: i32,
}

pub struct Relation {
    pub oid: Oid,
    pub name: text::QualifiedName,
    pub logs_whole_rows: bool,
    pub attributes: Vec<Attribute>,
}

/// What a row change has of the old row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Old {
    /// It is an insert.
    NotNeeded,
    Missing,
    Whole,
}

pub enum Message<'a> {
    Keepalive {
        position: Lsn,
        wants_reply: bool,
    },
    Begin(Xid),
    StreamStart(Xid),
    StreamStop,
    /// Without an id, of the transaction that began last.
    Commit {
        xid: Option<Xid>,
        position: Lsn,
        end: Lsn,
        time: Timestamp,
    },
    Abort {
        top: Xid,
        sub: Xid,
    },
    Type {
        oid: Oid,
        name: text::QualifiedName,
    },
    Relation(Relation),
    /// The values are in the caller's buffers.
    Row {
        table: Oid,
        old: Old,
        has_new: bool,
    },
    Truncate(Vec<Oid>),
    Logical {
        prefix: String,
        content: &'a [u8],
    },
    Other,
}

fn take<'a>(data: &mut &'a [u8], length: usize) -> Result<&'a [u8]> {
    data.split_off(..length).ok_or_else(malformed)
}

fn counted<'a>(data: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = data.try_get_u32()?;
    take(data, length as usize)
}

fn string(data: &mut &[u8]) -> Result<String> {
    let length = data.iter().position(|byte| *byte == 0).ok_or_else(malformed)?;
    Ok(text::from_server(&take(data, length + 1)?[..length]))
}

fn name(data: &mut &[u8]) -> Result<text::QualifiedName> {
    let schema = Some(string(data)?).filter(|schema| !schema.is_empty());
    Ok(text::QualifiedName {
        schema: schema.unwrap_or_else(|| "pg_catalog".to_owned()),
        name: string(data)?,
    })
}

fn values<'a>(data: &mut &'a [u8], into: &mut Vec<Sent<'a>>) -> Result<()> {
    for _ in 0..data.try_get_u16()? {
        into.push(match data.try_get_u8()? {
            b'n' => Sent::Null,
            b'u' => Sent::Unchanged,
            b't' => Sent::Text(counted(data)?),
            b'b' => Sent::Binary(counted(data)?),
            _ => return Err(malformed()),
        });
    }
    Ok(())
}

/// Returns the message, and inside a stream block the subtransaction that it is from.
pub fn parse<'a>(
    mut data: &'a [u8],
    is_streaming: bool,
    [old, new]: &mut [Vec<Sent<'a>>; 2],
) -> Result<(Message<'a>, Option<Xid>)> {
    let data = &mut data;
    if data.try_get_u8()? == b'k' {
        let position = Lsn(data.try_get_u64()?);
        take(data, 8)?;
        return Ok((Message::Keepalive { position, wants_reply: data.try_get_u8()? != 0 }, None));
    }
    // Two positions and a time, which the messages inside make needless.
    take(data, 24)?;
    let kind = data.try_get_u8()?;
    let sub =
        (is_streaming && b"YRIUDTM".contains(&kind)).then(|| data.try_get_u32()).transpose()?;
    let message = match kind {
        b'B' => {
            take(data, 16)?;
            Message::Begin(data.try_get_u32()?)
        }
        b'S' => Message::StreamStart(data.try_get_u32()?),
        b'E' => Message::StreamStop,
        b'C' | b'c' => {
            let xid = (kind == b'c').then(|| data.try_get_u32()).transpose()?;
            take(data, 1)?;
            let (position, end) = (Lsn(data.try_get_u64()?), Lsn(data.try_get_u64()?));
            Message::Commit { xid, position, end, time: Timestamp(data.try_get_i64()?) }
        }
        b'A' => Message::Abort { top: data.try_get_u32()?, sub: data.try_get_u32()? },
        b'Y' => Message::Type { oid: data.try_get_u32()?.into(), name: name(data)? },
        b'R' => {
            let (oid, name, identity) =
                (data.try_get_u32()?.into(), name(data)?, data.try_get_u8()?);
            let attributes = (0..data.try_get_u16()?).map(|_| {
                let (is_key, name) = (data.try_get_u8()? & 1 != 0, string(data)?);
                Ok(Attribute {
                    name,
                    is_key,
                    type_oid: data.try_get_u32()?.into(),
                    modifier: data.try_get_i32()?,
                })
            });
            Message::Relation(Relation {
                oid,
                name,
                logs_whole_rows: identity == b'f',
                attributes: attributes.collect::<Result<_>>()?,
            })
        }
        b'I' | b'U' | b'D' => {
            let table = data.try_get_u32()?.into();
            let mut has_old = if kind == b'I' { Old::NotNeeded } else { Old::Missing };
            while let Ok(image) = data.try_get_u8() {
                has_old = if image == b'O' { Old::Whole } else { has_old };
                values(data, if image == b'N' { new } else { old })?;
            }
            Message::Row { table, old: has_old, has_new: kind != b'D' }
        }
        b'T' => {
            let count = data.try_get_u32()?;
            take(data, 1)?;
            Message::Truncate(
                (0..count).map(|_| Ok(data.try_get_u32()?.into())).collect::<Result<_>>()?,
            )
        }
        b'M' if data.try_get_u8()? & 1 != 0 => {
            take(data, 8)?;
            Message::Logical { prefix: string(data)?, content: counted(data)? }
        }
        _ => Message::Other,
    };
    Ok((message, sub))
}

/// Tells the source that it can let go of everything before `confirmed`.
pub fn status(confirmed: Lsn, wants_reply: bool) -> Vec<u8> {
    let mut message = vec![b'r'];
    (0..3).for_each(|_| message.put_u64(confirmed.0));
    message.put_i64(Timestamp::now().0);
    message.put_u8(wants_reply.into());
    message
}

/// The values in one message of a binary COPY. `None` after the last row. `is_text` tells the
/// columns that were cast to text.
pub fn copied_row<'a>(mut data: &'a [u8], is_text: &[bool]) -> Result<Option<Vec<Sent<'a>>>> {
    const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
    data = data.strip_prefix(HEADER).unwrap_or(data);
    if data.try_get_i16()? < 0 {
        return Ok(None);
    }
    let value = |is_text: &bool| match usize::try_from(data.try_get_i32()?) {
        Err(_) => Ok(Sent::Null),
        Ok(length) => take(&mut data, length).map(if *is_text { Sent::Text } else { Sent::Binary }),
    };
    is_text.iter().map(value).collect::<Result<_>>().map(Some)
}
