fn main() -> std::process::ExitCode {
    ustctl::main(std::env::args_os().collect())
}
