//! The guest's scripts, run by the host's bash with a folder in place of the guest's.

use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use minijinja::context;

use super::PIECE_BYTES;
use crate::catalog::script::render;
use crate::guest::jobs::{Extent, log_script, start_script};
use crate::guest::secrets::{AGENT_SOCKET, Parcel};
use crate::guest::user::{Action, start_log_script, task_script};
use crate::host::process::run;
use crate::host::{files, wait};

const LIMIT: Duration = Duration::from_secs(120);
const TOKEN: &str = "tok-5f0c2ab7e1";
const JOB: &str = "0123abcd";
/// `await NAME` waits for that file, and gives up with the test.
const AWAIT: &str = "await() { until [ -e \"$1\" ]; do [ -e run ] && ((SECONDS < 120)) || exit 9; sleep 0.02; done; }";

struct Guest(tempfile::TempDir);

impl Guest {
    fn with(variables: &[(&str, &str)]) -> Self {
        let guest = Self(tempfile::tempdir().unwrap());
        for folder in ["run", "lib"] {
            fs_err::create_dir(guest.path(folder)).unwrap();
        }
        guest.write(".bash_profile", r#"for file in run/secrets/vars/*; do export "${file##*/}=$(<"$file")"; done"#);
        guest.grant(variables);
        guest
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs_err::write(self.path(name), bytes).unwrap();
    }

    fn localized(&self, text: &str) -> String {
        let home = self.0.path().display();
        text.replace("/run/bothy/user", &format!("{home}/run")).replace("/var/lib/bothy/user", &format!("{home}/lib"))
    }

    fn bash(&self, script: &str) -> Command {
        let mut bash = Command::new("bash");
        bash.args(["--norc", "-c", &self.localized(script)]).current_dir(self.0.path());
        bash.env_clear().env("HOME", self.0.path()).env("PATH", "/usr/bin:/bin").env("LANG", "C.UTF-8");
        bash
    }

    fn output(&self, script: &str, input: impl AsRef<[u8]> + Send) -> Vec<u8> {
        run(&mut self.bash(script)).input(input).limit(LIMIT).capture().unwrap().success().unwrap()
    }

    fn text(&self, script: &str) -> String {
        String::from_utf8(self.output(script, "")).unwrap()
    }

    fn deliver(&self, parcel: &Parcel) {
        self.output(&parcel.script(".").unwrap(), parcel.archive().unwrap());
    }

    fn grant(&self, variables: &[(&str, &str)]) {
        let mut parcel = Parcel::default();
        for (name, value) in variables {
            parcel.add_variable(name, Some(self.localized(value).into()));
        }
        self.deliver(&parcel);
    }

    fn task(&self, name: &str, action: Action, script: &str) -> (i32, String) {
        let mut bash = self.bash(&task_script(".", name, action).unwrap());
        let finished = run(&mut bash).input(format!("{AWAIT}\n{script}")).limit(LIMIT).capture().unwrap();
        assert_eq!(finished.complaint, "");
        (finished.status.code().unwrap(), String::from_utf8_lossy(&finished.stdout).into_owned())
    }

    fn setup(&self, script: &str) -> (i32, String) {
        self.task("setup", Action::Replace, script)
    }

    fn start_job(&self, script: &str) {
        self.output(&start_script(JOB, "{}").unwrap(), format!("{AWAIT}\n{script}"));
    }

    fn ask_job(&self, action: &str) -> String {
        self.text(&render("guest/job", context! { action, id => JOB, amount => LIMIT.as_secs() }).unwrap())
    }

    fn job_log(&self, extent: Extent) -> String {
        self.text(&log_script(JOB, extent).unwrap())
    }

    fn await_job_log(&self, expected: &str) {
        eventually(expected, || self.job_log(Extent::Whole) == expected);
    }
}

fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    wait::until_true(what, LIMIT, || Ok(holds())).unwrap();
}

#[test]
fn a_traced_setup_neither_shows_nor_stores_a_value() {
    let guest = Guest::with(&[("TOKEN", TOKEN)]);
    assert_eq!(guest.setup("set -x\necho $TOKEN\nexit 7"), (7, "+ echo ***\n***\n+ exit 7\n".into()));
    assert_eq!(guest.text("cat lib/setup.log*"), "+ echo ***\n***\n+ exit 7\n");
}

#[test]
fn every_way_that_bash_quotes_a_value_is_masked() {
    let script = r#"set -x; echo $T "$T" "a=$T"; A=$T; export B="$T"; [[ x == "$T" ]] || printf '%q\n' "$T"
        declare -p T; jq -n env.T; LC_ALL=C; : "$T""#;
    for value in
        ["Z'Z\"Z$Z\\Z`Z", "ZZ  Z'Z Z;Z ZZ", "Z\tZ\nZ'Z\nZZ", "ZZéZZ", "ZZ\u{1}éZZ", "ZZZZZZ\r\nZZZ ZZZ\n", "Z,Z#Z!"]
    {
        let (code, text) = Guest::with(&[("T", value)]).setup(script);
        assert!(code == 0 && text.contains("***") && !text.contains('Z'), "{value:?}:\n{text}");
    }
}

