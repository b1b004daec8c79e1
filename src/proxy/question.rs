//! A direction of a connection that waits for the guard.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use crate::event::{Answer, Question, Time};
use crate::guard::{Guard, HELD_PACE};

/// An answer, with the time of the request that it is about.
type Coming = Pin<Box<dyn Future<Output = (Answer, Time)> + Send>>;

#[derive(Default)]
pub(super) struct Waiting {
    answer: Option<Coming>,
    /// When the request was asked whose response was last delayed. One delay serves all its held partitions.
    paced: Option<Time>,
}

impl Waiting {
    pub(super) fn ask(&mut self, guard: &Guard, question: Option<Question>) {
        self.answer = question.map(|question| {
            let (asked, is_paced) = (question.asked, self.paced == Some(question.asked));
            let answer = guard.decide(question);
            Box::pin(async move {
                let answer = answer.await;
                if matches!(answer, Answer::ErrorCode(_)) && !is_paced {
                    tokio::time::sleep(HELD_PACE).await;
                }
                (answer, asked)
            }) as _
        });
    }

    /// Ready with `None` if nothing was asked.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<Answer>> {
        let Some(waiting) = &mut self.answer else { return Poll::Ready(None) };
        let (answer, asked) = ready!(waiting.as_mut().poll(cx));
        self.answer = None;
        if matches!(answer, Answer::ErrorCode(_)) {
            self.paced = Some(asked);
        }
        Poll::Ready(Some(answer))
    }
}
