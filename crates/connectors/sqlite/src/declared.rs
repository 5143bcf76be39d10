//! What a column's declared type says that its values are.

use waybill_core::LogicalType;

/// `None` where the declaration promises nothing: there is none, or it is `ANY` or an unknown word.
pub fn logical_type(declaration: &str) -> Option<LogicalType> {
    let declaration = declaration.to_ascii_uppercase();
    let (name, arguments) = declaration.split_once('(').unwrap_or((&declaration, ""));
    Some(match name.split_whitespace().collect::<Vec<_>>()[..] {
        ["BOOL" | "BOOLEAN"] => LogicalType::Boolean,
        ["DATE"] => LogicalType::Date,
        ["DATETIME" | "TIMESTAMP"] | ["TIMESTAMP", "WITHOUT", "TIME", "ZONE"] => LogicalType::Timestamp,
        ["TIMESTAMPTZ"] | ["TIMESTAMP", "WITH", "TIME", "ZONE"] => LogicalType::TimestampTz,
        ["JSON" | "JSONB"] => LogicalType::Json,
        ["DECIMAL" | "NUMERIC"] => decimal(arguments).unwrap_or(LogicalType::Float64),
        _ => return by_affinity(&declaration),
    })
}

/// The type that SQLite itself converts values to, by its own rules in their order.
fn by_affinity(declaration: &str) -> Option<LogicalType> {
    let rules: [(&[&str], _); 4] = [
        (&["INT"], LogicalType::Int64),
        (&["CHAR", "CLOB", "TEXT"], LogicalType::Text),
        (&["BLOB"], LogicalType::Bytes),
        (&["REAL", "FLOA", "DOUB"], LogicalType::Float64),
    ];
    let declaration = declaration.to_ascii_uppercase();
    rules.iter().find(|(parts, _)| parts.iter().any(|part| declaration.contains(part))).map(|(_, ty)| *ty)
}

/// Reads `10, 2)` or `10)`.
fn decimal(arguments: &str) -> Option<LogicalType> {
    let arguments = arguments.trim_end().strip_suffix(')')?;
    let (precision, scale) = arguments.split_once(',').unwrap_or((arguments, "0"));
    let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
    ((1..=LogicalType::MAX_PRECISION).contains(&precision) && scale <= precision)
        .then_some(LogicalType::Decimal { precision, scale })
}
