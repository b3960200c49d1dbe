//! Kubernetes quantities, such as `500m` and `2Gi`.

use serde_json::Value;

/// An amount in thousandths, rounded up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quantity(u128);

impl Quantity {
    /// `None` for a negative amount, and for what is no quantity.
    pub fn read(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => Self::parse(text.trim()),
            Value::Number(number) => Self::parse(&number.to_string()),
            _ => None,
        }
    }

    /// The amount in whole units, rounded up.
    pub fn units(self) -> u128 {
        self.0.div_ceil(1000)
    }

    fn parse(text: &str) -> Option<Self> {
        let text = text.strip_prefix('+').unwrap_or(text);
        let end = text.find(|char: char| !char.is_ascii_digit() && char != '.');
        let (number, suffix) = text.split_at(end.unwrap_or(text.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
        let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
        let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
        let rank = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix);
        let (factor, exponent) = match (rank(&binary), rank(&decimal)) {
            (Some(rank), _) => (1024_u128 << (10 * rank), 0),
            (_, Some(rank)) => (1, 3 * rank as i16 - 9),
            _ => (1, suffix.strip_prefix(['e', 'E'])?.parse().ok()?),
        };
        let exponent = i64::from(exponent) + 3 - i64::try_from(fraction.len()).ok()?;
        let scale = 10_u128.checked_pow(exponent.unsigned_abs().try_into().ok()?)?;
        let digits = digits.checked_mul(factor)?;
        match exponent {
            0.. => digits.checked_mul(scale).map(Self),
            _ => Some(Self(digits.div_ceil(scale))),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_spelling_is_read() {
        for (value, thousandths) in [
            (json!("1.5Ki"), Some(1_536_000)),
            (json!("2Gi"), Some((2 << 30) * 1000)),
            (json!("500m"), Some(500)),
            (json!(0.5), Some(500)),
            (json!("1n"), Some(1)),
            (json!("+2k"), Some(2_000_000)),
            (json!("12e2"), Some(1_200_000)),
            (json!("1E"), Some(10_u128.pow(21))),
            (json!("1e999"), None),
            (json!("-1"), None),
            (json!("1GB"), None),
            (json!(""), None),
            (json!(null), None),
        ] {
            assert_eq!(Quantity::read(&value), thousandths.map(Quantity), "{value}");
        }
    }
}
