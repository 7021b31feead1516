//! Sizes and rates, as the user types them.

use std::num::NonZeroU64;

/// `G` and `GB` are decimal, as in llama.cpp; `GiB` is binary. No floats: `4.35G` is exact.
pub fn parse_size(text: &str) -> Result<NonZeroU64, &'static str> {
    const FORM: &str = "expected a size such as 50G, 1.9GB or 4GiB";
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) =
        text.split_at(text.find(|c: char| c != '.' && !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = unit.trim_start();
    let unit = unit.strip_suffix('b').unwrap_or(unit);
    let (letter, step) = unit
        .strip_suffix('i')
        .filter(|rest| !rest.is_empty())
        .map_or((unit, 1000u128), |rest| (rest, 1024));
    let power =
        ["", "k", "m", "g", "t", "p"].iter().position(|known| *known == letter).ok_or(FORM)?;

    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = format!("{whole}{fraction}");
    if digits.is_empty() || digits.contains('.') || power == 0 && !fraction.is_empty() {
        return Err(FORM);
    }
    let exact = || {
        let scaled = digits.parse::<u128>().ok()?.checked_mul(step.pow(power as u32))?;
        u64::try_from(scaled / 10u128.checked_pow(fraction.len().try_into().ok()?)?).ok()
    };
    NonZeroU64::new(exact().ok_or("that is too large, or has too many digits")?)
        .ok_or("it must be at least 1 byte")
}

/// Bytes a second: a size, with or without `/s`.
pub fn parse_rate(text: &str) -> Result<NonZeroU64, &'static str> {
    const FORM: &str = "expected a number of bytes a second above 0, such as 500k, 2M or 1.5MiB";
    let size = text.strip_suffix("/s").unwrap_or(text);
    // Providers write `Mb/s` for bits, and eight times the meant rate would fill the line.
    if size.ends_with('b') && size != text {
        return Err("the rate is in bytes and not in bits, such as 2M or 2MB/s");
    }
    parse_size(size).map_err(|_| FORM)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_fractions_and_any_case() {
        for (text, bytes) in [
            ("1.9M", 1_900_000),
            ("4.35g", 4_350_000_000),
            ("50GB", 50_000_000_000),
            ("4 GiB", 4 << 30),
            (".5kib", 512),
            ("2T", 2_000_000_000_000),
            ("4096", 4096),
            ("7B", 7),
            ("18446744073709551615", u64::MAX),
        ] {
            assert_eq!(parse_size(text).map(u64::from), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn zero_junk_and_overflow_are_refused() {
        let huge = "9".repeat(60);
        for text in [
            "0",
            "0G",
            "0.0001k",
            "",
            "G",
            ".",
            "1.5",
            "-1G",
            "1e9",
            "1.2.3G",
            "1,5G",
            "1GG",
            "1iB",
            "NaN",
            "18446744073709551616",
            "99999P",
            &huge,
        ] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
