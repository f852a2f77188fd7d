fn main() -> std::process::ExitCode {
    bothy::guest::run::stand_in().unwrap_or_else(bothy::cli::main)
}
