//! The few parts of an X.509 certificate that rustls does not give out.

use ring::digest::{Algorithm, SHA256, SHA384, SHA512};
use yasna::{ASN1Result, BERReader, BERReaderSeq, Tag};

const COMMON_NAME: &[u64] = &[2, 5, 4, 3];

/// A certificate of any version. Reading it verifies nothing.
pub(crate) struct Certificate {
    pub common_name: Option<String>,
    /// The key itself, without the name of its algorithm.
    pub public_key: Vec<u8>,
    signature_algorithm: Vec<u64>,
}

impl Certificate {
    pub fn parse(der: &[u8]) -> Option<Self> {
        let whole = |fields: &mut BERReaderSeq| {
            let certificate = fields.next().read_sequence(Self::read_signed_part)?;
            skip_rest(fields).map(|()| certificate)
        };
        yasna::parse_der(der, |reader| reader.read_sequence(whole)).ok()
    }

    /// The hash that RFC 5929 binds a channel with: the signature's own, but at least SHA-256.
    pub fn binding_hash(&self) -> Option<&'static Algorithm> {
        // RSA's algorithms, then ECDSA's.
        match self.signature_algorithm[..] {
            [1, 2, 840, 113549, 1, 1, 4 | 5 | 11] | [1, 2, 840, 10045, 4, 1] | [1, 2, 840, 10045, 4, 3, 2] => {
                Some(&SHA256)
            }
            [1, 2, 840, 113549, 1, 1, 12] | [1, 2, 840, 10045, 4, 3, 3] => Some(&SHA384),
            [1, 2, 840, 113549, 1, 1, 13] | [1, 2, 840, 10045, 4, 3, 4] => Some(&SHA512),
            _ => None,
        }
    }

    fn read_signed_part(fields: &mut BERReaderSeq) -> ASN1Result<Self> {
        let _version =
            fields.read_optional(|field| field.read_tagged(Tag::context(0), |version| version.read_der()))?;
        let _serial_number = fields.next().read_der()?;
        let signature_algorithm = fields.next().read_sequence(|algorithm| {
            let id = algorithm.next().read_oid()?;
            skip_rest(algorithm).map(|()| id.components().clone())
        })?;
        let _issuer = fields.next().read_der()?;
        let _validity = fields.next().read_der()?;
        let common_name = read_common_name(fields.next())?;
        let (public_key, _bits) = fields.next().read_sequence(|key| {
            let _algorithm = key.next().read_der()?;
            key.next().read_bitvec_bytes()
        })?;
        skip_rest(fields).map(|()| Self { common_name, public_key, signature_algorithm })
    }
}

fn read_common_name(subject: BERReader) -> ASN1Result<Option<String>> {
    let read_attribute = |parts: &mut BERReaderSeq| Ok((parts.next().read_oid()?, parts.next().read_tagged_der()?));
    let groups = subject.collect_sequence_of(|group| group.collect_set_of(|one| one.read_sequence(read_attribute)))?;
    let found = groups.iter().flatten().find(|(id, _)| id.components() == COMMON_NAME);
    Ok(found.and_then(|(_, name)| String::from_utf8(name.value().to_vec()).ok()))
}

fn skip_rest(fields: &mut BERReaderSeq) -> ASN1Result<()> {
    while fields.read_optional(|field| field.read_der())?.is_some() {}
    Ok(())
}
