mod forward;

fn main() -> std::process::ExitCode {
    forward::to_execbro()
}
