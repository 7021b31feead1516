//! The largest weights of one tensor, found from its scales alone.

use super::scales::{Level, Levels, Scales};

/// This many blocks are kept for each scale. The last of them shows what is usual in the tensor, so
/// all the others can be wrong.
const KEPT: usize = 9;

/// The weight of one block that is furthest from zero.
#[derive(Clone, Copy)]
pub(super) struct Weight {
    pub value: f32,
    /// Where its scale is in the shard.
    pub offset: u64,
}

struct Block {
    level: Level,
    /// Where it starts in the shard.
    start: u64,
    /// The chunk is gone by the end of the tensor, when the block is decoded.
    bytes: Vec<u8>,
}

/// For each of a type's scales, the blocks in which it is largest, from the largest down.
#[derive(Default)]
pub(super) struct Largest([Vec<Block>; 2]);

impl Largest {
    /// A block is worth adding only if one of its scales is above its floor.
    pub fn floors(&self) -> Levels {
        self.0.each_ref().map(|blocks| blocks.get(KEPT - 1).map_or(0, |block| block.level))
    }

    pub fn add(&mut self, levels: Levels, start: u64, block: &[u8]) {
        let floors = self.floors();
        for (scale, blocks) in self.0.iter_mut().enumerate() {
            let level = levels[scale];
            if level > floors[scale] {
                let dropped = if blocks.len() == KEPT { blocks.pop() } else { None };
                let mut bytes = dropped.map(|dropped| dropped.bytes).unwrap_or_default();
                block.clone_into(&mut bytes);
                let place = blocks.partition_point(|kept| kept.level >= level);
                blocks.insert(place, Block { level, start, bytes });
            }
        }
    }

    /// The size of the largest weight in the blocks with the largest scales.
    pub fn peak(&self, scales: Scales) -> f32 {
        largest_size(self.0.iter().filter_map(|blocks| blocks.first()), scales)
    }

    /// The size that the tensor's weights reach without its few largest. It is 0 if all are zero.
    pub fn usual(&self, scales: Scales) -> f32 {
        largest_size(self.0.iter().filter_map(|blocks| blocks.last()), scales)
    }

    /// One weight for each block that is kept, from the largest down.
    pub fn weights(&self, scales: Scales) -> Vec<Weight> {
        let mut kept = Vec::new();
        for (scale, blocks) in self.0.iter().enumerate() {
            kept.extend(blocks.iter().enumerate().map(|(rank, block)| (rank, scale, block)));
        }
        // Of the two scales of one block, the one that ranks higher explains its weight.
        kept.sort_by_key(|&(rank, _, block)| (block.start, rank));
        kept.dedup_by_key(|(_, _, block)| block.start);
        let mut weights = Vec::from_iter(kept.into_iter().map(|(_, scale, block)| Weight {
            value: block.extreme(scales),
            offset: block.start + scales.offset_of(scale) as u64,
        }));
        weights.sort_by(|a, b| b.value.abs().total_cmp(&a.value.abs()));
        weights
    }
}

fn largest_size<'b>(blocks: impl Iterator<Item = &'b Block>, scales: Scales) -> f32 {
    blocks.map(|block| block.extreme(scales).abs()).fold(0.0, f32::max)
}

impl Block {
    /// Scales of different types cannot be compared, but the weights that they give can.
    fn extreme(&self, scales: Scales) -> f32 {
        let mut values = Vec::new();
        let decoded = scales.kind.decode(&self.bytes, scales.endian, &mut values);
        decoded.expect("every type with scales has a decoder, and the block is whole");
        let further = |a: f32, b: f32| if b.abs() > a.abs() { b } else { a };
        values.into_iter().fold(0.0, further)
    }
}
