//! A cron expression in a time zone.

use croner::Cron;
use jiff::Timestamp;
use jiff::tz::TimeZone;

pub struct Schedule {
    cron: Cron,
    time_zone: TimeZone,
}

impl Schedule {
    /// `time_zone` is an IANA name, and defaults to UTC.
    pub(crate) fn parse(expression: &str, time_zone: Option<&str>) -> Result<Self, String> {
        let cron = expression.parse().map_err(|error| {
            format!("spec.schedule: {expression:?} is not a cron expression such as \"0 2 * * 1\": {error}")
        })?;
        let find_time_zone = |name| {
            TimeZone::get(name).map_err(|_| format!("spec.timeZone: {name:?} is not a time zone such as Europe/Paris"))
        };
        let schedule = Self { cron, time_zone: time_zone.map_or(Ok(TimeZone::UTC), find_time_zone)? };
        match schedule.find_next_tick(Timestamp::UNIX_EPOCH) {
            Some(_) => Ok(schedule),
            None => Err(format!("spec.schedule: {expression:?} matches no date")),
        }
    }

    /// Returns the first tick after `time`.
    pub fn find_next_tick(&self, time: Timestamp) -> Option<Timestamp> {
        self.cron.find_next_occurrence(&self.to_local_second(time)?, false).ok().map(|tick| tick.timestamp())
    }

    /// Returns the last tick that is not after `time`.
    pub fn find_last_tick(&self, time: Timestamp) -> Option<Timestamp> {
        self.cron.find_previous_occurrence(&self.to_local_second(time)?, true).ok().map(|tick| tick.timestamp())
    }

    fn to_local_second(&self, time: Timestamp) -> Option<jiff::ZonedDateTime> {
        Some(Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(self.time_zone.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_follow_the_time_zone_through_clock_changes() {
        for (expression, time_zone, time, expected_last, expected_next) in [
            ("0 2 * * 1", None, "2027-01-11T02:00:00.5Z", "2027-01-11T02:00:00Z", "2027-01-18T02:00:00Z"),
            ("@daily", Some("Asia/Tokyo"), "2027-01-08T12:00:00Z", "2027-01-07T15:00:00Z", "2027-01-08T15:00:00Z"),
            // 02:30 does not exist on 28 March, and exists twice on 31 October.
            (
                "30 2 * * *",
                Some("Europe/Paris"),
                "2027-03-28T05:00:00Z",
                "2027-03-28T01:00:00Z",
                "2027-03-29T00:30:00Z",
            ),
            (
                "30 2 * * *",
                Some("Europe/Paris"),
                "2027-10-31T01:45:00Z",
                "2027-10-31T00:30:00Z",
                "2027-11-01T01:30:00Z",
            ),
        ] {
            let schedule = Schedule::parse(expression, time_zone).unwrap();
            let time = time.parse().unwrap();
            let ticks = [schedule.find_last_tick(time), schedule.find_next_tick(time)];
            assert_eq!(ticks.map(|tick| tick.unwrap().to_string()), [expected_last, expected_next], "{expression}");
        }
    }
}
