//! Progress notifications, without which a client may cancel a long call such as `provision` as idle.

use std::time::Duration;

use rmcp::RoleServer;
use rmcp::model::ProgressNotificationParam;
use rmcp::service::RequestContext;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

/// Awaits `call`, and reports the elapsed seconds meanwhile if the request has a progress token.
pub async fn run_with_progress<T>(context: &RequestContext<RoleServer>, call: impl Future<Output = T>) -> T {
    let Some(token) = context.meta.get_progress_token() else { return call.await };
    let mut call = std::pin::pin!(call);
    let mut elapsed = Duration::ZERO;
    loop {
        if let Ok(result) = tokio::time::timeout(PROGRESS_INTERVAL, &mut call).await {
            return result;
        }
        elapsed += PROGRESS_INTERVAL;
        if !context.ct.is_cancelled() {
            // The call continues even if the client has disconnected.
            let _ = context
                .peer
                .notify_progress(ProgressNotificationParam::new(token.clone(), elapsed.as_secs_f64()))
                .await;
        }
    }
}
