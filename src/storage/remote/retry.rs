//! The one loop that tries a request again after a failure.

use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::account::Account;
use super::outage::{Outage, USUAL_TRIES, in_words};
use super::reply::RequestError;
use crate::display::Escaped;
use crate::progress::stop_if_cancelled;
use crate::threads::lock;
use crate::{Code, Finding};

pub(super) const LONGEST_ASKED_WAIT: Duration = Duration::from_secs(24 * 3600);
/// Failures that come quickly are worth a notice from this try on.
const TRIES_TO_NOTICE: u32 = 5;

const CHECK_THE_CONNECTION: &str = "check the connection, then run the command again";
const LOG_IN: &str = "log in to your network if it asks for that, and check the address";

/// The requests that are being tried. When one gives up on an outage, all of them do.
#[derive(Default)]
pub(super) struct Requests(Mutex<Running>);

#[derive(Default)]
struct Running {
    count: usize,
    given_up: Option<GivenUp>,
}

#[derive(Clone)]
struct GivenUp {
    cause: String,
    detail: String,
    hint: &'static str,
}

impl Requests {
    pub fn have_given_up(&self) -> bool {
        lock(&self.0).given_up.is_some()
    }
}

/// One request, over all its tries.
pub(super) struct Retry<'r> {
    subject: &'r Path,
    account: &'r dyn Account,
    outage: &'r Outage<'r>,
    requests: &'r Requests,
    /// The wrong answers to this request, since `last_success`.
    wrong_answers: u32,
    last_success: Option<Instant>,
}

impl<'r> Retry<'r> {
    pub fn new(
        subject: &'r Path,
        account: &'r dyn Account,
        outage: &'r Outage<'r>,
        requests: &'r Requests,
    ) -> Self {
        lock(&requests.0).count += 1;
        Self { subject, account, outage, requests, wrong_answers: 0, last_success: None }
    }

    pub fn run<T>(
        mut self,
        mut attempt: impl FnMut() -> Result<T, RequestError>,
    ) -> Result<T, Finding> {
        loop {
            self.check_may_go_on()?;
            let error = match attempt() {
                Ok(done) => {
                    self.outage.note_success();
                    return Ok(done);
                }
                Err(error) => error,
            };
            self.check_may_go_on()?;
            self.wait_or_fail(error)?;
        }
    }

    fn check_may_go_on(&self) -> Result<(), Finding> {
        stop_if_cancelled(self.outage.observer).map_err(|error| error.principal().clone())?;
        match &lock(&self.requests.0).given_up {
            Some(GivenUp { cause, detail, hint }) => {
                Err(self.problem(cause).detail(detail.clone()).hint(*hint))
            }
            None => Ok(()),
        }
    }

    fn wait_or_fail(&mut self, error: RequestError) -> Result<(), Finding> {
        let has_worked = self.outage.last_success().is_some();
        let tries = |at_first: u32| if has_worked { USUAL_TRIES } else { at_first };
        match error {
            RequestError::Temporary(cause, asked) => {
                self.wait_out(cause, asked, USUAL_TRIES, CHECK_THE_CONNECTION)
            }
            RequestError::Silent => {
                let cause = "the server did not answer in time".into();
                self.wait_out(cause, None, tries(3), CHECK_THE_CONNECTION)
            }
            RequestError::Unreachable(cause) => {
                self.wait_out(cause, None, tries(2), CHECK_THE_CONNECTION)
            }
            RequestError::WrongAnswer(cause) => self.wait_after_wrong_answer(&cause),
            RequestError::WebPage { host, has_served } => {
                let cause = format!("{host} sends a web page (HTML) instead");
                if !has_served {
                    return Err(self.problem(&cause).hint(LOG_IN));
                }
                self.wait_out(cause, None, USUAL_TRIES, LOG_IN)
            }
            RequestError::Permanent(cause) => {
                Err(self.problem(&cause).hint("check the address and the network's settings"))
            }
            RequestError::Untrusted(cause) => Err(self.problem(&cause).hint(
                "if your network has its own certificate authority, set SSL_CERT_FILE to a file \
                 with its certificate",
            )),
            RequestError::Refused(reply) => Err(self.account.refusal(self.subject, &reply)),
            RequestError::Diagnosed(finding) => Err(*finding),
        }
    }

    /// Waits for the next try in an outage, or has all requests give up.
    fn wait_out(
        &self,
        cause: String,
        asked: Option<Duration>,
        fewest_tries: u32,
        hint: &'static str,
    ) -> Result<(), Finding> {
        let (outage, now) = (self.outage, Instant::now());
        let (failures, patience) = (outage.note_failure(asked, now), outage.patience());
        let (lasted, asked) = (failures.have_lasted(now), asked.unwrap_or_default());
        let give_up = |cause, detail, hint| {
            lock(&self.requests.0).given_up = Some(GivenUp { cause, detail, hint });
            self.check_may_go_on()
        };
        if asked > LONGEST_ASKED_WAIT {
            let detail = "it asks for a wait of more than a day".into();
            return give_up(cause, detail, "run the command again later");
        }
        if failures.tries >= fewest_tries && lasted >= patience {
            let detail = if patience.is_zero() {
                format!("tried {} times", failures.tries)
            } else {
                format!("tried for {}", in_words(lasted))
            };
            return give_up(cause, detail, hint);
        }
        outage.announce_wait(self.problem(&cause), asked);
        if failures.tries >= TRIES_TO_NOTICE || outage.is_worth_notice(lasted) {
            outage.notify(self.problem(&cause), patience);
        }
        let has_given_up = || self.requests.have_given_up();
        outage.sleep_until(now + asked.max(outage.wait_after(1)), has_given_up);
        // Another thread's success shows that the outage is over.
        let is_over = || has_given_up() || outage.last_success() > Some(now);
        outage.sleep_until(failures.next_try, is_over);
        Ok(())
    }

    fn wait_after_wrong_answer(&mut self, cause: &str) -> Result<(), Finding> {
        // While other requests succeed, they may have used up a signed address before our turn.
        let last_success = self.outage.last_success();
        if last_success != self.last_success {
            (self.wrong_answers, self.last_success) = (0, last_success);
        }
        self.wrong_answers += 1;
        if self.wrong_answers >= USUAL_TRIES {
            let problem = self.problem(cause).detail(format!("tried {USUAL_TRIES} times"));
            return Err(problem.hint(CHECK_THE_CONNECTION));
        }
        if self.wrong_answers >= TRIES_TO_NOTICE {
            self.outage.notify(self.problem(cause), Duration::ZERO);
        }
        let wait = self.outage.wait_after(self.wrong_answers.min(6));
        self.outage.sleep_until(Instant::now() + wait, || self.requests.have_given_up());
        Ok(())
    }

    fn problem(&self, cause: &str) -> Finding {
        let cause = cause.split(" (os error").next().unwrap_or_default();
        let cause = self.account.without_token(cause);
        let (subject, cause) = (Escaped::path(self.subject), Escaped::name(cause.as_bytes()));
        Finding::error(Code::Network, format!("cannot fetch {subject}: {cause}"))
            .in_file(self.subject)
    }
}

impl Drop for Retry<'_> {
    /// A request that comes after all of these have ended gets its own tries.
    fn drop(&mut self) {
        let mut running = lock(&self.requests.0);
        running.count -= 1;
        if running.count == 0 && running.given_up.take().is_some() {
            self.outage.count_tries_afresh();
        }
    }
}
