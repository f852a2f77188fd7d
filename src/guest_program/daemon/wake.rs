//! Giving a started guest its own identity and its data disk.
//!
//! Clones of saved memory wake as twins, so the user's key is put in place last. In the usual case no program starts.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use rustix::mount::MountFlags;
use rustix::process::{Pid, Signal};
use rustix::time::{ClockId, clock_settime};

use super::{authority, hold, power, programs, remove_if_present, routing, script, write_if_changed};
use crate::guest_program::{kernel, region};
use crate::protocol::request::{Disks, Identity, Wake};

pub const USER_KEYS: &str = "/run/bothy/keys/dev";
const MANAGER_KEYS: &str = "/etc/bothy/keys/bothy";
const HOST_KEY: &str = "/etc/ssh/ssh_host_ed25519_key";
/// Is there while sshd may serve with an earlier host key. Few VMs are ever reached by ssh, so it is reloaded late.
const SSHD_IS_STALE: &str = "/run/bothy/sshd-is-stale";
const SSHD_PID: &str = "/run/sshd.pid";
const SSHD_LIMIT: Duration = Duration::from_secs(120);

pub fn run(wake: &Wake, asked: Instant) -> io::Result<()> {
    power::thaw();
    let is_a_copy = || fs_err::read_to_string("/etc/machine-id").map(|id| id.trim() != wake.identity.machine_id);
    if hold::has_lapsed() && !wake.ends_programs && is_a_copy()? {
        return Err(io::Error::other("its programs have run before it had its own identity"));
    }
    let lock = || match std::fs::exists("/etc/bothy/locked")? == wake.locked {
        true => Ok(()),
        false => script::run(&wake.lock_script),
    };
    std::thread::scope(|scope| {
        let disks = scope.spawn(|| mount_disks(&wake.disks, wake.locked).and_then(|()| lock()));
        set_identity(&wake.identity)?;
        // Not before: systemd takes a processor to think about it.
        set_clock(wake.now + asked.elapsed())?;
        routing::set(&wake.routing)?;
        if wake.ends_programs { programs::kill(&wake.services) } else { hold::release() }?;
        wake.region.iter().try_for_each(region::set)?;
        if wake.identity.depends_on_ssh {
            await_sshd()?;
        }
        disks.join().map_err(|_| io::Error::other("the guest program has a fault"))?
    })?;
    wake.scripts.iter().try_for_each(|text| script::run(text))?;
    authority::trust(wake.authority.as_deref())?;
    wake.services.chunks(1).try_for_each(|unit| script::units("start", unit))?;
    programs::start_what_a_boot_would()?;
    fs_err::write(USER_KEYS, format!("{}\n", wake.identity.user_key))
}

pub fn set_clock(now: SystemTime) -> io::Result<()> {
    let now = now.duration_since(SystemTime::UNIX_EPOCH).map_err(io::Error::other)?;
    Ok(clock_settime(ClockId::Realtime, now.try_into().map_err(io::Error::other)?)?)
}

fn set_identity(identity: &Identity) -> io::Result<()> {
    fs_err::write("/dev/urandom", identity.entropy)?;
    kernel::reseed()?;
    let (id, name) = (format!("{}\n", identity.machine_id), format!("{}\n", identity.hostname));
    // It may be systemd's read-only mount of the second.
    write_if_changed("/etc/machine-id", &id).or_else(|_| write_if_changed("/run/machine-id", &id))?;
    rustix::system::sethostname(identity.hostname.as_bytes())?;
    write_if_changed("/etc/hostname", &name)?;
    routing::replace_hosts(|line| line.starts_with("127.0.1.1"), &format!("127.0.1.1 {name}"))?;

    if std::fs::read(HOST_KEY).ok().is_none_or(|key| key != identity.host_private_key.as_bytes()) {
        fs_err::write(SSHD_IS_STALE, "")?;
        fs_err::write(format!("{HOST_KEY}.pub"), format!("{}\n", identity.host_public_key))?;
        replace(HOST_KEY, &identity.host_private_key, 0o600, identity.depends_on_ssh)?;
    }
    if std::fs::read(MANAGER_KEYS).ok().is_none_or(|keys| keys != identity.manager_keys.as_bytes()) {
        replace(MANAGER_KEYS, &identity.manager_keys, 0o644, identity.depends_on_ssh)?;
    }
    Ok(())
}

/// A power cut leaves the old file or the new.
fn replace(path: &str, text: &str, mode: u32, must_last: bool) -> io::Result<()> {
    use fs_err::os::unix::fs::OpenOptionsExt;

    let fresh = format!("{path}.new");
    let mut file = fs_err::OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(&fresh)?;
    io::Write::write_all(&mut file, text.as_bytes())?;
    fs_err::rename(fresh, path)?;
    if must_last { file.sync_all() } else { Ok(()) }
}

pub fn await_sshd() -> io::Result<()> {
    static ONLY_ONE: Mutex<()> = Mutex::new(());
    let _only_one = ONLY_ONE.lock().unwrap_or_else(PoisonError::into_inner);
    let sshd = listening_sshd()?;
    if std::fs::exists(SSHD_IS_STALE)? {
        // It writes this file again once it listens with the new key.
        fs_err::write(SSHD_PID, "")?;
        rustix::process::kill_process(sshd, Signal::HUP)?;
        listening_sshd()?;
        remove_if_present(SSHD_IS_STALE)?;
    }
    Ok(())
}

pub fn sshd() -> Option<Pid> {
    Pid::from_raw(std::fs::read_to_string(SSHD_PID).ok()?.strip_suffix('\n')?.parse().ok()?)
}

fn listening_sshd() -> io::Result<Pid> {
    let began = Instant::now();
    while began.elapsed() < SSHD_LIMIT {
        if let Some(pid) = sshd() {
            return Ok(pid);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    Err(io::Error::other("the VM's sshd does not listen"))
}

pub fn has_data_disk() -> io::Result<bool> {
    Ok(fs_err::metadata("/home")?.dev() != fs_err::metadata("/")?.dev())
}

fn mount_disks(disks: &Disks, locked: bool) -> io::Result<()> {
    if !has_data_disk()? {
        disks.format_script.iter().try_for_each(|text| script::run(text))?;
        let guarded = if locked { MountFlags::NOSUID | MountFlags::NODEV } else { MountFlags::empty() };
        // A fresh disk reads as zeros, so there is no need to write them.
        rustix::mount::mount("/dev/vdb", "/home", "ext4", MountFlags::NOATIME | guarded, c"noinit_itable,discard")
            .map_err(|error| io::Error::other(format!("cannot mount the data disk: {error}")))?;
    }
    // So that the host regains what is deleted there.
    if !fs_err::read_to_string("/proc/self/mounts")?
        .lines()
        .any(|line| line.contains(" / ") && line.contains("discard"))
    {
        kernel::reconfigure("/", Some("discard"))?;
    }
    let fits =
        |disk: &str, note: &str| std::fs::read(format!("/sys/block/{disk}/size")).ok() == std::fs::read(note).ok();
    let is_settled = !disks.always_fit
        && std::fs::exists("/home/dev")?
        && fits("vdb", "/home/.bothy/sectors")
        && fits("vda", "/var/lib/bothy/sectors");
    if is_settled { Ok(()) } else { script::run(&disks.fit_script) }
}
