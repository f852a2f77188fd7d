//! Eight VMs at work for an hour, while bothy, its helpers and QEMU are killed at random. `tests/run --soak` runs it.
#![expect(clippy::print_stderr, reason = "tells which round failed, and the figures")]

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use crate::support::{Project, Scenario, Signal, is_alive, read, send};

const VMS: usize = 8;
/// The helpers of the first so many are never killed, so that they have the whole time to grow.
const SPARED: usize = 2;
const FORK: &str = "t-soak-fork";
const FILES: &str = "find files -type f | LC_ALL=C sort | xargs sha256sum | sha256sum";
const INTERRUPTED: [&str; 8] = [
    "up --yes",
    "sync",
    "exec -- sleep 9",
    "run -- true",
    "fork VM FORK --yes",
    "snapshot save --yes",
    "down",
    "restart",
];
/// So many of those leave the helper alone.
const HARMLESS: usize = 4;

/// The same throws in every run.
struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        let mut hasher = DefaultHasher::new();
        self.0 += 1;
        self.0.hash(&mut hasher);
        hasher.finish() as usize % limit
    }
}

struct Worker<'a> {
    project: Project<'a>,
    name: String,
    /// The lines of `~/journal`, each of which the guest has flushed.
    journal: Vec<String>,
}

impl Worker<'_> {
    fn edit(&self, dice: &mut Dice) {
        for _ in 0..=dice.below(6) {
            let path = format!("files/{}/{}", dice.below(5), dice.below(20));
            match dice.below(4) {
                0 => drop(std::fs::remove_file(self.project.dir.join(path))),
                _ => self.project.write(&path, &format!("{}\n", dice.0).repeat(dice.below(40_000))),
            }
        }
        if dice.below(4) == 0 {
            self.project.host("git add -A; git commit -qm more --allow-empty");
        }
    }

    fn work(&mut self, round: usize) {
        self.project.guest(&format!("echo {round} >>~/journal; sync"));
        self.journal.push(round.to_string());
    }

    #[track_caller]
    fn assert_whole(&self, vm: &str) {
        let script = format!("{FILES}; cat ~/journal");
        let found = self.project.bothy(&format!("exec --vm {vm} -- sh -ec")).arg(script).ok().text();
        assert_eq!(found, [&[self.project.host(FILES)], &self.journal[..]].concat().join("\n"), "in {vm}");
    }

    fn remove_fork(&self) {
        let code = self.project.bothy(&format!("rm {FORK} --yes --force --purge")).run().status.code();
        assert!(matches!(code, Some(0 | 4)), "{code:?}");
    }

    fn kill_bothy(&self, arguments: &str, dice: &mut Dice) {
        let mut running = self.project.bothy(&arguments.replace("VM", &self.name).replace("FORK", FORK)).start();
        std::thread::sleep(Duration::from_millis(dice.below(2000) as u64));
        running.signal(Signal::KILL);
        running.wait();
        self.remove_fork();
    }

    fn process(&self, name: &str) -> Option<u32> {
        let text = std::fs::read_to_string(self.project.machinery().run_dir.join(format!("{name}.pid"))).ok()?;
        text.trim().parse().ok().filter(|id| is_alive(*id))
    }

    /// Of its helper and its follower: the id, the KiB of memory that are its own, and the descriptors.
    fn usage(&self) -> [[usize; 3]; 2] {
        ["helper", "follower"].map(|name| {
            let id = self.process(name).expect(name);
            let status = read(format!("/proc/{id}/status"));
            let kib = |line: &str| line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap();
            let own = status.lines().filter(|line| line.starts_with("RssAnon") || line.starts_with("VmSwap"));
            [id as usize, own.map(kib).sum(), std::fs::read_dir(format!("/proc/{id}/fd")).unwrap().count()]
        })
    }
}

/// Returns what it has done.
fn round(number: usize, worker: &mut Worker, is_spared: bool, dice: &mut Dice) -> &'static str {
    worker.edit(dice);
    let deed = match dice.below(if is_spared { 8 } else { 12 }) {
        0..5 => {
            worker.work(number);
            "a command"
        }
        5 if !(is_spared && crate::support::on_lima()) => {
            worker.assert_whole(&worker.name);
            worker.project.bothy(&format!("fork {} {FORK} --yes", worker.name)).ok();
            worker.assert_whole(FORK);
            worker.remove_fork();
            "a fork"
        }
        5..9 => {
            let arguments = INTERRUPTED[dice.below(if is_spared { HARMLESS } else { INTERRUPTED.len() })];
            worker.kill_bothy(arguments, dice);
            arguments
        }
        9 | 10 => {
            let name = ["helper", "follower"][dice.below(2)];
            worker.process(name).into_iter().for_each(|id| send(id, Signal::KILL));
            name
        }
        _ => {
            send(worker.project.machinery().qemu(), Signal::KILL);
            "QEMU"
        }
    };
    eprintln!("{number}: {deed}, in {}", worker.name);
    worker.project.bothy("up --yes").ok();
    worker.assert_whole(&worker.name);
    deed
}

#[test]
#[ignore = "needs VM tools"]
fn nothing_is_lost_leaked_or_left() {
    let minutes = std::env::var("BOTHY_TEST_MINUTES").map_or(60, |text| text.parse().unwrap());
    let (scenario, mut dice) = (Scenario::begin(), Dice(0));
    scenario.build_image("");
    scenario.bothy("gc --yes").ok();
    let before = scenario.state_files();
    let mut workers = Vec::from_iter((0..VMS).map(|number| {
        let name = format!("t-soak-{number}");
        let mut worker = Worker { project: scenario.checkout(&name, ""), name, journal: Vec::new() };
        worker.project.write("files/first", "");
        worker.project.up();
        worker.work(0);
        worker
    }));

    let (began, mut deeds, mut samples) = (Instant::now(), BTreeMap::<_, usize>::new(), Vec::new());
    for number in (1..).take_while(|_| began.elapsed() < Duration::from_mins(minutes)) {
        let which = dice.below(VMS);
        *deeds.entry(round(number, &mut workers[which], which < SPARED, &mut dice)).or_default() += 1;
        samples.push(Vec::from_iter(workers[..SPARED].iter().flat_map(Worker::usage)));
    }
    eprintln!("{deeds:?}");
    let quarters = Vec::from_iter(samples.chunks(samples.len().div_ceil(4)));
    for process in 0..SPARED * 2 {
        let [ids, memory, descriptors] = [0, 1, 2].map(|figure| {
            Vec::from_iter(quarters.iter().map(|part| part.iter().map(|it| it[process][figure]).min().unwrap()))
        });
        eprintln!("the least in each quarter: {memory:?} KiB, {descriptors:?} descriptors");
        assert!(ids[0] == ids[3] && memory[3] <= memory[1] * 5 / 4 + 1024 && descriptors[3] <= descriptors[1] + 2);
    }

    for worker in &workers {
        worker.assert_whole(&worker.name);
        let errors = "sudo du -sx / /home >&2; cat /sys/fs/ext4/*/errors_count | uniq";
        assert_eq!(worker.project.guest(errors), "0", "in {}", worker.name);
        worker.project.bothy(&format!("rm {} --yes --force --purge", worker.name)).ok();
    }
    assert_eq!(scenario.bothy("gc --yes --json").ok().json()["leftovers"], serde_json::json!([]));
    scenario.assert_no_process_uses_the_home();
    scenario.assert_state_files(&before);
}
