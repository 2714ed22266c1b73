//! A state directory with many finished Tasks.

use crate::support::{TestEnvironment, read_file, write_file};

pub const TASK_COUNT: usize = 10_000;

/// Writes `count` copies of the finished Task `template_name`, each with its own file and status record.
pub fn create_finished_tasks(env: &TestEnvironment, template_name: &str, count: usize) {
    let resources = env.home().resources().join("tasks");
    let status = env.home().status().join("tasks");
    let file = read_file(resources.join(format!("{template_name}.yaml")));
    let record = read_file(status.join(format!("{template_name}.json")));
    let uid = env.client.get_task(template_name).unwrap().metadata.uid;
    for number in 0..count {
        let name = format!("task-{number}");
        let record = record.replace(template_name, &name).replace(&uid, &format!("{uid:.28}{number:08}"));
        write_file(&resources.join(format!("{name}.yaml")), &file.replace(template_name, &name));
        [name.clone(), format!(".{name}")]
            .iter()
            .for_each(|stem| write_file(&status.join(format!("{stem}.json")), &record));
    }
}