#[test]
fn a_file_is_masked_by_its_lines_and_by_what_it_assigns() {
    let (guest, mut parcel) = (Guest::with(&[("A", "a")]), Parcel::default());
    let dotenv = "ON=false\nexport A=ZZZZZ1 # why\nB=\"ZZZ ZZ2\"\nC='ZZZ#ZZ3'\nD=\"ZZZZZ4\nZZZZZ5\"\n";
    parcel.add_file("ENV", Some(".env"), Some(dotenv.into()));
    parcel.add_file("KEY", Some("key"), Some(r#"{"id":"a","key":"ZZZZZ6\nZZZZZ7"}"#.into()));
    parcel.add_forge("forge.test", Some(TOKEN.as_bytes()));
    parcel.add_variable("A", None);
    guest.deliver(&parcel);
    let script = r#"cat .env; sed -n 2p .env; . ./.env; echo "$ON $A $B $C"; tac <<<"$D"; jq -r .key key | tac
        cat run/secrets/git/*"#;
    let expected = "***\n***\nfalse *** *** ***\n***\n***\n***\n***\nusername=x-access-token\npassword=***\n";
    assert_eq!(guest.setup(script), (0, expected.into()));
}

#[test]
fn what_is_too_short_or_no_secret_stays() {
    let placeholder = format!("bothy_placeholder_{}", "0".repeat(32));
    let guest = Guest::with(&[("A", "abc"), ("B", "1234"), ("C", &placeholder), ("D", AGENT_SOCKET), ("E", "")]);
    let expected = guest.localized(&format!("abc *** {placeholder} {AGENT_SOCKET}\n"));
    assert_eq!(guest.setup("echo $A $B $C $D"), (0, expected));
}

#[test]
fn partial_lines_appear_and_a_split_value_does_not() {
    let guest = Guest::with(&[("TOKEN", TOKEN)]);
    guest.start_job(
        "printf 'a tok-5f'; await 1; sleep 0.5; printf '0c2ab7e1 t'; await 2; printf 'ok-5f0c2ab7e1 tok-5'; exit 3",
    );
    guest.await_job_log("a ");
    guest.write("1", "");
    guest.await_job_log("a *** t");
    guest.write("2", "");
    assert_eq!(guest.ask_job("wait"), "3\n");
    assert_eq!(guest.job_log(Extent::Whole), "a *** t*** tok-5");
}

#[test]
fn values_that_came_and_went_while_a_job_was_silent_are_masked() {
    let guest = Guest::with(&[("A", "first-value")]);
    guest.start_job(
        "a=$(cat run/secrets/vars/A); echo on; await 1; b=$(cat run/secrets/vars/A); : >2; await 3; echo $a $b",
    );
    guest.await_job_log("on\n");
    // Long enough for the writer to fall asleep.
    std::thread::sleep(Duration::from_millis(500));
    guest.grant(&[("A", "second-value")]);
    guest.write("1", "");
    eventually("the job to read it", || guest.path("2").exists());
    guest.grant(&[]);
    guest.write("3", "");
    assert_eq!(guest.job_log(Extent::UntilItEnds), "on\n*** ***\n");
}

#[test]
fn binary_output_passes_unharmed() {
    let guest = Guest::with(&[("TOKEN", TOKEN)]);
    let mut bytes = vec![0; 3 << 20];
    getrandom::fill(&mut bytes).unwrap();
    guest.write("bytes", &bytes);
    guest.write("run/secrets/files/KEY", b"\xff\0binary\n\xfe");
    guest.start_job("cat bytes run/secrets/files/KEY");
    bytes.extend(b"***");
    assert!(guest.output(&log_script(JOB, Extent::UntilItEnds).unwrap(), "") == bytes);
}

#[test]
fn a_daemon_neither_holds_up_setup_nor_loses_its_output() {
    let guest = Guest::with(&[("TOKEN", TOKEN)]);
    let script = "(await 1; echo late $TOKEN; await 2; echo stale; : >3) & seq 20000; printf tok-";
    let lines: String = (1..=20000).map(|number| format!("{number}\n")).collect();
    assert!(guest.setup(script) == (0, lines + "tok-"));
    guest.write("1", "");
    eventually("the daemon's line", || guest.text("tail -n1 lib/setup.log.0") == "tok-late ***\n");
    assert_eq!(guest.setup("echo again; : >2; await 3"), (0, "again\n".into()));
}

#[test]
fn a_killed_job_has_its_last_words_and_its_code() {
    let guest = Guest::with(&[("TOKEN", TOKEN)]);
    guest.start_job(&format!("exec 2>/dev/null; trap 'echo bye {TOKEN}; trap - TERM; kill $$' TERM; echo on; await 1"));
    guest.await_job_log("on\n");
    assert_eq!(guest.ask_job("kill"), "143\n");
    assert_eq!(guest.job_log(Extent::Whole), "on\nbye ***\n");
}

#[test]
fn start_is_seen_ended_and_followed_into_its_next_run() {
    let guest = Guest::with(&[("TOKEN", TOKEN)]);
    let state = || guest.text(&render("guest/status", context! { head => ":" }).unwrap());
    let mut follower = guest.bash("timeout 120 bash -c \"$0\" | head -n3 >seen");
    let mut follower = follower.arg(guest.localized(&start_log_script(true).unwrap())).spawn().unwrap();
    guest.task("start", Action::Detach, "echo $TOKEN; trap 'exit 5' TERM; exec 2>/dev/null; : >0; await 1");
    eventually("start", || guest.path("0").exists());
    assert_eq!(state(), "running\n");
    guest.task("start", Action::End, "");
    assert_eq!(state(), "idle\n");
    assert_eq!(guest.text(&start_log_script(false).unwrap()), "***\n[start exited with code 5]\n");
    std::thread::sleep(Duration::from_secs(1));
    guest.task("start", Action::Detach, "echo again; await 1");
    // With its reader gone it ends, although nothing more is written.
    wait::until("the follower to end", LIMIT / 2, || Ok(follower.try_wait()?)).unwrap();
    assert_eq!(guest.text("cat seen"), "***\n[start exited with code 5]\nagain\n");
    guest.task("start", Action::End, "");
}

#[test]
fn a_log_that_cannot_grow_does_not_stop_the_program() {
    let guest = Guest::with(&[]);
    let job = format!("{AWAIT}\nhead -c 5M /dev/zero | tr '\\0' x && : >0 && await 1 && echo end");
    guest.output(&format!("ulimit -Sf 64\n{}", start_script(JOB, "{}").unwrap()), job);
    eventually("the flood", || guest.path("0").exists());
    let writers = format!("find /proc/[0-9]*/fd -lname '{}/*/log.0' 2>/dev/null", guest.0.path().display());
    guest.text(&format!("for pid in $({writers} | cut -d/ -f3); do prlimit --pid $pid --fsize=unlimited; done"));
    guest.write("1", "");
    assert_eq!(guest.ask_job("wait"), "0\n");
    let log = guest.job_log(Extent::Whole).replace('x', "");
    assert_eq!(log, "\n[bothy: output was dropped here: File too large]\nend\n");
}

#[test]
fn a_flood_is_capped_and_a_follower_misses_only_what_it_is_told_of() {
    const BURST: usize = 6 << 20;
    let guest = Guest::with(&[("TOKEN", TOKEN)]);
    let burst = |number: usize| number.to_string().repeat(BURST);
    guest.start_job(&format!("for n in 0 1 2 3 4 5; do await $n; head -c {BURST} /dev/zero | tr '\\0' $n; done"));
    let follow = log_script(JOB, Extent::UntilItEnds).unwrap();
    let mut laggard = guest.bash(&follow).stdout(Stdio::piped()).spawn().unwrap();
    let mut late = laggard.stdout.take().unwrap();
    let keeping_up = run(&mut guest.bash(&follow)).limit(LIMIT).drain(|log| {
        for number in 0..6 {
            guest.write(&number.to_string(), "");
            assert!(std::io::read_to_string(log.take(BURST as u64))? == burst(number));
            if number == 0 {
                late.read_exact(&mut [0])?;
            }
        }
        Ok(std::io::read_to_string(log)?)
    });
    assert_eq!(keeping_up.unwrap().success().unwrap(), "");

    let dropped = |mib: u64| format!("[bothy: {} bytes of output were dropped here]\n", mib << 20);
    let kept = burst(4) + &burst(5);
    assert!(guest.job_log(Extent::Whole) == dropped(24) + &kept);
    assert!(guest.job_log(Extent::LastBytes(BURST + 1)) == kept[BURST - 1..]);
    assert!(files::disk_use(&guest.path(".local")) < 2 * PIECE_BYTES);
    let first = burst(0) + &burst(1)[..2 << 20];
    assert!(std::io::read_to_string(late).unwrap() == format!("{}\n{}{kept}", &first[1..], dropped(16)));
    assert!(laggard.wait().unwrap().success());
}

#[test]
fn a_log_that_was_written_without_a_mask_is_shown_with_one() {
    let guest = Guest::with(&[("TOKEN", TOKEN)]);
    guest.write("lib/start.log", format!("it is {TOKEN}, tok-"));
    assert_eq!(guest.text(&start_log_script(false).unwrap()), "it is ***, tok-");
    guest.task("start", Action::Detach, "");
    assert!(!guest.path("lib/start.log").exists());
}
