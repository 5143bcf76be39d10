//! Which types every PostgreSQL server has, and reads back as they were printed.

use tokio_postgres::types::Type;

use super::types::{TypeRef, precision_and_scale};

/// Left out are `money`, which hangs on the locale; `xml`, which a server may be built without; multiranges, which
/// came in version 14; the query types, whose text may parse as another value; and all that names the server's objects.
const PORTABLE: [Type; 43] = [
    Type::BOOL,
    Type::INT2,
    Type::INT4,
    Type::INT8,
    Type::OID,
    Type::FLOAT4,
    Type::FLOAT8,
    Type::NUMERIC,
    Type::TEXT,
    Type::VARCHAR,
    Type::BPCHAR,
    Type::NAME,
    Type::BYTEA,
    Type::BIT,
    Type::VARBIT,
    Type::DATE,
    Type::TIME,
    Type::TIMETZ,
    Type::TIMESTAMP,
    Type::TIMESTAMPTZ,
    Type::INTERVAL,
    Type::UUID,
    Type::JSON,
    Type::JSONB,
    Type::INET,
    Type::CIDR,
    Type::MACADDR,
    Type::MACADDR8,
    Type::POINT,
    Type::LINE,
    Type::LSEG,
    Type::BOX,
    Type::PATH,
    Type::POLYGON,
    Type::CIRCLE,
    Type::INT4_RANGE,
    Type::INT8_RANGE,
    Type::NUM_RANGE,
    Type::DATE_RANGE,
    Type::TS_RANGE,
    Type::TSTZ_RANGE,
    Type::TS_VECTOR,
    Type::PG_LSN,
];

pub fn is_portable(ty: TypeRef) -> bool {
    match Type::from_oid(ty.oid) {
        // Other scales came in version 15.
        Some(Type::NUMERIC) => precision_and_scale(ty.modifier).is_none_or(|(all, scale)| (0..=all).contains(&scale)),
        known => known.is_some_and(|known| PORTABLE.contains(&known)),
    }
}

/// Whether a value is printed as the name of a table, a role or the like, which can change while the value does not.
pub fn names_objects(oid: u32) -> bool {
    Type::from_oid(oid).is_some_and(|known| known == Type::ACLITEM || known.name().starts_with("reg"))
}
