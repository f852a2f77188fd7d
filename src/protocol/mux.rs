//! Many byte streams on one link. Each has a window of its own, so one that is not read holds up no other.
//!
//! The other side is untrusted: all that it can make this side hold is bounded by the constants here.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};

use super::frame::{self, Frame, MAX_PAYLOAD, violation};
use super::greeting::READ_AHEAD;

pub(super) const FIRST_WINDOW: usize = 16 << 10;
const MAX_WINDOW: usize = 1 << 20;
/// By how much all windows together may grow.
const SPARE_WINDOW: usize = 16 << 20;
/// Counts against the window with each frame, so that many tiny ones cannot take more memory than a few large.
const FRAME_COST: usize = 128;
/// Open at once, of those that the guest has opened. Further ones are refused.
pub const MAX_GUEST_STREAMS: usize = 4096;
/// Streams take turns at this queue, so a short one keeps a command ahead of a download.
const QUEUED_FRAMES: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Guest = 0,
    Host = 1,
}

#[derive(Clone)]
pub struct Mux(Arc<Shared>);

struct Shared {
    side: Side,
    next_id: AtomicU32,
    outbox: mpsc::Sender<(u32, Frame)>,
    /// `None` once the link has ended.
    streams: Mutex<Option<BTreeMap<u32, watch::Sender<State>>>>,
    spare_window: Arc<Semaphore>,
}

#[derive(Default)]
struct State {
    inbox: VecDeque<Bytes>,
    /// What the other side may still send, and what this side may.
    allowance: usize,
    credit: usize,
    has_ended: bool,
    is_closed: bool,
}

/// It closes when both halves are dropped.
pub struct Stream {
    pub sender: Sender,
    pub receiver: Receiver,
}

struct Handle {
    mux: Mux,
    id: u32,
    state: watch::Sender<State>,
    slot: Option<OwnedSemaphorePermit>,
}

pub struct Sender(Arc<Handle>);

pub struct Receiver {
    handle: Arc<Handle>,
    /// The rest of the frame that is being read.
    current: Bytes,
    window: usize,
    ungranted: usize,
    growth: Vec<OwnedSemaphorePermit>,
}

impl Mux {
    /// The future carries the frames until the link ends. It hands each stream that the other side opens to `accept`.
    pub fn new(
        side: Side,
        (reader, writer): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
        accept: impl FnMut(&Mux, Stream),
    ) -> (Self, impl Future<Output = io::Result<()>>) {
        let (outbox, queued) = mpsc::channel(QUEUED_FRAMES);
        let mux = Self(Arc::new(Shared {
            side,
            next_id: AtomicU32::new(side as u32),
            outbox,
            streams: Mutex::new(Some(BTreeMap::new())),
            spare_window: Arc::new(Semaphore::new(SPARE_WINDOW)),
        }));
        (mux.clone(), async move {
            let ended = tokio::select! {
                ended = mux.read(BufReader::with_capacity(READ_AHEAD, reader), accept) => ended,
                ended = write(BufWriter::with_capacity(MAX_PAYLOAD / 2, writer), queued) => ended,
            };
            for state in mux.streams().take().into_iter().flat_map(BTreeMap::into_values) {
                state.send_modify(|state| state.is_closed = true);
            }
            ended
        })
    }

    pub async fn open(&self) -> io::Result<Stream> {
        let id = self.0.next_id.fetch_add(2, Ordering::Relaxed);
        let stream = self.register(id, None)?;
        self.put(id, Frame::Open).await.map(|()| stream)
    }

    pub async fn ended(&self) {
        self.0.outbox.closed().await;
    }

    fn streams(&self) -> MutexGuard<'_, Option<BTreeMap<u32, watch::Sender<State>>>> {
        self.0.streams.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn put(&self, id: u32, frame: Frame) -> io::Result<()> {
        self.0.outbox.send((id, frame)).await.map_err(|_| reset())
    }

    fn register(&self, id: u32, slot: Option<OwnedSemaphorePermit>) -> io::Result<Stream> {
        let state = watch::Sender::new(State { allowance: FIRST_WINDOW, credit: FIRST_WINDOW, ..State::default() });
        let mut streams = self.streams();
        let std::collections::btree_map::Entry::Vacant(entry) = streams.as_mut().ok_or_else(reset)?.entry(id) else {
            return Err(violation("the number of a stream that is open"));
        };
        entry.insert(state.clone());
        let handle = Arc::new(Handle { mux: self.clone(), id, state, slot });
        let (sender, current) = (Sender(handle.clone()), Bytes::new());
        Ok(Stream {
            sender,
            receiver: Receiver { handle, current, window: FIRST_WINDOW, ungranted: 0, growth: vec![] },
        })
    }

