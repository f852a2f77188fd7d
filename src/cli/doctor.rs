use serde_json::json;

use super::Context;
use super::ui::counted;
use crate::client::{self, Health};
use crate::error::{Error, Result};

/// Look for what is amiss here, and say how to mend it
#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (ui, findings) = (context.ui, client::examine(&context.machines, context.find_checkout()));
    let failed = findings.iter().filter(|finding| finding.status == Health::Failed).count();
    match args.json {
        true if failed == 0 => ui.json(json!({"checks": findings})),
        true => ui.report_with_failure(json!({"checks": findings})),
        false => {
            for finding in &findings {
                let mark = match finding.status {
                    Health::Ok => "ok",
                    Health::Warning => "warn",
                    Health::Failed => "FAIL",
                };
                ui.print_beside(&format!("{mark:6}{:14}", finding.check), &finding.message);
                finding.fix.iter().for_each(|fix| ui.print_beside(&format!("{:>20}", "fix: "), fix));
            }
        }
    }
    if failed == 0 { Ok(()) } else { Err(Error::failed(format!("{} failed", counted(failed, "check")))) }
}
