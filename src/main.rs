use std::process::ExitCode;

fn main() -> ExitCode {
    gpumode::run().into()
}
