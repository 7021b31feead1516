//! Opens a model together with the projector that would be loaded with it.

use std::path::PathBuf;

use crate::Finding;
use crate::check::FilePurpose;
use crate::discover::Discovery;
use crate::error::Result;
use crate::model::Model;
use crate::ops::choose::open_one;
use crate::source::{DirCache, Overlay, choose_projector, mount_companions};
use crate::storage::is_address;

/// The model, its projector if it has one, and warnings.
type Opened = (Model, Option<Model>, Vec<Finding>);

/// The projector may be among the arguments, in their folder, or come with their address.
pub(super) fn open_with_projector(fs: &Overlay<'_>, arguments: &[PathBuf]) -> Result<Opened> {
    if let Some(opened) = among_arguments(fs, arguments) {
        return Ok(opened);
    }
    let (model, mut warnings) = open_one(fs, arguments)?;
    let ([address], Some(first)) = (arguments, model.files.first()) else {
        return Ok((model, None, warnings));
    };
    let dirs = DirCache::new(fs);
    for files in mount_companions(fs, address, std::slice::from_ref(&first.path))? {
        for candidate in Discovery::of(fs, &files[..1]).candidates {
            let companion = Model::open(&dirs, &candidate);
            warnings.extend(companion.findings.iter().cloned().map(Finding::into_warning));
            if is_projector(&companion) {
                return Ok((model, Some(companion), warnings));
            }
        }
    }
    Ok((model, None, warnings))
}

/// It is `None` unless the arguments hold one model and at least one projector.
fn among_arguments(fs: &Overlay<'_>, arguments: &[PathBuf]) -> Option<Opened> {
    let (addresses, local): (Vec<_>, Vec<_>) =
        arguments.iter().cloned().partition(|path| is_address(path));
    let found = Discovery::of(fs, &local);
    if !found.findings.is_empty() || addresses.len() + found.candidates.len() < 2 {
        return None;
    }
    let each = addresses.into_iter().map(|address| vec![address]);
    let (mut model, mut projectors, mut warnings) = (None, Vec::new(), Vec::new());
    for files in each.chain(found.candidates.into_iter().map(|candidate| candidate.paths)) {
        let (opened, more) = open_one(fs, &files).ok()?;
        warnings.extend(more);
        match FilePurpose::of(&opened) {
            FilePurpose::Projector => projectors.push(opened),
            FilePurpose::ImportanceMatrix => {}
            _ if model.is_some() => return None,
            _ => model = Some(opened),
        }
    }
    let model = model?;
    let paths = projectors.iter().map(|projector| &*projector.files[0].path);
    let chosen = choose_projector(&model.files.first()?.path, paths.clone());
    let index = paths.clone().position(|path| Some(path) == chosen).unwrap_or(0);
    let projector = projectors.into_iter().nth(index)?;
    warnings.extend(projector.findings.iter().cloned().map(Finding::into_warning));
    Some((model, Some(projector), warnings))
}

fn is_projector(model: &Model) -> bool {
    FilePurpose::of(model) == FilePurpose::Projector
}
