//! A named host: a real sshd on loopback, whose logins get a home and a state folder of their own.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::PathBuf;

use super::command::Running;
use super::{Cmd, Scenario, backend, eventually, read, read_json, string, write};

pub const FAR: &str = "big";

pub struct FarHost {
    /// What bothy keeps there for this client.
    pub home: PathBuf,
    tether_pid: PathBuf,
    _sshd: Running,
}

impl FarHost {
    /// Moves the scenario to an empty home. The host gets the images that the shared one has.
    pub fn add(scenario: Scenario, images: &[&str]) -> (Scenario, Self) {
        let mut scenario = scenario.on_a_copy_of_the_cache(images);
        let (account, keys, cache) =
            (scenario.home.join("account"), scenario.dir.join("ssh"), scenario.home.join("cache"));
        std::fs::rename(scenario.state(), &cache).unwrap();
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
                StrictModes no\nSetEnv HOME={folder} \"BOTHY_HOME={}\" \"PATH={folder}/path\"\n",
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
                "Host far\nHostName 127.0.0.1\nPort {port}\nHostKeyAlias far\nIdentityFile {folder}/user
                UserKnownHostsFile {folder}/known_hosts\n"
            ),
        );
        let sshd = Cmd::new("/usr/sbin/sshd").arg("-Def").arg(keys.join("sshd_config")).start();
        eventually("sshd to listen", || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok());

        let ssh = format!("exec {} -F {folder}/config \"$@\"", which::which("ssh").unwrap().display());
        let stand_ins = scenario.stand_ins(&[("ssh", &ssh)]);
        scenario.variables.push(("PATH", format!("{}:{path}", stand_ins.display()).into()));
        scenario.bothy(&format!("host add {FAR} far")).exits(3).says("no bothy that fits");
        scenario.bothy(&format!("host add {FAR} far --yes")).ok().says("is added");
        let client = string(&read_json(scenario.state().join("client.json"))["id"]);
        let (home, tether_pid) =
            (account.join("state/clients").join(client), scenario.state().join("hosts/big/tether.pid"));
        let far = Self { home, tether_pid, _sshd: sshd };
        far.cut();
        std::fs::remove_dir_all(far.home.join("state")).unwrap();
        std::fs::rename(cache, far.home.join("state")).unwrap();
        (scenario, far)
    }

    /// As when the laptop is closed.
    pub fn cut(&self) {
        let lock = std::fs::File::open(self.tether_pid.with_extension("lock"));
        if let Some(lock) = lock.ok().filter(|lock| lock.try_lock().is_err()) {
            Cmd::new("kill").arg("-KILL").arg(read(&self.tether_pid).trim()).run();
            eventually("the tether to end", || lock.try_lock().is_ok());
        }
    }
}

impl Drop for FarHost {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(self.tether_pid.with_file_name("host.json"));
        self.cut();
        for vm in std::fs::read_dir(self.home.join("state/vms")).into_iter().flatten().flatten() {
            let bothy = Cmd::new(Scenario::binary()).env("BOTHY_HOME", &self.home);
            bothy.words("rm --yes --force --purge").arg(vm.file_name()).run();
        }
    }
}
