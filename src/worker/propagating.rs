//! The worker of a propagation. It holds no lock of the propagation's while it waits for the
//! destination, so that holds nobody up.

use std::time::{Duration, Instant};

use super::delivery::BUSY_PAUSE;
use super::shared::{self, Seat};
use super::{consuming, duty};
use crate::catalog::parcels::{self, Mark, Packed, Stored};
use crate::catalog::processes::{self, Kind};
use crate::catalog::{paths, sets, trails};
use crate::parcel::{PartBuilder, Unpacker};
use crate::pg::lock::Mode;
use crate::pg::{Error, Result, SqlState, Timestamp, memory, process, spi, wal, xact};
use crate::propagation::instantiation::Instantiation;
use crate::propagation::{Action, Destination, Report, mail};
use crate::queue;
use crate::rules::Client;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
/// How many bytes go in one call.
const CALL_SIZE: i64 = 1 << 20;

pub(super) fn work(seat: &Seat) -> Result<()> {
    let load = || {
        seat.set_fresh();
        spi::at_one_moment(|| consuming::own_process(seat, 0)?.map(Client::load).transpose())
    };
    let Some(client) = xact::run(load)? else { return Ok(()) };
    let destination = xact::run(|| Destination::of(&client.process))?;
    let mut sender =
        Sender { seat, client, destination, unpacker: Unpacker::default(), last: None };
    loop {
        while xact::run(|| sender.instantiate())? {}
        process::report_activity(&format!("sending for {}", sender.client.process));
        if !xact::run(|| sender.resume())? {
            return Ok(());
        }
        let mut last_beat: Option<Instant> = None;
        let mut has_old_problem = true;
        while !seat.is_stale() {
            process::reload_settings();
            seat.set_listening(true);
            let mut is_busy = xact::run(|| sender.collect())? | xact::run(|| sender.send())?;
            if std::mem::take(&mut has_old_problem) {
                xact::run(|| sets::clear_failures(seat.set()))?;
            }
            if is_busy && sender.client.process.address()?.link.is_none() {
                shared::tell_others_of_commit();
            }
            if last_beat.is_none_or(|last| last.elapsed() >= HEARTBEAT_INTERVAL) {
                (last_beat, is_busy) = (Some(Instant::now()), true);
                xact::run(|| sender.beat())?;
            }
            if !is_busy {
                consuming::rest();
            }
        }
        let Some(client) = xact::run(load)? else { return Ok(()) };
        (sender.client, sender.unpacker) = (client, Unpacker::default());
    }
}

struct Sender<'a> {
    seat: &'a Seat,
    client: Client,
    destination: Destination,
    unpacker: Unpacker,
    /// The last parcel that the destination has.
    last: Option<Mark>,
}

