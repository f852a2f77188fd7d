//! What of the user's a program in a VM can get at.

use super::Vm;
use crate::error::Result;

impl Vm<'_> {
    /// The names of the secrets whose values are in the guest, and the ssh agent if it has that.
    pub fn exposed_grants(&self) -> Result<Vec<String>> {
        let readable = self.given_secrets()?.into_iter().filter(|held| held.secret.route.enters_guest());
        let agent = self.record.secrets.ssh_agent.then(|| "your ssh agent".to_owned());
        Ok(readable.map(|held| held.name).chain(agent).collect())
    }
}
