//! Serving one run of a program: its streams, its signals and its end.

mod start;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Mutex, mpsc};

use self::start::Started;
use super::{blocking, processes, watch};
use crate::guest_program::descriptor::Descriptor;
use crate::guest_program::{kernel, spawn};
use crate::protocol::mux::{Receiver, Sender, Stream};
use crate::protocol::run::{Control, Event, Exit, INPUT_WINDOW, Program, Run};
use crate::protocol::stream::next_read_size;

/// For a program to tidy up after its host has gone.
const HANG_UP_GRACE: Duration = Duration::from_secs(3);
/// More than a pipe or a terminal holds. What a background process writes after that is not waited for.
const LAST_READS: usize = 32;
const KILLED: u8 = 128 + 9;

type Announce = fn(usize) -> Event;

pub async fn serve(request: Run, Stream { sender, mut receiver }: Stream) -> io::Result<()> {
    let is_tool = matches!(request.program, Program::Tool(_));
    let (sender, began) = (Mutex::new(sender), processes::uptime());
    let Started { child: session, input, outputs, has_terminal, notice } =
        match blocking(|| start::start(request)).await {
            Ok(started) => started,
            Err(error) => {
                send(&sender, Event::Stderr, format!("{error}\n").into()).await?;
                return sender.lock().await.send_message(&Event::Exit(Exit::with(1))).await;
            }
        };
    let input = Descriptor::new(input)?;
    let exit = kernel::watch(pidfd_open(session, PidfdFlags::empty())?)?;
    let outputs = outputs.into_iter().map(Descriptor::new).collect::<io::Result<Vec<_>>>()?;
    let (was_signalled, (queue, queued)) = (AtomicBool::new(false), mpsc::unbounded_channel());

    let mut queue = Some(queue);
    let terminal = outputs.first().filter(|_| has_terminal);
    let relay = async {
        send(&sender, Event::Stderr, notice.into()).await?;
        let stderr = async {
            match outputs.get(1) {
                Some(stderr) => relay(stderr, Event::Stderr, &exit, &sender).await,
                None => Ok(()),
            }
        };
        tokio::try_join!(relay(&outputs[0], Event::Stdout, &exit, &sender), stderr)?;
        exit.readable().await.map(drop)
    };
    let host_is_gone = async {
        let _ = obey(&mut receiver, &mut queue, (session, &was_signalled), terminal).await;
        // Before its input closes, which would pass for the whole of it. A tool's input marks its own end.
        if !is_tool {
            let _ = rustix::process::kill_process_group(session, Signal::HUP);
        }
    };
    let has_exited = tokio::select! {
        biased;
        () = host_is_gone => false,
        never = async { (feed(input, queued, &sender).await, std::future::pending().await).1 } => never,
        relayed = relay => relayed.is_ok(),
    };

    // Until it is reaped, its number is its session's alone.
    if !has_exited || was_signalled.into_inner() {
        blocking(move || {
            processes::end(|| processes::in_session(session), Signal::HUP, HANG_UP_GRACE);
            Ok(())
        })
        .await?;
    }
    drop(exit.readable().await?);
    let code = spawn::reap(session)?;
    let out_of_memory = code == KILLED && processes::memory_ran_out_since(began);
    let mut sender = sender.into_inner();
    sender.send_message(&Event::Exit(Exit { code, out_of_memory, has_changes: watch::has_news() })).await?;
    // A broken pipe would end what it has left running.
    for output in outputs.into_iter().filter(|output| !has_terminal && output.has_writer()) {
        tokio::spawn(async move { tokio::io::copy(&mut &output, &mut tokio::io::sink()).await });
    }
    Ok(())
}

/// Returns only when the host has gone.
async fn obey(
    host: &mut Receiver,
    queue: &mut Option<mpsc::UnboundedSender<Bytes>>,
    (session, was_signalled): (Pid, &AtomicBool),
    terminal: Option<&Descriptor>,
) -> io::Result<()> {
    loop {
        match host.message(64).await? {
            Control::Input(mut left) => {
                while left > 0 {
                    let bytes = host.receive(left).await?.ok_or(io::ErrorKind::UnexpectedEof)?;
                    left -= bytes.len();
                    // The program may have closed its input.
                    queue.iter().for_each(|queue| drop(queue.send(bytes.clone())));
                }
            }
            Control::EndInput => *queue = None,
            Control::Resize(size) => terminal.iter().try_for_each(|terminal| start::resize(terminal.file(), size))?,
            Control::Signal(signal) => {
                was_signalled.store(true, Ordering::Relaxed);
                let signal = Signal::from_named_raw(signal as i32).unwrap_or(Signal::TERM);
                // As a terminal does. The program may have just ended.
                let _ = rustix::process::kill_process_group(session, signal);
            }
        }
    }
}

async fn feed(input: Descriptor, mut queued: mpsc::UnboundedReceiver<Bytes>, host: &Mutex<Sender>) -> io::Result<()> {
    let mut taken = 0;
    while let Some(bytes) = queued.recv().await {
        (&input).write_all(&bytes).await?;
        taken += bytes.len();
        if taken >= INPUT_WINDOW / 4 {
            host.lock().await.send_message(&Event::Took(std::mem::take(&mut taken))).await?;
        }
    }
    Ok(())
}

/// Ends with the program, and not with its output, which a background process may hold open.
async fn relay(
    mut output: &Descriptor,
    announce: Announce,
    exit: &AsyncFd<std::os::fd::OwnedFd>,
    host: &Mutex<Sender>,
) -> io::Result<()> {
    let mut count = 0;
    loop {
        let mut bytes = Vec::with_capacity(next_read_size(count));
        count = tokio::select! {
            biased;
            _ = exit.readable() => break,
            count = output.read_buf(&mut bytes) => count?,
        };
        if count == 0 {
            return Ok(());
        }
        send(host, announce, bytes).await?;
    }
    let rest = std::iter::repeat_with(|| output.read_now(64 << 10)).take(LAST_READS);
    for bytes in rest.take_while(|bytes| !bytes.is_empty()) {
        send(host, announce, bytes).await?;
    }
    Ok(())
}

async fn send(host: &Mutex<Sender>, announce: Announce, bytes: Vec<u8>) -> io::Result<()> {
    if bytes.is_empty() {
        return Ok(());
    }
    let mut host = host.lock().await;
    host.send_message(&announce(bytes.len())).await?;
    host.send(bytes.into()).await
}
