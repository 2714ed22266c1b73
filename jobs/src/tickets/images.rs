//! A ticket's images, which the host that runs its Task downloads into the report directory.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use execbro_disk::{Durability, Home, write_atomic};
use execbro_drivers::api::ResponseCache;
use execbro_drivers::outage::Outage;
use execbro_drivers::secrets::masked;
use execbro_resources::{ResolvedSpec, Task, TicketReference};

use super::{load_environment, parse_ticket_url};

const MAX_IMAGE_BYTES: usize = 20 << 20;
/// Each format that agents can read, with the offset and the bytes that identify it.
const FORMATS: [(&str, usize, &[u8]); 4] =
    [("png", 0, b"\x89PNG"), ("jpg", 0, b"\xff\xd8\xff"), ("gif", 0, b"GIF8"), ("webp", 8, b"WEBP")];

fn format_image_path(directory: &Path, index: usize, extension: &str) -> PathBuf {
    directory.join(format!("ticket-{}.{extension}", index + 1))
}

fn find_image(directory: &Path, index: usize) -> Option<PathBuf> {
    FORMATS.iter().map(|(extension, ..)| format_image_path(directory, index, extension)).find(|path| path.exists())
}

/// Fails only for an outage. The agent is told of an image that is missing.
pub(crate) fn download_ticket_images(home: &Home, task: &Task) -> Result<()> {
    let Some(resolved_spec) = &task.status.progress.resolved_spec else { return Ok(()) };
    let Some(ticket) = &resolved_spec.task.ticket else { return Ok(()) };
    let directory = home.report(task.name());
    for index in (0..ticket.images.len()).filter(|index| find_image(&directory, *index).is_none()) {
        match download_image(home, (resolved_spec, ticket), &directory, index) {
            Err(error) if error.is::<Outage>() => return Err(error),
            Err(error) => println!("{}", masked(&format!("{} was not downloaded: {error:#}", ticket.images[index]))),
            Ok(()) => {}
        }
    }
    Ok(())
}

fn download_image(
    home: &Home,
    (resolved_spec, ticket): (&ResolvedSpec, &TicketReference),
    directory: &Path,
    index: usize,
) -> Result<()> {
    let environment = load_environment(ticket.env_file.as_deref(), &resolved_spec.repo)?;
    let tracker = parse_ticket_url(&ticket.url)?.open_tracker(&environment, Some(ResponseCache::new(home)))?;
    let content = tracker.download_image(&ticket.images[index])?;
    ensure!(content.len() <= MAX_IMAGE_BYTES, "it is larger than the limit of {MAX_IMAGE_BYTES} bytes");
    let format = FORMATS
        .iter()
        .find(|(_, offset, signature)| content.get(*offset..).is_some_and(|it| it.starts_with(signature)));
    let (extension, ..) = format.context("it is not a PNG, JPEG, GIF or WebP image")?;
    write_atomic(&format_image_path(directory, index, extension), &content, Durability::Synced)
}

/// Returns a paragraph for the agent's prompt, which is empty if the Task has no ticket with images.
pub(crate) fn describe_ticket_images(home: &Home, task_name: &str, resolved_spec: &ResolvedSpec) -> String {
    let urls = resolved_spec.task.ticket.iter().flat_map(|ticket| &ticket.images);
    let describe_image = |(index, url): (usize, &String)| match find_image(&home.report(task_name), index) {
        Some(path) => format!("\n- {}, from {url}", path.display()),
        None => format!("\n- {url} is not available as an image"),
    };
    let lines = String::from_iter(urls.enumerate().map(describe_image));
    if lines.is_empty() { lines } else { format!("The ticket's images are in these files; look at each:{lines}") }
}
