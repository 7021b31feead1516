//! Finds the data that a new upload has in common with the old model.

use super::compare::{Comparer, OnDifference};
use super::context::{Context, PublishedFile, Rebuilt};
use super::holdings::Holdings;
use super::journal::RepairJournal;
use super::other_weights::OtherWeights;
use super::restore::Evidence;
use crate::error::Result;
use crate::model::Model;
use crate::plan::Ranges;
use crate::record::repair_journal::RepairRequest;

pub(crate) struct Reusable {
    /// For each published file, what shows that the old model has all of its tensors.
    pub evidence: Vec<Option<Evidence>>,
    pub holdings: Holdings,
    /// The bytes that only a download can check, if that was not allowed.
    pub in_doubt: Ranges,
}

/// Puts each published file together from its own header and the old model's tensors.
pub(crate) fn find_reusable(
    context: &Context<'_>,
    old: &Model,
    published: &[PublishedFile<'_>],
    journal: &mut RepairJournal<'_>,
    may_download: bool,
) -> Result<Reusable> {
    let (source, holdings) = (context.source, &Holdings::of_namesakes(context.source, old));
    let lacking = source.tensor_data().without(&holdings.held());
    let is_possible = |file: &&PublishedFile<'_>| !file.has_any_of(&lacking);
    let to_hash: Vec<_> =
        published.iter().filter(is_possible).filter(|f| f.checksum.is_some()).collect();
    // The pieces of an earlier run must not make the old model look better than it is.
    let blank = &RepairJournal::new(context.engine, journal.path.clone(), RepairRequest::default());
    let examined =
        Rebuilt { context, holdings, journal: blank }.examine(&to_hash, &Ranges::default())?;
    let mut examined = examined.into_iter();

    let (mut evidence, mut reusable, mut in_doubt) = (Vec::new(), Vec::new(), Vec::new());
    for file in published {
        let local = holdings.held().and(&file.range.clone().into());
        let mut found = None;
        if !is_possible(&file) {
            // The file is fetched whole.
        } else if file.checksum.is_some() {
            let is_right = examined.next().is_some_and(|examined| examined.matches(file));
            found = is_right.then_some(Evidence::Checksum);
        } else if context.is_costly && !may_download {
            in_doubt.extend(local.iter());
        } else {
            let confirmed = Rebuilt { context, holdings, journal }.confirmed(file)?;
            let confirmed = confirmed.without(&journal.held());
            let mut comparer = Comparer {
                context,
                holdings,
                journal,
                may_be_other_version: &|_| false,
                has_trusted_checksum: false,
                other_weights: OtherWeights::default(),
                settled: Vec::new(),
            };
            let differs = comparer.compare(&local.without(&confirmed), OnDifference::Stop)?;
            found = (!differs).then_some(Evidence::Comparison);
            reusable.extend(confirmed.iter().chain(comparer.settled));
        }
        reusable.extend(found.map(|_| file.range.clone()));
        evidence.push(found);
    }
    let holdings = holdings.limited_to(&reusable.into_iter().collect());
    Ok(Reusable { evidence, holdings, in_doubt: in_doubt.into_iter().collect() })
}
