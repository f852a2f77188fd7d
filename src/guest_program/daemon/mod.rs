//! Serving the host, as root: on the virtio port where there is one, else on the streams of an ssh session.

mod authority;
mod gateway;
mod hold;
mod network;
mod power;
mod processes;
mod programs;
mod routing;
mod run;
mod script;
mod services;
mod wake;
mod watch;

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::mpsc;

use super::descriptor::Descriptor;
use super::{profile, region, system_path, visit};
use crate::protocol::mux::{Mux, Side, Stream};
use crate::protocol::request::{Failure, Reply, Request};
use crate::protocol::{BUILD_FILE, greeting, message};

const TURN: &str = "/run/bothy-turn.lock";

/// For one link after another. A guest without the port is reached over ssh.
pub fn serve_port() -> io::Result<()> {
    let Some(path) = find_port() else { return Ok(()) };
    let (port, build) = (Arc::new(File::options().read(true).write(true).open(path)?), prepare()?);
    runtime()?.block_on(async {
        // Ends the link of a host that was talking to this program's predecessor.
        let mut knock = &greeting::PADDING[..];
        loop {
            let (waiting, build) = (port.clone(), build.clone());
            let greeted = blocking(move || {
                rustix::io::ioctl_fionbio(&waiting, false)?;
                // With no host there a read ends at once, but a write waits.
                (&*waiting).write_all(knock)?;
                greet(&waiting, &waiting, &build)
            });
            knock = b"\n";
            if greeted.await.is_ok() {
                let port = Descriptor::new(port.try_clone()?)?;
                serve(&port, &port).await;
            }
        }
    })
}

/// For one link.
pub fn serve_stdio() -> io::Result<()> {
    let input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    // sshd and this program then take turns less often.
    let _ = rustix::pipe::fcntl_setpipe_size(&input, 1 << 20);
    greet(&input, &output, &prepare()?)?;
    runtime()?.block_on(async {
        let mut working = serve(&Descriptor::new(input)?, &Descriptor::new(output)?).await;
        // Commands are ended, and disks thawed.
        working.recv().await;
        Ok(())
    })
}

fn find_port() -> Option<PathBuf> {
    let mut ports = std::fs::read_dir("/sys/class/virtio-ports").ok()?.flatten();
    let port = ports.find(|port| std::fs::read(port.path().join("name")).is_ok_and(|name| name == b"bothy\n"))?;
    Some(PathBuf::from("/dev").join(port.file_name()))
}

/// Returns the name of this build.
fn prepare() -> io::Result<String> {
    std::env::set_current_dir("/")?;
    rustix::process::umask(0o022.into());
    super::allow_open_files();
    // Only root may.
    let _ = std::fs::write("/proc/self/oom_score_adj", "-900");
    // After an installation that was cut short there is none, and the host installs it again.
    Ok(std::fs::read_to_string(system_path(BUILD_FILE)).unwrap_or_default().trim().to_owned())
}

fn runtime() -> io::Result<tokio::runtime::Runtime> {
    // A command may ask to die with its parent, which is the thread that started it.
    tokio::runtime::Builder::new_current_thread()
        .thread_keep_alive(std::time::Duration::from_secs(u32::MAX.into()))
        .enable_all()
        .build()
}

fn greet(input: &File, mut output: &File, build: &str) -> io::Result<()> {
    let token = greeting::await_hello(&mut BufReader::new(input))?;
    output.write_all(greeting::answer(&token, build).as_bytes())
}

/// Returns when the link ends. The channel closes once its requests have too.
async fn serve(input: &Descriptor, output: &Descriptor) -> mpsc::Receiver<()> {
    let (at_work, working) = mpsc::channel(1);
    let (_, link) = Mux::new(Side::Guest, (input, output), move |mux, stream| {
        let (at_work, attending) = (at_work.clone(), attend(mux.clone(), stream));
        tokio::spawn(async move { (attending.await, drop(at_work)) });
    });
    // However it ended, the host is gone.
    let _ = link.await;
    working
}

/// For work that starts, stops or holds the guest's programs. One whose host has given up may still be under way, and
/// over ssh in another process.
async fn in_turn(work: impl FnOnce() -> io::Result<()> + Send + 'static) -> io::Result<()> {
    blocking(move || {
        let turn = File::options().append(true).create(true).mode(0o600).open(system_path(TURN))?;
        let outcome = turn.lock().and_then(|()| work());
        // Closing is not enough: a child that was held before its program began has the file open too.
        outcome.and(turn.unlock())
    })
    .await
}

async fn attend(mux: Mux, mut stream: Stream) -> io::Result<()> {
    let request = stream.receiver.message(message::MAX_BYTES).await?;
    // The host's time goes on while a request waits for its turn.
    let asked = Instant::now();
    let outcome = match request {
        Request::Run(request) => return run::serve(request, stream).await,
        Request::Connect(port) => return network::connect(port, stream).await,
        Request::Freeze(freeze) => return power::while_frozen(stream, freeze).await,
        Request::Watch { anew_at, folders } => {
            return reply(&mut stream, blocking(move || watch::add(anew_at, &folders)).await).await;
        }
        Request::TakeChanges => return reply(&mut stream, blocking(watch::take).await).await,
        Request::AwaitChanges => watch::await_news(&mut stream).await,
        Request::Listen(address) => network::listen(address, mux).await,
        Request::Script(text) => blocking(move || script::run(&text)).await,
        Request::Wake(request) => {
            let woken = in_turn(move || wake::run(&request, asked)).await;
            // While the host sends the checkout, and not when the first command waits.
            woken.inspect(|()| drop(tokio::task::spawn_blocking(profile::read_ahead)))
        }
        Request::SetClock(now) => wake::set_clock(now),
        Request::SetRouting(routing) => blocking(move || routing::set(&routing)).await,
        Request::AddLocale(locale) => blocking(move || region::add_locale(&locale)).await,
        Request::Trust(certificate) => blocking(move || authority::trust(certificate.as_deref())).await,
        Request::AwaitSshd => {
            visit::note();
            blocking(wake::await_sshd).await
        }
        Request::Hold => in_turn(hold::begin).await,
        Request::Release(now) => in_turn(move || wake::set_clock(now + asked.elapsed()).and(hold::release())).await,
        Request::LaunchServices(specs) => in_turn(move || services::launch(&specs)).await,
        Request::EndServices(names) => in_turn(move || services::end(|name| names.contains(name))).await,
        Request::Flush => blocking(power::flush).await,
        Request::Park { units, ready } => in_turn(move || power::park(&units, &ready)).await,
        Request::PowerOff => blocking(power::power_off).await,
    };
    reply(&mut stream, outcome).await
}

async fn reply<T: serde::Serialize + Sync>(stream: &mut Stream, outcome: io::Result<T>) -> io::Result<()> {
    let reply: Reply<T> = outcome.map_err(|error| Failure { message: error.to_string() });
    stream.sender.send_message(&reply).await
}

/// For all that touches a disk, which may be frozen, or a mount that hangs.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Spares the disk a file that would not change. Says whether it did.
fn write_if_changed(path: &str, text: &str) -> io::Result<bool> {
    let differs = std::fs::read(path).ok().is_none_or(|old| old != text.as_bytes());
    if differs { fs_err::write(path, text).map(|()| true) } else { Ok(false) }
}

fn remove_if_present(path: &str) -> io::Result<bool> {
    if std::fs::exists(path)? { fs_err::remove_file(path).map(|()| true) } else { Ok(false) }
}
