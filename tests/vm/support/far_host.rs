//! A named host: a real sshd on loopback, whose logins get a home and a state folder of their own.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use super::command::Running;
use super::{Cmd, Scenario, backend, eventually, is_alive, on_lima, read, write};

pub const FAR: &str = "big";

pub struct FarHost {
    /// What bothy keeps there for this client.
    pub home: PathBuf,
    /// What the way there and back takes.
    pub round_trip: Arc<Mutex<Duration>>,
    tether_pid: PathBuf,
    _sshd: Running,
}

impl FarHost {
    /// Moves the scenario to an empty home. The host gets the images that the shared one has, and its variables.
    pub fn add(scenario: Scenario, images: &[&str]) -> (Scenario, Self) {
        let mut scenario = scenario.on_a_copy_of_the_cache(images);
        let (account, keys) = (scenario.home.join("account"), scenario.dir.join("ssh"));
        std::fs::rename(scenario.state(), scenario.home.join("cache")).unwrap();
        let variables = scenario.variables.iter().map(|(name, value)| format!(" \"{name}={}\"", value.display()));
        let (variables, round_trip) = (String::from_iter(variables), Arc::default());
        write(
            account.join("config.yaml"),
            format!("accel: {}\nbackend: {}\nrefresh_days: 0\n", Scenario::accelerator(), backend()),
        );
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port();
        let (folder, path) = (keys.display(), std::env::var("PATH").unwrap());
        write(
            keys.join("sshd_config"),
            format!(
                "ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nPidFile none
                StrictModes no\nSetEnv HOME={folder} \"BOTHY_HOME={}\" \"PATH={folder}/path\"{variables}\n",
                account.display()
            ),
        );
        // Its PATH has all that this one has, but for bothy.
        let link_programs =
            r#"mkdir path; IFS=:; for folder in $PATH; do cp -sn "$folder"/* path || true; done; rm -f path/bothy"#;
        let make_keys = "for key in host user; do ssh-keygen -qt ed25519 -N '' -f $key; done";
        Cmd::new("sh").dir(&keys).env("PATH", &path).arg("-ec").arg(format!("{make_keys}; {link_programs}")).ok();
        write(keys.join("known_hosts"), format!("far {}", read(keys.join("host.pub"))));
        write(
            keys.join("config"),
            format!(
                "Host far\nHostName 127.0.0.1\nPort {}\nHostKeyAlias far\nIdentityFile {folder}/user
                UserKnownHostsFile {folder}/known_hosts\n",
                long_way_to(port, Arc::clone(&round_trip))
            ),
        );
        let sshd = Cmd::new("/usr/sbin/sshd").arg("-Def").arg(keys.join("sshd_config")).start();
        eventually("sshd to listen", || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok());

        let ssh = format!("exec {} -F {folder}/config \"$@\"", which::which("ssh").unwrap().display());
        let stand_ins = scenario.stand_ins(&[("ssh", &ssh)]);
        scenario.variables.push(("PATH", format!("{}:{path}", stand_ins.display()).into()));
        scenario.bothy(&format!("host add {FAR} far")).exits(3).says("no bothy that fits");
        let (home, tether_pid) = (add_client(&scenario, &scenario.home), tether_pid(&scenario.home));
        (scenario, Self { home, round_trip, tether_pid, _sshd: sshd })
    }

    /// Returns the home of another client.
    pub fn second_client(&self, scenario: &Scenario) -> PathBuf {
        let home = scenario.home.join("second");
        add_client(scenario, &home);
        home
    }

    /// As when the laptop is closed.
    pub fn cut(&self) {
        cut(&self.tether_pid);
    }
}

fn tether_pid(home: &Path) -> PathBuf {
    home.join("state/hosts/big/tether.pid")
}

/// Returns its home on the host.
fn add_client(scenario: &Scenario, home: &Path) -> PathBuf {
    let clients = || BTreeSet::from_iter(bothy::store::names_in(&scenario.home.join("account/state/clients")).unwrap());
    let earlier = clients();
    scenario.bothy(&format!("host add {FAR} far --yes")).env("BOTHY_HOME", home).ok().says("is added");
    let client = (&clients() - &earlier).pop_first().unwrap();
    let there = scenario.home.join("account/state/clients").join(&client);
    cut(&tether_pid(home));
    std::fs::remove_dir_all(there.join("state")).unwrap();
    Cmd::new("cp").arg("-a").arg(scenario.home.join("cache")).arg(there.join("state")).ok();
    if on_lima() {
        // Lima's sockets need a short path.
        std::fs::rename(there.join("state/lima"), scenario.home.join(&client)).unwrap();
        std::os::unix::fs::symlink(scenario.home.join(&client), there.join("state/lima")).unwrap();
    }
    there
}

fn cut(tether_pid: &Path) {
    let lock = std::fs::File::open(tether_pid.with_extension("lock"));
    if lock.is_ok_and(|lock| lock.try_lock().is_err()) {
        // By its id, since the next one may have the lock at once.
        let id = read(tether_pid).trim().to_owned();
        Cmd::new("kill").arg("-KILL").arg(&id).run();
        eventually("the tether to end", || !id.parse().is_ok_and(is_alive));
    }
}

/// Returns a port that leads to this one, with a delay each way.
fn long_way_to(port: u16, round_trip: Arc<Mutex<Duration>>) -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let entrance = listener.local_addr().unwrap().port();
    let carry = move |from: &TcpStream, to: &TcpStream| {
        let (mut from, mut to, round_trip) = (from.try_clone().unwrap(), to.try_clone().unwrap(), round_trip.clone());
        let (under_way, arriving) = mpsc::channel::<(Instant, Vec<u8>)>();
        to.set_nodelay(true).unwrap();
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 18];
            while let Ok(count @ 1..) = from.read(&mut buffer) {
                let _ = under_way.send((Instant::now() + *round_trip.lock().unwrap() / 2, buffer[..count].into()));
            }
        });
        thread::spawn(move || {
            let _ = arriving.into_iter().try_for_each(|(due, bytes)| {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                to.write_all(&bytes)
            });
            to.shutdown(Shutdown::Both)
        });
    };
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)) else { return };
            carry(&client, &server);
            carry(&server, &client);
        }
    });
    entrance
}

impl Drop for FarHost {
    fn drop(&mut self) {
        let first = self.tether_pid.ancestors().nth(4).unwrap();
        for tether_pid in [first, &first.join("second")].map(tether_pid) {
            let _ = std::fs::remove_file(tether_pid.with_file_name("host.json"));
            cut(&tether_pid);
        }
        let entries = |folder: &Path| std::fs::read_dir(folder).into_iter().flatten().flatten();
        for home in entries(self.home.parent().unwrap()).map(|client| client.path()) {
            for vm in entries(&home.join("state/vms")) {
                let record = vm.path().join("vm.json");
                // A pool's spare can be removed only as a VM.
                let _ = std::fs::read_to_string(&record).map(|text| write(&record, text.replace("\"spare\"", "\"-\"")));
                let bothy = Cmd::new(Scenario::binary()).env("BOTHY_HOME", &home);
                bothy.words("rm --yes --force --purge").arg(vm.file_name()).run();
            }
        }
    }
}
