//! The tools through which a Task's agent sends Requests to the controller.

use anyhow::{Result, bail};
use execbro_bridge::Screenshot;
use execbro_bridge::tools::{ToolResponse, parse_input, schema};
use execbro_client::Client;
use execbro_resources::{Finish, VerdictKind};
use rmcp::model::Tool;
use serde_json::json;

use crate::Server;

const PROVISION_DESCRIPTION: &str = "Start the app on a device with its own Metro, and return a screenshot. The other tools then see \
    and drive it. Use it for any change that can affect the app: work that never ran on a device is reported as \
    unverified. Call it again to restart the app. It waits until the app is up, which can take minutes.";
const REBUILD_DESCRIPTION: &str =
    "As provision, but build the native app anew even if nothing native seems to have changed.";

const VERDICT_DESCRIPTION: &str = "Before you edit, declare your plan, or the product decisions that only a person can make. For any \
    other obstacle, or a single decision, call finish with blocked.";
const VERDICT_TEXT: &str = "Markdown. For proceed, a short plan. For needsDecisions, two or more decisions, each a \
    heading with a list of options and a line `Why nothing settles it: …`; one is enough with a line `Ticket \
    unreachable: …`.";

const FINISH: &str = "Call this last, and again after each round of feedback. Stopping as blocked with the true obstacle \
    is a good result: the work is saved, and the user can answer. The summary, commit message and title are published.";

fn offer_finish(server: &mut Server, client: &Client, task_name: &str) {
    let client = client.clone();
    let task_name = task_name.to_owned();
    server.register_tool(Tool::new("finish", FINISH, schema::generate_schema::<Finish>()), move |arguments| {
        let text = client.finish_turn(&task_name, parse_input(arguments)?)?;
        Ok(ToolResponse { text, screenshots: Vec::new(), is_error: false })
    });
}

pub fn register_tools(server: &mut Server, client: &Client, task: &str) {
    offer_finish(server, client, task);
    let kind_description = "proceed: you go on to do the task. needsDecisions: you end your turn without editing.";
    let properties = json!({
        "verdict": {"type": "string", "enum": ["proceed", "needsDecisions"], "description": kind_description},
        "text": {"type": "string", "description": VERDICT_TEXT},
    });
    let input =
        rmcp::model::object(json!({"type": "object", "properties": properties, "required": ["verdict", "text"]}));
    let cloned_client = client.clone();
    let task_name = task.to_owned();
    server.register_tool(Tool::new("verdict", VERDICT_DESCRIPTION, input), move |arguments| {
        let kind = match arguments["verdict"].as_str() {
            Some("proceed") => VerdictKind::Proceed,
            Some("needsDecisions") => VerdictKind::NeedsDecisions,
            _ => bail!("`verdict` is proceed or needsDecisions"),
        };
        let text = cloned_client.declare_verdict(&task_name, kind, arguments["text"].as_str().unwrap_or_default())?;
        Ok(ToolResponse { text, screenshots: Vec::new(), is_error: false })
    });
    for (name, description, rebuild) in
        [("provision", PROVISION_DESCRIPTION, false), ("rebuild", REBUILD_DESCRIPTION, true)]
    {
        let empty_schema = rmcp::model::object(json!({"type": "object", "properties": {}}));
        let client = client.clone();
        let task = task.to_owned();
        server.register_tool(Tool::new(name, description, empty_schema), move |_| {
            let response = client.provision_devices(&task, rebuild)?;
            let images = response.screenshots.iter().map(|file| Screenshot::from_png(&fs_err::read(file)?));
            Ok(ToolResponse { screenshots: images.collect::<Result<_>>()?, text: response.message, is_error: false })
        });
    }
}
