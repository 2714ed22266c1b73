//! The decision for a source with a schedule. It is pure.

use std::collections::BTreeMap;

use execbro_resources::{EventType, Schedule, SyncReason, TaskSource};
use jiff::Timestamp;

use super::{Decision, SourceTask, TaskWrite};

/// All ticks that are due make one Task, named after the last.
pub(super) fn decide(
    source: &TaskSource,
    schedule: &Schedule,
    tasks: &BTreeMap<String, SourceTask>,
    now: Timestamp,
) -> Decision {
    let spec = &source.spec;
    let mut decision = Decision::from_source(source);
    let status = &mut decision.status;
    let description =
        format!("{} {}", spec.schedule.as_deref().unwrap_or_default(), spec.time_zone.as_deref().unwrap_or("UTC"));
    if status.progress.schedule != description {
        // A source may be created while no controller runs. The ticks of an edited schedule count from the edit.
        let created_at = source.metadata.creation_timestamp.filter(|_| source.metadata.generation <= 1);
        status.next_schedule_time = schedule.find_next_tick(created_at.unwrap_or(now));
        status.progress.schedule = description;
    }
    status.active_tasks = tasks.values().filter(|it| !it.task.status.is_complete()).count();
    let is_full = status.active_tasks >= spec.get_max_active_tasks();
    let due_tick = status.next_schedule_time.filter(|tick| *tick <= now);
    if let Some(due_tick) = due_tick.filter(|_| !spec.suspend) {
        let tick = schedule.find_last_tick(now).unwrap_or(due_tick).max(due_tick);
        let name = format!("{}-{}", source.name(), tick.strftime("%Y%m%d-%H%M%S"));
        // The Task exists if the controller stopped before it recorded the tick.
        let exists = tasks.contains_key(&name);
        if exists || !is_full {
            status.last_schedule_time = Some(tick);
            status.next_schedule_time = schedule.find_next_tick(now);
            status.active_tasks += usize::from(!exists);
            decision.add_event(
                EventType::Normal,
                ("TaskCreated", format!("task/{name} is for the tick at {tick}.")),
                now,
            );
            decision.task_writes.push(TaskWrite { name, spec: spec.template.clone(), is_replacement: false });
        }
    }

    let is_removable = |it: &&SourceTask| it.task.is_quiescent() && !it.is_followed;
    let removable_tasks = tasks.values().filter(is_removable).filter(|it| it.task.spec.ticket.is_none());
    // The names end with the tick, so the map is ordered from the oldest.
    let expired_tasks = removable_tasks.rev().skip(spec.get_max_ended_tasks());
    decision.deleted_tasks =
        expired_tasks.map(|it| (it.task.name().to_owned(), it.task.metadata.uid.clone())).collect();

    let (reason, message) = match decision.status.next_schedule_time {
        _ if spec.suspend => (SyncReason::Suspended, "It creates no Tasks while spec.suspend is set.".to_owned()),
        Some(tick) if tick <= now => {
            (SyncReason::WaitingForTask, format!("The tick at {tick} waits, because of maxActiveTasks."))
        }
        Some(tick) => (SyncReason::Scheduled, format!("The next tick is at {tick}.")),
        None => (SyncReason::Scheduled, "The schedule has no more ticks.".to_owned()),
    };
    decision.status.conditions.set_sync_reason(reason, &message, now);
    decision
}