impl Sender<'_> {
    fn id(&self) -> i32 {
        self.client.process.id
    }

    /// Returns whether there was anything to do.
    fn instantiate(&mut self) -> Result<bool> {
        let Some((id, request)) = paths::next_instantiation::<Instantiation>(self.id())? else {
            return Ok(false);
        };
        // One that is newer than our rules comes with a change to them.
        let Some(process) = consuming::own_process(self.seat, 0)? else { return Ok(false) };
        process::report_activity(&format!("instantiating for {process}"));
        // What commits before a new capture has its slot must be in the load.
        for other in processes::of_queue(process.queue_id)? {
            if other.kind == Kind::Capture && duty::is_starting(&sets::get(other.id)?)? {
                process::wait(BUSY_PAUSE);
                return Ok(true);
            }
        }
        let go_on =
            || match !self.seat.is_stale() || consuming::own_process(self.seat, 0)?.is_some() {
                true => Ok(()),
                false => Err(Error::new(
                    SqlState::ERRCODE_QUERY_CANCELED,
                    "the propagation has been stopped",
                )),
            };
        await_durability();
        request.run(id, &Client::load(process)?, &mut self.destination, &go_on)?;
        paths::remove_instantiation(self.id(), id).map(|()| true)
    }

    /// Finds out where the destination is. Returns false if that has stopped the propagation.
    fn resume(&mut self) -> Result<bool> {
        self.last = self.destination.report()?.last;
        match self.last {
            last if last == paths::confirmed(self.id())? => Ok(true),
            Some(last) if parcels::has(self.id(), last)? => self.confirm(last).map(|()| true),
            _ if consuming::own_process(self.seat, 0)?.is_none() => Ok(false),
            _ => {
                let error = Error::wrong_state("the destination is not where this propagation left it, so changes are missing")
                    .detail("One of the two has been restored or has failed over, or the queue there has been made anew.");
                let remedy = "Drop the propagation, create it again, and instantiate or converge its tables. If only the link is wrong, mend that.";
                processes::abort(&self.client.process, &error, remedy).map(|()| false)
            }
        }
    }

    fn confirm(&mut self, last: Mark) -> Result<()> {
        parcels::remove_through(self.id(), last.number)?;
        paths::confirm(self.id(), last)
    }

    /// Makes a parcel of enqueued messages. Returns whether there were any.
    fn collect(&mut self) -> Result<bool> {
        let process = &self.client.process;
        if !sets::key(process.id).try_lock(Mode::Share)
            || self.seat.is_stale()
            || !queue::get(process.queue_id)?.has_messages(&process.name)?
        {
            return Ok(false);
        }
        parcels::lock_lane(process.id);
        let mut last = (0, 0);
        let mut store = |part| parcels::add(&[process.id.into()], &mut last, &part);
        Ok(xact::with_snapshot(|| mail::collect(&self.client, &mut store))? > 0)
    }

    /// What the rules make of a part.
    fn filter(&mut self, packed: Packed) -> Result<Packed> {
        if packed.label.is_mail {
            return Ok(packed);
        }
        let (client, part) = (&self.client, self.unpacker.open(&packed.data)?);
        if part.outlines().try_fold(!part.has_full, |all, outline| {
            Ok::<_, Error>(all && client.passes_unchanged(outline)?)
        })? {
            return Ok(packed);
        }
        let mut builder = PartBuilder::default();
        for (index, transaction) in part.transactions.iter().enumerate() {
            part.replay(index, &mut |message| {
                client.judge(message, "sent")?.map_or(Ok(()), |(passed, _)| builder.push(passed))
            })?;
            // One by itself may go on in other parts.
            if builder.has_open_entries() || part.transactions.len() == 1 {
                builder.close(transaction);
            }
        }
        builder.take(packed.label.continues)
    }

    /// Sends some whole parcels in one transaction of the destination's. Returns whether there were any.
    fn send(&mut self) -> Result<bool> {
        let id = self.id();
        let after = |place| memory::briefly(|| parcels::parts_after(id, place, CALL_SIZE));
        let mut stored = after((self.last.map_or(0, |last| last.number), i32::MAX))?;
        if stored.is_empty() || self.seat.is_stale() {
            return Ok(false);
        }
        await_durability();
        let mut is_begun = false;
        while let Some(&Stored { mark, part, .. }) = stored.last() {
            let mut rest = memory::briefly(|| parcels::parts_after(id, (mark.number, part), 1))?;
            rest.retain(|next| next.mark.number == mark.number);
            if !rest.is_empty() && !std::mem::replace(&mut is_begun, true) {
                self.destination.control("BEGIN")?;
            }
            let (mut parts, mut data) = (Vec::new(), Vec::new());
            for Stored { packed, .. } in stored {
                let packed = memory::briefly(|| xact::with_snapshot(|| self.filter(packed)))?;
                if packed.label.transactions > 0 || packed.label.is_mail {
                    data.extend_from_slice(&packed.data);
                    parts.push((packed.label, packed.data.len()));
                }
            }
            self.destination
                .ask::<()>(Action::Deliver { previous: self.last, last: mark, parts }, &data)?;
            self.last = Some(mark);
            stored = if rest.is_empty() { rest } else { after((mark.number, part))? };
            stored.retain(|next| next.mark.number == mark.number);
        }
        if is_begun {
            self.destination.control("COMMIT")?;
        }
        self.last.map_or(Ok(()), |last| self.confirm(last)).map(|()| true)
    }

    /// Tells the destination how far it has been sent, and records how far it has applied.
    fn beat(&mut self) -> Result<()> {
        let process = &self.client.process;
        // In the order in which changes move on.
        let (mut sent, is_idle) = (Timestamp::now(), !parcels::exist(process.id)?);
        for capture in processes::of_queue(process.queue_id)?
            .iter()
            .filter(|other| other.kind == Kind::Capture)
        {
            let seat = shared::find_seat(capture.id, sets::get(capture.id)?.slot_id);
            if let Some(seat) = seat.filter(|_| is_idle) {
                ask_for_news(seat, sent);
            }
            let saved = sets::progress(capture.id, spi::Sees::Latest)?.complete_at;
            sent = sent.min(seat.and_then(|seat| seat.pace().1).or(saved).unwrap_or(sent));
        }
        sent = sent.min(parcels::oldest(process.id)?.map_or(sent, |(_, committed)| committed));
        let Report { applies, trail, .. } =
            self.destination.ask(Action::Report(Some(sent)), &[])?;
        if trail.as_array().is_some_and(|entries| !entries.is_empty()) {
            trails::add(process.user, &trail)?;
        }
        let applied =
            applies.iter().filter_map(|apply| apply.first_time).fold(sent, Timestamp::min);
        paths::save_heartbeat(process.id, applied, &applies)
    }
}

/// A capture that sleeps knows only that it was complete when it fell asleep.
fn ask_for_news(capture: &Seat, since: Timestamp) {
    const PATIENCE: Duration = Duration::from_millis(50);
    let began = Instant::now();
    while capture.pace().1 < Some(since) && began.elapsed() < PATIENCE {
        capture.wake();
        process::wait(PATIENCE / 25);
    }
}

/// The destination must not get what a crash or a failover here would undo.
fn await_durability() {
    let end = wal::end();
    wal::flush(end);
    while !wal::is_durable(end) {
        process::wait(BUSY_PAUSE);
    }
}
