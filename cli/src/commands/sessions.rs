use anyhow::Result;
use execbro_drivers::agents::{Cli, Session};
use execbro_jobs::get_agent_cli;
use execbro_resources::AgentType;
use jiff::Timestamp;
use strum::VariantArray;

use crate::output::{format_age, format_table, print, print_notice};

pub fn list_sessions(agent: Option<AgentType>, limit: usize) -> Result<()> {
    let clis = agent.map_or(Cli::VARIANTS.to_vec(), |agent| Vec::from_iter(get_agent_cli(agent)));
    let mut sessions: Vec<Session> = clis.into_iter().flat_map(|cli| cli.driver().list_sessions()).collect();
    if sessions.is_empty() {
        print_notice("No sessions found");
        return Ok(());
    }
    sessions.sort_by_key(|session| std::cmp::Reverse(session.last_used));
    let row = |session: &Session| {
        let (directory, prompt) = session.read_directory_and_prompt();
        let last_used_at = Timestamp::try_from(session.last_used).unwrap_or_default();
        vec![
            session.cli.driver().program().to_owned(),
            session.id.clone(),
            format_age(last_used_at.as_second()),
            directory,
            prompt,
        ]
    };
    let header = ["AGENT", "SESSION", "AGE", "FOLDER", "PROMPT"].map(String::from).to_vec();
    Ok(print(format_table(std::iter::once(header).chain(sessions.iter().take(limit).map(row))))?)
}
