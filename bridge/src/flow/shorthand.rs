//! execbro's JSON steps, whose targets are those of the tools.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use execbro_resources::FlowStep;

use super::export::Resolution;
use super::result::StepError;
use super::runner::FlowRunner;
use super::secrets::resolve_step;
use crate::screen::resolver::{ALL_FALLBACKS, Fallback, ResolveError, resolve_target};
use crate::screen::{Purpose, Query, Screen, Selector};
use crate::screen_driver::{ScreenDriver, compute_swipe_path};

const STEP_TIMEOUT: Duration = Duration::from_secs(15);

fn create_query(target: &str, purpose: Purpose) -> Query<'_> {
    Query { selector: Selector::TestIdOrText(target), purpose, index: None }
}

fn is_visible(screen_driver: &ScreenDriver, screen: &Screen, target: &str, fallbacks: &[Fallback]) -> Result<bool> {
    match resolve_target(screen_driver, screen, create_query(target, Purpose::Read), fallbacks) {
        Err(error) if error.is::<ResolveError>() => Ok(false),
        result => result.map(|_| true),
    }
}

impl FlowRunner<'_> {
    /// Waits for the target of the first or of the last of the sign-in's `steps`. Without steps it is signed in.
    pub(super) fn is_signed_in(&mut self, steps: &[FlowStep]) -> Result<bool> {
        let resolved = steps.iter().map(|step| resolve_step(step, &self.run.secrets)).collect::<Result<Vec<_>>>()?;
        let Some(signed_in_target) = resolved.last().and_then(|last| last.expect.as_deref()) else { return Ok(true) };
        let first_target = [&resolved[0].tap, &resolved[0].into, &resolved[0].expect].into_iter().flatten().next();
        let detect_session = |screen_driver: &ScreenDriver, screen: &Screen, fallbacks: &[Fallback]| {
            if is_visible(screen_driver, screen, signed_in_target, fallbacks)? {
                return Ok(true);
            }
            let Some(first_target) = first_target else { return Ok(false) };
            // The first step scrolls to its target, so that need not be visible.
            let is_mounted = !screen
                .find_matches(Selector::TestIdOrText(first_target), Purpose::Read, |view| view.can_scroll_to)
                .is_empty();
            if !is_mounted {
                resolve_target(screen_driver, screen, create_query(first_target, Purpose::Read), fallbacks)?;
            }
            Ok(false)
        };
        // If neither target appears, the first step reports the failure.
        Ok(self.retry_until_resolved(STEP_TIMEOUT, ALL_FALLBACKS, detect_session).unwrap_or(false))
    }

    pub(super) fn execute_shorthand(&mut self, step: &FlowStep) -> Result<Option<Resolution>> {
        let step = resolve_step(step, &self.run.secrets)?;
        if let Some(selector) = &step.expect {
            let query = create_query(selector, Purpose::Read);
            return self.retry_until_resolved(STEP_TIMEOUT, ALL_FALLBACKS, |screen_driver, screen, fallbacks| {
                let target = resolve_target(screen_driver, screen, query, fallbacks)?;
                Ok(Resolution::from_target(selector, Purpose::Read, screen, &target))
            });
        }
        if let Some(target) = &step.expect_no {
            // With every fallback each time, so that `expect` and `expectNo` never both pass on one screen.
            return self.retry_until_resolved(STEP_TIMEOUT, &[], |screen_driver, screen, _| {
                let message = || ResolveError::NotUsable(format!("{target:?} is still on the screen"));
                ensure!(!is_visible(screen_driver, screen, target, ALL_FALLBACKS)?, message());
                Ok(None)
            });
        }
        let (screen, resolution) = if let Some(selector) = step.tap.as_ref().or(step.into.as_ref()) {
            let purpose = if step.tap.is_some() { Purpose::Tap } else { Purpose::Type };
            let (resolution, target) =
                self.retry_until_resolved(STEP_TIMEOUT, ALL_FALLBACKS, |screen_driver, screen, fallbacks| {
                    let target = resolve_target(screen_driver, screen, create_query(selector, purpose), fallbacks)?;
                    ensure!(!target.is_disabled(), ResolveError::NotUsable(format!("{selector:?} is disabled")));
                    Ok((Resolution::from_target(selector, purpose, screen, &target), target))
                })?;
            if let Some(text) = &step.r#type {
                self.screen_driver.write_field(&target, text, true)?;
            } else {
                self.screen_driver.tap_target(&target, None)?;
            }
            (target.screen, resolution)
        } else {
            let screen = self.wait_for_screen()?;
            if let Some(key) = &step.key {
                self.press_key(&key.to_lowercase())?;
            }
            if let Some(direction) = step.swipe {
                self.screen_driver.swipe(&screen, compute_swipe_path(&screen, direction, None), None)?;
            }
            (screen, None)
        };
        // The next step verifies the effect of this one.
        let _ = self.screen_driver.wait_until_settled(&screen);
        self.last_input_at = Instant::now();
        Ok(resolution)
    }

    /// A key that the device lacks, or `back` with no previous screen, fails the step and not the infrastructure.
    pub(super) fn press_key(&self, key: &str) -> Result<()> {
        Ok(self.screen_driver.press_key(key).map_err(|error| StepError::Assertion(format!("{error:#}")))?)
    }
}
