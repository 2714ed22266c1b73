mod forward;

fn main() -> std::process::ExitCode {
    forward::exec_execbro()
}
