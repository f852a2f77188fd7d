//! bothy's operations as MCP tools, for a client that may have read hostile text.

mod call;
mod output;
mod prompts;
mod question;
mod report;
mod scope;
mod server;
mod tools;

use std::sync::Arc;
use std::time::Duration;

use rmcp::service::ServerInitializeError;

use self::call::Shared;
use self::server::Server;
use crate::engine::Machines;
use crate::error::{Error, Result};
use crate::host::{cancel, wait};

pub use self::scope::Scope;

const SIGNAL_POLL_INTERVAL: Duration = Duration::from_millis(100);
const CLEAN_UP_LIMIT: Duration = Duration::from_secs(300);

/// Serves stdin and stdout until the client hangs up, or a signal comes.
pub fn serve(machines: &Machines, scope: Scope, allow_destructive: bool) -> Result<()> {
    let shared = Arc::new(Shared::new(machines, scope));
    let server = Server::new(shared.clone(), tools::offered(allow_destructive));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let served = runtime.block_on(async {
        tokio::select! {
            served = converse(server) => served,
            () = signalled() => Err(Error::cancelled()),
        }
    });
    // This cancels the calls that still run, and does not wait for a read of stdin, which may never return.
    runtime.shutdown_background();
    let all_have_ended = || Ok(Arc::strong_count(&shared) == 1);
    cancel::shielded(|| wait::until_true("cancelled calls to clean up", CLEAN_UP_LIMIT, all_have_ended))?;
    served
}

async fn converse(server: Server) -> Result<()> {
    match rmcp::serve_server(server, rmcp::transport::stdio()).await {
        Ok(running) => running.waiting().await.map(drop).map_err(|error| Error::failed(error.to_string())),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(Error::failed(format!("the client does not speak MCP: {error}"))),
    }
}

async fn signalled() {
    while !cancel::requested() {
        tokio::time::sleep(SIGNAL_POLL_INTERVAL).await;
    }
}
