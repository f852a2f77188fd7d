//! Tests of tasks and their logs, which the guest program masks as it writes, since only the guest knows the values.

#[cfg(all(test, target_os = "linux"))]
mod tests;
