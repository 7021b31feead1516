//! How far the values of one tensor are from those of another.

/// Sums are kept this many times over, so that the compiler can use vector instructions.
const LANES: usize = 4;

/// How far tensor `b` is from tensor `a`. Places where either has NaN or Inf are only counted.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Distance {
    count: u64,
    not_finite: u64,
    /// The sums of a², of b², and of (a - b)².
    squares: [f64; 3],
    max_error: f64,
}

impl Distance {
    /// The root of the mean of the squared differences. It is `None` if no place is finite in both.
    pub fn rmse(&self) -> Option<f64> {
        (self.count > 0).then(|| (self.squares[2] / self.count as f64).sqrt())
    }

    /// The length of `a - b`, divided by the length of `a`. It is `None` if `a` is all zeros.
    pub fn relative_error(&self) -> Option<f64> {
        (self.squares[0] > 0.0).then(|| (self.squares[2] / self.squares[0]).sqrt())
    }

    /// The largest difference at one place.
    pub fn max_error(&self) -> Option<f64> {
        (self.count > 0).then_some(self.max_error)
    }

    /// The cosine of the angle between `a` and `b`. It is `None` if either is all zeros.
    pub fn cosine(&self) -> Option<f64> {
        let [a, b, error] = self.squares;
        (a > 0.0 && b > 0.0)
            .then(|| ((a + b - error) / (2.0 * a.sqrt() * b.sqrt())).clamp(-1.0, 1.0))
    }

    /// At how many places `a` or `b` has NaN or Inf, and the other has something else.
    pub fn not_finite(&self) -> u64 {
        self.not_finite
    }

    pub(super) fn is_zero(&self) -> bool {
        self.max_error == 0.0 && self.not_finite == 0
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.not_finite += other.not_finite;
        self.squares = [0, 1, 2].map(|at| self.squares[at] + other.squares[at]);
        self.max_error = self.max_error.max(other.max_error);
    }

    pub(super) fn between(a: &[f32], b: &[f32]) -> Self {
        let all = Self::of_finite(a, b);
        if all.squares.iter().all(|sum| sum.is_finite()) {
            return all;
        }
        let pairs = || a.iter().copied().zip(b.iter().copied());
        let is_finite = |&(a, b): &(f32, f32)| a.is_finite() && b.is_finite();
        let is_same = |&(a, b): &(f32, f32)| a == b || a.is_nan() && b.is_nan();
        let (a, b): (Vec<_>, Vec<_>) = pairs().filter(is_finite).unzip();
        let not_finite = pairs().filter(|pair| !is_finite(pair) && !is_same(pair)).count() as u64;
        Self { not_finite, ..Self::of_finite(&a, &b) }
    }

    fn of_finite(a: &[f32], b: &[f32]) -> Self {
        let (mut sums, mut largest) = ([[0.0; LANES]; 3], [0.0; LANES]);
        let mut add = |a: &[f32; LANES], b: &[f32; LANES]| {
            for lane in 0..LANES {
                let (a, b) = (f64::from(a[lane]), f64::from(b[lane]));
                let squared = (a - b) * (a - b);
                sums[0][lane] += a * a;
                sums[1][lane] += b * b;
                sums[2][lane] += squared;
                largest[lane] = if squared > largest[lane] { squared } else { largest[lane] };
            }
        };
        let ((a_groups, a_rest), (b_groups, b_rest)) = (a.as_chunks(), b.as_chunks());
        a_groups.iter().zip(b_groups).for_each(|(a, b)| add(a, b));
        let padded =
            |rest: &[f32]| std::array::from_fn(|lane| rest.get(lane).copied().unwrap_or(0.0));
        add(&padded(a_rest), &padded(b_rest));
        Self {
            count: a.len() as u64,
            not_finite: 0,
            squares: sums.map(|lanes| lanes.iter().sum()),
            max_error: largest.into_iter().fold(0.0, f64::max).sqrt(),
        }
    }
}
