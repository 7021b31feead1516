//! Figures as text and as JSON, and as a user types them.

use std::time::Duration;

use crate::display::{Count, short};

/// `and 3 more keys`, if there are more than the `most` that are shown.
pub fn and_more(count: usize, most: usize, noun: &str) -> Option<String> {
    (count > most).then(|| format!("and {}", Count::from(count - most).of(&format!("more {noun}"))))
}

/// A number of tokens. As on model cards, `32k` is 32 times 1,024, and `1m` is 1,024k.
pub fn parse_context(text: &str) -> Result<u64, &'static str> {
    let (number, unit) = if let Some(number) = text.strip_suffix(['k', 'K']) {
        (number, 1 << 10)
    } else if let Some(number) = text.strip_suffix(['m', 'M']) {
        (number, 1 << 20)
    } else {
        (text, 1)
    };
    let tokens = number.parse::<u64>().ok().and_then(|number| number.checked_mul(unit));
    tokens.filter(|&tokens| tokens > 0).ok_or("give a number of tokens, such as 32768 or 32k")
}

/// A large number as the names of models have it: `754.0 B`.
pub fn abbreviated(count: u64) -> String {
    let units = [(1e12, "T"), (1e9, "B"), (1e6, "M")];
    match units.into_iter().find(|(unit, _)| count as f64 >= unit * 0.99995) {
        Some((unit, letter)) => format!("{:.1} {letter}", count as f64 / unit),
        None => Count(count).to_string(),
    }
}

pub fn parameters(count: u64) -> String {
    format!("{} parameter{}", abbreviated(count), if count == 1 { "" } else { "s" })
}

pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        ..10 => format!("{:.1} s", time.as_secs_f64()),
        seconds @ ..60 => format!("{seconds} s"),
        seconds @ ..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

/// A share that is not 0 or 1 is never shown as if it were.
pub fn percent(share: f64) -> String {
    match 100.0 * share {
        0.0 => "0%".into(),
        ..0.05 => "<0.1%".into(),
        99.95..100.0 => ">99.9%".into(),
        hundredths @ ..1000.0 => format!("{hundredths:.1}%"),
        hundredths => format!("{}%", short(hundredths)),
    }
}

/// Threads add their sums in any order. Ten digits are the same in every run, nearly always.
pub fn rounded(value: f64) -> f64 {
    format!("{value:.9e}").parse().unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits_and_never_hide_a_rare_case() {
        let shown = [0.0, 0.021_34, -41.52, 1.2e-7, 12_345.6].map(short);
        assert_eq!(shown, ["0", "0.0213", "-41.5", "1.20e-7", "12346"]);
        assert_eq!(
            [0.0, 1e-9, 0.047, 0.999_99, 1.0].map(percent),
            ["0%", "<0.1%", "4.7%", ">99.9%", "100.0%"]
        );
    }
}
