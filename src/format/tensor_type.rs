//! Tensor types: their names, and how many bytes a row takes.

/// A tensor's element type, by its id in the file. Any id can be held, known or not.
///
/// Every known type has a constant with its usual name.
///
/// ```
/// use gguf_toolkit::format::TensorType;
///
/// assert_eq!(TensorType::Q4_K, TensorType(12));
/// assert_eq!(TensorType::Q4_K.row_bytes(256), Some(144));
/// assert!(matches!(TensorType(30), TensorType::F16 | TensorType::BF16));
/// assert!(!TensorType::IQ4_KS.is_mainline());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TensorType(pub u32);

/// Id, name, elements in a block, bytes in a block, extra bytes in each row.
type TypeRow = (u32, &'static str, u64, u64, u64);

/// Defines a table of rows, and a constant on [`TensorType`] for each row, so that the two cannot
/// disagree.
macro_rules! tensor_types {
    (
        $(#[$doc:meta])*
        const $table:ident = [$(($id:literal, $name:ident, $length:literal, $bytes:literal, $extra:literal),)*];
    ) => {
        $(#[$doc])*
        const $table: &[TypeRow] = &[$(($id, stringify!($name), $length, $bytes, $extra)),*];

        impl TensorType {
            $(
                #[doc = concat!("The type `", stringify!($name), "`, which has id ", $id, ".")]
                pub const $name: Self = Self($id);
            )*
        }
    };
}

tensor_types! {
    /// What ggml reads today.
    const MAINLINE = [
        (0, F32, 1, 4, 0),
        (1, F16, 1, 2, 0),
        (2, Q4_0, 32, 18, 0),
        (3, Q4_1, 32, 20, 0),
        (6, Q5_0, 32, 22, 0),
        (7, Q5_1, 32, 24, 0),
        (8, Q8_0, 32, 34, 0),
        (9, Q8_1, 32, 36, 0),
        (10, Q2_K, 256, 84, 0),
        (11, Q3_K, 256, 110, 0),
        (12, Q4_K, 256, 144, 0),
        (13, Q5_K, 256, 176, 0),
        (14, Q6_K, 256, 210, 0),
        (15, Q8_K, 256, 292, 0),
        (16, IQ2_XXS, 256, 66, 0),
        (17, IQ2_XS, 256, 74, 0),
        (18, IQ3_XXS, 256, 98, 0),
        (19, IQ1_S, 256, 50, 0),
        (20, IQ4_NL, 32, 18, 0),
        (21, IQ3_S, 256, 110, 0),
        (22, IQ2_S, 256, 82, 0),
        (23, IQ4_XS, 256, 136, 0),
        (24, I8, 1, 1, 0),
        (25, I16, 1, 2, 0),
        (26, I32, 1, 4, 0),
        (27, I64, 1, 8, 0),
        (28, F64, 1, 8, 0),
        (29, IQ1_M, 256, 56, 0),
        (30, BF16, 1, 2, 0),
        (34, TQ1_0, 256, 54, 0),
        (35, TQ2_0, 256, 66, 0),
        (39, MXFP4, 32, 17, 0),
        (40, NVFP4, 64, 36, 0),
        (41, Q1_0, 128, 18, 0),
        (42, Q2_0, 64, 18, 0),
        (43, F8_E4M3, 1, 1, 0),
    ];
}

tensor_types! {
    /// Types that ggml dropped (31-33), and those of PrismML (142, 143) and ik_llama.cpp.
    ///
    /// The other dropped ids have no entry: 4 and 5 predate GGUF, and bitnet.cpp reuses 36-38.
    const FORKS = [
        (31, Q4_0_4_4, 32, 18, 0),
        (32, Q4_0_4_8, 32, 18, 0),
        (33, Q4_0_8_8, 32, 18, 0),
        (133, Q6_0, 32, 26, 0),
        (134, IQ1_BN, 64, 13, 2),
        (135, IQ2_BN, 64, 16, 4),
        (137, IQ2_K, 256, 76, 0),
        (138, IQ3_K, 256, 110, 0),
        (139, IQ4_K, 256, 144, 0),
        (140, IQ5_K, 256, 176, 0),
        (141, IQ6_K, 256, 212, 0),
        (142, PQ2_0, 128, 34, 0),
        (143, PTQ1_0, 128, 28, 0),
        (144, IQ4_KS, 256, 136, 4),
        (145, IQ2_KS, 256, 70, 2),
        (146, IQ4_KSS, 256, 128, 4),
        (151, Q8_KV, 32, 32, 8),
        (152, IQ5_KS, 256, 168, 4),
        (153, IQ2_KT, 256, 68, 4),
        (154, IQ3_KT, 256, 100, 4),
        (155, IQ4_KT, 256, 128, 4),
        (156, IQ3_KS, 256, 102, 2),
        (157, IQ2_KL, 256, 86, 2),
        (158, IQ1_KT, 256, 56, 4),
        (202, Q4_0_R8, 32, 18, 0),
        (206, Q5_0_R4, 32, 22, 0),
        (208, Q8_0_R8, 32, 34, 0),
        (210, Q2_K_R4, 256, 84, 0),
        (211, Q3_K_R4, 256, 110, 0),
        (212, Q4_K_R4, 256, 144, 0),
        (213, Q5_K_R4, 256, 176, 0),
        (214, Q6_K_R4, 256, 210, 0),
        (216, IQ2_XXS_R4, 256, 66, 0),
        (217, IQ2_XS_R4, 256, 74, 0),
        (218, IQ3_XXS_R4, 256, 98, 0),
        (219, IQ1_S_R4, 32, 6, 2),
        (220, IQ4_NL_R4, 32, 18, 0),
        (221, IQ3_S_R4, 256, 110, 0),
        (222, IQ2_S_R4, 256, 82, 0),
        (223, IQ4_XS_R8, 256, 136, 0),
        (229, IQ1_M_R4, 32, 7, 2),
        (230, BF16_R16, 1, 2, 0),
        (233, Q6_0_R4, 32, 26, 0),
        (335, IQ2_BN_R4, 64, 16, 4),
        (337, IQ2_K_R4, 256, 76, 0),
        (338, IQ3_K_R4, 256, 110, 0),
        (339, IQ4_K_R4, 256, 144, 0),
        (340, IQ5_K_R4, 256, 176, 0),
        (344, IQ4_KS_R4, 256, 136, 4),
        (352, IQ5_KS_R4, 256, 168, 4),
        (398, Q8_KV_R8, 32, 32, 4),
        (399, Q8_K_R8, 256, 258, 0),
    ];
}

/// Mainline ids that bitnet.cpp and the TurboQuant forks give to types of other sizes.
const CONTESTED: [TensorType; 4] =
    [TensorType::MXFP4, TensorType::Q1_0, TensorType::Q2_0, TensorType::F8_E4M3];

impl TensorType {
    /// The usual name, such as `Q4_K`, for mainline and well-known fork types.
    pub fn name(self) -> Option<&'static str> {
        self.row().map(|row| row.1)
    }

    /// The type with this name, in any letter case.
    pub fn from_name(name: &str) -> Option<Self> {
        MAINLINE
            .iter()
            .chain(FORKS)
            .find(|row| row.1.eq_ignore_ascii_case(name))
            .map(|row| Self(row.0))
    }

    /// Whether today's llama.cpp knows this id.
    pub fn is_mainline(self) -> bool {
        self.find_in(MAINLINE).is_some()
    }

    /// Elements in one block. A row is a whole number of blocks.
    pub fn block_length(self) -> Option<u64> {
        self.row().map(|row| row.2)
    }

    /// Bytes in a row of `row_length` elements, if the type is known and the row is whole blocks.
    pub fn row_bytes(self, row_length: u64) -> Option<u64> {
        let &(_, _, block_length, block_bytes, extra) = self.row()?;
        let blocks = row_length.is_multiple_of(block_length).then(|| row_length / block_length)?;
        Some(blocks.saturating_mul(block_bytes).saturating_add(extra))
    }

    /// Whether every known writer means the same size by this id.
    pub(crate) fn has_settled_size(self) -> bool {
        self.is_mainline() && !CONTESTED.contains(&self)
    }

    fn row(self) -> Option<&'static TypeRow> {
        self.find_in(MAINLINE).or_else(|| self.find_in(FORKS))
    }

    fn find_in(self, table: &'static [TypeRow]) -> Option<&'static TypeRow> {
        table.iter().find(|row| row.0 == self.0)
    }
}

impl std::fmt::Display for TensorType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.name() {
            Some(name) => f.pad(name),
            None => f.pad(&format!("type {}", self.0)),
        }
    }
}
