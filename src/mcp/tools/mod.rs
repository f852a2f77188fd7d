//! The tools that are offered: their names, what they say of themselves, and what they may change.

mod command;
mod desktop;
mod destructive;
mod lease;
mod plan;
mod project;
mod vm;

use std::sync::Arc;

use rmcp::handler::server::common::schema_for_type;
use rmcp::model::{self, MetaObject, ToolAnnotations};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use self::desktop::PICTURE;
use super::call::{Call, Outcome};
use crate::error::Error;

type Run = dyn Fn(Value, &Call) -> Outcome + Send + Sync;

pub struct Tool {
    pub listing: model::Tool,
    pub run: Arc<Run>,
    /// It is listed only while a served project or VM has that pack.
    pub needs_desktop: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    Reads,
    /// Makes something, and loses nothing that is on a disk.
    Adds,
    /// Ends the programs in a VM.
    Stops,
    /// Moves a VM that the agent has leased to the trash.
    Ends,
    /// Runs a command in a VM, which may do anything there and reach what its network allows.
    Runs,
    /// May replace a system disk, and runs the project's scripts.
    Applies,
    Discards,
}

pub fn offered(allow_destructive: bool) -> Vec<Tool> {
    use Effect::*;
    let mut tools = vec![
        tool("project_init", Reads, project::init, "Draft a .project.yaml from a repository's files. Writes nothing."),
        tool(
            "project_plan",
            Reads,
            plan::show,
            "Show what project_up would change to make the VM match its project file, and the digest that it takes. \
             Changes under `withheld` are for the user to make, in a terminal.",
        ),
        tool(
            "project_up",
            Applies,
            plan::apply,
            "Apply the plan from project_plan once the user has confirmed it, and leave the VM running. A first image \
             takes minutes to build.",
        ),
        tool(
            "project_status",
            Reads,
            project::status,
            "Show a VM's state, services, network, ports and pending changes.",
        ),
        tool(
            "project_logs",
            Reads,
            project::logs,
            "Read the last 100 KiB of a log: a service's, a job's, start, setup, boot.",
        ),
        tool(
            "project_run",
            Runs,
            command::in_project,
            "Run a command in a project's running VM. Returns its exit code and the last 100 KiB of its output. The VM \
             follows the checkout, so your edits are there first; a warning says if they are not.",
        ),
        tool("project_down", Stops, project::down, "Stop a VM. Its programs end; its disks stay."),
        tool("vm_list", Reads, vm::list, "List the VMs of the served folders, forks among them."),
        tool(
            "vm_info",
            Reads,
            vm::info,
            "Show a VM's packs, tools, project folder, ports, network policy and the names of its vars and secrets.",
        ),
        tool(
            "vm_run",
            Runs,
            command::in_vm,
            "Run a command in a running VM, such as a fork. Returns its exit code and the last 100 KiB of its output.",
        ),
        tool("vm_jobs", Reads, vm::jobs, "List the commands that run, or have run, as jobs in a running VM."),
        tool(
            "vm_fork",
            Adds,
            vm::fork,
            "Make and start an independent VM with another's disks and network policy, and none of its secrets.",
        ),
        tool(
            "vm_acquire",
            Runs,
            lease::acquire,
            "Lease a VM of your own from the project's pool, with the checkout as it is now and no secrets. Returns its \
             name, for vm_run, and the lease.",
        ),
        tool("vm_renew", Adds, lease::renew, "Give a lease more time."),
        tool("vm_release", Ends, lease::release, "End a lease. Its VM goes to the trash, so first save its work."),
        tool("vm_leases", Reads, lease::list, "List the leased VMs of the served folders."),
        tool("vm_snapshot_save", Adds, vm::save_snapshot, "Save both of a VM's disks as they are now."),
        tool("vm_snapshot_list", Reads, vm::snapshots, "List a VM's snapshots."),
        tool("vm_ports", Reads, vm::ports, "List what listens in a running VM, and where it is forwarded to."),
        tool("vm_network_log", Reads, vm::network_log, "List the latest connections that were allowed and refused."),
    ];
    let destructive = [
        tool(
            "vm_snapshot_restore",
            Discards,
            destructive::restore,
            "Take a VM back to a snapshot, once the user has confirmed it. Refused while it holds unsaved work.",
        ),
        tool(
            "vm_rebuild",
            Applies,
            destructive::rebuild,
            "Give a VM a fresh system disk, once the user has confirmed it. Its home folder stays. Refused while it \
             holds unsaved work.",
        ),
        tool(
            "vm_remove",
            Discards,
            destructive::remove,
            "Move a VM to the trash, once the user has confirmed it. Refused while it holds unsaved work.",
        ),
    ];
    tools.extend(destructive.into_iter().filter(|_| allow_destructive));
    tools.extend(of_the_desktop().map(|tool| Tool { needs_desktop: true, ..tool }));
    tools
}

fn of_the_desktop() -> [Tool; 10] {
    use Effect::*;
    [
        tool(
            "desktop_screenshot",
            Reads,
            desktop::screenshot,
            "See a VM's screen, as the user does with `bothy desktop`.",
        ),
        tool("desktop_click", Runs, desktop::click, "Click on a VM's screen."),
        tool("desktop_scroll", Runs, desktop::scroll, "Turn the mouse wheel at a place of a VM's screen."),
        tool("desktop_type", Runs, desktop::type_text, "Type text into what has the focus on a VM's screen."),
        tool("desktop_key", Runs, desktop::key, "Press a key or a chord on a VM's screen."),
        tool(
            "browser_open",
            Runs,
            desktop::open,
            "Open an address in the Chromium on a VM's screen, which reaches only what the VM may. Waits for the page.",
        ),
        tool(
            "browser_read",
            Reads,
            desktop::read,
            "Read the page's accessibility tree, up to 100 KiB and without frames. Each element ends in its number.",
        ),
        tool("browser_click", Runs, desktop::click_element, "Click an element of the page."),
        tool("browser_fill", Runs, desktop::fill, "Put text into a field of the page, or pick an option of a list."),
        tool("browser_console", Reads, desktop::console, "List the console's errors and warnings since the last call."),
    ]
}

fn tool<Arguments: DeserializeOwned + JsonSchema + 'static>(
    name: &'static str,
    effect: Effect,
    run: fn(Arguments, &Call) -> Outcome,
    description: &'static str,
) -> Tool {
    use Effect::*;
    let mut schema = Arc::unwrap_or_clone(schema_for_type::<Arguments>());
    schema.remove("title");
    // Some clients refuse a schema without it.
    schema.entry("properties").or_insert(json!({}));
    let hints = ToolAnnotations::new()
        .read_only(effect == Reads)
        .destructive(!matches!(effect, Reads | Adds))
        .idempotent(matches!(effect, Reads | Stops))
        .open_world(matches!(effect, Runs | Applies));
    let mut listing = model::Tool::new(name, description, schema).with_annotations(hints);
    if matches!(effect, Applies | Discards) {
        let always_ask = ("anthropic/requiresUserInteraction".to_owned(), json!(true));
        listing = listing.with_meta(MetaObject([always_ask].into_iter().collect()));
    }
    let run = move |arguments, call: &Call| {
        run(serde_json::from_value(arguments).map_err(|error| Error::usage(format!("bad arguments: {error}")))?, call)
    };
    Tool { listing, run: Arc::new(run), needs_desktop: false }
}
