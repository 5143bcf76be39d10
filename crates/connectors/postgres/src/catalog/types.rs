//! Which [`Codec`] each of the server's types is read with.

use std::collections::HashMap;

use tokio_postgres::types::Type;
use waybill_core::LogicalType;

use crate::{
    connection::{Server, Wire},
    decode::{Codec, Members},
    failure::Outcome,
    sql::{list, on_catalog},
};

/// PostgreSQL's first version in which an interval can be infinite.
pub const INFINITE_INTERVALS_SINCE: u32 = 17;

/// A column's type, with the number that holds its length or precision (-1 for none).
#[derive(Clone, Copy)]
pub struct TypeRef {
    pub oid: u32,
    pub modifier: i32,
}

enum Definition {
    Domain(TypeRef),
    Array { member: u32, delimiter: u8 },
    Enum,
}

/// The domains, arrays and enums behind some columns.
pub struct Types<'a> {
    server: &'a Server,
    definitions: HashMap<u32, Definition>,
}

impl<'a> Types<'a> {
    /// Asks the server only if some type is not one of the usual ones.
    pub async fn look_up(wire: &mut Wire, server: &'a Server, used: impl Iterator<Item = TypeRef>) -> Outcome<Self> {
        let mut types = Self { server, definitions: HashMap::new() };
        let mut unknown: Vec<_> = used.filter(|ty| types.built_in(*ty).is_none()).map(|ty| ty.oid).collect();
        unknown.sort_unstable();
        unknown.dedup();
        if unknown.is_empty() {
            return Ok(types);
        }
        let [rows] = wire
            .query(&on_catalog(&format!(
                "WITH RECURSIVE used(oid) AS (
                     SELECT unnest('{{{}}}'::oid[])
                     UNION
                     SELECT (SELECT greatest(t.typbasetype, t.typelem) FROM pg_type t WHERE t.oid = used.oid) FROM used
                 )
                 SELECT t.oid, t.typtype, t.typbasetype, t.typtypmod, t.typoutput = 'array_out'::regproc, t.typelem,
                        (SELECT ascii(member.typdelim::text) FROM pg_type member WHERE member.oid = t.typelem)
                 FROM pg_type t WHERE t.oid = ANY (ARRAY(SELECT oid FROM used))",
                list(unknown)
            )))
            .await?;
        for row in rows {
            let definition = match row.get(1)? {
                'd' => Definition::Domain(TypeRef { oid: row.get(2)?, modifier: row.get(3)? }),
                'e' => Definition::Enum,
                _ if row.flag(4) => Definition::Array { member: row.get(5)?, delimiter: row.get(6)? },
                _ => continue,
            };
            types.definitions.insert(row.get(0)?, definition);
        }
        Ok(types)
    }

    pub fn codec(&self, ty: TypeRef) -> Codec {
        match self.definitions.get(&ty.oid) {
            Some(Definition::Domain(base)) => self.codec(*base),
            Some(Definition::Enum) => Codec::Text,
            Some(&Definition::Array { member, delimiter }) => Codec::Array { members: self.members(member), delimiter },
            None => self.built_in(ty).unwrap_or(Codec::Printed),
        }
    }

    fn members(&self, oid: u32) -> Members {
        if let Some(Definition::Domain(base)) = self.definitions.get(&oid) {
            return self.members(base.oid);
        }
        match Type::from_oid(oid) {
            Some(Type::BOOL) => Members::Booleans,
            Some(Type::INT2 | Type::INT4 | Type::INT8 | Type::OID | Type::FLOAT4 | Type::FLOAT8 | Type::NUMERIC) => {
                Members::Numbers
            }
            Some(Type::MONEY) => Members::Money,
            _ => Members::Strings,
        }
    }

    fn built_in(&self, ty: TypeRef) -> Option<Codec> {
        Some(match Type::from_oid(ty.oid)? {
            Type::BOOL => Codec::Boolean,
            Type::INT2 => Codec::Int16,
            Type::INT4 => Codec::Int32,
            Type::INT8 => Codec::Int64,
            Type::OID => Codec::Oid,
            Type::FLOAT4 => Codec::Float32,
            Type::FLOAT8 => Codec::Float64,
            Type::NUMERIC => decimal(ty.modifier).unwrap_or(Codec::Printed),
            Type::MONEY => Codec::Money { scale: self.server.money_scale },
            Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME => Codec::Text,
            Type::BYTEA => Codec::Bytes,
            Type::DATE => Codec::Date,
            Type::TIME => Codec::Time,
            Type::TIMESTAMP => Codec::Timestamp,
            Type::TIMESTAMPTZ => Codec::TimestampTz,
            Type::INTERVAL => {
                Codec::Interval { can_be_infinite: self.server.major_version >= INFINITE_INTERVALS_SINCE }
            }
            Type::UUID => Codec::Uuid,
            Type::JSON => Codec::Json,
            Type::JSONB => Codec::Jsonb,
            _ => return None,
        })
    }
}

/// The decimal that holds every value of a `numeric(p, s)`, if there is one.
fn decimal(modifier: i32) -> Option<Codec> {
    // Above a bias of 4 come the scale, in 11 bits with a sign, and from bit 16 the precision.
    let packed = modifier.checked_sub(4).filter(|packed| *packed >= 0)?;
    let (precision, scale) = (packed >> 16, ((packed & 0x7ff) ^ 0x400) - 0x400);
    let (whole, fraction) = ((precision - scale).max(0), scale.max(0));
    let precision = u8::try_from(whole + fraction).ok().filter(|digits| *digits <= LogicalType::MAX_PRECISION)?;
    Some(Codec::Decimal { precision, scale: u8::try_from(fraction).ok()? })
}
