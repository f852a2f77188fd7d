//! All that needs the user's files or consent: finding the project, planning, asking, and then calling the engine.
//!
//! The command line and the MCP server both come here, and only supply the way to ask.

mod agents;
mod apply;
mod checkout;
mod claim;
mod consent;
mod container;
mod desktop;
mod doctor;
mod expiry;
pub mod follow;
mod inspection;
mod lock;
mod logs;
mod network;
mod operations;
mod patch;
mod pool;
mod propose;
mod relocate;
mod remembered;
mod runners;
mod secrets;
mod setup_cache;
mod ssh_include;
mod status;
mod subject;
#[cfg(test)]
mod tests;
mod throwaway;
mod trash;

pub use self::agents::export_history;
pub use self::checkout::{adopt, build_image, checkout_of, name_to_come, of_checkout, project_of};
pub use self::container::set_image_grant;
pub use self::desktop::{browser, desktop, has_desktop};
pub use self::doctor::{Finding, Health, examine, examine_host, host_programs};
pub use self::expiry::{await_expiry, expire_overdue, shut_down_all, stop_if_idle};
pub use self::inspection::{Inspection, inspect, remove_unseen};
pub use self::lock::{Locking, update};
pub use self::logs::{Log, LogSource};
pub use self::network::{allow, deny, event_row, link, make_public, needed_since, open_network, unlink, unlock};
pub use self::operations::{
    Caller, Forking, Removal, down, end_forward, fork, forward, reconcile, remove, remove_snapshot, restart,
    restart_service, restore, save_snapshot,
};
pub use self::patch::{Patched, patch};
pub use self::pool::{
    MAX_POOL_SIZE, acquire, empty_orphaned_pools, leased, refill, release, remove_pool, renew, set_pool,
};
pub use self::propose::{Access, Flags, Overrides, Proposal, Request, Target, propose};
pub use self::relocate::{Mover, relocate};
pub use self::runners::Runners;
pub use self::secrets::{
    SecretRow, describe_grants, exposed_grants, remove_secret, remove_shared_secret, secret_rows, set_secret,
    set_ssh_agent, spread_secret, sync_secrets,
};
pub use self::ssh_include::{add_ssh_include, has_ssh_include, ssh_include_line, users_ssh_config};
pub use self::status::{ServiceRow, Status, status};
pub use self::throwaway::{Purpose, Throwaway};
pub use self::trash::{Restored, restore_item};
