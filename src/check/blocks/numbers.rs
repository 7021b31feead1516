//! The numbers of a model's blocks, in its keys and in the names of its tensors.

use std::ops::Range;

use crate::check::metadata::ModelFacts;
use crate::model::Model;

pub(super) const BLOCK_COUNT: &str = ".block_count";
pub(super) const MTP_COUNT: &str = ".nextn_predict_layers";

/// A larger count is damage. llama.cpp itself takes 512 blocks.
const MOST_BLOCKS: u32 = 4096;

/// T5 has an encoder and a decoder. The blocks of a tower, such as `v.blk.`, have their own count.
const PREFIXES: [&str; 3] = ["blk.", "enc.blk.", "dec.blk."];

/// Where a block of the result comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BlockOrigin {
    Own(u32),
    Donor(u32),
}

/// The prefix, the block's number, and the rest of the name from its dot on.
fn parts(tensor_name: &[u8]) -> Option<(&'static str, u32, &[u8])> {
    let prefix = PREFIXES.into_iter().find(|prefix| tensor_name.starts_with(prefix.as_bytes()))?;
    let numbered = &tensor_name[prefix.len()..];
    let (digits, rest) = numbered.split_at(numbered.iter().position(|&byte| byte == b'.')?);
    let number: u32 = str::from_utf8(digits).ok()?.parse().ok()?;
    // To llama.cpp, `blk.01.` is not a name of block 1.
    (number.to_string().as_bytes() == digits).then_some((prefix, number, rest))
}

/// The number of the block that a tensor belongs to.
pub(crate) fn block_of(tensor_name: &[u8]) -> Option<u32> {
    parts(tensor_name).map(|(_, number, _)| number)
}

/// The tensor's name in another block. A tensor of no block keeps its name.
pub(crate) fn in_block(tensor_name: &[u8], block: u32) -> Vec<u8> {
    match parts(tensor_name) {
        Some((prefix, _, rest)) => [format!("{prefix}{block}").as_bytes(), rest].concat(),
        None => tensor_name.into(),
    }
}

/// The number of blocks that the keys declare, with the MTP blocks.
pub(crate) fn block_count(model: &Model) -> Option<u32> {
    let count = ModelFacts::of(model).value(BLOCK_COUNT)?.as_u64()?;
    u32::try_from(count).ok().filter(|count| (1..=MOST_BLOCKS).contains(count))
}

/// The blocks at the end that are MTP heads, whether the file stores them or only declares them.
pub(crate) fn mtp_blocks(model: &Model) -> Range<u32> {
    let count = block_count(model).unwrap_or(0);
    let declared = ModelFacts::of(model).number(MTP_COUNT).unwrap_or(0);
    let blocks = count - declared.min(count.into()) as u32..count;
    let (mut has_tensors, mut has_head) = (false, false);
    for (_, block, rest) in model.tensors().filter_map(|tensor| parts(tensor.name())) {
        has_tensors |= blocks.contains(&block);
        has_head |= blocks.contains(&block) && rest.starts_with(b".nextn.");
    }
    // Some converters leave the heads out and keep the key. The last blocks then belong to the trunk.
    if has_tensors && !has_head { count..count } else { blocks }
}

/// A model, and how many of its blocks are of each kind.
#[derive(Clone, Copy)]
pub(super) struct Stack<'m> {
    pub model: &'m Model,
    pub count: u32,
    /// The number of blocks before the MTP heads.
    pub trunk: u32,
}

impl<'m> Stack<'m> {
    pub fn of(model: &'m Model) -> Self {
        if block_count(model).is_none() {
            let highest = model.tensors().filter_map(|tensor| block_of(tensor.name())).max();
            let count = highest.map_or(0, |block| block.min(MOST_BLOCKS) + 1);
            return Self { model, count, trunk: count };
        }
        let mtp = mtp_blocks(model);
        Self { model, count: mtp.end, trunk: mtp.start }
    }

    fn head_number(self, block: u32) -> Option<u32> {
        (self.trunk..self.count).contains(&block).then(|| block - self.trunk)
    }

    pub fn facts(self) -> ModelFacts<'m> {
        ModelFacts::of(self.model)
    }
}

/// The blocks of a result, and the models that they come from.
#[derive(Clone, Copy)]
pub(super) struct Layout<'m> {
    pub own: Stack<'m>,
    pub donor: Option<Stack<'m>>,
    pub blocks: &'m [BlockOrigin],
}

impl<'m> Layout<'m> {
    pub fn new(model: &'m Model, donor: Option<&'m Model>, blocks: &'m [BlockOrigin]) -> Self {
        Self { own: Stack::of(model), donor: donor.map(Stack::of), blocks }
    }

    pub fn is_unchanged(self) -> bool {
        self.blocks.iter().copied().eq((0..self.own.count).map(BlockOrigin::Own))
    }

    /// The donor, if any block comes from it.
    pub fn used_donor(self) -> Option<Stack<'m>> {
        self.donor.filter(|_| self.blocks.iter().any(|b| matches!(b, BlockOrigin::Donor(_))))
    }

    /// The number of a block in the result, unless it is not there.
    pub fn place_of(self, block: BlockOrigin) -> Option<u32> {
        self.blocks.iter().position(|&other| other == block).map(|place| place as u32)
    }

    /// The model's own blocks that the result lacks.
    pub fn dropped(self) -> Vec<u32> {
        let mut is_kept = vec![false; self.own.count as usize];
        for block in self.blocks {
            if let BlockOrigin::Own(number) = *block
                && let Some(is_kept) = is_kept.get_mut(number as usize)
            {
                *is_kept = true;
            }
        }
        (0..self.own.count).filter(|&block| !is_kept[block as usize]).collect()
    }

    /// Which MTP head of its own model a block is, counted from 0. `None` for a block of the trunk.
    pub fn head_number(self, block: BlockOrigin) -> Option<u32> {
        match block {
            BlockOrigin::Own(number) => self.own.head_number(number),
            BlockOrigin::Donor(number) => self.donor?.head_number(number),
        }
    }

    /// The blocks of the result that are not MTP heads.
    pub fn trunk(self) -> impl Iterator<Item = BlockOrigin> {
        self.blocks.iter().copied().filter(move |&block| self.head_number(block).is_none())
    }

    pub fn keeps_trunk(self) -> bool {
        self.trunk().eq((0..self.own.trunk).map(BlockOrigin::Own))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_text_models_blocks_have_numbers() {
        for name in ["blk.12.attn_q.weight", "enc.blk.12.attn_q.weight", "dec.blk.12.x"] {
            assert_eq!(block_of(name.as_bytes()), Some(12));
            assert_eq!(in_block(name.as_bytes(), 9), name.replace("12", "9").as_bytes());
        }
        for name in ["v.blk.1.x", "blk.01.x", "blk.+1.x", "blk.1", "blk..x", "blk.4294967296.x"] {
            assert_eq!(block_of(name.as_bytes()), None, "{name}");
            assert_eq!(in_block(name.as_bytes(), 9), name.as_bytes());
        }
    }
}
