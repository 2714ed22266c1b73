use anyhow::Result;
use execbro_disk::Home;
use execbro_jobs::templates::{self, State};

use crate::output::{format_table, print, print_notice};

pub fn print_templates(home: &Home, refresh: bool) -> Result<()> {
    let mut rows = Vec::new();
    for template in templates::ALL {
        let backup =
            if refresh && template.get_state(home)? != State::Current { template.refresh(home)? } else { None };
        let state = format!("{:?}", template.get_state(home)?).to_lowercase();
        rows.push(vec![
            template.name.to_owned(),
            state,
            backup.map_or_default(|name| format!("yours is saved as {name}")),
        ]);
    }
    print(format_table(rows))?;
    print_notice(format_args!("They are in {}", home.templates().display()));
    Ok(())
}
