//! What a plan needs in order to change a model's tensors in place: an output for the bytes that are
//! dropped, and to leave out the shards whose data stays where it is.

use std::path::PathBuf;
use std::sync::Arc;

use super::builder::push_span;
use super::types::{Discard, Plan, PlanFile, Position, Role, Sides, Span};
use crate::format::MAGIC;

/// Like every output, the file gets the magic. No loader takes the version 0 that follows, and its zeros
/// also tell the file from a user's text.
const DROPPED_SIGNATURE: &[u8] = b"\0\0\0\0dropped tensors\n";

/// A shard whose data stays where it is.
pub(crate) struct StayingShard {
    /// Its index in the set.
    pub index: usize,
    /// Its new header, if that differs. The data starts where it did.
    pub new_header: Option<Arc<Vec<u8>>>,
}

pub(crate) fn dropped_header() -> Vec<u8> {
    [&MAGIC, DROPPED_SIGNATURE].concat()
}

impl Plan {
    /// Gives the discarded bytes an output of their own, so that they can be moved there and back.
    pub fn keep_discarded_in(&mut self, path: PathBuf) {
        if self.discarded.is_empty() {
            return;
        }
        let header = dropped_header();
        let mut output = Position { file: self.files.output.len(), offset: header.len() as u64 };
        self.discarded.sort_by_key(|discard| discard.at);
        for discard in std::mem::take(&mut self.discarded) {
            push_span(
                &mut self.spans,
                Span { at: Sides { input: discard.at, output }, len: discard.len },
            );
            output.offset += discard.len;
        }
        let file = PlanFile::new(path, output.offset, header.into(), 0);
        self.files.output.push(PlanFile { role: Role::Dropped, ..file });
    }

    /// For each input, whether its output differs at most in its header. The plan must have one output
    /// for each shard.
    pub fn staying_shards(&self) -> Vec<bool> {
        let pairs = self.files.input.iter().zip(&self.files.output);
        let mut stays = Vec::from_iter(pairs.map(|(input, output)| input.len == output.len));
        let mut moves = |input: usize| stays.get_mut(input).map(|stays| *stays = false);
        for Span { at, .. } in self.spans.iter().filter(|span| span.at.input != span.at.output) {
            moves(at.input.file);
            moves(at.output.file);
        }
        for discard in &self.discarded {
            moves(discard.at.file);
        }
        // Only tensors without any data have changed, and a job needs a file to work on.
        if stays.iter().all(|&stays| stays) {
            stays[0] = false;
        }
        stays
    }

    /// The reverse, for a job that has lost that output. Every other piece keeps its number.
    pub fn discard_dropped(&mut self) {
        let outputs = self.model_outputs().len();
        self.files.output.truncate(outputs);
        for span in self.spans.extract_if(.., |span| span.at.output.file == outputs) {
            self.discarded.push(Discard { name: Vec::new(), at: span.at.input, len: span.len });
        }
    }

    /// Takes out each of those inputs with its output. At least one pair is left.
    pub fn leave_out_staying_shards(&mut self) -> Vec<StayingShard> {
        let (stays, mut staying) = (self.staying_shards(), Vec::new());
        for index in (0..stays.len()).filter(|&index| stays[index]) {
            let (old, new) = (&self.files.input[index].header, &self.files.output[index].header);
            staying.push(StayingShard { index, new_header: (old != new).then(|| new.clone()) });
        }
        let is_left = |file: usize| !stays.get(file).is_some_and(|&stays| stays);
        let renumber = |at: &mut Position| {
            at.file -= staying.partition_point(|shard| shard.index < at.file);
        };
        self.spans.retain(|span| is_left(span.at.input.file));
        for span in &mut self.spans {
            renumber(&mut span.at.input);
            renumber(&mut span.at.output);
        }
        self.discarded.iter_mut().for_each(|discard| renumber(&mut discard.at));
        for files in [&mut self.files.input, &mut self.files.output] {
            let mut indexes = 0..;
            files.retain(|_| indexes.next().is_some_and(is_left));
        }
        staying
    }
}
