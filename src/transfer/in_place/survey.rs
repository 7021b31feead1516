//! Where each piece of an interrupted job lies, and what follows from that.

use std::collections::BTreeSet;

use crate::display::{Escaped, Size};
use crate::error::Result;
use crate::job::{Side, Sides};
use crate::transfer::Workspace;
use crate::{Code, Error, Finding};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Finish,
    /// Only to give the outputs their names. No input will be touched.
    Name,
    Undo,
}

pub(crate) struct Survey {
    pub(super) purpose: Purpose,
    /// By piece: whether that side holds it.
    pub(super) holds: Sides<Vec<bool>>,
    /// Files with something in them that the job did not find or put there.
    pub(super) strange: Sides<BTreeSet<usize>>,
    /// Inputs that an interrupted undo was filling. Anything in them may be written over.
    pub(super) unfinished: BTreeSet<usize>,
}

impl Survey {
    pub(super) fn of_new_job(workspace: &Workspace<'_>) -> Self {
        let holds = Sides::each(|side| vec![side == Side::Input; workspace.pieces.len()]);
        Self { purpose: Purpose::Finish, holds, strange: Sides::default(), unfinished: [].into() }
    }

    pub fn outputs_are_whole(&self) -> bool {
        self.strange.output.is_empty() && self.holds.output.iter().all(|&holds| holds)
    }

    /// A missing `.partial` is never made anew, and a named output is never written to.
    pub fn can_fill_outputs(&self, workspace: &Workspace<'_>) -> bool {
        let is_open = |piece: usize| !workspace.is_named[workspace.pieces[piece].at.output.file];
        workspace.job.is_in_place()
            && self.strange.output.is_empty()
            && self.holds.output.iter().enumerate().all(|(piece, &holds)| holds || is_open(piece))
    }

    pub(super) fn is_whole(&self, workspace: &Workspace<'_>, input: usize) -> bool {
        workspace.seen.input[input].is_some_and(|s| s.len == workspace.job.files.input[input].len)
            && !self.strange.input.contains(&input)
            && !self.unfinished.contains(&input)
            && workspace.pieces.in_file(Side::Input, input).iter().all(|&p| self.holds.input[p])
    }

    fn bytes_lost(&self, workspace: &Workspace<'_>, input: usize) -> u64 {
        let pieces = workspace.pieces.in_file(Side::Input, input).iter().copied();
        workspace.pieces.bytes(pieces.filter(|&p| !self.holds.input[p] && !self.holds.output[p]))
    }

    /// An input that something else has harmed before the job reached it. Undoing leaves it alone.
    pub(super) fn is_beyond_help(&self, workspace: &Workspace<'_>, input: usize) -> bool {
        if workspace.progress().moved_from.contains_key(&input) {
            return false;
        }
        let has_lost_data = self.bytes_lost(workspace, input) > 0;
        if workspace.seen.input[input].is_none() {
            return has_lost_data;
        }
        // The record of a cut may have been torn off the journal. Then the output has what was cut.
        let is_only_across = |&piece: &usize| !self.holds.input[piece] && self.holds.output[piece];
        let may_have_been_cut =
            workspace.pieces.in_file(Side::Input, input).iter().any(is_only_across);
        (has_lost_data || self.strange.input.contains(&input)) && !may_have_been_cut
    }

    /// Names each input that has to be downloaded again before the job can go either way.
    pub fn check_nothing_is_lost(&self, workspace: &Workspace<'_>) -> Result<()> {
        let starts_over = workspace.is_committed()
            && !self.outputs_are_whole()
            && !self.can_fill_outputs(workspace);
        let problem = |input: usize| {
            let (path, lost) =
                (&workspace.path(Side::Input, input), self.bytes_lost(workspace, input));
            let problem = if self.purpose == Purpose::Undo && self.is_beyond_help(workspace, input)
                || self.purpose == Purpose::Name && self.outputs_are_whole()
            {
                return None;
            } else if self.strange.input.contains(&input) {
                let predicate = "is not the file that the job began with";
                let mut pieces = workspace.pieces.in_file(Side::Input, input).iter();
                let is_needed = starts_over || pieces.any(|&piece| !self.holds.output[piece]);
                let problem = Finding::about(path, Code::InputChanged, predicate);
                if is_needed { problem } else { problem.detail("the job can also do without it") }
            } else if lost > 0 || starts_over && !self.is_whole(workspace, input) {
                let predicate = match workspace.seen.input[input] {
                    None => {
                        "is gone: if you moved it, put it back; if not, it has to be downloaded again"
                    }
                    Some(_) => "has to be downloaded again",
                };
                Finding::about(path, Code::DataLost, predicate)
                    .detail(self.cause_of_loss(workspace, input, lost))
            } else {
                return None;
            };
            Some(problem.hint(format!(
                "download it again, keeping the .partial and the .journal, and the job carries on; \
                 to give up the job and its data, delete {}.journal, .reserve and .partial",
                Escaped::path(&workspace.job.journal.with_extension(""))
            )))
        };
        Error::unless_empty(workspace.files(Side::Input).filter_map(problem).collect())
    }

    fn cause_of_loss(&self, workspace: &Workspace<'_>, input: usize, lost: u64) -> String {
        let pieces = workspace.pieces.in_file(Side::Input, input).iter().copied();
        let mut missing = pieces.filter(|&p| !self.holds.input[p] && !self.holds.output[p]);
        let Some(output) = missing.next().map(|p| workspace.pieces[p].at.output.file) else {
            return "an output is damaged or gone; unless you can put it back, the job starts over"
                .into();
        };
        let gone = if workspace.seen.output[output].is_none() {
            ", which is gone: if you moved that, put it back"
        } else {
            ""
        };
        let output = workspace.path(Side::Output, output);
        format!("{} of it is neither there nor in {}{gone}", Size(lost), Escaped::path(&output))
    }
}
