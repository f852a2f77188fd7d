//! Having the user's own service manager run a command every few minutes: systemd, or launchd on a Mac.

use std::path::PathBuf;
use std::process::Command;

use crate::error::{Error, Result};
use crate::host::files;
use crate::host::process::run;

const EVERY_MINUTES: u32 = 5;

pub struct Timer {
    name: String,
    folder: PathBuf,
}

impl Timer {
    pub fn named(name: &str) -> Result<Self> {
        let folders = etcetera::choose_base_strategy().map_err(|error| Error::failed(error.to_string()))?;
        let folder = match cfg!(target_os = "macos") {
            true => etcetera::BaseStrategy::home_dir(&folders).join("Library/LaunchAgents"),
            false => etcetera::BaseStrategy::config_dir(&folders).join("systemd/user"),
        };
        Ok(Self { name: name.to_owned(), folder })
    }

    /// The first of `argv` is an absolute path. If the service manager refuses, no file stays.
    pub fn install(&self, argv: &[String]) -> Result<()> {
        let texts = if cfg!(target_os = "macos") { vec![agent(&self.name, argv)] } else { units(argv).into() };
        for (file, text) in self.files().iter().zip(texts) {
            files::replace(file, text.as_bytes())?;
        }
        self.switch(true).inspect_err(|_| self.files().iter().for_each(|file| drop(files::remove(file))))
    }

    pub fn uninstall(&self) -> Result<()> {
        if self.is_installed() {
            self.switch(false)?;
        }
        self.files().iter().try_for_each(|file| files::remove(file))
    }

    fn is_installed(&self) -> bool {
        self.files().iter().all(|file| file.exists())
    }

    /// Whether the service manager has it running.
    pub fn is_active(&self) -> bool {
        let asked = match cfg!(target_os = "macos") {
            true => manage("launchctl", &["list", &self.name]),
            false => manage("systemctl", &["--user", "is-active", &format!("{}.timer", self.name)]),
        };
        self.is_installed() && asked.is_ok()
    }

    fn files(&self) -> Vec<PathBuf> {
        let endings = if cfg!(target_os = "macos") { &["plist"][..] } else { &["service", "timer"] };
        endings.iter().map(|ending| self.folder.join(format!("{}.{ending}", self.name))).collect()
    }

    fn switch(&self, on: bool) -> Result<()> {
        if cfg!(target_os = "macos") {
            let domain = format!("gui/{}", rustix::process::getuid().as_raw());
            // It fails when there is nothing to take out.
            let _ = manage("launchctl", &["bootout", &format!("{domain}/{}", self.name)]);
            return if on {
                manage("launchctl", &["bootstrap", &domain, &self.files()[0].to_string_lossy()])
            } else {
                Ok(())
            };
        }
        manage("systemctl", &["--user", "daemon-reload"])?;
        manage(
            "systemctl",
            &["--user", if on { "enable" } else { "disable" }, "--now", &format!("{}.timer", self.name)],
        )
    }
}

fn manage(program: &str, arguments: &[&str]) -> Result<()> {
    run(Command::new(program).args(arguments)).text().map(drop)
}

fn units(argv: &[String]) -> [String; 2] {
    let quoted = |word: &String| {
        let escaped = word.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        format!("\"{}\"", escaped.replace('%', "%%").replace('$', "$$"))
    };
    let command = argv.iter().map(quoted).collect::<Vec<_>>().join(" ");
    let description = "[Unit]\nDescription=Stop idle bothy VMs\n";
    // The command may leave a VM's helper behind, which must live on.
    let service = format!("{description}[Service]\nType=oneshot\nKillMode=process\nExecStart={command}\n");
    let timer = format!("{description}[Timer]\nOnCalendar=*:0/{EVERY_MINUTES}\n[Install]\nWantedBy=timers.target\n");
    [service, timer]
}

fn agent(name: &str, argv: &[String]) -> String {
    let string = |text: &str| format!("<string>{}</string>", text.replace('&', "&amp;").replace('<', "&lt;"));
    let (label, arguments, seconds) =
        (string(name), String::from_iter(argv.iter().map(|word| string(word))), EVERY_MINUTES * 60);
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<plist version=\"1.0\"><dict>\n<key>Label</key>{label}\n\
         <key>ProgramArguments</key><array>{arguments}</array>\n<key>StartInterval</key><integer>{seconds}</integer>\n\
         <key>AbandonProcessGroup</key><true/>\n</dict></plist>\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_text_for_both_managers() {
        let argv = ["/a b/100%$x\"<&".to_owned(), "down".to_owned()];
        assert!(units(&argv)[0].ends_with("ExecStart=\"/a b/100%%$$x\\\"<&\" \"down\"\n"));
        let text = agent("name", &argv);
        let document = roxmltree::Document::parse(&text).unwrap();
        let strings = document.descendants().filter(|node| node.has_tag_name("string")).filter_map(|node| node.text());
        assert_eq!(Vec::from_iter(strings), ["name", &argv[0], "down"]);
    }
}
