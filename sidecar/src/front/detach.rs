//! Work that goes on after its caller has gone, without the cost of a task while the caller stays.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures::future::BoxFuture;
use tokio::runtime::Handle;

/// Runs where it is awaited. Dropped unfinished, it becomes a task and calls `on_detach`.
pub(super) struct Detachable<T: Send + 'static, F: Fn() + Unpin> {
    work: Option<BoxFuture<'static, T>>,
    on_detach: F,
}

impl<T: Send + 'static, F: Fn() + Unpin> Detachable<T, F> {
    pub fn new(on_detach: F, work: impl Future<Output = T> + Send + 'static) -> Self {
        Self { work: Some(Box::pin(work)), on_detach }
    }
}

impl<T: Send + 'static, F: Fn() + Unpin> Future for Detachable<T, F> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let Some(work) = &mut self.work else { return Poll::Pending };
        let output = ready!(work.as_mut().poll(context));
        self.work = None;
        Poll::Ready(output)
    }
}

impl<T: Send + 'static, F: Fn() + Unpin> Drop for Detachable<T, F> {
    fn drop(&mut self) {
        // There is no runtime while the process exits.
        if let Some(work) = self.work.take()
            && let Ok(runtime) = Handle::try_current()
        {
            (self.on_detach)();
            runtime.spawn(work);
        }
    }
}
