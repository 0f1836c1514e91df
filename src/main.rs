fn main() -> std::process::ExitCode {
    autoenc::cli::main(std::env::args_os()).into()
}
