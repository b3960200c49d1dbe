fn main() -> std::process::ExitCode {
    syncpod::cli::main()
}
