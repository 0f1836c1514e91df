//! The command `autoenc`.

fn main() -> std::process::ExitCode {
    autoenc::internals::run_command(std::env::args_os()).into()
}
