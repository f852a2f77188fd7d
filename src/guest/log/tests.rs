//! The real guest program, run on the host with a folder in place of the guest's.

mod services;

use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::guest::program::local_tool;
use crate::guest::secrets::AGENT_SOCKET;
use crate::host::process::run;
use crate::host::{files, wait};
use crate::protocol::task::{Extent, Last, Listed, PIECE_BYTES, Request, State, Task, Work};
use crate::protocol::{Entry, Place, Tool, message};

const LIMIT: Duration = Duration::from_secs(120);
const TOKEN: &str = "tok-5f0c2ab7e1";
const UNTIL_IT_ENDS: Extent = Extent { last: None, follows: true };
const JOB: &str = "0123abcd";
/// `await NAME` waits for that file, and gives up with the test.
const AWAIT: &str = "await() { until [ -e \"$1\" ]; do [ -e run ] && ((SECONDS < 120)) || exit 9; sleep 0.02; done; }";

fn job() -> Task {
    Task::Job(JOB.into())
}

struct Guest(tempfile::TempDir);

impl Guest {
    fn with(variables: &[(&str, &str)]) -> Self {
        let guest = Self(tempfile::tempdir().unwrap());
        guest.text(
            "mkdir -p root/run/bothy/user/secrets/{vars,files,git} root/var/lib/bothy/user
            ln -s root/run/bothy/user run; ln -s root/var/lib/bothy/user lib",
        );
        let profile =
            r#"for file in run/secrets/vars/*; do [ ! -e "$file" ] || export "${file##*/}=$(<"$file")"; done"#;
        guest.write(".bash_profile", profile);
        guest.grant(variables);
        guest
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs_err::write(self.path(name), bytes).unwrap();
    }

    fn text(&self, script: &str) -> String {
        let mut bash = Command::new("bash");
        run(bash.args(["--norc", "-c", script]).current_dir(self.0.path())).limit(LIMIT).text().unwrap()
    }

    fn grant(&self, variables: &[(&str, &str)]) {
        self.text("rm -f run/secrets/vars/*");
        for (name, value) in variables {
            self.write(&format!("run/secrets/vars/{name}"), value);
        }
        self.text("if [ -p run/secrets.bell ]; then : <>run/secrets.bell; fi");
    }

    fn tool(&self, request: Request) -> Command {
        let mut tool = local_tool(&Tool::Task(request), self.0.path());
        tool.env("PATH", "/usr/bin:/bin").env("LANG", "C.UTF-8").env_remove("LC_ALL");
        tool
    }

    fn output(&self, request: Request) -> Vec<u8> {
        run(&mut self.tool(request)).limit(LIMIT).capture().unwrap().success().unwrap()
    }

    fn ask(&self, request: Request) -> Option<State> {
        message::read(&mut &self.output(request)[..]).unwrap()
    }

    /// The exit code, and all that it printed.
    fn launch(&self, task: Task, work: Work) -> (i32, String) {
        let input = message::encode(&work).unwrap();
        let finished = run(&mut self.tool(Request::Launch(task))).input(input).limit(LIMIT).capture().unwrap();
        (finished.status.code().unwrap(), String::from_utf8_lossy(&finished.stdout).into_owned() + &finished.complaint)
    }

    fn setup(&self, script: &str) -> (i32, String) {
        self.launch(Task::Setup, Work::Script { project: ".".into(), text: format!("{AWAIT}\n{script}") })
    }

    fn start(&self, script: &str) {
        let work = Work::Script { project: ".".into(), text: format!("{AWAIT}\n{script}") };
        assert_eq!(self.launch(Task::Start, work), (0, String::new()));
    }

    fn start_entry(&self, entry: Entry) {
        assert_eq!(self.launch(job(), Work::Command { entry, note: "noted".into() }), (0, String::new()));
    }

    fn start_job(&self, script: &str) {
        self.start_entry(bash(script));
    }

    fn await_job(&self) -> State {
        self.ask(Request::Await(job(), LIMIT)).unwrap()
    }

    fn list(&self, prune: bool) -> Vec<Listed> {
        let answer = self.output(Request::List { prune });
        let mut rest = &answer[..];
        Vec::from_iter(std::iter::from_fn(|| message::read(&mut rest).ok()))
    }

    fn start_is_running(&self) -> bool {
        self.ask(Request::Await(Task::Start, Duration::ZERO)) == Some(State::Running)
    }

