fn main() -> std::process::ExitCode {
    ust_consumerd::daemon::main(std::env::args_os())
}