    async fn read(&self, mut link: impl AsyncRead + Unpin, mut accept: impl FnMut(&Mux, Stream)) -> io::Result<()> {
        let most = if self.0.side == Side::Host { MAX_GUEST_STREAMS } else { Semaphore::MAX_PERMITS };
        let slots = Arc::new(Semaphore::new(most));
        loop {
            match frame::read(&mut link).await? {
                (id, Frame::Open) if id % 2 == self.0.side as u32 => return Err(violation("a number of this side's")),
                (id, Frame::Open) => match slots.clone().try_acquire_owned() {
                    Ok(slot) => accept(self, self.register(id, Some(slot))?),
                    Err(_) => self.put(id, Frame::Close).await?,
                },
                (id, frame) => {
                    let mut outcome = Ok(());
                    // Frames may still come for a stream that this side has closed.
                    if let Some(state) = self.streams().as_ref().and_then(|streams| streams.get(&id)) {
                        state.send_modify(|state| outcome = state.take(frame));
                    }
                    outcome?;
                }
            }
        }
    }
}

async fn write(mut link: impl AsyncWrite + Unpin, mut queued: mpsc::Receiver<(u32, Frame)>) -> io::Result<()> {
    while let Some((id, frame)) = queued.recv().await {
        frame::write(&mut link, id, &frame).await?;
        if queued.is_empty() {
            link.flush().await?;
        }
    }
    Ok(())
}

impl State {
    fn take(&mut self, frame: Frame) -> io::Result<()> {
        match frame {
            Frame::Data(bytes) => {
                let left = self.allowance.checked_sub(bytes.len() + FRAME_COST).filter(|_| !self.has_ended);
                self.allowance = left.ok_or_else(|| violation("more than there was room for"))?;
                self.inbox.push_back(bytes);
            }
            Frame::Grant(amount) => self.credit = self.credit.saturating_add(amount as usize),
            Frame::End => self.has_ended = true,
            Frame::Open | Frame::Close => self.is_closed = true,
        }
        Ok(())
    }
}

impl Handle {
    async fn until(&self, holds: impl FnMut(&State) -> bool) {
        // It cannot fail while this handle holds the sender.
        let _ = self.state.subscribe().wait_for(holds).await;
    }

    /// For a change that nobody waits for.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut result = None;
        self.state.send_if_modified(|state| result.replace(change(state)).is_some());
        result.expect("the closure has run")
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.mux.streams().as_mut().map(|streams| streams.remove(&self.id));
        let (mux, id, slot) = (self.mux.clone(), self.id, self.slot.take());
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            // Until the other side reads this, the stream counts as open.
            runtime.spawn(async move { (mux.put(id, Frame::Close).await, drop(slot)) });
        }
    }
}

impl Sender {
    pub async fn send(&mut self, mut bytes: Bytes) -> io::Result<()> {
        while !bytes.is_empty() {
            self.room().await;
            let length = self.0.change(|state| {
                let length = (!state.is_closed).then(|| bytes.len().min(MAX_PAYLOAD).min(state.credit - FRAME_COST))?;
                state.credit -= length + FRAME_COST;
                Some(length)
            });
            self.0.mux.put(self.0.id, Frame::Data(bytes.split_to(length.ok_or_else(reset)?))).await?;
        }
        Ok(())
    }

    /// Returns once some bytes can be sent, with about how many, or once none ever can.
    pub async fn room(&self) -> usize {
        self.0.until(|state| state.is_closed || state.credit > FRAME_COST).await;
        self.0.change(|state| state.credit.saturating_sub(FRAME_COST).max(1))
    }

    pub async fn end(&mut self) -> io::Result<()> {
        self.0.mux.put(self.0.id, Frame::End).await
    }

    /// Returns once nothing more can be sent.
    pub async fn closed(&self) {
        self.0.until(|state| state.is_closed).await;
    }
}

impl Receiver {
    /// Up to `most` bytes, or `None` at the end. A stream that was closed without an end is an error.
    pub async fn receive(&mut self, most: usize) -> io::Result<Option<Bytes>> {
        if self.current.is_empty() {
            self.grant().await;
            self.handle.until(|state| !state.inbox.is_empty() || state.has_ended || state.is_closed).await;
            match self.handle.change(|state| state.inbox.pop_front().ok_or(state.has_ended)) {
                Ok(bytes) => self.current = bytes,
                Err(has_ended) => return if has_ended { Ok(None) } else { Err(reset()) },
            }
            self.ungranted += self.current.len() + FRAME_COST;
        }
        Ok(Some(self.current.split_to(most.min(self.current.len()))))
    }

    /// A window doubles for as long as it is used.
    async fn grant(&mut self) {
        if self.ungranted < self.window / 2 {
            return;
        }
        let (mut amount, mux) = (std::mem::take(&mut self.ungranted), &self.handle.mux);
        if self.window < MAX_WINDOW
            && let Ok(growth) = mux.0.spare_window.clone().try_acquire_many_owned(self.window as u32)
        {
            self.growth.push(growth);
            amount += self.window;
            self.window *= 2;
        }
        self.handle.change(|state| state.allowance += amount);
        // What has arrived can be read after the link has ended.
        let _ = mux.put(self.handle.id, Frame::Grant(amount as u32)).await;
    }
}

fn reset() -> io::Error {
    io::ErrorKind::ConnectionReset.into()
}
