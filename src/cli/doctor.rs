use serde_json::json;

use super::Context;
use super::ui::{Ui, counted};
use crate::client::{self, Finding, Health};
use crate::error::{Error, Result};
use crate::progress::Progress;
use crate::remote;

/// Look for what is amiss here, and say how to mend it
#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let machines = &context.machines;
    let of_host = match machines.store.host {
        Some(_) => remote::examine(&machines.store, &machines.settings, context.ui),
        None => Ok(client::examine_host(machines)),
    };
    context.ui.finish();
    show(&client::examine(machines, of_host, context.find_checkout()), args.json, context.ui)
}

pub fn show(findings: &[Finding], json: bool, ui: &Ui) -> Result<()> {
    let failed = findings.iter().filter(|finding| finding.status == Health::Failed).count();
    match json {
        true if failed == 0 => ui.json(json!({"checks": findings})),
        true => ui.report_with_failure(json!({"checks": findings})),
        false => {
            for finding in findings {
                let mark = match finding.status {
                    Health::Ok => "ok",
                    Health::Warning => "warn",
                    Health::Failed => "FAIL",
                };
                ui.print_beside(&format!("{mark:6}{:14}", finding.check), &finding.message);
                finding.fix.iter().for_each(|fix| ui.print_beside(&format!("{:20}fix: ", ""), fix));
            }
        }
    }
    if failed == 0 { Ok(()) } else { Err(Error::failed(format!("{} failed", counted(failed, "check")))) }
}
