//! A TaskSource's tickets: finding those that get a Task, and keeping their comments up to date. Only text that a user
//! with write access wrote or approved leaves this job.

mod admission;
mod comment;
mod images;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use execbro_disk::{Home, expand_tilde};
use execbro_drivers::api::ResponseCache;
use execbro_drivers::forge::{Forge, ForgeKind};
use execbro_drivers::git::Checkout;
use execbro_drivers::outage::Outage;
use execbro_drivers::secrets::masked;
use execbro_drivers::shell::Environment;
use execbro_drivers::tracker::{self, LinearFilter, TicketSummary, TicketUrl, Tracker};
use execbro_resources::{
    ForgeIssues, RepoSpec, SkippedTicket, Task, TaskSourceSpec, TicketStatus, Trigger, slugify_name,
};
use serde::{Deserialize, Serialize};

use self::admission::Admission;
use self::comment::TicketComments;
pub(crate) use self::images::{describe_ticket_images, download_ticket_images};
use crate::Outcome;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TicketSync {
    pub source: TaskSourceSpec,
    pub repo: RepoSpec,
    pub base_branch: String,
    /// Identifies the TaskSource in its comments.
    pub owner_id: String,
    /// How many more Tasks it may create.
    pub capacity: usize,
    pub tracked_tickets: Vec<TrackedTicket>,
    pub skipped_tickets: Vec<SkippedTicket>,
    /// The Tasks that have its label. One that is not in `tracked_tickets` is tracked again.
    pub task_names: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TrackedTicket {
    pub status: TicketStatus,
    /// Its Task is cancelled if it is closed or loses its label.
    pub is_unstarted: bool,
    /// Its Task was cancelled for that, and is retried if it is selected again.
    pub is_readmissible: bool,
    pub report: TicketReport,
}

/// What the ticket's comment should say.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TicketReport {
    /// Plain sentences, with no text of the agent's.
    pub text: String,
    /// The agent's question, and the Task with whose private text it is redacted.
    pub question: Option<(String, Box<Task>)>,
    pub is_task_deleted: bool,
    /// Differs for any other report, and for the same question asked again.
    pub digest: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TicketSyncResult {
    pub admitted: Vec<AdmittedTicket>,
    pub skipped: Vec<SkippedTicket>,
    pub waiting_count: usize,
    /// One for each tracked ticket.
    pub updates: Vec<TicketUpdate>,
    /// Failures that concern one ticket.
    pub errors: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct AdmittedTicket {
    pub summary: TicketSummary,
    pub task_name: String,
    pub comment_id: Option<String>,
    /// `None` if the Task exists and keeps its prompt.
    pub content: Option<TicketContent>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TicketContent {
    pub title: String,
    pub description: String,
    pub image_urls: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TicketUpdate {
    pub ticket_id: String,
    pub is_listed: bool,
    /// The tracker has confirmed that it is closed, deleted or no longer selected.
    pub is_withdrawn: bool,
    /// The id of its comment and the digest of that comment's report, unless the comment could not be written.
    pub comment: Option<(Option<String>, String)>,
    /// The answers to the question in that report.
    pub answers: Vec<TicketAnswer>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TicketAnswer {
    pub comment_id: String,
    pub author: String,
    pub text: String,
}

/// Depends only on the ticket and the Repo, so that no two sources or hosts make two Tasks in one store.
fn format_task_name(ticket: &TicketSummary, repo_name: &str) -> String {
    let host = ticket.url.split('/').nth(2).unwrap_or_default();
    // A forge's ids are unique only within a project.
    let project = ticket.key.contains('#').then(|| ticket.url.rsplitn(3, '/').last()).flatten().unwrap_or_default();
    let fingerprint = execbro_drivers::compute_fingerprint([host, &project.to_lowercase(), &ticket.id, repo_name]);
    let (prefix, number) = ticket.key.rsplit_once(['#', '-']).unwrap_or(("ticket", &ticket.key));
    format!("{}-{}-{fingerprint:.4}", slugify_name(prefix, 30), slugify_name(number, 12))
}

fn load_environment(env_file: Option<&Path>, repo: &RepoSpec) -> Result<Environment> {
    Environment::load(env_file.or(repo.env_file.as_deref()).map(expand_tilde).as_deref(), &[])
}

fn parse_ticket_url(url: &str) -> Result<TicketUrl> {
    TicketUrl::parse(url).with_context(|| format!("{url} is not the URL of an issue on GitHub, GitLab, Linear or Jira"))
}

/// Records the error of one ticket, which must not stop the others. An outage stops them all.
fn isolate_error<T>(result: Result<T>, ticket_url: &str, errors: &mut Vec<String>) -> Result<Option<T>> {
    match result {
        Err(error) if !error.is::<Outage>() => {
            errors.push(masked(&format!("{ticket_url}: {error:#}")));
            Ok(None)
        }
        result => result.map(Some),
    }
}

impl TicketSync {
    fn find_forge(&self, kind: ForgeKind, issues: &ForgeIssues, environment: &Environment) -> Result<Forge> {
        let forge = match (&issues.project, &self.repo.url) {
            (Some(project), _) if kind == ForgeKind::GitHub => Some(Forge::on_github(project, environment)),
            (Some(project), _) => Some(Forge::on_gitlab(project, environment)),
            (None, Some(url)) => Forge::from_remote_url(url, environment),
            (None, None) => Checkout::open(&expand_tilde(&self.repo.path))?.find_forge(&self.base_branch, environment),
        };
        forge.filter(|forge| forge.get_kind() == kind).with_context(|| {
            let field = format!("{kind:?}").to_lowercase();
            format!("the remote of repo/{} is not on {kind:?}; set spec.{field}.project", self.source.template.repo)
        })
    }

    fn open_tracker(&self, cache: ResponseCache) -> Result<Box<dyn Tracker>> {
        let environment = load_environment(self.source.env_file.as_deref(), &self.repo)?;
        let cache = Some(cache);
        match self.source.get_trigger().map_err(anyhow::Error::msg)? {
            Trigger::GitHub(issues) => tracker::open_forge_issues(
                &self.find_forge(ForgeKind::GitHub, issues, &environment)?,
                &issues.labels,
                cache,
            ),
            Trigger::GitLab(issues) => tracker::open_forge_issues(
                &self.find_forge(ForgeKind::GitLab, issues, &environment)?,
                &issues.labels,
                cache,
            ),
            Trigger::Linear(issues) => {
                let issues = issues.clone();
                let filter = LinearFilter { labels: issues.labels, team: issues.team, project: issues.project };
                tracker::open_linear(filter, &environment, cache)
            }
            Trigger::Jira(issues) => tracker::open_jira(Some(&issues.jql), &environment, cache),
            Trigger::Ticket(url) => parse_ticket_url(url)?.open_tracker(&environment, cache),
            Trigger::Schedule(_) => bail!("a schedule has no tracker"),
        }
    }

    fn list_tickets(&self, tracker: &dyn Tracker) -> Result<Vec<TicketSummary>> {
        let Some(url) = &self.source.ticket else { return tracker.list_tickets() };
        // The user vouched for the text once, so the ticket is never admitted again.
        if !self.tracked_tickets.is_empty() {
            return Ok(Vec::new());
        }
        let ticket = tracker.get_ticket(&parse_ticket_url(url)?.get_ticket_id())?;
        let ticket = ticket.with_context(|| format!("{url} does not exist, or the token cannot read it"))?;
        ensure!(ticket.is_selected, "{url} is closed");
        Ok(vec![ticket.summary])
    }

    fn update_ticket(
        &self,
        home: &Home,
        tracker: &dyn Tracker,
        tracked: &TrackedTicket,
        update: &mut TicketUpdate,
    ) -> Result<()> {
        let TicketStatus { id, progress, .. } = &tracked.status;
        // A list can be empty or stale, so only the ticket itself is evidence.
        if tracked.is_unstarted && !update.is_listed {
            update.is_withdrawn = tracker.get_ticket(id)?.is_none_or(|ticket| !ticket.is_selected);
        }
        let comments = TicketComments { tracker, ticket_id: id, owner_id: &self.owner_id };
        let report = &tracked.report;
        let comment_id = match progress.comment_digest == report.digest {
            true => progress.comment_id.clone(),
            false => comments.write_report(home, progress.comment_id.as_deref(), report)?,
        };
        update.comment = Some((comment_id.clone(), report.digest.clone()));
        if let Some(comment_id) =
            comment_id.filter(|_| report.question.is_some() && progress.answered_digest != report.digest)
        {
            update.answers = comments.list_answers(&comment_id, &report.digest, &progress.answer_ids)?;
            // A comment that comes with closing the ticket is no answer.
            if !update.answers.is_empty() && !tracker.get_ticket(id)?.is_some_and(|ticket| ticket.is_open) {
                update.answers.clear();
            }
        }
        Ok(())
    }
}

pub(crate) fn sync_tickets(home: &Home, sync: &TicketSync) -> Result<Outcome> {
    let cache = ResponseCache::new(home);
    cache.remove_expired_entries();
    let tracker = sync.open_tracker(cache)?;
    let listed_tickets = sync.list_tickets(&*tracker)?;
    let mut result = TicketSyncResult::default();
    for tracked in &sync.tracked_tickets {
        let ticket_id = tracked.status.id.clone();
        let is_listed = listed_tickets.iter().any(|ticket| ticket.id == ticket_id);
        let mut update = TicketUpdate { ticket_id, is_listed, ..TicketUpdate::default() };
        let update_result = sync.update_ticket(home, &*tracker, tracked, &mut update);
        isolate_error(update_result, &tracked.status.url, &mut result.errors)?;
        result.updates.push(update);
    }
    let mut remaining_capacity = sync.capacity;
    for summary in listed_tickets {
        let tracked = sync.tracked_tickets.iter().find(|tracked| tracked.status.id == summary.id);
        let skipped = sync.skipped_tickets.iter().find(|it| it.url == summary.url && it.version == summary.version);
        let task_name =
            tracked.map_or_else(|| format_task_name(&summary, &sync.source.template.repo), |it| it.status.task.clone());
        match (tracked, skipped) {
            (Some(tracked), _) if !tracked.is_readmissible => {}
            (None, _) if sync.task_names.contains(&task_name) => {
                result.admitted.push(AdmittedTicket { summary, task_name, comment_id: None, content: None });
            }
            (_, Some(skipped)) => result.skipped.push(skipped.clone()),
            _ if remaining_capacity == 0 || result.errors.len() >= admission::MAX_ERROR_COUNT => {
                result.waiting_count += 1
            }
            _ => {
                let admission = admission::admit_ticket(&*tracker, sync, &summary.id, tracked.map(|it| &it.status));
                match isolate_error(admission, &summary.url, &mut result.errors)? {
                    Some(Admission::Admitted { comment_id, content }) => {
                        remaining_capacity -= 1;
                        result.admitted.push(AdmittedTicket { summary, task_name, comment_id, content: Some(content) });
                    }
                    Some(Admission::Skipped(message)) => {
                        result.skipped.push(SkippedTicket { url: summary.url, message, version: summary.version });
                    }
                    Some(Admission::NotSelected) | None => {}
                }
            }
        }
    }
    Ok(Outcome::TicketsSynced(Box::new(result)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn task_name_is_valid_and_identifies_ticket_and_repo() {
        let get_name = |(id, key, url, repo_name): (&str, &str, &str, &str)| {
            format_task_name(
                &TicketSummary { id: id.into(), key: key.into(), url: url.into(), version: String::new() },
                repo_name,
            )
        };
        let long_key = format!("{}#12", "Shop.".repeat(30));
        let names = [
            ("12", "shop#12", "https://github.com/team/shop/issues/12", "shop"),
            ("12", "shop#12", "https://github.com/other/shop/issues/12", "shop"),
            ("12", "shop#12", "https://github.com/team/shop/issues/12", "admin"),
            ("12", long_key.as_str(), "https://gitlab.com/team/shop/-/issues/12", "shop"),
            ("uuid", "ENG-12", "https://linear.app/team/issue/ENG-12/old-title", "shop"),
        ]
        .map(get_name);
        assert!(
            names.iter().all(|name| execbro_resources::validate_name(name).is_ok() && name.contains("-12-")),
            "{names:?}"
        );
        assert_eq!(BTreeSet::from_iter(&names).len(), names.len());
        assert_eq!(get_name(("uuid", "ENG-12", "https://linear.app/team/issue/ENG-12/new-title", "shop")), names[4]);
    }
}
