//! A real project with a test suite.

use super::{Project, Scenario};

const SIX: &str = "six-1.17.0";
const SIX_PROJECT: &str = "packs: [python]\nsetup: pip install --no-compile --target ~/deps pytest";
pub const RUN_PYTHON_TESTS: &str = "PYTHONPATH=~/deps python -m pytest -q -p no:cacheprovider test_six.py";

impl Scenario {
    pub fn python_package(&self) -> Project<'_> {
        let download = format!("-m pip download --quiet --no-deps --no-binary six {}", SIX.replace('-', "=="));
        self.command("python3").words(&download).ok();
        let project = self.plain_folder("t-six", SIX_PROJECT);
        project.host(&format!("tar xf ../{SIX}.tar.gz --no-same-owner --strip-components 1"));
        project.host("git init -q && git add -A && git commit -qm import");
        project
    }
}