    fn start_log(&self) -> String {
        String::from_utf8(self.output(Request::Log(Task::Start, Extent::default()))).unwrap()
    }

    fn job_log(&self, extent: Extent) -> String {
        String::from_utf8(self.output(Request::Log(job(), extent))).unwrap()
    }

    fn await_job_log(&self, expected: &str) {
        eventually(expected, || self.job_log(Extent::default()) == expected);
    }
}

fn bash(script: &str) -> Entry {
    Entry { argv: vec!["bash".into(), "-c".into(), format!("{AWAIT}\n{script}")], ..Entry::default() }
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
        ["Z'Z\"Z$Z\\Z`Z", "ZZ  Z'Z Z;Z ZZ", "Z\tZ\nZ'Z\nZZ", "ZZéZZ", "ZZ\u{1}éZZ", "ZZZZZZ\r\nZZZ ZZZ\n", "Z,Z#Z!=~Z"]
    {
        let (code, text) = Guest::with(&[("T", value)]).setup(script);
        assert!(code == 0 && text.contains("***") && !text.contains('Z'), "{value:?}:\n{text}");
    }
}

#[test]
fn a_file_is_masked_by_its_lines_and_by_what_it_assigns() {
    let guest = Guest::with(&[("A", "a")]);
    let dotenv = "ON=false\nexport A=ZZZZZ1 # why\nB=\"ZZZ ZZ2\"\nC='ZZZ#ZZ3'\nD=\"ZZZZZ4\nZZZZZ5\"\n";
    guest.write("run/secrets/files/ENV", dotenv);
    guest.write("run/secrets/files/KEY", r#"{"id":"a","key":"ZZZZZ6\nZZZZZ7"}"#);
    guest.write("run/secrets/git/forge.test", format!("username=x-access-token\npassword={TOKEN}\n"));
    guest.text("ln -s run/secrets/files/ENV .env; ln -s run/secrets/files/KEY key");
    let script = r#"cat .env; sed -n 2p .env; . ./.env; echo "$ON $A $B $C"; tac <<<"$D"; jq -r .key key | tac
        cat run/secrets/git/*"#;
    let expected = "***\n***\nfalse *** *** ***\n***\n***\n***\n***\nusername=x-access-token\npassword=***\n";
    assert_eq!(guest.setup(script), (0, expected.into()));
}

#[test]
fn other_spellings_and_yaml_lists_are_masked() {
    let guest = Guest::with(&[("A", "ZZ\u{e4}/Z&Z\u{1f511}"), ("B", "#ZZ!ZZZ")]);
    guest.write("run/secrets/files/LIST", "env:\n  - PASSWORD=ZZZZZ1\n  - password: ZZZZZ2\n");
    let script = r#"printf '%s\n' 'ZZ\u00e4/Z&Z\ud83d\udd11' 'ZZ\u00e4\/Z&Z\ud83d\udd11' "${A/&/\\u0026}" ZZZZZ1 ZZZZZ2
        printf '%q\n' "--key=$B""#;
    assert_eq!(guest.setup(script), (0, "***\n***\n***\n***\n***\n--key=***\n".into()));
}

#[test]
fn what_is_too_short_or_no_secret_stays() {
    let placeholder = format!("bothy_placeholder_{}", "0".repeat(32));
    let guest = Guest::with(&[("A", "abc"), ("B", "1234"), ("C", &placeholder), ("D", AGENT_SOCKET), ("E", "")]);
    let expected = format!("abc *** {placeholder} {AGENT_SOCKET}\n");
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
    assert_eq!(guest.await_job(), State::Exited(3));
    assert_eq!(guest.job_log(Extent::default()), "a *** t*** tok-5");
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
    assert_eq!(guest.job_log(UNTIL_IT_ENDS), "on\n*** ***\n");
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
    assert!(guest.output(Request::Log(job(), UNTIL_IT_ENDS)) == bytes);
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
    assert_eq!(guest.ask(Request::End(job())), Some(State::Exited(143)));
    assert_eq!(guest.job_log(Extent::default()), "on\nbye ***\n");
}

#[test]
fn start_is_seen_ended_and_followed_into_its_next_run() {
    let guest = Guest::with(&[("TOKEN", TOKEN)]);
    let mut follower = guest.tool(Request::Log(Task::Start, UNTIL_IT_ENDS));
    let mut follower = follower.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut head = Command::new("timeout");
    head.args(["120", "head", "-n3"]).stdin(follower.stdout.take().unwrap());
    let mut reader = head.stdout(std::fs::File::create(guest.path("seen")).unwrap()).spawn().unwrap();
    drop(head);
    guest.start("echo $TOKEN; trap 'exit 5' TERM; exec 2>/dev/null; : >0; await 1");
    eventually("start", || guest.path("0").exists());
    assert!(guest.start_is_running());
    guest.start("echo a second one");
    guest.ask(Request::End(Task::Start));
    assert!(!guest.start_is_running());
    assert_eq!(guest.start_log(), "***\n[start exited with code 5]\n");
    std::thread::sleep(Duration::from_secs(1));
    guest.start("echo again; await 1");
    // With its reader gone it ends, although nothing more is written.
    wait::until("the follower to end", LIMIT / 2, || Ok(follower.try_wait()?)).unwrap();
    assert!(reader.wait().unwrap().success());
    assert_eq!(guest.text("cat seen"), "***\n[start exited with code 5]\nagain\n");
    guest.ask(Request::End(Task::Start));
}

#[test]
fn a_log_that_cannot_grow_does_not_stop_the_program() {
    let guest = Guest::with(&[]);
    guest.start_job(
        "prlimit --pid $PPID --fsize=65536: && head -c 5M /dev/zero | tr '\\0' x &&
        prlimit --pid $PPID --fsize=unlimited: && echo end",
    );
    assert_eq!(guest.await_job(), State::Exited(0));
    let log = guest.job_log(Extent::default()).replace('x', "");
    assert_eq!(log, "\n[bothy: output was dropped here: File too large]\nend\n");
}

#[test]
fn a_flood_is_capped_and_a_follower_misses_only_what_it_is_told_of() {
    const BURST: usize = 6 << 20;
    let guest = Guest::with(&[("TOKEN", TOKEN)]);
    let burst = |number: usize| number.to_string().repeat(BURST);
    guest.start_job(&format!("for n in 0 1 2 3 4 5; do await $n; head -c {BURST} /dev/zero | tr '\\0' $n; done"));
    let follow = || guest.tool(Request::Log(job(), UNTIL_IT_ENDS));
    let mut laggard = follow().stdout(Stdio::piped()).spawn().unwrap();
    let mut late = laggard.stdout.take().unwrap();
    let keeping_up = run(&mut follow()).limit(LIMIT).drain(|log| {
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
    assert!(guest.job_log(Extent::default()) == dropped(24) + &kept);
    assert!(guest.job_log(Extent::last(Last::Bytes(BURST as u64 + 1))) == kept[BURST - 1..]);
    assert!(files::disk_use(&guest.path(".local")) < 2 * PIECE_BYTES);
    let first = burst(0) + &burst(1)[..2 << 20];
    assert!(std::io::read_to_string(late).unwrap() == format!("{}\n{}{kept}", &first[1..], dropped(16)));
    assert!(laggard.wait().unwrap().success());
}

#[test]
fn a_log_that_was_written_without_a_mask_is_shown_with_one() {
    let guest = Guest::with(&[("TOKEN", TOKEN)]);
    guest.write("lib/start.log", format!("it is {TOKEN}, tok-"));
    assert_eq!(guest.start_log(), "it is ***, tok-");
    guest.start("");
    assert!(!guest.path("lib/start.log").exists());
}

#[test]
fn a_jobs_variables_reach_no_file_and_no_command_line() {
    let guest = Guest::with(&[]);
    let value = crate::store::new_id();
    guest.start_entry(Entry { variables: vec![("A".into(), value.clone().into())], ..bash("echo ${#A}; await 1") });
    guest.await_job_log(&format!("{}\n", value.len()));
    let pattern = format!("[{}]{}", &value[..1], &value[1..]);
    assert_eq!(guest.text(&format!("grep -rlsa -D skip '{pattern}' . /proc/[0-9]*/cmdline; :")), "");
    guest.ask(Request::End(job()));
}

#[test]
fn a_missing_folder_fails_a_job_in_its_log_and_a_script_at_once() {
    let guest = Guest::with(&[]);
    guest.start_entry(Entry { place: Place { project: "gone".into(), ..Place::default() }, ..bash("echo ran") });
    assert_eq!(guest.await_job(), State::Exited(1));
    assert!(guest.job_log(Extent::default()).starts_with("bothy: the VM has no folder ~/gone;"));
    for task in [Task::Setup, Task::Start] {
        let work = Work::Script { project: "gone".into(), text: "echo ran".into() };
        assert_eq!(guest.launch(task, work), (1, "bothy: the VM has no folder ~/gone".into()));
    }
}

#[test]
fn a_death_by_signal_has_the_shells_code() {
    let guest = Guest::with(&[]);
    guest.start_job("kill -KILL 0");
    assert_eq!(guest.await_job(), State::Exited(137));
    assert_eq!(guest.setup("kill -HUP $$"), (129, String::new()));
}

#[test]
fn a_job_that_goes_down_with_its_vm_has_its_last_words_and_is_lost() {
    let guest = Guest::with(&[]);
    guest.start_job("kill $PPID; sleep 0.2; echo bye");
    assert_eq!(guest.await_job(), State::Lost);
    assert_eq!(guest.job_log(Extent::default()), "bye\n");
}

#[test]
fn a_kill_reaches_other_process_groups_and_what_ignores_it() {
    let guest = Guest::with(&[]);
    guest.start_job("set -m; (trap '' TERM; exec 9>held; flock 9; echo on; await 1) & wait");
    guest.await_job_log("on\n");
    assert_eq!(guest.ask(Request::End(job())), Some(State::Exited(143)));
    assert_eq!(guest.text("flock --nonblock held echo free"), "free\n");
}

#[test]
fn setup_replaces_one_that_was_left_running() {
    let guest = Guest::with(&[]);
    std::thread::scope(|scope| {
        let earlier = scope.spawn(|| guest.setup(": >0; await 1"));
        eventually("the first setup", || guest.path("0").exists());
        assert_eq!(guest.setup("echo second"), (0, "second\n".into()));
        assert_eq!(earlier.join().unwrap().0, 143);
    });
}

#[test]
fn only_jobs_that_have_ended_are_pruned() {
    let guest = Guest::with(&[]);
    let listed = |state| [Listed { id: JOB.into(), state, note: "noted".into() }];
    assert_eq!(guest.list(false), []);
    guest.start_job("await 1; exit 124");
    assert_eq!(guest.list(true), listed(State::Running));
    assert_eq!(guest.ask(Request::Await(job(), Duration::from_millis(50))), Some(State::Running));
    guest.write("1", "");
    assert_eq!(guest.await_job(), State::Exited(124));
    assert_eq!(guest.list(true), listed(State::Exited(124)));
    assert_eq!(guest.ask(Request::Await(job(), LIMIT)), None);
}

#[test]
fn what_runs_under_an_older_bothys_shell_supervisors_is_seen_and_ended() {
    let guest = Guest::with(&[("TOKEN", TOKEN)]);
    guest.write("script", format!("{AWAIT}\nexec 2>/dev/null; echo on {TOKEN}; await 1"));
    guest.text(
        r#"job=.local/state/bothy/jobs/0123abcd; mkdir -p $job; printf noted >$job/note; : >$job/log
        exec 9>$job/lock; flock 9
        setsid --fork bash -c 'setsid --wait bash -c "echo \$\$ >$0/pid; . ./script" &>>$0/log 9>&-
            echo $? >$0/exit.new; mv $0/exit.new $0/exit' $job </dev/null &>/dev/null
        exec 9>>run/start.lock; flock 9
        setsid --fork bash -c 'echo $$ >run/start.pid; trap : TERM; exec 2>/dev/null; bash script 9>&-
            echo "[start exited with code $?]"' </dev/null &>lib/start.log"#,
    );
    guest.await_job_log("on ***\n");
    assert_eq!(guest.list(true), [Listed { id: JOB.into(), state: State::Running, note: "noted".into() }]);
    assert_eq!(guest.ask(Request::End(job())), Some(State::Exited(143)));
    assert_eq!(guest.job_log(UNTIL_IT_ENDS), "on ***\n");

    eventually("start", || guest.start_log() == "on ***\n");
    assert!(guest.start_is_running());
    guest.ask(Request::End(Task::Start));
    assert!(!guest.start_is_running());
    assert_eq!(guest.start_log(), "on ***\n[start exited with code 143]\n");
}
