//! Enqueued messages on their way to another queue.
//!
//! A part is the name of its encoding, a line feed, and an array of envelopes in JSON.

use serde::{Deserialize, Serialize};

use crate::catalog::parcels::{Label, Packed};
use crate::catalog::queues::Delivery;
use crate::change::lcr::{AnyData, Typed};
use crate::parcel::{self, MOST_TRANSACTIONS, PART_SIZE};
use crate::pg::blob::Blob;
use crate::pg::spi::{self, Sees, Sql};
use crate::pg::types::{TEXTOID, Type, XMLOID};
use crate::pg::wire::Encoding;
use crate::pg::{Error, Result, SqlState, memory, text, xact};
use crate::queue::message::Properties;
use crate::queue::{self, Queue, USING, writer};
use crate::rules::Client;
use crate::rules::message::Message;

#[derive(Serialize, Deserialize)]
struct Envelope {
    /// Whether it is the first of its transaction.
    is_first: bool,
    properties: Properties,
    /// The text of the queue's own type, unless that is anydata.
    payload: Option<AnyData>,
    is_anydata: bool,
}

fn convert<T: spi::FromRow>(
    sql: &'static str,
    value: &dyn crate::pg::datum::ToSql,
) -> Result<Option<T>> {
    Ok(spi::query(Sees::Transaction, Sql::Constant(sql), &[value])?.pop())
}

/// What the propagation's rules make of a payload. `None` if they do not take it.
fn judge(client: &Client, queue: &Queue, payload: &Blob) -> Result<Option<Option<AnyData>>> {
    let judge = |message| {
        client
            .judge(Message::Full(message), "sent")?
            .map(|(passed, _)| passed.into_full())
            .transpose()
    };
    if queue.holds_anydata() {
        return payload
            .to::<Option<AnyData>>()?
            .map_or(Ok(Some(None)), |message| Ok(judge(message)?.map(Some)));
    }
    let value = |text| {
        AnyData::Value(Typed { type_name: Type::plain(payload.type_oid()).to_string(), text })
    };
    let text: Option<String> = queue.convert(payload, TEXTOID)?.to()?;
    // Rules for tables see the record that a document describes.
    let has_rules = client.process.rule_set.or(client.process.negative_rule_set).is_some();
    let read = || convert::<Option<AnyData>>("SELECT cdc_streams.convert_xml_to_lcr($1)", payload);
    let record = match (has_rules && payload.type_oid() == XMLOID).then(|| xact::attempt(read)) {
        Some(Err(error)) if error.is_transient() => return Err(error),
        read => read.and_then(Result::ok).flatten().flatten(),
    };
    Ok(match record {
        None => judge(value(text))?,
        Some(record) => match judge(record.clone())? {
            Some(passed) if passed != record => Some(value(convert(
                "SELECT cdc_streams.convert_lcr_to_xml($1)::pg_catalog.text",
                &passed,
            )?)),
            passed => passed.map(|_| value(text)),
        },
    }
    .map(Some))
}

/// Takes the first transactions from the propagation's queue, and makes a parcel of what its rules
/// pass. Returns how many it took.
pub fn collect(client: &Client, store: &mut dyn FnMut(Packed) -> Result<()>) -> Result<usize> {
    let queue = queue::for_consumer(&client.process)?;
    let (mut envelopes, mut size, mut label) =
        (Vec::new(), 0, Label { is_mail: true, ..Label::default() });
    let mut flush = |envelopes: &mut Vec<String>, label: &mut Label| {
        let part =
            format!("{}\n[{}]", Encoding::here().name(), std::mem::take(envelopes).join(","));
        let label =
            std::mem::replace(label, Label { is_mail: true, continues: true, ..Label::default() });
        store(Packed { label, data: parcel::compress(&text::to_server(&part))? })
    };
    let mut count = 0;
    while count < MOST_TRANSACTIONS {
        let mut is_first = true;
        let is_taken =
            queue.take_transaction(&client.process.name, &mut |properties, payload| {
                let Some(payload) = memory::briefly(|| judge(client, &queue, &payload))? else {
                    return Ok(());
                };
                label.first_time.get_or_insert(properties.enqueued_at);
                label.transactions += i32::from(is_first);
                let is_first = std::mem::take(&mut is_first);
                let json = serde_json::to_string(&Envelope {
                    is_first,
                    properties,
                    payload,
                    is_anydata: queue.holds_anydata(),
                })?;
                size += json.len();
                envelopes.push(json);
                if size < PART_SIZE {
                    return Ok(());
                }
                size = 0;
                flush(&mut envelopes, &mut label)
            })?;
        if !is_taken {
            break;
        }
        count += 1;
    }
    if !envelopes.is_empty() {
        flush(&mut envelopes, &mut label)?;
    }
    Ok(count)
}

/// Enqueues the messages of a part.
pub(super) fn deliver(queue: &Queue, part: &[u8]) -> Result<()> {
    let bytes = parcel::decompress(part)?;
    let (name, json) =
        bytes.split_at(bytes.iter().position(|byte| *byte == b'\n').unwrap_or_default());
    let json = Encoding::named(&Encoding::here().read(name)?)?.read(json)?;
    let queue = queue::open(queue.id, USING)?;
    for Envelope { is_first, properties, payload, is_anydata } in
        serde_json::from_str::<Vec<_>>(&json)?
    {
        if is_first {
            writer::end_group()?;
        }
        memory::briefly(|| {
            let payload = match payload {
                _ if is_anydata && queue.holds_anydata() => Blob::of(&payload)?,
                Some(AnyData::Value(value)) if !is_anydata && !queue.holds_anydata() => {
                    queue.convert(&Blob::of(&value.text)?, queue.table.payload_type)?
                }
                _ => {
                    return Err(Error::new(
                        SqlState::ERRCODE_DATATYPE_MISMATCH,
                        format!(
                            "queue {} holds payloads of another type than its source",
                            queue.name
                        ),
                    )
                    .oracle(25215)
                    .hint("Give both queues the same payload type."));
                }
            };
            writer::enqueue(&queue, Delivery::Persistent, &[(properties, payload)])
        })?;
    }
    Ok(())
}
