//! Scenarios on real VMs, through the `bothy` binary alone. `tests/run` runs them.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `BOTHY_TEST_HOME` | the `BOTHY_HOME` of all scenarios, which keeps its images between runs |
//! | `BOTHY_BACKEND` | `qemu` (the default) or `lima` |
//! | `BOTHY_TEST_BINARY` | the binary, if it is no longer where cargo built it |
//! | `BOTHY_TEST_PYTHON` | a Python that has `tests/mcp/requirements.txt` |
//!
//! Boots and image layers are slow under emulation, so scenarios share one size and few images, and put many checks
//! on one VM.

mod agents;
mod basics;
mod hosts;
mod long;
mod mcp;
mod network;
mod parallel;
mod reconcile;
mod rigs;
mod support;
