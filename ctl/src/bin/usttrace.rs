fn main() -> std::process::ExitCode {
    ustctl::usttrace(std::env::args_os().collect())
}
