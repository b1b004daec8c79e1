fn main() -> std::process::ExitCode {
    gapwatch::cli::main()
}
